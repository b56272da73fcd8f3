// The op author's interface. An op is a schema, which is data, and a front: a short function that
// relates the shapes of its arguments, asks for results and runs kernels. Before the front runs,
// the registry has bound the arguments and checked their kinds, types, layouts and devices. The
// frame owns results and scratch, so a front may return at any point without cleaning up.
#ifndef HOPKIT_REGISTRY_REGISTRY_H
#define HOPKIT_REGISTRY_REGISTRY_H

#include <inttypes.h>

#include "kernels/common/csr.h"
#include "kernels/common/key.h"
#include "kernels/common/size.h"
#include "kernels/runtime/context.h"

typedef struct hk_frame hk_frame;

// ---- Schemas

enum { HK_MAX_PARAMS = 24, HK_MAX_RESULTS = 8 };

#define HK_ID_TYPES "int32|int64"
#define HK_REAL_TYPES "float16|bfloat16|float32|float64"

// clang-format off
#define HK_TENSOR_PARAM(name, types, flags, doc) {name, doc, types, HK_TENSOR, flags, {HK_NONE}}
#define HK_INT_PARAM(name, doc) {name, doc, NULL, HK_INT, 0, {HK_NONE}}
#define HK_OPTIONAL_INT_PARAM(name, doc) {name, doc, NULL, HK_INT, HK_PARAM_OPTIONAL, {HK_NONE}}
#define HK_DEFAULT_INT_PARAM(name, fallback, doc) \
  {name, doc, NULL, HK_INT, HK_PARAM_OPTIONAL, {HK_INT, 0, {.i = (fallback)}}}
#define HK_DEFAULT_FLOAT_PARAM(name, fallback, doc) \
  {name, doc, NULL, HK_FLOAT, HK_PARAM_OPTIONAL, {HK_FLOAT, 0, {.f = (fallback)}}}
#define HK_FLAG_PARAM(name, doc) {name, doc, NULL, HK_BOOL, HK_PARAM_OPTIONAL, {HK_BOOL}}
#define HK_CHOICE_PARAM(name, choices, fallback, doc) \
  {name, doc, choices, HK_STRING, HK_PARAM_OPTIONAL, {HK_STRING, 0, {.s = (fallback)}}}
#define HK_KEY_PARAM(name, flags, doc) \
  {name, doc, "int32|int64|uint32|uint64", HK_INT | HK_TENSOR, HK_PARAM_BITS | (flags), {HK_NONE}}
// clang-format on

typedef struct hk_op_node {
  hk_op op;
  hk_status (*front)(hk_frame *frame);
  struct hk_op_node *next;
} hk_op_node;

// Fields for HK_REGISTER_OP.
#define HK_PARAMS(array) .params = (array), .num_params = HK_COUNT_OF(array)
#define HK_RESULTS(array) .results = (array), .num_results = HK_COUNT_OF(array)

// Registers the op whose front is `function`; the rest are fields of its hk_op. The Bazel target
// needs alwayslink, or the linker drops the constructor.
#define HK_REGISTER_OP(function, ...)                                                        \
  static hk_op_node function##_node = {                                                      \
      .op = {.size = sizeof(hk_op), .call = hk_dispatch, __VA_ARGS__}, .front = (function)}; \
  __attribute__((constructor)) static void function##_register(void) {                       \
    hk_register(&function##_node);                                                           \
  }

void hk_register(hk_op_node *node);
hk_status hk_dispatch(const hk_op *op, const hk_call *call);

// The table of every op registered in this library, or NULL if there is no memory for it.
const hk_plugin *hk_registry_plugin(const char *name, const char *version);

// ---- Errors

// Writes "<op>: <message>" for the host and returns `status`. A message gives the argument, its
// value and the rule.
__attribute__((format(printf, 3, 4))) hk_status hk_fail(hk_frame *frame, hk_status status,
                                                        const char *format, ...);

// Text for messages, returned by value so that it can be used within one expression.
typedef struct hk_text {
  char chars[192];
} hk_text;

typedef struct hk_shape {
  int num_axes;
  int64_t extents[HK_MAX_AXES];
} hk_shape;

hk_text hk_shape_text(const hk_shape *shape);
hk_text hk_type_text(DLDataType type);

// ---- Arguments, by their index in the schema

// A tensor that has passed DLPack's rules. Everything after the first axis is compact.
typedef struct hk_view {
  char *data;  // NULL if the tensor is empty, and under HK_CALL_INFER
  DLDevice device;
  DLDataType type;
  hk_shape shape;
  int64_t num_rows, width, row_bytes;
} hk_view;

static inline int64_t hk_element_bytes(const hk_view *view) { return view->type.bits / 8; }
static inline int64_t hk_view_bytes(const hk_view *view) {
  return view->num_rows * view->width * hk_element_bytes(view);
}

