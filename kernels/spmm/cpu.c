// g-SpMM on the CPU: cuts the graph into tasks (plan.h), and feeds each task's rows to the inner
// kernel in batches (fold.h).
//
// A row goes whole to the task in which it ends, unless it is longer than a task. Then each task
// reduces its own piece, and the pieces are merged in order afterwards.
#include "kernels/runtime/cpu.h"

#include "kernels/message/plan_cpu.h"
#include "kernels/runtime/offsets.h"
#include "kernels/spmm/fold.h"

enum {
  MIN_TASK_ITEMS = 1024,
  MIN_TASK_WORK = 1 << 17,  // in gathered values: some tens of microseconds
  ITEM_OVERHEAD = 16,       // an item's fixed cost, in gathered values
  MAX_TASKS = 4096,
};

// A task's piece of a row that it shares with others.
typedef struct shared_piece {
  int64_t row;  // -1 if there is none
  int64_t degree;
} shared_piece;

enum { HEAD, TAIL };  // the piece of a row that began earlier, and of one that begins in the task

typedef struct spmm_state {
  const hk_spmm_job *job;
  const hk_faults *faults;
  const hk_fold_kernels *kernels;
  hk_form form;
  int64_t task_items, num_tasks;
  shared_piece (*pieces)[2];
  char *partials;  // [task][2], each values and then slots
  int64_t value_bytes, partial_bytes;
} spmm_state;

static hk_partial partial_of(const spmm_state *state, int64_t task, int side) {
  char *memory = state->partials + (2 * task + side) * state->partial_bytes;
  return (hk_partial){memory, (int64_t *)(memory + state->value_bytes)};
}

// The cut at the start of a task, or -1 if the plan's does not fit.
static int64_t cut_of(const spmm_state *state, int64_t task) {
  const hk_spmm_job *job = state->job;
  return hk_cut_at(&job->graph, &job->plan, task * state->task_items);
}

static bool fold(const spmm_state *state, const hk_batch *batch) {
  return state->kernels->fold(state->faults, state->job, state->form, batch);
}

// Reduces slots of one row, at least one, into a partial.
static bool fold_piece(const spmm_state *state, hk_range slots, const hk_partial *partial) {
  hk_batch batch;
  batch.first_row = 0;
  batch.num_rows = 1;
  batch.partial = partial;
  for (int64_t slot = slots.begin; slot < slots.end; slot += HK_BATCH_SLOTS) {
    batch.first_slot = slot;
    batch.ends[0] = (int32_t)hk_min(slots.end - slot, HK_BATCH_SLOTS);
    batch.continues = slot > slots.begin;
    if (!fold(state, &batch)) return false;
  }
  return true;
}

// Reduces the task's piece of a row that is longer than a task.
static bool fold_shared(const spmm_state *state, int64_t task, int64_t row, hk_range slots) {
  const int64_t first_slot = task * state->task_items - row;
  const hk_range mine = {hk_max(slots.begin, first_slot),
                         hk_min(slots.end, first_slot + state->task_items)};
  if (mine.begin >= mine.end) return true;
  const int side = mine.begin == slots.begin ? TAIL : HEAD;
  const hk_partial partial = partial_of(state, task, side);
  if (!fold_piece(state, mine, &partial)) return false;
  state->pieces[task][side] = (shared_piece){row, slots.end - slots.begin};
  return true;
}

static bool fold_long_row(const spmm_state *state, int64_t task, int64_t row, hk_range slots) {
  if (slots.end - slots.begin > state->task_items) return fold_shared(state, task, row, slots);
  const hk_partial partial = partial_of(state, task, TAIL);  // free until the task's last row
  if (!fold_piece(state, slots, &partial)) return false;
  state->kernels->finish(state->job, &partial, row, slots.end - slots.begin);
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
  batch->partial = NULL;
}

static void run_task(void *data, int64_t task) {
  const spmm_state *state = data;
  const hk_csr *graph = &state->job->graph;
  const hk_range rows = {cut_of(state, task), cut_of(state, task + 1)};
  if (rows.begin < 0 || rows.end < rows.begin || rows.end - rows.begin > state->task_items) {
    hk_report_misfit(state->faults, graph, &state->job->plan);
    return;
  }
  hk_batch batch;
  // The row after the last may have a piece here too.
  for (int64_t row = rows.begin; row <= rows.end && row < graph->num_rows;) {
    const hk_range slots = hk_row_slots(graph, row);
    if (!hk_check_row(state->faults, graph, row, slots)) return;
    if (row == rows.end) {
      if (slots.end - slots.begin > state->task_items) fold_shared(state, task, row, slots);
      return;
    }
    if (slots.end - slots.begin > HK_BATCH_SLOTS) {
      if (!fold_long_row(state, task, row++, slots)) return;
      continue;
    }
    fill_batch(graph, row, rows.end, slots.begin, &batch);
    if (batch.num_rows > 0 && !fold(state, &batch)) return;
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
      state->kernels->merge(state->job, &total, &head);
    }
    state->kernels->finish(state->job, &total, tail.row, tail.degree);
  }
}

