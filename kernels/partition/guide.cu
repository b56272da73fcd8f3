// A guide to the ranges that is too large for each block to build its own.
#include "kernels/partition/locate.cuh"

namespace hk::partition {
namespace {

constexpr int kBucketsPerPart = 4, kMostLargeBuckets = 1 << 30;

__global__ void fill_guide(const __grid_constant__ hk_partition partition,
                           const __grid_constant__ hk_ids ids, const Guide guide) {
  Locator<int64_t>(partition, ids, guide)
      .fill_guide(blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x);
}

}  // namespace

hk_status make_large_guide(hk_context *context, const hk_partition &partition, const hk_ids &ids,
                           Guide *guide) {
  *guide = {};
  if (!hk_by_ranges(&partition)) return HK_OK;
  const int64_t wanted = hk_min(int64_t{partition.num_parts} * kBucketsPerPart, kMostLargeBuckets);
  guide->most_buckets = hk_min(wanted, ids.count / kIdsPerBucket + 1);
  char *memory = nullptr;
  HK_TRY(hk_scratch(context, (guide->most_buckets + 1) * sizeof(uint32_t), &memory));
  guide->entries = reinterpret_cast<uint32_t *>(memory);
  return launch(context, grid_for(context, guide->most_buckets), fill_guide, partition, ids,
                *guide);
}

}  // namespace hk::partition
