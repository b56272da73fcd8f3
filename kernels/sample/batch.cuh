// A batch on CUDA: its items (math.h), and how a warp walks a stretch of them.
//
// The number of items is known only on the device, so the grid has a fixed size, and each warp
// works out its own stretch.
#ifndef HOPKIT_KERNELS_SAMPLE_BATCH_CUH
#define HOPKIT_KERNELS_SAMPLE_BATCH_CUH

#include <cuda/std/array>

#include "kernels/runtime/together.cuh"
#include "kernels/runtime/warp.cuh"
#include "kernels/sample/math.h"

namespace hk::sample {

// Loads that a thread has in flight. Measured on an H100, like the other constants of this family.
constexpr int kInFlight = 4;

// Rows are long if a warp's cache cannot hold them, and huge if they would keep one block busy for
// longer than the rest of the batch keeps the grid.
constexpr int kCachedPerThread = 16;
constexpr int64_t kLongestShortRow = 32 * kCachedPerThread, kLeastHugeRow = 1 << 15;
constexpr int kMostHugeRows = 64;

// After the last row come a head that ends it, and enough unreachable ones for a warp to read.
constexpr int kExtraStarts = 33;

struct alignas(16) Row {
  int64_t shift;  // from an item to its slot
  // What a candidate must meet: a word limit, the bits of a scale, or the score of the cut.
  // Under HK_BY_PICKS, the degree.
  uint64_t bar;
};

// 32 items.
struct alignas(16) Word {
  uint32_t kept, heads;
  int64_t row;  // of the item before them
};

struct alignas(8) Vertex {
  float rarity;
  uint32_t bid;  // the bits of a float
};

struct Board {
  int64_t block_items[kMostBlocks], block_kept[kMostBlocks];
  uint64_t partials[2][kMostBlocks];
  unsigned long long num_long, num_huge;
  int64_t huge_rows[kMostHugeRows];
};

struct Batch {
  hk_sample_job job;
  hk_faults faults;
  Board *board;
  int64_t *starts;     // [rows + kExtraStarts] the item of each row's head
  Row *rows;           // [rows + 1]
  int64_t *warp_kept;  // [warps]
  // What the count found, for the writer. If a batch has more words, the writer tests again.
  Word *words;
  int64_t most_words;
  uint32_t *table, *sieve;  // for sieve.cuh; may be absent

  // Only for the modes that go row by row.
  int64_t *long_rows;
  int64_t *last_ties;  // [rows] the last slot that may equal the cut
  double *heaviest, *slacks;
  Vertex *vertices;  // [columns], of which only the batch's sources are initialised
  hk_ids offsets;    // [rows + 1] of each row's kept edges; may be absent

  __device__ int64_t num_rows() const { return job.targets.count; }
  __device__ int64_t num_items() const { return starts[num_rows()]; }
  __device__ int64_t first_slot(int64_t row) const { return starts[row] + 1 + rows[row].shift; }
};

__device__ inline int warp_index() { return blockIdx.x * kBlockWarps + threadIdx.x / 32; }

// This warp's part of [0, count). Where there is too little for all, every block still gets some.
__device__ inline hk_range warp_share(int64_t count) {
  const hk_range block = hk_split(count, gridDim.x, blockIdx.x);
  const hk_range warp = hk_split(block.end - block.begin, kBlockWarps, threadIdx.x / 32);
  return {block.begin + warp.begin, block.begin + warp.end};
}

// How many of `mask`'s bits are at or below `bit`.
__device__ inline int count_through(uint32_t mask, int bit) { return __popc(mask << (31 - bit)); }

// The position of the n-th set bit, counting from 0.
__device__ inline int find_bit(uint32_t mask, int n) {
  int bit = 0;
#pragma unroll
  for (int step = 16; step > 0; step /= 2) {
    if (count_through(mask, bit + step - 1) <= n) bit += step;
  }
  return bit;
}

__device__ inline uint64_t first_bar(const hk_sample_job &job, int64_t degree) {
  if (job.keep == HK_BY_CHANCE) return hk_word_limit(job.fanout, degree);
  return job.keep == HK_BY_PICKS ? degree : HK_NO_SCORE;  // the cut of a row that keeps all
}

// Fills starts, rows, and the lists of long and huge rows, and ends in a barrier.
__device__ inline void lay_out_items(const Batch &batch) {
  const hk_sample_job &job = batch.job;
  Board &board = *batch.board;
  const int64_t num_rows = batch.num_rows();
  if (blockIdx.x == 0 && threadIdx.x == 0) board.num_long = board.num_huge = 0;
  begin_scan(num_rows, board.block_items, [&](int64_t i) {
    const hk_range slots = hk_target_slots(&batch.faults, &job, i);
    batch.rows[i] = {slots.begin, static_cast<uint64_t>(slots.end - slots.begin)};
    return hk_row_items(&job, slots.end - slots.begin);
  });
  meet();
  const bool ends = blockIdx.x == gridDim.x - 1;
  const int64_t num_items =
      ends || batch.long_rows ? sum_of_first(board.block_items, gridDim.x) : 0;
  if (ends && threadIdx.x < kExtraStarts) {
    batch.starts[num_rows + threadIdx.x] = threadIdx.x == 0 ? num_items : INT64_MAX;
    if (threadIdx.x == 0) batch.rows[num_rows] = {};
  }
  finish_scan(
      num_rows, board.block_items, [&](int64_t i) { return hk_row_items(&job, batch.rows[i].bar); },
      [&](int64_t i, int64_t, int64_t start) {
        const int64_t degree = batch.rows[i].bar;
        batch.starts[i] = start;
        batch.rows[i] = {batch.rows[i].shift - start - 1, first_bar(job, degree)};
        if (!batch.long_rows || degree <= kLongestShortRow) return;
        if (degree > hk_max(kLeastHugeRow, num_items / kMostHugeRows)) {
          board.huge_rows[atomicAdd(&board.num_huge, 1)] = i;
        } else {
          batch.long_rows[atomicAdd(&board.num_long, 1)] = i;
        }
      });
  meet();
}

// The first row whose head is not before `item`, or the number of rows. A whole warp asks.
__device__ inline int64_t row_from(const Batch &batch, int64_t item) {
  int64_t first = 0;
  for (int64_t count = batch.num_rows(); count > 0;) {
    const int64_t stride = (count + 31) >> 5, last = (lane() + 1) * stride - 1;
    const bool before = last < count && batch.starts[first + last] < item;
    const int64_t skipped = __popc(__ballot_sync(kWholeWarp, before)) * stride;
    first += skipped;
    count = hk_min(count - skipped, stride - 1);
  }
  return first;
}

// A warp takes kInFlight words in a step. The last head counts.
constexpr int kStepItems = 32 * kInFlight;

__device__ inline int64_t num_steps(const Batch &batch) {
  return batch.num_items() / kStepItems + 1;
}

__device__ inline hk_range warp_words(const Batch &batch) {
  const hk_range steps = warp_share(num_steps(batch));
  return {steps.begin * kInFlight, steps.end * kInFlight};
}

// What a thread has in flight.
template <typename T>
using Flight = cuda::std::array<T, kInFlight>;

#define HK_IN_FLIGHT(i) _Pragma("unroll") for (int i = 0; i < hk::sample::kInFlight; i++)

// Loads without waiting in between, which hk_id's branch on the width would prevent. A position of
// -1 gives -1.
__device__ inline Flight<int64_t> load_ids(const hk_ids &ids, const Flight<int64_t> &positions) {
  const auto load = [&](const auto *data) {
    Flight<std::decay_t<decltype(*data)>> loaded;
    Flight<int64_t> widened;
    HK_IN_FLIGHT(i) loaded[i] = positions[i] >= 0 ? __ldg(data + positions[i]) : -1;
    HK_IN_FLIGHT(i) widened[i] = loaded[i];
    return widened;
  };
  return ids.wide ? load(static_cast<const int64_t *>(ids.data))
                  : load(static_cast<const int32_t *>(ids.data));
}

// A slot of -1 stands for no candidate. Its source is then -1 too, and its row is still valid.
struct Candidates {
  Flight<int64_t> rows, slots, sources;
};

// Takes a warp through its items, a step at a time.
class Cursor {
 public:
  Cursor() = default;
  __device__ Cursor(const Batch &batch, int64_t word)
      : item_(word * 32), row_(row_from(batch, item_) - 1) {}

