// Compaction on CUDA: two kernels, with a barrier between the steps of compact.h.
#include "kernels/graph/compact.h"
#include "kernels/runtime/together.cuh"

namespace {

using namespace hk;

// The start of the notes.
struct Tally {
  unsigned long long num_targets;  // without their padding
  int64_t block_sums[kMostBlocks];
};

__global__ void HK_RESIDENT(kBlockThreads, 4)
    count_nodes(const __grid_constant__ hk_compaction state, Tally *tally) {
  const hk_compact_job &job = state.job;
  const bool leads = blockIdx.x == 0 && threadIdx.x == 0;
  if (leads) tally->num_targets = 0;
  // Scratch is aligned, and reserved in whole lines.
  HK_GRID_FOR(i, hk_ceil_div(state.table.count * hk_id_bytes(state.table.wide), sizeof(int4))) {
    static_cast<int4 *>(state.table.data)[i] = {-1, -1, -1, -1};
  }
  meet();
  HK_GRID_FOR(position, state.num_positions) {
    const int64_t next = position + 1;
    if (hk_claim(&state, position) && next <= job.targets.count &&
        (next == job.targets.count || !hk_in_range(hk_id(&job.targets, next), job.targets.bound))) {
      atomicMax(&tally->num_targets, next);
    }
  }
  meet();
  begin_scan(job.ids.count, tally->block_sums, [&](int64_t i) { return hk_find_first(&state, i); });
  meet();
  if (blockIdx.x > 0) return;
  const int64_t num_new = sum_of_first(tally->block_sums, gridDim.x);
  if (leads) hk_set_count(&state.faults, &job.size, tally->num_targets + num_new);
}

__global__ void HK_RESIDENT(kBlockThreads, 4)
    write_nodes(const __grid_constant__ hk_compaction state, const Tally *tally) {
  const hk_compact_job &job = state.job;
  const int64_t num_targets = tally->num_targets;
  const int64_t num_nodes = num_targets + sum_of_first(tally->block_sums, gridDim.x);
  finish_scan(
      job.ids.count, tally->block_sums, [&](int64_t i) { return hk_is_new(&state, i); },
      [&](int64_t i, int64_t is_new, int64_t before) {
        if (is_new) hk_place_new(&state, i, num_targets + before);
      });
  HK_GRID_FOR(i, hk_min(num_targets, job.size.length)) {
    hk_set_id(&job.nodes, i, hk_checked_value_at(&state, i));
  }
  HK_GRID_FOR(i, job.size.length - num_nodes) hk_set_id(&job.nodes, num_nodes + i, -1);
  meet();
  HK_GRID_FOR(i, job.ids.count) hk_look_up(&state, i);
}

hk_compaction lay_out(const hk_context *context, const hk_compact_job *job, int64_t *bytes) {
  *bytes = 0;
  hk_reserve(bytes, sizeof(Tally));
  return hk_plan_compaction(context, job, 2, *job->notes, bytes);
}

template <typename Kernel>
hk_status run(hk_context *context, const hk_compact_job *job, Kernel kernel) {
  int64_t bytes;
  const hk_compaction state = lay_out(context, job, &bytes);
  Grid grid;
  HK_TRY((grid_together<count_nodes, write_nodes>(
      context, hk_ceil_div(state.num_positions, kBlockThreads), &grid)));
  return launch(context, grid, kernel, state, reinterpret_cast<Tally *>(*job->notes));
}

}  // namespace

hk_status hk_graph_compact_count_cuda(hk_context *context, const void *data) {
  const auto *job = static_cast<const hk_compact_job *>(data);
  int64_t bytes;
  lay_out(context, job, &bytes);
  HK_TRY(hk_scratch(context, bytes, job->notes));
  return run(context, job, count_nodes);
}

hk_status hk_graph_compact_write_cuda(hk_context *context, const void *data) {
  const auto *job = static_cast<const hk_compact_job *>(data);
  if (!*job->notes) HK_TRY(hk_graph_compact_count_cuda(context, job));
  return run(context, job, write_nodes);
}
