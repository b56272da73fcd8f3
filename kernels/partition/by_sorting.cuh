// The permutation for more parts than a tile can count.
#ifndef HOPKIT_KERNELS_PARTITION_BY_SORTING_CUH
#define HOPKIT_KERNELS_PARTITION_BY_SORTING_CUH

#include "kernels/partition/partition.h"

namespace hk::partition {

hk_status permute_by_sorting(hk_context *context, const hk_permutation_job &job);

}  // namespace hk::partition

#endif
