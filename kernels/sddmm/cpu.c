// g-SDDMM on the CPU: hands stretches of the merge path, or the runs of a thorough plan, to the
// inner kernel (combine.h). Edges are independent, so a hub is shared out like any other row.
#include "kernels/runtime/cpu.h"

#include "kernels/message/clear.h"
#include "kernels/message/plan_cpu.h"
#include "kernels/runs/batch.h"
#include "kernels/runtime/offsets.h"
#include "kernels/sddmm/combine.h"

enum {
  MIN_TASK_WORK = 1 << 17,  // in gathered values: some tens of microseconds
  ITEM_OVERHEAD = 16,       // an item's fixed cost, in gathered values
  AVX2_FLOATS = 8,
};

typedef struct sddmm_state {
  const hk_sddmm_job *job;
  const hk_faults *faults;
  const hk_combiner *combine;
  bool cleared;  // all of `out` is 0 to begin with
} sddmm_state;

static void run_task(void *data, hk_range task) {
  const sddmm_state *state = data;
  const hk_sddmm_job *job = state->job;
  int64_t cut = hk_cut_at(&job->graph, &job->plan, task.begin);
  for (int64_t item = task.begin; item < task.end; item += HK_COMBINE_ITEMS) {
    const hk_range items = {item, hk_min(item + HK_COMBINE_ITEMS, task.end)};
    const hk_range cuts = {cut, hk_cut_at(&job->graph, &job->plan, items.end)};
    hk_stretch stretch;
    if (!hk_bound_stretch(state->faults, job, items, cuts, &stretch)) return;
    const hk_range padding = {state->combine->stretch(state->faults, job, &stretch),
                              stretch.slots.end};
    if (!state->cleared) hk_clear_rows(&job->out, padding);
    cut = cuts.end;
  }
}

static void run_listed(void *data, hk_range listed) {
  _Static_assert(HK_COMBINE_ITEMS - HK_RUN_BATCH_SLOTS >= 0, "a batch must fit the inner kernel");
  const sddmm_state *state = data;
  const hk_sddmm_job *job = state->job;
  hk_run_batch batch;
  hk_clear_batch(&batch);
  for (int64_t index = listed.begin; index < listed.end; index++) {
    const hk_run_of_slots run = hk_planned_run(&job->graph, &job->runs, index);
    if (!hk_batch_has_room(&batch, run)) {
      state->combine->runs(state->faults, job, batch.runs, batch.count);
      hk_clear_batch(&batch);
    }
    if (run.length > 0) hk_add_to_batch(&batch, &job->graph, run);
  }
  state->combine->runs(state->faults, job, batch.runs, batch.count);
}

static const hk_combiner *choose_kernel(const hk_sddmm_job *job) {
#ifdef __x86_64__
  // Short runs would leave most of an AVX-512 vector idle.
  const int64_t run_length = hk_is_dot(job) ? job->depth : job->out.width;
  if (hk_cpu_isa() == HK_ISA_AVX512 && run_length == AVX2_FLOATS) return &hk_combine_avx2;
#else
  (void)job;
#endif
  return HK_BEST_ISA(hk_combine);
}

hk_status hk_sddmm_cpu(hk_context *context, const void *data) {
  const hk_sddmm_job *job = data;
  const hk_csr *graph = &job->graph;
  const hk_faults *faults = &context->faults;
  sddmm_state state = {job, faults, choose_kernel(job)};
  hk_check_offset(faults, graph, 0);
  if (job->plan.bytes) hk_check_stamp(faults, graph, &job->plan, hk_fingerprint(graph));
  const bool by_runs = hk_reads_sources(job) && hk_order_pays(graph, &job->runs, hk_by_source(job));
  if (by_runs) HK_TRY(hk_check_runs_cpu(context, &(hk_runs_job){*graph, job->plan, job->runs}));
  if (*faults->word == HK_NO_FAULT) {
    const int64_t item_work = job->out.width * job->depth + ITEM_OVERHEAD;
    state.cleared = hk_maps_edges(job) || job->depth == 0;
    if (state.cleared) HK_TRY(hk_clear_cpu(context, &job->out));
    const int64_t task_items = hk_round_up(MIN_TASK_WORK / item_work + 1, HK_PLAN_STEP);
    if (by_runs) {
      if (!state.cleared)
        hk_clear_rows(&job->out, (hk_range){hk_num_edges(graph), graph->num_slots});
      hk_parallel_ranges(context, job->runs.count, hk_runs_per_task(graph, &job->runs, task_items),
                         run_listed, &state);
    } else {
      hk_parallel_ranges(context, hk_num_items(graph), task_items, run_task, &state);
    }
  }
  // A cut or a stamp that does not fit may be the effect of a broken offset: name that instead.
  if (*faults->word != HK_NO_FAULT) hk_check_offsets(context, graph);
  return HK_OK;
}
