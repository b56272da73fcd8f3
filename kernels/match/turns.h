// An order of bidding for weights that mostly follow from their ends, as in a normalised cut or a
// graph of clusters. There all want the same neighbours, and a vertex that bids early is displaced
// again and again by those that outrank it: up to d searches of a row of d slots.
//
// So once bidding has cost too many passes over the graph, it is dropped and begun again in turns.
// The vertices whose lightest edge is heaviest go first. That changes the time, not the result.
#ifndef HOPKIT_KERNELS_MATCH_TURNS_H
#define HOPKIT_KERNELS_MATCH_TURNS_H

#include "kernels/match/suitor.h"

enum { HK_STANDING_SLOTS = 4096 };

// The lightest edge among every `stride`-th of v's first slots, from its `first`. The least over a
// whole stride is the vertex's standing.
HK_SHARED double hk_standing(const hk_auction *auction, int64_t v, int first, int stride) {
  const hk_csr *graph = &auction->job.graph;
  const hk_range slots = hk_row_slots(graph, v);
  const int64_t end = hk_min(slots.end, slots.begin + HK_STANDING_SLOTS);
  double least = DBL_MAX;
  for (int64_t slot = slots.begin + first; slot < end; slot += stride) {
    const double weight = hk_checked_weight(auction, slot);
    const bool is_loop = hk_id(&graph->indices, slot) == v;
    least = !is_loop & (weight < least) ? weight : least;
  }
  return least;
}

// Turns are cut at the standings of evenly spaced slots' rows, which gives them similar work. The
// last mark is above nobody. While turns are drawn, the standings' bits are in place of the offers.
HK_SHARED double hk_turn_mark(const hk_auction *auction, int num_turns, int i) {
  const hk_csr *graph = &auction->job.graph;
  if (i + 1 == num_turns) return hk_weight_of_grade(HK_LOWEST_GRADE);
  const int64_t slot = hk_num_edges(graph) * (i + 1) / num_turns;
  return hk_double_of_bits(auction->offers[hk_row_of_slot(graph, slot)]);
}

HK_SHARED uint8_t hk_turn(const hk_auction *auction, const double *marks, int num_turns,
                          int64_t v) {
  const double standing = hk_double_of_bits(auction->offers[v]);
  int turn = 0;
  for (int i = 0; i < num_turns; i++) turn += marks[i] > standing;
  return (uint8_t)turn;
}

#endif
