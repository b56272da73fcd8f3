// Sorts each row's entries by column, with a merge sort. The rows within a tile are sorted together
// on chip, and only longer rows take passes through memory. Every merge is by rank: an entry moves
// by the number of entries before it in the other run.
#ifndef HOPKIT_KERNELS_CONTRACT_ROWS_CUH
#define HOPKIT_KERNELS_CONTRACT_ROWS_CUH

#include "kernels/contract/entries.cuh"

namespace hk::contract {

constexpr int kTile = 1024;

// ---- Places

// Gives each vertex room in its cluster's row. The order in which they get it varies from run to
// run, and changes no sum.
static __global__ void __launch_bounds__(kBlockThreads)
    place_vertices(const __grid_constant__ Contraction state) {
  const hk_contract_job &job = state.job;
  const int64_t num_clusters = state.num_clusters();
  int64_t *starts = state.row_starts;
  Board &board = *state.board;
  HK_GRID_FOR(row, num_clusters + 1) starts[row] = 0;
  HK_GRID_FOR(i, 1) board.num_chunks = board.longest_row = board.broken_offsets = false;
  meet();
  HK_GRID_FOR(vertex, job.graph.num_rows + 1) {
    const auto [slots, row] = check_vertex(state, vertex);
    if (slots.end < slots.begin) board.broken_offsets = true;
    if (vertex == job.graph.num_rows) continue;
    auto *length = reinterpret_cast<unsigned long long *>(&starts[row]);
    state.shifts[vertex] =
        slots.begin < slots.end ? atomicAdd(length, slots.end - slots.begin) - slots.begin : 0;
  }
  meet();
  const bool broken = board.broken_offsets;
  const auto length = [&](int64_t row) { return broken ? 0 : starts[row]; };
  begin_scan(num_clusters + 1, board.block_sums, length);
  meet();
  finish_scan(num_clusters + 1, board.block_sums, length,
              [&](int64_t row, int64_t, int64_t before) { starts[row] = before; });
  meet();
  HK_GRID_FOR(vertex, job.graph.num_rows) {
    const int64_t row = hk_id(&job.labels, vertex);
    if (hk_in_range(row, num_clusters)) state.shifts[vertex] += starts[row];
  }
  HK_GRID_FOR(tile, hk_ceil_div(state.num_entries(), kTile) + 1) {
    state.tile_rows[tile] = first_not({0, num_clusters - 1},
                                      [&](int64_t row) { return starts[row + 1] <= tile * kTile; });
  }
}

// ---- Merging

// How many of the `count` sorted columns, at most kMost, are less than `column`.
template <int kMost>
__device__ int count_less(const uint32_t *columns, int count, uint32_t column) {
  int less = 0;
#pragma unroll
  for (int step = kMost; step > 0; step /= 2) {
    if (less + step <= count && columns[less + step - 1] < column) less += step;
  }
  return less;
}

// Where a row lies while its sorted runs have this width. The last pass leaves it in the entries.
__device__ inline const Entries &holder(const Contraction &state, int64_t length, int64_t width) {
  const int passes_left = length <= width ? 0 : __clzll(width - 1) - __clzll(length - 1);
  return passes_left % 2 ? state.spare : state.entries;
}

// ---- Within tiles

// A block takes the chunks that begin in its tile, and so fewer than two tiles of entries.
constexpr int kTileItems = 2 * kTile / kBlockThreads;

struct Item {
  uint32_t column;
  int chunk, length;  // its chunk's place in the block, and length; 0 if there is no item
  int rank;           // in its chunk
};

// The first entry of the first chunk that begins in this tile or later.
__device__ inline int64_t first_chunk(const Contraction &state, int64_t tile) {
  const int64_t *row = &state.row_starts[state.tile_rows[tile]];
  return hk_min(row[0] + hk_round_up(tile * kTile - row[0], kTile), row[1]);
}

// Doubles the sorted runs of every chunk until it is one.
template <int kWidth = 1>
__device__ __forceinline__ void merge_runs(Item (&items)[kTileItems], uint32_t *columns) {
  bool merges = false;
#pragma unroll
  for (int j = 0; j < kTileItems; j++) {
    const Item &item = items[j];
    if (item.length > kWidth / 2) columns[item.chunk + item.rank] = item.column;
    merges |= item.length > kWidth;
  }
  if (!__syncthreads_or(merges)) return;
  if constexpr (kWidth < kTile) {
#pragma unroll
    for (int j = 0; j < kTileItems; j++) {
      Item &item = items[j];
      if (item.length <= kWidth) continue;
      const int other = (item.rank & -kWidth) ^ kWidth;
      const bool is_second = item.rank & kWidth;  // and so loses ties
      item.rank = (item.rank & ~kWidth) + count_less<kWidth>(&columns[item.chunk + other],
                                                             min(item.length - other, kWidth),
                                                             item.column + is_second);
    }
    __syncthreads();
    merge_runs<2 * kWidth>(items, columns);
  }
}

// Loads entry `first + i`, and lists its chunk if it is the first of one that must be merged.
__device__ inline Item load_item(const Contraction &state, hk_range rows, int64_t first, int i,
                                 bool *to_spare) {
  const int64_t *starts = state.row_starts, entry = first + i;
  starts += first_not(rows, [&](int64_t row) { return starts[row + 1] <= entry; });
  const int64_t length = starts[1] - starts[0], offset = (entry - starts[0]) & -kTile;
  const int rank = entry - starts[0] - offset;
  if (length > kTile && rank == 0) {
    state.chunks[atomicAdd(&state.board->num_chunks, 1)] = {{starts[0], starts[1]}, offset};
    if (offset == 0) atomicMax(&state.board->longest_row, length);
  }
  *to_spare = &holder(state, length, kTile) == &state.spare;
  return {static_cast<uint32_t>(hk_id(&state.entries.keys, entry)), i - rank,
          static_cast<int>(hk_min(length - offset, kTile)), rank};
}

static __global__ void HK_RESIDENT(kBlockThreads, 4)
    sort_tiles(const __grid_constant__ Contraction state) {
  __shared__ uint32_t columns[2 * kTile];
  __shared__ int64_t weights[2 * kTile];
  const int64_t tile = blockIdx.x;
  if (tile * kTile >= state.num_entries()) return;
  const int64_t first = first_chunk(state, tile);
  const int count = first_chunk(state, tile + 1) - first;
  const hk_range rows = {state.tile_rows[tile], state.tile_rows[tile + 1]};
  Item items[kTileItems] = {};
  unsigned spare_items = 0;
#pragma unroll
  for (int j = 0; j < kTileItems; j++) {
    const int i = j * kBlockThreads + threadIdx.x;
    bool to_spare = false;
    if (i < count) items[j] = load_item(state, rows, first, i, &to_spare);
    spare_items |= to_spare << j;
  }
  merge_runs(items, columns);
#pragma unroll
  for (int j = 0; j < kTileItems; j++) {
    const int i = j * kBlockThreads + threadIdx.x;
    if (i < count)
      weights[items[j].chunk + items[j].rank] = hk_id(&state.entries.weights, first + i);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += kBlockThreads, spare_items >>= 1) {
    const Entries &to = spare_items & 1 ? state.spare : state.entries;
    hk_set_id(&to.keys, first + i, columns[i]);
    hk_set_id(&to.weights, first + i, weights[i]);
  }
}

// ---- Across tiles

// How many of the first `count` entries in the merge of two runs come from the first. A whole warp
// searches, which takes a fifth of the round trips.
__device__ inline int64_t count_from_first(const hk_ids &keys, hk_range first, hk_range second,
                                           int64_t count) {
  int64_t low = hk_max(count - (second.end - second.begin), 0);
  int64_t high = hk_min(count, first.end - first.begin);
  while (low < high) {
    const int64_t step = hk_ceil_div(high - low, 32), i = low + lane() * step;
    const int num_taken = __popc(__ballot_sync(
        kWholeWarp,
        i < high && hk_id(&keys, first.begin + i) <= hk_id(&keys, second.begin + count - 1 - i)));
    high = hk_min(high, low + num_taken * step);
    if (num_taken > 0) low += (num_taken - 1) * step + 1;
  }
  return low;
}

// The block writes one chunk of the merge of two sorted runs of this width.
__device__ inline void merge_chunk(const Contraction &state, const Chunk &chunk, int64_t width) {
  constexpr int kItems = kTile / kBlockThreads;
  __shared__ uint32_t columns[kTile];
  __shared__ int64_t splits[2];
  const int64_t length = chunk.row.end - chunk.row.begin, done = chunk.offset & (2 * width - 1);
  const Entries &from = holder(state, length, width), &to = holder(state, length, 2 * width);
  const int64_t place = chunk.row.begin + chunk.offset, pair = place - done;
  const hk_range first = {pair, hk_min(pair + width, chunk.row.end)};
  const hk_range second = {first.end, hk_min(first.end + width, chunk.row.end)};
  const int count = hk_min(chunk.row.end - place, kTile), warp = threadIdx.x / 32;
  if (warp < 2) {
    const int64_t split = count_from_first(from.keys, first, second, done + warp * count);
    if (lane() == 0) splits[warp] = split;
  }
  __syncthreads();
  const int num_first = splits[1] - splits[0];
  int64_t weights[kItems];
#pragma unroll
  for (int j = 0; j < kItems; j++) {
    const int i = j * kBlockThreads + threadIdx.x;
    if (i >= count) continue;
    const int64_t entry = i < num_first ? first.begin + splits[0] + i
                                        : second.begin + done - splits[0] + i - num_first;
    columns[i] = hk_id(&from.keys, entry);
    weights[j] = hk_id(&from.weights, entry);
  }
  __syncthreads();
#pragma unroll
  for (int j = 0; j < kItems; j++) {
    const int i = j * kBlockThreads + threadIdx.x;
    if (i >= count) continue;
    const bool is_second = i >= num_first;
    const int rank =
        i - is_second * num_first +
        count_less<kTile>(is_second ? columns : columns + num_first,
                          is_second ? num_first : count - num_first, columns[i] + is_second);
    hk_set_id(&to.keys, place + rank, columns[i]);
    hk_set_id(&to.weights, place + rank, weights[j]);
  }
}

static __global__ void HK_RESIDENT(kBlockThreads, 5)
    merge_tiles(const __grid_constant__ Contraction state) {
  const int64_t num_chunks = state.board->num_chunks, longest = state.board->longest_row;
  for (int64_t width = kTile; width < longest; width *= 2) {
    for (int64_t i = blockIdx.x; i < num_chunks; i += gridDim.x) {
      const Chunk chunk = state.chunks[i];
      if (chunk.row.end - chunk.row.begin > width) merge_chunk(state, chunk, width);
    }
    meet();
  }
  const hk_ids &keys = state.entries.keys;
  HK_GRID_FOR(row, state.num_clusters()) {
    const int64_t first = state.row_starts[row];
    if (first < state.row_starts[row + 1]) hk_set_id(&keys, first, ~hk_id(&keys, first));
  }
}

}  // namespace hk::contract

#endif
