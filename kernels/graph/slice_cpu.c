// A batch's entries on the CPU: each range of entries counts its own, and then copies them.
#include <string.h>

#include "kernels/graph/math.h"
#include "kernels/runtime/cpu.h"

enum { GRAIN = 1 << 16 };

// The start of the notes.
typedef struct slicer {
  const hk_slice_job *job;
  const hk_faults *faults;
  uint32_t *marks;
  int64_t offsets[];  // [ranges + 1]
} slicer;

static void count_range(void *data, hk_range entries) {
  slicer *state = data;
  const hk_slice_job job = *state->job;
  int64_t count = 0;
  for (int64_t i = entries.begin; i < entries.end; i++) {
    count += hk_in_slice(state->faults, &job, state->marks, i);
  }
  state->offsets[entries.begin / GRAIN + 1] = count;
}

hk_status hk_graph_slice_count_cpu(hk_context *context, const void *data) {
  const hk_slice_job *job = data;
  const int64_t num_ranges = hk_ceil_div(job->from.rows.count, GRAIN);
  const int64_t mark_bytes = hk_num_mark_words(job) * sizeof(uint32_t);
  int64_t bytes = 0;
  hk_reserve(&bytes, sizeof(slicer) + (num_ranges + 1) * sizeof(int64_t));
  const int64_t marks = hk_reserve(&bytes, mark_bytes);
  HK_TRY(hk_scratch(context, bytes, job->notes));
  slicer *state = (slicer *)*job->notes;
  *state = (slicer){job, &context->faults, memset(*job->notes + marks, 0, mark_bytes)};
  for (int64_t i = 0; i < job->targets.count; i++) {
    const int64_t row = hk_id(&job->targets, i);
    if (hk_in_range(row, job->from.out.num_rows)) state->marks[row / 32] |= 1U << row % 32;
  }
  hk_parallel_ranges(context, job->from.rows.count, GRAIN, count_range, state);
  state->offsets[0] = 0;
  for (int64_t i = 0; i < num_ranges; i++) state->offsets[i + 1] += state->offsets[i];
  hk_set_count(&context->faults, &job->size, state->offsets[num_ranges]);
  return HK_OK;
}

static void copy_range(void *data, hk_range entries) {
  const slicer *state = data;
  const hk_slice_job job = *state->job;
  const int64_t *offsets = state->offsets + entries.begin / GRAIN;
  for (int64_t i = entries.begin, at = offsets[0]; i < entries.end && at < offsets[1]; i++) {
    if (hk_in_slice(state->faults, &job, state->marks, i)) hk_copy_to_slice(&job, i, at++);
  }
}

hk_status hk_graph_slice_write_cpu(hk_context *context, const void *data) {
  const hk_slice_job *job = data;
  hk_parallel_ranges(context, job->from.rows.count, GRAIN, copy_range, *job->notes);
  return HK_OK;
}
