// Counts and places the ids of a few parts eight at a time, with all the cursors in one register.
// In memory, each update of so few cursors would wait for the one before. It takes AVX2.
#ifndef HOPKIT_KERNELS_PARTITION_FEW_H
#define HOPKIT_KERNELS_PARTITION_FEW_H

#include "kernels/common/arrays.h"

enum { HK_FEW_PARTS = 8 };

// Position i has the part parts[i - batch.begin]. The batch's length is a multiple of HK_FEW_PARTS,
// there are that many counts or cursors, and they fit in 32 bits.
typedef struct hk_few_loops {
  void (*count)(hk_range batch, const uint32_t *parts, int64_t *counts);
  void (*place)(const hk_ids *perm, hk_range batch, const uint32_t *parts, int64_t *cursors);
} hk_few_loops;

// The portable ones are NULL.
extern const hk_few_loops hk_few_loops_portable, hk_few_loops_avx2, hk_few_loops_avx512;

#endif
