// A batch's entries on CUDA: the two halves of a prefix sum over the entries that are in it.
#include "kernels/graph/math.h"
#include "kernels/runtime/together.cuh"

namespace {

using namespace hk;

// The notes hold the blocks' sums, and then the marks.
constexpr int64_t kSumsBytes = kMostBlocks * sizeof(int64_t);

__global__ void __launch_bounds__(kBlockThreads)
    count_entries(const __grid_constant__ hk_slice_job job, const hk_faults faults,
                  int64_t *block_sums, uint32_t *marks) {
  HK_GRID_FOR(i, hk_num_mark_words(&job)) marks[i] = 0;
  meet();
  HK_GRID_FOR(i, job.targets.count) {
    const int64_t row = hk_id(&job.targets, i);
    if (hk_in_range(row, job.from.out.num_rows)) atomicOr(&marks[row / 32], 1u << row % 32);
  }
  meet();
  begin_scan(job.from.rows.count, block_sums,
             [&](int64_t i) { return hk_in_slice(&faults, &job, marks, i); });
  meet();
  if (blockIdx.x > 0) return;
  const int64_t count = sum_of_first(block_sums, gridDim.x);
  if (threadIdx.x == 0) hk_set_count(&faults, &job.size, count);
}

__global__ void __launch_bounds__(kBlockThreads)
    copy_entries(const __grid_constant__ hk_slice_job job, const hk_faults faults,
                 int64_t *block_sums, uint32_t *marks) {
  finish_scan(
      job.from.rows.count, block_sums,
      [&](int64_t i) { return hk_in_slice(&faults, &job, marks, i); },
      [&](int64_t i, int64_t is_in, int64_t before) {
        if (is_in) hk_copy_to_slice(&job, i, before);
      });
}

template <typename Kernel>
hk_status run(hk_context *context, const hk_slice_job &job, Kernel kernel) {
  const int64_t most = hk_max(job.from.rows.count, hk_num_mark_words(&job));
  Grid grid;
  HK_TRY((grid_together<count_entries, copy_entries>(context, hk_ceil_div(most, kBlockThreads),
                                                     &grid)));
  return launch(context, grid, kernel, job, context->faults,
                reinterpret_cast<int64_t *>(*job.notes),
                reinterpret_cast<uint32_t *>(*job.notes + kSumsBytes));
}

}  // namespace

hk_status hk_graph_slice_count_cuda(hk_context *context, const void *data) {
  const auto &job = *static_cast<const hk_slice_job *>(data);
  HK_TRY(hk_scratch(context, kSumsBytes + hk_num_mark_words(&job) * sizeof(uint32_t), job.notes));
  return run(context, job, count_entries);
}

hk_status hk_graph_slice_write_cuda(hk_context *context, const void *data) {
  return run(context, *static_cast<const hk_slice_job *>(data), copy_entries);
}
