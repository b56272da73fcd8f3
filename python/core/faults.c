/* Deferred CUDA faults. A kernel that meets bad data skips it and writes one word of pinned memory,
 * so a call need not wait for the device: the next call on it, or check(), reads the word and
 * raises. The word's tag holds the index of the op that was at fault, below a count of calls.
 *
 * XLA's threads share the words and hold no GIL, so only the functions that raise rely on it. */
#include "python/core/core.h"

#include <stdatomic.h>

/* A call on a device past these waits instead. */
enum { MAX_DEVICES = 64 };

/* From cuda.h, which this module is built without. */
enum { CAPTURE_MODE_RELAXED = 2 };
#define PER_THREAD_STREAM ((void *)0x2)

typedef struct device_watch {
  _Atomic(uint64_t *) word;     /* never freed, as a captured graph may hold its address */
  _Atomic uint32_t num_calls;   /* may wrap */
  const hk_py_library *library; /* the last to use it, which can wait for the device; or NULL */
} device_watch;
static device_watch watches[MAX_DEVICES];

void hk_py_forget_faults(void) {
  memset(watches, 0, sizeof watches);
  hk_py.wait_for_xla = NULL;
}

static device_watch *watch_of(const hk_call *call) {
  const int device_id = call->device.device_id;
  return device_id >= 0 && device_id < MAX_DEVICES ? &watches[device_id] : NULL;
}

static uint64_t read_word(const device_watch *watch) {
  const uint64_t *word = watch->word;
  return word ? __atomic_load_n(word, __ATOMIC_RELAXED) : 0;
}

/* Wait for the device first, or a kernel still at work could report the same fault again. */
static uint64_t clear_word(const device_watch *watch) {
  return read_word(watch) ? __atomic_exchange_n(watch->word, 0, __ATOMIC_RELAXED) : 0;
}

static void describe_fault(uint64_t fault, int device_id, char *message, size_t message_size) {
  const hk_py_op *entry = hk_py_op_at(HK_FAULT_TAG(fault) % HK_PY_MAX_OPS);
  const hk_op *op = entry ? entry->op : NULL;
  const bool has_param = op && HK_FAULT_PARAMETER(fault) < op->num_params;
  (void)snprintf(message, message_size,
                 "%s: %s: %s (in an earlier call on cuda:%d, whose results are invalid; "
                 "hopkit.set_strict(True) raises at the call itself)",
                 op ? op->name : "an op",
                 has_param ? op->params[HK_FAULT_PARAMETER(fault)].name : "an argument",
                 op ? entry->plugin->describe_rule(HK_FAULT_RULE(fault)) : "bad data", device_id);
}

void hk_py_raise_fault(uint64_t fault, int device_id) {
  char message[512];
  describe_fault(fault, device_id, message, sizeof message);
  PyErr_SetString(hk_py_error_class(HK_FAULT_STATUS(fault)), message);
}

/* Takes what a call into Python returned. */
static int status_of(PyObject *returned) {
  Py_XDECREF(returned);
  return returned ? 0 : -1;
}

static int wait_for_xla(void) {
  return hk_py.wait_for_xla ? status_of(PyObject_CallNoArgs(hk_py.wait_for_xla)) : 0;
}

static int take_fault(int device_id, uint64_t *fault) {
  const device_watch *watch = &watches[device_id];
  if (watch->library &&
      status_of(PyObject_CallMethod(watch->library->hooks, "synchronize", "i", device_id)) < 0) {
    return -1;
  }
  if (read_word(watch) && wait_for_xla() < 0) return -1;
  *fault = clear_word(watch);
  return 0;
}

static int check_device(int device_id) {
  uint64_t fault;
  if (take_fault(device_id, &fault) < 0) return -1;
  if (fault) hk_py_raise_fault(fault, device_id);
  return fault ? -1 : 0;
}

int hk_py_check_faults(void) {
  /* A call that is still in XLA's queue may be the first on its device, which has no word yet. */
  if (wait_for_xla() < 0) return -1;
  for (int device_id = 0; device_id < MAX_DEVICES; device_id++) {
    if (watches[device_id].word && check_device(device_id) < 0) return -1;
  }
  return 0;
}

/* Calls a function of one pointer in the CUDA driver that the array's library has loaded. */
static void call_driver(const char *name, void *argument) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (!driver) return;
  void *symbol = dlsym(driver, name);
  int (*function)(void *argument);
  memcpy((void *)&function, (const void *)&symbol, sizeof function);
  if (function) function(argument);
  dlclose(driver);
}

