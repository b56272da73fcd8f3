// The permutation as one pass of a counting sort: count the parts of each tile, sum the counts over
// the tiles, and let each tile write its runs (tile.cuh).
//
// A list whose tiles are all resident at once takes one kernel and no scratch. A longer one takes a
// kernel for each step, and the first leaves the ids' parts, packed into bits, for the last.
#include "kernels/partition/by_sorting.cuh"
#include "kernels/partition/tile.cuh"

namespace hk::partition {
namespace {

// Measured on an H100.
constexpr int kShortRows = 16;  // spread a short list over the multiprocessors
constexpr int kLongRows = 32;   // make a long list's runs long
constexpr int kLoadBytes = 64;  // that a counting thread has in flight
constexpr int kFewBits = 4, kSomeBits = 8, kManyBits = 10;  // of a part, in each set of kernels
// Resident blocks, which bound a kernel's registers.
constexpr int kResidentBlocks = 3, kCountingBlocks = 4;
template <typename S>
constexpr int kPlacingBlocks = S::kBits == kManyBits ? 3 : 4;

// A table has a row of counts for each tile or stretch, and a column for each part. A block sums a
// band of columns, in which each thread has a few rows at a time.
constexpr int kBandColumns = 8, kThreadRows = 8;

int64_t num_bands(const hk_permutation_job &job) {
  return hk_ceil_div(job.partition.num_parts, kBandColumns);
}

// The last part's count leaves out the `padding` of the last tile.
__device__ void set_count(const hk_permutation_job &job, uint32_t part, int64_t total,
                          int padding) {
  job.counts[part] = total - (part == job.partition.num_parts - 1 ? padding : 0);
}

// Turns each entry of the table into the sum of those above it, and sets `counts` to the totals.
template <typename Word>
__device__ void sum_columns(const hk_permutation_job &job, Word *table, int num_rows, int padding) {
  constexpr int kGroups = kBlockThreads / kBandColumns;
  __shared__ Word sums[kGroups][kBandColumns];
  const int group = threadIdx.x / kBandColumns, column = threadIdx.x % kBandColumns;
  const int num_parts = job.partition.num_parts;
  for (int band = blockIdx.x * kBandColumns; band < num_parts; band += gridDim.x * kBandColumns) {
    const int part = band + column;
    Word total = 0;
    for (int top = 0; top < num_rows; top += kGroups * kThreadRows) {
      const int first = top + group * kThreadRows,
                num_own = part < num_parts ? num_rows - first : 0;
      Word *entries = table + first * num_parts + part;
      Word counts[kThreadRows], sum = 0;
#pragma unroll
      for (int i = 0; i < kThreadRows; i++) {
        counts[i] = i < num_own ? entries[i * num_parts] : 0;
        sum += counts[i];
      }
      sums[group][column] = sum;
      __syncthreads();
      Word above = 0;
#pragma unroll
      for (int i = 0; i < kGroups; i++) {
        if (i == group) above = total;
        total += sums[i][column];
      }
#pragma unroll
      for (int i = 0; i < kThreadRows; i++) {
        if (i < num_own) entries[i * num_parts] = above;
        above += counts[i];
      }
      __syncthreads();
    }
    if (group == 0 && part < num_parts) set_count(job, part, total, padding);
  }
}

template <int kRows>
__device__ void pad_parts(const hk_partition &partition, const Column &column,
                          uint32_t (&parts)[kRows]) {
  if (column.has(kRows - 1)) return;
#pragma unroll
  for (int row = 0; row < kRows; row++) {
    if (!column.has(row)) parts[row] = partition.num_parts - 1;
  }
}

// ---- In one kernel

template <typename S, typename Id>
__device__ void find_tile_parts(const hk_permutation_job &job, const hk_faults &faults,
                                uint32_t *guide, uint32_t (&parts)[S::kRows]) {
  const hk_range tile = own_stretch({0, job.ids.count}, S::kIds);
  const Column column(tile.begin + place_in_tile<S::kRows>(), tile.end);
  Id ids[S::kRows];
  column.load(job.ids, ids);  // first, so that they arrive while the guide is built
  Locator<Id> locator(job.partition, job.ids, {guide, buckets_for(S::kIds)});
  locator.fill_shared_guide();
  locator.find_parts(ids, parts);
  pad_parts(job.partition, column, parts);
  locator.report(faults, tile);
}

// With few parts, each block reads the whole table itself, which saves a barrier. A thread takes a
// part's counts in S::kParts tiles at a time.
template <typename S>
__device__ void read_whole_table(const hk_permutation_job &job, const uint32_t *table,
                                 uint32_t num_tiles, int padding, TileSort<S> &sort) {
  __shared__ uint32_t befores[kBlockThreads], totals[kBlockThreads];
  const uint32_t num_parts = job.partition.num_parts, column = threadIdx.x % S::kParts;
  uint32_t before = 0, total = 0;
  for (uint32_t first = threadIdx.x / S::kParts * S::kParts; first < num_tiles;
       first += kBlockThreads) {
#pragma unroll
    for (uint32_t i = 0; i < S::kParts; i++) {
      const uint32_t row = first + i;
      const uint32_t count =
          column < num_parts && row < num_tiles ? table[row * num_parts + column] : 0;
      before += row < blockIdx.x ? count : 0;
      total += count;
    }
  }
  befores[threadIdx.x] = before;
  totals[threadIdx.x] = total;
  __syncthreads();
  sort.for_own_parts(num_parts, [&](uint32_t part, Standing &standing) {
    before = total = 0;
    for (int first = 0; first < kBlockThreads; first += S::kParts) {
      before += befores[first + part];
      total += totals[first + part];
    }
    standing.before = before;
    standing.total = total;
    if (blockIdx.x == 0) set_count(job, part, total, padding);
  });
}

// The tiles exchange their counts through `perm`, before any of it is written.
template <typename S>
__device__ void exchange_counts(const hk_permutation_job &job, uint32_t num_tiles, int padding,
                                TileSort<S> &sort) {
  const uint32_t num_parts = job.partition.num_parts;
  const uint32_t row_length = blockIdx.x < num_tiles ? num_parts : 0;
  uint32_t *table = static_cast<uint32_t *>(job.perm.data), *row = table + blockIdx.x * num_parts;
  sort.for_own_parts(row_length,
                     [&](uint32_t part, Standing &standing) { row[part] = standing.here; });
  meet();
  if constexpr (S::kBits == kFewBits) {
    read_whole_table(job, table, num_tiles, padding, sort);
  } else {
    sum_columns(job, table, num_tiles, padding);
    meet();
    sort.for_own_parts(row_length, [&](uint32_t part, Standing &standing) {
      standing.before = row[part];
      standing.total = job.counts[part];
    });
  }
}

// Blocks beyond the tiles only help to sum the columns.
template <typename S>
__global__ void HK_RESIDENT(kBlockThreads, kResidentBlocks)
    permute_resident(const __grid_constant__ hk_permutation_job job, const hk_faults faults,
                     int num_tiles) {
  __shared__ typename TileSort<S>::Storage storage;
  __shared__ uint32_t guide[buckets_for(S::kIds) + 1];
  uint32_t parts[S::kRows];
  if (job.ids.wide) {
    find_tile_parts<S, int64_t>(job, faults, guide, parts);
  } else {
    find_tile_parts<S, int32_t>(job, faults, guide, parts);
  }
  TileSort<S> sort(storage);
  sort.rank(parts);
  const int padding = num_tiles * S::kIds - job.ids.count;
  if (gridDim.x > 1) {
    exchange_counts(job, num_tiles, padding, sort);
  } else {
    sort.for_own_parts(job.partition.num_parts, [&](uint32_t part, Standing &standing) {
      standing.total = standing.here;
      set_count(job, part, standing.total, padding);
    });
  }
  sort.group(job.perm);
  gridDim.x == 1 ? __syncthreads() : meet();
  sort.write(job.perm, blockIdx.x);
}

// ---- In three

// What the kernels hand on. A stretch is the tiles that one block counts.
struct Notes {
  uint32_t *packed;         // [tile][word][thread]
  uint32_t *in_stretch;     // [tile][part]: the ids in the stretch's earlier tiles
  int64_t *before_stretch;  // [stretch][part]: at first the ids in the stretch, then those before
  int stretch_tiles, num_stretches;
};

// A thread's parts in one tile.
template <typename S>
struct Packed {
  static constexpr int kPerWord = 32 / S::kBits, kWords = (S::kRows + kPerWord - 1) / kPerWord;

