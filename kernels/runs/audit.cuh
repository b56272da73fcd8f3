// Verifies a thorough plan on CUDA, as hk_check_runs_cpu does. Kernels that read the runs go on
// whatever the verdict, but one that joins partial results must not: some may never be written.
#ifndef HOPKIT_KERNELS_RUNS_AUDIT_CUH
#define HOPKIT_KERNELS_RUNS_AUDIT_CUH

#include "kernels/message/cuts.cuh"
#include "kernels/runs/balance.h"

namespace hk {

// Does nothing without a thorough plan. `is_unsound`, if given, gets the verdict.
hk_status check_runs(hk_context *context, const hk_runs_job &job, int *is_unsound = nullptr);

// The two steps of that, for a family that takes the first in a kernel of its own.

// Every lane of `num_warps` warps must call it. Each warp leaves one of `sums`.
__device__ inline void add_balance(const hk_faults &faults, const hk_runs_job &job, int64_t warp,
                                   int64_t num_warps, uint64_t *sums) {
  uint64_t sum = 0;
#pragma unroll 1
  for (int64_t i = warp * 32 + lane(); i < job.runs.count; i += num_warps * 32)
    sum += hk_balance_term(&faults, &job, i);
  sum = warp_total(sum);
  if (lane() == 0) sums[warp] = sum;
}

// Launch it straight after the kernel that adds, which it overlaps.
hk_status settle_balance(hk_context *context, const hk_runs_job &job, int64_t num_warps,
                         const uint64_t *sums, int *is_unsound);

}  // namespace hk

#endif
