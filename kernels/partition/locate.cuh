// Loads ids and finds their parts on CUDA. A block goes through a stretch of ids tile by tile, only
// notes whether any was bad, and looks for the offenders afterwards.
#ifndef HOPKIT_KERNELS_PARTITION_LOCATE_CUH
#define HOPKIT_KERNELS_PARTITION_LOCATE_CUH

#include <type_traits>

#include "kernels/partition/math.h"
#include "kernels/runtime/together.cuh"

namespace hk::partition {

// Measured on an H100.
constexpr int kMostBuckets = 4096;  // of a guide
constexpr int kIdsPerBucket = 8;    // below which a larger guide does not repay its searches

// A tile is `kRows` ids to a thread. Each warp has consecutive rows of 32 ids, so its accesses
// coalesce however the ids are aligned. This is where the thread's first id lies in the tile.
template <int kRows>
__device__ int place_in_tile() {
  return threadIdx.x / 32 * 32 * kRows + lane();
}

// A thread's ids, which lie 32 apart from `first`.
struct Column {
  __device__ Column(int64_t first, int64_t end)
      : first(first), room(hk_min(end - first, INT32_MAX)) {}
  __device__ bool has(int row) const { return 32 * row < room; }
  __device__ int64_t position(int row) const { return first + 32 * row; }

  // Rows past the end are 0.
  template <typename Id, int kRows>
  __device__ void load(const hk_ids &ids, Id (&values)[kRows]) const {
    const Id *from = static_cast<const Id *>(ids.data) + first;
#pragma unroll
    for (int row = 0; row < kRows; row++) values[row] = has(row) ? __ldcs(from + 32 * row) : 0;
  }

  template <typename Value, int kRows>
  __device__ void store(void *array, const Value (&values)[kRows]) const {
    Value *to = static_cast<Value *>(array) + first;
#pragma unroll
    for (int row = 0; row < kRows; row++) {
      if (has(row)) to[32 * row] = values[row];
    }
  }

  int64_t first;
  int room;
};

// The host's fault word keeps whichever report comes first, and broken ranges make good ids look
// bad. So until the word is taken, a block with a bad id checks all the ranges for itself.
__device__ inline bool may_blame_ids(const hk_faults &faults, const hk_ids &ranges) {
  const volatile uint64_t *word = faults.word;
  if (__syncthreads_or(threadIdx.x == 0 && *word != 0)) return false;
  bool sound = true;
  for (int64_t i = threadIdx.x; sound && i < ranges.count; i += kBlockThreads) {
    sound = hk_check_range(&faults, &ranges, i);
  }
  return __syncthreads_and(sound);
}

// Notes whether any id that the block has seen is outside [0, last].
template <typename Id>
struct Watch {
  template <int kRows>
  __device__ void see(const Id (&ids)[kRows]) {
#pragma unroll
    for (int row = 0; row < kRows; row++) {
      outside |= sizeof(Id) == 8 ? hk_outside(ids[row], last) : hk_narrow_outside(ids[row], last);
    }
  }

  // For the whole grid to call. It checks the ranges, and then calls check(i) for each position of
  // the block's stretch if that may hold an offender.
  template <typename Check>
  __device__ void report(const hk_faults &faults, const hk_ids &ranges, hk_range stretch,
                         Check check) const {
    HK_GRID_FOR(i, ranges.count) hk_check_range(&faults, &ranges, i);
    if (!__syncthreads_or(outside < 0)) return;
    if (faults.is_hosts && !may_blame_ids(faults, ranges)) return;
    for (int64_t i = stretch.begin + threadIdx.x; i < stretch.end; i += kBlockThreads) {
      if (!check(i)) return;
    }
  }

  Id last, outside = 0;
};

// The most buckets of a guide in shared memory, for a block that has this many ids.
__host__ __device__ constexpr int buckets_for(int64_t num_ids) {
  return num_ids / kIdsPerBucket < kMostBuckets ? num_ids / kIdsPerBucket + 1 : kMostBuckets;
}

// Room for a guide to the ranges (math.h): a word for each bucket, and one for the end.
struct Guide {
  uint32_t *entries;
  int most_buckets;
};

// guide.cu: fills a guide in scratch, for more ranges than one in shared memory can tell apart. By
// remainder it does nothing.
hk_status make_large_guide(hk_context *context, const hk_partition &partition, const hk_ids &ids,
                           Guide *guide);

template <typename Id>
class Locator {
 public:
  __device__ Locator(const hk_partition &partition, const hk_ids &ids, const Guide &guide)
      : partition_(partition), ids_(ids), guide_(guide.entries) {
    watch_.last = hk_last_id(&partition, &ids);
    if (!hk_by_ranges(&partition)) return;
    shift_ = hk_guide_shift(watch_.last, guide.most_buckets);
    last_bucket_ = hk_max(watch_.last, 0) >> shift_;
  }

