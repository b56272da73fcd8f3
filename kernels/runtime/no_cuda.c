// The CUDA runtime of a build without CUDA: it has no devices and refuses everything.
#include "kernels/runtime/cuda.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

int hk_cuda_num_devices(void) { return 0; }

hk_status hk_cuda_enter(hk_context *context, int device_id, hk_cuda_guard *guard) {
  context->device_error = "this build of hopkit has no CUDA code; rebuild it with nvcc installed";
  return HK_ERR_UNSUPPORTED;
}

void hk_cuda_leave(const hk_cuda_guard *guard) {}

hk_status hk_cuda_allocate(hk_context *context, hk_cuda_memory kind, int64_t bytes, void **memory) {
  return HK_ERR_UNSUPPORTED;
}

void hk_cuda_free(hk_cuda_memory kind, int device_id, void *stream, void *memory) {}

void *hk_cuda_device_address(void *pointer) { return NULL; }

hk_status hk_cuda_fill(hk_context *context, void *memory, int byte, int64_t bytes) {
  return HK_ERR_UNSUPPORTED;
}

int64_t *hk_cuda_borrow_word(void) { return NULL; }

int64_t hk_cuda_return_word(int64_t *word) { return *word; }

hk_status hk_cuda_wait(hk_context *context) { return HK_ERR_UNSUPPORTED; }

hk_status hk_cuda_copy_and_wait(hk_context *context, void *to, const void *from, int64_t bytes) {
  return HK_ERR_UNSUPPORTED;
}

// NOLINTEND(misc-unused-parameters)
