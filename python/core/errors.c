/* Turns the plugin's failures into exceptions. */
#include "python/core/core.h"

PyObject *hk_py_error_class(hk_status status) {
  switch (status) {
    case HK_ERR_ARGUMENT:
    case HK_ERR_CAPACITY:
    case HK_ERR_UNSUPPORTED: return PyExc_ValueError;
    case HK_ERR_INDEX: return PyExc_IndexError;
    case HK_ERR_MEMORY: return PyExc_MemoryError;
    default: return PyExc_RuntimeError;
  }
}

PyObject *hk_py_take_error(void) {
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  if (traceback) PyException_SetTraceback(error, traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return error;
}

static void raise_again(PyObject *error) { PyErr_SetObject((PyObject *)Py_TYPE(error), error); }

void hk_py_blame(const hk_py_frame *frame, const hk_py_argument *argument) {
  PyObject *type = PyExc_TypeError;
  if (PyErr_ExceptionMatches(PyExc_ValueError)) {
    type = PyExc_ValueError;
  } else if (!PyErr_ExceptionMatches(type) && !PyErr_ExceptionMatches(PyExc_BufferError)) {
    return;
  }
  PyObject *error = hk_py_take_error();
  PyErr_Format(type, "%s: %s: %S", frame->op->name, argument->param->name, error);
  Py_DECREF(error);
}

/* Whether `word` is among the alternatives of "a|b|c". */
static bool is_listed(const char *word, const char *list) {
  const size_t length = strlen(word);
  for (const char *at = strstr(list, word); at; at = strstr(at + 1, word)) {
    if ((at == list || at[-1] == '|') && (at[length] == '\0' || at[length] == '|')) return true;
  }
  return false;
}

static bool has_admitted_type(const hk_param *param, const hk_value *value) {
  uint32_t kinds = param->kinds;
  if (kinds & (HK_FLOAT | HK_BOOL)) kinds |= HK_INT;
  if (value->kind != HK_NONE && !(value->kind & kinds)) return false;
  return value->kind != HK_TENSOR || !param->allowed ||
         is_listed(hk_py_dtype_name(value->as.tensor->dtype), param->allowed);
}

/* The plugin has one status for all bad arguments. Python expects TypeError for one that is stray,
 * repeated, missing or of the wrong type, and ValueError for the rest. */
static bool fits_signature(const hk_py_frame *frame) {
  uint32_t num_required = 0;
  for (uint32_t i = 0; i < frame->op->num_params; i++) {
    num_required += !(frame->op->params[i].flags & HK_PARAM_OPTIONAL);
  }
  for (uint32_t i = 0; i < frame->call.num_args; i++) {
    const hk_py_argument *argument = &frame->arguments[i];
    const hk_value *value = &frame->args[i].value;
    if (!argument->param || !has_admitted_type(argument->param, value)) return false;
    for (uint32_t earlier = 0; earlier < i; earlier++) {
      if (frame->arguments[earlier].param == argument->param) return false;
    }
    num_required -= argument->result < 0 && value->kind != HK_NONE &&
                    !(argument->param->flags & HK_PARAM_OPTIONAL);
  }
  return num_required == 0;
}

static PyObject *class_of_failure(const hk_py_frame *frame, hk_status status) {
  if (status == HK_ERR_ARGUMENT && !fits_signature(frame)) return PyExc_TypeError;
  const bool lacks_cuda =
      frame->call.device.device_type == kDLCUDA && !(frame->op->flags & HK_OP_CUDA);
  if (status == HK_ERR_UNSUPPORTED && lacks_cuda) return PyExc_RuntimeError;
  return hk_py_error_class(status);
}

static bool is_out_of_memory(PyObject *error) {
  PyObject *verdict = PyObject_CallMethod(hk_py.support, "is_out_of_memory", "(O)", error);
  const bool is_so = verdict == Py_True;
  Py_XDECREF(verdict);
  PyErr_Clear();
  return is_so;
}

void hk_py_raise(const hk_py_frame *frame, hk_status status) {
  PyObject *cause = frame->alloc_error;
  if (cause && !is_out_of_memory(cause)) {
    raise_again(cause);
    return;
  }
  if (!frame->call.message[0]) {
    (void)snprintf(frame->call.message, frame->call.message_size,
                   "%s: failed with status %d and no message", frame->op->name, status);
  }
  /* %s tolerates a message that was cut in the middle of a character. */
  PyErr_Format(class_of_failure(frame, status), "%s", frame->call.message);
  if (!cause) return;
  PyObject *error = hk_py_take_error();
  PyException_SetCause(error, Py_NewRef(cause));
  raise_again(error);
  Py_DECREF(error);
}
