// The greedy matching, by Manne and Halappanavar's Suitor algorithm ("New effective multithreaded
// matching algorithms", 2014).
//
// Edges are ordered by weight, and then by the shuffled sum of their ends, which is the same from
// both and differs among one vertex's neighbours. A vertex bids on its best edge that beats the
// offer held at the other end. Whoever it displaces bids again. Offers only rise, so a stale read
// costs at most a retry, and the offers end the same under any schedule. In a symmetric graph they
// are then mutual, and are the pairs that taking edges in descending order would give.
//
// In any other graph they may form paths and cycles. Some of those offers become pairs, and the
// vertices that are still single bid afresh in another phase, until every offer is mutual.
#ifndef HOPKIT_KERNELS_MATCH_SUITOR_H
#define HOPKIT_KERNELS_MATCH_SUITOR_H

#include "kernels/match/offers.h"

// A phase pairs off a third or more of its offers on average, so this is never reached.
enum { HK_MAX_PHASES = 1024 };

// A weight's grade is its value as a float, mapped to an integer of the same order. An offer has
// the grade in its high half, and what breaks ties in its low half.
#define HK_LOWEST_GRADE UINT32_C(0x007fffff)   // of -infinity
#define HK_HIGHEST_GRADE UINT32_C(0xff800000)  // of infinity
#define HK_NO_OFFER UINT64_C(0)
#define HK_PAIRED UINT64_MAX  // in an earlier phase

HK_SHARED uint32_t hk_grade(float weight) {
  const uint32_t bits = hk_bits_of_float(weight + 0.0F);  // makes -0 equal to +0
  return bits ^ (-(bits >> 31) | UINT32_C(0x80000000));
}

HK_SHARED float hk_weight_of_grade(uint32_t grade) {
  return hk_float_of_bits(grade >> 31 ? grade ^ UINT32_C(0x80000000) : ~grade);
}

HK_SHARED uint32_t hk_grade_of_offer(uint64_t offer) { return (uint32_t)(offer >> 32); }

// The order of the edges. Kernels are specialised by passing one whose `exact` is a constant.
typedef struct hk_order {
  hk_shuffle ties;
  bool exact;  // the weights are doubles, which may differ within a grade
} hk_order;

typedef struct hk_auction {
  hk_match_job job;
  hk_faults faults;
  uint64_t *offers;
  // For an exact order, the weight of each vertex's latest bid. It only falls, and only once the
  // offer is gone, so whoever reads it late is at worst led to a bid that fails.
  double *exact_weights;
} hk_auction;

// A vertex that has to bid. The edges above its ceiling are known to be refused.
typedef struct hk_bidder {
  uint32_t vertex, ceiling;
} hk_bidder;

typedef struct hk_bid {
  uint64_t offer;
  double weight;  // only for an exact order
} hk_bid;

// Whether the weights can be read as one array of floats, by slot.
HK_SHARED bool hk_has_plain_weights(const hk_match_job *job) {
  return job->w.values.type == HK_F32 && job->w.values.row_bytes == sizeof(float) &&
         !job->graph.edge_ids.data;
}

// The weight of `slot`. It is NaN if that, or the slot's edge id, has been reported.
HK_SHARED double hk_checked_weight(const hk_auction *auction, int64_t slot) {
  const hk_weights *w = &auction->job.w;
  const hk_ids *edge_ids = &auction->job.graph.edge_ids;
  const int64_t edge = hk_edge_id(edge_ids, slot);
  if (!hk_check_id(&auction->faults, edge_ids, slot, edge)) return hk_float_of_bits(UINT32_MAX);
  const double weight = hk_load_real(w->values.type, hk_row(&w->values, edge), 0);
  if (weight != weight) hk_report(&auction->faults, HK_RULE_NOT_NAN, w->parameter, edge);
  return weight;
}

// For a slot whose weight has been checked, and has that grade.
HK_SHARED hk_bid hk_make_bid(const hk_auction *auction, hk_order order, uint32_t u, uint32_t v,
                             uint32_t grade, int64_t slot) {
  hk_bid bid = {(uint64_t)grade << 32 | hk_shuffled(order.ties, u + v), 0};
  if (!order.exact) return bid;
  const hk_matrix *w = &auction->job.w.values;
  const int64_t edge = hk_edge_id(&auction->job.graph.edge_ids, slot);
  if (hk_in_range(edge, w->num_rows)) bid.weight = *(const double *)hk_row(w, edge);
  return bid;
}

// The other end of the edge that `offer` is for.
HK_SHARED uint32_t hk_other_end(hk_order order, uint32_t end, uint64_t offer) {
  return hk_unshuffled(order.ties, (uint32_t)offer) - end;
}

HK_SHARED bool hk_outbids(hk_order order, hk_bid bid, hk_bid rival) {
  const bool close = order.exact && hk_grade_of_offer(bid.offer) == hk_grade_of_offer(rival.offer);
  return close && bid.weight != rival.weight ? bid.weight > rival.weight : bid.offer > rival.offer;
}

