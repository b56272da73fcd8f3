// Sets a matrix to 0, and leaves the gaps between its rows alone. The job is the hk_matrix.
#ifndef HOPKIT_KERNELS_MESSAGE_CLEAR_H
#define HOPKIT_KERNELS_MESSAGE_CLEAR_H

#include "kernels/common/arrays.h"
#include "kernels/runtime/context.h"

HK_C_API hk_kernel_fn hk_clear_cpu;
HK_C_API hk_kernel_fn hk_clear_cuda;

// Clears some of the rows, on the calling thread.
HK_C_API void hk_clear_rows(const hk_matrix *matrix, hk_range rows);

#endif
