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

enum { PARTY_SIZE = 32, CHUNK = 64, LINE_WORDS = 16 };

// Slots that are prefetched at the start of a row; the hardware finds the rest.
enum { PREFETCHED_SLOTS = 128 };

// Offers that are prefetched for one search, and the longest row that is searched all at once.
enum { SHORTLIST = 16 };

typedef struct search {
  hk_bidder bidder;
  hk_range slots;
  uint32_t floor, bar;  // the grades from the bar up are tried first
} search;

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

// Sets the bar, and prefetches the offers of the first edges that reach it.
HK_ALWAYS_INLINE void look_ahead(const hk_auction *auction, bool plain, search *row) {
  const hk_ids *indices = &auction->job.graph.indices;
  row->bar = row->floor;
  if (row->slots.end - row->slots.begin > SHORTLIST) {
    row->bar = (uint32_t)hk_max(row->floor, guess_bar(auction, plain, row));
  }
  const float low = hk_weight_of_grade(row->bar);
  const float high = hk_weight_of_grade(row->bidder.ceiling);
  int room = SHORTLIST;
  for (int64_t slot = row->slots.begin; slot < row->slots.end && room > 0; slot += CHUNK) {
    float buffer[CHUNK];
    const int count = (int)hk_min(row->slots.end - slot, CHUNK);
    const float *weights = load_chunk(auction, plain, slot, count, buffer);
    for (uint64_t mask = sift(weights, count, low, high); mask; mask &= mask - 1, room--) {
      const int64_t v = hk_id(indices, slot + __builtin_ctzll(mask));
      __builtin_prefetch(&auction->offers[hk_in_range(v, indices->bound) ? v : 0]);
    }
  }
}

// The best bid that would be accepted among the grades from `floor` to `ceiling`, if any.
HK_ALWAYS_INLINE hk_bid find_bid(const hk_auction *auction, bool plain, hk_order order,
                                 const search *row, uint32_t floor, uint32_t ceiling) {
  const hk_ids *indices = &auction->job.graph.indices;
  const uint32_t u = row->bidder.vertex;
  const float high = hk_weight_of_grade(ceiling);
  hk_bid best = {HK_NO_OFFER, 0};
  for (int64_t slot = row->slots.begin; slot < row->slots.end; slot += CHUNK) {
    float buffer[CHUNK];
    const int count = (int)hk_min(row->slots.end - slot, CHUNK);
    const float *weights = load_chunk(auction, plain, slot, count, buffer);
    const float low = hk_weight_of_grade((uint32_t)hk_max(floor, hk_grade_of_offer(best.offer)));
    for (uint64_t mask = sift(weights, count, low, high); mask; mask &= mask - 1) {
      const int i = __builtin_ctzll(mask);
      const int64_t v = hk_id(indices, slot + i);
      if (isnan(weights[i])) (void)hk_checked_weight(auction, slot + i);
      if (isnan(weights[i]) || !hk_in_range(v, indices->bound) || v == u) continue;
      const hk_bid bid = hk_make_bid(auction, order, u, v, hk_grade(weights[i]), slot + i);
      const uint64_t held = hk_load_word(&auction->offers[v]);
      if (order.exact) {
        if (hk_outbids(order, bid, best) && hk_would_accept(auction, order, v, held, bid))
          best = bid;
      } else {
        // The same without a branch, which would wait for the offer and then be mispredicted.
        const uint64_t accepted = bid.offer & -(uint64_t)(bid.offer > held);
        best.offer = accepted > best.offer ? accepted : best.offer;
      }
    }
  }
  return best;
}

