// What the samplers decide about one row, edge or vertex, on either device. Every sum that these
// rules take is a sum of integers, and every other reduction a maximum, so neither the order of the
// work nor the device can change a bit of the sample.
#ifndef HOPKIT_KERNELS_SAMPLE_MATH_H
#define HOPKIT_KERNELS_SAMPLE_MATH_H

#include "kernels/common/draws.h"
#include "kernels/sample/sample.h"
#include "kernels/sample/variates.h"

#define HK_EVERY_EDGE (INT64_C(1) << 60)

enum {
  HK_MOST_ROUNDS = 256,
  HK_MOST_PASSES = 64,  // of one row's solver
  HK_MOST_PICKS = 64,   // the largest fanout of HK_BY_PICKS, whose work grows with its square
};

// ---- Candidates

// The candidates of entry i of the targets: none for -1, for an offender, or at fanout 0.
HK_SHARED hk_range hk_target_slots(const hk_faults *faults, const hk_sample_job *job, int64_t i) {
  const hk_range none = {0, 0};
  const int64_t row = hk_id(&job->targets, i);
  if (row == -1 || !hk_check_id(faults, &job->targets, i, row)) return none;
  const hk_range slots = hk_row_slots(&job->graph, row);
  return hk_check_row(faults, &job->graph, row, slots) && job->fanout > 0 ? slots : none;
}

// Both devices lay a batch out as a sequence of items: for each target a head, and then its
// candidates. Equal stretches of items spread a hub over many workers, and a run of empty rows too.
// Under HK_BY_PICKS only the picks are items.
HK_SHARED int64_t hk_row_items(const hk_sample_job *job, int64_t degree) {
  return 1 + (job->keep == HK_BY_PICKS ? hk_min(degree, job->fanout) : degree);
}

// A kept edge, as loaded.
typedef struct hk_edge {
  int64_t target, slot, source, id;
} hk_edge;

// Writes it at position `at` of the results, with -1 for an offender.
HK_SHARED void hk_write_edge(const hk_faults *faults, const hk_sample_job *job, int64_t at,
                             hk_edge edge) {
  if (!hk_check_id(faults, &job->graph.indices, edge.slot, edge.source)) edge.source = -1;
  if (!hk_check_id(faults, &job->graph.edge_ids, edge.slot, edge.id)) edge.id = -1;
  if (job->out_rows.data) hk_set_id(&job->out_rows, at, edge.target);
  hk_set_id(&job->out_cols, at, edge.source);
  hk_set_id(&job->out_edge_ids, at, edge.id);
}

HK_SHARED void hk_write_padding(const hk_sample_job *job, int64_t at) {
  const hk_matrix *importance = &job->importance;
  if (job->out_rows.data) hk_set_id(&job->out_rows, at, -1);
  hk_set_id(&job->out_cols, at, -1);
  hk_set_id(&job->out_edge_ids, at, -1);
  if (importance->data && importance->type == HK_F64) ((double *)importance->data)[at] = 0;
  if (importance->data && importance->type == HK_F32) ((float *)importance->data)[at] = 0;
}

HK_SHARED double hk_slot_weight(const hk_faults *faults, const hk_sample_job *job, int64_t slot) {
  return job->w.given ? hk_load_weight(faults, &job->w, &job->graph.edge_ids, slot) : 1;
}

// ---- Words

typedef struct hk_dice {
  uint64_t stream, stream2;
  double cosine, sine;  // the sine is 0 unless two keys are blended
} hk_dice;

