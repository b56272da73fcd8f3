// g-SpMM: out[v] = reduce over edges e = (u -> v) of op(x[u], w[e]).
//
// Halves are widened, combined and reduced in f32, and rounded once. Under max and min the first
// NaN wins, or else the first of the tied extremes. The order of a sum follows from the shapes, the
// offsets, the processor (its instruction set, or its L2 size and multiprocessors) and a thorough
// plan: not from threads, alignment, id types or a quick plan.
#ifndef HOPKIT_KERNELS_SPMM_SPMM_H
#define HOPKIT_KERNELS_SPMM_SPMM_H

#include "kernels/common/broadcast.h"
#include "kernels/message/binary.h"
#include "kernels/runs/runs.h"

// In the order of the schemas' choices.
typedef enum hk_reduce { HK_SUM, HK_MEAN, HK_MAX, HK_MIN } hk_reduce;

HK_SHARED bool hk_reads_x(hk_binary op) { return hk_reads_lhs(op); }
HK_SHARED bool hk_reads_w(hk_binary op) { return hk_reads_rhs(op); }
HK_SHARED bool hk_is_extremum(hk_reduce reduce) { return reduce >= HK_MAX; }

// Ids shaped like `out`; absent if `data` is NULL.
typedef struct hk_arg_matrix {
  char *data;
  int64_t row_bytes;
  bool wide;
} hk_arg_matrix;

typedef struct hk_spmm_job {
  hk_csr
      graph;  // `indices` is read only with x, and bounded by its rows; `edge_ids` likewise with w
  hk_matrix x, w, out;
  hk_arg_matrix arg_u, arg_e;
  hk_broadcast broadcast;  // x is the left operand
  hk_binary op;
  hk_reduce reduce;
  float empty_value;
  hk_plan plan;
  hk_runs runs;
} hk_spmm_job;

HK_C_API hk_kernel_fn hk_spmm_cpu;
HK_C_API hk_kernel_fn hk_spmm_cuda;

#endif
