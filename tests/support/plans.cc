#include "tests/support/plans.h"

#include "tests/support/fixture.h"

namespace hktest {

int64_t RunListOffset(const Args &args) {
  return (RunOn(kDLCPU, "spmm.plan", args.With("effort", "quick"))["plan"].size() / 16 + 1) * 16;
}

Array WithVastGain(Array plan, const Args &args) {
  const int64_t list = RunListOffset(args);
  if (plan.size() > list) plan.bytes[list - 3] = 1;
  return plan;
}

Array CutShort(Array plan, int64_t count) {
  plan.shape[0] -= count;
  plan.bytes.resize(plan.shape[0]);
  return plan;
}

}  // namespace hktest
