// Random walks, and PinSAGE's choice of the vertices that they visit most (Ying et al., "Graph
// convolutional neural networks for web-scale recommender systems", 2018). math.h defines each walk
// to the bit.
#ifndef HOPKIT_KERNELS_WALK_WALK_H
#define HOPKIT_KERNELS_WALK_WALK_H

#include "kernels/common/csr.h"
#include "kernels/common/key.h"
#include "kernels/common/size.h"
#include "kernels/common/weights.h"
#include "kernels/runtime/context.h"

// A graph on which a step is taken. Its ids are bounded by graph.indices.bound.
typedef struct hk_leg {
  hk_csr graph;
  hk_weights w;
  // NULL in a job; see hk_wants_sums and hk_memo.
  int64_t *sums;
  int64_t num_memos, *memo_rows;
  struct hk_memo *memos;
} hk_leg;

// Walk n sets out from starts[n / walks_per_start]. A traversal is one step on each leg.
typedef struct hk_walks {
  hk_leg legs[2];
  int num_legs;
  hk_ids starts;
  int64_t walks_per_start, num_steps;
  uint64_t stop_below;  // the chance of stopping, times 2^32
  hk_key key;
} hk_walks;

// A row for each walk, which holds -1 once the walk has ended.
typedef struct hk_traces {
  hk_ids ids;
  int64_t pitch;  // in ids
  bool whole;     // the start and every step; otherwise only the end of each traversal
} hk_traces;

typedef struct hk_walk_job {
  hk_walks walks;
  hk_traces traces;
} hk_walk_job;

HK_C_API hk_kernel_fn hk_walk_cpu;
HK_C_API hk_kernel_fn hk_walk_cuda;

// Each segment of visits emits its most frequent ids, by falling count and then by falling id. A
// visit of -1 is not counted, and a segment whose owner is -1 emits nothing.
typedef struct hk_pinsage_job {
  // Segment b is the traversals of the walks from walks.starts[b], its owner. Or else it is a
  // stretch of `src`, and its owner is at the start of the same stretch of `dst`.
  bool walking;
  hk_walks walks;
  hk_ids src, dst;
  int64_t num_segments, segment_length;  // the length is positive
  int64_t k;                             // at most segment_length

  hk_size size;  // the count's type is that of every result, and holds any visit
  hk_notes notes;
  hk_ids out_src, out_dst, out_count;  // [size.length], padded
} hk_pinsage_job;

// Selects, sets size.count and leaves notes. It uses none of the other results.
HK_C_API hk_kernel_fn hk_pinsage_count_cpu;
HK_C_API hk_kernel_fn hk_pinsage_count_cuda;

HK_C_API hk_kernel_fn hk_pinsage_write_cpu;
HK_C_API hk_kernel_fn hk_pinsage_write_cuda;

#endif
