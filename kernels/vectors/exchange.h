// Moves words within a vector of kernels/common/simd.h.
#ifndef HOPKIT_KERNELS_VECTORS_EXCHANGE_H
#define HOPKIT_KERNELS_VECTORS_EXCHANGE_H

#include "kernels/common/simd.h"

// Exchanges the 32-bit words whose positions differ by `distance`, a power of two.
HK_ALWAYS_INLINE hk_vi32 hk_exchange_words(hk_vi32 words, int distance) {
  hk_vi32 from = {0};
  for (int i = 0; i < HK_WORDS; i++) from[i] = i;
  from ^= distance;
#if HK_VECTOR_BYTES == 64
  return (hk_vi32)_mm512_permutexvar_epi32((__m512i)from, (__m512i)words);
#elif HK_VECTOR_BYTES == 32
  return (hk_vi32)_mm256_permutevar8x32_epi32((__m256i)words, (__m256i)from);
#else
  return (hk_vi32){words[from[0]], words[from[1]], words[from[2]], words[from[3]]};
#endif
}

#endif
