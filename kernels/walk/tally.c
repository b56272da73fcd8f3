// Whether an id is new, and whether it beats another, are both unpredictable, so neither is a
// branch here. The hash and the pivots are seeded by an address: no fixed input is slow, and the
// ranking is the same whatever they are.
#include "kernels/walk/tally.h"

#include <string.h>

#include "kernels/walk/picks.h"

enum {
  SPARSE_TABLE_SLOTS = 2048,  // within L1, fewer collisions are worth a table of 8 slots a visit
  FEW_ENTRIES = 12,           // are ranked by comparing all pairs
};

static int table_bits(int64_t segment_length) {
  const int64_t slots =
      hk_max(segment_length + segment_length / 2, hk_min(8 * segment_length, SPARSE_TABLE_SLOTS));
  return 64 - __builtin_clzll(slots - 1);
}

int64_t hk_tally_bytes(int64_t segment_length) {
  return ((INT64_C(1) << table_bits(segment_length)) + segment_length) * sizeof(hk_tallied);
}

hk_tally hk_start_tally(char *memory, int64_t segment_length) {
  hk_tallied *table = (hk_tallied *)memory;
  const int bits = table_bits(segment_length);
  memset(table, 0, sizeof *table << bits);
  return (hk_tally){table, table + (INT64_C(1) << bits), bits, hk_hash(0, (uintptr_t)memory)};
}

// Leaves the table's used slots in the entries' ids, and returns how many they are.
HK_ALWAYS_INLINE int64_t fill_table(hk_tally tally, hk_ids visits, bool wide, hk_range segment) {
  const uint64_t mask = (UINT64_C(1) << tally.table_bits) - 1;
  int64_t num_used = 0;
  visits.wide = wide;
  for (int64_t i = segment.begin; i < segment.end; i++) {
    const int64_t id = hk_id(&visits, i);
    // One multiplication alone would crowd ids of certain strides together.
    const uint64_t mixed = ((uint64_t)id ^ tally.seed) * 0x9e3779b97f4a7c15U;
    uint64_t at = (mixed ^ mixed >> 32) * 0xbf58476d1ce4e5b9U >> (64 - tally.table_bits);
    while ((tally.table[at].id ^ id) & -(int64_t)(tally.table[at].count != 0)) at = (at + 1) & mask;
    const int64_t count = tally.table[at].count;
    tally.table[at].id = id;
    tally.table[at].count = count + 1;
    tally.entries[num_used].id = (int64_t)at;
    num_used += count == 0;
  }
  return num_used;
}

int64_t hk_count_ids(const hk_faults *faults, const hk_tally *tally, const hk_ids *visits,
                     hk_range segment) {
  const int64_t num_used = visits->wide ? fill_table(*tally, *visits, true, segment)
                                        : fill_table(*tally, *visits, false, segment);
  hk_tallied *table = tally->table;
  hk_tallied *entries = tally->entries;
  int64_t num_entries = 0;
  int64_t least = 0;
  for (int64_t i = 0; i < num_used; i++) {
    hk_tallied *slot = &table[entries[i].id];
    const int64_t id = slot->id;
    entries[num_entries] = *slot;
    slot->count = 0;
    num_entries += id >= 0;
    least = hk_min(least, id);
  }
  for (int64_t i = segment.begin; least < -1 && i < segment.end; i++) {
    hk_checked_visit(faults, visits, i, hk_id(visits, i));
  }
  return num_entries;
}

// The larger id wins a tie of counts.
static inline bool beats(hk_tallied a, hk_tallied b) { return a.count + (a.id > b.id) > b.count; }

static void sort_few(hk_tallied *entries, int64_t count) {
  hk_tallied unsorted[FEW_ENTRIES];
  for (int64_t i = 0; i < count; i++) unsorted[i] = entries[i];
  for (int64_t i = 0; i < count; i++) {
    int64_t rank = 0;
    for (int64_t j = 0; j < count; j++) rank += beats(unsorted[j], unsorted[i]);
    entries[rank] = unsorted[i];
  }
}

// Moves the entries that beat entries[chosen] ahead of it, and returns its new place.
static int64_t partition(hk_tallied *entries, int64_t count, int64_t chosen) {
  const hk_tallied pivot = entries[chosen];
  entries[chosen] = entries[count - 1];
  int64_t place = 0;
  for (int64_t i = 0; i < count - 1; i++) {
    const hk_tallied entry = entries[i];
    entries[i] = entries[place];
    entries[place] = entry;
    place += beats(entry, pivot);
  }
  entries[count - 1] = entries[place];
  entries[place] = pivot;
  return place;
}

// A quicksort that leaves alone whatever lies past the first k. It recurses on the shorter side.
static void sort_best(hk_tallied *entries, int64_t count, int64_t k, uint64_t seed) {
  while (k > 0 && count > FEW_ENTRIES) {
    seed = hk_hash(seed, 0);
    const int64_t ahead = partition(entries, count, (int64_t)hk_choose(seed, count));
    const int64_t done = ahead + 1;
    if (ahead < count - done) {
      sort_best(entries, ahead, k, seed);
      entries += done;
      count -= done;
      k -= done;
    } else {
      sort_best(entries + done, count - done, k - done, seed);
      count = ahead;
    }
  }
  if (k > 0) sort_few(entries, count);
}

void hk_rank_ids(const hk_tally *tally, int64_t num_entries, int64_t k) {
  sort_best(tally->entries, num_entries, k, tally->seed);
}
