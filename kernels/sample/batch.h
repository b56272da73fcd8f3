// A batch on the CPU: its items (math.h), cut into tasks, and a bit for each that is kept.
#ifndef HOPKIT_KERNELS_SAMPLE_BATCH_H
#define HOPKIT_KERNELS_SAMPLE_BATCH_H

#include "kernels/runtime/cpu.h"
#include "kernels/sample/math.h"

enum {
  HK_TASK_ITEMS = 1 << 13,  // a multiple of 64, so that tasks share no mask
  HK_ROWS_AHEAD = 8,        // how far rows are prefetched
  HK_PLACES_AHEAD = 32,     // and places, of which there are this many after the last item
};

typedef struct hk_items {
  const hk_sample_job *job;
  const hk_faults *faults;
  hk_dice dice;
  int64_t num_rows, num_items, num_tasks;
  hk_range *slots;   // [rows]
  int64_t *starts;   // [rows + 1] the item of each row's head
  uint64_t *masks;   // [items / 64]
  int64_t *offsets;  // [tasks + 1] where each task's kept edges go
  uint32_t *words;   // [columns] if there are so many items that a table pays
  // [tasks][sources_per_task] each task's kept sources, which spare the writer a second visit to
  // the graph if they all fit. May be absent.
  hk_ids sources;
  int64_t sources_per_task;

  // Only under HK_BY_SCALE.
  float *scales;     // [rows]
  double *heaviest;  // [rows] given weights
  float *shares;     // [items] given weights
  uint32_t *places;  // [items] given rounds: each source's place in `rarities`
  float *rarities;
  bool places_are_far;  // too many for the cache, so they are prefetched
} hk_items;

static inline hk_range hk_task_items(const hk_items *batch, int64_t task) {
  return (hk_range){task * HK_TASK_ITEMS, hk_min((task + 1) * HK_TASK_ITEMS, batch->num_items)};
}

// The first row whose start is not before `at`.
static inline int64_t hk_first_start_from(const int64_t *starts, int64_t num_rows, int64_t at) {
  hk_range rows = {0, num_rows};
  while (rows.begin < rows.end) {
    const int64_t middle = rows.begin + (rows.end - rows.begin) / 2;
    if (starts[middle] < at) {
      rows.begin = middle + 1;
    } else {
      rows.end = middle;
    }
  }
  return rows.begin;
}

// The first row whose head is not before `item`.
static inline int64_t hk_row_from(const hk_items *batch, int64_t item) {
  return hk_first_start_from(batch->starts, batch->num_rows, item);
}

// The rows whose heads are among `items`.
static inline hk_range hk_rows_of(const hk_items *batch, hk_range items) {
  return (hk_range){hk_row_from(batch, items.begin), hk_row_from(batch, items.end)};
}

static inline int64_t hk_degree(const hk_items *batch, int64_t row) {
  return batch->slots[row].end - batch->slots[row].begin;
}

// The slot of one of a row's items, other than its head.
static inline int64_t hk_slot_of(const hk_items *batch, int64_t row, int64_t item) {
  return batch->slots[row].begin + (item - batch->starts[row] - 1);
}

// Always inlined, because GCC drops a call that does nothing but prefetch.
HK_ALWAYS_INLINE void hk_prefetch_slots(const hk_items *batch, hk_range slots) {
  enum { LINE = 64 };
  if (slots.begin >= slots.end) return;
  const hk_ids *indices = &batch->job->graph.indices;
  const char *data = indices->data;
  const int64_t end = slots.end * hk_id_bytes(indices->wide);
  for (int64_t at = slots.begin * hk_id_bytes(indices->wide); at < end; at += LINE) {
    __builtin_prefetch(data + at, 0, 2);
  }
  __builtin_prefetch(data + end - 1, 0, 2);
}

// Fetches the start of a later row.
HK_ALWAYS_INLINE void hk_prefetch_row(const hk_items *batch, int64_t row) {
  enum { MOST_SLOTS = 256 };
  if (row + HK_ROWS_AHEAD >= batch->num_rows) return;
  const hk_range slots = batch->slots[row + HK_ROWS_AHEAD];
  hk_prefetch_slots(batch, (hk_range){slots.begin, hk_min(slots.end, slots.begin + MOST_SLOTS)});
}

// Under HK_BY_SCALE. An item with no share has no meaningful rarity.
static inline float hk_item_rarity(const hk_items *batch, int64_t item) {
  return batch->places ? batch->rarities[batch->places[item]]
                       : hk_share_rarity(batch->shares[item]);
}

// Fills the masks. It is compiled for each instruction set.
typedef hk_status hk_select_fn(hk_context *context, hk_items *batch);
hk_select_fn hk_sample_select_portable, hk_sample_select_avx2, hk_sample_select_avx512;

#endif
