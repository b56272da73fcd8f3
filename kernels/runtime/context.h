// What a kernel gets besides its job: a stream or threads, scratch memory, and a place for faults.
#ifndef HOPKIT_KERNELS_RUNTIME_CONTEXT_H
#define HOPKIT_KERNELS_RUNTIME_CONTEXT_H

#include "kernels/common/faults.h"

enum { HK_SCRATCH_ALIGNMENT = 256 };

typedef struct hk_context {
  DLDevice device;
  void *stream;
  hk_host host;  // a full-size copy; what the host left out is zero
  hk_faults faults;
  bool capturing;
  const char *device_error;  // why a CUDA call gave HK_ERR_DEVICE
  hk_status (*allocate_scratch)(struct hk_context *context, int64_t bytes, void **memory);
} hk_context;

// One device's code for a job. A CUDA kernel only enqueues work on the context's stream.
typedef hk_status hk_kernel_fn(hk_context *context, const void *job);

typedef struct hk_kernels {
  hk_kernel_fn *cpu, *cuda;
} hk_kernels;

#ifdef HOPKIT_WITH_CUDA
#define HK_KERNELS(name) (&(const hk_kernels){name##_cpu, name##_cuda})
#else
#define HK_KERNELS(name) (&(const hk_kernels){name##_cpu, NULL})
#endif

// Lays arrays out in one block of scratch, since an allocation can cost as much as a launch.
// Returns the new array's offset, and adds its size to `total_bytes`.
static inline int64_t hk_reserve(int64_t *total_bytes, int64_t bytes) {
  const int64_t offset = *total_bytes;
  *total_bytes += hk_round_up(bytes, HK_SCRATCH_ALIGNMENT);
  return offset;
}

// Uninitialised, aligned memory on the call's device, released when the call returns. It is NULL
// for 0 bytes. Only the calling thread may ask.
static inline hk_status hk_scratch(hk_context *context, int64_t bytes, char **memory) {
  void *block = NULL;
  if (bytes > 0) HK_TRY(context->allocate_scratch(context, bytes, &block));
  *memory = (char *)block;
  return HK_OK;
}

// The same, but never NULL: for a block that holds several arrays.
static inline hk_status hk_scratch_for_arrays(hk_context *context, int64_t bytes, char **memory) {
  HK_TRY(hk_scratch(context, bytes > 0 ? bytes : 1, memory));
  return *memory ? HK_OK : HK_ERR_MEMORY;
}

#endif
