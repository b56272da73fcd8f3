// The unit of work on CUDA: a *tile* of the merge path (plan.h) and a *slab* of the columns, which
// one block reduces. This file has what the kernels share, and how a block stages its tile: every
// offset and id is loaded once, checked, and left in shared memory.
#ifndef HOPKIT_KERNELS_SPMM_TILE_CUH
#define HOPKIT_KERNELS_SPMM_TILE_CUH

#include "kernels/message/cuts.cuh"
#include "kernels/spmm/accumulator.cuh"

namespace hk::spmm {

constexpr int kThreads = 256;

// A row that starts in a tile and runs past its end.
struct alignas(16) Span {
  int64_t row, degree;  // a degree of 0 means that there is none
  int64_t last_item, unused;
};

// A tile has a piece of at most two rows that it does not hold whole.
enum Side { kHead, kTail };  // of a row that began earlier; of a Span

// One launch, over the columns [first_column, first_column + num_columns).
struct Pass {
  hk_spmm_job job;
  hk_faults faults;
  const char *cuts;  // plan words; tile t starts at cut t * cut_stride
  int64_t num_tiles;
  int32_t tile_items, cut_stride;
  int32_t log2_lanes;  // the threads that share an edge
  int32_t first_column, num_columns;
  // For rows that cross tiles; NULL if there is one tile. Values and, under max and min, the
  // winners' items within the tile, are both [tile][Side][num_columns].
  Span *spans;
  char *partial_values;
  uint16_t *partial_items;

  __device__ int64_t partial_at(int64_t tile, Side side, int32_t column) const {
    return (2 * tile + side) * num_columns + (column - first_column);
  }
};

// Stands for an id that is out of range, and for padding.
template <typename Id>
constexpr Id kNoId = ~Id{0};

// Where a tile lies. The rest of the kernel counts slots and rows from the tile's first.
struct Extent {
  int64_t first_row, first_slot;
  int num_rows;    // that end here
  int num_listed;  // those, and the one that the tile's end cuts through
  int num_slots;
  bool continued;  // the first slot is in the middle of a row
  int64_t span_end, span_degree;
};

// A staged tile, all of it in shared memory.
template <typename Lane>
struct Tile {
  using Id = typename Lane::Id;
  using Extra = typename Lane::Extra;

  Extent &extent;
  Id *ids;  // of the gathered rows
  Extra *extras;
  uint16_t *closes;   // 1 + the row whose last slot this is, or 0
  uint32_t *empties;  // a bit for each row

  __host__ __device__ static int marks_bytes(int items) { return items * 2 + items / 8; }
  static size_t shared_bytes(int items) {
    return items * (sizeof(Id) + sizeof(Extra)) + marks_bytes(items);
  }
  __device__ Tile(Extent &where, char *shared, int items)
      : extent(where),
        ids(reinterpret_cast<Id *>(shared)),
        extras(reinterpret_cast<Extra *>(ids + items)),
        closes(reinterpret_cast<uint16_t *>(extras + items)),
        empties(reinterpret_cast<uint32_t *>(closes + items)) {}
  __device__ bool is_empty(int r) const { return empties[r / 32] >> r % 32 & 1; }
};

// The extent between a tile's two cuts; an empty one if they cannot be right.
__device__ inline Extent bound_tile(const Pass &pass, int64_t index) {
  const hk_csr &graph = pass.job.graph;
  const hk_range items = {index * pass.tile_items,
                          hk_min((index + 1) * pass.tile_items, hk_num_items(&graph))};
  const bool is_last = index + 1 == pass.num_tiles;
  const hk_range rows = {
      index == 0 ? 0 : hk_plan_word(pass.cuts, index * pass.cut_stride),
      is_last ? graph.num_rows : hk_plan_word(pass.cuts, (index + 1) * pass.cut_stride)};
  const bool fits = 0 <= rows.begin && rows.begin <= rows.end && rows.end <= graph.num_rows &&
                    rows.begin <= items.begin && items.end - rows.end <= graph.num_slots &&
                    rows.end - rows.begin <= items.end - items.begin;
  Extent extent = {};
  if (!fits) {
    hk_report_misfit(&pass.faults, &graph, &pass.job.plan);
    return extent;
  }
  hk_range slots = {items.begin - rows.begin, items.end - rows.end};
  if (rows.end == graph.num_rows)
    slots.end = hk_clamp(hk_num_edges(&graph), slots.begin, slots.end);
  extent.first_row = rows.begin;
  extent.first_slot = slots.begin;
  extent.num_rows = static_cast<int>(rows.end - rows.begin);
  extent.num_listed = extent.num_rows + (rows.end < graph.num_rows);
  extent.num_slots = static_cast<int>(slots.end - slots.begin);
  return extent;
}

// A thread stages a quad of slots a block's width apart, so that its loads overlap.
struct SlotQuad {
  int64_t tile_first_slot;
  int first, num_slots;

