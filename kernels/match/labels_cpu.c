#include "kernels/match/labels_cpu.h"

#include "kernels/match/offers.h"
#include "kernels/runtime/cpu.h"

enum { MIN_CHUNK_ROWS = 1 << 14, MAX_CHUNKS = 256 };

typedef struct labelling {
  hk_match_job job;
  uint32_t *ranks;
  int64_t num_chunks, *counts;
} labelling;

static void count_clusters(void *data, int64_t chunk) {
  const labelling state = *(const labelling *)data;
  const hk_range rows = hk_split(state.job.graph.num_rows, state.num_chunks, chunk);
  int64_t count = 0;
  for (int64_t v = rows.begin; v < rows.end; v++) count += hk_settle_label(&state.job, v);
  state.counts[chunk + 1] = count;
}

static void rank_clusters(void *data, int64_t chunk) {
  const labelling state = *(const labelling *)data;
  const hk_range rows = hk_split(state.job.graph.num_rows, state.num_chunks, chunk);
  int64_t rank = state.counts[chunk];
  for (int64_t v = rows.begin; v < rows.end; v++) {
    state.ranks[v] = (uint32_t)rank;
    rank += hk_id(&state.job.labels, v) == v;
  }
}

static void relabel(void *data, int64_t chunk) {
  const labelling state = *(const labelling *)data;
  const hk_ids *labels = &state.job.labels;
  const hk_range rows = hk_split(labels->count, state.num_chunks, chunk);
  for (int64_t v = rows.begin; v < rows.end; v++) {
    hk_set_id(labels, v, state.ranks[hk_id(labels, v)]);
  }
}

void hk_finish_labels(const hk_context *context, const hk_match_job *job, uint32_t *ranks) {
  int64_t counts[MAX_CHUNKS + 1] = {0};
  const int64_t num_chunks = hk_min(hk_ceil_div(job->graph.num_rows, MIN_CHUNK_ROWS), MAX_CHUNKS);
  labelling state = {*job, ranks, num_chunks, counts};
  hk_parallel_for(context, num_chunks, count_clusters, &state);
  hk_set_id(&job->num_clusters, 0, hk_accumulate(counts, num_chunks, 0));
  if (!job->relabel) return;
  hk_parallel_for(context, num_chunks, rank_clusters, &state);
  hk_parallel_for(context, num_chunks, relabel, &state);
}
