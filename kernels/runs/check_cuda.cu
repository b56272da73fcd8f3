#include "kernels/runs/audit.cuh"

namespace hk {
namespace {

constexpr int kThreads = 256, kBlocksPerMultiprocessor = 8, kSettlingThreads = 512;

__global__ void add_terms(const hk_faults faults, const hk_runs_job job, uint64_t *sums) {
  admit_next_kernel();
  add_balance(faults, job, (blockIdx.x * kThreads + threadIdx.x) / 32, gridDim.x * kThreads / 32,
              sums);
}

__global__ void settle(const hk_faults faults, const hk_runs_job job, int64_t num_warps,
                       const uint64_t *sums, int *is_unsound) {
  __shared__ unsigned long long balance;
  admit_next_kernel();
  if (threadIdx.x == 0) balance = 0;
  const uint64_t print = threadIdx.x < 32 ? fingerprint(job.graph) : 0;
  __syncthreads();
  await_previous_kernel();
  uint64_t sum = 0;
#pragma unroll 8
  for (int64_t i = threadIdx.x; i < num_warps; i += blockDim.x) sum += sums[i];
  sum = warp_total(sum);
  if (lane() == 0) atomicAdd(&balance, sum);
  __syncthreads();
  if (threadIdx.x > 0) return;
  if (is_unsound) *is_unsound = balance != 0;
  hk_check_balance(&faults, &job, balance, print);
}

}  // namespace

hk_status settle_balance(hk_context *context, const hk_runs_job &job, int64_t num_warps,
                         const uint64_t *sums, int *is_unsound) {
  return launch(context, {dim3(1), kSettlingThreads, 0, true}, settle, context->faults, job,
                num_warps, sums, is_unsound);
}

hk_status check_runs(hk_context *context, const hk_runs_job &job, int *is_unsound) {
  if (!job.runs.list) return HK_OK;
  const int most = hk_cuda_device_traits(context).num_multiprocessors * kBlocksPerMultiprocessor;
  const int64_t num_blocks = hk_clamp(hk_ceil_div(job.runs.count, kThreads), 1, most);
  const int64_t num_warps = num_blocks * kThreads / 32;
  char *memory = nullptr;
  HK_TRY(hk_scratch(context, num_warps * sizeof(uint64_t), &memory));
  auto *sums = reinterpret_cast<uint64_t *>(memory);
  HK_TRY(launch(context, {dim3(num_blocks), kThreads}, add_terms, context->faults, job, sums));
  return settle_balance(context, job, num_warps, sums, is_unsound);
}

}  // namespace hk