static void choose_kernels(spmm_state *state) {
  static const hk_fold_kernels *const by_isa[HK_NUM_ISAS] = {
      hk_fold_portable,
#ifdef __x86_64__
      hk_fold_avx2,
      hk_fold_avx512,
#endif
  };
  const bool f64 = state->job->out.type == HK_F64;
  const hk_isa best = hk_cpu_isa();
  // Heads narrower than an AVX-512 vector may still fit AVX2's.
  for (int isa = best == HK_ISA_AVX512 ? HK_ISA_AVX2 : (int)best; isa <= (int)best; isa++) {
    const hk_fold_kernels *kernels = &by_isa[isa][f64];
    const hk_form form = hk_spmm_form(state->job, kernels->vector_bytes / (f64 ? 8 : 4));
    if (state->kernels && form > state->form) break;
    state->kernels = kernels;
    state->form = form;
  }
}

// Tasks follow from the shapes alone, so that no thread count changes a sum's order.
static void choose_tasks(spmm_state *state) {
  const hk_spmm_job *job = state->job;
  const int64_t width = job->out.width;
  const int64_t num_items = hk_num_items(&job->graph);
  state->value_bytes = hk_round_up(width * (job->out.type == HK_F64 ? 8 : 4), 64);
  state->partial_bytes =
      state->value_bytes + (hk_is_extremum(job->reduce) ? hk_round_up(width * 8, 64) : 0);
  const int64_t task_bytes = 2 * (state->partial_bytes + (int64_t)sizeof(shared_piece));
  const int64_t most_tasks = hk_clamp(hk_scratch_budget(job) / task_bytes, 1, MAX_TASKS);
  const int64_t least_items = hk_max(MIN_TASK_ITEMS, MIN_TASK_WORK / (width + ITEM_OVERHEAD));
  state->task_items =
      hk_round_up(hk_max(least_items, hk_ceil_div(num_items, most_tasks)), HK_PLAN_STEP);
  state->num_tasks = hk_ceil_div(num_items, state->task_items);
}

// Only a row longer than a batch needs partials.
static hk_status allocate_partials(hk_context *context, spmm_state *state) {
  if (state->job->graph.num_slots <= HK_BATCH_SLOTS) return HK_OK;
  int64_t bytes = 0;
  hk_reserve(&bytes, state->num_tasks * (int64_t)sizeof *state->pieces);
  const int64_t partials_at = hk_reserve(&bytes, 2 * state->num_tasks * state->partial_bytes);
  char *memory = NULL;
  HK_TRY(hk_scratch(context, bytes, &memory));
  state->pieces = (shared_piece(*)[2])memory;
  state->partials = memory + partials_at;
  for (int64_t task = 0; task < state->num_tasks; task++) {
    state->pieces[task][HEAD].row = state->pieces[task][TAIL].row = -1;
  }
  return HK_OK;
}

hk_status hk_spmm_cpu(hk_context *context, const void *data) {
  const hk_spmm_job *job = data;
  const hk_csr *graph = &job->graph;
  const hk_faults *faults = &context->faults;
  spmm_state state = {job, faults};
  hk_check_offset(faults, graph, 0);
  if (job->plan.bytes) hk_check_stamp(faults, graph, &job->plan, hk_fingerprint(graph));
  if (graph->num_rows > 0 && *faults->word == HK_NO_FAULT) {
    choose_kernels(&state);
    choose_tasks(&state);
    HK_TRY(allocate_partials(context, &state));
    hk_parallel_for(context, state.num_tasks, run_task, &state);
    if (state.pieces) hk_parallel_for(context, 1, join_pieces, &state);
  }
  // A cut or a stamp that does not fit may be the effect of a broken offset: name that instead.
  if (*faults->word != HK_NO_FAULT) hk_check_offsets(context, graph);
  return HK_OK;
}