// Whether v, which holds the offer `held`, would take the bid instead.
HK_SHARED bool hk_would_accept(const hk_auction *auction, hk_order order, uint32_t v, uint64_t held,
                               hk_bid bid) {
  hk_bid rival = {held, 0};
  if (order.exact && hk_grade_of_offer(bid.offer) == hk_grade_of_offer(held)) {
    const double *shown = &auction->exact_weights[hk_other_end(order, v, held)];
#ifdef __CUDA_ARCH__
    rival.weight = __ldcg(shown);
#else
    __atomic_load(shown, &rival.weight, __ATOMIC_RELAXED);
#endif
  }
  return hk_outbids(order, bid, rival);
}

// Places u's bid at v under an exact order. Returns the offer that loses: the bid's or v's.
HK_SHARED uint64_t hk_place_exactly(const hk_auction *auction, hk_order order, uint32_t u,
                                    uint32_t v, hk_bid bid) {
  uint64_t *word = &auction->offers[v];
  uint64_t held = hk_load_word(word);
#ifdef __CUDA_ARCH__
  __stcg(&auction->exact_weights[u], bid.weight);
  __threadfence();
#else
  __atomic_store(&auction->exact_weights[u], &bid.weight, __ATOMIC_RELAXED);
#endif
  while (hk_would_accept(auction, order, v, held, bid)) {
    const uint64_t expected = held;
#ifdef __CUDA_ARCH__
    held = atomicCAS((unsigned long long *)word, expected, bid.offer);
#else
    held = __sync_val_compare_and_swap(word, expected, bid.offer);
#endif
    if (held == expected) return held;
  }
  return bid.offer;
}

// Places the bid, and replaces the bidder by whoever has to bid next: itself if it lost a race, or
// the vertex that it displaced. False if there is nobody.
HK_SHARED bool hk_place_bid(const hk_auction *auction, hk_order order, hk_bidder *bidder,
                            hk_bid bid) {
  const uint32_t v = hk_other_end(order, bidder->vertex, bid.offer);
  const uint64_t lost = order.exact ? hk_place_exactly(auction, order, bidder->vertex, v, bid)
                                    : hk_raise_word(&auction->offers[v], bid.offer);
  const uint64_t loser = order.exact || lost < bid.offer ? lost : bid.offer;
  bidder->vertex = hk_other_end(order, v, loser);
  bidder->ceiling = hk_grade_of_offer(loser);
  return loser != HK_NO_OFFER;
}

// Where a bidder need look no lower, in a symmetric graph: whoever has made it an offer would take
// the same in return. If nothing is found from there up, the rest is searched too.
HK_SHARED uint32_t hk_floor(const hk_auction *auction, hk_bidder bidder) {
  const uint32_t held = hk_grade_of_offer(hk_load_word(&auction->offers[bidder.vertex]));
  return held >= HK_LOWEST_GRADE && held <= bidder.ceiling ? held : HK_LOWEST_GRADE;
}

// Shares out the first bids: the first row with at least `work` before it, where a slot counts 1
// and a row `row_work`.
HK_SHARED int64_t hk_first_row_from(const hk_csr *graph, int64_t row_work, int64_t work) {
  int64_t low = 0;
  int64_t high = graph->num_rows;
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    if (hk_id(&graph->indptr, middle) < work - middle * row_work) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// Readies v for a phase.
HK_SHARED void hk_open_bidding(const hk_auction *auction, int phase, int64_t v) {
  if (phase == 0) hk_set_id(&auction->job.labels, v, HK_SINGLE);
  const bool is_single = phase == 0 || hk_id(&auction->job.labels, v) == HK_SINGLE;
  auction->offers[v] = is_single ? HK_NO_OFFER : HK_PAIRED;
}

// Ends a phase for v, and returns false if it holds an offer that is not mutual. Such an offer is
// taken if its bidder comes after both of its neighbours on the path, in the order of `lots`; two
// such offers cannot share a vertex.
HK_SHARED bool hk_close_bidding(const hk_auction *auction, hk_order order, hk_shuffle lots,
                                uint32_t v) {
  const uint64_t held = auction->offers[v];
  if (held == HK_NO_OFFER || held == HK_PAIRED) return true;
  const uint32_t suitor = hk_other_end(order, v, held);
  const uint64_t theirs = auction->offers[suitor];
  const uint32_t before = theirs == HK_NO_OFFER ? suitor : hk_other_end(order, suitor, theirs);
  if (before == v) {
    hk_set_id(&auction->job.labels, v, hk_min(v, suitor));
    return true;
  }
  const uint32_t lot = hk_shuffled(lots, suitor);
  if (lot > hk_shuffled(lots, v) && lot >= hk_shuffled(lots, before)) {
    hk_pair_up(&auction->job, v, suitor);
  }
  return false;
}

#endif
