// The two CUDA kernels of g-SpMM by tiles.
//
// reduce_tiles: the block's threads form *groups* of lanes, and each group walks an equal piece of
// the tile's slots with several loads in flight, straight across the ends of rows. Rows that lie
// within a piece go to the output at once. A piece's first row may have begun earlier, so it goes
// to shared memory, and the group in which a row begins then adds the later pieces in order.
//
// join_spans does the same, one level up, for the rows that cross tiles. Nothing is atomic.
#ifndef HOPKIT_KERNELS_SPMM_REDUCE_CUH
#define HOPKIT_KERNELS_SPMM_REDUCE_CUH

#include "kernels/spmm/tile.cuh"

namespace hk::spmm {

// One thread's share of a block's work.
template <typename Lane, bool kExtremum>
struct Reducer {
  using Real = typename Lane::Real;
  using Id = typename Lane::Id;
  static constexpr int kWidth = Lane::kWidth;
  using Sum = Accumulator<Real, kWidth, kExtremum>;

  const Pass &pass;
  const Tile<Lane> &tile;
  const Lane lane;
  Sum *heads;           // [thread] the first row of each group's piece
  uint16_t *head_ends;  // [thread] the slot after that row's last, or 0 if it is not closed

  template <typename Arg>
  __device__ void store_args(const hk_arg_matrix &args, int64_t row,
                             const Arg (&ids)[kWidth]) const {
    if constexpr (Lane::kPacked) {
#pragma unroll
      for (int k = 0; k < kWidth; k += kQuad) store_packed_args(args, row, lane.first + k, ids + k);
    } else {
#pragma unroll
      for (int k = 0; k < kWidth; k++) {
        if (lane.has(k)) hk_set_arg(&args, row, lane.column(k), ids[k]);
      }
    }
  }

  __device__ void store_row(Sum sum, int r, int degree) const {
    const hk_spmm_job &job = pass.job;
    if constexpr (kExtremum) {
      const int64_t row = tile.extent.first_row + r;
#pragma unroll
      for (int k = 0; k < kWidth; k++) sum.values[k] *= hk_message_sign(&job);
      if (job.arg_u.data) {
        std::make_signed_t<Id> sources[kWidth];
#pragma unroll
        for (int k = 0; k < kWidth; k++) sources[k] = tile.ids[sum.slots[k]];
        store_args(job.arg_u, row, sources);
      }
      if (job.arg_e.data) {
        int64_t edges[kWidth];
#pragma unroll
        for (int k = 0; k < kWidth; k++)
          edges[k] = hk_edge_id(&job.graph.edge_ids, tile.extent.first_slot + sum.slots[k]);
        store_args(job.arg_e, row, edges);
      }
    } else if (job.reduce == HK_MEAN) {
#pragma unroll
      for (int k = 0; k < kWidth; k++) sum.values[k] /= static_cast<Real>(degree);
    }
    lane.store(job, r, sum.values);
  }

  __device__ void store_empty_rows(int group, int num_groups) const {
    const hk_spmm_job &job = pass.job;
    Real values[kWidth];
    int nobody[kWidth];
#pragma unroll
    for (int k = 0; k < kWidth; k++) values[k] = job.empty_value, nobody[k] = -1;
    for (int r = group; r < tile.extent.num_rows; r += num_groups) {
      if (!tile.is_empty(r)) continue;
      const int64_t row = tile.extent.first_row + r;
      lane.store(job, r, values);
      if (kExtremum && job.arg_u.data) store_args(job.arg_u, row, nobody);
      if (kExtremum && job.arg_e.data) store_args(job.arg_e, row, nobody);
    }
  }

  // `r` is the row's number in the tile, and so the items that precede it besides slots.
  __device__ void store_partial(const Sum &sum, Side side, int r) const {
#pragma unroll
    for (int k = 0; k < kWidth; k++) {
      const int64_t at = pass.partial_at(blockIdx.x, side, lane.column(k));
      reinterpret_cast<Real *>(pass.partial_values)[at] = sum.values[k];
      if constexpr (kExtremum) pass.partial_items[at] = static_cast<uint16_t>(sum.slots[k] + r);
    }
  }

  __device__ void add(Sum &sum, const typename Lane::Loaded &loaded, typename Lane::Extra extra,
                      int slot) const {
#pragma unroll
    for (int k = 0; k < kWidth; k++)
      sum.add(k, lane.template factors<kExtremum>(pass.job, loaded, extra, k), slot);
  }

