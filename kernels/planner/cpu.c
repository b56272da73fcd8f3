#include "kernels/runtime/cpu.h"

#include "kernels/planner/steps.h"

enum { INDICES_PER_TASK = 2048, DIGIT_BITS = 11, NUM_DIGITS = 1 << DIGIT_BITS };

typedef struct step_job {
  const hk_planner *planner;
  hk_step step;
} step_job;

static void take_steps(void *data, hk_range indices) {
  const step_job *job = data;
  const hk_planner planner = *job->planner;
  for (int64_t i = indices.begin; i < indices.end; i++) hk_take_step(&planner, job->step, i);
}

static hk_status for_each(hk_context *context, const hk_planner *planner, hk_step step,
                          int64_t count) {
  hk_parallel_ranges(context, count, INDICES_PER_TASK, take_steps, &(step_job){planner, step});
  return HK_OK;
}

// One thread does it, since it is small beside the votes.
static hk_status sort(hk_context *context, hk_planner *planner, int64_t count,
                      uint32_t largest_key) {
  (void)context;
  for (int shift = 0; (uint64_t)largest_key >> shift > 0; shift += DIGIT_BITS) {
    const hk_sortable from = planner->sorted;
    const hk_sortable to = planner->spare;
    int64_t starts[NUM_DIGITS + 1] = {0};
    for (int64_t i = 0; i < count; i++) starts[(from.keys[i] >> shift) % NUM_DIGITS + 1]++;
    hk_accumulate(starts, NUM_DIGITS, 0);
    for (int64_t i = 0; i < count; i++) {
      const int64_t at = starts[(from.keys[i] >> shift) % NUM_DIGITS]++;
      to.keys[at] = from.keys[i];
      to.values[at] = from.values[i];
    }
    planner->sorted = to;
    planner->spare = from;
  }
  return HK_OK;
}

static hk_status clear(hk_context *context, void *memory, int64_t bytes) {
  (void)context;
  memset(memory, 0, bytes);
  return HK_OK;
}

hk_status hk_plan_runs_cpu(hk_context *context, const void *job) {
  static const hk_planner_device device = {for_each, sort, clear};
  return hk_plan_runs(context, job, &device);
}
