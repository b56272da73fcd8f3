#include "kernels/partition/few.h"

#include "kernels/common/simd.h"

#if HK_VECTOR_BYTES > 16

typedef uint32_t eight __attribute__((vector_size(HK_FEW_PARTS * sizeof(uint32_t))));

HK_ALWAYS_INLINE eight pick(eight values, eight lanes) {
  return (eight)_mm256_permutevar8x32_epi32((__m256i)values, (__m256i)lanes);
}

HK_ALWAYS_INLINE eight load_cursors(const int64_t *from) {
  eight cursors = {0};
  for (int part = 0; part < HK_FEW_PARTS; part++) cursors[part] = (uint32_t)from[part];
  return cursors;
}

HK_ALWAYS_INLINE void store_cursors(int64_t *to, eight cursors) {
  for (int part = 0; part < HK_FEW_PARTS; part++) to[part] = cursors[part];
}

// Returns the slots of eight ids, and moves the cursors past them. Each part has a nibble in every
// lane, so one prefix sum across the lanes ranks the ids of all the parts.
HK_ALWAYS_INLINE eight take_slots(const uint32_t *of_ids, eight *cursors) {
  const eight lanes = {0, 1, 2, 3, 4, 5, 6, 7}, zeros = {0};
  const eight parts = (eight)_mm256_loadu_si256((const __m256i *)of_ids);
  const eight own = (zeros + 1) << 4 * parts;
  eight sums = own + (eight)_mm256_slli_si256((__m256i)own, 4);
  sums += (eight)_mm256_slli_si256((__m256i)sums, 8);
  sums += pick(sums, zeros + 3) & (eight)(lanes > 3);
  const eight slots = pick(*cursors, parts) + ((sums - own) >> 4 * parts & 15);
  *cursors += pick(sums, zeros + 7) >> 4 * lanes & 15;
  return slots;
}

static void count(hk_range batch, const uint32_t *parts, int64_t *counts) {
  eight sums = load_cursors(counts);
  for (int64_t i = 0; i < batch.end - batch.begin; i += HK_FEW_PARTS) take_slots(parts + i, &sums);
  store_cursors(counts, sums);
}

HK_ALWAYS_INLINE void place_as(hk_ids perm, hk_range batch, const uint32_t *parts, eight *cursors) {
  // No slot is past the last, unless the input changed under us.
  const __m256i last = _mm256_set1_epi32((int)(perm.count - 1));
  for (int64_t i = batch.begin; i < batch.end; i += HK_FEW_PARTS, parts += HK_FEW_PARTS) {
    const eight slots = (eight)_mm256_min_epu32((__m256i)take_slots(parts, cursors), last);
    for (int lane = 0; lane < HK_FEW_PARTS; lane++) hk_set_id(&perm, slots[lane], i + lane);
  }
}

static void place(const hk_ids *perm, hk_range batch, const uint32_t *parts, int64_t *cursors) {
  eight next = load_cursors(cursors);
  if (perm->wide) {
    place_as((hk_ids){.data = perm->data, .count = perm->count, .wide = true}, batch, parts, &next);
  } else {
    place_as((hk_ids){.data = perm->data, .count = perm->count}, batch, parts, &next);
  }
  store_cursors(cursors, next);
}

const hk_few_loops HK_FOR_ISA(hk_few_loops) = {count, place};

#else

const hk_few_loops HK_FOR_ISA(hk_few_loops) = {NULL, NULL};

#endif
