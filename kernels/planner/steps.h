// Every step of the planner, by number.
#ifndef HOPKIT_KERNELS_PLANNER_STEPS_H
#define HOPKIT_KERNELS_PLANNER_STEPS_H

#include "kernels/planner/communities.h"
#include "kernels/planner/gaps.h"
#include "kernels/planner/listing.h"

#define HK_STEP_CASE(name) \
  case HK_STEP_##name: hk_##name(planner, index); break;

HK_SHARED void hk_take_step(const hk_planner *planner, hk_step step, int64_t index) {
  switch (step) { HK_PLANNER_STEPS(HK_STEP_CASE) }
}

#endif
