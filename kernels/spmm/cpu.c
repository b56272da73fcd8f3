// g-SpMM on the CPU: chooses the inner kernel, the size of tasks, and the way through the graph.
#include "kernels/runtime/cpu.h"

#include "kernels/message/plan_cpu.h"
#include "kernels/runs/batch.h"
#include "kernels/runtime/offsets.h"
#include "kernels/spmm/folder.h"

enum {
  MIN_TASK_ITEMS = 1024,
  MIN_TASK_WORK = 1 << 17,  // in gathered values: some tens of microseconds
  ITEM_OVERHEAD = 16,       // an item's fixed cost, in gathered values
  PIECE_BYTES = 16,         // what a task notes of a row that it shares
  MAX_TASKS = 4096,
};

static void choose_kernels(hk_folder *folder) {
  static const hk_fold_kernels *const by_isa[HK_NUM_ISAS] = {
      hk_fold_portable,
#ifdef __x86_64__
      hk_fold_avx2,
      hk_fold_avx512,
#endif
  };
  const bool f64 = folder->job->out.type == HK_F64;
  const hk_isa best = hk_cpu_isa();
  // Heads narrower than an AVX-512 vector may still fit AVX2's.
  for (int isa = best == HK_ISA_AVX512 ? HK_ISA_AVX2 : (int)best; isa <= (int)best; isa++) {
    const hk_fold_kernels *kernels = &by_isa[isa][f64];
    const hk_form form = hk_spmm_form(folder->job, kernels->vector_bytes / (f64 ? 8 : 4));
    if (folder->kernels && form > folder->form) break;
    folder->kernels = kernels;
    folder->form = form;
  }
}

// Tasks follow from the shapes alone, so that no thread count changes a sum's order.
static void choose_tasks(hk_folder *folder, int partials_per_task) {
  const hk_spmm_job *job = folder->job;
  const int64_t width = job->out.width;
  const int64_t num_items = hk_num_items(&job->graph);
  folder->value_bytes = hk_round_up(width * (job->out.type == HK_F64 ? 8 : 4), 64);
  folder->partial_bytes =
      folder->value_bytes + (hk_is_extremum(job->reduce) ? hk_round_up(width * 8, 64) : 0);
  const int64_t task_bytes = partials_per_task * (folder->partial_bytes + PIECE_BYTES);
  const int64_t most_tasks = hk_clamp(hk_scratch_budget(job) / task_bytes, 1, MAX_TASKS);
  const int64_t least_items = hk_max(MIN_TASK_ITEMS, MIN_TASK_WORK / (width + ITEM_OVERHEAD));
  folder->task_items =
      hk_round_up(hk_max(least_items, hk_ceil_div(num_items, most_tasks)), HK_PLAN_STEP);
}

hk_status hk_spmm_cpu(hk_context *context, const void *data) {
  const hk_spmm_job *job = data;
  const hk_csr *graph = &job->graph;
  const hk_faults *faults = &context->faults;
  const bool by_runs = hk_order_pays(graph, &job->runs, &job->x);
  hk_check_offset(faults, graph, 0);
  if (job->plan.bytes) hk_check_stamp(faults, graph, &job->plan, hk_fingerprint(graph));
  if (by_runs) HK_TRY(hk_check_runs_cpu(context, &(hk_runs_job){*graph, job->plan, job->runs}));
  if (graph->num_rows > 0 && *faults->word == HK_NO_FAULT) {
    hk_folder folder = {job, faults};
    choose_kernels(&folder);
    choose_tasks(&folder, by_runs ? 3 : 2);
    HK_TRY(by_runs ? hk_fold_by_runs(context, &folder) : hk_fold_by_rows(context, &folder));
  }
  // A cut or a stamp that does not fit may be the effect of a broken offset: name that instead.
  if (*faults->word != HK_NO_FAULT) hk_check_offsets(context, graph);
  return HK_OK;
}
