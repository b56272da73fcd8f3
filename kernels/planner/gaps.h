// The steps that choose between the given order of the rows and the found one, by the gaps between
// the ends of edges. A gap's length in bits is small where sources are soon read again.
#ifndef HOPKIT_KERNELS_PLANNER_GAPS_H
#define HOPKIT_KERNELS_PLANNER_GAPS_H

#include "kernels/planner/state.h"

enum {
  HK_GAP_STRIDE = 16,     // rows, of which one has its gaps measured
  HK_GAPS_PER_ROW = 64,   // at most
  HK_NEAR_GAP_BITS = 13,  // within which a core's caches hold the sources
  HK_LOCAL_PERCENT = 40,  // of the edges that are near, beyond those of a random order
};

HK_SHARED void hk_note_place(const hk_planner *p, int64_t place) {
  p->place[p->sorted.values[place]] = (uint32_t)place;
}

HK_SHARED void hk_count_gap(hk_gaps *gaps, int order, int64_t from, int64_t to) {
  int bits = 0;
  for (int64_t gap = hk_max(from - to, to - from); gap > 0; gap >>= 1) bits++;
  gaps->bits[order] += bits;
  gaps->num_near[order] += bits <= HK_NEAR_GAP_BITS;
}

HK_SHARED void hk_measure_gaps(const hk_planner *p, int64_t index) {
  const int64_t row = index * HK_GAP_STRIDE;
  const hk_range slots = hk_clamped_slots(&p->graph, row);
  const int64_t step = (slots.end - slots.begin) / HK_GAPS_PER_ROW + 1;
  hk_gaps own = {0};
  for (int64_t slot = slots.begin; slot < slots.end; slot += step) {
    const int64_t source = hk_id(&p->graph.indices, slot);
    if (!hk_in_range(source, p->graph.num_rows)) continue;
    const uint64_t anywhere = hk_scale_bits((uint32_t)hk_hash(0, slot), p->graph.num_rows);
    hk_count_gap(&own, HK_RANDOM_ORDER, row, (int64_t)anywhere);
    hk_count_gap(&own, HK_GIVEN_ORDER, row, source);
    hk_count_gap(&own, HK_FOUND_ORDER, p->place[row], p->place[source]);
    own.num_edges++;
  }
  hk_add_to_total(&p->gaps->num_edges, own.num_edges);
  for (int order = 0; order < HK_NUM_ORDERS; order++) {
    hk_add_to_total(&p->gaps->bits[order], own.bits[order]);
    hk_add_to_total(&p->gaps->num_near[order], own.num_near[order]);
  }
}

HK_SHARED int64_t hk_bits_saved(const hk_gaps *gaps, int order) {
  return (int64_t)(gaps->bits[HK_RANDOM_ORDER] - gaps->bits[order]);
}

// The given order reads ids and writes results in sequence, so the found one must be clearly
// better: it must save a quarter more of a random order's bits, and 2% of them besides.
HK_SHARED int hk_chosen_order(const hk_gaps *gaps) {
  const int64_t given = hk_bits_saved(gaps, HK_GIVEN_ORDER);
  const int64_t bar = given + given / 4 + (int64_t)gaps->bits[HK_RANDOM_ORDER] / 50;
  return hk_bits_saved(gaps, HK_FOUND_ORDER) > bar ? HK_FOUND_ORDER : HK_GIVEN_ORDER;
}

HK_SHARED void hk_choose_place(const hk_planner *p, int64_t row) {
  if (hk_chosen_order(p->gaps) == HK_GIVEN_ORDER) p->place[row] = (uint32_t)row;
}

// The percentage of the edges that are near in `order`, less that in `other`.
HK_SHARED int64_t hk_more_near(const hk_gaps *gaps, int order, int other) {
  return 100 * (int64_t)(gaps->num_near[order] - gaps->num_near[other]) /
         hk_max((int64_t)gaps->num_edges, 1);
}

// Even in a random graph, an order can put a few of each row's sources near it.
HK_SHARED hk_locality hk_locality_of(const hk_planner *p, int order) {
  const hk_gaps *gaps = p->gaps;
  if (p->graph.num_slots < HK_FEW_SLOTS) return HK_NO_GAIN;
  if (hk_bits_saved(gaps, order) < (int64_t)gaps->bits[HK_RANDOM_ORDER] / 10) return HK_NO_GAIN;
  return hk_more_near(gaps, order, HK_RANDOM_ORDER) >= HK_LOCAL_PERCENT ? HK_LOCAL : HK_ORDINARY;
}

// One step, which also serves a graph whose gaps were not measured.
HK_SHARED void hk_write_findings(const hk_planner *p, int64_t index) {
  (void)index;
  const int order = hk_chosen_order(p->gaps);
  hk_set_plan_word(p->runs.list, HK_GAIN_WORD, hk_more_near(p->gaps, order, HK_GIVEN_ORDER));
  hk_set_plan_word(p->runs.long_rows, p->runs.num_stretches,
                   (int64_t)hk_locality_of(p, order) << 56);
}

#endif