// Searches from the bar up, then from the floor, and then the rest.
HK_ALWAYS_INLINE hk_bid search_row(const hk_auction *auction, bool plain, hk_order order,
                                   const search *row) {
  uint32_t low = row->bar;
  uint32_t high = row->bidder.ceiling;
  for (;;) {
    const hk_bid bid = find_bid(auction, plain, order, row, low, high);
    if (bid.offer != HK_NO_OFFER || low == HK_LOWEST_GRADE) return bid;
    high = low - 1;
    low = low > row->floor ? row->floor : HK_LOWEST_GRADE;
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

// Has each of the party bid once, and replaces it by those who have to bid next. The first
// `num_displaced` have bid before. Returns the new number.
HK_ALWAYS_INLINE int advance_as(const hk_auction *auction, bool plain, hk_order order,
                                hk_waiting_room *room, hk_bidder *party, int count,
                                int num_displaced) {
  search rows[PARTY_SIZE];
  int num_rows = 0;
  for (int i = 0; i < count; i++) {
    const hk_range slots = hk_row_slots(&auction->job.graph, party[i].vertex);
    if (i < num_displaced && slots.begin < slots.end) {
      if (slots.end - slots.begin > room->limit) {
        room->bidders[room->count++] = party[i];
        continue;
      }
      prefetch_row(auction, plain, slots);
    }
    rows[num_rows++] = (search){party[i], slots, hk_floor(auction, party[i])};
  }
  for (int i = 0; i < num_rows; i++) look_ahead(auction, plain, &rows[i]);
  count = 0;
  for (int i = 0; i < num_rows; i++) {
    const hk_bid bid = search_row(auction, plain, order, &rows[i]);
    if (bid.offer == HK_NO_OFFER) continue;
    hk_bidder next = rows[i].bidder;
    const bool goes_on = hk_place_bid(auction, order, &next, bid);
    const uint32_t vertex = goes_on ? next.vertex : 0;
    hk_prefetch_id(&auction->job.graph.indptr, vertex);
    __builtin_prefetch(&auction->offers[vertex]);
    party[count] = next;
    count += goes_on;
  }
  return count;
}

static int advance(hk_hall *hall, hk_bidder *party, int count, int num_displaced) {
  const hk_auction auction = hall->auction;  // which no store can alias
  if (hk_has_plain_weights(&auction.job)) {
    const hk_order order = {hall->order.ties, .exact = false};
    return advance_as(&auction, true, order, &hall->room, party, count, num_displaced);
  }
  return advance_as(&auction, false, hall->order, &hall->room, party, count, num_displaced);
}

static bool all_in_range(const hk_ids *ids, hk_range slots) {
  uint64_t outside = 0;
  const uint64_t last = (uint64_t)ids->bound - 1;
  if (ids->wide) {
    const uint64_t *words = ids->data;
    for (int64_t i = slots.begin; i < slots.end; i++) outside |= words[i] | (last - words[i]);
  } else {
    const uint32_t *words = ids->data;
    const uint32_t narrow_last = (uint32_t)hk_min(ids->bound - 1, INT32_MAX);
    uint32_t signs = 0;
    for (int64_t i = slots.begin; i < slots.end; i++) signs |= words[i] | (narrow_last - words[i]);
    outside = (uint64_t)signs << 32;
  }
  return outside >> 63 == 0;
}

static void start(hk_hall *hall, hk_range rows) {
  const hk_auction *auction = &hall->auction;
  const hk_csr *graph = &auction->job.graph;
  const hk_range slots = {hk_id(&graph->indptr, rows.begin), hk_id(&graph->indptr, rows.end)};
  if (!all_in_range(&graph->indices, slots)) {
    for (int64_t slot = slots.begin; slot < slots.end; slot++) {
      if (!hk_check_id(&auction->faults, &graph->indices, slot, hk_id(&graph->indices, slot)))
        break;
    }
  }
  hk_bidder party[PARTY_SIZE];
  int count = 0;
  for (int64_t u = rows.begin; u < rows.end || count > 0;) {
    const int num_displaced = count;
    for (; u < rows.end && count < PARTY_SIZE; u++) {
      party[count] = (hk_bidder){(uint32_t)u, HK_HIGHEST_GRADE};
      const hk_range own = hk_row_slots(graph, u);
      count += (own.begin < own.end) & (hk_load_word(&auction->offers[u]) != HK_PAIRED);
    }
    count = advance(hall, party, count, num_displaced);
  }
}

static void resume(hk_hall *hall, hk_bidder bidder) {
  while (advance(hall, &bidder, 1, 1) > 0) {
  }
}

const hk_bidding HK_FOR_ISA(hk_bidding) = {start, resume};