/* hopkit's own op, which makes the words for every plugin's. */
static const hk_py_op *word_maker(void) { return hk_py_op_named("runtime.fault_word"); }

/* The first call may come during a graph capture, which an allocation would invalidate unless it
 * is made in relaxed mode and off the captured stream. */
static hk_status start_watch(const hk_op *op, const hk_call *call, device_watch *watch) {
  const hk_call options = {.device = call->device, .stream = PER_THREAD_STREAM};
  hk_outcome outcome;
  int mode = CAPTURE_MODE_RELAXED;
  call_driver("cuThreadExchangeStreamCaptureMode", &mode);
  const hk_status status =
      hk_invoke(word_maker()->plugin, word_maker()->op->name, NULL, 0, &options, &outcome);
  call_driver("cuThreadExchangeStreamCaptureMode", &mode);
  if (status != HK_OK) {
    (void)snprintf(call->message, call->message_size, "%s: %s", op->name, outcome.message);
    return status;
  }
  const DLTensor *tensor = hk_tensor_of(&outcome.values[0]);
  uint64_t *word = (uint64_t *)((char *)tensor->data + tensor->byte_offset);
  uint64_t *none = NULL;
  if (!atomic_compare_exchange_strong(&watch->word, &none, word)) {
    hk_release(&outcome); /* another thread was first */
  }
  return HK_OK;
}

/* Sets call->fault and its tag, unless the call has to wait: because of the op, of strict mode, or
 * of a hopkit built without CUDA, which can make no word for another plugin's op. */
static hk_status lend_word(const hk_py_op *entry, hk_call *call, device_watch *watch) {
  const hk_op *op = entry->op;
  const uint32_t needed = HK_OP_CUDA | HK_OP_CAPTURABLE;
  if ((op->flags & needed) != needed || hk_py.strict) return HK_OK;
  if (!watch->word && !(word_maker()->op->flags & HK_OP_CUDA)) return HK_OK;
  const hk_status status = watch->word ? HK_OK : start_watch(op, call, watch);
  if (status != HK_OK) return status;
  call->fault = watch->word;
  call->tag = ++watch->num_calls << HK_PY_OP_INDEX_BITS | entry->index;
  return HK_OK;
}

int hk_py_watch_faults(hk_py_frame *frame) {
  hk_call *call = &frame->call;
  device_watch *watch = watch_of(call);
  call->fault = NULL;
  if (!watch) return 0;
  if (read_word(watch) && check_device(call->device.device_id) < 0) return -1;
  if (!frame->library->has_streams || frame->must_wait) return 0;
  const hk_status status = lend_word(frame->entry, call, watch);
  if (call->fault) watch->library = frame->library;
  if (status == HK_OK) return 0;
  PyErr_Format(hk_py_error_class(status), "%s", call->message);
  return -1;
}

hk_status hk_py_watch_faults_for_xla(const hk_op *op, hk_call *call) {
  device_watch *watch = watch_of(call);
  if (!watch) return HK_OK;
  if (read_word(watch)) {
    call_driver("cuStreamSynchronize", call->stream);
    const uint64_t fault = clear_word(watch); /* 0 if another thread has raised it by now */
    if (fault) {
      describe_fault(fault, call->device.device_id, call->message, call->message_size);
      return HK_FAULT_STATUS(fault);
    }
  }
  return lend_word(hk_py_op_named(op->name), call, watch);
}

static bool is_capacity(const hk_param *param) { return param && strstr(param->name, "capacity"); }

static bool leaves_lengths_open(const hk_py_frame *frame) {
  int num_open = 0;
  for (uint32_t i = 0; i < frame->op->num_params; i++)
    num_open += is_capacity(&frame->op->params[i]);
  for (uint32_t i = 0; i < frame->call.num_args; i++) {
    num_open -= frame->args[i].value.kind != HK_NONE && is_capacity(frame->arguments[i].param);
  }
  return num_open > 0;
}

int hk_py_take_known_fault(const hk_py_frame *frame, uint64_t *fault) {
  const int device_id = frame->call.device.device_id;
  *fault = 0;
  if (!frame->call.fault || !read_word(&watches[device_id])) return 0;
  return leaves_lengths_open(frame) ? take_fault(device_id, fault) : 0;
}