  // Reduces the slots [begin, end). Returns the slot at which the row left in `sum` begins, or -1
  // if the piece closed no row.
  __device__ int walk(int begin, int end, Sum &sum) const {
    int row_begin = -1;
    sum.start(begin);
    for (int first = begin; first < end; first += kQuad) {
      const Quad<Id> ids = quad_at(tile.ids, first);
      const Quad<typename Lane::Extra> extras = quad_at(tile.extras, first);
      typename Lane::Loaded loaded[kQuad];
#pragma unroll
      for (int j = 0; j < kQuad; j++) {
        if (ids.at[j] != kNoId<Id>) loaded[j] = lane.load(pass.job, ids.at[j], extras.at[j]);
      }
      const Quad<uint16_t> closes = quad_at(tile.closes, first);
#pragma unroll
      for (int j = 0; j < kQuad; j++) {
        const int slot = first + j;
        if (ids.at[j] != kNoId<Id>) add(sum, loaded[j], extras.at[j], slot);
        if (closes.at[j] == 0) continue;
        if (row_begin >= 0) {
          store_row(sum, closes.at[j] - 1, slot + 1 - row_begin);
        } else {
          store_head(sum, slot + 1);
        }
        row_begin = slot + 1;
        sum.start(row_begin);
      }
    }
    if (row_begin < 0) store_head(sum, 0);
    return row_begin;
  }

  __device__ void store_head(const Sum &sum, int end) const {
    heads[threadIdx.x] = sum;
    head_ends[threadIdx.x] = static_cast<uint16_t>(end);
  }

  // Extends each head that is still open over the later groups of its warp, so that completing a
  // row takes a step per warp and not per group.
  __device__ void extend_heads() const {
    Sum head = heads[threadIdx.x];
    int end = head_ends[threadIdx.x];
#pragma unroll 1
    for (int distance = 1 << pass.log2_lanes; distance < 32; distance *= 2) {
      const Sum later = head.from_lane_above(distance);
      const int later_end = __shfl_down_sync(kWholeWarp, end, distance);
      if (end != 0 || threadIdx.x % 32 + distance >= 32) continue;
      head.merge(later);
      end = later_end;
    }
    store_head(head, end);
  }

