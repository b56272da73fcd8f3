// The permutation as one pass of a counting sort: count the parts of each tile, sum the counts over
// the tiles, and let each tile write its runs (tile.cuh).
//
// A list whose tiles are all resident at once takes one kernel and no scratch. A longer one takes a
// kernel for each step, and the first leaves the ids' parts, packed into bits, for the last.
#include "kernels/partition/by_sorting.cuh"
#include "kernels/partition/tile.cuh"

namespace hk::partition {
namespace {

// Measured on an H100. Long tiles make long runs, and short ones spread a short list.
constexpr int kRowsFew = 16, kRowsSome = 32, kRowsMany = 32;
constexpr int kBlocksFew = 5, kBlocksLong = 3;
constexpr int kCountBlocks = 4;
constexpr int kResidentRows = 16;
constexpr int kRowsAtOnce = 16;  // of loads in flight

// Turns each part's column of table[row][part] into the sums of the rows before, and sets `counts`.
// A warp takes a column. The last part's count leaves out the `padding` of the last tile.
template <typename Word>
__device__ void sum_columns(const hk_permutation_job &job, Word *table, int num_rows, int padding) {
  constexpr int kLaneRows = 8;
  using Scan = cub::WarpScan<Word>;
  __shared__ typename Scan::TempStorage storage[kBlockWarps];
  const int warp = threadIdx.x / 32, num_parts = job.partition.num_parts;
  for (int part = warp * gridDim.x + blockIdx.x; part < num_parts;
       part += kBlockWarps * gridDim.x) {
    Word total = 0;
    for (int begin = 0; begin < num_rows; begin += 32 * kLaneRows) {
      const int first = begin + lane() * kLaneRows;
      Word counts[kLaneRows], own = 0, before, all;
#pragma unroll
      for (int i = 0; i < kLaneRows; i++) {
        own += counts[i] = first + i < num_rows ? table[(first + i) * num_parts + part] : 0;
      }
      Scan(storage[warp]).ExclusiveSum(own, before, all);
      before += total;
      total += all;
#pragma unroll
      for (int i = 0; i < kLaneRows; i++) {
        if (first + i < num_rows) table[(first + i) * num_parts + part] = before;
        before += counts[i];
      }
    }
    if (lane() == 0) job.counts[part] = total - (part == num_parts - 1 ? padding : 0);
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
  Locator<Id> locator(job.partition, job.ids, guide, buckets_for(S::kIds));
  locator.find_parts(ids, parts);
  pad_parts(job.partition, column, parts);
  locator.report(faults, tile);
}

// The tiles exchange their counts through `perm`, before any of it is written.
template <typename S>
__global__ void __launch_bounds__(kBlockThreads, 3)
    permute_resident(const __grid_constant__ hk_permutation_job job, const hk_faults faults) {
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
  const uint32_t num_parts = job.partition.num_parts;
  const int padding = gridDim.x * S::kIds - job.ids.count;
  if (gridDim.x == 1) {
    sort.for_own_parts(num_parts, [&](uint32_t part, Standing &standing) {
      job.counts[part] = standing.total = standing.here - (part == num_parts - 1 ? padding : 0);
    });
  } else {
    uint32_t *table = static_cast<uint32_t *>(job.perm.data), *row = table + blockIdx.x * num_parts;
    sort.for_own_parts(num_parts,
                       [&](uint32_t part, Standing &standing) { row[part] = standing.here; });
    meet();
    sum_columns(job, table, gridDim.x, padding);
    meet();
    sort.for_own_parts(num_parts, [&](uint32_t part, Standing &standing) {
      standing.before = row[part];
      standing.total = job.counts[part];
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
  for (int word = 0; word < packed.kWords; word++)
    *packed.place(notes, tile, word) = packed.words[word];
}

template <typename S, typename Id>
__global__ void __launch_bounds__(kBlockThreads, kCountBlocks)
    count_parts(const __grid_constant__ hk_permutation_job job, const hk_faults faults,
                const Notes notes) {
  __shared__ uint32_t counts[S::kParts], guide[kMostBuckets + 1];
  const int num_parts = job.partition.num_parts;
  const int64_t stretch_ids = int64_t{notes.stretch_tiles} * S::kIds;
  const hk_range stretch = own_stretch({0, job.ids.count}, stretch_ids);
  Locator<Id> locator(job.partition, job.ids, guide, buckets_for(stretch_ids));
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
__global__ void __launch_bounds__(kBlockThreads, S::kRows > 16 ? kBlocksLong : kBlocksFew)
    place_ids(const hk_permutation_job job, const Notes notes) {
  __shared__ typename TileSort<S>::Storage storage;
  const int64_t tile = blockIdx.x, num_parts = job.partition.num_parts;
  await_previous_kernel();
  Packed<S> packed;
  uint32_t parts[S::kRows];
#pragma unroll
  for (int word = 0; word < packed.kWords; word++)
    packed.words[word] = __ldcs(packed.place(notes, tile, word));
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
  const int64_t num_tiles = hk_ceil_div(job.ids.count, S::kIds),
                num_parts = job.partition.num_parts;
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
  HK_TRY(launch(context, overlapping(hk_ceil_div(num_parts, kBlockWarps)), sum_stretches, job,
                notes, num_tiles * S::kIds - job.ids.count));
  return launch(context, overlapping(num_tiles), place_ids<S>, job, notes);
}

template <int kBits, int kLongRows>
hk_status permute(hk_context *context, const hk_permutation_job &job) {
  using Short = Shape<kBits, kResidentRows>;
  using Long = Shape<kBits, kLongRows>;
  const int64_t num_tiles = hk_ceil_div(job.ids.count, Short::kIds);
  Grid grid;
  HK_TRY(grid_together<permute_resident<Short>>(context, num_tiles, &grid));
  grid.together = num_tiles > 1;
  if (num_tiles <= grid.blocks.x) {
    return launch(context, grid, permute_resident<Short>, job, context->faults);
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
  if (num_parts <= 1 << 4) return permute<4, kRowsFew>(context, job);
  if (num_parts <= 1 << 8) return permute<8, kRowsSome>(context, job);
  if (num_parts <= 1 << 10) return permute<10, kRowsMany>(context, job);
  return permute_by_sorting(context, job);
}
