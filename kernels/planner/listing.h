// The steps that list the runs in the order of their rows.
#ifndef HOPKIT_KERNELS_PLANNER_LISTING_H
#define HOPKIT_KERNELS_PLANNER_LISTING_H

#include "kernels/planner/state.h"

enum { HK_LENGTH_KEYS = 2048 };  // more than the longest run

HK_SHARED hk_run_of_slots hk_numbered_run(const hk_planner *p, int64_t number) {
  return hk_unplanned_run(&p->unheard, &p->graph, &p->runs, number);
}

// A hub's runs would fill windows of their own with many times the usual work, so they are spread.
HK_SHARED uint32_t hk_place_of_run(const hk_planner *p, hk_run_of_slots run) {
  if (run.row < 0) return (uint32_t)p->graph.num_rows;
  if (run.is_first || !hk_is_hub(&p->graph, run.row)) return p->place[run.row];
  return (uint32_t)hk_scale_bits((uint32_t)hk_hash(0, run.begin), p->graph.num_rows);
}

HK_SHARED void hk_key_by_place(const hk_planner *p, int64_t number) {
  p->sorted.keys[number] = hk_place_of_run(p, hk_numbered_run(p, number));
  p->sorted.values[number] = (uint32_t)number;
}

HK_SHARED void hk_key_by_length(const hk_planner *p, int64_t index) {
  const int32_t length = hk_numbered_run(p, p->sorted.values[index]).length;
  p->sorted.keys[index] = (uint32_t)((index / HK_WINDOW_RUNS + 1) * HK_LENGTH_KEYS - 1 - length);
}

HK_SHARED void hk_write_run(const hk_planner *p, int64_t index) {
  const hk_run_of_slots run = hk_numbered_run(p, p->sorted.values[index]);
  hk_set_plan_word(p->runs.list, 2 * index, run.row);
  hk_set_plan_word(p->runs.list, 2 * index + 1, hk_run_word(run));
}

HK_SHARED void hk_write_long_row(const hk_planner *p, int64_t stretch) {
  const hk_runs unplanned = hk_unplanned_runs(&p->graph);
  const hk_long_row found = hk_long_row_at(&p->graph, &unplanned, stretch);
  hk_set_plan_word(p->runs.long_rows, stretch, found.num_runs > 0 ? found.row : -1);
}

#endif
