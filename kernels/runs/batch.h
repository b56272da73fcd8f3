// How the CPU takes the runs of a thorough plan: in tasks, and within a task in batches.
#ifndef HOPKIT_KERNELS_RUNS_BATCH_H
#define HOPKIT_KERNELS_RUNS_BATCH_H

#include "kernels/runs/runs.h"

enum { HK_RUN_BATCH_RUNS = 256, HK_RUN_BATCH_SLOTS = 1024 };  // which hold the longest run

typedef struct hk_run_batch {
  int32_t count, num_slots;
  hk_run_of_slots runs[HK_RUN_BATCH_RUNS];
} hk_run_batch;

static inline void hk_clear_batch(hk_run_batch *batch) { batch->count = batch->num_slots = 0; }

static inline bool hk_batch_has_room(const hk_run_batch *batch, hk_run_of_slots run) {
  return batch->count < HK_RUN_BATCH_RUNS && batch->num_slots + run.length <= HK_RUN_BATCH_SLOTS;
}

// The first lines of a run's entries in an array by slot; the hardware fetches the rest.
HK_ALWAYS_INLINE void hk_prefetch_run(const void *array, int64_t entry_bytes, hk_run_of_slots run) {
  enum { LINE_BYTES = 64, MOST_BYTES = 8 * LINE_BYTES };
  const char *first = (const char *)array + run.begin * entry_bytes;
  const int64_t bytes = hk_min(run.length * entry_bytes, MOST_BYTES);
  for (int64_t at = 0; at < bytes; at += LINE_BYTES) __builtin_prefetch(first + at);
  if (bytes > 0) __builtin_prefetch(first + bytes - 1);
}

// The ids of a batch lie far apart, so they are all asked for before the first is read.
HK_ALWAYS_INLINE void hk_add_to_batch(hk_run_batch *batch, const hk_csr *graph,
                                      hk_run_of_slots run) {
  batch->runs[batch->count++] = run;
  batch->num_slots += run.length;
  hk_prefetch_run(graph->indices.data, hk_id_bytes(graph->indices.wide), run);
}

// Whether to follow a thorough plan's order, when gathering rows of `sources`. That scatters the
// reads of ids and the writes of results, so it pays only where it keeps enough bytes in the
// caches: of all the sources, and of those that one row gathers.
static inline bool hk_order_pays(const hk_csr *graph, const hk_runs *runs,
                                 const hk_matrix *sources) {
  enum { LEAST_BYTES = 12 << 20, LEAST_ROW_BYTES = 3 << 10 };
  if (!runs->list || graph->num_rows == 0) return false;
  const double percent = (double)hk_plan_word(runs->list, HK_GAIN_WORD);
  const double kept = percent / 100 * (double)(sources->width * hk_real_bytes(sources->type));
  return kept * (double)sources->num_rows >= LEAST_BYTES &&
         kept * (double)graph->num_slots >= LEAST_ROW_BYTES * (double)graph->num_rows;
}

// The runs that hold about `items` rows and slots.
static inline int64_t hk_runs_per_task(const hk_csr *graph, const hk_runs *runs, int64_t items) {
  return hk_ceil_div(items * runs->count, hk_num_items(graph));
}

#endif
