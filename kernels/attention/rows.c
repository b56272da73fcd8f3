// The kernels of rows.h, for the instruction set that this file is compiled for. What does not
// depend on the type of the arithmetic is here, and the rest in vectors.inc and rows.inc.
//
// A run goes in *batches* of slots, and a batch in *groups* of heads. Scores and weights are worked
// out with a head in each lane. The sums then have a column in each lane.
#include "kernels/attention/rows.h"

#include <float.h>

#include "kernels/common/simd.h"

enum {
  BATCH_SLOTS = 32,       // so that what a batch gathers stays in the first cache
  PREFETCH_BYTES = 1024,  // of a row; the processor follows a longer one by itself
  CELLS = 4,              // vectors that are summed at once
};

// The slots whose ids are good.
typedef struct batch {
  int64_t row;
  int count;
  int64_t ids[BATCH_SLOTS], edges[BATCH_SLOTS];
} batch;

typedef struct group {
  int32_t first_head;
  int num_heads;
} group;

// Where a value is, even in a matrix with no columns and so no memory.
HK_ALWAYS_INLINE char *value_at(const hk_matrix *matrix, int64_t row, int64_t column) {
  if (!matrix->data) return NULL;
  return hk_row(matrix, row) + column * hk_real_bytes(matrix->type);
}

HK_ALWAYS_INLINE void prefetch_row(const hk_matrix *matrix, int64_t row) {
  const int64_t bytes = hk_min(matrix->width * hk_real_bytes(matrix->type), PREFETCH_BYTES);
  for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch(hk_row(matrix, row) + at);
}

static void fill_batch(const hk_attention_state *state, hk_range slots, batch *filled) {
  const hk_attention_pass *pass = state->pass;
  const hk_csr *graph = &pass->work.graph;
  const bool gathers_notes = pass->kind == HK_GAT_BY_SOURCE || pass->kind == HK_DOT_BY_SOURCE;
  int count = 0;
  for (int64_t slot = slots.begin; slot < slots.end; slot++) {
    const int64_t id = hk_id(&graph->indices, slot), edge = hk_edge_id(&graph->edge_ids, slot);
    if (!hk_check_id(state->faults, &graph->indices, slot, id)) continue;
    if (!hk_check_id(state->faults, &graph->edge_ids, slot, edge)) continue;
    if (gathers_notes) prefetch_row(&state->notes, id);
    prefetch_row(&pass->keys, id);
    prefetch_row(&pass->values, id);
    filled->ids[count] = id;
    filled->edges[count++] = edge;
  }
  filled->count = count;
}

// For each slot, a bit for each of the group's heads that dropout keeps.
static void draw_kept_heads(const hk_attention_state *state, const batch *slots, group heads,
                            uint32_t *restrict kept) {
  const uint64_t stream = state->dropout_stream, drop_below = state->pass->dropout.drop_below;
  const int count = slots->count, skipped = heads.first_head % 4;
  for (int i = 0; i < count; i++) kept[i] = 0;
  for (int bit = 0; bit < skipped + heads.num_heads; bit += 4) {
    const int32_t quad = (heads.first_head + bit) / 4;
    for (int i = 0; i < count; i++) {
      kept[i] |= hk_kept_quad(stream, drop_below, slots->edges[i], quad) << bit >> skipped;
    }
  }
}

#define REAL float
#define REAL_TYPE HK_F32
#define TYPED(name) name##_f32
#define MASK hk_vi32
#define BITS hk_vu32
#define LIMIT(name) FLT_##name
#define LOG logf
#include "kernels/attention/rows.inc"

#define REAL double
#define REAL_TYPE HK_F64
#define TYPED(name) name##_f64
#define MASK hk_vi64
#define BITS hk_vu64
#define LIMIT(name) DBL_##name
#define LOG log
#include "kernels/attention/rows.inc"

const hk_attention_kernels HK_FOR_ISA(hk_attention_rows)[2] = {
    {take_notes_f32, walk_runs_f32, join_long_rows_f32},
    {take_notes_f64, walk_runs_f64, join_long_rows_f64},
};
