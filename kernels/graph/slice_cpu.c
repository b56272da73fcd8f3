// A batch's entries on the CPU: each range of entries counts its own, and then copies them. The CPU
// can always wait for the count, so there is no capacity.
#include <string.h>

#include "kernels/graph/slice.h"
#include "kernels/runtime/cpu.h"

enum { GRAIN = 1 << 16 };

static hk_slicing lay_out(const hk_context *context, const hk_slice_job *job, int64_t *bytes) {
  return hk_plan_slicing(context, job, hk_ceil_div(job->from.rows.count, GRAIN) + 1, bytes);
}

static void count_range(void *data, hk_range entries) {
  const hk_slicing state = *(const hk_slicing *)data;
  int64_t count = 0;
  for (int64_t i = entries.begin; i < entries.end; i++) count += hk_sliced_row(&state, i) >= 0;
  state.sums[entries.begin / GRAIN + 1] = count;
}

hk_status hk_graph_slice_count_cpu(hk_context *context, const void *data) {
  const hk_slice_job *job = data;
  int64_t bytes = 0;
  lay_out(context, job, &bytes);
  HK_TRY(hk_scratch_for_arrays(context, bytes, job->notes));
  hk_slicing state = lay_out(context, job, &bytes);
  state.targets.job.ids.data = job->targets.data;  // never read, which clang-tidy cannot tell
  const hk_ids *table = &state.targets.table;
  memset(table->data, 0xff, table->count * hk_id_bytes(table->wide));
  for (int64_t i = 0; i < job->targets.count; i++) hk_claim(&state.targets, i);
  hk_parallel_ranges(context, job->from.rows.count, GRAIN, count_range, &state);
  hk_set_count(&context->faults, &job->size,
               hk_accumulate(state.sums, hk_ceil_div(job->from.rows.count, GRAIN), 0));
  return HK_OK;
}

static void copy_range(void *data, hk_range entries) {
  const hk_slicing state = *(const hk_slicing *)data;
  const int64_t *offsets = state.sums + entries.begin / GRAIN;
  for (int64_t i = entries.begin, at = offsets[0]; i < entries.end && at < offsets[1]; i++) {
    const int64_t row = hk_sliced_row(&state, i);
    if (row >= 0) hk_copy_to_slice(&state.job, i, row, at++);
  }
}

hk_status hk_graph_slice_write_cpu(hk_context *context, const void *data) {
  const hk_slice_job *job = data;
  if (!*job->notes) __builtin_unreachable();  // with no capacity, the count has run
  int64_t bytes = 0;
  hk_slicing state = lay_out(context, job, &bytes);
  for (int64_t i = 0; i < job->targets.count; i++) hk_renumber_target(&state, i);
  hk_parallel_ranges(context, job->from.rows.count, GRAIN, copy_range, &state);
  return HK_OK;
}
