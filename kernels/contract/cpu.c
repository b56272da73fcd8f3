// Contraction on the CPU: cuts the entries into tasks, which merge them in scratch and are then
// copied to their places. A row with several entries for every cluster is dense, and is summed in
// tables by many threads; so no thread ever sorts more than a few entries per cluster at once.
#include "kernels/contract/cpu.h"

#include "kernels/runtime/cpu.h"

enum {
  MEMBER_GRAIN = 1 << 14,
  TASK_ENTRIES = 1 << 16,
  LEAST_DENSE_ENTRIES = 1 << 12,
  // At this many entries for each cluster, a table takes no more memory than their words would.
  DENSE_RATIO = sizeof(hk_sum) / sizeof(uint64_t),
  // A piece of a dense row needs this many for each cluster to pay for clearing and joining a
  // table.
  PIECE_RATIO = 2,
};

// ---- Planning

static void measure_members(void *data, hk_range members) {
  const hk_contraction *state = data;
  const hk_contract_job job = state->job;
  for (int64_t i = members.begin; i < members.end; i++) {
    // The members were sorted as COO entries, among which -1 is no error.
    hk_check_id(&state->faults, &job.labels, i, hk_id(&job.labels, i));
    const int64_t vertex = hk_id(&job.members.edge_ids, i);
    hk_range slots = {0, 0};
    if (vertex >= 0) slots = hk_row_slots(&job.graph, vertex);
    if (vertex >= 0 && !hk_check_row(&state->faults, &job.graph, vertex, slots))
      slots.end = slots.begin;
    state->first_slots[i] = slots.begin;
    state->starts[i + 1] = slots.end - slots.begin;
  }
}

// Lays the tasks and their arrays out. Without `memory` it only finds their number and size.
typedef struct planner {
  hk_contraction *state;
  int num_threads;  // changes no sum
  char *memory;
  int64_t bytes;
} planner;

static void *place(planner *plan, int64_t bytes) {
  const int64_t offset = hk_reserve(&plan->bytes, bytes);
  return plan->memory ? plan->memory + offset : NULL;
}

static void add_task(planner *plan, hk_contract_task task) {
  if (plan->memory) plan->state->tasks[plan->state->num_tasks] = task;
  plan->state->num_tasks++;
}

static void plan_dense_row(planner *plan, int64_t row) {
  const int64_t num_clusters = plan->state->job.labels.bound;
  const int64_t start = hk_row_start(plan->state, row);
  const int64_t length = hk_row_start(plan->state, row + 1) - start;
  const int64_t least_piece = hk_max(PIECE_RATIO * num_clusters, TASK_ENTRIES);
  const int64_t num_pieces = hk_clamp(length / least_piece, 1, plan->num_threads);
  hk_sum *tables = place(plan, num_pieces * num_clusters * (int64_t)sizeof(hk_sum));
  for (int64_t piece = 0; piece < num_pieces; piece++) {
    const hk_range part = hk_split(length, num_pieces, piece);
    add_task(plan, (hk_contract_task){{row, row + 1},
                                      {start + part.begin, start + part.end},
                                      piece,
                                      num_pieces,
                                      tables ? tables + piece * num_clusters : NULL});
  }
}

// Takes rows from `first` until there are enough, or one is dense. Returns the row after them.
static int64_t plan_sorted_rows(planner *plan, int64_t first, int64_t dense_entries) {
  const hk_contraction *state = plan->state;
  const int64_t start = hk_row_start(state, first);
  hk_contract_task task = {{first, first}, {start, start}};
  int64_t longest = HK_BATCH_ENTRIES;
  while (task.rows.end < state->job.labels.bound &&
         task.entries.end - start + task.rows.end - first < TASK_ENTRIES) {
    const int64_t length = hk_row_start(state, task.rows.end + 1) - task.entries.end;
    if (length >= dense_entries) break;
    longest = hk_max(longest, length);
    task.entries.end += length;
    task.rows.end++;
  }
  const int64_t count = task.entries.end - start;
  task.words = place(plan, count * (int64_t)sizeof(uint64_t));
  task.spare = place(plan, hk_min(longest, count) * (int64_t)sizeof(uint64_t));
  if (state->job.w.values.type == HK_F64)
    task.doubles = place(plan, count * (int64_t)sizeof(double));
  add_task(plan, task);
  return task.rows.end;
}

