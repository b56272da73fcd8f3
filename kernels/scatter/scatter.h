// The backward pass of max and min: out[i, c] = the sum of grad[v, c] over the v with arg[v, c] ==
// i.
//
// The CPU adds in the order of v, and halves in f32. CUDA adds in fixed point, in any order. Either
// way a sum's bits depend only on its terms and on the number of rows.
#ifndef HOPKIT_KERNELS_SCATTER_SCATTER_H
#define HOPKIT_KERNELS_SCATTER_SCATTER_H

#include "kernels/common/arrays.h"
#include "kernels/runtime/context.h"

// Any more, and a fixed-point sum would have too few bits left for each term.
enum { HK_MAX_SCATTER_ROWS = 1 << 30 };

typedef struct hk_scatter_job {
  hk_matrix grad, out;  // of one type and width
  hk_ids arg;           // shaped like `grad`, and bounded by the rows of `out`
  int64_t arg_stride;   // in ids
} hk_scatter_job;

HK_C_API hk_kernel_fn hk_scatter_cpu;
HK_C_API hk_kernel_fn hk_scatter_cuda;

// Whether `id`, loaded from that place in `arg`, names a row. It is reported unless it does or is
// -1.
HK_SHARED bool hk_check_arg(const hk_faults *faults, const hk_scatter_job *job, int64_t row,
                            int64_t column, int64_t id) {
  return id != -1 && hk_check_id(faults, &job->arg, row * job->grad.width + column, id);
}

#endif
