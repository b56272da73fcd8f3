// A batch's entries on CUDA: the two halves of a prefix sum over the entries that are in it.
#include "kernels/graph/slice.h"
#include "kernels/runtime/together.cuh"

namespace {

using namespace hk;

__global__ void __launch_bounds__(kBlockThreads)
    count_entries(const __grid_constant__ hk_slicing state) {
  const hk_slice_job &job = state.job;
  HK_GRID_FOR(i, state.targets.table.count) hk_set_id(&state.targets.table, i, -1);
  meet();
  HK_GRID_FOR(i, job.targets.count) hk_claim(&state.targets, i);
  meet();
  begin_scan(job.from.rows.count, state.sums,
             [&](int64_t i) { return hk_sliced_row(&state, i) >= 0; });
  meet();
  if (blockIdx.x > 0) return;
  const int64_t count = sum_of_first(state.sums, gridDim.x);
  if (threadIdx.x == 0) hk_set_count(&state.targets.faults, &job.size, count);
}

__global__ void __launch_bounds__(kBlockThreads)
    copy_entries(const __grid_constant__ hk_slicing state) {
  const hk_slice_job &job = state.job;
  HK_GRID_FOR(i, job.targets.count) hk_renumber_target(&state, i);
  const int64_t count = sum_of_first(state.sums, gridDim.x);
  HK_GRID_FOR(i, job.size.length - count) hk_set_id(&job.rows, count + i, -1);
  int64_t row = -1;
  finish_scan(
      job.from.rows.count, state.sums,
      [&](int64_t i) { return (row = hk_sliced_row(&state, i)) >= 0; },
      [&](int64_t i, int64_t is_in, int64_t before) {
        if (is_in) hk_copy_to_slice(&job, i, row, before);
      });
}

template <auto kKernel>
hk_status run(hk_context *context, const hk_slice_job *job) {
  int64_t bytes;
  const hk_slicing state = hk_plan_slicing(context, job, kMostBlocks, &bytes);
  const int64_t most = hk_max(job->from.rows.count, state.targets.table.count);
  Grid grid;
  HK_TRY(grid_together<count_entries>(context, hk_ceil_div(most, kBlockThreads), &grid));
  grid.together = kKernel == count_entries;
  return launch(context, grid, kKernel, state);
}

}  // namespace

hk_status hk_graph_slice_count_cuda(hk_context *context, const void *data) {
  const auto *job = static_cast<const hk_slice_job *>(data);
  int64_t bytes;
  hk_plan_slicing(context, job, kMostBlocks, &bytes);
  HK_TRY(hk_scratch(context, bytes, job->notes));
  return run<count_entries>(context, job);
}

hk_status hk_graph_slice_write_cuda(hk_context *context, const void *data) {
  const auto *job = static_cast<const hk_slice_job *>(data);
  if (!*job->notes) HK_TRY(hk_graph_slice_count_cuda(context, job));
  return run<copy_entries>(context, job);
}
