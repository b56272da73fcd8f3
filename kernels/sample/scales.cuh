// HK_BY_SCALE on CUDA: each row's scale and each vertex's rarity, by the steps in math.h, and the
// importances. A round costs two barriers and one gather of each candidate's vertex.
#ifndef HOPKIT_KERNELS_SAMPLE_SCALES_CUH
#define HOPKIT_KERNELS_SAMPLE_SCALES_CUH

#include "kernels/sample/draws.cuh"
#include "kernels/sample/teams.cuh"

namespace hk::sample {

// With more, vertices are reached through the candidates, and no work depends on the columns.
constexpr int kMostColumnsPerItem = 6;

// What the solver keeps of a candidate. One that does not count has a rarity of 0.
struct EvenEdge : Vertex {  // its vertex, some time ago; bids only rise
  __device__ float share() const { return 1; }
  // hk_fixed, which is quicker in 32 bits.
  __device__ static uint32_t fixed(float x, float factor) { return x * factor; }
};

struct alignas(8) WeightedEdge {
  float rarity, own_share;
  static constexpr uint32_t bid = 0;
  __device__ float share() const { return own_share; }
  __device__ static int64_t fixed(float x, float factor) { return hk_fixed(x, factor); }
};

__device__ inline float scale_of(uint64_t bar) { return __uint_as_float(bar); }

// Past L1, which would keep showing a popular vertex's first bid.
__device__ inline Vertex load_vertex(const Batch &batch, int64_t source) {
  if (!hk_in_range(source, batch.job.graph.indices.bound)) return {};
  const uint2 bits = __ldcg(reinterpret_cast<const uint2 *>(batch.vertices + source));
  return {__uint_as_float(bits.x), bits.y};
}

// Once the scales are found. It is meaningless for a candidate with no weight or a bad source.
__device__ inline Flight<float> final_rarities(const Batch &batch, const Candidates &own,
                                               const Flight<double> &weights) {
  Flight<float> rarities;
  if (batch.job.num_rounds > 0) {
    HK_IN_FLIGHT(i) rarities[i] = load_vertex(batch, own.sources[i]).rarity;
    return rarities;
  }
  HK_IN_FLIGHT(i) {
    const double heaviest = weights[i] > 0 ? batch.heaviest[own.rows[i]] : 1;
    rarities[i] = hk_share_rarity(hk_share(weights[i], heaviest));
  }
  return rarities;
}

template <typename Team, typename Edges>
__device__ float solve(Team &team, const Edges &edges, bool is_covered, float unit, double slack,
                       float previous) {
  float largest = 0;
  edges.each([&](int64_t, auto edge) {
    largest = fmaxf(largest, is_covered ? edge.rarity : hk_term(edge.share(), edge.rarity));
  });
  largest = __uint_as_float(team.reduce(Max(), __float_as_uint(largest)));
  if (is_covered) return fmaxf(previous, largest);
  const float factor = unit / largest;
  float scale = 0;
  for (int pass = 0; pass < HK_MOST_PASSES && largest > 0; pass++) {
    uint64_t terms = 0, squares = 0;
    edges.each([&](int64_t, auto edge) {
      if (!(edge.rarity > scale)) return;
      terms += edge.fixed(hk_term(edge.share(), edge.rarity), factor);
      squares += edge.fixed(edge.share() * edge.share(), unit);
    });
    terms = team.reduce(Sum(), terms);
    const float next = hk_next_scale(terms, team.reduce(Sum(), squares), factor, unit, slack);
    if (!(next > scale)) break;
    scale = next;
  }
  return scale;
}

template <typename Edges>
__device__ void place_bids(const Batch &batch, const Edges &edges, int round, float scale) {
  edges.each_flight([&](Flight<int64_t> slots, const auto &own) {
    Flight<uint32_t> bids;
    HK_IN_FLIGHT(i) {
      bids[i] = __float_as_uint(hk_bid(round, scale, own[i].share()));
      if (!(own[i].rarity > 0) || bids[i] <= own[i].bid) slots[i] = -1;
    }
    const Flight<int64_t> sources = load_ids(batch.job.graph.indices, slots);
    Flight<Vertex> vertices;
    // Looking again spares a popular vertex most of its atomics.
    HK_IN_FLIGHT(i) vertices[i] = load_vertex(batch, sources[i]);
    HK_IN_FLIGHT(i) {
      if (vertices[i].rarity > 0 && bids[i] > vertices[i].bid)
        atomicMax(&batch.vertices[sources[i]].bid, bids[i]);
    }
  });
}

template <typename Team>
__device__ auto even_edges(const Batch &batch, const Team &team, const TeamRow &row) {
  return RowValues(batch, team, row, [&batch](const Candidates &own) {
    Flight<EvenEdge> edges;
    HK_IN_FLIGHT(i) edges[i] = {load_vertex(batch, own.sources[i])};
    return edges;
  });
}

template <typename Team>
__device__ auto weighted_edges(const Batch &batch, const Team &team, const TeamRow &row,
                               double heaviest, bool by_vertex) {
  return RowValues(batch, team, row, [&batch, heaviest, by_vertex](const Candidates &own) {
    Flight<WeightedEdge> edges;
    HK_IN_FLIGHT(i) edges[i].rarity = load_vertex(batch, by_vertex ? own.sources[i] : -1).rarity;
    const Flight<double> weights = load_weights(batch, own.slots);
    HK_IN_FLIGHT(i) {
      const float share = hk_share(weights[i], heaviest);
      edges[i] = {share == 0 ? 0 : by_vertex ? edges[i].rarity : hk_share_rarity(share), share};
    }
    return edges;
  });
}

// Finds a row's heaviest weight and its mass.
template <typename Team>
__device__ double weigh(const Batch &batch, Team &team, const TeamRow &row, float unit,
                        double *heaviest) {
  const RowValues weights(batch, team, row,
                          [&](const Candidates &own) { return load_weights(batch, own.slots); });
  double most = 0;
  weights.each([&](int64_t, double weight) { most = weight > most ? weight : most; });
  most = *heaviest = hk_double_of_bits(team.reduce(Max(), hk_bits_of_double(most)));
  uint64_t mass = 0;
  weights.each([&](int64_t, double weight) { mass += hk_fixed(hk_share(weight, most), unit); });
  return static_cast<double>(team.reduce(Sum(), mass)) / unit;
}

// Takes a row through the step before round 0 if `round` is -1, and else through that round's.
template <bool kWeighted, typename Team>
__device__ void advance_row(const Batch &batch, Team &team, const TeamRow &row, int round,
                            bool bids) {
  const int64_t fanout = batch.job.fanout, i = row.index;
  const float unit = kWeighted ? hk_row_unit(row.length) : HK_UNIT;
  double heaviest = 1, mass = row.length;
  if constexpr (kWeighted) {
    if (round < 0) mass = weigh(batch, team, row, unit, &heaviest);
    if (round >= 0) heaviest = batch.heaviest[i];
  }
  const double slack =
      kWeighted && round >= 0 ? batch.slacks[i] : hk_slack(fanout, row.length, mass);
  // Every member has read this by the time that one writes it, past a reduction.
  float scale = round < 0 ? hk_first_scale(fanout, mass) : scale_of(batch.rows[i].bar);
  const auto edges = [&] {
    if constexpr (kWeighted) {
      return weighted_edges(batch, team, row, heaviest, round >= 0);
    } else {
      return even_edges(batch, team, row);
    }
  }();
  if (kWeighted || round >= 0) scale = solve(team, edges, fanout >= row.length, unit, slack, scale);
  if (bids) place_bids(batch, edges, round + 1, scale);
  if (team.rank() > 0) return;
  batch.rows[i].bar = __float_as_uint(scale);
  if (kWeighted && round < 0) batch.heaviest[i] = heaviest, batch.slacks[i] = slack;
}

__device__ inline bool is_sparse(const Batch &batch) {
  return batch.job.graph.indices.bound > kMostColumnsPerItem * batch.num_items();
}

// Calls visit(sources) for all the batch's sources, among others. Only in a sparse batch can a
// source come up twice. Those out of range stand for none.
template <typename Visit>
__device__ void for_all_vertices(const Batch &batch, Visit visit) {
  if (is_sparse(batch)) return for_all_sources(batch, visit);
  const int64_t stride = int64_t{gridDim.x} * kBlockThreads;
  for (int64_t first = blockIdx.x * kBlockThreads + threadIdx.x;
       first < batch.job.graph.indices.bound; first += kInFlight * stride) {
    Flight<int64_t> sources;
    HK_IN_FLIGHT(i) sources[i] = first + i * stride;
    visit(sources);
  }
}

__device__ inline void clear_vertices(const Batch &batch) {
  for_all_vertices(batch, [&](const Flight<int64_t> &sources) {
    HK_IN_FLIGHT(i) {
      if (hk_in_range(sources[i], batch.job.graph.indices.bound))
        batch.vertices[sources[i]] = {1, 0};
    }
  });
}

// Returns this thread's part of the sum of the chances.
__device__ inline uint64_t update_vertices(const Batch &batch) {
  const bool repeats = is_sparse(batch);
  uint64_t chances = 0;
  for_all_vertices(batch, [&](const Flight<int64_t> &sources) {
    Flight<Vertex> vertices;
    HK_IN_FLIGHT(i) vertices[i] = load_vertex(batch, sources[i]);
    // Whoever takes a vertex's bid updates it.
    HK_IN_FLIGHT(i) {
      if (repeats && vertices[i].bid)
        vertices[i].bid = atomicExch(&batch.vertices[sources[i]].bid, 0);
    }
    HK_IN_FLIGHT(i) {
      if (vertices[i].bid == 0) continue;
      const float rarity = hk_next_rarity(vertices[i].rarity, __uint_as_float(vertices[i].bid));
      batch.vertices[sources[i]] = {rarity, 0};
      chances += hk_chance(rarity);
    }
  });
  return chances;
}

// Ends in a barrier.
template <bool kWeighted>
__device__ void find_scales(const Batch &batch) {
  const int num_rounds = batch.job.num_rounds;
  if (num_rounds > 0) {
    clear_vertices(batch);
    meet();
  }
  Planner planner(batch);
  int64_t previous = INT64_MAX;
  bool bids = num_rounds > 0;
  for (int round = -1;; round++) {
    planner.for_each_row<candidates_of>(batch, [&](auto &team, const TeamRow &row) {
      advance_row<kWeighted>(batch, team, row, round, bids);
    });
    meet();
    if (!bids) return;
    const int64_t chances = planner.grid_sum(update_vertices(batch));
    bids = round + 2 < num_rounds && !hk_converged(chances, previous);
    previous = chances;
  }
}

// Turns the raw importances into the final ones.
__device__ inline void normalise_importances(const Batch &batch) {
  const hk_matrix &importance = batch.job.importance;
  Planner(batch).for_each_row<kept_edges_of>(batch, [&](auto &team, const TeamRow &row) {
    const int64_t begin = row.first, count = row.length;
    const auto each = [&](auto visit) {
      for (int64_t i = begin + team.rank(); i < begin + count; i += team.size()) {
        visit(i, hk_load_importance(&importance, i));
      }
    };
    uint64_t largest = 0, sum = 0;
    each([&](int64_t, double raw) { largest = Max::of_two(largest, hk_bits_of_double(raw)); });
    const double factor =
        hk_importance_factor(hk_double_of_bits(team.reduce(Max(), largest)), count);
    each([&](int64_t, double raw) { sum += static_cast<int64_t>(raw * factor); });
    const double ratio = static_cast<double>(count) / static_cast<double>(team.reduce(Sum(), sum));
    each([&](int64_t i, double raw) { hk_store_importance(&importance, i, raw * factor * ratio); });
  });
}

}  // namespace hk::sample

#endif
