// What the planner's steps share, and what a device must offer to run them.
#ifndef HOPKIT_KERNELS_PLANNER_STATE_H
#define HOPKIT_KERNELS_PLANNER_STATE_H

#include "kernels/planner/planner.h"

typedef struct hk_sortable {
  uint32_t *keys, *values;
} hk_sortable;

enum { HK_RANDOM_ORDER, HK_GIVEN_ORDER, HK_FOUND_ORDER, HK_NUM_ORDERS };

// How far apart the ends of some edges are in each order.
typedef struct hk_gaps {
  uint64_t num_edges;
  uint64_t bits[HK_NUM_ORDERS], num_near[HK_NUM_ORDERS];
} hk_gaps;

typedef struct hk_planner {
  hk_csr graph;
  hk_runs runs;
  hk_faults unheard;
  hk_sortable sorted, spare;  // the values are rows in their order, and later runs in theirs
  // By row: its community so far, which is named after some row; and its place in the order.
  uint32_t *unit, *place;
  // By unit: where its rows lie in the order, the label that it has and the one that it wants.
  uint32_t *first, *end, *label, *wish;
  uint64_t *unit_slots, *label_slots;
  hk_gaps *gaps;
  uint32_t round;
} hk_planner;

// clang-format off
#define HK_PLANNER_STEPS(STEP)                                                                \
  STEP(start_order) STEP(open_level) STEP(gather_units) STEP(vote) STEP(move) STEP(merge_units) \
  STEP(key_by_unit) STEP(note_place) STEP(measure_gaps) STEP(choose_place) STEP(key_by_place)   \
  STEP(key_by_length) STEP(write_run) STEP(write_long_row) STEP(write_findings)
// clang-format on

#define HK_STEP_NAME(name) HK_STEP_##name,
typedef enum hk_step { HK_PLANNER_STEPS(HK_STEP_NAME) } hk_step;

typedef struct hk_planner_device {
  hk_status (*for_each)(hk_context *context, const hk_planner *planner, hk_step step,
                        int64_t count);
  // Sorts the first `count` of `sorted` by key, stably. It may swap `sorted` and `spare`.
  hk_status (*sort)(hk_context *context, hk_planner *planner, int64_t count, uint32_t largest_key);
  hk_status (*clear)(hk_context *context, void *memory, int64_t bytes);
} hk_planner_device;

HK_C_API hk_status hk_plan_runs(hk_context *context, const hk_runs_job *job,
                                const hk_planner_device *device);

HK_SHARED void hk_add_to_total(uint64_t *total, uint64_t term) {
#ifdef __CUDA_ARCH__
  atomicAdd((unsigned long long *)total, term);
#else
  __atomic_fetch_add(total, term, __ATOMIC_RELAXED);
#endif
}

// A row's slots, which lie within the graph even if its offsets are broken.
HK_SHARED hk_range hk_clamped_slots(const hk_csr *graph, int64_t row) {
  hk_range slots = hk_row_slots(graph, row);
  slots.begin = hk_clamp(slots.begin, 0, graph->num_slots);
  slots.end = hk_clamp(slots.end, slots.begin, graph->num_slots);
  return slots;
}

// Only then is a source taken to be the row of the same number.
HK_SHARED bool hk_is_square(const hk_csr *graph) { return graph->indices.bound == graph->num_rows; }

// A row so long that it belongs to every community.
HK_SHARED bool hk_is_hub(const hk_csr *graph, int64_t row) {
  enum { MEAN_DEGREES = 32 };
  const hk_range slots = hk_clamped_slots(graph, row);
  return hk_min(slots.end - slots.begin, UINT32_MAX) * graph->num_rows >
         MEAN_DEGREES * hk_num_items(graph);
}

// A number in [0, count) from 32 random bits.
HK_SHARED uint64_t hk_scale_bits(uint32_t bits, uint64_t count) {
  return (count >> 32) * bits + ((count & UINT32_MAX) * bits >> 32);
}

#endif
