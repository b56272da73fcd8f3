// The last step of both matchings on CUDA.
#ifndef HOPKIT_KERNELS_MATCH_LABELS_CUH
#define HOPKIT_KERNELS_MATCH_LABELS_CUH

#include "kernels/match/offers.h"
#include "kernels/runtime/together.cuh"

namespace hk::match {

// Labels the singles, counts the clusters and relabels them if asked. The grid must have met since
// the last pair was made. `ranks` is scratch, with a word for each vertex.
__device__ inline void finish_labels(const hk_match_job &job, int64_t *block_sums,
                                     uint32_t *ranks) {
  const int64_t num_rows = job.graph.num_rows;
  begin_scan(num_rows, block_sums, [&](int64_t v) { return hk_settle_label(&job, v); });
  meet();
  if (blockIdx.x == 0) {
    const int64_t num_clusters = sum_of_first(block_sums, gridDim.x);
    if (threadIdx.x == 0) hk_set_id(&job.num_clusters, 0, num_clusters);
  }
  if (!job.relabel) return;
  finish_scan(
      num_rows, block_sums, [&](int64_t v) { return hk_id(&job.labels, v) == v; },
      [&](int64_t v, int64_t, int64_t before) { ranks[v] = before; });
  meet();
  HK_GRID_FOR(v, num_rows) hk_set_id(&job.labels, v, ranks[hk_id(&job.labels, v)]);
}

// Checks the offsets, and sets `broken` if any is.
__device__ inline void check_offsets(const hk_faults &faults, const hk_csr &graph, int *broken) {
  HK_GRID_FOR(row, hk_max(graph.num_rows, 1)) {
    const hk_range slots = {hk_id(&graph.indptr, row),
                            hk_id(&graph.indptr, hk_min(row + 1, graph.num_rows))};
    if (!hk_check_row(&faults, &graph, row, slots)) *broken = 1;
  }
}

}  // namespace hk::match

#endif
