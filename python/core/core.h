/* hopkit._core: calls any op of any plugin from Python, going by its schema alone.
 *
 * A call fills a frame from the Python arguments (arguments.c), lends the plugin the array
 * library's allocator and threads (host.c), runs the op without the GIL (call.c), and turns what
 * comes back into objects (results.c) or an exception (errors.c, faults.c). What differs between
 * array libraries lives in Python, behind the hooks of hopkit/_library.py (library.c).
 *
 * Unless a declaration says otherwise, the GIL must be held, a returned object is a new reference,
 * and NULL or -1 means that an exception is set. */
#ifndef HOPKIT_PYTHON_CORE_CORE_H
#define HOPKIT_PYTHON_CORE_CORE_H

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030A0000
#include <Python.h>
#include <stdbool.h>

#include "hopkit/host.h"

enum { HK_PY_MAX_ARGS = 40 };

/* module.c */

typedef struct hk_py_globals {
  PyObject *support; /* the module hopkit._support */
  PyObject *results_type;
  PyObject *wait_for_xla;      /* NULL until hopkit.jax is imported */
  _Atomic int32_t max_threads; /* 0: no bound */
  _Atomic bool strict;         /* CUDA calls wait and raise their own faults */
  bool forked;                 /* this process is the child of a fork */
} hk_py_globals;
extern hk_py_globals hk_py;

/* entry.c */

/* The plugin of what dlopen returned. It has at least one op. */
const hk_plugin *hk_py_plugin_of(void *library);

/* plugins.c */

enum { HK_PY_OP_INDEX_BITS = 16, HK_PY_MAX_OPS = 1 << HK_PY_OP_INDEX_BITS };

/* An op of a loaded plugin. It never changes and is never freed. */
typedef struct hk_py_op {
  const hk_op *op;
  const hk_plugin *plugin;
  PyObject *result_names; /* a tuple of interned strings */
  uint32_t index;         /* among all plugins' ops; hopkit's own come first */
} hk_py_op;

/* Adds the ops of the plugin at `path`, unless they are there already, and lists their names. */
PyObject *hk_py_load_plugin(PyObject *path);
/* A sorted list of every op's name. */
PyObject *hk_py_op_names(void);
const hk_py_op *hk_py_find_op(PyObject *name);
/* These two need no GIL, and give NULL with no exception if there is no such op. */
const hk_py_op *hk_py_op_at(uint32_t index);
const hk_py_op *hk_py_op_named(const char *name);

/* dtype.c */

/* NumPy's name for `dtype`, or "unknown". Cannot fail. */
const char *hk_py_dtype_name(DLDataType dtype);
/* False, with no exception, if `name` names no dtype. */
bool hk_py_dtype_from_name(const char *name, DLDataType *dtype);

/* library.c */

/* A hopkit._library.Library, with what every call needs read out of it. It is never freed. */
typedef struct hk_py_library {
  PyObject *hooks;
  const DLPackExchangeAPI *exchange; /* may be NULL */
  PyObject *plain_type;              /* see Library.plain_type */
  PyObject *num_threads;             /* a callable, or None */
  PyObject *before_call;             /* likewise */
  PyObject *allocators;              /* dict: packed dtype and device -> callable */
  void *parallel_for;                /* torch_parallel_for, or NULL */
  void *openmp_parallel;             /* GOMP_parallel, or NULL */
  bool is_guest, lends_results, lends_scratch, has_streams;
} hk_py_library;

/* An array and its memory, which stays valid until hk_py_view_clear. */
typedef struct hk_py_view {
  DLTensor tensor;
  PyObject *array;
  PyObject *capsule; /* NULL if the exchange API lent `tensor` */
} hk_py_view;

int hk_py_library_init(void);
/* Sets *library to that of arrays of `type`, or to NULL if they are not arrays. */
int hk_py_library_of(PyObject *type, const hk_py_library **library);
/* The library of a call that has no array. */
const hk_py_library *hk_py_default_library(void);
/* Each of these fills an empty `view`, which needs hk_py_view_clear even after a failure. */
int hk_py_view_argument(const hk_py_library *library, PyObject *array, bool written,
                        hk_py_view *view);
int hk_py_view_compact_copy(const hk_py_library *library, PyObject *array, hk_py_view *view);
int hk_py_view_new(const hk_py_library *library, const DLTensor *like, hk_py_view *view);
void hk_py_view_clear(hk_py_view *view);
int hk_py_current_stream(const hk_py_library *library, int32_t device_id, void **stream);