  // Gives each lane its candidates and their bars, and calls note(i, heads, row) for each word.
  template <typename Note>
  __device__ Candidates step(const Batch &batch, Flight<uint64_t> &bars, Note note) {
    Candidates own;
    if (gap_ >= kStepItems) {
      const Row row = batch.rows[row_];
      HK_IN_FLIGHT(i) {
        note(i, 0, row_);
        own.rows[i] = row_;
        own.slots[i] = item_ + row.shift + lane() + 32 * i;
        __builtin_assume(own.slots[i] >= 0);
        bars[i] = row.bar;
      }
      // Here and not below, so that the loads share an address and need no predicate.
      own.sources = load_ids(batch.job.graph.indices, own.slots);
    } else {
      const Flight<uint32_t> heads = find_heads(batch);
      HK_IN_FLIGHT(i) {
        note(i, heads[i], row_);
        own.rows[i] = row_ + count_through(heads[i], lane());
        const Row row = batch.rows[own.rows[i]];
        const bool is_candidate = !(heads[i] >> lane() & 1) && own.rows[i] < batch.num_rows();
        own.slots[i] = is_candidate ? item_ + row.shift + lane() + 32 * i : -1;
        bars[i] = row.bar;
        row_ += __popc(heads[i]);
      }
      own.sources = load_ids(batch.job.graph.indices, own.slots);
    }
    item_ += kStepItems;
    gap_ -= kStepItems;
    return own;
  }

 private:
  // Also moves gap_ to the first head after the step.
  __device__ Flight<uint32_t> find_heads(const Batch &batch) {
    Flight<uint32_t> heads = {};
    int count = 32;
    for (const int64_t *starts = batch.starts + row_ + 1; count == 32; starts += 32) {
      const uint32_t gap = hk_min(starts[lane()] - item_, INT32_MAX);
      HK_IN_FLIGHT(i) heads[i] |= gap / 32 == i ? 1u << gap % 32 : 0;
      count = __popc(__ballot_sync(kWholeWarp, gap < kStepItems));
      gap_ = __shfl_sync(kWholeWarp, gap, count);
    }
    HK_IN_FLIGHT(i) heads[i] = warp_fold<Fold::kOr>(heads[i]);
    return heads;
  }

  int64_t item_ = 0, row_ = 0;  // the next item, and the row of the one before it
  int gap_ = 0;                 // no head is among this many items from item_ on
};

// Calls visit(sources) for all the candidates. The sources are unchecked.
template <typename Visit>
__device__ void for_all_sources(const Batch &batch, Visit visit) {
  const hk_range words = warp_words(batch);
  if (words.begin == words.end) return;
  Cursor cursor(batch, words.begin);
  for (int64_t word = words.begin; word < words.end; word += kInFlight) {
    Flight<uint64_t> bars;
    visit(cursor.step(batch, bars, [](int, uint32_t, int64_t) {}).sources);
  }
}

}  // namespace hk::sample

#endif
