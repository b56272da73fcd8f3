// Kernels whose blocks are all resident and meet at barriers. A barrier costs about half a launch,
// needs no cleared memory, and lets a loop's length be decided on the device.
#ifndef HOPKIT_KERNELS_RUNTIME_TOGETHER_CUH
#define HOPKIT_KERNELS_RUNTIME_TOGETHER_CUH

#include <cooperative_groups.h>

#include <atomic>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#include "kernels/runtime/launch.cuh"

namespace hk {

// Every such kernel has blocks of this size, and at most this many of them.
constexpr int kBlockThreads = 256, kBlockWarps = kBlockThreads / 32, kMostBlocks = 2048;

// A grid of `wanted` blocks, or as many as each of the kernels has resident if that is fewer.
template <auto... kKernels>
hk_status grid_together(hk_context *context, int64_t wanted, Grid *grid) {
  static std::atomic<int> known[HK_MAX_DEVICES];
  int each = known[context->device.device_id];
  if (each == 0) {
    each = kMostBlocks;
    for (const void *kernel : {reinterpret_cast<const void *>(kKernels)...}) {
      int blocks = 0;
      HK_TRY(hk_cuda_admit(context, kernel));
      HK_TRY(hk_cuda_status(context, cudaOccupancyMaxActiveBlocksPerMultiprocessor(
                                         &blocks, kernel, kBlockThreads, 0)));
      each = hk_min(each, blocks);
    }
    known[context->device.device_id] = each;
  }
  const int resident = each * hk_cuda_device_traits(context).num_multiprocessors;
  *grid = {dim3(hk_clamp(wanted, 1, hk_min(resident, kMostBlocks))), kBlockThreads};
  grid->together = true;
  return HK_OK;
}

// Waits for every thread of the grid, and makes their writes visible.
__device__ inline void meet() { cooperative_groups::this_grid().sync(); }

// The sum of every thread's value, in every thread of the block.
__device__ inline int64_t block_sum(int64_t value) {
  using Reduce = cub::BlockReduce<int64_t, kBlockThreads>;
  __shared__ typename Reduce::TempStorage storage;
  __shared__ int64_t sum;
  value = Reduce(storage).Sum(value);
  if (threadIdx.x == 0) sum = value;
  __syncthreads();
  value = sum;
  __syncthreads();
  return value;
}

// The sum of the first `count` values, in every thread of the block.
__device__ inline int64_t sum_of_first(const int64_t *values, int count) {
  int64_t sum = 0;
  for (int i = threadIdx.x; i < count; i += kBlockThreads) sum += values[i];
  return block_sum(sum);
}

// A prefix sum over [0, count) has two halves, with a barrier or a launch between them. Each block
// takes one stretch, so both halves need grids of one size.
__device__ inline hk_range block_stretch(int64_t count) {
  const hk_range tiles = hk_split(hk_ceil_div(count, kBlockThreads), gridDim.x, blockIdx.x);
  return {hk_min(tiles.begin * kBlockThreads, count), hk_min(tiles.end * kBlockThreads, count)};
}

// Leaves in block_sums[block] the sum of value(i) over the block's stretch.
template <typename Value>
__device__ void begin_scan(int64_t count, int64_t *block_sums, Value value) {
  const hk_range stretch = block_stretch(count);
  int64_t sum = 0;
  for (int64_t i = stretch.begin + threadIdx.x; i < stretch.end; i += kBlockThreads) {
    sum += value(i);
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) block_sums[blockIdx.x] = sum;
}

// Calls visit(i, value(i), the sum of the values before i), on the thread that had i before.
template <typename Value, typename Visit>
__device__ void finish_scan(int64_t count, const int64_t *block_sums, Value value, Visit visit) {
  using Scan = cub::BlockScan<int64_t, kBlockThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage storage;
  const hk_range stretch = block_stretch(count);
  if (stretch.begin == stretch.end) return;
  int64_t carried = sum_of_first(block_sums, blockIdx.x);
  for (int64_t tile = stretch.begin; tile < stretch.end; tile += kBlockThreads) {
    const int64_t i = tile + threadIdx.x, own = i < stretch.end ? value(i) : 0;
    int64_t before, sum;
    Scan(storage).ExclusiveSum(own, before, sum);
    if (i < stretch.end) visit(i, own, carried + before);
    carried += sum;
    __syncthreads();
  }
}

}  // namespace hk

#endif
