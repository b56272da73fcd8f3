/* One call of an op, from Python's arguments to its Results. */
#include "python/core/core.h"

static hk_status call_op(hk_py_frame *frame) {
  frame->thread = PyEval_SaveThread();
  const hk_status status = frame->op->call(frame->op, &frame->call);
  PyEval_RestoreThread(frame->thread);
  return status;
}

static int invoke(hk_py_frame *frame, hk_status *status) {
  if (frame->call.device.device_type == kDLCUDA && hk_py_watch_faults(frame) < 0) return -1;
  *status = call_op(frame);
  return 0;
}

/* A fault word has no room for the offending position and value. Ops are pure, so a call that was
 * itself at fault is repeated without the word, and the plugin then explains. */
static void raise_known_fault(hk_py_frame *frame, hk_outcome *outcome, uint64_t fault) {
  hk_status status = HK_OK;
  if (HK_FAULT_TAG(fault) == frame->call.tag) {
    hk_release(outcome);
    hk_py_end_loans(frame);
    frame->call.fault = NULL;
    status = call_op(frame);
  }
  if (status == HK_OK) {
    hk_py_raise_fault(fault, frame->call.device.device_id);
  } else {
    hk_py_raise(frame, status);
  }
}

/* The plugin alone knows which layouts an op can read, so inputs are copied only once it objects.
 */
static int run(hk_py_frame *frame, hk_outcome *outcome) {
  hk_status status;
  if (hk_py_place(frame) < 0 || hk_py_lend(frame) < 0 || invoke(frame, &status) < 0) return -1;
  if (status == HK_ERR_UNSUPPORTED) {
    const int num_copies = hk_py_compact_inputs(frame);
    if (num_copies < 0 || (num_copies > 0 && invoke(frame, &status) < 0)) return -1;
  }
  uint64_t fault = 0;
  /* A call that was not allowed to wait may be in a capture, which a wait would spoil. */
  if (status != HK_ERR_WOULD_SYNC && hk_py_take_known_fault(frame, &fault) < 0) return -1;
  if (fault) {
    raise_known_fault(frame, outcome, fault);
    return -1;
  }
  if (status == HK_OK) return 0;
  hk_py_raise(frame, status);
  return -1;
}

PyObject *hk_py_call(uint32_t flags, PyObject *const *values, Py_ssize_t num_positional,
                     PyObject *keywords) {
  if (num_positional < 1) {
    PyErr_SetString(PyExc_TypeError, "the first argument must be an op's name, given by position");
    return NULL;
  }
  const hk_py_op *entry = hk_py_find_op(values[0]);
  if (!entry) return NULL;
  const hk_op *op = entry->op;

  hk_py_argument arguments[HK_PY_MAX_ARGS];
  hk_arg args[HK_PY_MAX_ARGS];
  hk_outcome outcome = {0};
  hk_py_frame frame = {.op = op, .entry = entry, .arguments = arguments, .args = args};
  frame.call = (hk_call){
      .size = sizeof(hk_call),
      .flags = flags,
      .args = args,
      .results = outcome.values,
      .num_results = op->num_results,
      .message = outcome.message,
      .message_size = sizeof outcome.message,
  };

  PyObject *results = NULL;
  if (hk_py_bind(&frame, values + 1, num_positional - 1, keywords) == 0 &&
      run(&frame, &outcome) == 0) {
    results = hk_py_results(&frame, &outcome);
  }
  hk_release(&outcome);
  hk_py_end_loans(&frame);
  hk_py_unbind(&frame);
  return results;
}
