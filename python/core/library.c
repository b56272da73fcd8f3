/* Finds an array's library, and reaches the array's memory through that library's hooks. */
#include "python/core/core.h"

/* dict: an array type, or a Library -> a capsule of its hk_py_library. */
static PyObject *libraries;
static const hk_py_library *default_library;

/* Attribute names that calls use, interned once. */
static struct {
  PyObject *resolve, *export, *requires_grad, *is_neg, *is_zerotensor;
} names;

/* Takes `object`, which may be NULL, and returns its truth. */
static int take_truth(PyObject *object) {
  const int truth = object ? PyObject_IsTrue(object) : -1;
  Py_XDECREF(object);
  return truth;
}

/* Takes `object`, which may be NULL, and stores it as an address. */
static int take_address(PyObject *object, void **address) {
  *address = object ? PyLong_AsVoidPtr(object) : NULL;
  Py_XDECREF(object);
  return PyErr_Occurred() ? -1 : 0;
}

static int read_flag(PyObject *hooks, const char *name, bool *flag) {
  const int truth = take_truth(PyObject_GetAttrString(hooks, name));
  *flag = truth > 0;
  return truth;
}

static int read_exchange_api(hk_py_library *library) {
  PyObject *capsule = PyObject_GetAttrString(library->hooks, "exchange_api");
  if (!capsule) return -1;
  if (PyCapsule_IsValid(capsule, "dlpack_exchange_api")) {
    const DLPackExchangeAPIHeader *header = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    while (header && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
    const DLPackExchangeAPI *api = (const DLPackExchangeAPI *)header;
    if (api && api->dltensor_from_py_object_no_sync) library->exchange = api;
  }
  Py_DECREF(capsule);
  return 0;
}

static int read_library(hk_py_library *library) {
  PyObject *hooks = library->hooks;
  if (read_exchange_api(library) < 0 || read_flag(hooks, "is_guest", &library->is_guest) < 0 ||
      read_flag(hooks, "lends_results", &library->lends_results) < 0 ||
      read_flag(hooks, "lends_scratch", &library->lends_scratch) < 0 ||
      read_flag(hooks, "has_streams", &library->has_streams) < 0 ||
      take_address(PyObject_GetAttrString(hooks, "parallel_for"), &library->parallel_for) < 0 ||
      take_address(PyObject_GetAttrString(hooks, "openmp_parallel"), &library->openmp_parallel) <
          0) {
    return -1;
  }
  library->plain_type = PyObject_GetAttrString(hooks, "plain_type");
  if (library->plain_type) library->num_threads = PyObject_GetAttrString(hooks, "num_threads");
  if (library->num_threads) library->before_call = PyObject_GetAttrString(hooks, "before_call");
  if (library->before_call) library->allocators = PyDict_New();
  return library->allocators ? 0 : -1;
}

static void free_library(PyObject *capsule) {
  hk_py_library *library = PyCapsule_GetPointer(capsule, NULL);
  Py_XDECREF(library->hooks);
  Py_XDECREF(library->plain_type);
  Py_XDECREF(library->num_threads);
  Py_XDECREF(library->before_call);
  Py_XDECREF(library->allocators);
  PyMem_Free(library);
}

/* The capsule (borrowed) that holds the one hk_py_library of `hooks`. */
static PyObject *capsule_of(PyObject *hooks) {
  hk_py_library *library = PyMem_Calloc(1, sizeof *library);
  if (!library) return PyErr_NoMemory();
  PyObject *fresh = PyCapsule_New(library, NULL, free_library);
  if (!fresh) {
    PyMem_Free(library);
    return NULL;
  }
  library->hooks = Py_NewRef(hooks);
  PyObject *kept = NULL;
  if (read_library(library) == 0) {
    kept = PyObject_CallMethod(libraries, "setdefault", "OO", hooks, fresh);
  }
  Py_DECREF(fresh);
  Py_XDECREF(kept);
  return kept;
}

int hk_py_library_of(PyObject *type, const hk_py_library **library) {
  *library = NULL;
  PyObject *capsule = PyDict_GetItemWithError(libraries, type);
  if (!capsule) {
    if (PyErr_Occurred()) return -1;
    PyObject *hooks = PyObject_CallMethod(hk_py.support, "library_of", "(O)", type);
    if (!hooks) return -1;
    if (hooks != Py_None) capsule = capsule_of(hooks);
    Py_DECREF(hooks);
    if (!capsule) return PyErr_Occurred() ? -1 : 0;
    if (PyDict_SetItem(libraries, type, capsule) < 0) return -1;
  }
  *library = PyCapsule_GetPointer(capsule, NULL);
  return 0;
}

const hk_py_library *hk_py_default_library(void) { return default_library; }

int hk_py_library_init(void) {
  names.resolve = PyUnicode_InternFromString("resolve");
  names.export = PyUnicode_InternFromString("export");
  names.requires_grad = PyUnicode_InternFromString("requires_grad");
  names.is_neg = PyUnicode_InternFromString("is_neg");
  names.is_zerotensor = PyUnicode_InternFromString("_is_zerotensor");
  libraries = PyDict_New();
  if (PyErr_Occurred()) return -1;
  PyObject *type = PyObject_GetAttrString(hk_py.support, "DEFAULT_ARRAY_TYPE");
  const int status = type ? hk_py_library_of(type, &default_library) : -1;
  Py_XDECREF(type);
  return status;
}

/* The capsule is left unconsumed, so its own destructor runs the producer's deleter. */
static int read_capsule(PyObject *capsule, DLTensor *tensor) {
  if (PyCapsule_IsValid(capsule, "dltensor")) {
    *tensor = ((DLManagedTensor *)PyCapsule_GetPointer(capsule, "dltensor"))->dl_tensor;
    return 0;
  }
  const DLManagedTensorVersioned *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
  if (!managed) return -1;
  if (managed->version.major != DLPACK_MAJOR_VERSION) {
    PyErr_Format(PyExc_BufferError, "DLPack %u is not supported", managed->version.major);
    return -1;
  }
  *tensor = managed->dl_tensor;
  return 0;
}

/* Takes `array`, which may be NULL. */
static int take_view(const hk_py_library *library, PyObject *array, hk_py_view *view) {
  view->array = array;
  if (!array) return -1;
  if (library->exchange) {
    return library->exchange->dltensor_from_py_object_no_sync(array, &view->tensor) ? -1 : 0;
  }
  view->capsule = PyObject_CallMethodObjArgs(library->hooks, names.export, array, NULL);
  return view->capsule ? read_capsule(view->capsule, &view->tensor) : -1;
}

/* Whether a torch tensor is nothing but the memory in `view`. DLPack drops a pending negation or
 * conjugation and the link to autograd, and autograd's lazy zeros have no memory at all. */
static bool is_plain(const hk_py_view *view) {
  PyObject *array = view->array;
  const uint8_t code = view->tensor.dtype.code;
  if (!view->tensor.data || code == kDLComplex) return false;
  if (take_truth(PyObject_CallMethodObjArgs(array, names.is_neg, NULL))) return false;
  if (code == kDLInt || code == kDLUInt) return true;
  return !take_truth(PyObject_GetAttr(array, names.requires_grad)) &&
         !take_truth(PyObject_CallMethodObjArgs(array, names.is_zerotensor, NULL));
}

int hk_py_view_argument(const hk_py_library *library, PyObject *array, bool written,
                        hk_py_view *view) {
  if (!written && (PyObject *)Py_TYPE(array) == library->plain_type) {
    if (take_view(library, Py_NewRef(array), view) == 0 && is_plain(view)) return 0;
    PyErr_Clear(); /* `resolve` explains it better */
    hk_py_view_clear(view);
  }
  PyObject *resolved = PyObject_CallMethodObjArgs(library->hooks, names.resolve, array,
                                                  written ? Py_True : Py_False, NULL);
  return take_view(library, resolved, view);
}

int hk_py_view_compact_copy(const hk_py_library *library, PyObject *array, hk_py_view *view) {
  return take_view(library, PyObject_CallMethod(library->hooks, "compact", "(O)", array), view);
}

/* The function (borrowed) that makes arrays with the dtype and device of `like`. */
static PyObject *allocator_for(const hk_py_library *library, const DLTensor *like) {
  const int device_id = like->device.device_type == kDLCPU ? -1 : like->device.device_id;
  PyObject *key =
      PyLong_FromLong((device_id + 1L) << 16 | like->dtype.code << 8 | like->dtype.bits);
  if (!key) return NULL;
  PyObject *allocator = PyDict_GetItem(library->allocators, key);
  if (!allocator) {
    PyObject *fresh = PyObject_CallMethod(library->hooks, "allocator", "si",
                                          hk_py_dtype_name(like->dtype), device_id);
    if (fresh) allocator = PyObject_CallMethod(library->allocators, "setdefault", "OO", key, fresh);
    Py_XDECREF(fresh);
    Py_XDECREF(allocator);
  }
  Py_DECREF(key);
  return allocator;
}

int hk_py_view_new(const hk_py_library *library, const DLTensor *like, hk_py_view *view) {
  PyObject *allocator = allocator_for(library, like);
  PyObject *shape = allocator ? hk_py_shape(like) : NULL;
  if (!shape) return -1;
  PyObject *array = PyObject_CallFunctionObjArgs(allocator, shape, NULL);
  Py_DECREF(shape);
  return take_view(library, array, view);
}

void hk_py_view_clear(hk_py_view *view) {
  if (view->capsule && PyErr_Occurred()) {
    /* Some producers' capsule destructors clear or report the exception that is set. */
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_CLEAR(view->capsule);
    PyErr_Restore(type, value, traceback);
  }
  Py_CLEAR(view->capsule);
  Py_CLEAR(view->array);
}

int hk_py_current_stream(const hk_py_library *library, int32_t device_id, void **stream) {
  if (library->exchange) {
    return library->exchange->current_work_stream(kDLCUDA, device_id, stream) ? -1 : 0;
  }
  return take_address(PyObject_CallMethod(library->hooks, "stream", "i", device_id), stream);
}
