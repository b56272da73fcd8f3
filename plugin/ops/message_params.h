// What the fronts of the message-passing ops share. Operands are named by their place in the
// schema.
#ifndef HOPKIT_PLUGIN_OPS_MESSAGE_PARAMS_H
#define HOPKIT_PLUGIN_OPS_MESSAGE_PARAMS_H

#include "kernels/common/broadcast.h"
#include "kernels/message/binary.h"
#include "kernels/runs/runs.h"
#include "plugin/ops/graph_params.h"

#define HK_PLAN_PARAM                                 \
  HK_TENSOR_PARAM("plan", "uint8", HK_PARAM_OPTIONAL, \
                  "From spmm.plan on this graph. A quick plan changes no bit of the result.")

// Reads an HK_PLAN_PARAM. An absent argument gives a zeroed plan, and any but a thorough one gives
// unplanned runs.
hk_status hk_input_plan(hk_frame *frame, int param, const hk_csr *graph, hk_plan *plan,
                        hk_runs *runs);

// Refuses a call that lacks an operand that `op` uses, or gives one that it does not.
hk_status hk_require_operands(hk_frame *frame, hk_binary op, int lhs, int rhs);

// NumPy's rule on every axis but the first; one operand may be absent. The last `num_reduced` axes
// stay out of `map`, and get an extent of 1. The first extent of `shape` is left as it is.
hk_status hk_broadcast_operands(hk_frame *frame, int lhs, int rhs, int num_reduced, hk_shape *shape,
                                hk_broadcast *map);

// The extent of the axis that is `back` places from the last; 1 once the feature axes run out.
int64_t hk_feature_extent(const hk_view *view, int back);

#endif
