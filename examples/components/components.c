// A third party's plugin, with its structs filled by hand; see docs/plugins.md. Its one op labels
// each vertex with the least id in its connected component, by union-find.
#include <hopkit/host.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>

#define NAME "components.label"
#define TRY(expression)                   \
  do {                                    \
    const hk_status tried = (expression); \
    if (tried != HK_OK) return tried;     \
  } while (0)

// The parameters, and then the result, under whose name a destination may be passed.
enum { INDPTR, INDICES, LABELS, NUM_NAMES };
static const hk_param schema[] = {
    {"indptr", "[vertices + 1] Row offsets.", "int32|int64", HK_TENSOR},
    {"indices", "[edges] Neighbours. An edge joins its ends both ways.", "int32|int64", HK_TENSOR},
    {"labels", "[vertices] The least id in each one's component.", "int32|int64", HK_TENSOR},
};

__attribute__((format(printf, 3, 4))) static hk_status fail(const hk_call *call, hk_status status,
                                                            const char *format, ...) {
  char reason[200];
  va_list values;
  va_start(values, format);
  (void)vsnprintf(reason, sizeof reason, format, values);
  va_end(values);
  if (call->message) (void)snprintf(call->message, call->message_size, NAME ": %s", reason);
  return status;
}

// ---- The kernel

typedef struct ids {
  char *data;
  int64_t count;
  uint8_t bits;  // 0 if the argument is absent
} ids;

static int64_t get(ids list, int64_t i) {
  return list.bits == 64 ? ((int64_t *)list.data)[i] : ((int32_t *)list.data)[i];
}

static void set(ids list, int64_t i, int64_t id) {
  if (list.bits == 64) ((int64_t *)list.data)[i] = id;
  if (list.bits == 32) ((int32_t *)list.data)[i] = (int32_t)id;
}

// A vertex's parent is never greater than it is, so a root is the least of its tree.
static int64_t root_of(ids parents, int64_t vertex) {
  while (get(parents, vertex) != vertex) {
    set(parents, vertex, get(parents, get(parents, vertex)));
    vertex = get(parents, vertex);
  }
  return vertex;
}

static hk_status label(const hk_call *call, ids indptr, ids indices, ids labels) {
  for (int64_t v = 0; v < labels.count; v++) set(labels, v, v);
  for (int64_t v = 0; v < labels.count; v++) {
    const int64_t begin = get(indptr, v), end = get(indptr, v + 1);
    if (begin < 0 || begin > end || end > indices.count) {
      return fail(call, HK_ERR_INDEX, "indptr falls or leaves [0, %" PRId64 "] at row %" PRId64,
                  indices.count, v);
    }
    for (int64_t slot = begin; slot < end; slot++) {
      const int64_t u = get(indices, slot);
      if (u < 0 || u >= labels.count) {
        return fail(call, HK_ERR_INDEX,
                    "indices[%" PRId64 "] is %" PRId64 "; ids must be in [0, %" PRId64 ")", slot, u,
                    labels.count);
      }
      const int64_t a = root_of(labels, u), b = root_of(labels, v);
      set(labels, a > b ? a : b, a > b ? b : a);
    }
  }
  for (int64_t v = 0; v < labels.count; v++) set(labels, v, root_of(labels, v));
  return HK_OK;
}

// ---- Arguments

static bool is_zero_past(const void *theirs, size_t their_size, size_t our_size) {
  while (their_size > our_size && ((const char *)theirs)[their_size - 1] == 0) their_size--;
  return their_size <= our_size;
}

// A request that this plugin does not know is refused, never ignored.
static hk_status check_request(const hk_call *call) {
  const hk_host *host = call->host;
  if (host && host->size < sizeof *host) return fail(call, HK_ERR_ARGUMENT, "hk_host is too small");
  if (call->flags & ~(uint32_t)(HK_CALL_INFER | HK_CALL_NO_SYNC | HK_CALL_VERSIONED) ||
      !is_zero_past(call, call->size, sizeof *call) ||
      (host && (host->flags & ~(uint64_t)HK_HOST_RESULTS_ONLY ||
                !is_zero_past(host, host->size, sizeof *host)))) {
    return fail(call, HK_ERR_UNSUPPORTED, "a flag or a field is newer than this plugin");
  }
  if (call->device.device_type == 0 || call->device.device_type == kDLCPU) return HK_OK;
  return fail(call, HK_ERR_UNSUPPORTED, "runs only on the CPU");
}

