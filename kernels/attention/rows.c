// The kernels of rows.h, for the instruction set that this file is compiled for. What does not
// depend on the type of the arithmetic is here, and the rest in vectors.inc and rows.inc.
//
// The ids of many runs are checked into one *queue*, so that what they name can be prefetched
// across the ends of rows. A run then goes in *batches* of slots, and a batch in *groups* of heads.
// Scores and weights are worked out with a head in each lane. The sums have a column in each lane.
#include "kernels/attention/rows.h"

#include <assert.h>
#include <float.h>

#include "kernels/vectors/exchange.h"

enum {
  QUEUE_RUNS = 256,
  QUEUE_SLOTS = 2048,  // more than any run has
  BATCH_SLOTS = 32,    // so that what a batch gathers stays in the first cache
  AHEAD = 32,          // slots from a prefetch to its use
  CELLS = 4,           // vectors that are summed at once
};

// It holds the slots whose ids are good, and then its last id again for the prefetches.
typedef struct queue {
  int num_runs;
  hk_run_of_slots runs[QUEUE_RUNS];
  int ends[QUEUE_RUNS];
  int64_t ids[QUEUE_SLOTS + AHEAD], edges[QUEUE_SLOTS];
} queue;

typedef struct batch {
  int64_t row;
  int count;
  const int64_t *ids, *edges;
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

// Only to the second cache: on an EPYC, to the first is about 40% slower once the rows outgrow the
// caches.
HK_ALWAYS_INLINE void prefetch_columns(const char *first) { __builtin_prefetch(first, 0, 2); }

static int queue_slots(const hk_faults *faults, const hk_csr *graph, hk_run_of_slots run, int count,
                       queue *filled) {
  const hk_ids indices = graph->indices, edge_ids = graph->edge_ids;
  for (int64_t slot = run.begin; slot < run.begin + run.length; slot++) {
    filled->ids[count] = hk_id(&indices, slot);
    filled->edges[count] = hk_edge_id(&edge_ids, slot);
    count += hk_check_id(faults, &indices, slot, filled->ids[count]) &&
             hk_check_id(faults, &edge_ids, slot, filled->edges[count]);
  }
  return count;
}

// Takes as many of `runs` as fit, and returns the first that it has left.
static int64_t fill_queue(const hk_attention_state *state, hk_range runs, queue *filled) {
  const hk_runs_job *work = &state->pass->work;
  int count = 0;
  for (filled->num_runs = 0; runs.begin < runs.end && filled->num_runs < QUEUE_RUNS; runs.begin++) {
    const hk_run_of_slots run = hk_run_at(state->faults, &work->graph, &work->runs, runs.begin);
    if (run.row < 0) continue;
    assert(run.length <= QUEUE_SLOTS);
    if (count + run.length > QUEUE_SLOTS) break;
    count = queue_slots(state->faults, &work->graph, run, count, filled);
    filled->runs[filled->num_runs] = run;
    filled->ends[filled->num_runs++] = count;
  }
  for (int i = 0; count > 0 && i < AHEAD; i++) filled->ids[count + i] = filled->ids[count - 1];
  return runs.begin;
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
