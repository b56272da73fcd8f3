// Compaction on the CPU: each step of compact.h is a pass over equal ranges.
#include <string.h>

#include "kernels/graph/compact.h"
#include "kernels/runtime/cpu.h"

enum { GRAIN = 1 << 13, FILL_GRAIN = 1 << 16, LOOKAHEAD = 16 };

// The start of the notes.
typedef struct tally {
  int64_t num_targets, num_nodes;  // without the targets' padding
  int64_t places[];  // for each range of ids, and one more: that of its first new node
} tally;

typedef struct compactor {
  hk_compaction state;
  tally *counts;
} compactor;

static compactor lay_out(const hk_context *context, const hk_compact_job *job, int64_t *bytes) {
  *bytes = 0;
  hk_reserve(bytes, sizeof(tally) + (hk_ceil_div(job->ids.count, GRAIN) + 1) * sizeof(int64_t));
  return (compactor){hk_plan_compaction(context, job, 2, *job->notes, bytes), (tally *)*job->notes};
}

static void fill_with_none(void *data, hk_range range) {
  const hk_ids *ids = data;
  const int64_t size = hk_id_bytes(ids->wide);
  memset((char *)ids->data + range.begin * size, 0xff, (range.end - range.begin) * size);
}

HK_ALWAYS_INLINE void prefetch_cell(const hk_compaction *state, int64_t cell) {
  if (hk_in_range(cell, state->table.count)) hk_prefetch_id(&state->table, cell);
}

static void claim(void *data, hk_range positions) {
  const hk_compaction state = ((const compactor *)data)->state;
  for (int64_t position = positions.begin; position < positions.end; position++) {
    const int64_t coming = hk_value_at(&state, hk_min(position + LOOKAHEAD, positions.end - 1));
    prefetch_cell(&state, hk_home_cell(&state, coming));
    hk_claim(&state, position);
  }
}

static void count_new(void *data, hk_range ids) {
  const compactor work = *(const compactor *)data;
  int64_t count = 0;
  for (int64_t i = ids.begin; i < ids.end; i++) count += hk_find_first(&work.state, i);
  work.counts->places[ids.begin / GRAIN + 1] = count;
}

hk_status hk_graph_compact_count_cpu(hk_context *context, const void *data) {
  const hk_compact_job *job = data;
  int64_t bytes = 0;
  lay_out(context, job, &bytes);
  HK_TRY(hk_scratch_for_arrays(context, bytes, job->notes));
  compactor work = lay_out(context, job, &bytes);
  hk_ids *table = &work.state.table;
  hk_parallel_ranges(context, table->count, FILL_GRAIN, fill_with_none, table);
  hk_parallel_ranges(context, work.state.num_positions, GRAIN, claim, &work);
  hk_parallel_ranges(context, job->ids.count, GRAIN, count_new, &work);
  int64_t count = job->targets.count;
  while (count > 0 && hk_id(&job->targets, count - 1) == -1) count--;
  work.counts->num_targets = count;
  work.counts->num_nodes =
      hk_accumulate(work.counts->places, hk_ceil_div(job->ids.count, GRAIN), count);
  hk_set_count(&context->faults, &job->size, work.counts->num_nodes);
  return HK_OK;
}

static void place_targets(void *data, hk_range targets) {
  const hk_compact_job job = ((const compactor *)data)->state.job;
  for (int64_t i = targets.begin; i < targets.end; i++) {
    hk_set_id(&job.nodes, i, hk_id(&job.targets, i));
  }
}

static void place_new(void *data, hk_range ids) {
  const compactor work = *(const compactor *)data;
  int64_t place = work.counts->places[ids.begin / GRAIN];
  for (int64_t i = ids.begin; i < ids.end; i++) {
    if (hk_is_new(&work.state, i)) hk_place_new(&work.state, i, place++);
  }
}

static void look_up(void *data, hk_range ids) {
  const hk_compaction state = ((const compactor *)data)->state;
  for (int64_t i = ids.begin; i < ids.end; i++) hk_look_up(&state, i);
}

hk_status hk_graph_compact_write_cpu(hk_context *context, const void *data) {
  const hk_compact_job *job = data;
  if (!*job->notes) HK_TRY(hk_graph_compact_count_cpu(context, job));
  if (*context->faults.word != HK_NO_FAULT) return HK_OK;  // the nodes may be too short
  int64_t bytes = 0;
  compactor work = lay_out(context, job, &bytes);
  hk_parallel_ranges(context, work.counts->num_targets, FILL_GRAIN, place_targets, &work);
  hk_parallel_ranges(context, job->ids.count, GRAIN, place_new, &work);
  hk_parallel_ranges(context, job->ids.count, GRAIN, look_up, &work);
  hk_ids padding = job->nodes;
  padding.count -= work.counts->num_nodes;
  if (padding.count == 0) return HK_OK;
  padding.data = (char *)padding.data + work.counts->num_nodes * hk_id_bytes(padding.wide);
  hk_parallel_ranges(context, padding.count, FILL_GRAIN, fill_with_none, &padding);
  return HK_OK;
}
