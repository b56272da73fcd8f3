// Macros and integer helpers for code that is valid as C11, as C++ and as CUDA device code.
#ifndef HOPKIT_KERNELS_COMMON_BASE_H
#define HOPKIT_KERNELS_COMMON_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "hopkit/hopkit.h"

// Marks a rule that both devices follow.
#ifdef __CUDACC__
#define HK_SHARED static inline __host__ __device__
#else
#define HK_SHARED static inline
#endif

// For bodies that are specialised by passing them constants.
#define HK_ALWAYS_INLINE static inline __attribute__((always_inline))

#ifdef __cplusplus
#define HK_C_API extern "C"
#else
#define HK_C_API extern
#endif

#define HK_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define HK_TRY(expression)                   \
  do {                                       \
    const hk_status hk_tried = (expression); \
    if (hk_tried != HK_OK) return hk_tried;  \
  } while (0)

typedef struct hk_range {
  int64_t begin, end;
} hk_range;

HK_SHARED int64_t hk_min(int64_t a, int64_t b) { return a < b ? a : b; }
HK_SHARED int64_t hk_max(int64_t a, int64_t b) { return a > b ? a : b; }
HK_SHARED int64_t hk_clamp(int64_t value, int64_t low, int64_t high) {
  return hk_max(low, hk_min(value, high));
}
HK_SHARED int64_t hk_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
HK_SHARED int64_t hk_round_up(int64_t a, int64_t b) { return hk_ceil_div(a, b) * b; }

// The least power of two that is not below `count`.
HK_SHARED int64_t hk_power_of_two_from(int64_t count) {
  int64_t power = 1;
  while (power < count) power *= 2;
  return power;
}

// Its exponent, or `most` if that is less.
HK_SHARED int hk_log2_from(int64_t count, int most) {
  int log2 = 0;
  while (log2 < most && INT64_C(1) << log2 < count) log2++;
  return log2;
}

// 0 <= id < bound, in one comparison. `bound` must not be negative.
HK_SHARED bool hk_in_range(int64_t id, int64_t bound) { return (uint64_t)id < (uint64_t)bound; }

// Part `part` of [0, count) cut into `num_parts` nearly equal ranges.
HK_SHARED hk_range hk_split(int64_t count, int64_t num_parts, int64_t part) {
  const int64_t size = hk_ceil_div(count, num_parts);
  const hk_range range = {hk_min(part * size, count), hk_min((part + 1) * size, count)};
  return range;
}

// Folds `value` into a 64-bit hash, with SplitMix64's finaliser.
HK_SHARED uint64_t hk_hash(uint64_t hash, uint64_t value) {
  uint64_t z = (hash ^ value) + 0x9e3779b97f4a7c15U;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
  return z ^ (z >> 31);
}

#endif
