// Runs a target on the same random inputs every time.
#include <gtest/gtest.h>

#include <map>

#include "tests/fuzz/target.h"

namespace hktest {
namespace {

// A target that is mostly turned away at the door would pass while testing little.
TEST(SeededInputs, BreakNoPromiseAndOftenGetThrough) {
  std::map<std::string, int> num_accepted_by_subject;
  int num_accepted = 0;
  for (int seed = 0; seed < kNumSeededTrials && !HasFailure(); seed++) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const Trial trial = Fuzz(Choices(SeededInput(seed)));
    num_accepted_by_subject[trial.subject] += trial.accepted;
    num_accepted += trial.accepted;
  }
  if (HasFailure()) return;
  for (const auto &[subject, count] : num_accepted_by_subject) {
    RecordProperty(subject, count);
    EXPECT_GT(count, 0) << subject << " refused every input";
  }
  EXPECT_GT(num_accepted, kNumSeededTrials / 3);
  EXPECT_LT(num_accepted, kNumSeededTrials);
}

}  // namespace
}  // namespace hktest
