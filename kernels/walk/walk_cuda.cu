// The kernels that store walks, and the running sums of weights that large batches search.
#include "kernels/walk/walk.cuh"

namespace hk::walk {
namespace {

// A small batch is bound by latency, so it is spread over as many multiprocessors as it can be.
constexpr int kWalkThreads = 64;

__global__ void check_offsets(const hk_csr graph, const hk_faults flaws) {
  HK_GRID_FOR(i, graph.num_rows + 1) hk_check_offset(&flaws, &graph, i);
}

__global__ void sum_rows(const hk_leg leg, const hk_faults flaws) {
  // Broken offsets could make every row as long as the graph.
  if (__any_sync(kWholeWarp, *flaws.word != HK_NO_FAULT)) return;
  HK_GRID_FOR(i, leg.graph.num_rows * 32) {
    const hk_range slots = hk_exits(&flaws, &leg.graph, i / 32);
    if (slots.begin == slots.end) continue;
    for_each_sum(flaws, leg, slots, row_rate(flaws, leg, slots), [&](int64_t slot, int64_t sum) {
      if (slot < slots.end) leg.sums[slot] = sum;
      return true;
    });
  }
}

// The first `lanes_used` lanes of each warp take a walk each.
template <bool kWeighted>
__global__ void take_walks(const __grid_constant__ Prepared prepared, const hk_traces traces,
                           const hk_faults faults, int lanes_used) {
  const hk_walks &walks = prepared.walks;
  const uint64_t stream = hk_walk_stream(&walks);
  const int64_t num_walks = hk_num_walks(&walks);
  HK_GRID_FOR(i, hk_ceil_div(num_walks, lanes_used) * 32) {
    const int64_t number = i / 32 * lanes_used + lane();
    const bool walking = lane() < lanes_used && number < num_walks;
    const int64_t start =
        walking ? hk_walk_start(&faults, &walks, number / walks.walks_per_start) : -1;
    take_walk<kWeighted>(faults, prepared, stream, number, start, traces, walking ? number : -1);
  }
}

}  // namespace

hk_status prepare(hk_context *context, const hk_walks &walks, Prepared *prepared) {
  *prepared = {walks, nullptr};
  for (int i = 0; i < walks.num_legs; i++) {
    hk_leg &leg = prepared->walks.legs[i];
    char *memory = nullptr;
    // Also beside sums, which may turn out not to hold.
    HK_TRY(hk_scratch(context, hk_plan_memos(&walks, &leg), &memory));
    HK_TRY(hk_cuda_fill(context, memory, 0, leg.num_memos * sizeof(int64_t)));
    if (memory) hk_place_memos(&leg, memory);
    if (!hk_wants_sums(&walks, i)) continue;
    HK_TRY(hk_scratch(context, (leg.graph.num_slots + 1) * 8, &memory));
    leg.sums = reinterpret_cast<int64_t *>(memory);
    if (!prepared->flaw) {
      prepared->flaw = reinterpret_cast<uint64_t *>(leg.sums + leg.graph.num_slots);
      HK_TRY(hk_cuda_fill(context, prepared->flaw, 0xff, 8));
    }
    const hk_faults flaws = {prepared->flaw};
    const int64_t num_rows = leg.graph.num_rows;
    HK_TRY(launch(context, grid_for(context, num_rows), check_offsets, leg.graph, flaws));
    HK_TRY(launch(context, grid_for(context, num_rows * 32), sum_rows, leg, flaws));
  }
  return HK_OK;
}

}  // namespace hk::walk

hk_status hk_walk_cuda(hk_context *context, const void *data) {
  using namespace hk::walk;
  const auto &job = *static_cast<const hk_walk_job *>(data);
  const int64_t num_walks = hk_num_walks(&job.walks);
  if (num_walks == 0) return HK_OK;
  Prepared prepared;
  HK_TRY(prepare(context, job.walks, &prepared));
  // A warp scans its lanes' rows one after another, so it takes no more walks than it must.
  bool scans = false;
  for (const hk_leg &leg : prepared.walks.legs) scans |= leg.w.given && !leg.sums;
  const int64_t resident_warps = hk_cuda_device_traits(context).num_multiprocessors * 32;
  const int lanes_used = scans ? hk_min(hk_ceil_div(num_walks, resident_warps), 32) : 32;
  const int64_t blocks = hk_ceil_div(hk_ceil_div(num_walks, lanes_used) * 32, kWalkThreads);
  return hk::launch(context, {dim3(hk_min(blocks, INT32_MAX)), kWalkThreads},
                    is_weighted(job.walks) ? take_walks<true> : take_walks<false>, prepared,
                    job.traces, context->faults, lanes_used);
}
