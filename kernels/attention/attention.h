// Attention over a graph's edges, with nothing stored for an edge: GAT (Velickovic et al., "Graph
// attention networks", 2018) and scaled dot products. The softmax is taken online (Milakov and
// Gimelshein, "Online normalizer calculation for softmax", 2018), and the backward pass works each
// weight out again from its row's log-sum.
#ifndef HOPKIT_KERNELS_ATTENTION_ATTENTION_H
#define HOPKIT_KERNELS_ATTENTION_ATTENTION_H

#include "kernels/attention/dropout.h"
#include "kernels/runs/runs.h"

// A *pass* visits each edge once. For each head it scores the row's own key against a gathered one,
// and adds what it gathers into two vectors and a scalar:
//
//                       own_keys    own_values  keys        values  first   second   scalars
//   GAT_FORWARD         dst_scores              src_scores  x       out     tangent  log_sum
//   DOT_FORWARD         q                       k           v       out              log_sum
//   GAT_BY_SOURCE       src_scores  x                       grad    grad_x grad_src_scores
//   DOT_BY_DESTINATION  q           grad        k           v               grad_q
//   DOT_BY_SOURCE       k           v           q           grad    grad_v  grad_k
typedef enum hk_attention_kind {
  HK_GAT_FORWARD,
  HK_DOT_FORWARD,
  HK_GAT_BY_SOURCE,
  HK_DOT_BY_DESTINATION,
  HK_DOT_BY_SOURCE,
} hk_attention_kind;

HK_SHARED bool hk_is_forward(hk_attention_kind kind) { return kind <= HK_DOT_FORWARD; }
HK_SHARED bool hk_is_gat(hk_attention_kind kind) {
  return kind == HK_GAT_FORWARD || kind == HK_GAT_BY_SOURCE;
}

// Rows hold under 2^30 values. Every vector has the type of `values`.
typedef struct hk_attention_pass {
  hk_attention_kind kind;
  hk_runs_job work;  // a row is a source in the passes by source, and else a destination
  hk_matrix own_keys, own_values, keys, values;
  hk_matrix first, second, scalars;
  int32_t num_heads;
  int32_t key_width, value_width, first_width, second_width;  // of a head; 0 for what is absent
  double factor;                                              // GAT's slope, or a dot's scale
  hk_dropout dropout;
} hk_attention_pass;

// Before its passes, a backward job makes *notes* on each destination and head: its log-sum, the
// dot product of `grad` and `out`, and its score. The last three matrices are GAT's alone.
typedef struct hk_attention_notes {
  hk_matrix grad, out, log_sum;
  hk_matrix dst_scores, tangent, grad_dst_scores;
} hk_attention_notes;

// The last of a backward job's passes is by source.
typedef struct hk_attention_job {
  hk_attention_pass passes[2];
  int num_passes;
  hk_attention_notes notes;
} hk_attention_job;

HK_C_API hk_kernel_fn hk_attention_cpu;
HK_C_API hk_kernel_fn hk_attention_cuda;

#endif
