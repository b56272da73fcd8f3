// The runtime over CUDA's. Nothing here runs at load time or in a CPU op.
#define _GNU_SOURCE
#include "kernels/runtime/cuda.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "kernels/runtime/fork.h"

enum {
  // Our pool keeps this much between calls; with none, each call after a wait maps memory again.
  KEPT_SCRATCH_BYTES = 256 << 20,
  NUM_WORDS = 64,
  LOADING_BYTES = 16 << 20,  // several times the largest file's kernels
  LOG2_KERNEL_SLOTS = 11,    // likewise their number
};

static pthread_once_t started = PTHREAD_ONCE_INIT;
static atomic_int start_depth = -1;  // the fork depth at which CUDA was first used
static cudaError_t start_error;
static int num_devices;
static int (*get_driver_context)(void **context);
static int (*set_driver_context)(void *context);
static hk_cuda_traits traits[HK_MAX_DEVICES];
static _Atomic(cudaMemPool_t) scratch_pools[HK_MAX_DEVICES];
static _Atomic(const void *) admitted[HK_MAX_DEVICES][1 << LOG2_KERNEL_SLOTS];
static int64_t *words;
static atomic_bool word_is_lent[NUM_WORDS];

static void find_driver_function(void *driver, const char *name, void *function) {
  void *symbol = dlsym(driver, name);
  memcpy(function, (const void *)&symbol, sizeof symbol);
}

static void start(void) {
  start_error = cudaGetDeviceCount(&num_devices);
  num_devices = start_error == cudaSuccess ? (int)hk_min(num_devices, HK_MAX_DEVICES) : 0;
  for (int id = 0; id < num_devices; id++) {
    cudaDeviceGetAttribute(&traits[id].num_multiprocessors, cudaDevAttrMultiProcessorCount, id);
    cudaDeviceGetAttribute(&traits[id].l2_bytes, cudaDevAttrL2CacheSize, id);
    cudaDeviceGetAttribute(&traits[id].major_version, cudaDevAttrComputeCapabilityMajor, id);
  }
  // The CUDA runtime has loaded the driver by now; the plugin must not link it.
  void *driver = num_devices > 0 ? dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) : NULL;
  if (!driver) return;
  find_driver_function(driver, "cuCtxGetCurrent", (void *)&get_driver_context);
  find_driver_function(driver, "cuCtxSetCurrent", (void *)&set_driver_context);
}

// Starts CUDA on first use. False in the child of a process that had used it: the driver's state
// does not survive a fork.
static bool usable_here(void) {
  int depth = -1;
  if (!atomic_compare_exchange_strong(&start_depth, &depth, hk_fork_depth()) &&
      depth != hk_fork_depth()) {
    return false;
  }
  pthread_once(&started, start);
  return true;
}

int hk_cuda_num_devices(void) { return usable_here() ? num_devices : 0; }

hk_status hk_cuda_status(hk_context *context, int error) {
  if (error == cudaSuccess) return HK_OK;
  (void)cudaGetLastError();  // or the next launch would be blamed for it
  context->device_error = cudaGetErrorString((cudaError_t)error);
  return error == cudaErrorMemoryAllocation ? HK_ERR_MEMORY : HK_ERR_DEVICE;
}

// The thread's state is saved as the driver's context: going back with cudaSetDevice would create
// one on device 0 for a thread that had none.
static cudaError_t switch_device(int device_id, hk_cuda_guard *guard) {
  int current = -1;
  if (!get_driver_context || !set_driver_context) return cudaErrorInsufficientDriver;
  get_driver_context(&guard->driver_context);
  if (guard->driver_context && cudaGetDevice(&current) == cudaSuccess && current == device_id) {
    return cudaSuccess;
  }
  guard->switched = true;
  return cudaSetDevice(device_id);
}

hk_status hk_cuda_enter(hk_context *context, int device_id, hk_cuda_guard *guard) {
  if (!usable_here()) {
    context->device_error = "CUDA cannot be used in a child forked after its parent used it";
    return HK_ERR_DEVICE;
  }
  HK_TRY(hk_cuda_status(context, (int)start_error));
  if (!hk_in_range(device_id, num_devices)) return hk_cuda_status(context, cudaErrorInvalidDevice);
  HK_TRY(hk_cuda_status(context, (int)switch_device(device_id, guard)));
  enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  HK_TRY(hk_cuda_status(context, (int)cudaStreamIsCapturing(context->stream, &capture)));
  context->capturing = capture != cudaStreamCaptureStatusNone;
  return HK_OK;
}

void hk_cuda_leave(const hk_cuda_guard *guard) {
  if (guard->switched) set_driver_context(guard->driver_context);
}

static cudaError_t check_room_to_load(void) {
  enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  cudaThreadExchangeStreamCaptureMode(&mode);
  const cudaError_t error = cudaMemGetInfo(&free_bytes, &total_bytes);
  cudaThreadExchangeStreamCaptureMode(&mode);
  return error == cudaSuccess && free_bytes < LOADING_BYTES ? cudaErrorMemoryAllocation : error;
}

