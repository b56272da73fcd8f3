// The samplers on the CPU: lays the batch out, has its masks filled, counts them, and writes the
// edges whose bits are set.
#include "kernels/sample/batch.h"

enum { ROW_GRAIN = 1 << 11, TARGETS_AHEAD = 16, PADDING_GRAIN = 1 << 15, EDGES_AT_ONCE = 256 };

// ---- Counting

static void find_slots(void *data, hk_range rows) {
  const hk_items *batch = data;
  const hk_sample_job *job = batch->job;
  const hk_ids *indptr = &job->graph.indptr;
  for (int64_t row = rows.begin; row < rows.end; row++) {
    const int64_t coming = hk_id(&job->targets, hk_min(row + TARGETS_AHEAD, rows.end - 1));
    if (hk_in_range(coming, job->graph.num_rows)) hk_prefetch_id(indptr, coming);
    batch->slots[row] = hk_target_slots(batch->faults, job, row);
    batch->starts[row + 1] = hk_row_items(job, hk_degree(batch, row));
  }
}

// A task, because only tasks are sure of IEEE rounding.
static void load_dice(void *data, int64_t task) {
  (void)task;
  hk_items *batch = data;
  batch->dice = hk_load_dice(batch->faults, batch->job);
}

static hk_status lay_out(hk_context *context, const hk_sample_job *job) {
  const int64_t num_rows = job->targets.count;
  int64_t bytes = 0;
  hk_reserve(&bytes, sizeof(hk_items));
  const int64_t slots = hk_reserve(&bytes, num_rows * sizeof(hk_range));
  const int64_t starts = hk_reserve(&bytes, (num_rows + 1) * sizeof(int64_t));
  HK_TRY(hk_scratch_for_arrays(context, bytes, job->notes));
  hk_items *batch = (hk_items *)*job->notes;
  *batch = (hk_items){job, &context->faults, .num_rows = num_rows,
                      .slots = (hk_range *)(*job->notes + slots),
                      .starts = (int64_t *)(*job->notes + starts)};
  hk_parallel_for(context, 1, load_dice, batch);
  hk_parallel_ranges(context, num_rows, ROW_GRAIN, find_slots, batch);
  batch->num_items = hk_accumulate(batch->starts, num_rows, 0);
  batch->num_tasks = hk_ceil_div(batch->num_items, HK_TASK_ITEMS);
  return HK_OK;
}

static void count_task(void *data, int64_t task) {
  const hk_items *batch = data;
  const hk_range items = hk_task_items(batch, task);
  int64_t count = 0;
  for (int64_t item = items.begin; item < items.end; item += 64) {
    count += __builtin_popcountll(batch->masks[item / 64]);
  }
  batch->offsets[task + 1] = count;
}

// Twice what a task should keep, if the graph is so large that a second visit misses the TLB too.
// Ranks are found row by row, and node_ids hide the sources.
static int64_t sources_per_task(const hk_items *batch) {
  enum { LEAST_FAR_BYTES = 64 << 20 };
  const hk_sample_job *job = batch->job;
  const bool is_far =
      job->graph.num_slots * hk_id_bytes(job->graph.indices.wide) >= LEAST_FAR_BYTES;
  if (!is_far || job->keep == HK_BY_RANK || job->node_ids.data || batch->num_tasks < 2) return 0;
  const int64_t rows = hk_ceil_div(batch->num_rows, batch->num_tasks);
  return hk_min(2 * rows * hk_min(job->fanout, HK_TASK_ITEMS), HK_TASK_ITEMS);
}

