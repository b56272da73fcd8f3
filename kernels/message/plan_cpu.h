// Cuts and fingerprints on the CPU; plan.h defines them.
#ifndef HOPKIT_KERNELS_MESSAGE_PLAN_CPU_H
#define HOPKIT_KERNELS_MESSAGE_PLAN_CPU_H

#include "kernels/message/plan.h"

// The cut at `item`, a multiple of HK_PLAN_STEP that may be past the last: the plan's if there is
// one. Whatever the offsets, it is in [0, num_rows], or -1 if the plan's does not fit them.
int64_t hk_cut_at(const hk_csr *graph, const hk_plan *plan, int64_t item);

uint64_t hk_fingerprint(const hk_csr *graph);

#endif
