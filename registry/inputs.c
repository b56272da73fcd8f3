// Gives a front its bound arguments in the forms that kernels take.
#include "registry/frame.h"

const char *hk_param_name(const hk_frame *frame, int param) {
  return frame->op->params[param].name;
}

bool hk_given(const hk_frame *frame, int param) {
  return frame->slots[param].value.kind != HK_NONE;
}

bool hk_flag(const hk_frame *frame, int param) { return frame->slots[param].value.as.i != 0; }

int64_t hk_input_int(const hk_frame *frame, int param) { return frame->slots[param].value.as.i; }

double hk_input_float(const hk_frame *frame, int param) { return frame->slots[param].value.as.f; }

int hk_choice(const hk_frame *frame, int param) {
  return hk_given(frame, param) ? frame->slots[param].choice : -1;
}

hk_status hk_input_count(hk_frame *frame, int param, int64_t *count) {
  *count = frame->slots[param].value.as.i;
  if (hk_in_range(*count, INT64_C(1) << 48)) return HK_OK;
  return hk_fail(frame, HK_ERR_ARGUMENT, "%s is %" PRId64 "; must be in [0, 2^48)",
                 hk_param_name(frame, param), *count);
}

const hk_view *hk_input(const hk_frame *frame, int param) {
  return hk_holds_tensor(&frame->slots[param].value) ? &frame->slots[param].view : NULL;
}

hk_status hk_require_compact(hk_frame *frame, const char *name, const hk_view *view) {
  if (view->row_bytes == view->width * hk_element_bytes(view)) return HK_OK;
  return hk_fail(frame, HK_ERR_UNSUPPORTED, "%s has stride %" PRId64 "; must be contiguous", name,
                 view->row_bytes / hk_element_bytes(view));
}

hk_status hk_require_same_shape(hk_frame *frame, int param, int like) {
  const hk_shape *shape = &hk_input(frame, param)->shape;
  const hk_shape *wanted = &hk_input(frame, like)->shape;
  bool same = shape->num_axes == wanted->num_axes;
  for (int axis = 0; same && axis < shape->num_axes; axis++) {
    same = shape->extents[axis] == wanted->extents[axis];
  }
  if (same) return HK_OK;
  return hk_fail(frame, HK_ERR_ARGUMENT, "%s has shape %s; must have shape %s, like %s",
                 hk_param_name(frame, param), hk_shape_text(shape).chars,
                 hk_shape_text(wanted).chars, hk_param_name(frame, like));
}

hk_status hk_input_matrix(hk_frame *frame, int param, hk_matrix *matrix) {
  const hk_view *view = hk_input(frame, param);
  *matrix = view ? hk_matrix_of(view) : (hk_matrix){0};
  if (!view || view->shape.num_axes > 0) return HK_OK;
  return hk_fail(frame, HK_ERR_ARGUMENT, "%s has no axes; must have at least one",
                 hk_param_name(frame, param));
}

hk_status hk_input_ids(hk_frame *frame, int param, hk_ids *ids) {
  const hk_view *view = hk_input(frame, param);
  const char *name = hk_param_name(frame, param);
  *ids = (hk_ids){.bound = INT64_MAX, .parameter = (uint32_t)param};
  if (!view) return HK_OK;
  if (view->shape.num_axes != 1) {
    return hk_fail(frame, HK_ERR_ARGUMENT, "%s has shape %s; must have one axis", name,
                   hk_shape_text(&view->shape).chars);
  }
  ids->data = view->data;
  ids->count = view->num_rows;
  ids->wide = view->type.bits == 64;
  return hk_require_compact(frame, name, view);
}

void hk_bound_ids(hk_frame *frame, hk_ids *ids, int64_t bound, const char *meaning) {
  ids->bound = bound;
  frame->slots[ids->parameter].bound = bound;
  frame->slots[ids->parameter].bound_meaning = meaning;
}

hk_status hk_require_room(hk_frame *frame, const hk_ids *ids, int64_t count, const char *things) {
  if (ids->wide || count <= INT32_MAX) return HK_OK;
  return hk_fail(frame, HK_ERR_ARGUMENT, "%s is int32; must be int64 to number %" PRId64 " %s",
                 hk_param_name(frame, (int)ids->parameter), count, things);
}