static hk_status select_edges(hk_context *context, hk_items *batch) {
  const bool wide = batch->job->graph.indices.wide;
  batch->sources_per_task = sources_per_task(batch);
  int64_t bytes = 0;
  const int64_t offsets = hk_reserve(&bytes, (batch->num_tasks + 1) * sizeof(int64_t));
  const int64_t masks = hk_reserve(&bytes, hk_ceil_div(batch->num_items, 64) * sizeof(uint64_t));
  const int64_t sources =
      hk_reserve(&bytes, batch->num_tasks * batch->sources_per_task * hk_id_bytes(wide));
  char *memory = NULL;
  HK_TRY(hk_scratch_for_arrays(context, bytes, &memory));
  batch->offsets = (int64_t *)(memory + offsets);
  batch->masks = (uint64_t *)(memory + masks);
  batch->sources = (hk_ids){.data = memory + sources, .wide = wide};
  if (batch->num_rows > 0) HK_TRY(HK_BEST_ISA(hk_sample_select)(context, batch));
  hk_parallel_for(context, batch->num_tasks, count_task, batch);
  hk_accumulate(batch->offsets, batch->num_tasks, 0);
  return HK_OK;
}

static int64_t num_kept(const hk_items *batch) {
  return batch->offsets ? batch->offsets[batch->num_tasks] : batch->num_items - batch->num_rows;
}

hk_status hk_sample_count_cpu(hk_context *context, const void *data) {
  const hk_sample_job *job = data;
  HK_TRY(lay_out(context, job));
  hk_items *batch = (hk_items *)*job->notes;
  if (job->keep != HK_BY_PICKS) HK_TRY(select_edges(context, batch));
  hk_set_count(&context->faults, &job->size, num_kept(batch));
  return HK_OK;
}

// ---- Writing

// Edges wait here while their sources are fetched.
typedef struct writer {
  const hk_items *batch;
  hk_ids row_offsets;  // may be absent
  int64_t written;
  bool has_sources;
  int64_t to_source;  // from a place in the results to one in batch->sources
  int count;
  struct {
    int64_t row, slot;
  } edges[EDGES_AT_ONCE];
} writer;

static void flush(writer *out) {
  const hk_items *batch = out->batch;
  const hk_sample_job job = *batch->job;
  const hk_ids sources = batch->sources;
  for (int i = 0; i < out->count; i++) {
    const int64_t slot = out->edges[i].slot;
    const int64_t source = out->has_sources ? hk_id(&sources, out->written + i + out->to_source)
                                            : hk_id(&job.graph.indices, slot);
    const hk_edge edge = {hk_id(&job.labels, out->edges[i].row), slot, source,
                          hk_edge_id(&job.graph.edge_ids, slot)};
    hk_write_edge(batch->faults, &job, out->written + i, edge);
  }
  for (int i = 0; job.importance.data && i < out->count; i++) {
    const int64_t row = out->edges[i].row;
    const int64_t slot = out->edges[i].slot;
    const int64_t item = batch->starts[row] + 1 + (slot - batch->slots[row].begin);
    const double raw = hk_raw_importance(hk_slot_weight(batch->faults, &job, slot),
                                         batch->heaviest ? batch->heaviest[row] : 1,
                                         batch->scales[row], hk_item_rarity(batch, item));
    hk_store_importance(&job.importance, out->written + i, raw);
  }
  out->written += out->count;
  out->count = 0;
}

static inline void push(writer *out, int64_t row, int64_t slot) {
  const hk_csr *graph = &out->batch->job->graph;
  if (!out->has_sources) hk_prefetch_id(&graph->indices, slot);
  if (graph->edge_ids.data) hk_prefetch_id(&graph->edge_ids, slot);
  out->edges[out->count].row = row;
  out->edges[out->count].slot = slot;
  if (++out->count == EDGES_AT_ONCE) flush(out);
}

static void begin_row(const writer *out, int64_t row) {
  if (out->row_offsets.data) hk_set_id(&out->row_offsets, row, out->written + out->count);
}

static void push_picks(writer *out, hk_range items) {
  const hk_items *batch = out->batch;
  const int fanout = (int)batch->job->fanout;
  const hk_range rows = hk_rows_of(batch, items);
  out->written = batch->starts[rows.begin] - rows.begin;
  for (int64_t row = rows.begin; row < rows.end; row++) {
    int64_t picks[HK_MOST_PICKS];
    const int count = hk_pick(&batch->dice, hk_id(&batch->job->targets, row), hk_degree(batch, row),
                              fanout, picks);
    begin_row(out, row);
    for (int i = 0; i < count; i++) push(out, row, batch->slots[row].begin + picks[i]);
  }
}

