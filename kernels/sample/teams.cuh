// Work that goes row by row. A row is given to a thread, a warp, a block or the grid by its length,
// and the code for it is written once against these four teams.
#ifndef HOPKIT_KERNELS_SAMPLE_TEAMS_CUH
#define HOPKIT_KERNELS_SAMPLE_TEAMS_CUH

#include <cuda/std/bit>

#include "kernels/sample/batch.cuh"

namespace hk {

// ---- Reductions, whose identity is 0

struct Sum {
  __device__ static uint64_t of_two(uint64_t a, uint64_t b) { return a + b; }
  // In pieces of which 32 cannot overflow.
  __device__ static uint64_t of_warp(uint64_t value) {
    uint64_t sum = 0;
#pragma unroll
    for (int shift = 0; shift < 64; shift += 27) {
      const uint32_t piece = value >> shift & ((1 << 27) - 1);
      sum += uint64_t{__reduce_add_sync(kWholeWarp, piece)} << shift;
    }
    return sum;
  }
};

struct Max {
  __device__ static uint64_t of_two(uint64_t a, uint64_t b) { return a > b ? a : b; }
  __device__ static uint64_t of_warp(uint64_t value) {
    const uint32_t own = value >> 32, high = __reduce_max_sync(kWholeWarp, own);
    const uint32_t low = own == high ? static_cast<uint32_t>(value) : 0;
    return uint64_t{high} << 32 | __reduce_max_sync(kWholeWarp, low);
  }
};

// ---- Teams. Every member must call reduce, and gets its result.

struct ThreadTeam {
  __device__ int rank() const { return 0; }
  __device__ int size() const { return 1; }
  template <typename Op>
  __device__ uint64_t reduce(Op, uint64_t value) {
    return value;
  }
};

struct WarpTeam {
  __device__ int rank() const { return lane(); }
  __device__ int size() const { return 32; }
  template <typename Op>
  __device__ uint64_t reduce(Op, uint64_t value) {
    return Op::of_warp(value);
  }
};

__device__ inline uint64_t *warp_partials(int parity) {
  __shared__ uint64_t partials[2][kBlockWarps];
  return partials[parity];
}

// A block, or the whole grid. A kernel has one, because successive reductions alternate between two
// buffers to get by with one barrier each.
class WideTeam {
 public:
  __device__ explicit WideTeam(Board *board) : board_(board) {}
  bool is_grid = false;

  __device__ int rank() const { return threadIdx.x + (is_grid ? blockIdx.x * kBlockThreads : 0); }
  __device__ int size() const { return kBlockThreads * (is_grid ? gridDim.x : 1); }

  template <typename Op>
  __device__ uint64_t reduce(Op, uint64_t value) {
    value = of_block<Op>(value);
    if (!is_grid) return value;
    uint64_t *partials = board_->partials[grid_parity_ ^= 1];
    if (threadIdx.x == 0) partials[blockIdx.x] = value;
    meet();
    value = 0;
    for (int i = threadIdx.x; i < gridDim.x; i += kBlockThreads) {
      value = Op::of_two(value, partials[i]);
    }
    return of_block<Op>(value);
  }

 private:
  template <typename Op>
  __device__ uint64_t of_block(uint64_t value) {
    uint64_t *partials = warp_partials(block_parity_ ^= 1);
    value = Op::of_warp(value);
    if (lane() == 0) partials[threadIdx.x / 32] = value;
    __syncthreads();
    return Op::of_warp(lane() < kBlockWarps ? partials[lane()] : 0);
  }

  Board *board_;
  int block_parity_ = 0, grid_parity_ = 0;
};

// ---- Rows

struct TeamRow {
  int64_t index, first_slot, degree;
};

// Hands out the rows. Every thread of the grid takes part in every call.
class Planner {
 public:
  __device__ explicit Planner(const Batch &batch)
      : wide_(batch.board), items_(hk_split(batch.num_items(), num_warps(), warp_index())) {
    first_row_ = items_.begin < items_.end ? row_from(batch, items_.begin) : batch.num_rows();
  }

  // Also a barrier.
  __device__ uint64_t grid_sum(uint64_t value) {
    wide_.is_grid = true;
    return wide_.reduce(Sum(), value);
  }

