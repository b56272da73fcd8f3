// Counts the ids of one segment at a time on one CPU thread, and ranks them.
#ifndef HOPKIT_KERNELS_WALK_TALLY_H
#define HOPKIT_KERNELS_WALK_TALLY_H

#include "kernels/common/arrays.h"

typedef struct hk_tallied {
  int64_t id, count;
} hk_tallied;

typedef struct hk_tally {
  hk_tallied *table;    // hashed by id, and empty between segments
  hk_tallied *entries;  // what hk_count_ids found
  int table_bits;
  uint64_t seed;
} hk_tally;

int64_t hk_tally_bytes(int64_t segment_length);

// `memory` holds hk_tally_bytes, and need not be initialised.
hk_tally hk_start_tally(char *memory, int64_t segment_length);

// Lists the distinct ids other than -1 among visits[segment] as the tally's entries, and returns
// how many they are. Ids below -1 are reported and left out.
int64_t hk_count_ids(const hk_faults *faults, const hk_tally *tally, const hk_ids *visits,
                     hk_range segment);

// Puts the best k of the entries first, by falling count and then by falling id.
void hk_rank_ids(const hk_tally *tally, int64_t num_entries, int64_t k);

#endif
