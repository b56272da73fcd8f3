// The writing kernels, which visit only the kept candidates. Nothing is written past the results'
// length, and offsets stop there too.
#ifndef HOPKIT_KERNELS_SAMPLE_WRITE_CUH
#define HOPKIT_KERNELS_SAMPLE_WRITE_CUH

#include "kernels/sample/count.cuh"

namespace hk::sample {

__device__ inline void write_offset(const Batch &batch, int64_t row, int64_t at) {
  hk_set_id(&batch.offsets, row, hk_min(at, batch.job.size.length));
}

__device__ inline void pad(const Batch &batch, int64_t count) {
  HK_GRID_FOR(i, batch.job.size.length - count) hk_write_padding(&batch.job, count + i);
}

// Writes kept candidates, whose sources are yet to be loaded, `stride` apart from position `at` on.
template <hk_keep kKeep>
__device__ void write_flight(const Batch &batch, Candidates own, int64_t at, int stride) {
  const hk_sample_job &job = batch.job;
  Flight<int64_t> rows;
  HK_IN_FLIGHT(i) {
    if (at + i * stride >= job.size.length) own.slots[i] = -1;
    rows[i] = own.slots[i] < 0 || !job.out_rows.data ? -1 : own.rows[i];
  }
  const Flight<int64_t> targets = load_ids(job.labels, rows);
  own.sources = load_ids(job.graph.indices, own.slots);
  const Flight<int64_t> edges = edges_of(batch, own.slots);
  HK_IN_FLIGHT(i) {
    if (own.slots[i] < 0) continue;
    hk_write_edge(&batch.faults, &job, at + i * stride,
                  {targets[i], own.slots[i], own.sources[i], edges[i]});
  }
  if constexpr (kKeep == HK_BY_SCALE) {
    const Flight<double> weights = load_weights(batch, own.slots);
    const Flight<float> rarities = final_rarities(batch, own, weights);
    HK_IN_FLIGHT(i) {
      if (own.slots[i] < 0) continue;
      const double heaviest = job.w.given ? batch.heaviest[own.rows[i]] : 1;
      const float scale = scale_of(batch.rows[own.rows[i]].bar);
      hk_store_importance(&job.importance, at + i * stride,
                          hk_raw_importance(weights[i], heaviest, scale, rarities[i]));
    }
  }
}

// Finds the n-th kept item of the words that the lanes hold, `before` of which are in earlier
// lanes. Returns its place among their items.
__device__ inline int find_kept(const Word &word, int before, int n, int64_t *row) {
  int owner = 0;
#pragma unroll
  for (int step = 16; step > 0; step /= 2) {
    if (__shfl_sync(kWholeWarp, before, owner + step) <= n) owner += step;
  }
  const int bit = find_bit(__shfl_sync(kWholeWarp, word.kept, owner),
                           n - __shfl_sync(kWholeWarp, before, owner));
  *row = __shfl_sync(kWholeWarp, word.row, owner) +
         count_through(__shfl_sync(kWholeWarp, word.heads, owner), bit);
  return owner * 32 + bit;
}

// Writes what the lanes' words keep, from position `at` on. Returns their number.
template <hk_keep kKeep>
__device__ int write_words(const Batch &batch, int64_t first_item, const Word &word, int64_t at) {
  using Scan = cub::WarpScan<int>;
  Scan::TempStorage unused;  // a whole warp scans by shuffles
  int before, count;
  Scan(unused).ExclusiveSum(__popc(word.kept), before, count);
  int64_t row = word.row;
  for (uint32_t heads = batch.offsets.data ? word.heads : 0; heads; heads &= heads - 1) {
    write_offset(batch, ++row, at + before + count_through(word.kept, __ffs(heads) - 1));
  }
  for (int first = 0; first < count; first += kStepItems) {
    Candidates own = {};
    Flight<int> places = {};
    HK_IN_FLIGHT(i) {
      if (first + 32 * i < count)
        places[i] = find_kept(word, before, first + 32 * i + lane(), &own.rows[i]);
    }
    HK_IN_FLIGHT(i) {
      const int64_t shift = batch.rows[own.rows[i]].shift;
      own.slots[i] = first + 32 * i + lane() < count ? first_item + places[i] + shift : -1;
    }
    write_flight<kKeep>(batch, own, at + first + lane(), 32);
  }
  return count;
}

template <hk_keep kKeep>
__global__ void HK_RESIDENT(kBlockThreads, kResidentBlocks)
    write_edges(const __grid_constant__ Batch batch) {
  const bool stored = stores_words(batch);
  const hk_dice *dice = stored ? nullptr : &shared_dice(batch);
  const hk_range words = warp_words(batch);
  const int64_t *warps = batch.warp_kept + blockIdx.x * kBlockWarps;
  int64_t at = Sum::of_warp(lane() < threadIdx.x / 32 ? warps[lane()] : 0);
  at += sum_of_first(batch.board->block_kept, blockIdx.x);
  pad(batch, sum_of_first(batch.board->block_kept, gridDim.x));
  Cursor cursor = stored ? Cursor() : Cursor(batch, words.begin);
  for (int64_t first = words.begin; first < words.end; first += 32) {
    const int count = hk_min(words.end - first, 32);
    const Word word = !stored          ? test_words<kKeep>(batch, *dice, cursor, count)
                      : lane() < count ? batch.words[first + lane()]
                                       : Word{};
    at += write_words<kKeep>(batch, first * 32, word, at);
  }
  if constexpr (kKeep == HK_BY_SCALE) {
    meet();
    normalise_importances(batch);
  }
}

// A thread to a row.
static __global__ void HK_RESIDENT(kBlockThreads, kResidentBlocks)
    write_picks(const __grid_constant__ Batch batch) {
  const hk_sample_job &job = batch.job;
  const hk_dice &dice = shared_dice(batch);
  pad(batch, batch.num_items() - batch.num_rows());
  HK_GRID_FOR(i, batch.num_rows() + 1) {
    const int64_t at = batch.starts[i] - i, degree = batch.rows[i].bar;
    if (batch.offsets.data) write_offset(batch, i, at);
    if (degree == 0) continue;
    int64_t picks[HK_MOST_PICKS];
    const int count = hk_pick(&dice, hk_id(&job.targets, i), degree, job.fanout, picks);
    for (int first = 0; first < count; first += kInFlight) {
      Candidates own;
      HK_IN_FLIGHT(n) {
        own.rows[n] = i;
        own.slots[n] = first + n < count ? batch.first_slot(i) + picks[first + n] : -1;
      }
      write_flight<HK_BY_PICKS>(batch, own, at + first, 1);
    }
  }
}

}  // namespace hk::sample

#endif
