// A maximal matching without weights, in rounds. Each single vertex picks a single neighbour, and a
// pick becomes a pair if it ranks above every other pick at both of its ends. Picks rank higher the
// shorter their vertex's row, since such a vertex has few other chances, and then by lot.
//
// A vertex goes round its row once, from a random slot, and stops at each neighbour until that one
// is paired. So the whole matching reads each row at most once, and most rows hardly at all.
#ifndef HOPKIT_KERNELS_MATCH_PICKS_H
#define HOPKIT_KERNELS_MATCH_PICKS_H

#include "kernels/match/offers.h"

// What fits an offer. Each round makes a pair, and most pair off about half of what is left.
enum { HK_MAX_ROUNDS = 1 << 24 };

#define HK_NO_PICK UINT32_MAX

typedef struct hk_picking {
  hk_match_job job;
  hk_faults faults;
  uint64_t *offers;
  uint32_t *picks;  // HK_NO_PICK once a vertex is paired or has been round its row
  uint8_t *paired;
  hk_ids passed;  // how many of its slots each vertex has left behind
} hk_picking;

// Reserves the arrays, and points to them if there is `memory`.
static inline hk_picking hk_plan_picking(const hk_context *context, const hk_match_job *job,
                                         char *memory, int64_t *bytes) {
  const int64_t num_rows = job->graph.num_rows;
  const bool wide = job->graph.num_slots > INT32_MAX;
  const int64_t offers = hk_reserve(bytes, num_rows * (int64_t)sizeof(uint64_t));
  const int64_t picks = hk_reserve(bytes, num_rows * (int64_t)sizeof(uint32_t));
  const int64_t paired = hk_reserve(bytes, num_rows);
  const int64_t passed = hk_reserve(bytes, num_rows * hk_id_bytes(wide));
  hk_picking picking = {*job, context->faults};
  if (!memory) return picking;
  picking.offers = (uint64_t *)(memory + offers);
  picking.picks = (uint32_t *)(memory + picks);
  picking.paired = (uint8_t *)(memory + paired);
  picking.passed.data = memory + passed;
  picking.passed.wide = wide;
  return picking;
}

HK_SHARED void hk_start_picking(const hk_picking *picking, int64_t v) {
  picking->offers[v] = 0;
  picking->picks[v] = 0;
  picking->paired[v] = 0;
  hk_set_id(&picking->passed, v, 0);
  hk_set_id(&picking->job.labels, v, HK_SINGLE);
}

// A vertex's way round its row.
typedef struct hk_tour {
  int64_t begin, length, start;
} hk_tour;

HK_SHARED hk_tour hk_tour_of(const hk_picking *picking, hk_shuffle starts, uint32_t u) {
  const hk_range slots = hk_row_slots(&picking->job.graph, u);
  const int64_t length = slots.end - slots.begin;
  const uint64_t start = hk_choose((uint64_t)hk_shuffled(starts, u) << 32, (uint64_t)length);
  const hk_tour tour = {slots.begin, length, (int64_t)start};
  return tour;
}

HK_SHARED int64_t hk_tour_slot(hk_tour tour, int64_t step) {
  const int64_t place = tour.start + step;
  return tour.begin + (place < tour.length ? place : place - tour.length);
}

// Whether u could pick v, which must be a vertex.
HK_SHARED bool hk_is_free(const hk_picking *picking, uint32_t u, int64_t v) {
  return (v != u) & !picking->paired[v];
}

// Later rounds outrank earlier ones, so offers are never cleared. Lengths count in quarter octaves.
HK_SHARED uint64_t hk_pick_offer(int round, hk_shuffle lots, uint32_t u, int64_t length) {
  const uint32_t quarters = (hk_bits_of_float((float)length) >> 21) - (127 << 2);
  return (uint64_t)round << 40 | (uint64_t)(255 - quarters) << 32 | hk_shuffled(lots, u);
}

HK_SHARED void hk_place_pick(const hk_picking *picking, uint32_t u, uint64_t offer) {
  hk_raise_word(&picking->offers[u], offer);
  hk_raise_word(&picking->offers[picking->picks[u]], offer);
}

// Whether the best offer at u is its own pick.
HK_SHARED bool hk_leads_at_home(const hk_picking *picking, hk_shuffle lots, uint32_t u) {
  return (uint32_t)picking->offers[u] == hk_shuffled(lots, u);
}

// Pairs such a vertex with its pick if it leads there too.
HK_SHARED void hk_take_pick(const hk_picking *picking, uint32_t u) {
  const uint32_t v = picking->picks[u];
  if (picking->offers[v] != picking->offers[u]) return;
  picking->paired[u] = picking->paired[v] = 1;
  hk_pair_up(&picking->job, u, v);
}

#endif
