// HK_BY_SCALE for one row: its shares, and the scale that gives it the right variance.
#include "kernels/sample/select.h"

// A longer row is taken in pieces.
enum { HELD = 4096 };

typedef struct row_edges {
  const hk_items *batch;
  int64_t first_item, degree;
  const float *given;     // the rarities of the whole row, or NULL for the edges' own
  int64_t first;          // of those held; -1 for none
  const float *shares;    // of those held; NULL without weights
  const float *rarities;  // of those held
  float own[HELD];
} row_edges;

typedef struct free_sums {
  int64_t terms, squares;
} free_sums;

// Holds the edges from the row's `first` on, and returns their number.
HK_ALWAYS_INLINE int hold(row_edges *restrict edges, int64_t first) {
  const int count = (int)hk_min(edges->degree - first, HELD);
  if (first == edges->first) return count;
  const hk_items *batch = edges->batch;
  edges->first = first;
  edges->shares = batch->shares ? batch->shares + edges->first_item + first : NULL;
  edges->rarities = edges->given ? edges->given + first : edges->own;
  if (edges->given || !edges->shares) return count;
  for (int i = 0; i < count; i++) {
    edges->own[i] = edges->shares[i] > 0 ? hk_share_rarity(edges->shares[i]) : 0;
  }
  return count;
}

// Whole vectors, so that a short row has no scalar tail. They end in zeros, which are never free.
HK_ALWAYS_INLINE hk_vf32 vector_at(const float *values, int i, int count) {
  const bool lacks_masks = HK_VECTOR_BYTES == 16;
  if (lacks_masks && count - i >= HK_WORDS) return hk_vload_f32(HK_F32, values + i, HK_WORDS);
  return hk_vload_f32(HK_F32, values + i, (int)hk_min(count - i, HK_WORDS));
}

// The largest term, or the largest rarity. They order like their bits, which vectorises.
HK_ALWAYS_INLINE float largest_of(row_edges *edges, bool terms) {
  int32_t largest = 0;
  hk_vi32 tops = {0};
  for (int64_t first = 0; first < edges->degree; first += HELD) {
    const int count = hold(edges, first);
    for (int i = 0; terms && edges->shares && i < count; i++) {
      const float term = hk_term(edges->shares[i], edges->rarities[i]);
      const int32_t bits = (int32_t)hk_bits_of_float(term);
      largest = bits > largest ? bits : largest;
    }
    if (terms && edges->shares) continue;
    for (int i = 0; i < count; i += HK_WORDS) {
      const hk_vi32 bits = (hk_vi32)vector_at(edges->rarities, i, count);
      tops ^= (tops ^ bits) & (bits > tops);
    }
  }
  for (int lane = 0; lane < HK_WORDS; lane++) largest = tops[lane] > largest ? tops[lane] : largest;
  return hk_float_of_bits((uint32_t)largest);
}

// Without weights a term is a rarity, and fits 32 bits. The count of free edges rides in the sum's
// high bits, to save a reduction.
HK_ALWAYS_INLINE free_sums sum_even(const float *rarities, int count, float scale, float factor) {
  enum { COUNT_SHIFT = 48 };
  hk_vi64 terms = {0};
  hk_vi32 counts = {0};
  for (int i = 0; i < count; i += HK_WORDS) {
    const hk_vf32 values = vector_at(rarities, i, count);
    const hk_vi32 is_free = values > scale;
    const hk_vu64 pairs = (hk_vu64)(__builtin_convertvector(values * factor, hk_vi32) & is_free);
    terms += (hk_vi64)((pairs & UINT32_MAX) + (pairs >> 32));
    counts -= is_free;
  }
  terms += (hk_vi64)(((hk_vu64)counts + ((hk_vu64)counts >> 32)) << COUNT_SHIFT);
  int64_t sum = 0;
  HK_UNROLLED(lane, HK_WORDS / 2, sum += terms[lane % (HK_WORDS / 2)])
  return (free_sums){sum & ((INT64_C(1) << COUNT_SHIFT) - 1),
                     (sum >> COUNT_SHIFT) * (int64_t)HK_UNIT};
}

static free_sums sum_weighted(const row_edges *edges, int count, float scale, float factor,
                              float unit) {
  free_sums sums = {0, 0};
  for (int i = 0; i < count; i++) {
    const float share = edges->shares[i];
    const int64_t is_free = -(int64_t)(edges->rarities[i] > scale);
    sums.terms += hk_fixed(hk_term(share, edges->rarities[i]), factor) & is_free;
    sums.squares += hk_fixed(share * share, unit) & is_free;
  }
  return sums;
}

static float solve(row_edges *edges, double slack) {
  const float largest = largest_of(edges, true);
  const float unit = edges->shares ? (float)hk_row_unit(edges->degree) : HK_UNIT;
  const float factor = unit / largest;
  float scale = 0;
  free_sums last = {-1, -1};
  for (int pass = 0; pass < HK_MOST_PASSES && largest > 0; pass++) {
    free_sums sums = {0, 0};
    for (int64_t first = 0; first < edges->degree; first += HELD) {
      const int count = hold(edges, first);
      const free_sums part = edges->shares ? sum_weighted(edges, count, scale, factor, unit)
                                           : sum_even(edges->rarities, count, scale, factor);
      sums = (free_sums){sums.terms + part.terms, sums.squares + part.squares};
    }
    if (sums.terms == last.terms && sums.squares == last.squares) break;  // saves the division
    last = sums;
    const float next = hk_next_scale(sums.terms, sums.squares, factor, unit, slack);
    if (!(next > scale)) break;
    scale = next;
  }
  return scale;
}

void hk_solve_row(const hk_items *batch, int64_t row, double slack, const float *rarities) {
  row_edges edges;
  edges.batch = batch;
  edges.first_item = batch->starts[row] + 1;
  edges.degree = hk_degree(batch, row);
  edges.given = rarities;
  edges.first = -1;
  edges.shares = edges.rarities = NULL;
  float *scale = &batch->scales[row];
  if (batch->job->fanout < edges.degree) {
    *scale = solve(&edges, slack);
  } else {
    const float largest = largest_of(&edges, false);
    *scale = largest > *scale ? largest : *scale;
  }
}

double hk_weigh_row(const hk_items *batch, int64_t row) {
  const int64_t first_slot = batch->slots[row].begin;
  const int64_t degree = hk_degree(batch, row);
  const hk_weights w = batch->job->w;
  const hk_ids edge_ids = batch->job->graph.edge_ids;
  double held[HELD];
  double heaviest = 0;
  for (int64_t j = 0; j < degree; j++) {
    const double weight = hk_load_weight(batch->faults, &w, &edge_ids, first_slot + j);
    heaviest = weight > heaviest ? weight : heaviest;
    if (j < HELD) held[j] = weight;
  }
  batch->heaviest[row] = heaviest;
  float *shares = batch->shares + batch->starts[row];
  *shares++ = 0;
  for (int64_t j = 0; j < hk_min(degree, HELD); j++) shares[j] = hk_share(held[j], heaviest);
  for (int64_t j = HELD; j < degree; j++) {
    shares[j] = hk_share(hk_load_weight(batch->faults, &w, &edge_ids, first_slot + j), heaviest);
  }
  const float unit = (float)hk_row_unit(hk_max(degree, 1));
  int64_t mass = 0;
  for (int64_t j = 0; j < degree; j++) mass += hk_fixed(shares[j], unit);
  return (double)mass / unit;
}
