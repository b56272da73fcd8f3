// The CUDA side of the runtime, in C. It is the registry's only way to CUDA, and it exists in every
// build: without CUDA, hk_cuda_enter refuses the call and nothing else is reached.
#ifndef HOPKIT_KERNELS_RUNTIME_CUDA_H
#define HOPKIT_KERNELS_RUNTIME_CUDA_H

#include "kernels/runtime/context.h"

enum { HK_MAX_DEVICES = 64 };

// 0 if there is no driver, no device or no CUDA in this build.
HK_C_API int hk_cuda_num_devices(void);

// What the calling thread had current before a call.
typedef struct hk_cuda_guard {
  void *driver_context;
  bool switched;
} hk_cuda_guard;

// Makes `device_id` current and sets context->capturing. A zeroed guard goes in, and must go to
// hk_cuda_leave afterwards, whatever the status.
HK_C_API hk_status hk_cuda_enter(hk_context *context, int device_id, hk_cuda_guard *guard);
HK_C_API void hk_cuda_leave(const hk_cuda_guard *guard);

// Turns a cudaError_t into a status, and keeps its text in the context.
HK_C_API hk_status hk_cuda_status(hk_context *context, int error);

// CUDA loads a kernel on its first use, and one that finds no room can never be loaded again. So
// call this before any use. It gives HK_ERR_MEMORY if the kernel is new and the GPU all but full.
HK_C_API hk_status hk_cuda_admit(hk_context *context, const void *kernel);

typedef enum hk_cuda_memory {
  HK_CUDA_RESULT,   // may be freed at any time, on any thread: freeing waits for the device
  HK_CUDA_PINNED,   // the same, in host memory that every device can write
  HK_CUDA_SCRATCH,  // allocated and freed in the order of the context's stream
} hk_cuda_memory;

HK_C_API hk_status hk_cuda_allocate(hk_context *context, hk_cuda_memory kind, int64_t bytes,
                                    void **memory);
// Does nothing in a forked child, where the memory is out of reach.
HK_C_API void hk_cuda_free(hk_cuda_memory kind, int device_id, void *stream, void *memory);

// The address at which the current device can write `pointer`, or NULL if it cannot.
HK_C_API void *hk_cuda_device_address(void *pointer);

HK_C_API hk_status hk_cuda_fill(hk_context *context, void *memory, int byte, int64_t bytes);

// One of a few words of pinned memory that every device can write, or NULL if none is free. Giving
// it back returns its value.
HK_C_API int64_t *hk_cuda_borrow_word(void);
HK_C_API int64_t hk_cuda_return_word(int64_t *word);

// Waits for the stream.
HK_C_API hk_status hk_cuda_wait(hk_context *context);

// Copies between any two memories in the order of the stream, and waits for it.
HK_C_API hk_status hk_cuda_copy_and_wait(hk_context *context, void *to, const void *from,
                                         int64_t bytes);

typedef struct hk_cuda_traits {
  int num_multiprocessors, l2_bytes, major_version;
} hk_cuda_traits;

// Of the device of a CUDA call.
HK_C_API hk_cuda_traits hk_cuda_device_traits(const hk_context *context);

#endif