const char *hk_param_name(const hk_frame *frame, int param);
bool hk_given(const hk_frame *frame, int param);
bool hk_flag(const hk_frame *frame, int param);
// As given, for the front to judge.
int64_t hk_input_int(const hk_frame *frame, int param);
double hk_input_float(const hk_frame *frame, int param);
// The position of a string argument in its schema's `allowed` list; -1 if it is absent.
int hk_choice(const hk_frame *frame, int param);
// An integer that counts things: not negative, and small enough for sizes not to overflow.
hk_status hk_input_count(hk_frame *frame, int param, int64_t *count);
// NULL if the argument is absent.
const hk_view *hk_input(const hk_frame *frame, int param);
// Refuses a tensor with a row stride.
hk_status hk_require_compact(hk_frame *frame, const char *name, const hk_view *view);
// Both tensors must be given.
hk_status hk_require_same_shape(hk_frame *frame, int param, int like);

// Real values with at least one axis. An absent argument gives a zeroed matrix.
hk_status hk_input_matrix(hk_frame *frame, int param, hk_matrix *matrix);

// A vector of ids, with no upper bound until hk_bound_ids gives it one. An absent argument gives a
// zeroed vector.
hk_status hk_input_ids(hk_frame *frame, int param, hk_ids *ids);
// Says that the ids should be below `bound`, which messages call `meaning` ("the rows of x").
void hk_bound_ids(hk_frame *frame, hk_ids *ids, int64_t bound, const char *meaning);
// Refuses ids of a type too narrow to number `count` things.
hk_status hk_require_room(hk_frame *frame, const hk_ids *ids, int64_t count, const char *things);
hk_status hk_require_same_type(hk_frame *frame, const hk_ids *ids, const hk_ids *like);
// Ids with one entry for each of `other`'s.
hk_status hk_input_ids_beside(hk_frame *frame, int param, const hk_ids *other, hk_ids *ids);
// An optional map from the positions of `slots` to edge ids, which have the type of `typed_like`.
hk_status hk_input_edge_ids(hk_frame *frame, int param, const hk_ids *slots,
                            const hk_ids *typed_like, hk_ids *edge_ids);
// A partition's ranges, whose last entry messages quote as the bound of `ids`.
hk_status hk_input_ranges(hk_frame *frame, int param, const hk_ids *ids, hk_ids *ranges);
// A graph of offsets alone, with a slot for each row of the tensor `slots`.
hk_status hk_input_offsets(hk_frame *frame, int indptr, int slots, hk_csr *graph);
// A graph with no edge ids.
hk_status hk_input_csr(hk_frame *frame, int indptr, int indices, hk_csr *graph);
// Refuses per-edge values that lack a row for some edge; given a map, it bounds the map instead.
// `edge_ids` is NULL for an op that takes none.
hk_status hk_cover_edges(hk_frame *frame, int param, int64_t num_slots, hk_ids *edge_ids);

// An integer, or a tensor of 8 bytes that a captured graph reads afresh.
hk_status hk_input_key(hk_frame *frame, int param, hk_key *key);

// ---- Results, by their index in the schema

// Takes the result's destination, or else allocates it. A destination may have a row stride.
hk_status hk_result(hk_frame *frame, int result, DLDataType type, const hk_shape *shape,
                    hk_view *view);
hk_status hk_result_matrix(hk_frame *frame, int result, DLDataType type, const hk_shape *shape,
                           hk_matrix *matrix);
hk_status hk_result_vector(hk_frame *frame, int result, DLDataType type, int64_t count,
                           void **data);
hk_status hk_result_ids(hk_frame *frame, int result, bool wide, int64_t count, hk_ids *ids);
// The same, but on CUDA a new result is pinned host memory from the plugin itself.
hk_status hk_result_pinned(hk_frame *frame, int result, DLDataType type, int64_t count,
                           void **data);
// An integer or a static string.
hk_status hk_result_scalar(hk_frame *frame, int result, hk_value value);

// For results whose length depends on the data (kernels/common/size.h). This takes the `count`
// result, of the type of `typed_like`, and refuses a call that has no `capacity` and may not wait.
hk_status hk_result_size(hk_frame *frame, int capacity, int count, const hk_ids *typed_like,
                         hk_size *size);
// Leaves the length ready to be a first extent: it is the capacity if there is one, -1 under
// HK_CALL_INFER, and else what `counter` finds in a run on `job`.
hk_status hk_settle_size(hk_frame *frame, const hk_kernels *counter, const void *job,
                         hk_size *size);

static inline DLDataType hk_id_type(bool wide) { return (DLDataType){kDLInt, wide ? 64 : 32, 1}; }

// ---- Running

bool hk_on_cpu(const hk_frame *frame);

// Scratch for ids that one kernel hands to the next.
hk_status hk_scratch_ids(hk_frame *frame, bool wide, int64_t count, hk_ids *ids);

// Runs the kernel of the call's device; under HK_CALL_INFER, nothing. Take every result first.
hk_status hk_run(hk_frame *frame, const hk_kernels *kernels, const void *job);

// The same for a kernel that decides the length of a result yet to be taken.
hk_status hk_run_early(hk_frame *frame, const hk_kernels *kernels, const void *job);

// The only ways for a front to wait for the device. They fail under capture and HK_CALL_NO_SYNC.
hk_status hk_read_back(hk_frame *frame, void *to, const void *from, int64_t bytes);
hk_status hk_read_id(hk_frame *frame, const hk_ids *ids, int64_t position, int64_t *id);

#endif
