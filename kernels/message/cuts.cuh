// Cuts and fingerprints on CUDA; plan.h defines them.
#ifndef HOPKIT_KERNELS_MESSAGE_CUTS_CUH
#define HOPKIT_KERNELS_MESSAGE_CUTS_CUH

#include "kernels/message/plan.h"
#include "kernels/runtime/warp.cuh"

namespace hk {

// Writes the cut at every multiple of `step` as a plan would store it, and reports broken offsets.
hk_status find_cuts(hk_context *context, const hk_csr &graph, int64_t step, char *words);

// Every lane of one warp must call it.
__device__ inline uint64_t fingerprint(const hk_csr &graph) {
  uint64_t sum = 0;
#pragma unroll 1
  for (int sample = threadIdx.x % 32; sample < HK_FINGERPRINT_SAMPLES; sample += 32) {
    sum += hk_fingerprint_sample(&graph, sample);
  }
  return warp_total(sum);
}

}  // namespace hk

#endif