HK_SHARED hk_dice hk_load_dice(const hk_faults *faults, const hk_sample_job *job) {
  const hk_purpose purpose = job->by_slot ? HK_DRAW_NEIGHBORS : HK_DRAW_LABOR;
  const uint64_t key = hk_load_key(&job->key);
  const uint64_t key2 = hk_load_key(&job->key2);
  hk_dice dice = {hk_stream(key, purpose, (uint64_t)job->layer), 0, 1, 0};
  const hk_matrix *tensor = &job->blend.tensor;
  const double blend =
      tensor->data ? hk_load_real(tensor->type, tensor->data, 0) : job->blend.value;
  if (tensor->data && !(blend >= 0 && blend < 1)) {
    hk_report(faults, HK_RULE_FRACTION, job->blend.parameter, 0);
  } else if (blend > 0 && key2 != key) {
    dice.stream2 = hk_stream(key2, purpose, (uint64_t)job->layer);
    dice.sine = hk_quarter_sine((float)blend);  // rounded, so that f32 and f64 agree
    dice.cosine = sqrt(1 - dice.sine * dice.sine);
  }
  return dice;
}

// The id for which the source of `slot` draws, or -1 for an offender.
HK_SHARED int64_t hk_vertex_of(const hk_faults *faults, const hk_sample_job *job, int64_t slot,
                               int64_t source) {
  if (!hk_check_id(faults, &job->graph.indices, slot, source)) return -1;
  if (!job->node_ids.data) return source;
  const int64_t vertex = hk_id(&job->node_ids, source);
  return hk_check_id(faults, &job->node_ids, source, vertex) ? vertex : -1;
}

// The paper's r_t, times 2^32. All rows share it, which is why they agree on whom to keep.
HK_SHARED uint32_t hk_vertex_word(uint64_t stream, uint64_t vertex) {
  return hk_word(hk_draw(stream, vertex / 4, 0), vertex);
}

// Batch dependency (Balin, LaSalle and Catalyurek, arXiv:2310.12403). The word is uniform at any
// blend, and moves smoothly from the first key's to the second's.
HK_SHARED uint32_t hk_blend_words(const hk_dice *dice, uint32_t word, uint32_t word2) {
  return hk_word_of_normal(dice->cosine * hk_normal(word) + dice->sine * hk_normal(word2));
}

// The word of the j-th slot of a graph's row, where rows are independent.
HK_SHARED uint32_t hk_slot_word(const hk_dice *dice, uint64_t row, uint64_t j) {
  return hk_word(hk_draw(dice->stream, row, j / 4), j);
}

// ---- HK_BY_CHANCE

// The largest word that a row keeps.
HK_SHARED uint32_t hk_word_limit(int64_t fanout, int64_t degree) {
  if (fanout >= degree) return UINT32_MAX;
  return (uint32_t)(uint64_t)(ceil((double)fanout / (double)degree * 0x1p32) - 1);
}

// ---- HK_BY_SCALE
//
// An edge is kept with probability min(1, scale / rarity). The scale is its row's: the paper's c_s.
// The rarity is 1 / q_ts: at first the inverse of the edge's share, and after that its source's.
// Edges with no share are left out of every step, but count in the degree.
//
// 1. Without weights, a row's scale starts as hk_first_scale. With weights, it is solved for from
//    there, with the rarities hk_share_rarity.
// 2. In a round, each vertex takes the largest bid of its edges (hk_bid), and updates its rarity,
//    which starts at 1 (hk_next_rarity). Every row is then solved again. The round is the last if
//    hk_converged says so of the sum of hk_chance over the vertices that had a bid.
//
// To solve a row that the fanout covers is to raise its scale to its largest rarity. Any other row
// starts from a scale of 0, and takes hk_next_scale while that rises, up to HK_MOST_PASSES times.

#define HK_LEAST 0x1p-60F
#define HK_MOST 0x1p60F
// 1, in the fixed point of a sum whose terms are near enough in size: those of the chances, and of
// a row without weights.
#define HK_UNIT 0x1p30F

// For x that is not negative. Such floats order like their bits, and integer bounds vectorise.
HK_SHARED float hk_limited(float x) {
  const uint32_t least = hk_bits_of_float(HK_LEAST);
  const uint32_t most = hk_bits_of_float(HK_MOST);
  const uint32_t bits = hk_bits_of_float(x) > least ? hk_bits_of_float(x) : least;
  return hk_float_of_bits(bits < most ? bits : most);
}

