// The life of a call: read the request, bind it, enter the device, run the op's front, collect
// faults, and hand the results over or release them.
#include <string.h>

#include "registry/frame.h"

// The sizes that these structs had in ABI 1.
#define FIRST_CALL_SIZE (offsetof(hk_call, message) + sizeof(char *))
#define FIRST_HOST_SIZE (offsetof(hk_host, flags) + sizeof(uint64_t))

// Copies a struct that starts with its size into a zeroed one of our size. A newer host's extra
// fields must be zero: an old plugin never ignores a request.
static hk_status read_sized(hk_frame *frame, const char *name, const void *theirs,
                            size_t first_size, void *ours, size_t our_size) {
  const uint32_t size = *(const uint32_t *)theirs;
  if (size < first_size) {
    return hk_fail(frame, HK_ERR_ARGUMENT, "%s.size is %" PRIu32 "; must be sizeof(%s)", name, size,
                   name);
  }
  memcpy(ours, theirs, size < our_size ? size : our_size);
  for (size_t i = our_size; i < size; i++) {
    if (((const char *)theirs)[i] == 0) continue;
    return hk_fail(frame, HK_ERR_UNSUPPORTED, "%s sets a field that is newer than this plugin",
                   name);
  }
  return HK_OK;
}

static hk_status read_request(hk_frame *frame, const hk_call *request) {
  const hk_call *call = &frame->call;
  hk_host *host = &frame->context.host;
  HK_TRY(read_sized(frame, "hk_call", request, FIRST_CALL_SIZE, &frame->call, sizeof *call));
  if (call->host) {
    HK_TRY(read_sized(frame, "hk_host", call->host, FIRST_HOST_SIZE, host, sizeof *host));
  }
  if (call->flags & ~(uint32_t)(HK_CALL_INFER | HK_CALL_NO_SYNC | HK_CALL_VERSIONED)) {
    return hk_fail(frame, HK_ERR_UNSUPPORTED, "hk_call.flags is %#" PRIx32 "; has an unknown flag",
                   call->flags);
  }
  if (host->flags & ~(uint64_t)HK_HOST_RESULTS_ONLY) {
    return hk_fail(frame, HK_ERR_UNSUPPORTED, "hk_host.flags is %#" PRIx64 "; has an unknown flag",
                   host->flags);
  }
  if (host->num_threads < 0) {
    return hk_fail(frame, HK_ERR_ARGUMENT, "hk_host.num_threads is %d; must not be negative",
                   host->num_threads);
  }
  if (call->num_args > 0 && !call->args) {
    return hk_fail(frame, HK_ERR_ARGUMENT, "hk_call.args is NULL, but num_args is not 0");
  }
  if (call->num_results > 0 && !call->results) {
    return hk_fail(frame, HK_ERR_ARGUMENT, "hk_call.results is NULL, but num_results is not 0");
  }
  frame->context.stream = call->stream;
  return HK_OK;
}

// The CUDA device that the call touches, or -1. A CPU call touches one only to read from it.
static int cuda_device_id(const hk_frame *frame) {
  if (hk_on_cuda(frame)) return frame->context.device.device_id;
  for (uint32_t i = 0; i < frame->op->num_params; i++) {
    const hk_view *view = hk_input(frame, (int)i);
    if (view && view->device.device_type == kDLCUDA) return view->device.device_id;
  }
  return -1;
}

hk_status hk_require_may_wait(hk_frame *frame, const char *subject, const char *predicate) {
  const bool forbidden = frame->context.capturing || (frame->call.flags & HK_CALL_NO_SYNC);
  if (!forbidden || hk_inferring(frame) || cuda_device_id(frame) < 0) return HK_OK;
  return hk_fail(frame, HK_ERR_WOULD_SYNC,
                 "%s %s, so the call has to wait for the device, which %s forbids", subject,
                 predicate, frame->context.capturing ? "graph capture" : "HK_CALL_NO_SYNC");
}

static hk_status enter_device(hk_frame *frame) {
  const int device_id = cuda_device_id(frame);
  if (device_id < 0 || hk_inferring(frame)) return HK_OK;
  HK_TRY(hk_cuda_enter(&frame->context, device_id, &frame->guard));
  if (!(frame->op->flags & HK_OP_CAPTURABLE))
    return hk_require_may_wait(frame, "the op", "is not capturable");
  return frame->call.fault ? HK_OK : hk_require_may_wait(frame, "hk_call.fault", "is NULL");
}

hk_status hk_read_back(hk_frame *frame, void *to, const void *from, int64_t bytes) {
  HK_TRY(hk_require_may_wait(frame, "the op", "reads a result back"));
  if (hk_on_cuda(frame)) return hk_cuda_copy_and_wait(&frame->context, to, from, bytes);
  memcpy(to, from, bytes);
  return HK_OK;
}

hk_status hk_read_id(hk_frame *frame, const hk_ids *ids, int64_t position, int64_t *id) {
  const char *from = (const char *)ids->data + position * hk_id_bytes(ids->wide);
  if (ids->wide) return hk_read_back(frame, id, from, sizeof *id);
  int32_t narrow = 0;
  HK_TRY(hk_read_back(frame, &narrow, from, sizeof narrow));
  *id = narrow;
  return HK_OK;
}

bool hk_on_cpu(const hk_frame *frame) { return !hk_on_cuda(frame); }

hk_status hk_run_early(hk_frame *frame, const hk_kernels *kernels, const void *job) {
  if (hk_inferring(frame)) return HK_OK;
  HK_TRY(hk_prepare_faults(frame));
  if (hk_on_cuda(frame)) return kernels->cuda(&frame->context, job);
  HK_TRY(kernels->cpu(&frame->context, job));
  return hk_collect_faults(frame);  // free here, and it spares any later kernel
}

hk_status hk_run(hk_frame *frame, const hk_kernels *kernels, const void *job) {
  HK_TRY(hk_check_destinations_used(frame));
  return hk_run_early(frame, kernels, job);
}

static hk_status perform(hk_frame *frame, const hk_call *request) {
  HK_TRY(read_request(frame, request));
  HK_TRY(hk_bind(frame));
  HK_TRY(hk_place(frame));
  HK_TRY(enter_device(frame));
  hk_status status = ((const hk_op_node *)frame->op)->front(frame);
  if (status == HK_OK) status = hk_check_destinations_used(frame);
  // Bad data changes a count, so it is the likelier reason why a destination does not fit.
  if (status == HK_OK || status == HK_ERR_ARGUMENT) HK_TRY(hk_collect_faults(frame));
  return status;
}

hk_status hk_dispatch(const hk_op *op, const hk_call *call) {
  if (!op || !call) return HK_ERR_ARGUMENT;
  hk_frame frame;
  memset(&frame, 0, offsetof(hk_frame, slots));
  frame.op = op;
  frame.context.allocate_scratch = hk_allocate_scratch;

  const hk_status status = perform(&frame, call);
  if (status != HK_OK && !frame.has_message) {  // kernels and the runtime write no messages
    const char *reason = frame.context.device_error;
    hk_fail(&frame, status, "%s%s", reason ? "CUDA: " : "", reason ? reason : "a kernel failed");
  }
  hk_release_scratch(&frame);
  for (int i = 0; status != HK_OK && i < HK_MAX_RESULTS; i++) hk_delete_value(&frame.results[i]);
  hk_cuda_leave(&frame.guard);
  for (uint32_t i = 0; frame.call.results && i < frame.call.num_results; i++) {
    frame.call.results[i] = i < HK_MAX_RESULTS ? frame.results[i] : (hk_value){HK_NONE};
  }
  return status;
}
