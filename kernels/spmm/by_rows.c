// g-SpMM on the CPU in the order of the rows: cuts the graph into tasks (plan.h), and feeds each
// task's rows to the inner kernel in batches.
//
// A row goes whole to the task in which it ends, unless it is longer than a task. Then each task
// reduces its own piece, and the pieces are merged in order afterwards.
#include <assert.h>

#include "kernels/message/plan_cpu.h"
#include "kernels/runtime/cpu.h"
#include "kernels/spmm/folder.h"

// A task's piece of a row that it shares with others.
typedef struct shared_piece {
  int64_t row;  // -1 if there is none
  int64_t degree;
} shared_piece;

enum { HEAD, TAIL };  // the piece of a row that began earlier, and of one that begins in the task

typedef struct spmm_state {
  hk_folder folder;
  int64_t num_tasks;
  shared_piece (*pieces)[2];
} spmm_state;

static hk_partial partial_of(const spmm_state *state, int64_t task, int side) {
  return hk_partial_at(&state->folder, 2 * task + side);
}

// The cut at the start of a task, or -1 if the plan's does not fit.
static int64_t cut_of(const spmm_state *state, int64_t task) {
  const hk_spmm_job *job = state->folder.job;
  return hk_cut_at(&job->graph, &job->plan, task * state->folder.task_items);
}

// Reduces the task's piece of a row that is longer than a task.
static bool fold_shared(const spmm_state *state, int64_t task, int64_t row, hk_range slots) {
  const int64_t first_slot = task * state->folder.task_items - row;
  const hk_range mine = {hk_max(slots.begin, first_slot),
                         hk_min(slots.end, first_slot + state->folder.task_items)};
  if (mine.begin >= mine.end) return true;
  const int side = mine.begin == slots.begin ? TAIL : HEAD;
  const hk_partial partial = partial_of(state, task, side);
  if (!hk_fold_piece(&state->folder, mine, &partial)) return false;
  state->pieces[task][side] = (shared_piece){row, slots.end - slots.begin};
  return true;
}

static bool fold_long_row(const spmm_state *state, int64_t task, int64_t row, hk_range slots) {
  if (slots.end - slots.begin > state->folder.task_items)
    return fold_shared(state, task, row, slots);
  const hk_partial partial = partial_of(state, task, TAIL);  // free until the task's last row
  if (!hk_fold_piece(&state->folder, slots, &partial)) return false;
  state->folder.kernels->finish(state->folder.job, &partial, row, slots.end - slots.begin);
  return true;
}

// Takes rows from `row` on while they are legal and fit. It takes none only if the offsets changed
// under us.
static void fill_batch(const hk_csr *graph, int64_t row, int64_t end_row, int64_t first_slot,
                       hk_batch *batch) {
  const int32_t most = (int32_t)hk_min(end_row - row, HK_BATCH_ROWS);
  const int64_t limit = hk_min(first_slot + HK_BATCH_SLOTS, graph->num_slots);
  int32_t count = 0;
  for (int64_t begin = first_slot; count < most; count++) {
    const int64_t end = hk_id(&graph->indptr, row + count + 1);
    if (end < begin || end > limit) break;
    batch->ends[count] = (int32_t)(end - first_slot);
    begin = end;
  }
  batch->first_row = row;
  batch->first_slot = first_slot;
  batch->num_rows = count;
  batch->runs = NULL;
  batch->partial = NULL;
}

static void run_task(void *data, int64_t task) {
  const spmm_state *state = data;
  const hk_csr *graph = &state->folder.job->graph;
  const hk_range rows = {cut_of(state, task), cut_of(state, task + 1)};
  if (rows.begin < 0 || rows.end < rows.begin || rows.end - rows.begin > state->folder.task_items) {
    hk_report_misfit(state->folder.faults, graph, &state->folder.job->plan);
    return;
  }
  hk_batch batch;
  // The row after the last may have a piece here too.
  for (int64_t row = rows.begin; row <= rows.end && row < graph->num_rows;) {
    const hk_range slots = hk_row_slots(graph, row);
    if (!hk_check_row(state->folder.faults, graph, row, slots)) return;
    if (row == rows.end) {
      if (slots.end - slots.begin > state->folder.task_items) fold_shared(state, task, row, slots);
      return;
    }
    if (slots.end - slots.begin > HK_BATCH_SLOTS) {
      if (!fold_long_row(state, task, row++, slots)) return;
      continue;
    }
    fill_batch(graph, row, rows.end, slots.begin, &batch);
    if (batch.num_rows > 0 && !hk_fold_batch(&state->folder, &batch)) return;
    row += hk_max(batch.num_rows, 1);
  }
}

static void join_pieces(void *data, int64_t unused) {
  (void)unused;
  const spmm_state *state = data;
  for (int64_t task = 0; task < state->num_tasks; task++) {
    const shared_piece tail = state->pieces[task][TAIL];
    if (tail.row < 0) continue;
    const hk_partial total = partial_of(state, task, TAIL);
    for (int64_t next = task + 1;
         next < state->num_tasks && state->pieces[next][HEAD].row == tail.row; next++) {
      const hk_partial head = partial_of(state, next, HEAD);
      state->folder.kernels->merge(state->folder.job, &total, &head);
    }
    state->folder.kernels->finish(state->folder.job, &total, tail.row, tail.degree);
  }
}

// Only a row longer than a batch needs partials.
static hk_status allocate_partials(hk_context *context, spmm_state *state) {
  if (state->folder.job->graph.num_slots <= HK_BATCH_SLOTS) return HK_OK;
  int64_t bytes = 0;
  hk_reserve(&bytes, state->num_tasks * (int64_t)sizeof *state->pieces);
  const int64_t partials_at =
      hk_reserve(&bytes, 2 * state->num_tasks * state->folder.partial_bytes);
  char *memory = NULL;
  HK_TRY(hk_scratch(context, bytes, &memory));
  assert(memory);  // there is a task
  state->pieces = (shared_piece(*)[2])memory;
  state->folder.partials = memory + partials_at;
  for (int64_t task = 0; task < state->num_tasks; task++) {
    state->pieces[task][HEAD].row = state->pieces[task][TAIL].row = -1;
  }
  return HK_OK;
}

hk_status hk_fold_by_rows(hk_context *context, const hk_folder *folder) {
  spmm_state state = {*folder, hk_ceil_div(hk_num_items(&folder->job->graph), folder->task_items)};
  HK_TRY(allocate_partials(context, &state));
  hk_parallel_for(context, state.num_tasks, run_task, &state);
  if (state.pieces) hk_parallel_for(context, 1, join_pieces, &state);
  return HK_OK;
}
