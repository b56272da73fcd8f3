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
  const hk_ticket_rate rate = {heaviest, hk_row_unit(slots.end - slots.begin)};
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

HK_SHARED int64_t hk_steps_per_leg(const hk_walks *walks) {
  return hk_num_walks(walks) * walks->num_steps / walks->num_legs;
}

// A step reads its row's weights three times. A batch with enough steps for that to cost more than
// two passes over the graph stores every row's running sums instead, and searches them. They are
// dropped if any offset or weight is bad, so that the walks meet the same faults either way.
HK_SHARED bool hk_wants_sums(const hk_walks *walks, int leg) {
  const hk_csr *graph = &walks->legs[leg].graph;
  return walks->legs[leg].w.given && graph->num_slots > 0 &&
         hk_steps_per_leg(walks) > graph->num_rows / 4;
}

// Without those sums, walks would read a hub again at each of their many visits. So the first to
// read a long row leaves a memo of the running sums that end its pieces, and later ones read one
// piece. Nobody waits for a memo, and a row that finds no place goes without.
enum {
  HK_LEAST_MEMO_ROW = 512,
  HK_LEAST_PIECE = 64,
  HK_MOST_PIECES = 254,
  HK_MOST_MEMOS = 4096,
  HK_MEMO_PROBES = 8
};

typedef struct hk_memo {
  hk_ticket_rate rate;
  int64_t sums[HK_MOST_PIECES];
} hk_memo;

// An entry of memo_rows is 0, or this while a row's memo is being written, or its negation after.
HK_SHARED int64_t hk_memo_claim(int64_t row) { return row + 1; }

HK_SHARED int64_t hk_memo_place(const hk_leg *leg, int64_t row, int probe) {
  return (int64_t)hk_choose(hk_hash(probe, hk_hash(0, (uint64_t)row)), (uint64_t)leg->num_memos);
}

// Sets num_memos, and returns the size of both arrays: at most 8 bytes for each row.
static inline int64_t hk_plan_memos(const hk_walks *walks, hk_leg *leg) {
  const int64_t each = sizeof(int64_t) + sizeof(hk_memo);
  const int64_t most =
      hk_min(hk_min(2 * hk_steps_per_leg(walks), HK_MOST_MEMOS), leg->graph.num_rows * 8 / each);
  leg->num_memos = leg->w.given && leg->graph.num_slots >= HK_LEAST_MEMO_ROW ? most : 0;
  return leg->num_memos * each;
}

// The caller zeroes memo_rows.
static inline void hk_place_memos(hk_leg *leg, char *memory) {
  leg->memo_rows = (int64_t *)memory;
  leg->memos = (hk_memo *)(leg->memo_rows + leg->num_memos);
}

HK_SHARED int64_t hk_num_pieces(hk_range slots) {
  return hk_clamp((slots.end - slots.begin) / HK_LEAST_PIECE, 1, HK_MOST_PIECES);
}

HK_SHARED hk_range hk_piece(hk_range slots, int64_t piece) {
  const hk_range part = hk_split(slots.end - slots.begin, hk_num_pieces(slots), piece);
  const hk_range range = {slots.begin + part.begin, slots.begin + part.end};
  return range;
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

// Draws a ticket by a row's memo, and returns the piece that holds it, or no slots at a dead end.
// The ticket counts from that piece's start.
HK_SHARED hk_range hk_draw_piece(const hk_memo *memo, hk_range slots, uint64_t word,
                                 int64_t *ticket) {
  hk_range pieces = {0, hk_num_pieces(slots)};
  const hk_range none = {0, 0};
  *ticket = hk_draw_ticket(memo->sums, pieces, word);
  if (*ticket < 0) return none;
  while (pieces.end - pieces.begin > 1) pieces = hk_halve(memo->sums, pieces, *ticket);
  if (pieces.begin > 0) *ticket -= memo->sums[pieces.begin - 1];
  return hk_piece(slots, pieces.begin);
}

#endif