hk_status hk_require_same_type(hk_frame *frame, const hk_ids *ids, const hk_ids *like) {
  if (ids->wide == like->wide) return HK_OK;
  return hk_fail(frame, HK_ERR_ARGUMENT, "%s is %s; must be %s, like %s",
                 hk_param_name(frame, (int)ids->parameter), hk_type_name(hk_id_type(ids->wide)),
                 hk_type_name(hk_id_type(like->wide)), hk_param_name(frame, (int)like->parameter));
}

hk_status hk_input_ids_beside(hk_frame *frame, int param, const hk_ids *other, hk_ids *ids) {
  HK_TRY(hk_input_ids(frame, param, ids));
  frame->slots[param].indptr = frame->slots[other->parameter].indptr;
  if (!hk_given(frame, param) || ids->count == other->count) return HK_OK;
  return hk_fail(frame, HK_ERR_ARGUMENT, "%s has %" PRId64 " entries; must match %s (%" PRId64 ")",
                 hk_param_name(frame, param), ids->count,
                 hk_param_name(frame, (int)other->parameter), other->count);
}

hk_status hk_input_edge_ids(hk_frame *frame, int param, const hk_ids *slots,
                            const hk_ids *typed_like, hk_ids *edge_ids) {
  HK_TRY(hk_input_ids_beside(frame, param, slots, edge_ids));
  return hk_given(frame, param) ? hk_require_same_type(frame, edge_ids, typed_like) : HK_OK;
}

hk_status hk_input_ranges(hk_frame *frame, int param, const hk_ids *ids, hk_ids *ranges) {
  frame->slots[ids->parameter].ranges = &frame->slots[param];
  return hk_input_ids(frame, param, ranges);
}

hk_status hk_input_offsets(hk_frame *frame, int indptr, int slots, hk_csr *graph) {
  *graph = (hk_csr){0};
  HK_TRY(hk_input_ids(frame, indptr, &graph->indptr));
  if (graph->indptr.count == 0) {
    return hk_fail(frame, HK_ERR_ARGUMENT, "%s is empty; must have one entry more than the rows",
                   hk_param_name(frame, indptr));
  }
  graph->num_rows = graph->indptr.count - 1;
  graph->num_slots = hk_input(frame, slots)->num_rows;
  frame->slots[indptr].num_slots = graph->num_slots;
  frame->slots[slots].indptr = frame->last_indptr = &frame->slots[indptr];
  return HK_OK;
}

hk_status hk_input_csr(hk_frame *frame, int indptr, int indices, hk_csr *graph) {
  HK_TRY(hk_input_offsets(frame, indptr, indices, graph));
  return hk_input_ids(frame, indices, &graph->indices);
}

hk_status hk_cover_edges(hk_frame *frame, int param, int64_t num_slots, hk_ids *edge_ids) {
  const hk_view *values = hk_input(frame, param);
  if (!values) return HK_OK;
  const bool mapped = edge_ids && hk_given(frame, (int)edge_ids->parameter);
  frame->slots[param].indptr = mapped ? NULL : frame->last_indptr;
  if (mapped) {
    hk_bound_ids(frame, edge_ids, values->num_rows, "the rows of the per-edge values");
  } else if (values->num_rows != num_slots) {
    return hk_fail(frame, HK_ERR_ARGUMENT,
                   "%s has %" PRId64 " rows; needs one per edge (%" PRId64 ")",
                   hk_param_name(frame, param), values->num_rows, num_slots);
  }
  return HK_OK;
}

hk_status hk_input_key(hk_frame *frame, int param, hk_key *key) {
  const hk_view *view = hk_input(frame, param);
  const char *name = hk_param_name(frame, param);
  *key = view ? (hk_key){.halves = (const uint32_t *)view->data}
              : (hk_key){.value = (uint64_t)frame->slots[param].value.as.i};
  if (!view) return HK_OK;
  if (hk_view_bytes(view) == sizeof(uint64_t)) return hk_require_compact(frame, name, view);
  return hk_fail(frame, HK_ERR_ARGUMENT, "%s has %" PRId64 " bytes; a key has 8", name,
                 hk_view_bytes(view));
}
