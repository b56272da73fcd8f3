// The CPU's inner kernel, which is compiled once for each instruction set. It takes a batch of
// slots, checks their ids and turns them into pointers, and then combines the rows.
#ifndef HOPKIT_KERNELS_SDDMM_COMBINE_H
#define HOPKIT_KERNELS_SDDMM_COMBINE_H

#include "kernels/sddmm/math.h"

enum { HK_COMBINE_ITEMS = 1024 };

// Writes the results of a stretch of at most HK_COMBINE_ITEMS, and returns the first of its slots
// that is padding, or their end. It gives up, having reported it, on a bad id, offset or cut.
typedef int64_t hk_combine_fn(const hk_faults *faults, const hk_sddmm_job *job,
                              const hk_stretch *stretch);

// The same for runs, with at most HK_COMBINE_ITEMS slots in all.
typedef void hk_combine_runs_fn(const hk_faults *faults, const hk_sddmm_job *job,
                                const hk_run_of_slots *runs, int32_t num_runs);

typedef struct hk_combiner {
  hk_combine_fn *stretch;
  hk_combine_runs_fn *runs;
} hk_combiner;

extern const hk_combiner hk_combine_portable, hk_combine_avx2, hk_combine_avx512;

#endif
