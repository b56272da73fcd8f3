#include "kernels/planner/steps.h"
#include "kernels/runtime/launch.cuh"
#include "kernels/runtime/sort.cuh"

namespace hk::planner {
namespace {

__global__ void take_steps(const __grid_constant__ hk_planner planner, hk_step step,
                           int64_t count) {
  HK_GRID_FOR(i, count) hk_take_step(&planner, step, i);
}

hk_status for_each(hk_context *context, const hk_planner *planner, hk_step step, int64_t count) {
  return launch(context, grid_for(context, count), take_steps, *planner, step, count);
}

hk_status sort(hk_context *context, hk_planner *planner, int64_t count, uint32_t largest_key) {
  Pairs<uint32_t> pairs = {planner->sorted.keys, planner->sorted.values};
  HK_TRY(sort_pairs(context, count, largest_key, &pairs,
                    {planner->spare.keys, planner->spare.values}));
  if (pairs.keys != planner->sorted.keys) planner->spare = planner->sorted;
  planner->sorted = {pairs.keys, pairs.values};
  return HK_OK;
}

hk_status clear(hk_context *context, void *memory, int64_t bytes) {
  return hk_cuda_fill(context, memory, 0, bytes);
}

}  // namespace
}  // namespace hk::planner

hk_status hk_plan_runs_cuda(hk_context *context, const void *job) {
  using namespace hk::planner;
  static constexpr hk_planner_device kDevice = {for_each, sort, clear};
  return hk_plan_runs(context, static_cast<const hk_runs_job *>(job), &kDevice);
}
