// The two ways in which CUDA fills the picks, all but their offsets. The job has segments.
#ifndef HOPKIT_KERNELS_WALK_SELECT_CUH
#define HOPKIT_KERNELS_WALK_SELECT_CUH

#include "kernels/walk/picks.h"

namespace hk::walk {

// The longest segment whose tables fit in 48 KiB of shared memory.
constexpr int kMostOnChip = 2048;

hk_status select_on_chip(hk_context *context, const hk_pinsage_job &job, const hk_picks &picks);
hk_status select_by_sorting(hk_context *context, const hk_pinsage_job &job, const hk_picks &picks);

}  // namespace hk::walk

#endif
