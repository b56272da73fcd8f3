#include "kernels/scatter/scatter.h"

hk_status hk_scatter_cuda(hk_context *context, const void *) {
  context->device_error = "this op has no CUDA kernel";
  return HK_ERR_UNSUPPORTED;
}
