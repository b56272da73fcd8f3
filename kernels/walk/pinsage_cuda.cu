// Selects up to k picks for each segment, and packs them with a prefix sum of their numbers.
#include "kernels/runtime/together.cuh"
#include "kernels/walk/select.cuh"

namespace {

// The offsets are one for each segment, the total, and the sums of the scan's blocks.
hk_picks find_picks(const hk_pinsage_job &job) {
  return hk_find_picks(&job, job.num_segments + 1 + hk::kMostBlocks);
}

__global__ void find_offsets(const hk_picks picks, int64_t num_segments, const hk_size size,
                             const hk_faults faults) {
  int64_t *block_sums = picks.offsets + num_segments + 1;
  const auto length = [&](int64_t i) { return i < num_segments ? picks.lengths[i] : 0; };
  hk::begin_scan(num_segments + 1, block_sums, length);
  hk::meet();
  hk::finish_scan(num_segments + 1, block_sums, length, [&](int64_t i, int64_t, int64_t before) {
    picks.offsets[i] = before;
    if (i == num_segments) hk_set_count(&faults, &size, before);
  });
}

__global__ void write_results(const hk_pinsage_job job, const hk_picks picks) {
  HK_GRID_FOR(i, job.num_segments * job.k) {
    const int64_t segment = i / job.k, rank = i - segment * job.k;
    if (rank < picks.lengths[segment]) {
      hk_emit_pick(&job, &picks, segment, rank, picks.offsets[segment] + rank);
    }
  }
  const int64_t total = picks.offsets[job.num_segments];
  HK_GRID_FOR(i, job.size.length - total) hk_set_result(&job, total + i, -1, -1, 0);
}

}  // namespace

hk_status hk_pinsage_count_cuda(hk_context *context, const void *data) {
  using namespace hk::walk;
  const auto &job = *static_cast<const hk_pinsage_job *>(data);
  HK_TRY(hk_scratch(context, find_picks(job).bytes, job.notes));
  const hk_picks picks = find_picks(job);
  const auto select = job.segment_length <= kMostOnChip ? select_on_chip : select_by_sorting;
  if (job.num_segments > 0) HK_TRY(select(context, job, picks));
  hk::Grid grid;
  HK_TRY(hk::grid_together<find_offsets>(
      context, hk_ceil_div(job.num_segments + 1, hk::kBlockThreads), &grid));
  return hk::launch(context, grid, find_offsets, picks, job.num_segments, job.size,
                    context->faults);
}

hk_status hk_pinsage_write_cuda(hk_context *context, const void *data) {
  const auto &job = *static_cast<const hk_pinsage_job *>(data);
  if (!*job.notes) HK_TRY(hk_pinsage_count_cuda(context, data));
  if (job.size.length == 0) return HK_OK;
  const hk::Grid grid = hk::grid_for(context, hk_max(job.num_segments * job.k, job.size.length));
  return hk::launch(context, grid, write_results, job, find_picks(job));
}
