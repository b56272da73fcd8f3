// The state of one call, private to the registry.
#ifndef HOPKIT_REGISTRY_FRAME_H
#define HOPKIT_REGISTRY_FRAME_H

#include "kernels/runtime/cuda.h"
#include "registry/registry.h"

// More than any one tensor can hold, and small enough that sums of a few sizes cannot overflow.
#define HK_MAX_BYTES (INT64_C(1) << 56)

enum { HK_MAX_SCRATCH_BLOCKS = 24 };

// An argument or a destination.
typedef struct hk_slot {
  hk_value value;  // HK_NONE if absent
  hk_view view;    // of a tensor
  int choice;      // of a string
  int64_t bound;   // of ids, for messages
  const char *bound_meaning;
  const struct hk_slot *indptr;  // of the graph for whose slots it has entries; else NULL
  int64_t num_slots;             // of the graph whose indptr it is
  const struct hk_slot *ranges;  // of ids that a partition's ranges bound
} hk_slot;

typedef struct hk_scratch_block {
  void *memory;                      // the plugin's own, or else
  DLManagedTensorVersioned *tensor;  // the host's
} hk_scratch_block;

struct hk_frame {
  hk_context context;  // first, so that the scratch callback can find the frame
  const hk_op *op;
  hk_call call;  // a full-size copy
  bool has_message;
  hk_cuda_guard guard;
  uint64_t cpu_fault;
  const hk_slot *last_indptr;  // per-edge values belong to the last graph read
  hk_value results[HK_MAX_RESULTS];
  bool produced[HK_MAX_RESULTS];
  int num_scratch_blocks;
  // A slot for each parameter and then for each result. Only those in use are initialised.
  hk_slot slots[HK_MAX_PARAMS + HK_MAX_RESULTS];
  hk_scratch_block scratch[HK_MAX_SCRATCH_BLOCKS];
};

static inline bool hk_inferring(const hk_frame *frame) { return frame->call.flags & HK_CALL_INFER; }
static inline bool hk_on_cuda(const hk_frame *frame) {
  return frame->context.device.device_type == kDLCUDA;
}
static inline bool hk_holds_tensor(const hk_value *value) {
  return value->kind & (HK_TENSOR | HK_MANAGED | HK_VERSIONED);
}
static inline int hk_num_slots(const hk_op *op) { return (int)(op->num_params + op->num_results); }
static inline const hk_param *hk_slot_schema(const hk_op *op, int slot) {
  return slot < (int)op->num_params ? &op->params[slot] : &op->results[slot - op->num_params];
}

// call.c: refuses a CUDA call that may not wait for the device. The subject and the predicate
// say why it would have to.
hk_status hk_require_may_wait(hk_frame *frame, const char *subject, const char *predicate);

// bind.c: fills the slots from the call's arguments.
hk_status hk_bind(hk_frame *frame);

// placement.c: picks the call's device, and checks that each tensor is within its reach and that
// destinations overlap nothing.
hk_status hk_place(hk_frame *frame);
hk_status hk_check_device(hk_frame *frame, const char *name, DLDevice device, DLDevice user);

// import.c: applies DLPack's rules to a tensor of any kind.
hk_status hk_import(hk_frame *frame, const char *name, const hk_value *value, bool written,
                    hk_view *view);
// Fills in the rest of a compact view from its type and shape.
hk_status hk_measure(hk_frame *frame, const char *name, hk_view *view);
hk_matrix hk_matrix_of(const hk_view *view);

// allocate.c: tensors and scratch from the host or from the plugin.
hk_status hk_new_tensor(hk_frame *frame, int result, bool pinned, hk_view *view, hk_value *value);
void hk_delete_value(hk_value *value);
hk_status hk_allocate_scratch(hk_context *context, int64_t bytes, void **memory);
void hk_release_scratch(hk_frame *frame);

// results.c: refuses a tensor of another type or shape than `wanted`.
hk_status hk_check_fit(hk_frame *frame, const char *name, const hk_view *view,
                       const hk_view *wanted);
// Refuses a destination that the front has not taken.
hk_status hk_check_destinations_used(hk_frame *frame);

// faults.c: gives kernels a word to report to, and turns a report into an error.
hk_status hk_prepare_faults(hk_frame *frame);
hk_status hk_collect_faults(hk_frame *frame);
const char *hk_describe_rule(uint32_t rule);

// messages.c
__attribute__((format(printf, 2, 3))) void hk_append(hk_text *text, const char *format, ...);
hk_text hk_device_text(DLDevice device);
hk_text hk_kinds_text(uint32_t kinds);
hk_text hk_choices_text(const char *allowed);
// NULL if the type has no name.
const char *hk_type_name(DLDataType type);

#endif
