#include "kernels/runs/audit.cuh"

namespace hk {
namespace {

constexpr int kThreads = 256, kBlocksPerMultiprocessor = 8;

__global__ void add_terms(const hk_faults faults, const hk_runs_job job, uint64_t *sums) {
  admit_next_kernel();
  add_balance(faults, job, (blockIdx.x * kThreads + threadIdx.x) / 32, gridDim.x * kThreads / 32,
              sums);
}

__global__ void settle(const hk_faults faults, const hk_runs_job job, int64_t num_warps,
                       const uint64_t *sums) {
  settle_balance(faults, job, num_warps, sums);
}

}  // namespace
}  // namespace hk

hk_status hk_check_runs_cuda(hk_context *context, const void *data) {
  using namespace hk;
  const auto &job = *static_cast<const hk_runs_job *>(data);
  if (!job.runs.list) return HK_OK;
  const int most = hk_cuda_device_traits(context).num_multiprocessors * kBlocksPerMultiprocessor;
  const int64_t num_blocks = hk_clamp(hk_ceil_div(job.runs.count, kThreads), 1, most);
  const int64_t num_warps = num_blocks * kThreads / 32;
  char *memory = nullptr;
  HK_TRY(hk_scratch(context, num_warps * sizeof(uint64_t), &memory));
  auto *sums = reinterpret_cast<uint64_t *>(memory);
  HK_TRY(launch(context, {dim3(num_blocks), kThreads}, add_terms, context->faults, job, sums));
  return launch(context, {dim3(1), kThreads, 0, true}, settle, context->faults, job, num_warps,
                sums);
}
