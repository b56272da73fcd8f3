// Launches kernels on the call's stream.
#ifndef HOPKIT_KERNELS_RUNTIME_LAUNCH_CUH
#define HOPKIT_KERNELS_RUNTIME_LAUNCH_CUH

#include <cuda_runtime.h>

#include "kernels/runtime/cuda.h"

namespace hk {

constexpr unsigned kWholeWarp = 0xffffffffu;

__device__ inline int lane() { return threadIdx.x % 32; }

// For __launch_bounds__: `blocks` to a multiprocessor, or as many as the GPU can hold.
constexpr int resident_at_most(int blocks, int threads) {
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900
  constexpr int kMostBlocks = 32, kMostThreads = 2048;
#else
  constexpr int kMostBlocks = __CUDA_ARCH__ < 890 ? 16 : 24;
  constexpr int kMostThreads = __CUDA_ARCH__ < 800 ? 1024 : 1536;
#endif
  const int fitting = kMostThreads / threads < kMostBlocks ? kMostThreads / threads : kMostBlocks;
  return blocks < fitting ? blocks : fitting;
}

#define HK_RESIDENT(threads, blocks) \
  __launch_bounds__(threads, hk::resident_at_most(blocks, threads))

struct Grid {
  dim3 blocks;
  unsigned threads;
  size_t shared_bytes = 0;
  // Lets the kernel start while the one before it drains, where the device can. It must call
  // await_previous_kernel() before it reads what that one wrote.
  bool overlaps_previous = false;
  // Makes every block resident at once, so that the grid can meet at barriers (together.cuh).
  bool together = false;
};

template <typename... Parameters, typename... Arguments>
hk_status launch(hk_context *context, const Grid &grid, void (*kernel)(Parameters...),
                 const Arguments &...arguments) {
  HK_TRY(hk_cuda_admit(context, reinterpret_cast<const void *>(kernel)));
  cudaLaunchAttribute manner = {};
  if (grid.together) {
    manner.id = cudaLaunchAttributeCooperative;
    manner.val.cooperative = 1;
  } else if (grid.overlaps_previous && hk_cuda_device_traits(context).major_version >= 9) {
    manner.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    manner.val.programmaticStreamSerializationAllowed = 1;
  }
  const cudaLaunchConfig_t config = {
      grid.blocks,       dim3(grid.threads),
      grid.shared_bytes, static_cast<cudaStream_t>(context->stream),
      &manner,           manner.id == cudaLaunchAttributeIgnore ? 0u : 1u};
  return hk_cuda_status(context, cudaLaunchKernelEx(&config, kernel, arguments...));
}

__device__ inline void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

// Lets an overlapping kernel be scheduled once every block of this one has got here.
__device__ inline void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

// A grid for a kernel that loops with HK_GRID_FOR over about `count` items.
inline Grid grid_for(const hk_context *context, int64_t count) {
  constexpr int kThreads = 256, kBlocksPerMultiprocessor = 64;
  const int most = hk_cuda_device_traits(context).num_multiprocessors * kBlocksPerMultiprocessor;
  return {dim3(static_cast<unsigned>(hk_clamp(hk_ceil_div(count, kThreads), 1, most))), kThreads};
}

#define HK_GRID_FOR(i, count)                                                                      \
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x, i##_end = (count); i < i##_end; \
       i += int64_t{gridDim.x} * blockDim.x)

}  // namespace hk

#endif
