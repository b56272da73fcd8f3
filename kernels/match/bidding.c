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
enum { SHORT_ROW = 16, MOST_WAITING = 128, MOST_LISTED = MOST_WAITING + CHUNK };

typedef struct search {
  hk_bidder bidder;
  hk_range slots;
  uint32_t bar;  // the lowest grade that is tried
  hk_bid best;   // that would be accepted
} search;

// A party's searches, and their edges whose offers are on their way into the cache.
typedef struct shortlist {
  search rows[HK_PARTY_SIZE];
  int count;
  uint32_t owners[MOST_LISTED], ends[MOST_LISTED], grades[MOST_LISTED], ties[MOST_LISTED];
  double weights[MOST_LISTED];  // only for an exact order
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
  const int count = list->count;
  for (int i = 0; i < count; i++) {
    const hk_bid bid = {(uint64_t)list->grades[i] << 32 | list->ties[i],
                        order.exact ? list->weights[i] : 0};
    hk_bid *best = &list->rows[list->owners[i]].best;
    const uint64_t held = hk_load_word(&auction->offers[list->ends[i]]);
    if (!order.exact) {
      // As below, but without a branch, which would be mispredicted.
      const uint64_t accepted = bid.offer & -(uint64_t)(bid.offer > held);
      best->offer = accepted > best->offer ? accepted : best->offer;
    } else if (hk_outbids(order, bid, *best) &&
               hk_would_accept(auction, order, list->ends[i], held, bid)) {
      *best = bid;
    }
  }
  list->count = 0;
}

// Lists the row's edges from its bar to its ceiling, except those that its best bid outbids.
HK_ALWAYS_INLINE void list_row(const hk_auction *auction, bool plain, hk_order order, int owner,
                               shortlist *list) {
  const search *row = &list->rows[owner];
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
      if (order.exact) list->weights[end] = bid.weight;
      list->owners[end] = owner;
      list->ends[end] = (uint32_t)v;
      list->grades[end] = hk_grade_of_offer(bid.offer);
      list->ties[end++] = (uint32_t)bid.offer;
    }
    list->count = end;
    if (end > MOST_WAITING) weigh(auction, order, list);
  }
}

#if HK_VECTOR_BYTES == 64
// The ids of a vector's `slots`. One that does not fit 32 bits becomes the largest that does.
HK_ALWAYS_INLINE __m512i load_ends(const hk_ids *indices, int64_t first, __mmask16 slots) {
  if (!indices->wide)
    return _mm512_maskz_loadu_epi32(slots, (const int32_t *)indices->data + first);
  const int64_t *ids = (const int64_t *)indices->data + first;
  const __m256i low = _mm512_cvtusepi64_epi32(_mm512_maskz_loadu_epi64((__mmask8)slots, ids));
  const __m256i high = _mm512_cvtusepi64_epi32(_mm512_maskz_loadu_epi64(slots >> 8, ids + 8));
  return _mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

// The same as list_row, without a branch for each edge. It takes plain weights, and
// does nothing and returns false unless the row fits a vector and has no NaN.
HK_ALWAYS_INLINE bool list_short_row(const hk_auction *auction, hk_order order, int owner,
                                     shortlist *list) {
  const search *row = &list->rows[owner];
  if (row->slots.end - row->slots.begin > HK_WORDS) return false;
  const hk_ids *indices = &auction->job.graph.indices;
  const uint32_t u = row->bidder.vertex;
  const __mmask16 slots = (1U << (row->slots.end - row->slots.begin)) - 1;
  const hk_vf32 weights =
      _mm512_maskz_loadu_ps(slots, (const float *)auction->job.w.values.data + row->slots.begin);
  if (_mm512_cmpunord_ps_mask(weights, weights)) return false;
  const __m512i ids = load_ends(indices, row->slots.begin, slots);
  __mmask16 kept = slots & lanes_between(weights, hk_weight_of_grade(row->bar),
                                         hk_weight_of_grade(row->bidder.ceiling));
  kept = _mm512_mask_cmplt_epu32_mask(kept, ids, _mm512_set1_epi32((int)indices->bound));
  kept = _mm512_mask_cmpneq_epu32_mask(kept, ids, _mm512_set1_epi32((int)u));
  const hk_vu32 ends = (hk_vu32)_mm512_maskz_compress_epi32(kept, ids);
  const hk_vf32 listed = _mm512_maskz_compress_ps(kept, weights);
  const int64_t at = list->count;
  for (int i = 0; i < HK_WORDS; i++) {
    list->owners[at + i] = owner;
    list->ends[at + i] = ends[i];
    list->grades[at + i] = hk_grade(listed[i]);
    list->ties[at + i] = hk_shuffled(order.ties, u + ends[i]);
  }
  list->count += __builtin_popcount(kept);
  for (int64_t i = at; i < list->count; i += 4) {  // past the count, the ends are 0
    HK_UNROLLED(j, 4, __builtin_prefetch(&auction->offers[list->ends[i + j]]))
  }
  if (list->count > MOST_WAITING) weigh(auction, order, list);
  return true;
}
#endif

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
  shortlist list;
  search *rows = list.rows;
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
  list.count = 0;
  for (int i = 0; i < num_rows; i++) {
#if HK_VECTOR_BYTES == 64
    if (plain && list_short_row(auction, order, i, &list)) continue;
#endif
    if (guesses[i]) rows[i].bar = hk_max(rows[i].bar, guess_bar(auction, plain, &rows[i]));
    list_row(auction, plain, order, i, &list);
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