// For x * factor in [0, 2^63).
HK_SHARED int64_t hk_fixed(float x, float factor) { return (int64_t)(x * factor); }

// A weight relative to its row's heaviest, so that the size of the weights does not matter.
HK_SHARED float hk_share(double weight, double heaviest) {
  return weight > 0 ? hk_limited((float)(weight / heaviest)) : 0;
}

HK_SHARED float hk_share_rarity(float share) { return 1 / share; }

// A row with weights has the unit hk_row_unit. `mass` is the sum of hk_fixed(share, unit) over the
// row, divided by the unit: without weights, the degree. A row of no mass keeps nothing.
HK_SHARED float hk_first_scale(int64_t fanout, double mass) {
  return hk_limited((float)((double)fanout / mass));
}

// The variance that drawing `fanout` of the row's edges would have.
HK_SHARED double hk_slack(int64_t fanout, int64_t degree, double mass) {
  return mass * mass * (double)(degree - fanout) / ((double)fanout * (double)degree);
}

HK_SHARED float hk_term(float share, float rarity) { return share * share * rarity; }

// Over the free edges, whose rarity is above the present scale, `terms` sums
// hk_fixed(term, factor), where the factor is the unit over the row's largest term, and `squares`
// sums hk_fixed(share * share, unit).
HK_SHARED float hk_next_scale(int64_t terms, int64_t squares, float factor, float unit,
                              double slack) {
  return (float)((double)terms * unit / (factor * ((double)squares + slack * unit)));
}

// Positive, so that bids order like their bits and 0 can mean none.
HK_SHARED float hk_bid(int round, float scale, float share) {
  return hk_limited(round == 0 ? scale * share : scale);
}

HK_SHARED float hk_next_rarity(float rarity, float best_bid) {
  return hk_limited(rarity / best_bid);
}

HK_SHARED int32_t hk_chance(float rarity) { return (int32_t)(HK_UNIT / (rarity > 1 ? rarity : 1)); }

// `previous` is INT64_MAX in the first round.
HK_SHARED bool hk_converged(int64_t chances, int64_t previous) {
  return chances >= previous - previous / 10000;
}

HK_SHARED bool hk_scale_keeps(uint32_t word, float scale, float rarity) {
  const bool drawn = (float)(int32_t)(word >> 1) * rarity < scale * 0x1p31F;
  return rarity <= scale || drawn;
}

// ---- Importances
//
// Each kept edge first stores its raw importance in the result. Its row then multiplies what was
// stored by hk_importance_factor, sums the truncated products, and stores each product times the
// ratio of their number to that sum.

HK_SHARED double hk_raw_importance(double weight, double heaviest, float scale, float rarity) {
  return weight / heaviest * (rarity <= scale ? 1 : (double)rarity / scale);
}

HK_SHARED double hk_load_importance(const hk_matrix *importance, int64_t i) {
  return importance->type == HK_F64 ? ((const double *)importance->data)[i]
                                    : ((const float *)importance->data)[i];
}

// Never as 0, however light the edge.
HK_SHARED void hk_store_importance(const hk_matrix *importance, int64_t i, double value) {
  if (importance->type == HK_F64) {
    ((double *)importance->data)[i] = value > 0x1p-900 ? value : 0x1p-900;
  } else {
    ((float *)importance->data)[i] = value > FLT_MIN ? (float)value : FLT_MIN;
  }
}

HK_SHARED double hk_importance_factor(double largest, int64_t num_kept) {
  return 0x1p62 / (double)num_kept / largest;
}

// ---- HK_BY_RANK

#define HK_NO_SCORE ((uint64_t)INT64_MAX)  // never kept