// A kernel that is left out of the table, by a race or for want of room, is only checked again.
hk_status hk_cuda_admit(hk_context *context, const void *kernel) {
  const uint64_t home =
      (uintptr_t)kernel * UINT64_C(0x9e3779b97f4a7c15) >> (64 - LOG2_KERNEL_SLOTS);
  _Atomic(const void *) *slot = NULL;
  for (uint64_t probe = 0; probe < 32; probe++) {
    slot = &admitted[context->device.device_id][(home + probe) % (1 << LOG2_KERNEL_SLOTS)];
    const void *held = *slot;
    if (held == kernel) return HK_OK;
    if (!held) break;
  }
  HK_TRY(hk_cuda_status(context, (int)check_room_to_load()));
  *slot = kernel;
  return HK_OK;
}

// A pool of our own, so that the settings of the host's default pool stay as they are.
static cudaError_t scratch_pool(int device_id, cudaMemPool_t *pool) {
  *pool = scratch_pools[device_id];
  if (*pool) return cudaSuccess;
  const struct cudaMemPoolProps properties = {
      .allocType = cudaMemAllocationTypePinned,
      .location = {.type = cudaMemLocationTypeDevice, .id = device_id}};
  cudaMemPool_t created = NULL;
  const cudaError_t error = cudaMemPoolCreate(&created, &properties);
  if (error != cudaSuccess) return error;
  uint64_t kept = KEPT_SCRATCH_BYTES;
  cudaMemPoolSetAttribute(created, cudaMemPoolAttrReleaseThreshold, &kept);
  if (!atomic_compare_exchange_strong(&scratch_pools[device_id], pool, created)) {
    return cudaMemPoolDestroy(created);  // another thread was first
  }
  *pool = created;
  return cudaSuccess;
}

static cudaError_t allocate(const hk_context *context, hk_cuda_memory kind, size_t bytes,
                            void **memory) {
  if (kind == HK_CUDA_RESULT) return cudaMalloc(memory, bytes);
  if (kind == HK_CUDA_PINNED) {
    return cudaHostAlloc(memory, bytes, cudaHostAllocPortable | cudaHostAllocMapped);
  }
  // A captured allocation belongs to the graph, not to a pool.
  if (context->capturing) return cudaMallocAsync(memory, bytes, context->stream);
  cudaMemPool_t pool = NULL;
  const cudaError_t error = scratch_pool(context->device.device_id, &pool);
  return error ? error : cudaMallocFromPoolAsync(memory, bytes, pool, context->stream);
}

hk_status hk_cuda_allocate(hk_context *context, hk_cuda_memory kind, int64_t bytes, void **memory) {
  *memory = NULL;
  if (bytes == 0) return HK_OK;
  return hk_cuda_status(context, (int)allocate(context, kind, (size_t)bytes, memory));
}

void hk_cuda_free(hk_cuda_memory kind, int device_id, void *stream, void *memory) {
  if (!memory || !usable_here()) return;
  hk_cuda_guard guard = {0};
  if (kind == HK_CUDA_SCRATCH) {
    cudaFreeAsync(memory, stream);
  } else if (switch_device(device_id, &guard) == cudaSuccess) {
    // A garbage collector may free a result in the middle of someone's graph capture, which the
    // default mode would invalidate.
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&mode);
    (kind == HK_CUDA_PINNED ? cudaFreeHost : cudaFree)(memory);
    cudaThreadExchangeStreamCaptureMode(&mode);
  }
  hk_cuda_leave(&guard);
  (void)cudaGetLastError();  // at exit the runtime may be gone already
}

void *hk_cuda_device_address(void *pointer) {
  struct cudaPointerAttributes attributes;
  if (cudaPointerGetAttributes(&attributes, pointer) != cudaSuccess) {
    (void)cudaGetLastError();
    return NULL;
  }
  return attributes.type == cudaMemoryTypeUnregistered ? NULL : attributes.devicePointer;
}

hk_status hk_cuda_fill(hk_context *context, void *memory, int byte, int64_t bytes) {
  if (bytes == 0) return HK_OK;
  return hk_cuda_status(context, (int)cudaMemsetAsync(memory, byte, bytes, context->stream));
}

// The words last as long as the process. Another thread may be capturing a graph, which an
// allocation in the default mode would invalidate.
static void allocate_words(void) {
  enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  void *memory = NULL;
  cudaThreadExchangeStreamCaptureMode(&mode);
  if (allocate(NULL, HK_CUDA_PINNED, NUM_WORDS * sizeof *words, &memory) == cudaSuccess)
    words = memory;
  cudaThreadExchangeStreamCaptureMode(&mode);
  (void)cudaGetLastError();
}

int64_t *hk_cuda_borrow_word(void) {
  static pthread_once_t allocated = PTHREAD_ONCE_INIT;
  pthread_once(&allocated, allocate_words);
  for (int i = 0; words && i < NUM_WORDS; i++) {
    if (!atomic_exchange(&word_is_lent[i], true)) return &words[i];
  }
  return NULL;
}

int64_t hk_cuda_return_word(int64_t *word) {
  const int64_t value = *word;
  word_is_lent[word - words] = false;
  return value;
}

hk_status hk_cuda_wait(hk_context *context) {
  return hk_cuda_status(context, (int)cudaStreamSynchronize(context->stream));
}

hk_status hk_cuda_copy_and_wait(hk_context *context, void *to, const void *from, int64_t bytes) {
  cudaStream_t stream = context->stream;
  if (bytes == 0) return HK_OK;
  HK_TRY(hk_cuda_status(context, (int)cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream)));
  return hk_cuda_wait(context);
}

hk_cuda_traits hk_cuda_device_traits(const hk_context *context) {
  return traits[context->device.device_id];
}
