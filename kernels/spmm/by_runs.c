// g-SpMM on the CPU in the order of a thorough plan: a task takes adjacent runs of its list.
//
// A core needs no runs as short as the plan's, and each would leave a partial result. So long rows
// are cut again at a *coarse* limit, and a listed run stands for the coarse one that starts with
// it.
#include "kernels/runs/batch.h"
#include "kernels/runtime/cpu.h"
#include "kernels/spmm/folder.h"

typedef struct spmm_state {
  hk_folder folder;
  hk_runs coarse;
  int64_t task_runs;
} spmm_state;

static void fold_part_of_row(const spmm_state *state, hk_run_of_slots listed, int64_t task) {
  const hk_folder *folder = &state->folder;
  const hk_runs *coarse = &state->coarse;
  const hk_range slots = hk_row_slots(&folder->job->graph, listed.row);
  const bool is_cut_here =
      hk_is_long(coarse, slots) && listed.begin % (INT64_C(1) << coarse->log2_limit) == 0;
  if (!listed.is_first && !is_cut_here) return;
  if (!hk_check_row(folder->faults, &folder->job->graph, listed.row, slots)) return;
  const hk_run_of_slots run = hk_run_from(coarse, listed.row, slots, listed.begin);
  const hk_partial partial = hk_partial_at(
      folder, run.is_whole ? 2 * coarse->num_stretches + task : hk_partial_index(coarse, run));
  if (hk_fold_piece(folder, (hk_range){run.begin, run.begin + run.length}, &partial) &&
      run.is_whole) {
    folder->kernels->finish(folder->job, &partial, run.row, run.length);
  }
}

static void fold_whole_rows(const hk_folder *folder, const hk_run_batch *rows) {
  if (rows->count == 0) return;
  hk_batch batch;
  batch.first_row = batch.first_slot = 0;
  batch.num_rows = rows->count;
  batch.runs = rows->runs;
  batch.partial = NULL;
  for (int32_t r = 0, end = 0; r < rows->count; r++) batch.ends[r] = end += rows->runs[r].length;
  hk_fold_batch(folder, &batch);
}

// It carries on after a bad id, since the one to report is the first by slot.
static void run_task(void *data, hk_range listed) {
  const spmm_state *state = data;
  const hk_spmm_job *job = state->folder.job;
  hk_run_batch rows;
  hk_clear_batch(&rows);
  for (int64_t index = listed.begin; index < listed.end; index++) {
    const hk_run_of_slots run = hk_planned_run(&job->graph, &job->runs, index);
    if (run.row < 0) continue;
    if (!run.is_whole) {
      fold_part_of_row(state, run, listed.begin / state->task_runs);
      continue;
    }
    if (!hk_batch_has_room(&rows, run)) {
      fold_whole_rows(&state->folder, &rows);
      hk_clear_batch(&rows);
    }
    hk_add_to_batch(&rows, &job->graph, run);
    if (job->w.data && !job->graph.edge_ids.data)
      hk_prefetch_run(job->w.data, job->w.row_bytes, run);
  }
  fold_whole_rows(&state->folder, &rows);
}

static void join_rows(void *data, hk_range stretches) {
  const spmm_state *state = data;
  const hk_folder *folder = &state->folder;
  for (int64_t stretch = stretches.begin; stretch < stretches.end; stretch++) {
    const hk_long_row row = hk_long_row_at(&folder->job->graph, &state->coarse, stretch);
    if (row.num_runs == 0) continue;
    const hk_partial total = hk_partial_at(folder, hk_partial_of(&row, 0));
    for (int64_t run = 1; run < row.num_runs; run++) {
      const hk_partial later = hk_partial_at(folder, hk_partial_of(&row, run));
      folder->kernels->merge(folder->job, &total, &later);
    }
    folder->kernels->finish(folder->job, &total, row.row, row.degree);
  }
}

hk_status hk_fold_by_runs(hk_context *context, const hk_folder *folder) {
  _Static_assert(HK_BATCH_ROWS - HK_RUN_BATCH_RUNS >= 0 && HK_BATCH_SLOTS - HK_RUN_BATCH_SLOTS >= 0,
                 "a batch of runs must fit the inner kernel's");
  const hk_spmm_job *job = folder->job;
  spmm_state state = {*folder,
                      {.log2_limit = job->runs.log2_limit},
                      hk_runs_per_task(&job->graph, &job->runs, folder->task_items)};
  while (INT64_C(1) << state.coarse.log2_limit < hk_min(folder->task_items, 1 << 24)) {
    state.coarse.log2_limit++;
  }
  const int64_t num_stretches = hk_ceil_div(job->graph.num_slots, 1 << state.coarse.log2_limit);
  state.coarse.num_stretches = num_stretches;
  const int64_t num_partials = 2 * num_stretches + hk_ceil_div(job->runs.count, state.task_runs);
  HK_TRY(
      hk_scratch_for_arrays(context, num_partials * folder->partial_bytes, &state.folder.partials));
  hk_parallel_ranges(context, job->runs.count, state.task_runs, run_task, &state);
  if (*folder->faults->word == HK_NO_FAULT) {
    hk_parallel_ranges(context, num_stretches, num_stretches, join_rows, &state);
  }
  return HK_OK;
}