static void push_marked(writer *out, hk_range items) {
  const hk_items *batch = out->batch;
  int64_t row = hk_row_from(batch, items.begin) - 1;
  const int64_t task = items.begin / HK_TASK_ITEMS;
  out->written = batch->offsets[task];
  out->has_sources = batch->offsets[task + 1] - out->written <= batch->sources_per_task;
  out->to_source = task * batch->sources_per_task - out->written;
  for (int64_t first = items.begin; first < items.end; first += 64) {
    for (uint64_t mask = batch->masks[first / 64]; mask; mask &= mask - 1) {
      const int64_t item = first + __builtin_ctzll(mask);
      while (batch->starts[row + 1] < item) begin_row(out, ++row);
      push(out, row, hk_slot_of(batch, row, item));
    }
  }
  while (batch->starts[row + 1] < items.end) begin_row(out, ++row);
}

typedef struct writing {
  const hk_items *batch;
  hk_ids row_offsets;
} writing;

static void write_task(void *data, int64_t task) {
  const writing *state = data;
  writer out;
  out.batch = state->batch;
  out.row_offsets = state->row_offsets;
  out.has_sources = false;
  out.count = 0;
  (out.batch->masks ? push_marked : push_picks)(&out, hk_task_items(out.batch, task));
  flush(&out);
}

static void normalise_task(void *data, int64_t task) {
  const writing *state = data;
  const hk_matrix importance = state->batch->job->importance;
  const hk_range rows = hk_rows_of(state->batch, hk_task_items(state->batch, task));
  for (int64_t row = rows.begin; row < rows.end; row++) {
    const hk_range kept = {hk_id(&state->row_offsets, row), hk_id(&state->row_offsets, row + 1)};
    double largest = 0;
    for (int64_t i = kept.begin; i < kept.end; i++) {
      const double stored = hk_load_importance(&importance, i);
      largest = stored > largest ? stored : largest;
    }
    const double factor = hk_importance_factor(largest, kept.end - kept.begin);
    int64_t sum = 0;
    for (int64_t i = kept.begin; i < kept.end; i++) {
      sum += (int64_t)(hk_load_importance(&importance, i) * factor);
    }
    const double ratio = (double)(kept.end - kept.begin) / (double)sum;
    for (int64_t i = kept.begin; i < kept.end; i++) {
      hk_store_importance(&importance, i, hk_load_importance(&importance, i) * factor * ratio);
    }
  }
}

static void pad(void *data, hk_range range) {
  const hk_items *batch = data;
  const hk_sample_job job = *batch->job;
  const int64_t first = num_kept(batch);
  for (int64_t i = range.begin; i < range.end; i++) hk_write_padding(&job, first + i);
}

hk_status hk_sample_write_cpu(hk_context *context, const void *data) {
  const hk_sample_job *job = data;
  if (!*job->notes) HK_TRY(hk_sample_count_cpu(context, job));
  if (*context->faults.word != HK_NO_FAULT) return HK_OK;  // the results may be too short
  hk_items *batch = (hk_items *)*job->notes;
  writing state = {batch, job->out_indptr};
  if (job->importance.data && !state.row_offsets.data) {
    char *memory = NULL;
    HK_TRY(hk_scratch(context, (batch->num_rows + 1) * sizeof(int64_t), &memory));
    state.row_offsets = (hk_ids){.data = memory, .wide = true};
  }
  hk_parallel_for(context, batch->num_tasks, write_task, &state);
  if (state.row_offsets.data) hk_set_id(&state.row_offsets, batch->num_rows, num_kept(batch));
  if (job->importance.data) hk_parallel_for(context, batch->num_tasks, normalise_task, &state);
  hk_parallel_ranges(context, job->size.length - num_kept(batch), PADDING_GRAIN, pad, batch);
  return HK_OK;
}
