// One weight for each edge, as samplers and walks read them.
#ifndef HOPKIT_KERNELS_COMMON_WEIGHTS_H
#define HOPKIT_KERNELS_COMMON_WEIGHTS_H

#include <float.h>

#include "kernels/common/reals.h"

typedef struct hk_weights {
  hk_matrix values;  // by edge id, one to a row
  uint32_t parameter;
  bool given;
} hk_weights;

// The finest fixed point for `count` values of at most 1: the power of two that stands for 1, and
// leaves their sum under 2^62. `count` must be positive.
HK_SHARED double hk_row_unit(int64_t count) {
  const int log_count = (int)(hk_bits_of_double((double)count) >> 52) - 1023;
  return (double)(INT64_C(1) << (61 - log_count));
}

// The weight of `slot`. A bad weight or edge id is reported, and gives 0.
HK_SHARED double hk_load_weight(const hk_faults *faults, const hk_weights *w,
                                const hk_ids *edge_ids, int64_t slot) {
  const int64_t edge = hk_edge_id(edge_ids, slot);
  if (!hk_check_id(faults, edge_ids, slot, edge)) return 0;
  const double weight = hk_load_real(w->values.type, hk_row(&w->values, edge), 0);
  if (weight >= 0 && weight <= DBL_MAX) return weight;
  hk_report(faults, HK_RULE_WEIGHT, w->parameter, edge);
  return 0;
}

#endif