  static __device__ uint32_t *place(const Notes &notes, int64_t tile, int word) {
    return notes.packed + (tile * kWords + word) * kBlockThreads + threadIdx.x;
  }
  __device__ void set(int row, uint32_t part) {
    words[row / kPerWord] += part << row % kPerWord * S::kBits;
  }
  __device__ uint32_t get(int row) const {
    return (words[row / kPerWord] >> row % kPerWord * S::kBits) % S::kParts;
  }

  uint32_t words[kWords] = {};
};

template <typename S, typename Id>
__device__ void count_tile(const hk_permutation_job &job, const Notes &notes, int64_t tile,
                           Locator<Id> &locator, uint32_t *counts) {
  constexpr int kRowsAtOnce = kLoadBytes / sizeof(Id);
  Packed<S> packed;
#pragma unroll
  for (int first = 0; first < S::kRows; first += kRowsAtOnce) {
    const Column column(tile * S::kIds + place_in_tile<S::kRows>() + 32 * first, job.ids.count);
    Id ids[kRowsAtOnce];
    uint32_t parts[kRowsAtOnce];
    column.load(job.ids, ids);
    locator.find_parts(ids, parts);
    pad_parts(job.partition, column, parts);
    if (first == 0) __syncthreads();  // the counts so far have been copied
#pragma unroll
    for (int row = 0; row < kRowsAtOnce; row++) {
      atomicAdd(&counts[parts[row]], 1);
      packed.set(first + row, parts[row]);
    }
  }
#pragma unroll
  for (int word = 0; word < packed.kWords; word++) {
    *packed.place(notes, tile, word) = packed.words[word];
  }
}

template <typename S, typename Id>
__global__ void HK_RESIDENT(kBlockThreads, kCountingBlocks)
    count_parts(const __grid_constant__ hk_permutation_job job, const hk_faults faults,
                const Notes notes) {
  __shared__ uint32_t counts[S::kParts], guide[kMostBuckets + 1];
  const int num_parts = job.partition.num_parts;
  const int64_t stretch_ids = int64_t{notes.stretch_tiles} * S::kIds;
  const hk_range stretch = own_stretch({0, job.ids.count}, stretch_ids);
  Locator<Id> locator(job.partition, job.ids, {guide, buckets_for(stretch_ids)});
  locator.fill_shared_guide();
  const auto copy_counts = [&](auto *table, int64_t row) {
    for (int part = threadIdx.x; part < num_parts; part += kBlockThreads) {
      table[row * num_parts + part] = counts[part];
    }
  };
  for (int part = threadIdx.x; part < num_parts; part += kBlockThreads) counts[part] = 0;
  for (int64_t tile = stretch.begin / S::kIds; tile * S::kIds < stretch.end; tile++) {
    copy_counts(notes.in_stretch, tile);
    count_tile<S>(job, notes, tile, locator, counts);
    __syncthreads();
  }
  copy_counts(notes.before_stretch, blockIdx.x);
  locator.report(faults, stretch);
}

__global__ void __launch_bounds__(kBlockThreads)
    sum_stretches(const hk_permutation_job job, const Notes notes, int padding) {
  await_previous_kernel();
  admit_next_kernel();
  sum_columns(job, notes.before_stretch, notes.num_stretches, padding);
}

template <typename S>
__global__ void HK_RESIDENT(kBlockThreads, kPlacingBlocks<S>)
    place_ids(const hk_permutation_job job, const Notes notes) {
  __shared__ typename TileSort<S>::Storage storage;
  const int64_t tile = blockIdx.x, num_parts = job.partition.num_parts;
  await_previous_kernel();
  Packed<S> packed;
  uint32_t parts[S::kRows];
#pragma unroll
  for (int word = 0; word < packed.kWords; word++) {
    packed.words[word] = __ldcs(packed.place(notes, tile, word));
  }
#pragma unroll
  for (int row = 0; row < S::kRows; row++) parts[row] = packed.get(row);
  TileSort<S> sort(storage);
  const int64_t *before_stretch =
      notes.before_stretch + blockIdx.x / notes.stretch_tiles * num_parts;
  sort.for_own_parts(num_parts, [&](uint32_t part, Standing &standing) {
    standing.before = before_stretch[part] + notes.in_stretch[tile * num_parts + part];
    standing.total = job.counts[part];
  });
  sort.rank(parts);
  sort.group(job.perm);
  __syncthreads();
  sort.write(job.perm, tile);
}

template <typename S, typename Id>
hk_status permute_in_steps(hk_context *context, const hk_permutation_job &job) {
  const int64_t num_tiles = hk_ceil_div(job.ids.count, S::kIds);
  const int64_t num_parts = job.partition.num_parts;
  Grid resident;
  HK_TRY((grid_together<count_parts<S, Id>>(context, num_tiles, &resident)));
  const int stretch_tiles = hk_ceil_div(num_tiles, resident.blocks.x);
  const int num_stretches = hk_ceil_div(num_tiles, stretch_tiles);
  int64_t bytes = 0;
  const int64_t packed = hk_reserve(&bytes, num_tiles * sizeof(Packed<S>) * kBlockThreads);
  const int64_t in_stretch = hk_reserve(&bytes, num_tiles * num_parts * sizeof(uint32_t));
  const int64_t before_stretch = hk_reserve(&bytes, num_stretches * num_parts * sizeof(int64_t));
  char *memory = nullptr;
  HK_TRY(hk_scratch_for_arrays(context, bytes, &memory));
  const Notes notes = {reinterpret_cast<uint32_t *>(memory + packed),
                       reinterpret_cast<uint32_t *>(memory + in_stretch),
                       reinterpret_cast<int64_t *>(memory + before_stretch), stretch_tiles,
                       num_stretches};

  const auto overlapping = [](int64_t blocks) {
    return Grid{dim3(blocks), kBlockThreads, 0, true};
  };
  HK_TRY(launch(context, {dim3(num_stretches), kBlockThreads}, count_parts<S, Id>, job,
                context->faults, notes));
  HK_TRY(launch(context, overlapping(num_bands(job)), sum_stretches, job, notes,
                num_tiles * S::kIds - job.ids.count));
  return launch(context, overlapping(num_tiles), place_ids<S>, job, notes);
}

template <int kBits>
hk_status permute(hk_context *context, const hk_permutation_job &job) {
  using Short = Shape<kBits, kShortRows>;
  using Long = Shape<kBits, kLongRows>;
  const int64_t num_tiles = hk_max(hk_ceil_div(job.ids.count, Short::kIds), 1);
  const int64_t wanted = num_tiles == 1 ? 1 : hk_max(num_tiles, num_bands(job));
  Grid grid;
  HK_TRY(grid_together<permute_resident<Short>>(context, wanted, &grid));
  grid.together = num_tiles > 1;
  if (num_tiles <= grid.blocks.x) {
    return launch(context, grid, permute_resident<Short>, job, context->faults, num_tiles);
  }
  return job.ids.wide ? permute_in_steps<Long, int64_t>(context, job)
                      : permute_in_steps<Long, int32_t>(context, job);
}

}  // namespace
}  // namespace hk::partition

hk_status hk_partition_permutation_cuda(hk_context *context, const void *data) {
  using namespace hk::partition;
  const auto &job = *static_cast<const hk_permutation_job *>(data);
  const uint32_t num_parts = job.partition.num_parts;
  if (num_parts <= 1 << kFewBits) return permute<kFewBits>(context, job);
  if (num_parts <= 1 << kSomeBits) return permute<kSomeBits>(context, job);
  if (num_parts <= 1 << kManyBits) return permute<kManyBits>(context, job);
  return permute_by_sorting(context, job);
}
