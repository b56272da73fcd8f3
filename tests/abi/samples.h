// The contract tests loop over one table of sample calls. A new op inherits them all by adding a
// row to the table in samples.cc, and a test fails until it does.
#ifndef HOPKIT_TESTS_ABI_SAMPLES_H
#define HOPKIT_TESTS_ABI_SAMPLES_H

#include <functional>
#include <set>

#include "tests/support/fixture.h"

namespace hktest {

// A valid call. Its int32 and int64 tensors, other than keys, are taken to be ids or offsets, and
// in each the largest value is the largest allowed. It gives all of its op's capacities or none,
// and they leave room for any other key or order of the weights.
struct Sample {
  const hk_op &op() const { return FindOp(name); }
  // This sample, with id tensors of which the op reads only some entries.
  Sample ReadingPartOf(std::set<std::string> tensors) const;
  // Whether the data decides the length of that result, or of any: there is no capacity to fix it.
  bool LeavesOpen(const std::string &result) const;
  bool LeavesALengthOpen() const;
  // Whether a CUDA call waits for the device even if it has a fault word.
  bool Waits() const { return !(op().flags & HK_OP_CAPTURABLE) || LeavesALengthOpen(); }

  std::string name;
  Args args;
  // Id tensors that have no upper bound.
  std::set<std::string> unbounded = {};
  // An argument made from the id tensors, which the op may blame when those change.
  std::string derived = {};
  // The op allocates its own results, perhaps off the call's device, and takes no destinations.
  bool allocates_itself = false;
  // Id tensors in which a bad entry may go unnoticed, provided that it changes no result.
  std::set<std::string> partly_read = {};
};

enum class SampleSet {
  kNarrowIds,  // int32
  kWideIds,    // int64
  kLarge,      // big enough that every op divides its work among threads
};

const std::vector<Sample> &Samples(SampleSet set = SampleSet::kNarrowIds);

class Contract : public OnDevice {
 protected:
  // Runs `check` on each sample whose op runs on the device and has all of `op_flags`. It gets the
  // outcome of the plainest call: named arguments, compact tensors, no host.
  using Check = std::function<void(const Sample &sample, const Outcome &plain)>;
  static void ForEachSample(const Check &check, SampleSet set = SampleSet::kNarrowIds,
                            uint32_t op_flags = 0);

  // The sample with `changes` applied to its arguments.
  static Call Prepare(const Sample &sample, const Args &changes = {}) {
    return {sample.op(), sample.args.With(changes), device()};
  }

  // Destinations for the results that can have one.
  static Args Destinations(const Sample &sample, const Outcome &plain, Layout layout = {}) {
    return sample.allocates_itself ? Args() : DestinationsLike(plain.results, layout);
  }

  // The sample's tensors followed by destinations for its results.
  static Args AllTensors(const Sample &sample, const Outcome &plain) {
    return sample.args.Tensors().With(Destinations(sample, plain));
  }
};

// The id and offset tensors among a sample's arguments.
Args IdTensors(const Sample &sample);

// That id tensor, with a negative id where the op is sure to read it.
Array Corrupted(const Sample &sample, const std::string &name);

// A change that makes the sample fail: a bad id if it has ids, else an unknown argument.
Args Mistake(const Sample &sample);

}  // namespace hktest

#endif  // HOPKIT_TESTS_ABI_SAMPLES_H
