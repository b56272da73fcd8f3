// A bid is three dependent cache misses: the offsets, the row, and the offers of its neighbours. So
// a party of bidders advances together, in sweeps that each prefetch what the next one reads.
//
// Weights are sifted a vector at a time, and only edges that could be the best have their offer
// looked up. A search starts among the row's few heaviest edges, which usually settles it.
#include "kernels/match/bidding.h"

#include "kernels/common/simd.h"
#include "kernels/runtime/cpu.h"

#if HK_VECTOR_BYTES == 16 && defined(__SSE__)
#include <xmmintrin.h>
#endif

enum { CHUNK = 64, LINE_WORDS = 16 };

// Slots that are prefetched at the start of a row; the hardware finds the rest.
enum { PREFETCHED_SLOTS = 128 };

// The longest row that is searched all at once, and how many candidates may wait for their offers.
enum { SHORT_ROW = 16, MOST_WAITING = 128 };

typedef struct search {
  hk_bidder bidder;
  hk_range slots;
  uint32_t bar;  // the lowest grade that is tried
  hk_bid best;   // that would be accepted
} search;

// Edges whose offers are on their way into the cache.
typedef struct shortlist {
  int count;
  struct candidate {
    hk_bid bid;
    search *row;
    uint32_t end;
  } entries[MOST_WAITING + CHUNK];
} shortlist;

// The weights of up to CHUNK slots as floats: in place, or else in `buffer`.
HK_ALWAYS_INLINE const float *load_chunk(const hk_auction *auction, bool plain, int64_t slot,
                                         int count, float *buffer) {
  const hk_matrix *w = &auction->job.w.values;
  if (plain) return (const float *)w->data + slot;
  if (w->type == HK_F64 && w->row_bytes == sizeof(double) && !auction->job.graph.edge_ids.data) {
    for (int i = 0; i < count; i++) buffer[i] = (float)((const double *)w->data)[slot + i];
  } else {
    for (int i = 0; i < count; i++) buffer[i] = (float)hk_checked_weight(auction, slot + i);
  }
  return buffer;
}

// A bit for each lane that is neither below `low` nor above `high`, as a NaN is not.
HK_ALWAYS_INLINE uint32_t lanes_between(hk_vf32 values, float low, float high) {
#if HK_VECTOR_BYTES == 64
  const __mmask16 above = _mm512_cmp_ps_mask(values, _mm512_set1_ps(low), _CMP_NLT_UQ);
  return _mm512_mask_cmp_ps_mask(above, values, _mm512_set1_ps(high), _CMP_NGT_UQ);
#else
  const hk_vi32 between = ~((values < low) | (values > high));
#if HK_VECTOR_BYTES == 32
  return (uint32_t)_mm256_movemask_ps((__m256)between);
#elif defined(__SSE__)
  return (uint32_t)_mm_movemask_ps((__m128)between);
#else
  return (between[0] & 1) | (between[1] & 2) | (between[2] & 4) | (between[3] & 8);
#endif
#endif
}

// The same for 1 to CHUNK weights.
HK_ALWAYS_INLINE uint64_t sift(const float *weights, int count, float low, float high) {
  uint64_t mask = 0;
  if (count == CHUNK) {
#pragma GCC unroll 16
    for (int i = 0; i < CHUNK; i += HK_WORDS) {
      mask |= (uint64_t)lanes_between((hk_vf32)hk_load_words(weights + i, HK_WORDS), low, high)
              << i;
    }
    return mask;
  }
  for (int i = 0; i < count; i += HK_WORDS) {
    const hk_vf32 values = (hk_vf32)hk_load_words(weights + i, (int)hk_min(count - i, HK_WORDS));
    mask |= (uint64_t)lanes_between(values, low, high) << i;
  }
  return mask & ((UINT64_C(1) << count) - 1);
}

// A grade that only a few edges under the ceiling reach: the least of the heaviest weights in every
// fourth slot. It only steers the search, so the last few slots are left out.
HK_ALWAYS_INLINE uint32_t guess_bar(const hk_auction *auction, bool plain, const search *row) {
  const float ceiling = hk_weight_of_grade(row->bidder.ceiling);
  hk_vf32 tops = (hk_vf32){0} - INFINITY;
  for (int64_t slot = row->slots.begin; slot + HK_WORDS <= row->slots.end; slot += CHUNK) {
    float buffer[CHUNK];
    const int count = (int)hk_min(row->slots.end - slot, CHUNK);
    const float *weights = load_chunk(auction, plain, slot, count, buffer);
    for (int i = 0; i + HK_WORDS <= count; i += HK_WORDS) {
      const hk_vf32 values = (hk_vf32)hk_load_words(weights + i, HK_WORDS);
      const hk_vi32 higher = (values > tops) & (values < ceiling);
      tops = (hk_vf32)(((hk_vi32)values & higher) | ((hk_vi32)tops & ~higher));
    }
  }
  float bar = INFINITY;
  for (int lane = 0; lane < 4; lane++) {
    float top = tops[lane];
    for (int i = lane + 4; i < HK_WORDS; i += 4) top = tops[i] > top ? tops[i] : top;
    bar = top < bar ? top : bar;
  }
  return hk_grade(bar);
}