  __device__ int at(int k) const { return first + k * kThreads; }
  __device__ bool has(int k) const { return at(k) < num_slots; }
  __device__ int64_t slot(int k) const { return tile_first_slot + at(k); }
};

template <typename Word, typename Id>
__device__ void load_checked(const hk_faults &faults, const hk_ids &ids, const SlotQuad &quad,
                             Id (&checked)[kQuad]) {
  const Word *from = static_cast<const Word *>(ids.data) + quad.slot(0);
  Word words[kQuad];
#pragma unroll
  for (int k = 0; k < kQuad; k++) words[k] = quad.has(k) ? __ldcs(from + k * kThreads) : 0;
  int offender = -1;
#pragma unroll
  for (int k = kQuad - 1; k >= 0; k--) {
    const bool valid = hk_in_range(words[k], ids.bound);
    checked[k] = valid ? static_cast<Id>(words[k]) : kNoId<Id>;
    if (!valid && quad.has(k)) offender = k;
  }
  if (offender >= 0) hk_report(&faults, HK_RULE_ID_RANGE, ids.parameter, quad.slot(offender));
}

// The quad's ids, with kNoId for an offender. Without `ids`, a slot stands for itself.
template <typename Id>
__device__ void load_ids(const hk_faults &faults, const hk_ids &ids, const SlotQuad &quad,
                         Id (&checked)[kQuad]) {
  if (!ids.data) {
#pragma unroll
    for (int k = 0; k < kQuad; k++) checked[k] = static_cast<Id>(quad.slot(k));
  } else if (ids.wide) {
    load_checked<long long>(faults, ids, quad, checked);
  } else {
    load_checked<int32_t>(faults, ids, quad, checked);
  }
}

template <typename Word>
__device__ void load_weights(const hk_matrix &w, const SlotQuad &quad, const char *first_row,
                             const uint32_t (&rows)[kQuad], uint32_t (&bits)[kQuad]) {
#pragma unroll
  for (int k = 0; k < kQuad; k++) {
    const char *from = first_row + uint64_t{rows[k]} * static_cast<uint32_t>(w.row_bytes);
    const bool valid = quad.has(k) && rows[k] != kNoId<uint32_t>;
    bits[k] = valid ? __ldcs(reinterpret_cast<const Word *>(from)) : 0;
  }
}

template <typename Lane>
__device__ void stage_quad(const Pass &pass, const Tile<Lane> &tile, const SlotQuad &quad) {
  using Id = typename Lane::Id;
  constexpr bool kScales = std::is_same_v<typename Lane::Extra, float>;
  const hk_spmm_job &job = pass.job;
  const hk_csr &graph = job.graph;
  Id edges[kQuad], gathered[kQuad];
  uint32_t weights[kQuad] = {};
  // Weights by slot are found from the tile's first, so that 32 bits serve any number of slots.
  const bool by_slot = kScales && job.op == HK_MUL && !graph.edge_ids.data;
  load_ids(pass.faults, graph.edge_ids, by_slot ? SlotQuad{0, quad.first, quad.num_slots} : quad,
           edges);
  if constexpr (kScales) {
    const char *first_row = hk_row(&job.w, by_slot ? quad.tile_first_slot : 0);
    if (job.op == HK_MUL && job.w.type == HK_F32) {
      load_weights<uint32_t>(job.w, quad, first_row, edges, weights);
    } else if (job.op == HK_MUL) {
      load_weights<uint16_t>(job.w, quad, first_row, edges, weights);
    }
  }
  if (hk_reads_x(job.op)) load_ids(pass.faults, graph.indices, quad, gathered);
#pragma unroll
  for (int k = 0; k < kQuad; k++) {
    if (!quad.has(k)) break;
    const bool bad_edge = graph.edge_ids.data && edges[k] == kNoId<Id>;
    tile.ids[quad.at(k)] = hk_reads_x(job.op) && !bad_edge ? gathered[k] : edges[k];
    if constexpr (kScales) {
      tile.extras[quad.at(k)] = job.op == HK_MUL ? widen(Lane::weight_type(job), weights[k]) : 1.0f;
    } else {
      tile.extras[quad.at(k)] = edges[k];
    }
  }
}

// Marks where row `r` of the tile closes, and checks that it lies where the cuts say. True for an
// empty row that ends here.
template <typename Lane>
__device__ bool stage_row(const Pass &pass, const Tile<Lane> &tile, int r) {
  const hk_csr &graph = pass.job.graph;
  Extent &extent = tile.extent;
  const int64_t row = extent.first_row + r;
  const hk_range slots = hk_row_slots(&graph, row);
  if (!hk_check_row(&pass.faults, &graph, row, slots)) return false;
  const int64_t begin = slots.begin - extent.first_slot, end = slots.end - extent.first_slot;
  const int num_slots = extent.num_slots;
  const bool ends_here = r < extent.num_rows;
  if (ends_here ? end < 0 || end > num_slots : begin > num_slots || end < num_slots) {
    hk_report_misfit(&pass.faults, &graph, &pass.job.plan);
    return false;
  }
  if (begin == end) {
    if (ends_here) atomicOr(&tile.empties[r / 32], 1u << r % 32);
    return ends_here;
  }
  if (r == 0 && begin < 0 && end > 0) extent.continued = true;
  if (end > 0 && end <= num_slots) tile.closes[end - 1] = static_cast<uint16_t>(r + 1);
  if (end > num_slots && begin >= 0 && begin < num_slots) {
    extent.span_end = slots.end;
    extent.span_degree = end - begin;
  }
  return false;
}

// All threads of the block must call it. True if the tile has an empty row.
template <typename Lane>
__device__ bool stage_tile(const Pass &pass, int64_t index, const Tile<Lane> &tile) {
  const hk_ids &indptr = pass.job.graph.indptr;
  const Extent &extent = tile.extent;
  const int thread = threadIdx.x;
#pragma unroll 1
  for (int i = thread; i < tile.marks_bytes(pass.tile_items) / 16; i += kThreads) {
    reinterpret_cast<uint4 *>(tile.closes)[i] = {};
  }
  await_previous_kernel();
  admit_next_kernel();
  if (thread == 0) tile.extent = bound_tile(pass, index);
  __syncthreads();

  const int num_slots = extent.num_slots, num_listed = extent.num_listed;
  if (thread < num_listed) {  // so that the offsets travel while the ids do
    const int64_t offset = (extent.first_row + thread + 1) * hk_id_bytes(indptr.wide);
    asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const char *>(indptr.data) + offset));
  }
#pragma unroll 1
  for (int i = thread; i < num_slots; i += kQuad * kThreads)
    stage_quad(pass, tile, {extent.first_slot, i, num_slots});
  if (thread < (-num_slots & (kQuad - 1))) tile.ids[num_slots + thread] = kNoId<typename Lane::Id>;
  bool saw_empty = false;
#pragma unroll 1
  for (int r = thread; r < num_listed; r += kThreads) saw_empty |= stage_row(pass, tile, r);
  const bool has_empty_rows = __syncthreads_or(saw_empty);

  if (thread == 0 && blockIdx.y == 0 && pass.spans) {
    const int64_t row = extent.first_row + extent.num_rows;
    pass.spans[index] = {row, extent.span_degree, extent.span_end - 1 + row, 0};
  }
  return has_empty_rows;
}

}  // namespace hk::spmm

#endif
