// Gives a front its results: the caller's destinations where there are any, else new tensors.
#include <string.h>

#include "registry/frame.h"

static const hk_view *destination_of(const hk_frame *frame, int result) {
  return hk_input(frame, (int)frame->op->num_params + result);
}

hk_status hk_check_fit(hk_frame *frame, const char *name, const hk_view *view,
                       const hk_view *wanted) {
  if (view->type.code != wanted->type.code || view->type.bits != wanted->type.bits) {
    return hk_fail(frame, HK_ERR_ARGUMENT, "%s is %s; must be %s", name,
                   hk_type_text(view->type).chars, hk_type_text(wanted->type).chars);
  }
  const hk_shape *shape = &wanted->shape;
  if (view->shape.num_axes != shape->num_axes ||
      memcmp(view->shape.extents, shape->extents, shape->num_axes * sizeof(int64_t)) != 0) {
    return hk_fail(frame, HK_ERR_ARGUMENT, "%s has shape %s; must have shape %s", name,
                   hk_shape_text(&view->shape).chars, hk_shape_text(shape).chars);
  }
  return HK_OK;
}

static hk_status check_room(hk_frame *frame, int result) {
  if ((uint32_t)result < frame->call.num_results) return HK_OK;
  return hk_fail(frame, HK_ERR_ARGUMENT,
                 "hk_call.num_results is %" PRIu32 "; needs room for %s, which is result %d",
                 frame->call.num_results, frame->op->results[result].name, result);
}

static hk_status produce(hk_frame *frame, int result, bool pinned, hk_view *view) {
  const char *name = frame->op->results[result].name;
  const hk_view *destination = destination_of(frame, result);
  // Inference leaves open a first extent that the data decides, and checks the rest.
  const bool is_open =
      hk_inferring(frame) && view->shape.num_axes > 0 && view->shape.extents[0] == -1;
  if (is_open)
    view->shape.extents[0] =
        destination && destination->shape.num_axes > 0 ? destination->num_rows : 0;
  HK_TRY(hk_measure(frame, name, view));
  if (is_open && !destination) view->shape.extents[0] = -1;
  frame->produced[result] = true;
  if (!destination) {
    HK_TRY(check_room(frame, result));
    return hk_new_tensor(frame, result, pinned, view, &frame->results[result]);
  }
  HK_TRY(hk_check_fit(frame, name, destination, view));
  *view = *destination;
  return HK_OK;
}

hk_status hk_result(hk_frame *frame, int result, DLDataType type, const hk_shape *shape,
                    hk_view *view) {
  *view = (hk_view){.device = frame->context.device, .type = type, .shape = *shape};
  return produce(frame, result, false, view);
}

hk_status hk_result_matrix(hk_frame *frame, int result, DLDataType type, const hk_shape *shape,
                           hk_matrix *matrix) {
  hk_view view;
  HK_TRY(hk_result(frame, result, type, shape, &view));
  *matrix = hk_matrix_of(&view);
  return HK_OK;
}

static hk_status produce_vector(hk_frame *frame, int result, bool pinned, DLDataType type,
                                int64_t count, void **data) {
  hk_view view = {.device = frame->context.device, .type = type, .shape = {1, {count}}};
  HK_TRY(produce(frame, result, pinned, &view));
  *data = view.data;
  return hk_require_compact(frame, frame->op->results[result].name, &view);
}

hk_status hk_result_vector(hk_frame *frame, int result, DLDataType type, int64_t count,
                           void **data) {
  return produce_vector(frame, result, false, type, count, data);
}

hk_status hk_result_pinned(hk_frame *frame, int result, DLDataType type, int64_t count,
                           void **data) {
  return produce_vector(frame, result, hk_on_cuda(frame), type, count, data);
}

hk_status hk_result_ids(hk_frame *frame, int result, bool wide, int64_t count, hk_ids *ids) {
  *ids = (hk_ids){.count = count, .bound = INT64_MAX, .wide = wide};
  return hk_result_vector(frame, result, hk_id_type(wide), count, &ids->data);
}

hk_status hk_result_scalar(hk_frame *frame, int result, hk_value value) {
  HK_TRY(check_room(frame, result));
  frame->results[result] = value;
  return HK_OK;
}

hk_status hk_result_size(hk_frame *frame, int capacity, int count, const hk_ids *typed_like,
                         hk_size *size) {
  *size = (hk_size){.length = -1, .parameter = (uint32_t)capacity};
  if (hk_given(frame, capacity)) {
    HK_TRY(hk_input_count(frame, capacity, &size->length));
    HK_TRY(hk_require_room(frame, typed_like, size->length, "entries"));
  } else {
    HK_TRY(hk_require_may_wait(frame, hk_param_name(frame, capacity), "is missing"));
  }
  HK_TRY(hk_result_ids(frame, count, typed_like->wide, 1, &size->count));
  size->count.parameter = typed_like->parameter;
  return HK_OK;
}

hk_status hk_settle_size(hk_frame *frame, const hk_kernels *counter, const void *job,
                         hk_size *size) {
  if (size->length >= 0 || hk_inferring(frame)) return HK_OK;
  int64_t *echo = size->echo = hk_on_cuda(frame) ? hk_cuda_borrow_word() : NULL;
  hk_status status = hk_run_early(frame, counter, job);
  size->echo = NULL;
  if (status == HK_OK) {
    status =
        echo ? hk_cuda_wait(&frame->context) : hk_read_id(frame, &size->count, 0, &size->length);
  }
  if (echo) size->length = hk_cuda_return_word(echo);
  return status;
}

hk_status hk_check_destinations_used(hk_frame *frame) {
  for (int result = 0; result < (int)frame->op->num_results; result++) {
    if (frame->produced[result] || !destination_of(frame, result)) continue;
    return hk_fail(frame, HK_ERR_ARGUMENT,
                   "%s has a destination, but this call does not produce it",
                   frame->op->results[result].name);
  }
  return HK_OK;
}
