/* Deferred CUDA faults. A kernel that meets bad data skips it and writes one word of pinned memory,
 * so a call need not wait for the device: the next call on it, or check(), reads the word and
 * raises. The word's tag holds the index of the op that was at fault, below a count of calls. */
#include "python/core/core.h"

/* A call on a device past these waits instead. */
enum { MAX_DEVICES = 64 };

enum { OP_INDEX_BITS = 16 };

/* From cuda.h, which this module is built without. */
enum { CAPTURE_MODE_RELAXED = 2 };
#define PER_THREAD_STREAM ((void *)0x2)

typedef struct device_watch {
  uint64_t *word;               /* never freed, as a captured graph may hold its address */
  const hk_py_library *library; /* the last to use it, which can wait for the device */
  uint32_t num_calls;           /* may wrap */
} device_watch;
static device_watch watches[MAX_DEVICES];

void hk_py_forget_faults(void) { memset(watches, 0, sizeof watches); }

static uint64_t read_word(const device_watch *watch) {
  return watch->word ? *(volatile uint64_t *)watch->word : 0;
}

void hk_py_raise_fault(uint64_t fault, int device_id) {
  const hk_plugin *plugin = hk_py.plugin;
  const uint32_t index = HK_FAULT_TAG(fault) % (1 << OP_INDEX_BITS);
  const hk_op *op = index < plugin->num_ops ? plugin->ops[index] : NULL;
  const bool has_param = op && HK_FAULT_PARAMETER(fault) < op->num_params;
  PyErr_Format(hk_py_error_class(HK_FAULT_STATUS(fault)),
               "%s: %s: %s (in an earlier call on cuda:%d, whose results are invalid; "
               "hopkit.set_strict(True) raises at the call itself)",
               op ? op->name : plugin->name,
               has_param ? op->params[HK_FAULT_PARAMETER(fault)].name : "an argument",
               plugin->describe_rule(HK_FAULT_RULE(fault)), device_id);
}

/* Waits before it clears the word, or a kernel still at work could report the same fault again. */
static int take_fault(int device_id, uint64_t *fault) {
  const device_watch *watch = &watches[device_id];
  PyObject *done = PyObject_CallMethod(watch->library->hooks, "synchronize", "i", device_id);
  if (!done) return -1;
  Py_DECREF(done);
  *fault = read_word(watch);
  if (*fault) *(volatile uint64_t *)watch->word = 0;
  return 0;
}

static int check_device(int device_id) {
  uint64_t fault;
  if (take_fault(device_id, &fault) < 0) return -1;
  if (fault) hk_py_raise_fault(fault, device_id);
  return fault ? -1 : 0;
}

int hk_py_check_faults(void) {
  for (int device_id = 0; device_id < MAX_DEVICES; device_id++) {
    if (watches[device_id].word && check_device(device_id) < 0) return -1;
  }
  return 0;
}

/* Swaps the thread's CUstreamCaptureMode with *mode, through the driver that the array's library
 * has loaded. */
static void exchange_capture_mode(int *mode) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (!driver) return;
  void *symbol = dlsym(driver, "cuThreadExchangeStreamCaptureMode");
  int (*exchange)(int *mode);
  memcpy((void *)&exchange, (const void *)&symbol, sizeof exchange);
  if (exchange) exchange(mode);
  dlclose(driver);
}

/* The first call may come during a graph capture, which an allocation would invalidate unless it
 * is made in relaxed mode and off the captured stream. The GIL is kept, so that two threads cannot
 * each make a word. */
static int start_watch(const hk_py_frame *frame, device_watch *watch) {
  const hk_call options = {.device = frame->call.device, .stream = PER_THREAD_STREAM};
  hk_outcome outcome;
  int mode = CAPTURE_MODE_RELAXED;
  exchange_capture_mode(&mode);
  const hk_status status =
      hk_invoke(hk_py.plugin, "runtime.fault_word", NULL, 0, &options, &outcome);
  exchange_capture_mode(&mode);
  if (status != HK_OK) {
    PyErr_Format(hk_py_error_class(status), "%s: %s", frame->op->name, outcome.message);
    return -1;
  }
  const DLTensor *word = hk_tensor_of(&outcome.values[0]);
  watch->word = (uint64_t *)((char *)word->data + word->byte_offset);
  return 0;
}

int hk_py_watch_faults(hk_py_frame *frame) {
  const int device_id = frame->call.device.device_id;
  frame->call.fault = NULL;
  if (device_id < 0 || device_id >= MAX_DEVICES) return 0;
  device_watch *watch = &watches[device_id];
  if (read_word(watch) && check_device(device_id) < 0) return -1;
  const uint32_t needed = HK_OP_CUDA | HK_OP_CAPTURABLE;
  if (!frame->library->has_streams || (frame->op->flags & needed) != needed) return 0;
  if (hk_py.strict || frame->must_wait) return 0;
  if (!watch->word && start_watch(frame, watch) < 0) return -1;
  watch->library = frame->library;
  frame->call.fault = watch->word;
  frame->call.tag = ++watch->num_calls << OP_INDEX_BITS | frame->op_index;
  return 0;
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
