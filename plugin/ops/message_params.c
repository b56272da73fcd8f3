#include "plugin/ops/message_params.h"

hk_status hk_input_plan(hk_frame *frame, int param, const hk_csr *graph, hk_plan *plan,
                        hk_runs *runs) {
  const hk_view *view = hk_input(frame, param);
  const int64_t quick = hk_plan_bytes(graph), thorough = hk_thorough_plan_bytes(graph);
  const char *name = hk_param_name(frame, param);
  *plan = (hk_plan){0};
  *runs = hk_unplanned_runs(graph);
  if (!view) return HK_OK;
  const int64_t cut_off = thorough - view->num_rows;
  const bool is_thorough = hk_in_range(cut_off, HK_NO_GAIN + 1);
  if (view->shape.num_axes != 1 || (view->num_rows != quick && !is_thorough)) {
    return hk_fail(frame, HK_ERR_ARGUMENT,
                   "%s has shape %s; one made for this graph has shape [%" PRId64 "] or [%" PRId64
                   "]",
                   name, hk_shape_text(&view->shape).chars, quick, thorough);
  }
  *plan = (hk_plan){view->data, (uint32_t)param};
  if (is_thorough && view->data) {
    *runs = hk_planned_runs(graph, plan);
    runs->locality = (hk_locality)cut_off;
  }
  return hk_require_compact(frame, name, view);
}

hk_status hk_require_operands(hk_frame *frame, hk_binary op, int lhs, int rhs) {
  const bool lhs_fits = hk_given(frame, lhs) == hk_reads_lhs(op);
  if (lhs_fits && hk_given(frame, rhs) == hk_reads_rhs(op)) return HK_OK;
  const int misfit = lhs_fits ? rhs : lhs;
  return hk_fail(frame, HK_ERR_ARGUMENT, "%s is %s it", hk_param_name(frame, misfit),
                 hk_given(frame, misfit) ? "given, but op does not use" : "missing, but op needs");
}

int64_t hk_feature_extent(const hk_view *view, int back) {
  return view && back < view->shape.num_axes - 1
             ? view->shape.extents[view->shape.num_axes - 1 - back]
             : 1;
}

hk_status hk_broadcast_operands(hk_frame *frame, int lhs, int rhs, int num_reduced, hk_shape *shape,
                                hk_broadcast *map) {
  const hk_view *left = hk_input(frame, lhs);
  const hk_view *right = hk_input(frame, rhs);
  shape->num_axes = (int)hk_max(left ? left->shape.num_axes : 1, right ? right->shape.num_axes : 1);
  for (int back = 0; back < shape->num_axes - 1; back++) {
    const int64_t left_extent = back < num_reduced ? 1 : hk_feature_extent(left, back);
    const int64_t right_extent = back < num_reduced ? 1 : hk_feature_extent(right, back);
    if (left && right && left_extent != right_extent && left_extent != 1 && right_extent != 1) {
      return hk_fail(
          frame, HK_ERR_ARGUMENT,
          "%s has shape %s and %s has shape %s; after the first axis they must broadcast",
          hk_param_name(frame, lhs), hk_shape_text(&left->shape).chars, hk_param_name(frame, rhs),
          hk_shape_text(&right->shape).chars);
    }
    shape->extents[shape->num_axes - 1 - back] = left_extent == 1 ? right_extent : left_extent;
    if (!hk_broadcast_add_axis(map, left_extent, right_extent)) {
      return hk_fail(frame, HK_ERR_UNSUPPORTED, "%s and %s give rows of 2^30 values or more",
                     hk_param_name(frame, lhs), hk_param_name(frame, rhs));
    }
  }
  return HK_OK;
}
