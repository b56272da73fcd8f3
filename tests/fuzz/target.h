// What a fuzz target defines. It is linked with libfuzzer.cc to search, and with seeded_test.cc to
// be an ordinary test.
#ifndef HOPKIT_TESTS_FUZZ_TARGET_H
#define HOPKIT_TESTS_FUZZ_TARGET_H

#include <string>

#include "tests/fuzz/choices.h"
#include "tests/support/array.h"

namespace hktest {

// Random bytes, enough for every decision of a case.
inline std::string SeededInput(uint64_t seed) {
  const Array input = Random(seed).Garbage(kUint8, {256});
  return {input.bytes.begin(), input.bytes.end()};
}

struct Trial {
  std::string subject;  // the op or the file format
  bool accepted = false;
};

// Runs the case that the choices describe. A broken promise is a GoogleTest failure.
Trial Fuzz(Choices choose);

// As many as take a few seconds under the sanitizers.
extern const int kNumSeededTrials;

}  // namespace hktest

#endif  // HOPKIT_TESTS_FUZZ_TARGET_H
