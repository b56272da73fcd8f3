/* The ops of every loaded plugin, in one table that only grows. XLA's threads read it without the
 * GIL, so an entry is complete before `num_ops` covers it. */
#include "python/core/core.h"

static hk_py_op table[HK_PY_MAX_OPS];
static _Atomic uint32_t num_ops;
static PyObject *indices; /* dict: an op's name -> its index in `table` */

const hk_py_op *hk_py_op_at(uint32_t index) { return index < num_ops ? &table[index] : NULL; }

const hk_py_op *hk_py_op_named(const char *name) {
  for (uint32_t i = 0; i < num_ops; i++) {
    if (strcmp(table[i].op->name, name) == 0) return &table[i];
  }
  return NULL;
}

const hk_py_op *hk_py_find_op(PyObject *name) {
  if (!PyUnicode_Check(name)) {
    PyErr_Format(PyExc_TypeError, "an op's name is a str, not %R", (PyObject *)Py_TYPE(name));
    return NULL;
  }
  PyObject *index = PyDict_GetItem(indices, name);
  if (index) return &table[PyLong_AsSsize_t(index)];
  PyErr_Format(PyExc_ValueError, "hopkit has no op named %R; hopkit.ops() lists them", name);
  return NULL;
}

static PyObject *sorted_keys(PyObject *dict) {
  PyObject *keys = PyDict_Keys(dict);
  if (keys && PyList_Sort(keys) < 0) Py_CLEAR(keys);
  return keys;
}

PyObject *hk_py_op_names(void) { return sorted_keys(indices); }

static PyObject *result_names_of(const hk_op *op) {
  PyObject *names = PyTuple_New(op->num_results);
  for (uint32_t i = 0; names && i < op->num_results; i++) {
    PyObject *name = PyUnicode_InternFromString(op->results[i].name);
    if (!name || PyTuple_SetItem(names, i, name) < 0) Py_CLEAR(names);
  }
  return names;
}

/* dict: the name of each op of the plugin -> the names of its results. */
static PyObject *result_names_by_op(const hk_plugin *plugin) {
  PyObject *all = PyDict_New();
  for (uint32_t i = 0; all && i < plugin->num_ops; i++) {
    PyObject *names = result_names_of(plugin->ops[i]);
    if (!names || PyDict_SetItemString(all, plugin->ops[i]->name, names) < 0) Py_CLEAR(all);
    Py_XDECREF(names);
  }
  return all;
}

static bool is_loaded(const hk_plugin *plugin) {
  const hk_py_op *first = hk_py_op_named(plugin->ops[0]->name);
  return first && first->plugin == plugin;
}

static int check_room(const hk_plugin *plugin) {
  if (plugin->num_ops > HK_PY_MAX_OPS - num_ops) {
    PyErr_Format(PyExc_ImportError, "a process can hold no more than %d ops", HK_PY_MAX_OPS);
    return -1;
  }
  for (uint32_t i = 0; i < plugin->num_ops; i++) {
    const hk_py_op *taken = hk_py_op_named(plugin->ops[i]->name);
    if (!taken) continue;
    PyErr_Format(PyExc_ImportError, "the name %s is already taken, by the plugin %s",
                 taken->op->name, taken->plugin->name);
    return -1;
  }
  return 0;
}

/* Enters all of the plugin's ops or none, and turns the values of `ops` into their indices. It
 * makes no container, which could start a garbage collection and so let another thread in. */
static int enter(const hk_plugin *plugin, PyObject *ops) {
  if (check_room(plugin) < 0) return -1;
  uint32_t end = num_ops;
  int status = 0;
  for (uint32_t i = 0; status == 0 && i < plugin->num_ops; i++, end++) {
    const hk_op *op = plugin->ops[i];
    table[end] = (hk_py_op){op, plugin, Py_XNewRef(PyDict_GetItemString(ops, op->name)), end};
    PyObject *index = table[end].result_names ? PyLong_FromLong(end) : PyErr_NoMemory();
    status = index ? PyDict_SetItemString(ops, op->name, index) : -1;
    Py_XDECREF(index);
  }
  if (status == 0) status = PyDict_Update(indices, ops);
  if (status == 0) num_ops = end;
  while (end > num_ops) Py_XDECREF(table[--end].result_names);
  return status;
}

static PyObject *add(const hk_plugin *plugin) {
  PyObject *ops = result_names_by_op(plugin);
  PyObject *names = ops ? sorted_keys(ops) : NULL;
  if (names && !is_loaded(plugin) && enter(plugin, ops) < 0) Py_CLEAR(names);
  Py_XDECREF(ops);
  return names;
}

PyObject *hk_py_load_plugin(PyObject *path) {
  PyObject *bytes = NULL;
  if (!indices) indices = PyDict_New();
  if (!indices || !PyUnicode_FSConverter(path, (void *)&bytes)) return NULL;
  void *library = dlopen(PyBytes_AsString(bytes), RTLD_NOW | RTLD_LOCAL);
  Py_DECREF(bytes);
  if (!library) {
    const char *why = dlerror();
    return PyErr_Format(PyExc_ImportError, "%s", why ? why : "dlopen failed");
  }
  const hk_plugin *plugin = hk_py_plugin_of(library);
  PyObject *names = plugin ? add(plugin) : NULL;
  if (!names) dlclose(library);
  return names;
}
