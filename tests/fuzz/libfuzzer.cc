// Hands a target to libFuzzer.
#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>

#include "tests/fuzz/target.h"

namespace {

void RunOrAbort(std::string_view input) {
  hktest::Fuzz(hktest::Choices(input));
  if (!testing::Test::HasFailure()) return;
  std::fflush(nullptr);
  std::abort();
}

}  // namespace

// libFuzzer follows only the code that is loaded by the time it starts.
extern "C" int LLVMFuzzerInitialize(int * /*argc*/, char *** /*argv*/) {
  RunOrAbort({});
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  RunOrAbort({reinterpret_cast<const char *>(data), size});
  return 0;
}
