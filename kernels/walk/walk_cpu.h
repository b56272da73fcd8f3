// Walks on the CPU, for the kernels that store them and for those that only count their visits.
#ifndef HOPKIT_KERNELS_WALK_WALK_CPU_H
#define HOPKIT_KERNELS_WALK_WALK_CPU_H

#include "kernels/walk/walk.h"

// Gives running sums to the legs that want them.
hk_status hk_prepare_walks_cpu(hk_context *context, hk_walks *walks);

// Takes the walks with these numbers. The first of them fills row 0 of `traces`.
void hk_take_walks(const hk_faults *faults, const hk_walks *walks, hk_range numbers,
                   const hk_traces *traces);

#endif
