// The counting kernel: lays the batch out, finds each row's bar, and tests every candidate.
#ifndef HOPKIT_KERNELS_SAMPLE_COUNT_CUH
#define HOPKIT_KERNELS_SAMPLE_COUNT_CUH

#include "kernels/sample/ranks.cuh"
#include "kernels/sample/scales.cuh"
#include "kernels/sample/sieve.cuh"

namespace hk::sample {

constexpr int kResidentBlocks = 4;

template <hk_keep kKeep>
__device__ Flight<bool> keeps(const Batch &batch, const hk_dice &dice, const Candidates &own,
                              const Flight<uint64_t> &bars) {
  Flight<bool> kept;
  if constexpr (kKeep == HK_BY_RANK) {
    const Flight<uint64_t> scores = scores_of(batch, dice, own);
    HK_IN_FLIGHT(i) kept[i] = is_within_cut(batch, own.rows[i], own.slots[i], scores[i], bars[i]);
  } else if constexpr (kKeep == HK_BY_SCALE) {
    const Flight<double> weights = load_weights(batch, own.slots);
    const Flight<float> rarities = final_rarities(batch, own, weights);
    const Flight<int64_t> vertices = vertices_of(batch, own);
    HK_IN_FLIGHT(i) kept[i] = vertices[i] >= 0 && weights[i] > 0;
    const Flight<uint32_t> words = vertex_words(dice, vertices);
    HK_IN_FLIGHT(i) kept[i] &= hk_scale_keeps(words[i], scale_of(bars[i]), rarities[i]);
  } else {
    const Flight<int64_t> vertices = vertices_of(batch, own);
    const Flight<uint32_t> words = vertex_words(dice, vertices);
    HK_IN_FLIGHT(i) kept[i] = vertices[i] >= 0 && words[i] <= static_cast<uint32_t>(bars[i]);
  }
  return kept;
}

// Tests up to 32 words, and gives the i-th to lane i. The other lanes get empty ones.
template <hk_keep kKeep, bool kSieved = false>
__device__ Word test_words(const Batch &batch, const hk_dice &dice, Cursor &cursor, int count) {
  Word word = {};
#pragma unroll 1
  for (int ahead = lane(); lane() - ahead < count; ahead -= kInFlight) {
    Flight<uint64_t> bars;
    const Candidates own = cursor.step(batch, bars, [&](int i, uint32_t heads, int64_t row) {
      if (i == ahead) word = {0, heads, row};
    });
    const Flight<bool> kept =
        kSieved ? keeps_by_sieve(batch, own, bars) : keeps<kKeep>(batch, dice, own, bars);
    HK_IN_FLIGHT(i) {
      const uint32_t mask = __ballot_sync(kWholeWarp, kept[i]);
      if (i == ahead) word.kept = mask;
    }
  }
  return word;
}

__device__ inline bool stores_words(const Batch &batch) {
  return num_steps(batch) * kInFlight <= batch.most_words;
}

template <hk_keep kKeep, bool kSieved = false>
__device__ void count_kept(const Batch &batch, const hk_dice &dice) {
  const hk_range words = warp_words(batch);
  const bool stores = stores_words(batch);
  int64_t count = 0;
  if (words.begin < words.end) {
    Cursor cursor(batch, words.begin);
    for (int64_t first = words.begin; first < words.end; first += 32) {
      const Word word =
          test_words<kKeep, kSieved>(batch, dice, cursor, hk_min(words.end - first, 32));
      if (stores && first + lane() < words.end) batch.words[first + lane()] = word;
      count += __popc(word.kept);
    }
  }
  const int64_t of_warp = Sum::of_warp(count), of_block = block_sum(count);
  if (lane() == 0) batch.warp_kept[warp_index()] = of_warp;
  if (threadIdx.x == 0) batch.board->block_kept[blockIdx.x] = of_block;
}

template <hk_keep kKeep, bool kWeighted>
__global__ void HK_RESIDENT(kBlockThreads, kResidentBlocks)
    count_edges(const __grid_constant__ Batch batch) {
  lay_out_items(batch);
  if constexpr (kKeep != HK_BY_PICKS) {
    const hk_dice &dice = shared_dice(batch);
    if constexpr (kKeep == HK_BY_SCALE) find_scales<kWeighted>(batch);
    if constexpr (kKeep == HK_BY_RANK) find_cuts(batch, dice);
    if (kKeep == HK_BY_CHANCE && batch.sieve && sieve_pays(batch.job, batch.num_items())) {
      build_sieve(batch, dice);
      count_kept<HK_BY_CHANCE, true>(batch, dice);
    } else {
      count_kept<kKeep>(batch, dice);
    }
    meet();
  }
  if (blockIdx.x > 0) return;
  const int64_t count = kKeep == HK_BY_PICKS ? batch.num_items() - batch.num_rows()
                                             : sum_of_first(batch.board->block_kept, gridDim.x);
  if (threadIdx.x == 0) hk_set_count(&batch.faults, &batch.job.size, count);
}

}  // namespace hk::sample

#endif
