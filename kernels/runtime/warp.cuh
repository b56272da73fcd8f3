// Reductions of integers over a whole warp. Every lane calls, and gets the result.
#ifndef HOPKIT_KERNELS_RUNTIME_WARP_CUH
#define HOPKIT_KERNELS_RUNTIME_WARP_CUH

#include "kernels/runtime/launch.cuh"

namespace hk {

enum class Fold { kSum, kMin, kMax, kOr };

// Compute capability 8.0 has an instruction for it.
template <Fold kFold, typename Word>
__device__ __forceinline__ Word warp_fold(Word value) {
  static_assert(sizeof(Word) == 4);
#if __CUDA_ARCH__ >= 800
  if constexpr (kFold == Fold::kSum) value = __reduce_add_sync(kWholeWarp, value);
  if constexpr (kFold == Fold::kMin) value = __reduce_min_sync(kWholeWarp, value);
  if constexpr (kFold == Fold::kMax) value = __reduce_max_sync(kWholeWarp, value);
  if constexpr (kFold == Fold::kOr) value = __reduce_or_sync(kWholeWarp, value);
#else
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) {
    const Word other = __shfl_xor_sync(kWholeWarp, value, distance);
    if constexpr (kFold == Fold::kSum) value += other;
    if constexpr (kFold == Fold::kMin) value = min(value, other);
    if constexpr (kFold == Fold::kMax) value = max(value, other);
    if constexpr (kFold == Fold::kOr) value |= other;
  }
#endif
  return value;
}

__device__ inline uint64_t warp_total(uint64_t term) {
  for (int distance = 16; distance > 0; distance /= 2)
    term += __shfl_xor_sync(kWholeWarp, term, distance);
  return term;
}

}  // namespace hk

#endif
