// HK_BY_RANK on CUDA: each row's cut, by the search in math.h. Also the candidates' words.
#ifndef HOPKIT_KERNELS_SAMPLE_RANKS_CUH
#define HOPKIT_KERNELS_SAMPLE_RANKS_CUH

#include "kernels/sample/teams.cuh"

namespace hk {

// Out of line, so that its many registers are not every kernel's.
__device__ __noinline__ inline uint32_t blended_word(const hk_dice &dice, uint64_t vertex,
                                                     uint32_t word) {
  return hk_blend_words(&dice, word, hk_vertex_word(dice.stream2, vertex));
}

__device__ inline uint32_t word_of(const hk_dice &dice, uint64_t vertex) {
  const uint32_t word = hk_vertex_word(dice.stream, vertex);
  return dice.sine == 0 ? word : blended_word(dice, vertex, word);
}

// Out of line, since every team and pass would have four copies.
__device__ __noinline__ inline uint64_t score_of(const Batch &batch, const hk_dice &dice,
                                                 int64_t row, int64_t slot, int64_t source) {
  const hk_sample_job &job = batch.job;
  const int64_t vertex = hk_vertex_of(&batch.faults, &job, slot, source);
  if (vertex < 0) return HK_NO_SCORE;
  const uint32_t word = job.by_slot
                            ? hk_slot_word(&dice, hk_id(&job.targets, row),
                                           slot - batch.rows[row].shift - batch.starts[row] - 1)
                            : word_of(dice, vertex);
  if (!job.w.given) return hk_even_score(word);
  return hk_score(job.by_slot, word, hk_slot_weight(&batch.faults, &job, slot));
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
      probe = hk_probe(&bracket, wanted);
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
  Planner(batch).for_each_row(batch, [&](auto &team, const TeamRow &row) {
    if (row.degree <= batch.job.fanout) {
      if (team.rank() == 0) batch.rows[row.index].bar = HK_NO_SCORE;
      return;
    }
    find_cut(batch, team, row, RowValues(batch, team, row, [&](int64_t slot, int64_t source) {
               return slot < 0 ? 0 : score_of(batch, dice, row.index, slot, source);
             }));
  });
  meet();
}

__device__ inline bool keeps_by_rank(const Batch &batch, const hk_dice &dice, const Item &item,
                                     int64_t source) {
  const uint64_t score = score_of(batch, dice, item.row, item.slot, source);
  return score < item.bar ||
         (score == item.bar && score != HK_NO_SCORE && item.slot <= batch.last_ties[item.row]);
}

}  // namespace hk

#endif