  // Calls work(team, row) for each row that has candidates.
  template <typename Work>
  __device__ void for_each_row(const Batch &batch, Work work) {
    for_each_short_row(batch, work);
    const Board &board = *batch.board;
    const int64_t num_huge = board.num_huge, num_long = board.num_long;
    // One loop for both, so that the work is compiled once.
    for (int64_t turn = 0;; turn++) {
      wide_.is_grid = turn < num_huge;
      const int64_t i = (turn - num_huge) * gridDim.x + blockIdx.x;
      if (!wide_.is_grid && i >= num_long) return;
      work(wide_, load_row(batch, wide_.is_grid ? board.huge_rows[turn] : batch.long_rows[i]));
    }
  }

 private:
  __device__ static TeamRow load_row(const Batch &batch, int64_t i) {
    const int64_t first_item = batch.starts[i] + 1;
    return {i, first_item + batch.rows[i].shift, batch.starts[i + 1] - first_item};
  }

  // A warp has the rows whose heads are in its stretch.
  template <typename Work>
  __device__ void for_each_short_row(const Batch &batch, Work work) {
    for (int64_t first = first_row_;; first += 32) {
      const bool is_ours = batch.starts[first + lane()] < items_.end;
      const TeamRow own = is_ours ? load_row(batch, first + lane()) : TeamRow{};
      ThreadTeam thread;
      if (own.degree > 0 && own.degree <= kCachedPerThread) work(thread, own);
      WarpTeam warp;
      const bool wants_warp = own.degree > kCachedPerThread && own.degree <= kLongestShortRow;
      for (uint32_t rest = __ballot_sync(kWholeWarp, wants_warp); rest; rest &= rest - 1) {
        const int owner = __ffs(rest) - 1;
        work(warp, TeamRow{first + owner, __shfl_sync(kWholeWarp, own.first_slot, owner),
                           __shfl_sync(kWholeWarp, static_cast<int>(own.degree), owner)});
      }
      if (!__all_sync(kWholeWarp, is_ours)) return;
    }
  }

  WideTeam wide_;
  hk_range items_;
  int64_t first_row_;
};

// This thread's part of the cache; its entries are kBlockThreads apart.
__device__ inline uint64_t *thread_cache() {
  __shared__ uint64_t cache[kCachedPerThread * kBlockThreads];
  return cache + threadIdx.x;
}

// 8 bytes for each candidate of a row, from load(slot, source), for several passes. Each member
// caches its first ones in shared memory, and loads the rest again. Only one may be in use.
template <typename Team, typename Load>
class RowValues {
 public:
  using Value = std::invoke_result_t<Load, int64_t, int64_t>;

  __device__ RowValues(const Batch &batch, const Team &team, const TeamRow &row, Load load)
      : indices_(batch.job.graph.indices),
        load_(load),
        stride_(team.size()),
        first_(row.first_slot + team.rank()),
        end_(row.first_slot + row.degree) {
    stream(first_, cached_end(), [&](int64_t, Value value) {
      thread_cache()[num_cached_++ * kBlockThreads] = cuda::std::bit_cast<uint64_t>(value);
    });
  }

  // Calls visit(slot, value) for this member's candidates.
  template <typename Visit>
  __device__ void each(Visit visit) const {
#pragma unroll 2
    for (int i = 0; i < num_cached_; i++) {
      visit(first_ + i * stride_, cuda::std::bit_cast<Value>(thread_cache()[i * kBlockThreads]));
    }
    if constexpr (std::is_same_v<Team, WideTeam>) stream(cached_end(), end_, visit);
  }

 private:
  __device__ int64_t cached_end() const {
    return hk_min(first_ + kCachedPerThread * stride_, end_);
  }

  template <typename Visit>
  __device__ void stream(int64_t begin, int64_t end, Visit visit) const {
#pragma unroll 1
    for (; begin < end; begin += kInFlight * stride_) {
      int64_t slots[kInFlight], sources[kInFlight];
      Value values[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; i++) {
        slots[i] = begin + i * stride_ < end ? begin + i * stride_ : -1;
      }
      load_sources(indices_, slots, sources);
#pragma unroll
      for (int i = 0; i < kInFlight; i++) values[i] = load_(slots[i], sources[i]);
#pragma unroll
      for (int i = 0; i < kInFlight; i++) {
        if (slots[i] >= 0) visit(slots[i], values[i]);
      }
    }
  }

  const hk_ids &indices_;
  Load load_;  // is also called with a slot and a source of -1
  int stride_, num_cached_ = 0;
  int64_t first_, end_;
};

}  // namespace hk

#endif