static int64_t plan_tasks(hk_contraction *state, int num_threads, char *memory) {
  const int64_t num_clusters = state->job.labels.bound;
  // The upper limit keeps a sorted task's positions within half a word.
  const int64_t dense_entries =
      hk_clamp(DENSE_RATIO * num_clusters, LEAST_DENSE_ENTRIES, INT32_MAX);
  planner plan = {state, num_threads, memory, 0};
  state->num_tasks = 0;
  for (int64_t row = 0; row < num_clusters;) {
    if (hk_row_start(state, row + 1) - hk_row_start(state, row) >= dense_entries) {
      plan_dense_row(&plan, row++);
    } else {
      row = plan_sorted_rows(&plan, row, dense_entries);
    }
  }
  return plan.bytes;
}

static hk_status begin(hk_context *context, const hk_contract_job *job) {
  const int64_t num_members = job->graph.num_rows;
  int64_t bytes = 0;
  hk_reserve(&bytes, sizeof(hk_contraction));
  const int64_t starts = hk_reserve(&bytes, (num_members + 1) * (int64_t)sizeof(int64_t));
  const int64_t first_slots = hk_reserve(&bytes, num_members * (int64_t)sizeof(int64_t));
  HK_TRY(hk_scratch_for_arrays(context, bytes, job->notes));
  hk_contraction *state = (hk_contraction *)*job->notes;
  *state = (hk_contraction){*job, context->faults, (int64_t *)(*job->notes + starts),
                            (int64_t *)(*job->notes + first_slots),
                            hk_bit_length((uint64_t)hk_max(job->labels.bound - 1, 1))};
  hk_check_offset(&context->faults, &job->graph, 0);
  hk_parallel_ranges(context, num_members, MEMBER_GRAIN, measure_members, state);
  if (*context->faults.word != HK_NO_FAULT) return HK_OK;
  hk_accumulate(state->starts, num_members, 0);

  bytes = plan_tasks(state, hk_num_threads(context), NULL);
  const int64_t tasks = hk_reserve(&bytes, state->num_tasks * (int64_t)sizeof(hk_contract_task));
  char *memory = NULL;
  HK_TRY(hk_scratch_for_arrays(context, bytes, &memory));
  state->tasks = (hk_contract_task *)(memory + tasks);
  plan_tasks(state, hk_num_threads(context), memory);
  return HK_OK;
}

// ---- Running

static void merge_task(void *data, int64_t i) {
  const hk_contraction *state = data;
  hk_contract_task task = state->tasks[i];  // neighbours share cache lines
  if (task.table) {
    hk_fill_table(state, &task);
  } else {
    hk_sort_rows(state, &task);
    state->tasks[i].num_results = task.num_results;
  }
}

static void join_task(void *data, int64_t i) {
  const hk_contraction *state = data;
  if (state->tasks[i].table) hk_join_tables(state, &state->tasks[i]);
}

static void write_task(void *data, int64_t i) {
  const hk_contraction *state = data;
  const hk_contract_task *task = &state->tasks[i];
  const hk_ids *offsets = &state->job.out_indptr;
  (task->table ? hk_write_table : hk_write_sorted)(&state->job, task);
  for (int64_t row = task->rows.begin; task->piece == 0 && row < task->rows.end; row++) {
    hk_set_id(offsets, row, hk_id(offsets, row) + task->first_result);
  }
}

hk_status hk_contract_count_cpu(hk_context *context, const void *data) {
  const hk_contract_job *job = data;
  HK_TRY(begin(context, job));
  hk_contraction *state = (hk_contraction *)*job->notes;
  hk_parallel_for(context, state->num_tasks, merge_task, state);
  hk_parallel_for(context, state->num_tasks, join_task, state);
  for (int64_t i = 0; i < state->num_tasks; i++) {
    state->tasks[i].first_result = state->num_results;
    state->num_results += state->tasks[i].num_results;
  }
  hk_set_count(&context->faults, &job->size, state->num_results);
  return HK_OK;
}

hk_status hk_contract_write_cpu(hk_context *context, const void *data) {
  const hk_contract_job *job = data;
  if (!*job->notes) HK_TRY(hk_contract_count_cpu(context, job));
  if (*context->faults.word != HK_NO_FAULT) return HK_OK;
  hk_contraction *state = (hk_contraction *)*job->notes;
  state->job = *job;  // which now has its results
  hk_parallel_for(context, state->num_tasks, write_task, state);
  hk_set_id(&job->out_indptr, job->labels.bound, state->num_results);
  for (int64_t slot = state->num_results; slot < job->size.length; slot++) {
    hk_set_id(&job->out_indices, slot, -1);
    hk_store_sum(&job->out_w, slot, 0);
  }
  return HK_OK;
}
