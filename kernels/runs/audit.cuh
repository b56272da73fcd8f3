// Verifies a thorough plan in two steps, which a family can fold into kernels of its own.
#ifndef HOPKIT_KERNELS_RUNS_AUDIT_CUH
#define HOPKIT_KERNELS_RUNS_AUDIT_CUH

#include "kernels/message/cuts.cuh"
#include "kernels/runs/balance.h"

namespace hk {

__device__ inline uint64_t warp_total(uint64_t term) {
  for (int distance = 16; distance > 0; distance /= 2)
    term += __shfl_xor_sync(kWholeWarp, term, distance);
  return term;
}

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

// Every thread of one block must call it, in a kernel that overlaps the one that adds.
__device__ inline void settle_balance(const hk_faults &faults, const hk_runs_job &job,
                                      int64_t num_warps, const uint64_t *sums) {
  __shared__ unsigned long long balance;
  if (threadIdx.x == 0) balance = 0;
  const uint64_t print = threadIdx.x < 32 ? fingerprint(job.graph) : 0;
  __syncthreads();
  await_previous_kernel();
  uint64_t sum = 0;
#pragma unroll 8
  for (int64_t i = threadIdx.x; i < num_warps; i += blockDim.x) sum += sums[i];
  sum = warp_total(sum);
  if (lane() == 0) atomicAdd(&balance, sum);
  __syncthreads();
  if (threadIdx.x == 0) hk_check_balance(&faults, &job, balance, print);
}

}  // namespace hk

#endif
