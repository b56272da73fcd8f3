// The entries of a contraction on CUDA: their arrays, and the kernel that fills those.
#ifndef HOPKIT_KERNELS_CONTRACT_ENTRIES_CUH
#define HOPKIT_KERNELS_CONTRACT_ENTRIES_CUH

#include "kernels/contract/contract.h"
#include "kernels/contract/sum.h"
#include "kernels/runtime/together.cuh"

namespace hk::contract {

// A key's low bits are its column, or labels.bound for an entry inside its cluster, which thus
// sorts last in its row. Narrow weights are floats, and wide ones doubles.
struct Entries {
  hk_ids keys, weights;
};

// Part of a long row, which begins a whole number of tiles after the row.
struct Chunk {
  hk_range row;
  int64_t offset;
};

struct Board {
  unsigned long long num_chunks, longest_row;
  bool broken_offsets;
  int64_t block_sums[kMostBlocks];
};

struct Contraction {
  hk_contract_job job;
  hk_faults faults;
  int column_bits;
  // Either a key has its row above its column, and all are sorted at once; or the entries are
  // placed by row, each row is sorted, and its first key is then marked by making it negative.
  bool by_row;
  Entries entries, spare;  // [slots]
  int64_t *row_starts;     // [clusters + 1]
  Board *board;
  hk_sum *tree;  // see runs.cuh
  // With by_row:
  int64_t *shifts;     // [vertices] from a slot to the place of its entry
  int64_t *tile_rows;  // [tiles + 1] the row in which each tile begins
  Chunk *chunks;

  __device__ int64_t num_clusters() const { return job.labels.bound; }
  __device__ int64_t num_entries() const { return row_starts[num_clusters()]; }
};

// The first i of the range for which before(i) is false, given that it stays false.
template <typename Before>
__device__ int64_t first_not(hk_range range, Before before) {
  while (range.begin < range.end) {
    const int64_t middle = range.begin + (range.end - range.begin) / 2;
    if (before(middle)) {
      range.begin = middle + 1;
    } else {
      range.end = middle;
    }
  }
  return range.begin;
}

// `vertex` is the slot's row, or -1 for padding. A slot with a bad source or edge id has its place
// already, and fills it as an inner entry of weight 0.
__device__ inline void make_entry(const Contraction &state, int64_t slot, int64_t vertex) {
  const int64_t none = state.num_clusters();
  const int64_t row = vertex < 0 ? -1 : hk_id(&state.job.labels, vertex);
  int64_t place = slot, key = none << state.column_bits;
  double weight = 0;
  if (hk_in_range(row, none)) {
    const int64_t column = hk_load_entry(&state.faults, &state.job, slot, &weight);
    if (column < 0) weight = 0;
    key = (state.by_row ? 0 : row << state.column_bits) |
          (column < 0 || column == row ? none : column);
    if (state.by_row) place += state.shifts[vertex];
  } else if (state.by_row) {
    return;
  }
  const Entries &entries = state.entries;
  if (!hk_in_range(place, entries.keys.count)) return;  // only if the input changed under us
  hk_set_id(&entries.keys, place, key);
  hk_set_id(&entries.weights, place,
            entries.weights.wide ? hk_bits_of_double(weight) : hk_bits_of_float(weight));
}

struct Vertex {
  hk_range slots;  // reversed if they are broken, and else empty if the label is bad
  int64_t label;
};

// For 0 <= i <= rows. The last i has no slots, and checks a graph without rows.
__device__ inline Vertex check_vertex(const Contraction &state, int64_t i) {
  const hk_contract_job &job = state.job;
  if (i == job.graph.num_rows) {
    hk_check_offset(&state.faults, &job.graph, 0);
    return {};
  }
  const Vertex vertex = {hk_row_slots(&job.graph, i), hk_id(&job.labels, i)};
  if (!hk_check_row(&state.faults, &job.graph, i, vertex.slots)) return {{1, 0}};
  return hk_check_id(&state.faults, &job.labels, i, vertex.label) ? vertex : Vertex{};
}

constexpr int kSlotsPerLane = 8;

static __global__ void make_entries(const __grid_constant__ Contraction state) {
  constexpr int kStretch = 32 * kSlotsPerLane;
  const hk_csr &graph = state.job.graph;
  if (!state.by_row) {
    HK_GRID_FOR(i, graph.num_rows + 1) check_vertex(state, i);
  } else if (state.board->broken_offsets) {
    return;
  }
  const int64_t num_edges = hk_num_edges(&graph);
  HK_GRID_FOR(thread, hk_ceil_div(graph.num_slots, kStretch) * 32) {
    // The rows at the two ends of a warp's stretch leave little to search for each slot.
    const int64_t first = thread / 32 * kStretch, end = hk_min(first + kStretch, graph.num_slots);
    const int64_t found = hk_row_of_slot(&graph, lane() == 0 ? first : end - 1);
    const hk_range rows = {__shfl_sync(kWholeWarp, found, 0), __shfl_sync(kWholeWarp, found, 1)};
    for (int64_t slot = first + lane(); slot < end; slot += 32) {
      const auto ends_before = [&](int64_t row) { return hk_id(&graph.indptr, row + 1) <= slot; };
      make_entry(state, slot, slot < num_edges ? first_not(rows, ends_before) : -1);
    }
  }
}

}  // namespace hk::contract

#endif
