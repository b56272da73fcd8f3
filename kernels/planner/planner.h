// Makes the part of a thorough plan that kernels/runs/runs.h describes.
//
// The planner is a fixed sequence of stable sorts and of *steps*, each of which applies one rule to
// every index of a range. The rules use integers alone, so both devices give the same bytes.
#ifndef HOPKIT_KERNELS_PLANNER_PLANNER_H
#define HOPKIT_KERNELS_PLANNER_PLANNER_H

#include "kernels/runs/runs.h"

// Whether a thorough plan can be made, within twice the bytes of the graph with int32 ids.
HK_SHARED bool hk_suits_thorough_plan(const hk_csr *graph) {
  return graph->num_rows > 0 && graph->num_slots > 0 && hk_unplanned_runs(graph).count < 1 << 29 &&
         hk_thorough_plan_bytes(graph) <= 2 * (int64_t)sizeof(int32_t) * hk_num_items(graph);
}

// Both take an hk_runs_job, whose graph has the number of its columns as the bound of `indices`.
// They are safe on a broken graph, and leave it to others to report it.
HK_C_API hk_kernel_fn hk_plan_runs_cpu;
HK_C_API hk_kernel_fn hk_plan_runs_cuda;

#endif