static hk_status read_ids(const hk_call *call, int which, const hk_value *value, ids *list) {
  const char *name = schema[which].name;
  const DLManagedTensorVersioned *managed =
      value->kind == HK_VERSIONED ? value->as.versioned : NULL;
  if (managed && managed->version.major != 1) {
    return fail(call, HK_ERR_UNSUPPORTED, "%s is not of DLPack 1", name);
  }
  if (managed && which == LABELS && managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) {
    return fail(call, HK_ERR_ARGUMENT, "labels is read-only");
  }
  const DLTensor *tensor = hk_tensor_of(value);
  if (!tensor || tensor->ndim != 1 || tensor->shape[0] < 0 || tensor->dtype.code != kDLInt ||
      tensor->dtype.lanes != 1 || (tensor->dtype.bits != 32 && tensor->dtype.bits != 64)) {
    return fail(call, HK_ERR_ARGUMENT, "%s must be a vector of int32 or int64", name);
  }
  *list = (ids){NULL, tensor->shape[0], tensor->dtype.bits};
  if (call->flags & HK_CALL_INFER || list->count == 0) return HK_OK;
  if (!tensor->data) return fail(call, HK_ERR_ARGUMENT, "%s has no data", name);
  list->data = (char *)tensor->data + tensor->byte_offset;
  const DLDeviceType place = tensor->device.device_type;
  const bool is_strided = tensor->strides && list->count > 1 && tensor->strides[0] != 1;
  if ((place != kDLCPU && place != kDLCUDAHost) || is_strided ||
      (uintptr_t)list->data % (list->bits / 8) != 0) {
    return fail(call, HK_ERR_UNSUPPORTED, "%s must be compact, aligned and on the CPU", name);
  }
  return HK_OK;
}

// Binds by position or by name. HK_NONE leaves an argument out.
static hk_status bind(const hk_call *call, ids *bound) {
  bool seen[NUM_NAMES] = {false};
  for (uint32_t i = 0; i < call->num_args; i++) {
    const hk_arg *arg = &call->args[i];
    int which = arg->name ? 0 : i < LABELS ? (int)i : NUM_NAMES;
    while (arg->name && which < NUM_NAMES && strcmp(arg->name, schema[which].name) != 0) which++;
    if (which == NUM_NAMES || seen[which]) {
      return fail(call, HK_ERR_ARGUMENT, "%s is unknown or repeated",
                  arg->name ? arg->name : "an argument");
    }
    seen[which] = true;
    if (arg->value.kind != HK_NONE) TRY(read_ids(call, which, &arg->value, &bound[which]));
  }
  for (int which = 0; which < LABELS; which++) {
    if (!bound[which].bits) return fail(call, HK_ERR_ARGUMENT, "%s is missing", schema[which].name);
  }
  return HK_OK;
}

static bool overlap(ids a, ids b) {
  const uintptr_t a_begin = (uintptr_t)a.data, b_begin = (uintptr_t)b.data;
  return a.data && b.data && a_begin < b_begin + b.count * (b.bits / 8) &&
         b_begin < a_begin + a.count * (a.bits / 8);
}

// ---- The result

// It offers both of DLPack's wrappers, around memory of the host's or its own.
typedef struct result {
  DLManagedTensor plain;
  DLManagedTensorVersioned versioned;
  DLManagedTensorVersioned *hosts;
  int64_t count, stride, own[];
} result;

static void destroy(result *made) {
  if (made->hosts && made->hosts->deleter) made->hosts->deleter(made->hosts);
  free(made);
}

static void delete_plain(DLManagedTensor *self) { destroy(self->manager_ctx); }
static void delete_versioned(DLManagedTensorVersioned *self) { destroy(self->manager_ctx); }

