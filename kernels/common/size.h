// The length of results that depends on the data.
//
// Without a capacity, a kernel counts, the host waits once, and the results fit exactly. With one,
// nothing waits: the results have that length, and are padded with -1 for ids and 0 for values.
#ifndef HOPKIT_KERNELS_COMMON_SIZE_H
#define HOPKIT_KERNELS_COMMON_SIZE_H

#include "kernels/common/arrays.h"

typedef struct hk_size {
  hk_ids count;        // one entry on the call's device: the length needed
  int64_t length;      // of the results; -1 while a kernel is only counting
  uint32_t parameter;  // the capacity
  int64_t *echo;       // if not NULL, pinned memory that gets the count too, which saves a copy
} hk_size;

// Records the length needed, and reports it if the results are too short. A length that the count's
// type cannot hold is reported too, and recorded as 0 so that nobody allocates for it.
HK_SHARED void hk_set_count(const hk_faults *faults, const hk_size *size, int64_t needed) {
  const bool fits = size->count.wide || needed <= INT32_MAX;
  hk_set_id(&size->count, 0, fits ? needed : 0);
  if (size->echo) *size->echo = fits ? needed : 0;
  if (!fits) {
    hk_report(faults, HK_RULE_COUNT_WIDTH, size->count.parameter, 0);
  } else if (size->length >= 0 && needed > size->length) {
    hk_report(faults, HK_RULE_CAPACITY, size->parameter, needed);
  }
}

// Where a counting kernel leaves its scratch for the kernel that writes the results. It points to
// NULL until then: given a capacity, only the writer is run, and it counts first.
typedef char **hk_notes;

#endif
