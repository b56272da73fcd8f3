// Sums of floats that any number of threads add to in any order, with the same bits at the end.
//
// The terms are offered twice. The first time finds the largest exponent, which fixes a unit for
// this sum alone. The second adds each term as a whole number of units. The exponent stays in the
// low bits of the first word, where no carry reaches it, and the sum grows above it.
//
// Of up to 2^b terms, each keeps 55 - b bits from the top of the largest: 34 for two million, where
// f32 has 24. For f64 a second word makes that 115 - 2b. The sum is then rounded to its type.
#ifndef HOPKIT_KERNELS_SCATTER_FIXED_CUH
#define HOPKIT_KERNELS_SCATTER_FIXED_CUH

#include <cuda_runtime.h>

#include "kernels/common/reals.h"

namespace hk::scatter {

using Word = unsigned long long;

__device__ inline uint32_t biased_exponent(float term) {
  return __float_as_uint(term) >> 23 & 0xff;
}
__device__ inline uint32_t biased_exponent(double term) {
  return __double2hiint(term) >> 20 & 0x7ff;
}

// All zero if it has no terms. Methods take b, the `headroom`.
template <typename Real>
struct alignas(2 * sizeof(Real)) FixedSum {
  static constexpr int kWords = sizeof(Real) / 4, kExponentBits = kWords == 1 ? 8 : 11;
  static constexpr uint32_t kNotFinite = (1u << kExponentBits) - 1;
  // Beside kNotFinite, these take the place of a sum. A NaN sets both.
  static constexpr Word kPlusInfinity = kNotFinite + 1, kMinusInfinity = 2 * kPlusInfinity;

  Word words[kWords];

  __device__ void raise_exponent(uint32_t exponent) {
    atomicMax(reinterpret_cast<uint32_t *>(words), exponent);
  }

  __device__ bool is_clear() const { return (words[0] | words[kWords - 1]) == 0; }

  // From L1, so it may be too low while exponents are being raised. Adding does not change it.
  __device__ uint32_t exponent() const {
    return __ldca(reinterpret_cast<const uint32_t *>(words)) & kNotFinite;
  }

  // What a term adds to a sum of that exponent, which is finite.
  static __device__ FixedSum of(Real term, uint32_t exponent, int headroom) {
    const Real units = scalbn(term, -log2_unit(exponent, headroom));
    // Rounding up could overflow the first of two words, where the largest terms are not whole.
    const Real whole = kWords == 1 ? rint(units) : trunc(units);
    FixedSum sum = {static_cast<Word>(static_cast<int64_t>(whole)) << kExponentBits};
    if constexpr (kWords == 2) sum.words[1] = llrint(scalbn(units - whole, 63 - headroom));
    return sum;
  }

  __device__ void add(const FixedSum &other) {
    for (int i = 0; i < kWords; i++) words[i] += other.words[i];
  }

  __device__ void add_atomically(const FixedSum &other) {
    for (int i = 0; i < kWords; i++) atomicAdd(&words[i], other.words[i]);
  }

  // For a sum whose exponent is kNotFinite.
  __device__ void note_atomically(Real term) {
    if (isfinite(term)) return;
    const Word flags = (term < 0 ? 0 : kPlusInfinity) | (term > 0 ? 0 : kMinusInfinity);
    if (flags & ~__ldcg(words)) atomicOr(words, flags);
  }

  __device__ Real value(int headroom) const {
    const uint32_t exponent = words[0] & kNotFinite;
    if (exponent == kNotFinite) {
      if (!(words[0] & kMinusInfinity)) return INFINITY;
      return words[0] & kPlusInfinity ? NAN : -INFINITY;
    }
    Real units = static_cast<int64_t>(words[0]) >> kExponentBits;
    if constexpr (kWords == 2) {
      units += scalbn(static_cast<Real>(static_cast<int64_t>(words[1])), headroom - 63);
    }
    return scalbn(units, log2_unit(exponent, headroom));
  }

 private:
  // Terms are under 2^(exponent - bias + 1), and the word has a sign bit.
  static __device__ int log2_unit(uint32_t exponent, int headroom) {
    const int bias = kNotFinite / 2;
    return static_cast<int>(exponent) - bias + 1 - (63 - kExponentBits - headroom);
  }
};

}  // namespace hk::scatter

#endif