// Finds memory for `labels`, unless the call only infers. NULL if there is none.
static result *new_result(const hk_call *call, ids *labels) {
  const bool has_data = !(call->flags & HK_CALL_INFER);
  const bool from_host = has_data && call->host && call->host->alloc;
  result *made = malloc(sizeof *made + (has_data && !from_host) * labels->count * labels->bits / 8);
  if (!made) return NULL;
  made->count = labels->count;
  made->stride = 1;
  DLTensor tensor = hk_cpu_tensor(NULL, kDLInt, labels->bits, 1, &made->count);
  tensor.strides = &made->stride;
  made->hosts = from_host ? call->host->alloc(call->host->self, &tensor, 0, call->stream) : NULL;
  if (made->hosts) {
    tensor.data = (char *)made->hosts->dl_tensor.data + made->hosts->dl_tensor.byte_offset;
  } else if (from_host) {
    free(made);
    return NULL;
  } else if (has_data) {
    tensor.data = made->own;
  }
  labels->data = tensor.data;
  made->plain = (DLManagedTensor){tensor, made, delete_plain};
  made->versioned = (DLManagedTensorVersioned){{1, 0}, made, delete_versioned, 0, tensor};
  return made;
}

// ---- The op

// Sets *made if there is no destination.
static hk_status run(const hk_call *call, result **made) {
  ids bound[NUM_NAMES] = {{NULL}};
  TRY(check_request(call));
  TRY(bind(call, bound));
  const ids indptr = bound[INDPTR], indices = bound[INDICES], destination = bound[LABELS];
  ids labels = {destination.data, indptr.count - 1, indices.bits};
  if (labels.count < 0) return fail(call, HK_ERR_ARGUMENT, "indptr is empty; needs an offset");
  if (labels.bits == 32 && labels.count > INT32_MAX) {
    return fail(call, HK_ERR_ARGUMENT, "indices must be int64 for %" PRId64 " rows", labels.count);
  }
  if (!destination.bits) {
    if (call->num_results == 0) return fail(call, HK_ERR_ARGUMENT, "there is no room for labels");
    *made = new_result(call, &labels);
    if (!*made) return fail(call, HK_ERR_MEMORY, "out of memory for labels");
  } else if (destination.count != labels.count || destination.bits != labels.bits) {
    return fail(call, HK_ERR_ARGUMENT, "labels must be %" PRId64 " ids of int%d", labels.count,
                labels.bits);
  } else if (overlap(labels, indptr) || overlap(labels, indices)) {
    return fail(call, HK_ERR_ARGUMENT, "labels overlaps an input");
  }
  return call->flags & HK_CALL_INFER ? HK_OK : label(call, indptr, indices, labels);
}

static hk_status call_label(const hk_op *op, const hk_call *call) {
  (void)op;
  if (call->size < sizeof *call) return HK_ERR_ARGUMENT;
  for (uint32_t i = 0; i < call->num_results; i++) call->results[i] = (hk_value){HK_NONE};
  result *made = NULL;
  const hk_status status = run(call, &made);
  if (!made) return status;
  if (status != HK_OK) {
    destroy(made);
  } else if (call->flags & HK_CALL_VERSIONED) {
    call->results[0] = (hk_value){HK_VERSIONED, 0, {.versioned = &made->versioned}};
  } else {
    call->results[0] = (hk_value){HK_MANAGED, 0, {.managed = &made->plain}};
  }
  return status;
}

static const hk_op label_op = {.size = sizeof(hk_op),
                               .flags = HK_OP_CPU,
                               .name = NAME,
                               .doc = "Finds the connected components of a square CSR.",
                               .params = schema,
                               .num_params = LABELS,
                               .results = &schema[LABELS],
                               .num_results = 1,
                               .call = call_label};

// ---- The plugin

static const hk_op *find(const char *name) {
  return name && strcmp(name, NAME) == 0 ? &label_op : NULL;
}

// Only CUDA kernels report through a fault word.
static const char *describe_rule(uint32_t rule) {
  (void)rule;
  return "an unknown rule is broken";
}

const hk_plugin *hopkit_plugin(uint32_t abi) {
  static const hk_op *const ops[] = {&label_op};
  static const hk_plugin plugin = {sizeof plugin, 1, "components", "1", ops, find, describe_rule};
  return abi == HK_ABI ? &plugin : NULL;
}