  // Fills every `step`th entry of the guide.
  __device__ void fill_guide(uint32_t first, uint32_t step) const {
    for (uint32_t bucket = first; bucket <= last_bucket_ + 1; bucket += step) {
      const uint32_t part = hk_guide_entry(&partition_, shift_, bucket);
      const uint64_t end = hk_id(&partition_.ranges, part + 1);
      guide_[bucket] = part | (end >> shift_ <= bucket ? kStraddles : 0);
    }
  }

  // For the whole block to call.
  __device__ void fill_shared_guide() {
    if (!hk_by_ranges(&partition_)) return;
    // This brings the first ranges into the L1 in one trip, where a search takes one for each step.
    const int64_t i = hk_min(kRangesPerSector * threadIdx.x, partition_.num_parts);
    if (hk_id(&partition_.ranges, i) < 0) watch_.outside = -1;
    fill_guide(threadIdx.x, kBlockThreads);
    __syncthreads();
  }

  // Even an offender gets a part.
  template <int kRows>
  __device__ void find_parts(const Id (&ids)[kRows], uint32_t (&parts)[kRows]) {
    watch_.see(ids);
    if (hk_by_ranges(&partition_)) return search(ids, parts);
#pragma unroll
    for (int row = 0; row < kRows; row++) {
      parts[row] = hk_remainder(&partition_, ids[row], quotient(ids[row]));
    }
  }

  template <int kRows>
  __device__ void make_local(Id (&ids)[kRows]) {
    watch_.see(ids);
    if (hk_by_ranges(&partition_)) {
      uint32_t parts[kRows];
      search(ids, parts);
#pragma unroll
      for (int row = 0; row < kRows; row++) {
        ids[row] = Bits(ids[row]) - Bits(hk_id(&partition_.ranges, parts[row]));
      }
    } else {
#pragma unroll
      for (int row = 0; row < kRows; row++) ids[row] = quotient(ids[row]);
    }
  }

  // For the whole grid to call, once each block has been through its stretch.
  __device__ void report(const hk_faults &faults, hk_range stretch) const {
    watch_.report(faults, partition_.ranges, stretch, [&](int64_t i) {
      return hk_check_global_id(&faults, &partition_, &ids_, i, hk_id(&ids_, i), watch_.last);
    });
  }

 private:
  using Bits = std::make_unsigned_t<Id>;
  // Marks a bucket in which its first part ends. The others need no look at the ranges.
  static constexpr uint32_t kStraddles = 1u << 31;
  static constexpr int kRangesPerSector = 32 / sizeof(int64_t);

  __device__ Bits quotient(Id id) const {
    const hk_reciprocal *reciprocal = &partition_.reciprocal;
    return sizeof(Id) == 8 ? hk_quotient(reciprocal, id) : hk_narrow_quotient(reciprocal, id);
  }

  __device__ uint32_t bucket_of(Id id) const { return min(Bits(id) >> shift_, Bits(last_bucket_)); }

  template <int kRows>
  __device__ void search(const Id (&ids)[kRows], uint32_t (&parts)[kRows]) const {
#pragma unroll
    for (int row = 0; row < kRows; row++) parts[row] = guide_[bucket_of(ids[row])];
#pragma unroll
    for (int row = 0; row < kRows; row++) {
      if (parts[row] < kStraddles) continue;
      parts[row] = hk_search_ranges(&partition_.ranges, ids[row], parts[row] - kStraddles,
                                    guide_[bucket_of(ids[row]) + 1] % kStraddles);
    }
  }

  const hk_partition &partition_;
  const hk_ids &ids_;
  uint32_t *guide_;
  Watch<Id> watch_;
  int shift_ = 0;
  uint32_t last_bucket_ = 0;
};

// The ids that this block takes, when each takes `stretch_ids` of those in `all`.
__device__ inline hk_range own_stretch(hk_range all, int64_t stretch_ids) {
  const int64_t begin = all.begin + blockIdx.x * stretch_ids;
  return {begin, hk_min(begin + stretch_ids, all.end)};
}

// Calls visit(column, its ids) in every thread, for each tile of `stretch`.
template <typename Id, int kRows, typename Visit>
__device__ void for_each_tile(const hk_ids &ids, hk_range stretch, Visit visit) {
  for (int64_t tile = stretch.begin; tile < stretch.end; tile += kBlockThreads * kRows) {
    const Column column(tile + place_in_tile<kRows>(), stretch.end);
    Id values[kRows];
    column.load(ids, values);
    visit(column, values);
  }
}

// At least one block, since the ranges are checked even where there are no ids.
inline Grid grid_of_stretches(int64_t count, int64_t stretch_ids) {
  return {dim3(hk_max(hk_ceil_div(count, stretch_ids), 1)), kBlockThreads};
}

}  // namespace hk::partition

#endif
