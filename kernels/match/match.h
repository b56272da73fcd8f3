// Matching for coarsening: pairs of neighbours, such that no edge joins two vertices that are left
// single. Self-loops are ignored. A pair's label is its lower id, and a single's is its own.
#ifndef HOPKIT_KERNELS_MATCH_MATCH_H
#define HOPKIT_KERNELS_MATCH_MATCH_H

#include "kernels/common/csr.h"
#include "kernels/common/key.h"
#include "kernels/common/weights.h"
#include "kernels/runtime/context.h"

// The kernels hold a vertex in 32 bits, of which one value means none.
#define HK_MAX_MATCHED_ROWS ((int64_t)UINT32_MAX)

typedef struct hk_match_job {
  hk_csr graph;  // square
  hk_weights w;  // of any sign
  hk_key key;
  bool relabel;  // each label becomes its rank among the labels
  hk_ids labels, num_clusters;
} hk_match_job;

// With weights (suitor.h).
HK_C_API hk_kernel_fn hk_match_greedy_cpu;
HK_C_API hk_kernel_fn hk_match_greedy_cuda;

// Without (picks.h).
HK_C_API hk_kernel_fn hk_match_maximal_cpu;
HK_C_API hk_kernel_fn hk_match_maximal_cuda;

#endif
