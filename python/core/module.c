/* The module's functions, and its start. Like a plugin's, its state is the
 * process's, and the GIL guards it, except for the settings that XLA's threads read. */
#include "python/core/core.h"

#include <pthread.h>

#include "python/bridge.h"

hk_py_globals hk_py;

static PyObject *call(PyObject *Py_UNUSED(module), PyObject *const *values,
                      Py_ssize_t num_positional, PyObject *keywords) {
  return hk_py_call(0, values, num_positional, keywords);
}

static PyObject *infer(PyObject *Py_UNUSED(module), PyObject *const *values,
                       Py_ssize_t num_positional, PyObject *keywords) {
  return hk_py_call(HK_CALL_INFER, values, num_positional, keywords);
}

static PyObject *ops(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
  return hk_py_op_names();
}

static PyObject *schema(PyObject *Py_UNUSED(module), PyObject *name) {
  const hk_py_op *entry = hk_py_find_op(name);
  return entry ? hk_py_schema(entry->op) : NULL;
}

static PyObject *load_plugin(PyObject *Py_UNUSED(module), PyObject *path) {
  return hk_py_load_plugin(path);
}

static PyObject *check(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
  return hk_py_check_faults() < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *configure(PyObject *Py_UNUSED(module), PyObject *args, PyObject *kwargs) {
  static char *keywords[] = {"max_threads", "strict", NULL};
  int max_threads = hk_py.max_threads;
  int strict = hk_py.strict;
  if (!PyArg_ParseTupleAndKeywords(args, kwargs, "|$ip", keywords, &max_threads, &strict)) {
    return NULL;
  }
  hk_py.max_threads = max_threads;
  hk_py.strict = strict;
  return Py_BuildValue("iO", max_threads, strict ? Py_True : Py_False);
}

static const hk_op *find_for_xla(const char *name) {
  const hk_py_op *entry = hk_py_op_named(name);
  return entry ? entry->op : NULL;
}

static int32_t max_threads_for_xla(void) { return hk_py.max_threads; }

static PyObject *bridge_to_xla(PyObject *Py_UNUSED(module), PyObject *wait) {
  static hk_bridge bridge = {find_for_xla, max_threads_for_xla, hk_py_watch_faults_for_xla};
  PyObject *former = hk_py.wait_for_xla;
  hk_py.wait_for_xla = wait == Py_None ? NULL : Py_NewRef(wait);
  Py_XDECREF(former);
  return PyLong_FromVoidPtr(&bridge);
}

static int load_own_plugin(void) {
  PyObject *path = PyObject_GetAttrString(hk_py.support, "LIBRARY_PATH");
  PyObject *names = path ? hk_py_load_plugin(path) : NULL;
  Py_XDECREF(path);
  Py_XDECREF(names);
  if (names) return 0;
  PyObject *error = hk_py_take_error();
  PyErr_Format(PyExc_ImportError, "hopkit cannot load its plugin: %S", error);
  Py_DECREF(error);
  return -1;
}

static void after_fork_in_child(void) {
  hk_py.forked = true;
  hk_py_forget_faults();
}

/* The detour through void (*)(void) is how C casts between unlike function types. */
#define METHOD(function) #function, (PyCFunction)(void (*)(void))(function)

static PyMethodDef methods[] = {
    {METHOD(call), METH_FASTCALL | METH_KEYWORDS,
     "call($module, name, /, *args, **kwargs)\n--\n\n"
     "Runs an op and returns its Results, as arrays of the arguments' library.\n\n"
     "Arguments bind to hopkit.schema(name).params as in Python, and None leaves one out. An\n"
     "array passed under a result's name is written to, and returned as that result."},
    {METHOD(infer), METH_FASTCALL | METH_KEYWORDS,
     "infer($module, name, /, *args, **kwargs)\n--\n\n"
     "Checks a call and returns a TensorSpec for each tensor result, running nothing.\n\n"
     "Anything with a shape and a dtype can stand for an array."},
    {METHOD(ops), METH_NOARGS, "ops($module)\n--\n\nThe names of all loaded ops, sorted."},
    {METHOD(check), METH_NOARGS,
     "check($module)\n--\n\n"
     "Waits for the GPUs in use, and raises if a call on one of them met bad data."},
    {METHOD(schema), METH_O, NULL},
    {METHOD(load_plugin), METH_O, NULL},
    {METHOD(configure), METH_VARARGS | METH_KEYWORDS, NULL},
    {METHOD(bridge_to_xla), METH_O, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "hopkit._core", .m_size = -1,
                                 .m_methods = methods};

PyMODINIT_FUNC PyInit__core(void) {
  hk_py.support = PyImport_ImportModule("hopkit._support");
  if (hk_py.support) hk_py.results_type = PyObject_GetAttrString(hk_py.support, "Results");
  if (!hk_py.results_type || load_own_plugin() < 0 || hk_py_library_init() < 0) return NULL;
  if (pthread_atfork(NULL, NULL, after_fork_in_child) != 0) return PyErr_NoMemory();
  PyObject *module = PyModule_Create(&definition);
  const char *version = hk_py_op_at(0)->plugin->version;
  if (module && PyModule_AddStringConstant(module, "version", version) < 0) Py_CLEAR(module);
  return module;
}
