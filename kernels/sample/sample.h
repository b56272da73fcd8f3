// One layer of neighbour sampling: LABOR (Balin and Catalyurek, "Layer-Neighbor Sampling", 2023),
// and independent rows. math.h defines each sample to the bit.
//
// A candidate is a slot of a target's row. The kept ones are written in the order of the targets,
// and then of the slots.
#ifndef HOPKIT_KERNELS_SAMPLE_SAMPLE_H
#define HOPKIT_KERNELS_SAMPLE_SAMPLE_H

#include "kernels/common/csr.h"
#include "kernels/common/key.h"
#include "kernels/common/size.h"
#include "kernels/common/weights.h"
#include "kernels/runtime/context.h"

// What keeps a candidate.
typedef enum hk_keep {
  HK_BY_CHANCE,  // its vertex's word is within the row's limit: LABOR-0 without weights
  HK_BY_SCALE,   // the same, with a probability for each edge: weights or importance rounds
  HK_BY_RANK,    // its score is among the row's `fanout` least
  HK_BY_PICKS,   // it is one of `fanout` uniform picks, and no other slot is read
} hk_keep;

// The weight of the second key.
typedef struct hk_blend {
  double value;
  hk_matrix tensor;  // if it has data, the value is there instead, and is unchecked
  uint32_t parameter;
} hk_blend;

typedef struct hk_sample_job {
  hk_csr graph;  // the number of columns is graph.indices.bound
  hk_ids targets;
  hk_ids labels;    // what out_rows calls the targets: themselves, unless they were renumbered
  hk_ids node_ids;  // may be absent; else it covers the columns
  hk_weights w;
  hk_keep keep;
  bool by_slot;    // each row has draws of its own; in LABOR each vertex has
  int num_rounds;  // at most HK_MOST_ROUNDS
  int64_t fanout;  // at most HK_EVERY_EDGE
  int64_t layer;
  hk_key key, key2;  // equal if there is only one
  hk_blend blend;

  hk_size size;
  hk_notes notes;
  // [size.length], padded. The rows may be absent; the importances exist only under HK_BY_SCALE,
  // as f32 or f64.
  hk_ids out_rows, out_cols, out_edge_ids;
  hk_matrix importance;
  hk_ids out_indptr;  // [targets + 1], none above size.length; may be absent
} hk_sample_job;

// Decides what is kept, sets size.count and leaves notes. It uses none of the other results.
HK_C_API hk_kernel_fn hk_sample_count_cpu;
HK_C_API hk_kernel_fn hk_sample_count_cuda;

HK_C_API hk_kernel_fn hk_sample_write_cpu;
HK_C_API hk_kernel_fn hk_sample_write_cuda;

#endif
