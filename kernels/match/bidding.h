// The bidding of suitor.h on one CPU thread, compiled once for each instruction set.
#ifndef HOPKIT_KERNELS_MATCH_BIDDING_H
#define HOPKIT_KERNELS_MATCH_BIDDING_H

#include <stdatomic.h>

#include "kernels/match/turns.h"

// A hub that bid again whenever it was displaced could search its row once for each neighbour. So a
// displaced vertex whose row is longer than the limit waits here until the shorter ones are done.
typedef struct hk_waiting_room {
  int64_t limit;
  hk_bidder *bidders;
  _Alignas(64) _Atomic int64_t count;
} hk_waiting_room;

// What the threads share.
typedef struct hk_hall {
  hk_auction auction;
  hk_order order;
  const uint8_t *turns;  // NULL unless the vertices bid in turns
  int turn;
  // Slots that may yet be searched before bidding without turns is dropped. Each first bid adds.
  _Alignas(64) _Atomic int64_t credit;
  _Alignas(64) atomic_bool dropped;
  hk_waiting_room room;
} hk_hall;

typedef struct hk_bidding {
  // Has each single vertex of `rows` bid if it is its turn, and then all who are displaced. Without
  // turns it checks the ids of those rows.
  void (*start)(hk_hall *hall, hk_range rows);
  // The same from one vertex that has waited.
  void (*resume)(hk_hall *hall, hk_bidder bidder);
} hk_bidding;

extern const hk_bidding hk_bidding_portable, hk_bidding_avx2, hk_bidding_avx512;

#endif
