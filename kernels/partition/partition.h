// Partition maps: which part owns an id, the id's number within that part, and the stable
// permutation that groups a list of ids by part.
#ifndef HOPKIT_KERNELS_PARTITION_PARTITION_H
#define HOPKIT_KERNELS_PARTITION_PARTITION_H

#include "kernels/common/arrays.h"
#include "kernels/runtime/context.h"

// Divides by multiplying (Granlund and Montgomery, 1994), exactly for all dividends below 2^63.
typedef struct hk_reciprocal {
  uint64_t factor;         // ceil(2^(63 + shift) / divisor)
  uint32_t narrow_factor;  // ceil(2^(31 + shift) / divisor), for dividends below 2^31
  int shift;               // ceil(log2(divisor))
} hk_reciprocal;

// `divisor` is in [1, 2^31).
static inline hk_reciprocal hk_reciprocal_of(uint32_t divisor) {
  hk_reciprocal reciprocal = {0};
  while ((UINT64_C(1) << reciprocal.shift) < divisor) reciprocal.shift++;
  // Long division, 32 bits at a time.
  const uint64_t high = UINT64_C(1) << (31 + reciprocal.shift), low = high % divisor << 32;
  reciprocal.narrow_factor = (uint32_t)((high + divisor - 1) / divisor);
  reciprocal.factor = (high / divisor << 32) + (low + divisor - 1) / divisor;
  return reciprocal;
}

// Part p owns the ids in [ranges[p], ranges[p + 1]) or, where `ranges` is absent, those in
// [0, last_id] that leave the remainder p.
typedef struct hk_partition {
  uint32_t num_parts;        // in [1, 2^31)
  hk_reciprocal reciprocal;  // of num_parts
  int64_t last_id;           // -1 if there are no ids at all; not used with ranges
  hk_ids ranges;             // [num_parts + 1]
} hk_partition;

// All three jobs report broken ranges, and else ids that are out of range. Their results are then
// unspecified, except that `perm` is still a permutation on CUDA, where work that uses it may
// already be queued.
typedef struct hk_permutation_job {
  hk_partition partition;
  hk_ids ids;
  hk_ids perm;      // of ids' type
  int64_t *counts;  // [num_parts]
} hk_permutation_job;

HK_C_API hk_kernel_fn hk_partition_permutation_cpu;
HK_C_API hk_kernel_fn hk_partition_permutation_cuda;

typedef struct hk_id_map_job {
  hk_partition partition;
  hk_ids ids;
  hk_ids out;     // of ids' type
  uint32_t part;  // to which local ids belong
} hk_id_map_job;

HK_C_API hk_kernel_fn hk_partition_to_local_cpu;
HK_C_API hk_kernel_fn hk_partition_to_local_cuda;
HK_C_API hk_kernel_fn hk_partition_to_global_cpu;
HK_C_API hk_kernel_fn hk_partition_to_global_cuda;

#endif