// A row keeps its `fanout` least scores, and of equal ones the first. By vertex, that is sequential
// Poisson sampling (Ohlsson, 1998); by slot, successive draws in proportion to the weights
// (Efraimidis and Spirakis, 2006). The score is the bits of a positive double.
HK_SHARED uint64_t hk_score(bool by_slot, uint32_t word, double weight) {
  const double variate = by_slot ? hk_exponential(word) : hk_uniform(word);
  // The quotient of a tiny weight would overflow, so part of its exponent is added as an integer,
  // and scores above the knee are halved in bits to fit. Their order stays.
  const uint64_t knee = hk_bits_of_double(0x1p960);
  const uint64_t shrink = weight < 0x1p-900 ? UINT64_C(128) << 52 : 0;
  const uint64_t bits = hk_bits_of_double(variate / (shrink ? weight * 0x1p128 : weight)) + shrink;
  if (!(weight > 0)) return HK_NO_SCORE;
  return bits > knee ? knee + (bits - knee) / 2 : bits;
}

// The score without weights.
HK_SHARED uint64_t hk_even_score(uint32_t word) { return hk_bits_of_double(hk_uniform(word)); }

// The search for a row's cut, which stores nothing and so serves any fanout and degree. It starts
// from the least and the largest score that can be kept, and their number. While it is open, one
// pass over the row counts the scores up to hk_next_probe, for hk_narrow. The cut is then `high`,
// and if `within` still exceeds the fanout, only the first fanout - `below` scores equal to it are
// kept.
typedef struct hk_bracket {
  uint64_t low, high;     // scores of the row
  int64_t below, within;  // how many are under `low`, and how many are not above `high`
  int num_probes;
} hk_bracket;

HK_SHARED bool hk_is_open(const hk_bracket *bracket, int64_t fanout) {
  return bracket->within > fanout && bracket->low < bracket->high;
}

// In [low, high). Scores are spread evenly enough for about three interpolations to do; halving
// the range of their bits now and then bounds the worst case.
HK_SHARED uint64_t hk_next_probe(const hk_bracket *bracket, int64_t fanout) {
  const double low = hk_double_of_bits(bracket->low);
  const float part =
      ((float)(fanout - bracket->below) - 0.5F) / (float)(bracket->within - bracket->below - 1);
  const uint64_t probe = hk_bits_of_double(low + (hk_double_of_bits(bracket->high) - low) * part);
  const bool halves = bracket->num_probes > 4 && bracket->num_probes % 2 == 1;
  if (!halves && probe >= bracket->low && probe < bracket->high) return probe;
  return bracket->low + (bracket->high - bracket->low) / 2;
}

// `nearest` is the largest score up to the probe if `count` reaches the fanout, and else the least
// above it.
HK_SHARED void hk_narrow(hk_bracket *bracket, int64_t fanout, int64_t count, uint64_t nearest) {
  bracket->num_probes++;
  if (count >= fanout) {
    bracket->high = nearest;
    bracket->within = count;
  } else {
    bracket->low = nearest;
    bracket->below = count;
  }
}

// ---- HK_BY_PICKS

// Distinct numbers below `degree`, in rising order: all of them, or `fanout` by Floyd's algorithm.
// Returns how many.
HK_SHARED int hk_pick(const hk_dice *dice, uint64_t row, int64_t degree, int fanout,
                      int64_t *picks) {
  if (degree <= fanout) {
    for (int n = 0; n < degree; n++) picks[n] = n;
    return (int)degree;
  }
  hk_block block = {{0}};
  for (int n = 0; n < fanout; n++) {
    if (n % 2 == 0) block = hk_draw(dice->stream, row, n / 2);
    const int64_t last = degree - fanout + n;
    const int64_t pick = (int64_t)hk_choose(hk_long_word(block, n), last + 1);
    bool taken = false;
    for (int i = 0; i < n; i++) taken |= picks[i] == pick;
    // An insertion with no branch to mispredict.
    int64_t carried = taken ? last : pick;
    for (int i = 0; i < n; i++) {
      const int64_t held = picks[i];
      picks[i] = hk_min(held, carried);
      carried = hk_max(held, carried);
    }
    picks[n] = carried;
  }
  return fanout;
}

#endif
