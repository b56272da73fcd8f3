// Work that goes row by row. A row is given to some lanes of a warp, to a block or to the grid by
// its length, and the code for it is written once against these teams.
#ifndef HOPKIT_KERNELS_SAMPLE_TEAMS_CUH
#define HOPKIT_KERNELS_SAMPLE_TEAMS_CUH

#include "kernels/runtime/warp.cuh"
#include "kernels/sample/batch.cuh"

namespace hk::sample {

// CUDA 12.4's library has none.
template <typename To, typename From>
__device__ To bit_cast(const From &from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// ---- Reductions, whose identity is 0

struct Sum {
  __device__ static uint64_t of_two(uint64_t a, uint64_t b) { return a + b; }
  // In pieces of which 32 cannot overflow.
  __device__ static uint64_t of_warp(uint64_t value) {
    uint64_t sum = 0;
#pragma unroll
    for (int shift = 0; shift < 64; shift += 27) {
      const uint32_t piece = value >> shift & ((1 << 27) - 1);
      sum += uint64_t{warp_fold<Fold::kSum>(piece)} << shift;
    }
    return sum;
  }
};

struct Max {
  __device__ static uint64_t of_two(uint64_t a, uint64_t b) { return a > b ? a : b; }
  __device__ static uint64_t of_warp(uint64_t value) {
    const uint32_t own = value >> 32, high = warp_fold<Fold::kMax>(own);
    const uint32_t low = own == high ? static_cast<uint32_t>(value) : 0;
    return uint64_t{high} << 32 | warp_fold<Fold::kMax>(low);
  }
};

// ---- Teams. Every member must call reduce, and gets its result.

// 1, 2, 4, 8, 16 or 32 adjacent lanes.
struct LaneTeam {
  int width;

  __device__ int rank() const { return lane() & (width - 1); }
  __device__ int size() const { return width; }

  template <typename Op>
  __device__ uint64_t reduce(Op, uint64_t value) {
    if (width == 32) return Op::of_warp(value);
    const uint32_t members = ((1u << width) - 1) << (lane() - rank());
#pragma unroll 1
    for (int step = width / 2; step > 0; step /= 2) {
      value = Op::of_two(value, __shfl_xor_sync(members, value, step));
    }
    return value;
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

// A row's candidates by slot, or its kept edges by their place in the results.
struct TeamRow {
  int64_t index, first, length;
};

__device__ inline TeamRow candidates_of(const Batch &batch, int64_t i) {
  return {i, batch.first_slot(i), batch.starts[i + 1] - batch.starts[i] - 1};
}

__device__ inline TeamRow kept_edges_of(const Batch &batch, int64_t i) {
  const int64_t first = hk_id(&batch.offsets, i);
  return {i, first, hk_id(&batch.offsets, i + 1) - first};
}

// Hands out the rows. Every thread of the grid takes part in every call.
class Planner {
 public:
  __device__ explicit Planner(const Batch &batch)
      : wide_(batch.board), items_(warp_share(batch.num_items())) {
    first_row_ = items_.begin < items_.end ? row_from(batch, items_.begin) : batch.num_rows();
  }

  // Also a barrier.
  __device__ uint64_t grid_sum(uint64_t value) {
    wide_.is_grid = true;
    return wide_.reduce(Sum(), value);
  }

  // Calls work(team, row) for each row that is not empty. `kLoad` is one of the two above.
  template <auto kLoad, typename Work>
  __device__ void for_each_row(const Batch &batch, Work work) {
    for_each_short_row<kLoad>(batch, work);
    const Board &board = *batch.board;
    const int64_t num_huge = board.num_huge, num_long = board.num_long;
    // One loop for both, so that the work is compiled once.
    for (int64_t turn = 0;; turn++) {
      wide_.is_grid = turn < num_huge;
      const int64_t i = (turn - num_huge) * gridDim.x + blockIdx.x;
      if (!wide_.is_grid && i >= num_long) return;
      const TeamRow row = kLoad(batch, wide_.is_grid ? board.huge_rows[turn] : batch.long_rows[i]);
      if (row.length > kLongestShortRow) work(wide_, row);
    }
  }

 private:
  // A warp has the rows whose heads are in its stretch, and takes several in a turn. Narrow teams
  // share the cost of a turn among more rows, and wide ones finish sooner, so rows that would leave
  // half of the warp idle wait for the next width.
  template <auto kLoad, typename Work>
  __device__ void for_each_short_row(const Batch &batch, Work work) {
    for (int64_t first = first_row_;; first += 32) {
      const bool is_ours = batch.starts[first + lane()] < items_.end;
      const TeamRow own = is_ours ? kLoad(batch, first + lane()) : TeamRow{};
      int waiting = own.length <= kLongestShortRow ? own.length : 0;
      for (int shift = 0; shift <= 5;) {
        LaneTeam team = {1 << shift};
        const bool fits = waiting > 0 && waiting <= kCachedPerThread << shift;
        const uint32_t ready = __ballot_sync(kWholeWarp, fits);
        if (__popc(ready) <= 16 >> shift) {
          shift++;
          continue;
        }
        const int turn = lane() >> shift, owner = find_bit(ready, turn);
        const TeamRow row = {first + owner, __shfl_sync(kWholeWarp, own.first, owner),
                             __shfl_sync(kWholeWarp, waiting, owner)};
        if (fits && count_through(ready, lane()) <= 32 >> shift) waiting = 0;
        if (turn < __popc(ready)) work(team, row);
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

// 8 bytes for each candidate of a row, for several passes. load(candidates) gives a flight of them.
// Each member caches its first ones in shared memory, and loads the rest again. Only the newest
// such object may be used.
template <typename Team, typename Load>
class RowValues {
 public:
  using Value = typename std::invoke_result_t<Load, Candidates>::value_type;

  __device__ RowValues(const Batch &batch, const Team &team, const TeamRow &row, Load load)
      : indices_(batch.job.graph.indices),
        load_(load),
        stride_(team.size()),
        row_(row.index),
        first_(row.first + team.rank()),
        end_(row.first + row.length) {
    stream(first_, cached_end(), one_at_a_time([&](int64_t, Value value) {
             thread_cache()[num_cached_++ * kBlockThreads] = bit_cast<uint64_t>(value);
           }));
  }

  // Calls visit(slot, value) for this member's candidates.
  template <typename Visit>
  __device__ void each(Visit visit) const {
#pragma unroll 2
    for (int i = 0; i < num_cached_; i++) visit(first_ + i * stride_, cached(i));
    if constexpr (kMayOverflow) stream(cached_end(), end_, one_at_a_time(visit));
  }

  // The same with visit(slots, values), for a visitor that loads. A slot of -1 stands for none.
  template <typename Visit>
  __device__ void each_flight(Visit visit) const {
#pragma unroll 1
    for (int first = 0; first < num_cached_; first += kInFlight) {
      Flight<Value> values;
      HK_IN_FLIGHT(i) values[i] = cached(first + i);
      visit(slots_from(first_ + first * stride_, end_), values);
    }
    if constexpr (kMayOverflow) stream(cached_end(), end_, visit);
  }

 private:
  static constexpr bool kMayOverflow = std::is_same_v<Team, WideTeam>;
  static_assert(kCachedPerThread % kInFlight == 0);

  template <typename Visit>
  __device__ static auto one_at_a_time(Visit visit) {
    return [visit](const Flight<int64_t> &slots, const Flight<Value> &values) {
      HK_IN_FLIGHT(i) {
        if (slots[i] >= 0) visit(slots[i], values[i]);
      }
    };
  }

  __device__ static Value cached(int i) {
    return bit_cast<Value>(thread_cache()[i * kBlockThreads]);
  }

  __device__ int64_t cached_end() const {
    return hk_min(first_ + kCachedPerThread * stride_, end_);
  }

  __device__ Flight<int64_t> slots_from(int64_t begin, int64_t end) const {
    Flight<int64_t> slots;
    HK_IN_FLIGHT(i) slots[i] = begin + i * stride_ < end ? begin + i * stride_ : -1;
    return slots;
  }

  template <typename Visit>
  __device__ void stream(int64_t begin, int64_t end, Visit visit) const {
#pragma unroll 1
    for (; begin < end; begin += kInFlight * stride_) {
      Candidates own = {{}, slots_from(begin, end)};
      HK_IN_FLIGHT(i) own.rows[i] = row_;
      own.sources = load_ids(indices_, own.slots);
      visit(own.slots, load_(own));
    }
  }

  const hk_ids &indices_;
  Load load_;
  int stride_, num_cached_ = 0;
  int64_t row_, first_, end_;
};

}  // namespace hk::sample

#endif
