// HK_BY_CHANCE for a batch with far more candidates than the graph has columns.
//
// Philox is bound by the multiplier, and a table of every vertex's word by the L2, to much the same
// rate. But such a batch has long rows, which keep only small words. So a bit for each vertex, in
// shared memory, says whether its word is small, and most candidates need nothing else.
#ifndef HOPKIT_KERNELS_SAMPLE_SIEVE_CUH
#define HOPKIT_KERNELS_SAMPLE_SIEVE_CUH

#include "kernels/sample/draws.cuh"

namespace hk::sample {

constexpr int kMostSieveColumns = 1 << 18, kLeastItemsPerSieveColumn = 12;
constexpr uint32_t kSmallWords = 1 << 28;

// A warp tabulates this many columns at once, and a thread copies as many bits.
constexpr int kSieveGrain = 128;

__host__ __device__ inline bool sieve_pays(const hk_sample_job &job, int64_t num_items) {
  const int64_t num_cols = job.graph.indices.bound;
  return job.keep == HK_BY_CHANCE && !job.node_ids.data && num_cols > 0 &&
         num_cols <= kMostSieveColumns && num_cols * kLeastItemsPerSieveColumn <= num_items;
}

__device__ inline uint4 *shared_sieve() {
  __shared__ uint4 sieve[kMostSieveColumns / kSieveGrain];
  return sieve;
}

// The whole grid calls it.
__device__ inline void build_sieve(const Batch &batch, const hk_dice &dice) {
  const int num_grains = hk_ceil_div(batch.job.graph.indices.bound, kSieveGrain);
  HK_GRID_FOR(block, num_grains * (kSieveGrain / 4)) {
    hk_block drawn = hk_draw(dice.stream, block, 0);
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < 4; i++) {
      if (dice.sine != 0) drawn.words[i] = blended_word(dice, 4 * block + i, drawn.words[i]);
      batch.table[4 * block + i] = drawn.words[i];
      bits |= uint32_t{drawn.words[i] < kSmallWords} << (block % 8 * 4 + i);
    }
    for (int step = 1; step < 8; step *= 2) bits |= __shfl_xor_sync(kWholeWarp, bits, step);
    if (block % 8 == 0) batch.sieve[block / 8] = bits;
  }
  meet();
  for (int i = threadIdx.x; i < num_grains; i += kBlockThreads) {
    shared_sieve()[i] = reinterpret_cast<const uint4 *>(batch.sieve)[i];
  }
  __syncthreads();
}

__device__ inline Flight<bool> keeps_by_sieve(const Batch &batch, const Candidates &own,
                                              const Flight<uint64_t> &limits) {
  const uint32_t *sieve = reinterpret_cast<const uint32_t *>(shared_sieve());
  const Flight<int64_t> vertices = vertices_of(batch, own);
  Flight<bool> kept;
  Flight<uint32_t> words;
  HK_IN_FLIGHT(i) {
    const int vertex = vertices[i];
    const uint32_t place = max(vertex, 0);
    const bool is_small = sieve[place / 32] >> place % 32 & 1;
    kept[i] = vertex >= 0 && (is_small || static_cast<uint32_t>(limits[i]) >= kSmallWords);
    words[i] = kept[i] ? batch.table[place] : 0;
  }
  HK_IN_FLIGHT(i) kept[i] &= words[i] <= static_cast<uint32_t>(limits[i]);
  return kept;
}

}  // namespace hk::sample

#endif
