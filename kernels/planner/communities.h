// The steps that order the rows of a square graph by nested communities.
//
// A *level* is label propagation (Raghavan, Albert and Kumara, 2007) with a modularity penalty,
// among *units*: single rows at first, and then the communities of the level before. In a round,
// half of the units each sample some of their edges and take the likeliest label at the other ends.
// Sorting the rows by label after each level, stably, nests the communities.
#ifndef HOPKIT_KERNELS_PLANNER_COMMUNITIES_H
#define HOPKIT_KERNELS_PLANNER_COMMUNITIES_H

#include "kernels/planner/state.h"

enum { HK_BALLOTS = 64 };  // the most edges that a unit samples in a round

HK_SHARED void hk_start_order(const hk_planner *p, int64_t row) {
  p->sorted.values[row] = p->unit[row] = p->place[row] = (uint32_t)row;
}

HK_SHARED void hk_open_level(const hk_planner *p, int64_t id) {
  p->label[id] = (uint32_t)id;
  p->first[id] = p->end[id] = 0;
  p->unit_slots[id] = p->label_slots[id] = 0;
}

HK_SHARED void hk_gather_units(const hk_planner *p, int64_t place) {
  const uint32_t *order = p->sorted.values;
  const uint32_t unit = p->unit[order[place]];
  if (place == 0 || p->unit[order[place - 1]] != unit) p->first[unit] = (uint32_t)place;
  if (place + 1 == p->graph.num_rows || p->unit[order[place + 1]] != unit) {
    p->end[unit] = (uint32_t)place + 1;
  }
  const hk_range slots = hk_clamped_slots(&p->graph, order[place]);
  hk_add_to_total(&p->unit_slots[unit], slots.end - slots.begin);
  hk_add_to_total(&p->label_slots[unit], slots.end - slots.begin);
}

// The source of one of `count` samples that are spread over a unit's rows, or over its one row's
// slots; -1 if there is none.
HK_SHARED int64_t hk_sampled_source(const hk_planner *p, uint32_t unit, uint64_t salt, int sample,
                                    int count) {
  const int64_t num_rows = p->end[unit] - p->first[unit];
  const uint64_t bits = hk_hash(salt, sample);
  const uint32_t spread = (uint32_t)((((uint64_t)sample << 32) + (bits >> 32)) / count);
  const uint32_t row = p->sorted.values[p->first[unit] + hk_scale_bits(spread, num_rows)];
  const hk_range slots = hk_clamped_slots(&p->graph, row);
  const int64_t degree = slots.end - slots.begin;
  if (degree == 0) return -1;
  const int64_t at = num_rows > 1      ? (int64_t)hk_scale_bits((uint32_t)bits, degree)
                     : degree == count ? sample
                                       : (int64_t)hk_scale_bits(spread, degree);
  const int64_t source = hk_id(&p->graph.indices, slots.begin + at);
  return hk_in_range(source, p->graph.num_rows) ? source : -1;
}

// Votes by label, in a table with open addressing.
typedef struct hk_ballot_box {
  uint32_t labels[2 * HK_BALLOTS];
  uint8_t votes[2 * HK_BALLOTS];
  uint8_t used[HK_BALLOTS];
  int num_used, num_cast;
} hk_ballot_box;

HK_SHARED void hk_cast_ballot(hk_ballot_box *box, uint32_t label) {
  uint32_t at = (uint32_t)hk_scale_bits(label * 0x9e3779b1U, 2 * (uint64_t)HK_BALLOTS);
  while (box->votes[at] > 0 && box->labels[at] != label) at = (at + 1) % (2 * HK_BALLOTS);
  if (box->votes[at]++ == 0) box->used[box->num_used++] = (uint8_t)at;
  box->labels[at] = label;
  box->num_cast++;
}

// A label's votes less those that its size would get by chance, above a tie-break: the unit's own
// label, or else the same one for all units, which helps them to agree.
HK_SHARED int64_t hk_label_score(const hk_planner *p, const hk_ballot_box *box, uint32_t unit,
                                 int at) {
  const uint32_t label = box->labels[at];
  const bool is_own = label == p->label[unit];
  const uint64_t others = p->label_slots[label] - (is_own ? p->unit_slots[unit] : 0);
  const int64_t share = hk_min((others << 12) / p->graph.num_slots, 1 << 12);
  const int64_t surplus = ((int64_t)box->votes[at] << 12) - share * box->num_cast;
  return surplus * (INT64_C(1) << 32) + (is_own ? UINT32_MAX : (label * 0x85ebca6bU + 1) >> 1);
}

HK_SHARED void hk_vote(const hk_planner *p, int64_t id) {
  const uint32_t unit = (uint32_t)id;
  p->wish[unit] = p->label[unit];
  // Neighbours that all moved at once would only swap their labels.
  if (p->unit_slots[unit] == 0 || ((hk_hash(p->round / 2, unit) ^ p->round) & 1)) return;
  const uint64_t salt = hk_hash(~(uint64_t)p->round, unit);
  const int count = (int)hk_min((int64_t)p->unit_slots[unit], HK_BALLOTS);
  int32_t sources[HK_BALLOTS];
  for (int i = 0; i < count; i++) sources[i] = (int32_t)hk_sampled_source(p, unit, salt, i, count);
  hk_ballot_box box;
  box.num_used = box.num_cast = 0;
  for (int at = 0; at < 2 * HK_BALLOTS; at++) box.votes[at] = 0;
  for (int i = 0; i < count; i++) {
    if (sources[i] < 0 || hk_is_hub(&p->graph, sources[i])) continue;
    const uint32_t other = p->unit[sources[i]];
    if (other != unit) hk_cast_ballot(&box, p->label[other]);
  }
  int64_t best = 0;
  for (int i = 0; i < box.num_used; i++) {
    const int64_t score = hk_label_score(p, &box, unit, box.used[i]);
    if (score > best) p->wish[unit] = box.labels[box.used[i]];
    best = hk_max(best, score);
  }
}

HK_SHARED void hk_move(const hk_planner *p, int64_t unit) {
  if (p->wish[unit] == p->label[unit]) return;
  hk_add_to_total(&p->label_slots[p->label[unit]], -p->unit_slots[unit]);
  hk_add_to_total(&p->label_slots[p->wish[unit]], p->unit_slots[unit]);
  p->label[unit] = p->wish[unit];
}

HK_SHARED void hk_merge_units(const hk_planner *p, int64_t row) {
  p->unit[row] = p->label[p->unit[row]];
}

HK_SHARED void hk_key_by_unit(const hk_planner *p, int64_t place) {
  p->sorted.keys[place] = p->unit[p->sorted.values[place]];
}

#endif