// Empties the list into its rows' best bids.
HK_ALWAYS_INLINE void weigh(const hk_auction *auction, hk_order order, shortlist *list) {
  for (int i = 0; i < list->count; i++) {
    const struct candidate edge = list->entries[i];
    hk_bid *best = &edge.row->best;
    const uint64_t held = hk_load_word(&auction->offers[edge.end]);
    if (!order.exact) {
      // As below, but without a branch, which would be mispredicted.
      const uint64_t accepted = edge.bid.offer & -(uint64_t)(edge.bid.offer > held);
      best->offer = accepted > best->offer ? accepted : best->offer;
    } else if (hk_outbids(order, edge.bid, *best) &&
               hk_would_accept(auction, order, edge.end, held, edge.bid)) {
      *best = edge.bid;
    }
  }
  list->count = 0;
}

// Lists the row's edges from its bar to its ceiling, except those that its best bid outbids.
HK_ALWAYS_INLINE void list_row(const hk_auction *auction, bool plain, hk_order order, search *row,
                               shortlist *list) {
  const hk_ids *indices = &auction->job.graph.indices;
  const uint32_t u = row->bidder.vertex;
  const float high = hk_weight_of_grade(row->bidder.ceiling);
  for (int64_t slot = row->slots.begin; slot < row->slots.end; slot += CHUNK) {
    float buffer[CHUNK];
    const int count = (int)hk_min(row->slots.end - slot, CHUNK);
    const float *weights = load_chunk(auction, plain, slot, count, buffer);
    const hk_bid best = row->best;
    const float low = hk_weight_of_grade(hk_max(row->bar, hk_grade_of_offer(best.offer)));
    int end = list->count;
    for (uint64_t mask = sift(weights, count, low, high); mask; mask &= mask - 1) {
      const int i = __builtin_ctzll(mask);
      const int64_t v = hk_id(indices, slot + i);
      if (isnan(weights[i])) (void)hk_checked_weight(auction, slot + i);
      if (isnan(weights[i]) || !hk_in_range(v, indices->bound) || v == u) continue;
      const hk_bid bid = hk_make_bid(auction, order, u, v, hk_grade(weights[i]), slot + i);
      if (!hk_outbids(order, bid, best)) continue;
      __builtin_prefetch(&auction->offers[v]);
      list->entries[end++] = (struct candidate){bid, row, (uint32_t)v};
    }
    list->count = end;
    if (end > MOST_WAITING) weigh(auction, order, list);
  }
}

HK_ALWAYS_INLINE void prefetch_row(const hk_auction *auction, bool plain, hk_range slots) {
  const hk_csr *graph = &auction->job.graph;
  const int64_t end = hk_min(slots.end, slots.begin + PREFETCHED_SLOTS);
  for (int64_t slot = slots.begin; slot < end + LINE_WORDS - 1; slot += LINE_WORDS) {
    const int64_t inside = hk_min(slot, end - 1);
    hk_prefetch_id(&graph->indices, inside);
    if (!plain && graph->edge_ids.data) {
      hk_prefetch_id(&graph->edge_ids, inside);
    } else {
      __builtin_prefetch(hk_row(&auction->job.w.values, inside));
    }
  }
}

HK_ALWAYS_INLINE void advance_as(const hk_auction *auction, bool plain, hk_order order,
                                 hk_waiting_room *room, hk_party *party) {
  hk_member *members = party->members;
  search rows[HK_PARTY_SIZE];
  bool guesses[HK_PARTY_SIZE];
  int num_rows = 0;
  for (const hk_member *one = members; one < members + party->count; one++) {
    const hk_range slots = hk_row_slots(&auction->job.graph, one->bidder.vertex);
    if (one->state == HK_DISPLACED && slots.end - slots.begin > room->limit) {
      room->bidders[room->count++] = one->bidder;
      continue;
    }
    if (one->state == HK_DISPLACED) prefetch_row(auction, plain, slots);
    const int64_t length = slots.end - slots.begin;
    party->searched += length;
    party->first_searched += one->state == HK_FRESH ? length : 0;
    guesses[num_rows] = one->state != HK_DISAPPOINTED && length > SHORT_ROW;
    rows[num_rows++] = (search){one->bidder, slots, hk_floor(auction, one->bidder)};
  }
  shortlist list;
  list.count = 0;
  for (int i = 0; i < num_rows; i++) {
    if (guesses[i]) rows[i].bar = hk_max(rows[i].bar, guess_bar(auction, plain, &rows[i]));
    list_row(auction, plain, order, &rows[i], &list);
  }
  weigh(auction, order, &list);
  int count = 0;
  for (const search *row = rows; row < rows + num_rows; row++) {
    if (row->best.offer == HK_NO_OFFER) {
      members[count] = (hk_member){{row->bidder.vertex, row->bar - 1}, HK_DISAPPOINTED};
      count += row->bar > HK_LOWEST_GRADE;
      continue;
    }
    hk_bidder next = row->bidder;
    party->last_target = hk_other_end(order, next.vertex, row->best.offer);
    const bool goes_on = hk_place_bid(auction, order, &next, row->best);
    const uint32_t vertex = goes_on ? next.vertex : 0;
    hk_prefetch_id(&auction->job.graph.indptr, vertex);
    __builtin_prefetch(&auction->offers[vertex]);
    members[count] = (hk_member){next, HK_DISPLACED};
    count += goes_on;
  }
  party->count = count;
}

void HK_FOR_ISA(hk_advance_party)(const hk_auction *shared, hk_order order, hk_waiting_room *room,
                                  hk_party *party) {
  const hk_auction auction = *shared;  // which no store can alias
  if (hk_has_plain_weights(&auction.job)) {
    advance_as(&auction, true, (hk_order){order.ties, .exact = false}, room, party);
  } else {
    advance_as(&auction, false, order, room, party);
  }
}
