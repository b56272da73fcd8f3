// Loads and stores of one value on CUDA, for kernels that learn its type only when they run.
#ifndef HOPKIT_KERNELS_MESSAGE_VALUES_CUH
#define HOPKIT_KERNELS_MESSAGE_VALUES_CUH

#include <type_traits>

#include "kernels/common/reals.h"

namespace hk {

// One value as loaded. Widening it at once would wait for the load.
template <typename Real>
using Bits = std::conditional_t<std::is_same_v<Real, double>, double, uint32_t>;

template <typename Real>
__device__ Bits<Real> load_bits(hk_real type, const char *row, int32_t column) {
  if constexpr (std::is_same_v<Real, double>) {
    return __ldg(reinterpret_cast<const double *>(row) + column);
  } else {
    if (type == HK_F32) return __ldg(reinterpret_cast<const uint32_t *>(row) + column);
    return __ldg(reinterpret_cast<const uint16_t *>(row) + column);
  }
}

__device__ inline double widen(hk_real, double bits) { return bits; }
__device__ inline float widen(hk_real type, uint32_t bits) {
  return type == HK_F32 ? __uint_as_float(bits) : hk_widen_half(type, static_cast<uint16_t>(bits));
}

__device__ inline void store_one(hk_real, char *row, int32_t column, double value) {
  reinterpret_cast<double *>(row)[column] = value;
}
__device__ inline void store_one(hk_real type, char *row, int32_t column, float value) {
  hk_store_float(type, row, column, value);
}

// Keeps a pointer in registers, where the compiler would work it out again at every use.
template <typename T>
__device__ T *pinned(T *pointer) {
  asm("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

}  // namespace hk

#endif
