// The CPU's loops over a batch of ids, which are compiled for each instruction set.
#ifndef HOPKIT_KERNELS_PARTITION_LOCATE_H
#define HOPKIT_KERNELS_PARTITION_LOCATE_H

#include "kernels/partition/math.h"

// A batch stays in the L1 between a loop that finds its parts and one that uses them.
enum { HK_BATCH_IDS = 256 };

// What it takes to place the ids of one call. The ranges have been checked.
typedef struct hk_locator {
  hk_partition partition;
  hk_ids ids;
  const hk_faults *faults;
  int64_t last_id;
  const uint32_t *guide;  // with ranges: an entry for each bucket, and one more
  int guide_shift;
} hk_locator;

// Each takes a range of at most HK_BATCH_IDS positions in the ids, and reports the offenders.
typedef struct hk_batch_loops {
  // Position i gets parts[i - batch.begin], which is a part even for an offender.
  void (*find_parts)(const hk_locator *locator, hk_range batch, uint32_t *parts);
  void (*to_local)(const hk_locator *locator, hk_range batch, const hk_ids *out);
  void (*to_global)(const hk_faults *faults, const hk_id_map_job *job, hk_range batch);
} hk_batch_loops;

extern const hk_batch_loops hk_batch_loops_portable, hk_batch_loops_avx2, hk_batch_loops_avx512;

#endif
