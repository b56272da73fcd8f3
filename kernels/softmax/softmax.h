// Edge softmax, for each column of the per-edge values and over the slots of each row:
//   forward:   out = exp(values - their maximum) / the sum of those
//   backward:  out = values * (grad - the sum of values * grad), where `values` is the forward's
//   out
//
// Halves are computed in f32 and rounded once. The order of a sum follows from the shapes, the
// offsets and the kind of processor: not from threads, alignment, strides or ids.
#ifndef HOPKIT_KERNELS_SOFTMAX_SOFTMAX_H
#define HOPKIT_KERNELS_SOFTMAX_SOFTMAX_H

#include "kernels/common/csr.h"
#include "kernels/runtime/context.h"

typedef struct hk_softmax_job {
  // It has no `indices`. Padding gives 0, but given `edge_ids`, only rows that they name are
  // written.
  hk_csr graph;
  hk_matrix values, grad, out;  // of one type and shape
  bool backward;
} hk_softmax_job;

HK_C_API hk_kernel_fn hk_softmax_cpu;
HK_C_API hk_kernel_fn hk_softmax_cuda;

#endif
