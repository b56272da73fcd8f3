#include "tests/support/fresh_plugin.h"

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>

#include "tests/support/library.h"

namespace hktest {

FreshPlugin::FreshPlugin() {
  std::string path = testing::TempDir() + "/libhopkit-XXXXXX";
  close(mkstemp(path.data()));
  std::filesystem::copy_file(LibraryPath(), path,
                             std::filesystem::copy_options::overwrite_existing);
  handle_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  unlink(path.c_str());
  if (!handle_) throw std::runtime_error(dlerror());
  plugin_ = reinterpret_cast<hk_entry_fn *>(dlsym(handle_, "hopkit_plugin"))(HK_ABI);
}

int FreshPlugin::Close() { return dlclose(handle_); }

}  // namespace hktest
