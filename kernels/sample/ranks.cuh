// HK_BY_RANK on CUDA: each row's cut, by the search in math.h.
#ifndef HOPKIT_KERNELS_SAMPLE_RANKS_CUH
#define HOPKIT_KERNELS_SAMPLE_RANKS_CUH

#include "kernels/sample/draws.cuh"
#include "kernels/sample/teams.cuh"

namespace hk::sample {

// Out of line, since every team would have several copies.
__device__ __noinline__ inline uint64_t weighted_score(bool by_slot, uint32_t word, double weight) {
  return hk_score(by_slot, word, weight);
}

__device__ inline Flight<uint64_t> scores_of(const Batch &batch, const hk_dice &dice,
                                             const Candidates &own) {
  const hk_sample_job &job = batch.job;
  const Flight<int64_t> vertices = vertices_of(batch, own);
  const Flight<uint32_t> words =
      job.by_slot ? slot_words(batch, dice, own) : vertex_words(dice, vertices);
  Flight<uint64_t> scores;
  if (job.w.given) {
    const Flight<double> weights = load_weights(batch, own.slots);
    HK_IN_FLIGHT(i) scores[i] = weighted_score(job.by_slot, words[i], weights[i]);
  } else {
    HK_IN_FLIGHT(i) scores[i] = hk_even_score(words[i]);
  }
  HK_IN_FLIGHT(i) scores[i] = vertices[i] < 0 ? HK_NO_SCORE : scores[i];
  return scores;
}

template <typename Team, typename Scores>
__device__ void find_cut(const Batch &batch, Team &team, const TeamRow &row, const Scores &scores) {
  // Where scores tie at the cut, a second search runs over the tied slots.
  uint64_t cut = HK_NO_SCORE;
  int64_t wanted = batch.job.fanout;
  hk_bracket bracket = {};
  for (uint64_t probe = HK_NO_SCORE - 1;;) {
    const bool starts = probe == HK_NO_SCORE - 1;
    uint64_t count = 0, under = 0, over = 0;  // `over` is a minimum, so it is complemented
    scores.each([&](int64_t slot, uint64_t score) {
      if (cut != HK_NO_SCORE) score = score == cut ? hk_bits_of_double(slot) : HK_NO_SCORE;
      count += score <= probe;
      if (score <= probe) under = Max::of_two(under, score);
      if (score > probe || starts) over = Max::of_two(over, ~score);
    });
    const int64_t total = team.reduce(Sum(), count);
    if (starts || total >= wanted) under = team.reduce(Max(), under);
    if (starts || total < wanted) over = ~team.reduce(Max(), over);
    if (starts) {
      bracket = {over, under, 0, total};
    } else {
      hk_narrow(&bracket, wanted, total, total >= wanted ? under : over);
    }
    if (hk_is_open(&bracket, wanted)) {
      probe = hk_next_probe(&bracket, wanted);
    } else if (bracket.within > wanted) {
      cut = bracket.high;
      wanted -= bracket.below;
      probe = HK_NO_SCORE - 1;
    } else {
      break;
    }
  }
  if (team.rank() > 0) return;
  const bool tied = cut != HK_NO_SCORE;
  batch.rows[row.index].bar = tied ? cut : bracket.high;
  batch.last_ties[row.index] =
      tied ? static_cast<int64_t>(hk_double_of_bits(bracket.high)) : INT64_MAX;
}

// Ends in a barrier.
__device__ inline void find_cuts(const Batch &batch, const hk_dice &dice) {
  const auto load = [&](const Candidates &own) { return scores_of(batch, dice, own); };
  Planner(batch).for_each_row<candidates_of>(batch, [&](auto &team, const TeamRow &row) {
    if (row.length > batch.job.fanout)
      find_cut(batch, team, row, RowValues(batch, team, row, load));
  });
  meet();
}

__device__ inline bool is_within_cut(const Batch &batch, int64_t row, int64_t slot, uint64_t score,
                                     uint64_t cut) {
  return score < cut || (score == cut && score != HK_NO_SCORE && slot <= batch.last_ties[row]);
}

}  // namespace hk::sample

#endif
