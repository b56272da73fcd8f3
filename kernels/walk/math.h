// What a walk decides at one step, on either device. A vertex of -1 is a walk that has ended.
#ifndef HOPKIT_KERNELS_WALK_MATH_H
#define HOPKIT_KERNELS_WALK_MATH_H

#include "kernels/common/draws.h"
#include "kernels/walk/walk.h"

HK_SHARED int64_t hk_num_walks(const hk_walks *walks) {
  return walks->starts.count * walks->walks_per_start;
}

HK_SHARED uint64_t hk_walk_stream(const hk_walks *walks) {
  return hk_stream(hk_load_key(&walks->key), HK_DRAW_WALKS, 0);
}

// Entry i of the starts, or -1 for an offender.
HK_SHARED int64_t hk_walk_start(const hk_faults *faults, const hk_walks *walks, int64_t i) {
  const int64_t start = hk_id(&walks->starts, i);
  return start == -1 || hk_check_id(faults, &walks->starts, i, start) ? start : -1;
}

// Steps count from 0.
HK_SHARED int hk_leg_of_step(const hk_walks *walks, int64_t step) {
  return (int)(step & (walks->num_legs - 1));
}

// One block of draws serves a step: words 0 and 1 choose the edge, and word 2 decides this.
HK_SHARED bool hk_stops_before(const hk_walks *walks, int64_t step, hk_block drawn) {
  return drawn.words[2] < (step > 0 && hk_leg_of_step(walks, step) == 0 ? walks->stop_below : 0);
}

// The slots that lead on from `vertex`: none if it has no row, or a broken one.
HK_SHARED hk_range hk_exits(const hk_faults *faults, const hk_csr *graph, int64_t vertex) {
  const hk_range none = {0, 0};
  if (!hk_in_range(vertex, graph->num_rows)) return none;
  const hk_range slots = hk_row_slots(graph, vertex);
  return hk_check_row(faults, graph, vertex, slots) ? slots : none;
}

// Where `slot` leads, or -1 for an offender.
HK_SHARED int64_t hk_follow(const hk_faults *faults, const hk_csr *graph, int64_t slot) {
  const int64_t vertex = hk_id(&graph->indices, slot);
  return hk_check_id(faults, &graph->indices, slot, vertex) ? vertex : -1;
}

// Notes that a walk is at `vertex` after `step`. Its start is step -1.
HK_SHARED void hk_record(const hk_walks *walks, const hk_traces *traces, int64_t row, int64_t step,
                         int64_t vertex) {
  const int last_leg = walks->num_legs - 1;
  if (traces->whole) {
    hk_set_id(&traces->ids, row * traces->pitch + step + 1, vertex);
  } else if (step >= 0 && hk_leg_of_step(walks, step) == last_leg) {
    hk_set_id(&traces->ids, row * traces->pitch + (step >> last_leg), vertex);
  }
}

// ---- Choosing a slot. Each way gives -1 at a dead end.

HK_SHARED int64_t hk_uniform_slot(hk_range slots, uint64_t word) {
  if (slots.begin == slots.end) return -1;
  return slots.begin + (int64_t)hk_choose(word, (uint64_t)(slots.end - slots.begin));
}

// With weights, each slot holds a whole number of tickets, so that no order of summing them can
// change a walk. The slot is the first whose running sum passes hk_choose(word, the row's sum).
typedef struct hk_ticket_rate {
  double heaviest;  // of the row's weights
  double tickets;   // for that weight: as many as leave the row's sum within 63 bits
} hk_ticket_rate;

// The row must not be empty.
HK_SHARED hk_ticket_rate hk_row_rate(hk_range slots, double heaviest) {
  const int log_degree = (int)(hk_bits_of_double((double)(slots.end - slots.begin)) >> 52) - 1023;
  const hk_ticket_rate rate = {heaviest, (double)(INT64_C(1) << (61 - log_degree))};
  return rate;
}

HK_SHARED double hk_leg_weight(const hk_faults *faults, const hk_leg *leg, int64_t slot) {
  return hk_load_weight(faults, &leg->w, &leg->graph.edge_ids, slot);
}

HK_SHARED int64_t hk_tickets(const hk_faults *faults, const hk_leg *leg, hk_ticket_rate rate,
                             int64_t slot) {
  const double weight = hk_leg_weight(faults, leg, slot);
  return weight > 0 ? (int64_t)(weight / rate.heaviest * rate.tickets) + 1 : 0;
}

// A step reads its row's weights three times. A batch with enough steps for that to cost more than
// two passes over the graph stores every row's running sums instead, and searches them. They are
// dropped if any offset or weight is bad, so that the walks meet the same faults either way.
HK_SHARED bool hk_wants_sums(const hk_walks *walks, int leg) {
  const hk_csr *graph = &walks->legs[leg].graph;
  const int64_t num_steps = hk_num_walks(walks) * walks->num_steps / walks->num_legs;
  return walks->legs[leg].w.given && graph->num_slots > 0 && num_steps > graph->num_rows / 4;
}

// The ticket that `word` draws from a row's running sums, or -1 if they hold none.
HK_SHARED int64_t hk_draw_ticket(const int64_t *sums, hk_range slots, uint64_t word) {
  if (slots.begin == slots.end || sums[slots.end - 1] == 0) return -1;
  return (int64_t)hk_choose(word, (uint64_t)sums[slots.end - 1]);
}

// A search for the ticket's slot reads this one next. It is over when a single slot is left.
HK_SHARED int64_t hk_probe(hk_range slots) {
  return slots.begin + ((slots.end - slots.begin - 1) >> 1);
}

HK_SHARED hk_range hk_halve(const int64_t *sums, hk_range slots, int64_t ticket) {
  const int64_t probe = hk_probe(slots);
  const int64_t later = -(int64_t)(sums[probe] <= ticket);  // a mask, so that there is no branch
  const hk_range half = {slots.begin + ((probe + 1 - slots.begin) & later),
                         probe + 1 + ((slots.end - probe - 1) & later)};
  return half;
}

#endif
