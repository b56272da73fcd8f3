/* Runs any op of any plugin as a custom call of XLA: on XLA's stream, into XLA's results, and on a
 * GPU with XLA's memory for scratch. hopkit/jax/_handler.py loads and registers it.
 *
 * It does not offer to join XLA's command buffers. Their replays would skip the code that raises an
 * earlier fault and obeys strict mode, and would reuse scratch that had been given back. */
#include <stdio.h>
#include <stdlib.h>

#include "python/bridge.h"
#include "python/xla/arguments.h"

#define EXPORTED __attribute__((visibility("default")))

/* XLA refuses to promise more. */
enum { MAX_ALIGNMENT = 16 };
enum { MESSAGE_BYTES = 512 };

static const hk_bridge *bridge;

static ffi_error *new_error(const ffi_frame *frame, hk_status status, const char *message) {
  ffi_new_error args = {.head = {sizeof args}, .message = message};
  switch (status) {
    case HK_ERR_ARGUMENT:
    case HK_ERR_CAPACITY:
    case HK_ERR_UNSUPPORTED: args.code = FFI_INVALID_ARGUMENT; break;
    case HK_ERR_INDEX: args.code = FFI_OUT_OF_RANGE; break;
    case HK_ERR_MEMORY: args.code = FFI_RESOURCE_EXHAUSTED; break;
    default: args.code = FFI_INTERNAL;
  }
  return frame->api->new_error(&args);
}

static void drop_error(const ffi_frame *frame, ffi_error *error) {
  ffi_delete_error args = {.head = {sizeof args}, .error = error};
  if (error) frame->api->delete_error(&args);
}

typedef struct scratch {
  DLManagedTensorVersioned managed;
  int64_t bytes;
  const ffi_frame *frame;
  int64_t shape[];
} scratch;

static void release_scratch(DLManagedTensorVersioned *managed) {
  scratch *block = managed->manager_ctx;
  const ffi_frame *frame = block->frame;
  ffi_release args = {{sizeof args}, frame->context, block->bytes, managed->dl_tensor.data};
  drop_error(frame, frame->api->release(&args));
  free(block);
}

/* XLA's allocator works in the order of its compute stream. Every result has a destination, so a
 * plugin asks only for scratch. */
static DLManagedTensorVersioned *allocate_scratch(void *self, const DLTensor *like, int32_t purpose,
                                                  void *stream) {
  (void)stream;
  const ffi_frame *frame = self;
  const size_t shape_bytes = (size_t)like->ndim * sizeof(int64_t);
  scratch *block = purpose == HK_SCRATCH ? malloc(sizeof *block + shape_bytes) : NULL;
  if (!block) return NULL;
  const int64_t element_bytes = (like->dtype.bits * like->dtype.lanes + 7) / 8;
  int64_t bytes = element_bytes;
  for (int axis = 0; axis < like->ndim; axis++) {
    block->shape[axis] = like->shape[axis];
    bytes *= like->shape[axis];
  }
  ffi_allocate args = {{sizeof args}, frame->context, bytes, element_bytes > 1 ? MAX_ALIGNMENT : 1};
  ffi_error *error = frame->api->allocate(&args);
  if (error) {
    drop_error(frame, error); /* the plugin's own message gives the size */
    free(block);
    return NULL;
  }
  block->managed = (DLManagedTensorVersioned){
      .version = {1, 0},
      .manager_ctx = block,
      .deleter = release_scratch,
      .dl_tensor = {args.data, like->device, like->ndim, like->dtype, block->shape}};
  block->bytes = bytes;
  block->frame = frame;
  return &block->managed;
}

static ffi_error *place_on_cuda(const ffi_frame *frame, hk_call *call) {
  ffi_get_device device = {{sizeof device}, frame->context};
  ffi_get_stream stream = {{sizeof stream}, frame->context};
  ffi_error *error = frame->api->get_device(&device);
  if (!error) error = frame->api->get_stream(&stream);
  call->device.device_id = device.device_id;
  call->stream = stream.stream;
  return error;
}

static ffi_error *run(const ffi_frame *frame, hk_call call) {
  char message[MESSAGE_BYTES] = "";
  hk_xla_arguments arguments;
  const char *problem = hk_xla_read(frame, call.device, &arguments);
  const hk_op *op = problem ? NULL : bridge->find(arguments.op_name);
  if (!op) {
    (void)snprintf(message, sizeof message, "hopkit's custom call: %s",
                   problem ? problem : "hopkit_op names no op");
    return new_error(frame, HK_ERR_ARGUMENT, message);
  }
  call.args = arguments.args;
  call.num_args = arguments.count;
  call.message = message;
  call.message_size = sizeof message;
  hk_status status = call.device.device_type == kDLCUDA ? bridge->watch_faults(op, &call) : HK_OK;
  if (status == HK_OK) status = op->call(op, &call);
  return status == HK_OK ? NULL : new_error(frame, status, message);
}

static ffi_error *handle(ffi_frame *frame, DLDeviceType device_type) {
  const ffi_extension *extension = frame->head.extensions;
  if (extension && extension->kind == FFI_EXTENSION_METADATA) {
    ffi_metadata *metadata = ((const ffi_metadata_query *)extension)->metadata;
    metadata->version = (ffi_version){{sizeof(ffi_version)}, FFI_MAJOR_VERSION, FFI_MINOR_VERSION};
    metadata->traits = 0;
    return NULL;
  }
  if (frame->stage != FFI_STAGE_EXECUTE) return NULL;
  hk_host host = {.size = sizeof host, .num_threads = bridge->max_threads(), .self = frame};
  hk_call call = {.size = sizeof call, .host = &host, .device = {device_type, 0}};
  if (device_type == kDLCUDA) {
    host.alloc = allocate_scratch; /* XLA has no allocator to lend on the CPU */
    ffi_error *error = place_on_cuda(frame, &call);
    if (error) return error;
  }
  return run(frame, call);
}

/* Must come before the handlers are registered. */
EXPORTED void hopkit_xla_connect(const hk_bridge *lent) { bridge = lent; }

EXPORTED ffi_error *hopkit_xla_cpu(ffi_frame *frame) { return handle(frame, kDLCPU); }

EXPORTED ffi_error *hopkit_xla_cuda(ffi_frame *frame) { return handle(frame, kDLCUDA); }
