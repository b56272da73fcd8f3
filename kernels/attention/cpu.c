// Attention on the CPU. Workers take turns at the list of runs, so that they stay near each other
// in it. Which of them sums a run changes no bit.
#include "kernels/runtime/cpu.h"

#include <stdatomic.h>

#include "kernels/attention/rows.h"
#include "kernels/message/plan_cpu.h"
#include "kernels/runs/batch.h"
#include "kernels/runtime/offsets.h"

enum {
  TURN_VALUES = 1 << 19,  // some hundreds of microseconds
  ITEM_VALUES = 32,       // what a slot or a row costs besides its values
  STRETCHES_PER_TASK = 256,
  LINE_BYTES = 64,
};

typedef struct crew {
  hk_attention_state state;
  const hk_attention_kernels *kernels;
  hk_matrix records;  // one for each worker
  int64_t runs_per_turn;
  _Atomic int64_t next_run;
} crew;

static void take_turns(void *data, int64_t worker) {
  crew *self = data;
  const int64_t count = self->state.pass->work.runs.count;
  for (;;) {
    const int64_t begin = atomic_fetch_add(&self->next_run, self->runs_per_turn);
    if (begin >= count) return;
    const hk_range runs = {begin, hk_min(begin + self->runs_per_turn, count)};
    self->kernels->walk_runs(&self->state, runs, hk_row(&self->records, worker));
  }
}

static int64_t item_cost(const hk_attention_pass *pass) {
  return ITEM_VALUES + pass->num_heads * ((int64_t)pass->key_width + pass->value_width);
}

// Runs that overlap would race, so nothing is walked unless this holds.
static bool is_sound(hk_context *context, const hk_runs_job *work) {
  if (!hk_check_offsets(context, &work->graph)) return false;
  if (work->runs.list) {
    hk_check_runs_cpu(context, work);
  } else if (work->plan.bytes) {
    hk_check_stamp(&context->faults, &work->graph, &work->plan, hk_fingerprint(&work->graph));
  }
  return *context->faults.word == HK_NO_FAULT;
}

// Scratch in the type of the arithmetic, whose rows start at multiples of `alignment`.
static hk_status scratch_matrix(hk_context *context, const hk_attention_pass *pass,
                                int64_t num_rows, int64_t width, int64_t alignment,
                                hk_matrix *matrix) {
  const hk_real type = pass->values.type == HK_F64 ? HK_F64 : HK_F32;
  *matrix =
      (hk_matrix){NULL, num_rows, width, hk_round_up(width * hk_real_bytes(type), alignment), type};
  return hk_scratch_for_arrays(context, num_rows * matrix->row_bytes, &matrix->data);
}

static hk_status run_pass(hk_context *context, const hk_attention_pass *pass, crew *self) {
  const hk_runs *runs = &pass->work.runs;
  if (runs->count == 0) return HK_OK;
  const int64_t run_items = hk_ceil_div(hk_num_items(&pass->work.graph), runs->count);
  self->runs_per_turn = hk_ceil_div(TURN_VALUES, run_items * item_cost(pass));
  self->next_run = 0;
  self->state.pass = pass;
  if (pass->dropout.is_on) self->state.dropout_stream = hk_dropout_stream(&pass->dropout);
  const int64_t num_workers =
      hk_min(hk_ceil_div(runs->count, self->runs_per_turn), hk_max(hk_num_threads(context), 2));
  const int64_t num_partials = 2 * runs->num_stretches;
  HK_TRY(scratch_matrix(context, pass, num_partials + num_workers, hk_record_values(pass),
                        LINE_BYTES, &self->state.partials));
  self->records = self->state.partials;
  self->records.data = hk_row(&self->state.partials, num_partials);
  hk_parallel_for(context, num_workers, take_turns, self);
  hk_parallel_ranges(context, runs->num_stretches, STRETCHES_PER_TASK,
                     self->kernels->join_long_rows, &self->state);
  return HK_OK;
}

hk_status hk_attention_cpu(hk_context *context, const void *data) {
  const hk_attention_job *job = data;
  const hk_attention_pass *last = &job->passes[job->num_passes - 1];
  for (int i = 0; i < job->num_passes; i++) {
    if (!is_sound(context, &job->passes[i].work)) return HK_OK;
  }
  if (last->num_heads == 0) return HK_OK;

  crew self = {{last, &job->notes, &context->faults}};
  self.kernels = &(*HK_BEST_ISA(hk_attention_rows))[last->values.type == HK_F64];
  if (!hk_is_forward(last->kind)) {
    const int64_t count = job->notes.grad.num_rows;
    HK_TRY(scratch_matrix(context, last, count, (int64_t)HK_NUM_NOTES * last->num_heads, 1,
                          &self.state.notes));
    hk_parallel_ranges(context, count, hk_ceil_div(TURN_VALUES, item_cost(last)),
                       self.kernels->take_notes, &self.state);
  }
  for (int i = 0; i < job->num_passes; i++) {
    hk_attention_pass pass = job->passes[i];
    hk_runs_job *work = &pass.work;
    if (!hk_order_pays(&work->graph, &work->runs, &pass.values)) {
      work->runs = hk_unplanned_runs(&work->graph);
    }
    HK_TRY(run_pass(context, &pass, &self));
  }
  return HK_OK;
}
