// The bidding of suitor.h on one CPU thread, compiled once for each instruction set.
#ifndef HOPKIT_KERNELS_MATCH_BIDDING_H
#define HOPKIT_KERNELS_MATCH_BIDDING_H

#include <stdatomic.h>

#include "kernels/match/suitor.h"

// A hub that bid again whenever it was displaced could search its row once for each neighbour. So a
// displaced vertex whose row is longer than the limit waits here until the shorter ones are done.
typedef struct hk_waiting_room {
  int64_t limit;
  hk_bidder *bidders;
  _Alignas(64) _Atomic int64_t count;
} hk_waiting_room;

enum { HK_PARTY_SIZE = 32 };

typedef struct hk_member {
  hk_bidder bidder;
  // The last has found nothing among its heaviest edges.
  enum { HK_FRESH, HK_DISPLACED, HK_DISAPPOINTED } state;
} hk_member;

typedef struct hk_party {
  hk_member members[HK_PARTY_SIZE];
  int count;
  int64_t searched, first_searched;  // slots, in all and by fresh members
  uint32_t last_target;              // of a bid
} hk_party;

// Has each of the party bid once, and replaces it by those who have to bid next. It reports bad
// weights and edge ids, and skips bad ids.
typedef void hk_advance_fn(const hk_auction *auction, hk_order order, hk_waiting_room *room,
                           hk_party *party);
hk_advance_fn hk_advance_party_portable, hk_advance_party_avx2, hk_advance_party_avx512;

#endif
