// What the tests of the samplers and of graph.compact share.
#ifndef HOPKIT_TESTS_OPS_SAMPLE_FIXTURE_H
#define HOPKIT_TESTS_OPS_SAMPLE_FIXTURE_H

#include "tests/support/fixture.h"
#include "tests/support/sample_case.h"

namespace hktest {

// `array` at that length: cut, or padded with -1 for ids and 0 for values.
Array Resized(const Array &array, int64_t length);

// The results of `exact`, with those that have a capacity in `args` at that length.
Args AtCapacity(const Outcome &exact, const Args &args);

class SampleFixture : public OnDevice {
 protected:
  using OnDevice::Run;
  static Outcome Run(const SampleCall &call) { return Run(call.op, call.args); }

  // The call gives the same bits on the CPU with 1, 2 and 7 threads as `outcome`, which it gave on
  // the test's device; and given capacities, those and padding.
  static testing::AssertionResult Repeats(const SampleCall &call, const Outcome &outcome);
  // It repeats, and gives the reference's sample, with its importances to 1e-4.
  static testing::AssertionResult IsRight(const SampleCall &call);
  // So in every mode.
  static void CheckEveryMode(const Graph &graph, const IdList &targets, int64_t fanout);

  static size_t PeakScratchBytes(const SampleCall &call);
};

}  // namespace hktest

#endif  // HOPKIT_TESTS_OPS_SAMPLE_FIXTURE_H
