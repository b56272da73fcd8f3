// The id maps: copies with a little arithmetic on the way.
#include "kernels/partition/locate.cuh"

namespace hk::partition {
namespace {

// Measured on an H100.
constexpr int kThreadBytes = 64;        // of loads in flight
constexpr int kLeastBlocksEach = 4;     // for each multiprocessor, before stretches grow
constexpr int kLeastGuidedIds = 16384;  // in a stretch that builds a guide
constexpr int kGuidedIdsPerPart = 64;

template <typename Id>
constexpr int kRows = kThreadBytes / sizeof(Id);

template <typename Id>
__global__ void __launch_bounds__(kBlockThreads)
    to_local(const __grid_constant__ hk_id_map_job job, const hk_faults faults, int stretch_ids) {
  __shared__ uint32_t guide[kMostBuckets + 1];
  const hk_range stretch = own_stretch({0, job.ids.count}, stretch_ids);
  Locator<Id> locator(job.partition, job.ids, guide, buckets_for(stretch_ids));
  for_each_tile<Id, kRows<Id>>(job.ids, stretch, [&](const Column &column, auto &ids) {
    locator.make_local(ids);
    column.store(job.out.data, ids);
  });
  locator.report(faults, stretch);
}

template <typename Id>
__global__ void __launch_bounds__(kBlockThreads)
    to_global(const __grid_constant__ hk_id_map_job job, const hk_faults faults, int stretch_ids) {
  const hk_range stretch = own_stretch({0, job.ids.count}, stretch_ids);
  const hk_numbering numbering = hk_numbering_of(&job);
  Watch<Id> watch = {static_cast<Id>(numbering.last_fitting)};
  for_each_tile<Id, kRows<Id>>(job.ids, stretch, [&](const Column &column, auto &ids) {
    watch.see(ids);
    for (Id &id : ids) id = numbering.first + id * numbering.stride;
    column.store(job.out.data, ids);
  });
  watch.report(faults, job.partition.ranges, stretch, [&](int64_t i) {
    return hk_check_local_id(&faults, &numbering, &job.ids, i, hk_id(&job.ids, i));
  });
}

int tile_ids(const hk_ids &ids) { return kBlockThreads * kThreadBytes / hk_id_bytes(ids.wide); }

// Short stretches copy fastest, but each builds its own guide.
int guided_stretch_ids(const hk_context *context, const hk_id_map_job &job) {
  const int64_t wanted = hk_clamp(int64_t{job.partition.num_parts} * kGuidedIdsPerPart,
                                  kLeastGuidedIds, kMostBuckets * kGuidedIdsPerPart);
  const int least_blocks = kLeastBlocksEach * hk_cuda_device_traits(context).num_multiprocessors;
  return hk_round_up(hk_clamp(job.ids.count / least_blocks, 1, wanted), tile_ids(job.ids));
}

}  // namespace
}  // namespace hk::partition

hk_status hk_partition_to_local_cuda(hk_context *context, const void *data) {
  using namespace hk::partition;
  const auto &job = *static_cast<const hk_id_map_job *>(data);
  const int stretch_ids =
      hk_by_ranges(&job.partition) ? guided_stretch_ids(context, job) : tile_ids(job.ids);
  return hk::launch(context, grid_of_stretches(job.ids.count, stretch_ids),
                    job.ids.wide ? to_local<int64_t> : to_local<int32_t>, job, context->faults,
                    stretch_ids);
}

hk_status hk_partition_to_global_cuda(hk_context *context, const void *data) {
  using namespace hk::partition;
  const auto &job = *static_cast<const hk_id_map_job *>(data);
  return hk::launch(context, grid_of_stretches(job.ids.count, tile_ids(job.ids)),
                    job.ids.wide ? to_global<int64_t> : to_global<int32_t>, job, context->faults,
                    tile_ids(job.ids));
}
