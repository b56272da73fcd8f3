/* Lends the plugin an array library's allocator and thread pool for the length of a call. */
#include "python/core/core.h"

#include <sys/mman.h>
#include <unistd.h>

enum { MIN_ADVISED_BYTES = 4 << 20 };

/* An array made for the plugin. The frame owns it, so that its deleter needs no GIL. */
struct hk_py_loan {
  DLManagedTensorVersioned managed;
  hk_py_view view;
  int result; /* or HK_SCRATCH */
  hk_py_loan *next;
};

static void leave_to_frame(DLManagedTensorVersioned *managed) { (void)managed; }

/* torch maps fresh pages for each large tensor, and faulting in small ones takes a fifth of the
 * time of a wide sum. This is only advice, and the same that NumPy gives for its own arrays. */
static void advise_huge_pages(const DLTensor *tensor) {
  size_t bytes = tensor->dtype.bits / 8;
  for (int axis = 0; axis < tensor->ndim; axis++) bytes *= (size_t)tensor->shape[axis];
  if (tensor->device.device_type != kDLCPU || bytes < MIN_ADVISED_BYTES) return;
  char *start = (char *)tensor->data + tensor->byte_offset;
  const size_t skipped = -(uintptr_t)start % (uintptr_t)sysconf(_SC_PAGESIZE);
  (void)madvise(start + skipped, bytes - skipped, MADV_HUGEPAGE);
}

static DLManagedTensorVersioned *new_loan(hk_py_frame *frame, const DLTensor *like, int result) {
  hk_py_loan *loan = PyMem_Calloc(1, sizeof *loan);
  if (!loan) return NULL;
  loan->result = result;
  loan->next = frame->loans;
  frame->loans = loan;
  if (hk_py_view_new(frame->library, like, &loan->view) < 0) {
    Py_XDECREF(frame->alloc_error);
    frame->alloc_error = hk_py_take_error();
    return NULL;
  }
  loan->managed = (DLManagedTensorVersioned){
      .version = {1, 0}, .deleter = leave_to_frame, .dl_tensor = loan->view.tensor};
  return &loan->managed;
}

/* The plugin's own message gives the size and says what it was for. */
static void ignore_error(void *context, const char *kind, const char *message) {
  (void)context, (void)kind, (void)message;
}

/* `stream` is the library's current stream, in whose order its allocator already works. */
static DLManagedTensorVersioned *allocate(void *self, const DLTensor *like, int32_t result,
                                          void *stream) {
  (void)stream;
  hk_py_frame *frame = self;
  const DLPackExchangeAPI *exchange = frame->library->exchange;
  DLManagedTensorVersioned *managed = NULL;
  if (result == HK_SCRATCH && exchange) {
    DLTensor prototype = *like;
    const int failed = exchange->managed_tensor_allocator(&prototype, &managed, NULL, ignore_error);
    return failed ? NULL : managed;
  }
  /* Results are made in Python: a tensor imported through DLPack could not be resized, and
   * torch's record_stream would skip it. */
  PyEval_RestoreThread(frame->thread);
  managed = new_loan(frame, like, result);
  frame->thread = PyEval_SaveThread();
  if (managed) advise_huge_pages(&managed->dl_tensor);
  return managed;
}

/* torch_parallel_for, of torch's stable C interface. */
typedef void torch_range_fn(int64_t begin, int64_t end, void *context);
typedef int32_t torch_parallel_for_fn(int64_t begin, int64_t end, int64_t grain_size,
                                      torch_range_fn *fn, void *context);

typedef struct task_list {
  hk_task_fn *fn;
  void *data;
  int64_t count;
  _Atomic int64_t num_taken;
} task_list;

static void run_range(int64_t begin, int64_t end, void *context) {
  const task_list *list = context;
  for (int64_t task = begin; task < end; task++) list->fn(list->data, task);
}

/* The plugin asks for one task per thread, and balances the work among them itself. */
static void parallel_for(void *self, int64_t num_tasks, hk_task_fn *fn, void *data) {
  const hk_py_frame *frame = self;
  torch_parallel_for_fn *run;
  memcpy((void *)&run, (const void *)&frame->library->parallel_for, sizeof run);
  task_list list = {fn, data};
  /* It fails only before it starts, since the tasks throw nothing. */
  if (run(0, num_tasks, 1, run_range, &list) != 0) run_range(0, num_tasks, &list);
}

/* GOMP_parallel, which LLVM's and Intel's runtimes export too. */
typedef void openmp_parallel_fn(void (*fn)(void *), void *data, unsigned num_threads,
                                unsigned flags);

static void take_tasks(void *context) {
  task_list *list = context;
  for (int64_t task; (task = list->num_taken++) < list->count;) list->fn(list->data, task);
}

/* On the whole team, since libgomp would end the threads that a smaller one leaves out. */
static void parallel_for_on_openmp(void *self, int64_t num_tasks, hk_task_fn *fn, void *data) {
  const hk_py_frame *frame = self;
  openmp_parallel_fn *run;
  memcpy((void *)&run, (const void *)&frame->library->openmp_parallel, sizeof run);
  task_list list = {fn, data, num_tasks};
  run(take_tasks, &list, 0, 0);
}

static int lend_threads(hk_py_frame *frame) {
  const hk_py_library *library = frame->library;
  frame->host.num_threads = hk_py.max_threads;
  if (library->num_threads == Py_None || (hk_py.forked && !hk_py.max_threads)) return 0;
  PyObject *count = PyObject_CallNoArgs(library->num_threads);
  const long num_threads = count ? PyLong_AsLong(count) : -1;
  Py_XDECREF(count);
  if (num_threads < 0) return -1;
  if (!hk_py.max_threads || num_threads < hk_py.max_threads) {
    frame->host.num_threads = (int32_t)num_threads;
  }
  /* An OpenMP pool hangs in the child of a fork; the plugin's own does not. */
  if (hk_py.forked) return 0;
  if (library->openmp_parallel) frame->host.parallel_for = parallel_for_on_openmp;
  if (library->parallel_for) frame->host.parallel_for = parallel_for;
  return 0;
}

int hk_py_lend(hk_py_frame *frame) {
  frame->host = (hk_host){.size = sizeof(hk_host),
                          .self = frame,
                          .alloc = frame->library->lends_results ? allocate : NULL,
                          .flags = frame->library->lends_scratch ? 0 : HK_HOST_RESULTS_ONLY};
  frame->call.host = &frame->host;
  return frame->call.device.device_type == kDLCPU ? lend_threads(frame) : 0;
}

PyObject *hk_py_lent_result(const hk_py_frame *frame, int result) {
  for (const hk_py_loan *loan = frame->loans; loan; loan = loan->next) {
    if (loan->result == result) return loan->view.array;
  }
  return NULL;
}

void hk_py_end_loans(hk_py_frame *frame) {
  while (frame->loans) {
    hk_py_loan *loan = frame->loans;
    frame->loans = loan->next;
    hk_py_view_clear(&loan->view);
    PyMem_Free(loan);
  }
  Py_CLEAR(frame->alloc_error);
}
