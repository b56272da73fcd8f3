/* Turns what an op produced into Python objects. */
#include "python/core/core.h"

PyObject *hk_py_scalar(const hk_value *value) {
  switch (value->kind) {
    case HK_BOOL: return PyBool_FromLong(value->as.i != 0);
    case HK_INT: return PyLong_FromLongLong(value->as.i);
    case HK_FLOAT: return PyFloat_FromDouble(value->as.f);
    case HK_STRING: return PyUnicode_FromString(value->as.s);
    default: return Py_NewRef(Py_None);
  }
}

PyObject *hk_py_shape(const DLTensor *tensor) {
  PyObject *shape = PyTuple_New(tensor->ndim);
  for (int axis = 0; shape && axis < tensor->ndim; axis++) {
    PyObject *extent = PyLong_FromLongLong(tensor->shape[axis]);
    if (!extent || PyTuple_SetItem(shape, axis, extent) < 0) Py_CLEAR(shape);
  }
  return shape;
}

static void delete_if_unconsumed(PyObject *capsule) {
  if (!PyCapsule_IsValid(capsule, "dltensor")) return;
  DLManagedTensor *managed = PyCapsule_GetPointer(capsule, "dltensor");
  if (managed->deleter) managed->deleter(managed);
}

/* Hands a tensor that the plugin allocated to the call's library. */
static PyObject *adopt(const hk_py_frame *frame, hk_value *value) {
  if (value->kind != HK_MANAGED) {
    return PyErr_Format(PyExc_RuntimeError, "%s: a tensor result is not HK_MANAGED",
                        frame->op->name);
  }
  const DLDevice device = value->as.managed->dl_tensor.device;
  PyObject *capsule = PyCapsule_New(value->as.managed, "dltensor", delete_if_unconsumed);
  if (!capsule) return NULL;
  value->kind = HK_NONE;
  return PyObject_CallMethod(frame->library->hooks, "adopt", "N(ii)", capsule,
                             (int)device.device_type, device.device_id);
}

static PyObject *spec_of(const DLTensor *tensor) {
  return PyObject_CallMethod(hk_py.support, "TensorSpec", "Ns", hk_py_shape(tensor),
                             hk_py_dtype_name(tensor->dtype));
}

/* The destination that the caller gave for a result, or NULL. */
static const hk_py_argument *destination_of(const hk_py_frame *frame, int result) {
  for (uint32_t i = 0; i < frame->call.num_args; i++) {
    const hk_py_argument *argument = &frame->arguments[i];
    if (argument->result == result && argument->given != Py_None) return argument;
  }
  return NULL;
}

static PyObject *result_object(const hk_py_frame *frame, int result, hk_value *value) {
  if (value->kind == HK_NONE) {
    const hk_py_argument *destination = destination_of(frame, result);
    if (!destination) return Py_NewRef(Py_None);
    return hk_py_is_inferring(frame) ? spec_of(&destination->view.tensor)
                                     : Py_NewRef(destination->given);
  }
  const DLTensor *tensor = hk_tensor_of(value);
  if (!tensor) return hk_py_scalar(value);
  if (hk_py_is_inferring(frame)) return spec_of(tensor);
  PyObject *lent = hk_py_lent_result(frame, result);
  return lent ? Py_NewRef(lent) : adopt(frame, value);
}

PyObject *hk_py_results(const hk_py_frame *frame, hk_outcome *outcome) {
  PyObject *names = frame->entry->result_names;
  PyObject *results = PyObject_CallNoArgs(hk_py.results_type);
  for (int i = 0; results && i < (int)frame->call.num_results; i++) {
    PyObject *object = result_object(frame, i, &outcome->values[i]);
    if (!object || PyObject_SetAttr(results, PyTuple_GetItem(names, i), object) < 0) {
      Py_CLEAR(results);
    }
    Py_XDECREF(object);
  }
  return results;
}
