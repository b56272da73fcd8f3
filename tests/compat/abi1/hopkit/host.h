/* Inline helpers for hosts written in C or C++. They are compiled into the host and use nothing but
 * the ABI of hopkit.h.
 *
 *   const hk_plugin *hopkit = hk_load("libhopkit.so", &why);
 *   hk_arg args[] = {hk_tensor("indptr", &indptr), hk_tensor("indices", &indices),
 *                    hk_tensor("x", &x), hk_string("reduce", "mean")};
 *   hk_outcome result;
 *   if (hk_invoke(hopkit, "spmm.csr", args, 4, NULL, &result) != HK_OK) puts(result.message);
 *   else use(hk_tensor_of(&result.values[0]));
 *   hk_release(&result);
 */
#ifndef HOPKIT_HOST_H
#define HOPKIT_HOST_H

#include <dlfcn.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include "hopkit/hopkit.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Opens the plugin at `path` for the life of the process. On failure it returns NULL and, if `why`
 * is not NULL, points it at the reason. */
static inline const hk_plugin *hk_load(const char *path, const char **why) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void *symbol = library ? dlsym(library, "hopkit_plugin") : NULL;
  if (!symbol) {
    if (why) *why = dlerror();
    return NULL;
  }
  hk_entry_fn *entry;
  memcpy(&entry, &symbol, sizeof entry); /* ISO C has no cast from data to function pointers */
  const hk_plugin *plugin = entry(HK_ABI);
  if (!plugin && why) *why = "the plugin does not serve this header's ABI";
  return plugin;
}

/* Describes compact CPU memory. `shape` must outlive the tensor. */
static inline DLTensor hk_cpu_tensor(void *data, DLDataTypeCode code, int bits, int ndim,
                                     int64_t *shape) {
  DLTensor tensor = {data, {kDLCPU, 0}, ndim, {(uint8_t)code, (uint8_t)bits, 1}, shape, NULL, 0};
  return tensor;
}

/* Arguments. A NULL `name` binds by position. */
static inline hk_arg hk_int(const char *name, int64_t value) {
  hk_arg arg = {name, {HK_INT, 0, {value}}};
  return arg;
}

static inline hk_arg hk_bool(const char *name, int value) {
  hk_arg arg = {name, {HK_BOOL, 0, {value != 0}}};
  return arg;
}

static inline hk_arg hk_float(const char *name, double value) {
  hk_arg arg = {name, {HK_FLOAT, 0, {0}}};
  arg.value.as.f = value;
  return arg;
}

static inline hk_arg hk_string(const char *name, const char *value) {
  hk_arg arg = {name, {HK_STRING, 0, {0}}};
  arg.value.as.s = value;
  return arg;
}

/* A NULL `value` leaves the argument out. */
static inline hk_arg hk_tensor(const char *name, const DLTensor *value) {
  hk_arg arg = {name, {(uint32_t)(value ? HK_TENSOR : HK_NONE), 0, {0}}};
  arg.value.as.tensor = value;
  return arg;
}

/* The tensor inside a value of any of the three tensor kinds, else NULL. */
static inline const DLTensor *hk_tensor_of(const hk_value *value) {
  if (value->kind == HK_MANAGED) return &value->as.managed->dl_tensor;
  if (value->kind == HK_VERSIONED) return &value->as.versioned->dl_tensor;
  return value->kind == HK_TENSOR ? value->as.tensor : NULL;
}

enum { HK_OUTCOME_VALUES = 16 };

/* What a call gave: its results in the order of the op's schema, or why it failed. */
typedef struct hk_outcome {
  hk_value values[HK_OUTCOME_VALUES];
  char message[256];
} hk_outcome;

/* Calls the op named `name`. `options` may be NULL; otherwise its flags, host, device, stream,
 * fault and tag are used. `outcome` is overwritten, and must later go to hk_release. */
static inline hk_status hk_invoke(const hk_plugin *plugin, const char *name, const hk_arg *args,
                                  size_t num_args, const hk_call *options, hk_outcome *outcome) {
  memset(outcome, 0, sizeof *outcome);
  const hk_op *op = plugin->find(name);
  if (!op) {
    (void)snprintf(outcome->message, sizeof outcome->message, "%s has no op named %s", plugin->name,
                   name);
    return HK_ERR_UNSUPPORTED;
  }
  hk_call call;
  memset(&call, 0, sizeof call);
  if (options) call = *options;
  call.size = sizeof call;
  call.args = args;
  call.num_args = (uint32_t)num_args;
  call.results = outcome->values;
  call.num_results = HK_OUTCOME_VALUES;
  call.message = outcome->message;
  call.message_size = sizeof outcome->message;
  return op->call(op, &call);
}

/* Frees the tensors of an outcome. Calling it twice is harmless. */
static inline void hk_release(hk_outcome *outcome) {
  for (int i = 0; i < HK_OUTCOME_VALUES; i++) {
    hk_value *value = &outcome->values[i];
    if (value->kind == HK_MANAGED && value->as.managed->deleter) {
      value->as.managed->deleter(value->as.managed);
    } else if (value->kind == HK_VERSIONED && value->as.versioned->deleter) {
      value->as.versioned->deleter(value->as.versioned);
    }
    value->kind = HK_NONE;
  }
}

#ifdef __cplusplus
}
#endif
#endif /* HOPKIT_HOST_H */
