// g-SDDMM: out[e] = op(lhs[u, v or e], rhs[u, v or e]) for each edge e = (u -> v).
//
// Halves are widened, combined in f32, and rounded once. The order of a dot product follows from
// the operands' widths and types, and on the CPU from the instruction set: not from the graph,
// threads, alignment, id types or a plan. Rows of `out` that no slot names are 0.
#ifndef HOPKIT_KERNELS_SDDMM_SDDMM_H
#define HOPKIT_KERNELS_SDDMM_SDDMM_H

#include "kernels/common/broadcast.h"
#include "kernels/message/binary.h"
#include "kernels/runs/runs.h"

// What indexes an operand, in the order of the schema's choices.
typedef enum hk_target { HK_SOURCE, HK_DESTINATION, HK_EDGE } hk_target;

typedef struct hk_operand {
  hk_matrix values;
  hk_target target;
} hk_operand;

typedef struct hk_sddmm_job {
  // `indices` is bounded by the operands that it indexes, and `edge_ids` by those and by `out`.
  hk_csr graph;
  hk_operand lhs, rhs;  // a copy has its one operand as both
  hk_matrix out;
  hk_binary op;
  // Each column of `out` is the sum of this many adjacent products. It is 1 unless `op` is HK_MUL.
  int32_t depth;
  hk_broadcast broadcast;  // to the operands' columns in units of `depth`
  hk_plan plan;
  hk_runs runs;
} hk_sddmm_job;

HK_C_API hk_kernel_fn hk_sddmm_cpu;
HK_C_API hk_kernel_fn hk_sddmm_cuda;

#endif