/* The state of one call. */

typedef struct hk_py_argument {
  const hk_param *param;        /* NULL if the op has none of that name or position */
  int result;                   /* the result that this is the destination of, or -1 */
  PyObject *given;              /* borrowed from the caller */
  const hk_py_library *library; /* NULL unless `view` holds an array */
  hk_py_view view;
} hk_py_argument;

typedef struct hk_py_loan hk_py_loan;

typedef struct hk_py_frame {
  const hk_op *op;
  const hk_py_op *entry; /* of `op` */
  hk_call call;
  hk_host host;
  const hk_py_library *library; /* whose arrays the results are */
  hk_py_argument *arguments;    /* call.num_args of them */
  hk_arg *args;                 /* the same, as the plugin sees them */
  PyThreadState *thread;        /* set while the GIL is released */
  hk_py_loan *loans;            /* the arrays made for the plugin */
  PyObject *alloc_error;        /* what the library's allocator raised */
  bool must_wait;               /* a kernel reads host memory that dies with the frame */
} hk_py_frame;

static inline bool hk_py_is_inferring(const hk_py_frame *frame) {
  return frame->call.flags & HK_CALL_INFER;
}

/* arguments.c */

/* Converts a vectorcall's arguments. hk_py_unbind must follow, even after a failure. */
int hk_py_bind(hk_py_frame *frame, PyObject *const *values, Py_ssize_t num_positional,
               PyObject *keywords);
void hk_py_unbind(hk_py_frame *frame);
/* Chooses the call's library, device and stream from its arrays. */
int hk_py_place(hk_py_frame *frame);
/* Replaces each input that is not compact with a copy, and returns how many there were. */
int hk_py_compact_inputs(hk_py_frame *frame);

/* host.c */

/* Fills frame->host. Its callbacks expect the GIL to be released into frame->thread. */
int hk_py_lend(hk_py_frame *frame);
/* The array that the library made for a result (borrowed), or NULL with no exception. */
PyObject *hk_py_lent_result(const hk_py_frame *frame, int result);
void hk_py_end_loans(hk_py_frame *frame);

/* results.c */

/* The Results of a call that succeeded. Tensors that it takes from `outcome` become HK_NONE. */
PyObject *hk_py_results(const hk_py_frame *frame, hk_outcome *outcome);
/* None, a bool, an int, a float or a str. */
PyObject *hk_py_scalar(const hk_value *value);
PyObject *hk_py_shape(const DLTensor *tensor);

/* errors.c */

/* The exception class (borrowed) that stands for `status`. */
PyObject *hk_py_error_class(hk_status status);
/* Raises the failure of a call. */
void hk_py_raise(const hk_py_frame *frame, hk_status status);
/* Puts the op's and the argument's names before the message of the exception that is set. */
void hk_py_blame(const hk_py_frame *frame, const hk_py_argument *argument);
/* Clears the exception that is set and returns it. */
PyObject *hk_py_take_error(void);

/* faults.c */

/* For a CUDA call: raises the fault that an earlier call left on the device, if there is one, and
 * else sets frame->call.fault and its tag if this call need not wait. */
int hk_py_watch_faults(hk_py_frame *frame);
/* hk_bridge.watch_faults. Needs no GIL, and sets no exception. */
hk_status hk_py_watch_faults_for_xla(const hk_op *op, hk_call *call);
/* After a call that had to wait for the length of its results: takes the fault that is known by
 * now, be it the call's own or an earlier one's. Gives 0 if there is none, or for any other call.
 */
int hk_py_take_known_fault(const hk_py_frame *frame, uint64_t *fault);
void hk_py_raise_fault(uint64_t fault, int device_id);
/* Waits for every device that has run a call without waiting, and raises the first fault. */
int hk_py_check_faults(void);
/* For the child of a fork, in which pinned memory may not be mapped. Needs no GIL. */
void hk_py_forget_faults(void);

/* call.c and schema.c */

/* `values` starts with the op's name; `flags` are HK_CALL_*. */
PyObject *hk_py_call(uint32_t flags, PyObject *const *values, Py_ssize_t num_positional,
                     PyObject *keywords);
/* The op as nested tuples; _core.pyi gives their layout. */
PyObject *hk_py_schema(const hk_op *op);

#endif /* HOPKIT_PYTHON_CORE_CORE_H */
