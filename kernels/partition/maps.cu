// The id maps: copies with a little arithmetic on the way.
#include "kernels/partition/locate.cuh"

namespace hk::partition {
namespace {

// Measured on an H100.
constexpr int kRows = 8, kTileIds = kRows * kBlockThreads;
constexpr int kMostSharedParts = 4096;  // for a guide in shared memory
constexpr int kLeastGuidedIds = 8192;   // in a stretch that builds a guide
constexpr int kGuidedIdsPerPart = 64;
constexpr int kLeastBlocksEach = 4;  // for each multiprocessor, before stretches grow

template <typename Id>
__device__ void stretch_to_local(const hk_id_map_job &job, const hk_faults &faults, int stretch_ids,
                                 Locator<Id> &locator) {
  const hk_range stretch = own_stretch({0, job.ids.count}, stretch_ids);
  for_each_tile<Id, kRows>(job.ids, stretch, [&](const Column &column, auto &ids) {
    locator.make_local(ids);
    column.store(job.out.data, ids);
  });
  locator.report(faults, stretch);
}

// By remainder, or with a guide that is ready.
template <typename Id>
__global__ void __launch_bounds__(kBlockThreads)
    to_local(const __grid_constant__ hk_id_map_job job, const hk_faults faults, const Guide guide) {
  Locator<Id> locator(job.partition, job.ids, guide);
  stretch_to_local(job, faults, kTileIds, locator);
}

template <typename Id>
__global__ void __launch_bounds__(kBlockThreads)
    to_local_with_own_guide(const __grid_constant__ hk_id_map_job job, const hk_faults faults,
                            int stretch_ids) {
  __shared__ uint32_t guide[kMostBuckets + 1];
  Locator<Id> locator(job.partition, job.ids, {guide, buckets_for(stretch_ids)});
  locator.fill_shared_guide();
  stretch_to_local(job, faults, stretch_ids, locator);
}

template <typename Id>
__global__ void __launch_bounds__(kBlockThreads)
    to_global(const __grid_constant__ hk_id_map_job job, const hk_faults faults) {
  const hk_range stretch = own_stretch({0, job.ids.count}, kTileIds);
  const hk_numbering numbering = hk_numbering_of(&job);
  Watch<Id> watch = {static_cast<Id>(numbering.last_fitting)};
  for_each_tile<Id, kRows>(job.ids, stretch, [&](const Column &column, auto &ids) {
    watch.see(ids);
    for (Id &id : ids) id = numbering.first + id * numbering.stride;
    column.store(job.out.data, ids);
  });
  watch.report(faults, job.partition.ranges, stretch, [&](int64_t i) {
    return hk_check_local_id(&faults, &numbering, &job.ids, i, hk_id(&job.ids, i));
  });
}

// Short stretches copy fastest, but each builds its own guide.
int guided_stretch_ids(const hk_context *context, const hk_id_map_job &job) {
  const int wanted = hk_max(job.partition.num_parts * kGuidedIdsPerPart, kLeastGuidedIds);
  const int least_blocks = kLeastBlocksEach * hk_cuda_device_traits(context).num_multiprocessors;
  return hk_round_up(hk_clamp(job.ids.count / least_blocks, 1, wanted), kTileIds);
}

}  // namespace
}  // namespace hk::partition

hk_status hk_partition_to_local_cuda(hk_context *context, const void *data) {
  using namespace hk::partition;
  const auto &job = *static_cast<const hk_id_map_job *>(data);
  if (hk_by_ranges(&job.partition) && job.partition.num_parts <= kMostSharedParts) {
    const int stretch_ids = guided_stretch_ids(context, job);
    return hk::launch(
        context, grid_of_stretches(job.ids.count, stretch_ids),
        job.ids.wide ? to_local_with_own_guide<int64_t> : to_local_with_own_guide<int32_t>, job,
        context->faults, stretch_ids);
  }
  Guide guide;
  HK_TRY(make_large_guide(context, job.partition, job.ids, &guide));
  return hk::launch(context, grid_of_stretches(job.ids.count, kTileIds),
                    job.ids.wide ? to_local<int64_t> : to_local<int32_t>, job, context->faults,
                    guide);
}

hk_status hk_partition_to_global_cuda(hk_context *context, const void *data) {
  using namespace hk::partition;
  const auto &job = *static_cast<const hk_id_map_job *>(data);
  return hk::launch(context, grid_of_stretches(job.ids.count, kTileIds),
                    job.ids.wide ? to_global<int64_t> : to_global<int32_t>, job, context->faults);
}
