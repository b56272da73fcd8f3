// What tests know of a thorough plan's bytes (kernels/runs/runs.h). `args` are spmm.plan's.
#ifndef HOPKIT_TESTS_SUPPORT_PLANS_H
#define HOPKIT_TESTS_SUPPORT_PLANS_H

#include "tests/support/args.h"

namespace hktest {

// Where the list of runs starts. The word before it is the gain.
int64_t RunListOffset(const Args &args);

// The plan with a vast gain, so that the CPU follows its order even where everything fits a cache.
// A quick plan is left as it is.
Array WithVastGain(Array plan, const Args &args);

// The plan without its last `count` bytes.
Array CutShort(Array plan, int64_t count);

}  // namespace hktest

#endif  // HOPKIT_TESTS_SUPPORT_PLANS_H
