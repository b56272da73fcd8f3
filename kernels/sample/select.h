// The parts of hk_sample_select. Each name stands for the build of the including file's
// instruction set.
#ifndef HOPKIT_KERNELS_SAMPLE_SELECT_H
#define HOPKIT_KERNELS_SAMPLE_SELECT_H

#include "kernels/common/simd.h"
#include "kernels/sample/batch.h"

#define hk_tabulate_words HK_FOR_ISA(hk_tabulate_words)
#define hk_load_vertices HK_FOR_ISA(hk_load_vertices)
#define hk_vertex_words HK_FOR_ISA(hk_vertex_words)
#define hk_slot_words HK_FOR_ISA(hk_slot_words)
#define hk_weigh_row HK_FOR_ISA(hk_weigh_row)
#define hk_solve_row HK_FOR_ISA(hk_solve_row)
#define hk_find_scales HK_FOR_ISA(hk_find_scales)
#define hk_select_by_rank HK_FOR_ISA(hk_select_by_rank)

// Words are drawn for at most HK_CHUNK items at a time, in arrays of that length.
enum { HK_CHUNK = 512 };

// words.c: makes batch->words if it pays.
hk_status hk_tabulate_words(hk_context *context, hk_items *batch);
// The ids for which `count` slots draw; 0 for an offender.
void hk_load_vertices(const hk_items *batch, int64_t first_slot, int count, int64_t *vertices);
// Overwrites the vertices past `count`.
void hk_vertex_words(const hk_items *batch, int64_t *vertices, int count, uint32_t *words);
// For `count` slots of a graph's row, from its `first`-th on, which is a multiple of HK_CHUNK.
void hk_slot_words(const hk_items *batch, int64_t row, int64_t first, int count, uint32_t *words);

// solve.c: fills the row's shares and its heaviest weight, and returns its mass.
double hk_weigh_row(const hk_items *batch, int64_t row);
// Updates the row's scale, for the rarities of its edges' sources, or given NULL for its edges'
// own.
void hk_solve_row(const hk_items *batch, int64_t row, double slack, const float *rarities);

// scales.c: fills the batch's fields for HK_BY_SCALE. It leaves the checking of sources to
// the test that follows.
hk_status hk_find_scales(hk_context *context, hk_items *batch);

// ranks.c
void hk_select_by_rank(hk_context *context, hk_items *batch);

// Bit i is flags[i], which is 0 or 1.
static inline uint64_t hk_pack_flags(const uint8_t *flags) {
  uint64_t mask = 0;
  for (int i = 0; i < 64; i += 8) {
    uint64_t eight;
    memcpy(&eight, flags + i, sizeof eight);  // little-endian
    mask |= (eight * 0x0102040810204080U >> 56) << i;
  }
  return mask;
}

#endif
