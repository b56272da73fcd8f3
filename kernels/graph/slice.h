// Slicing, for one entry or target, on either device. The targets first claim a table as in a
// compaction with no ids.
#ifndef HOPKIT_KERNELS_GRAPH_SLICE_H
#define HOPKIT_KERNELS_GRAPH_SLICE_H

#include "kernels/graph/compact.h"
#include "kernels/graph/math.h"

typedef struct hk_slicing {
  hk_slice_job job;
  hk_compaction targets;
  int64_t *sums;  // for the device's own prefix sum
} hk_slicing;

// Places the arrays in the notes. Before there are any, it only adds up their size.
static inline hk_slicing hk_plan_slicing(const hk_context *context, const hk_slice_job *job,
                                         int64_t num_sums, int64_t *bytes) {
  enum { SPREAD = 8 };  // most look-ups fail, and should do so at the first cell
  const hk_compact_job alone = {job->targets};
  *bytes = 0;
  hk_reserve(bytes, num_sums * sizeof(int64_t));
  const hk_slicing state = {*job, hk_plan_compaction(context, &alone, SPREAD, *job->notes, bytes),
                            (int64_t *)*job->notes};
  return state;
}

// The new row of entry i, or -1 if it is not in the slice.
HK_SHARED int64_t hk_sliced_row(const hk_slicing *state, int64_t i) {
  const int64_t row = hk_entry_row(&state->targets.faults, &state->job.from, i);
  return row < 0 ? -1 : hk_first_position(&state->targets, row);
}

HK_SHARED void hk_copy_to_slice(const hk_slice_job *job, int64_t i, int64_t row, int64_t at) {
  if (at >= job->size.length) return;  // only if the input changed under us
  hk_set_id(&job->rows, at, row);
  hk_set_id(&job->cols, at, hk_id(&job->from.cols, i));
  hk_set_id(&job->edge_ids, at, hk_edge_id(&job->from.edge_ids, i));
}

HK_SHARED void hk_renumber_target(const hk_slicing *state, int64_t i) {
  const int64_t cell = hk_id(&state->targets.firsts, i);
  hk_set_id(&state->job.local_targets, i, cell < 0 ? -1 : hk_id(&state->targets.table, cell));
}

#endif
