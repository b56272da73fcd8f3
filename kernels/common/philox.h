// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3",
// 2011): random words as a pure function of a key and a counter, equal on both devices. Count by
// what is being drawn for, never by thread, and there is no state for a fork to duplicate.
#ifndef HOPKIT_KERNELS_COMMON_PHILOX_H
#define HOPKIT_KERNELS_COMMON_PHILOX_H

#include "kernels/common/base.h"

#ifdef __CUDACC__
#include <curand_philox4x32_x.h>
#endif

typedef struct hk_block {
  uint32_t words[4];
} hk_block;

#define HK_PHILOX_ROUNDS 10
#define HK_PHILOX_FACTOR_0 UINT64_C(0xd2511f53)
#define HK_PHILOX_FACTOR_1 UINT64_C(0xcd9e8d57)
#define HK_PHILOX_BUMP_0 0x9e3779b9U
#define HK_PHILOX_BUMP_1 0xbb67ae85U

HK_SHARED hk_block hk_philox(uint64_t key, hk_block counter) {
  uint32_t low = (uint32_t)key;
  uint32_t high = (uint32_t)(key >> 32);
  const uint32_t *c = counter.words;
#ifdef __CUDA_ARCH__
  const uint4 drawn =
      curand_Philox4x32_10(make_uint4(c[0], c[1], c[2], c[3]), make_uint2(low, high));
  return {{drawn.x, drawn.y, drawn.z, drawn.w}};
#else
  for (int round = 0; round < HK_PHILOX_ROUNDS; round++) {
    const uint64_t first = HK_PHILOX_FACTOR_0 * c[0];
    const uint64_t second = HK_PHILOX_FACTOR_1 * c[2];
    const hk_block next = {{(uint32_t)(second >> 32) ^ c[1] ^ low, (uint32_t)second,
                            (uint32_t)(first >> 32) ^ c[3] ^ high, (uint32_t)first}};
    counter = next;
    low += HK_PHILOX_BUMP_0;
    high += HK_PHILOX_BUMP_1;
  }
  return counter;
#endif
}

#endif