  // Completes the row that begins at `row_begin` with the heads from that of `thread` on.
  __device__ void complete(Sum sum, int row_begin, int thread, bool continued) const {
    const int lane_index = threadIdx.x & ((1 << pass.log2_lanes) - 1);
    int row_end = 0;
#pragma unroll 1
    for (; thread < kThreads && row_end == 0; thread = (thread | 31) + 1 + lane_index) {
      sum.merge(heads[thread]);
      row_end = head_ends[thread];
    }
    if (row_end != 0 && !continued) {
      store_row(sum, tile.closes[row_end - 1] - 1, row_end - row_begin);
    } else if (continued || (row_begin < tile.extent.num_slots && pass.spans)) {
      store_partial(sum, continued ? kHead : kTail, continued ? 0 : tile.extent.num_rows);
    }
  }
};

// A grid of tiles by slabs. With a plan, or with no tiles, it has one more column of blocks, the
// first of which checks what belongs to no tile.
template <typename Lane, bool kExtremum>
__global__ void HK_RESIDENT(kThreads, Lane::resident_blocks(kExtremum))
    reduce_tiles(const __grid_constant__ Pass pass) {
  using Work = Reducer<Lane, kExtremum>;
  extern __shared__ __align__(16) char shared[];
  __shared__ typename Work::Sum heads[kThreads];
  __shared__ uint16_t head_ends[kThreads];
  const hk_spmm_job &job = pass.job;
  if (blockIdx.x == pass.num_tiles) {
    if (blockIdx.y > 0 || threadIdx.x >= 32) return;
    const uint64_t sum = job.plan.bytes ? fingerprint(job.graph) : 0;
    if (threadIdx.x == 0) hk_check_offset(&pass.faults, &job.graph, 0);
    if (threadIdx.x == 0 && job.plan.bytes)
      hk_check_stamp(&pass.faults, &job.graph, &job.plan, sum);
    return;
  }
  __shared__ Extent extent;
  const Tile<Lane> tile(extent, shared, pass.tile_items);
  const bool has_empty_rows = stage_tile(pass, blockIdx.x, tile);

  const int num_lanes = 1 << pass.log2_lanes, group = threadIdx.x >> pass.log2_lanes;
  const int32_t slab_begin = pass.first_column + blockIdx.y * num_lanes * Lane::kWidth;
  const Work work = {pass, tile,
                     Lane(job, {extent.first_row, slab_begin,
                                static_cast<int>(threadIdx.x) & (num_lanes - 1), num_lanes}),
                     heads, head_ends};
  // An odd number of quads spreads the groups of a warp over the banks of shared memory.
  const int num_slots = extent.num_slots;
  const int even_share =
      ((num_slots << pass.log2_lanes) + kThreads * kQuad - 1) / (kThreads * kQuad);
  const int piece = kQuad * (num_lanes < 8 ? even_share | 1 : even_share);
  const bool has_columns = work.lane.has(0);

  typename Work::Sum sum;
  if (group == 0 && pass.spans) {
    // Whatever broken offsets make of the spans, joining them reads nothing that was not written.
    sum.start(0);
    work.store_partial(sum, kHead, 0);
    work.store_partial(sum, kTail, 0);
  }
  const int row_begin =
      work.walk(group * piece, has_columns ? min((group + 1) * piece, num_slots) : 0, sum);
  if (has_columns && has_empty_rows) work.store_empty_rows(group, kThreads >> pass.log2_lanes);
  if (num_lanes < 32) work.extend_heads();
  __syncthreads();
  if (row_begin >= 0) work.complete(sum, row_begin, threadIdx.x + num_lanes, false);
  if (has_columns && group == 0) {
    sum.start(0);
    work.complete(sum, 0, threadIdx.x, extent.continued && pass.spans);
  }
}

// A thread for each tile and each 16 bytes of its partial results.
template <typename Real, bool kExtremum>
__global__ void join_spans(const __grid_constant__ Pass pass) {
  constexpr int kWidth = kLaneBytes / sizeof(Real);
  constexpr int kInFlight = 8;
  using Values = Accumulator<Real, kWidth, false>;
  using Sum = Accumulator<Real, kWidth, kExtremum>;
  const hk_spmm_job &job = pass.job;
  const int64_t thread = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const int threads_per_tile = pass.num_columns / kWidth;
  const int64_t tile = thread / threads_per_tile;
  const int32_t first =
      pass.first_column + static_cast<int32_t>(thread - tile * threads_per_tile) * kWidth;
  await_previous_kernel();
  if (tile >= pass.num_tiles || first >= job.out.width) return;
  const Span span = pass.spans[tile];
  if (span.degree == 0) return;
  const int64_t last_tile = span.last_item / pass.tile_items;

  // Here a Sum's slots count tiles from the span's first; the items are looked up at the end.
  const auto partial = [&](int64_t from, Side side) {
    const Real *values =
        reinterpret_cast<const Real *>(pass.partial_values) + pass.partial_at(from, side, first);
    const Values loaded = *reinterpret_cast<const Values *>(values);
    Sum sum;
    sum.start(static_cast<int>(from - tile));
#pragma unroll
    for (int k = 0; k < kWidth; k++) sum.values[k] = loaded.values[k];
    return sum;
  };
  Sum sum = partial(tile, kTail);
  for (int64_t next = tile + 1; next <= last_tile; next += kInFlight) {
    Sum heads[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; i++) {
      if (next + i <= last_tile) heads[i] = partial(next + i, kHead);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; i++) {
      if (next + i <= last_tile) sum.merge(heads[i]);
    }
  }
#pragma unroll
  for (int k = 0; k < kWidth; k++) {
    if (first + k >= job.out.width) break;
    Real value = sum.values[k];
    if constexpr (kExtremum) {
      const int64_t from = tile + sum.slots[k];
      const int item =
          pass.partial_items[pass.partial_at(from, from == tile ? kTail : kHead, first + k)];
      hk_set_winner(&job, span.row, first + k, from * pass.tile_items + item - span.row);
      value *= hk_message_sign(&job);
    } else if (job.reduce == HK_MEAN) {
      value /= static_cast<Real>(span.degree);
    }
    store_one(job.out.type, hk_row(&job.out, span.row), first + k, value);
  }
}

}  // namespace hk::spmm

#endif
