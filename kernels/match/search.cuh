// Finds a bidder's best bid (suitor.h) in a stretch of its row, with a team of lanes.
#ifndef HOPKIT_KERNELS_MATCH_SEARCH_CUH
#define HOPKIT_KERNELS_MATCH_SEARCH_CUH

#include "kernels/match/suitor.h"
#include "kernels/runtime/launch.cuh"
#include "kernels/runtime/warp.cuh"

namespace hk::match {

// On an H100, 8 spills registers and is up to 30% slower.
constexpr int kEdgesPerLane = 4;

struct Search {
  int64_t begin;
  int length;
  uint32_t floor;
  hk_bidder bidder;
};

// Edges that one lane holds at once. One that cannot be bid on has the grade 0.
struct Edges {
  uint32_t ends[kEdgesPerLane], grades[kEdgesPerLane];
};

// Reports what is wrong with a slot, out of the way of the loop that found it.
__device__ __noinline__ inline void report_slot(const hk_auction &auction, int64_t slot) {
  const hk_ids &indices = auction.job.graph.indices;
  hk_check_id(&auction.faults, &indices, slot, hk_id(&indices, slot));
  hk_checked_weight(&auction, slot);
}

__device__ __noinline__ inline float load_any_weight(const hk_auction &auction, int64_t slot) {
  return static_cast<float>(hk_checked_weight(&auction, slot));
}

// Loads and checks every kStride-th slot from `slot`, of the `left` that there are. Each choice of
// types has a loop of its own, so that all the loads are in flight together.
template <bool kExact, int kStride>
__device__ void load_edges(const hk_auction &auction, hk_bidder bidder, int64_t slot, int left,
                           Edges &edges) {
  using Weight = std::conditional_t<kExact, double, float>;
  const hk_csr &graph = auction.job.graph;
  const hk_matrix &w = auction.job.w.values;
  const auto each = [&](auto load) {
#pragma unroll
    for (int j = 0; j < kEdgesPerLane; j++) {
      if (j * kStride < left) load(j, j * kStride);
    }
  };
  float weights[kEdgesPerLane] = {};
#pragma unroll
  for (int j = 0; j < kEdgesPerLane; j++) edges.ends[j] = bidder.vertex;
  if (graph.indices.wide) {
    const uint64_t *ids = static_cast<const uint64_t *>(graph.indices.data) + slot;
    each([&](int j, int i) { edges.ends[j] = min(__ldg(ids + i), uint64_t{UINT32_MAX}); });
  } else {
    const uint32_t *ids = static_cast<const uint32_t *>(graph.indices.data) + slot;
    each([&](int j, int i) { edges.ends[j] = __ldg(ids + i); });
  }
  if (!kExact && w.type != HK_F32) {
    each([&](int j, int i) { weights[j] = load_any_weight(auction, slot + i); });
  } else if (w.row_bytes == sizeof(Weight) && !graph.edge_ids.data) {
    const Weight *values = reinterpret_cast<const Weight *>(w.data) + slot;
    each([&](int j, int i) { weights[j] = static_cast<float>(__ldg(values + i)); });
  } else {
    int64_t rows[kEdgesPerLane];
    each([&](int j, int i) { rows[j] = hk_edge_id(&graph.edge_ids, slot + i); });
    each([&](int j, int) {
      const Weight *value = reinterpret_cast<const Weight *>(hk_row(&w, rows[j]));
      weights[j] = hk_in_range(rows[j], w.num_rows) ? static_cast<float>(__ldg(value)) : NAN;
    });
  }
  bool sound = true;
#pragma unroll
  for (int j = 0; j < kEdgesPerLane; j++) {
    const bool valid = edges.ends[j] < static_cast<uint32_t>(graph.num_rows) && !isnan(weights[j]);
    const uint32_t grade = hk_grade(weights[j]);
    edges.grades[j] =
        valid && edges.ends[j] != bidder.vertex && grade <= bidder.ceiling ? grade : 0;
    sound &= valid;
  }
  for (int i = 0; !sound && i < min(left, kEdgesPerLane * kStride); i += kStride) {
    report_slot(auction, slot + i);
  }
}

template <int kLanes>
__device__ uint32_t team_max(uint32_t value) {
  if constexpr (kLanes == 32) {
    return warp_fold<Fold::kMax>(value);
  } else {
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2) {
      value = max(value, __shfl_xor_sync(kWholeWarp, value, distance));
    }
    return value;
  }
}

