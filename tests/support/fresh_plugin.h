// A second instance of the plugin, which nothing else keeps loaded and which has read no setting.
#ifndef HOPKIT_TESTS_SUPPORT_FRESH_PLUGIN_H
#define HOPKIT_TESTS_SUPPORT_FRESH_PLUGIN_H

#include <string>

#include "hopkit/hopkit.h"

namespace hktest {

class FreshPlugin {
 public:
  FreshPlugin();
  const hk_op &Find(const std::string &name) const { return *plugin_->find(name.c_str()); }
  int Close();

 private:
  void *handle_;
  const hk_plugin *plugin_;
};

}  // namespace hktest

#endif  // HOPKIT_TESTS_SUPPORT_FRESH_PLUGIN_H
