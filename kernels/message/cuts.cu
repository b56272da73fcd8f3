#include "kernels/message/cuts.cuh"

namespace hk {
namespace {

// A search waits on memory at every step, so several lanes probe at once to take fewer steps.
constexpr int kProbes = 16;

__global__ void search_cuts(const hk_csr graph, const hk_faults faults, int64_t step,
                            int64_t num_cuts, char *words) {
  admit_next_kernel();
  const int probe = threadIdx.x % kProbes;
  const unsigned team = ((1u << kProbes) - 1) << (threadIdx.x % 32 - probe);
  HK_GRID_FOR(thread, num_cuts * kProbes) {
    const int64_t item = thread / kProbes * step;
    int64_t low = hk_max(item - graph.num_slots, 0), high = hk_min(item, graph.num_rows);
    while (low < high) {
      // The probes end the first kProbes of kProbes + 1 parts.
      const int64_t part = (high - low) / (kProbes + 1) + 1;
      const int64_t row = low + (probe + 1) * part - 1;
      const bool before = row < high && hk_row_ends_before(&graph, row, item);
      low += __popc(__ballot_sync(team, before) & team) * part;
      high = hk_min(high, low + part - 1);
    }
    if (probe == 0) hk_set_plan_word(words, thread / kProbes, low);
  }
  HK_GRID_FOR(i, graph.num_rows + 1) hk_check_offset(&faults, &graph, i);
}

__global__ void write_stamp(const hk_plan_job job) {
  const uint64_t sum = fingerprint(job.graph);
  if (threadIdx.x == 0) hk_write_stamp(&job, sum);
}

}  // namespace

hk_status find_cuts(hk_context *context, const hk_csr &graph, int64_t step, char *words) {
  const int64_t num_cuts = hk_ceil_div(hk_num_items(&graph), step);
  return launch(context, grid_for(context, hk_max(num_cuts * kProbes, graph.num_rows / 4)),
                search_cuts, graph, context->faults, step, num_cuts, words);
}

}  // namespace hk

hk_status hk_make_plan_cuda(hk_context *context, const void *data) {
  const auto &job = *static_cast<const hk_plan_job *>(data);
  HK_TRY(hk::launch(context, {dim3(1), 32}, hk::write_stamp, job));
  return hk::find_cuts(context, job.graph, HK_PLAN_STEP,
                       job.plan.bytes + HK_STAMP_WORDS * sizeof(int64_t));
}
