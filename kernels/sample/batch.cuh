// A batch on CUDA: its items (math.h), and how a warp walks a stretch of them.
//
// The number of items is known only on the device, so the grid has a fixed size, and each warp
// works out its own stretch.
#ifndef HOPKIT_KERNELS_SAMPLE_BATCH_CUH
#define HOPKIT_KERNELS_SAMPLE_BATCH_CUH

#include "kernels/runtime/together.cuh"
#include "kernels/sample/math.h"

namespace hk {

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

  // Only for the modes that go row by row.
  int64_t *long_rows;
  int64_t *last_ties;  // [rows] the last slot that may equal the cut
  double *heaviest, *slacks;
  Vertex *vertices;  // [columns], of which only the batch's sources are initialised
  hk_ids offsets;    // [rows + 1] of each row's kept edges; may be absent

  __device__ int64_t num_rows() const { return job.targets.count; }
  __device__ int64_t num_items() const { return starts[num_rows()]; }
};

__device__ inline int lane() { return threadIdx.x % 32; }
__device__ inline int warp_index() { return blockIdx.x * kBlockWarps + threadIdx.x / 32; }
__device__ inline int num_warps() { return gridDim.x * kBlockWarps; }

// How many of `mask`'s bits are at or below `bit`.
__device__ inline int count_through(uint32_t mask, int bit) { return __popc(mask << (31 - bit)); }

__device__ inline uint64_t first_bar(const hk_sample_job &job, int64_t degree) {
  if (job.keep == HK_BY_CHANCE) return hk_word_limit(job.fanout, degree);
  return job.keep == HK_BY_PICKS ? degree : 0;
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

// Counting the last head, and rounded up to what a warp takes at once.
__device__ inline int64_t num_words(const Batch &batch) {
  return hk_ceil_div(batch.num_items() + 1, 32 * kInFlight) * kInFlight;
}

__device__ inline hk_range warp_words(const Batch &batch) {
  const hk_range steps = hk_split(num_words(batch) / kInFlight, num_warps(), warp_index());
  return {steps.begin * kInFlight, steps.end * kInFlight};
}

// One lane's item.
struct Item {
  int64_t row, slot;  // the slot is -1 for a head, and past the end
  uint64_t bar;
};

// Takes a warp through the items, a word at a time. It must not start past the last head.
class Cursor {
 public:
  Cursor() = default;
  __device__ Cursor(const Batch &batch, int64_t word)
      : item_(word * 32), row_(row_from(batch, item_) - 1) {}

  // Gives each lane its item, and sets all of `word` but `kept`.
  __device__ Item next(const Batch &batch, Word *word) {
    word->row = row_;
    word->heads = 0;
    if (gap_ < 32) {
      const int gap = hk_min(batch.starts[row_ + 1 + lane()] - item_, INT32_MAX);
      word->heads = __reduce_or_sync(kWholeWarp, gap < 32 ? 1u << gap : 0);
      gap_ = __shfl_sync(kWholeWarp, gap, __popc(word->heads));  // wraps to under 32 if all are
      row_ += __popc(word->heads);
    }
    const int64_t own = word->row + count_through(word->heads, lane());
    const Row row = batch.rows[own];
    const bool is_candidate = !(word->heads >> lane() & 1) && own < batch.num_rows();
    const Item item = {own, is_candidate ? item_ + lane() + row.shift : -1, row.bar};
    item_ += 32;
    gap_ -= 32;
    return item;
  }

 private:
  int64_t item_ = 0, row_ = 0;  // the next item, and the row of the one before it
  int gap_ = 0;                 // no head is among this many items from item_ on
};

// Loads without waiting in between, which hk_id's branch on the width would prevent. A slot of -1
// gives -1.
__device__ inline void load_sources(const hk_ids &indices, const int64_t (&slots)[kInFlight],
                                    int64_t (&sources)[kInFlight]) {
  const auto load = [&](const auto *ids) {
    std::decay_t<decltype(*ids)> loaded[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; i++) loaded[i] = slots[i] >= 0 ? __ldg(ids + slots[i]) : -1;
#pragma unroll
    for (int i = 0; i < kInFlight; i++) sources[i] = loaded[i];
  };
  if (indices.wide) {
    load(static_cast<const int64_t *>(indices.data));
  } else {
    load(static_cast<const int32_t *>(indices.data));
  }
}

// Calls visit(source) for each candidate whose source is in range.
template <typename Visit>
__device__ void for_each_source(const Batch &batch, Visit visit) {
  const hk_ids &indices = batch.job.graph.indices;
  const hk_range words = hk_split(hk_ceil_div(batch.num_items(), 32), num_warps(), warp_index());
  if (words.begin == words.end) return;
  Cursor cursor(batch, words.begin);
  for (int64_t w = words.begin; w < words.end; w++) {
    Word word;
    const int64_t slot = cursor.next(batch, &word).slot;
    const int64_t source = slot >= 0 ? hk_id(&indices, slot) : -1;
    if (hk_in_range(source, indices.bound)) visit(source);
  }
}

}  // namespace hk

#endif