template <bool kExact>
__device__ hk_bid bid_of_lane(hk_bid bid, int source) {
  return {__shfl_sync(kWholeWarp, bid.offer, source),
          kExact ? __shfl_sync(kWholeWarp, bid.weight, source) : 0};
}

template <bool kExact, int kLanes>
__device__ hk_bid team_best(hk_bid bid) {
  if constexpr (kExact) {
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2) {
      const hk_bid other = bid_of_lane<kExact>(bid, lane() ^ distance);
      if (hk_outbids({{}, kExact}, other, bid)) bid = other;
    }
    return bid;
  } else {
    const uint32_t own = hk_grade_of_offer(bid.offer), grade = team_max<kLanes>(own);
    return {uint64_t{grade} << 32 | team_max<kLanes>(own == grade ? uint32_t(bid.offer) : 0)};
  }
}

// Returns the best bid from the floor up, in every lane of the team. The warp's teams go in step,
// so all its lanes must call this, unless they search alone.
//
// Looking up an offer costs far more than loading an edge. So each lane first tries its heaviest
// edge, and then only those that could still beat the team's best.
template <bool kExact, int kLanes>
__device__ hk_bid find_bid(const hk_auction &auction, hk_shuffle ties, const Search &search) {
  const hk_order order = {ties, kExact};
  const auto any = [](bool holds) { return kLanes == 1 ? holds : __any_sync(kWholeWarp, holds); };
  hk_bid best = {HK_NO_OFFER};
  uint32_t bar = search.floor;
  const auto consider = [&](uint32_t v, uint32_t grade, uint64_t held, int64_t slot) {
    const hk_bid bid = hk_make_bid(&auction, order, search.bidder.vertex, v, grade, slot);
    if (hk_outbids(order, bid, best) && hk_would_accept(&auction, order, v, held, bid)) best = bid;
  };
  for (int at = lane() % kLanes; any(at < search.length); at += kLanes * kEdgesPerLane) {
    const int64_t slot = search.begin + at;
    Edges edges;
    load_edges<kExact, kLanes>(auction, search.bidder, slot, search.length - at, edges);
    if (kLanes > 1) {
      uint32_t top = 0, second = 0, end = 0;
      int place = 0;
#pragma unroll
      for (int j = 0; j < kEdgesPerLane; j++) {
        second = max(second, min(top, edges.grades[j]));
        if (edges.grades[j] > top) top = edges.grades[j], end = edges.ends[j], place = j;
      }
      if (top >= bar) consider(end, top, hk_load_word(&auction.offers[end]), slot + place * kLanes);
      bar = max(bar, team_max<kLanes>(hk_grade_of_offer(best.offer)));
      if (!any(second >= bar)) continue;
    }
    uint64_t held[kEdgesPerLane];
#pragma unroll
    for (int j = 0; j < kEdgesPerLane; j++) {
      held[j] = edges.grades[j] >= bar ? hk_load_word(&auction.offers[edges.ends[j]]) : HK_PAIRED;
    }
#pragma unroll
    for (int j = 0; j < kEdgesPerLane; j++) {
      if (edges.grades[j] < hk_grade_of_offer(held[j])) continue;
      consider(edges.ends[j], edges.grades[j], held[j], slot + j * kLanes);
    }
  }
  return team_best<kExact, kLanes>(best);
}

}  // namespace hk::match

#endif
