// The scatter on the CPU. A *block* is some rows and some columns of `out`. One thread reads those
// columns of every row of `grad`, in order, and sums the block: in `out` itself, or for halves in
// scratch. No sum depends on how `out` is divided, so that may follow the number of threads.
#include "kernels/runtime/cpu.h"

#include <stdatomic.h>

#include "kernels/common/reals.h"
#include "kernels/message/clear.h"
#include "kernels/scatter/scatter.h"

enum {
  LINE_COLUMNS = 16,  // a cache line of f32
  MIN_BLOCK_ROWS = 1 << 14,
  MIN_THREAD_VALUES = 1 << 15,
  PREFETCH_ROWS = 12,
};

typedef struct scatter_state {
  const hk_scatter_job *job;
  const hk_faults *faults;
  int64_t block_rows, block_columns, num_slabs, num_blocks;
  _Atomic int64_t next_block;
  char *sums;  // for each thread; only for halves
  int64_t sums_bytes;
} scatter_state;

typedef struct block {
  int64_t first_row, num_rows, first_column, num_columns;
  char *sums;
  int64_t row_bytes;  // of `sums`
} block;

static int64_t sum_bytes(hk_real type) { return type == HK_F64 ? 8 : 4; }

static void report_row(const scatter_state *state, const block *part, int64_t row) {
  const hk_scatter_job *job = state->job;
  for (int64_t i = 0; i < part->num_columns; i++) {
    const int64_t column = part->first_column + i;
    const int64_t id = hk_id(&job->arg, row * job->arg_stride + column);
    hk_check_arg(state->faults, job, row, column, id);
  }
}

HK_ALWAYS_INLINE void add_terms(hk_real type, bool wide, const scatter_state *state, block part) {
  const hk_matrix grad = state->job->grad;
  const hk_ids arg = {.data = state->job->arg.data, .wide = wide};
  const int64_t stride = state->job->arg_stride;
  const uint64_t bound = state->job->arg.bound;
  const char *terms = grad.data + part.first_column * hk_real_bytes(type);
  union {
    double f64;
    float f32;
  } elsewhere[LINE_COLUMNS] = {{0}};  // takes the terms of other blocks, and of none
  for (int64_t row = 0; row < grad.num_rows; row++) {
    const int64_t later = hk_min(row + PREFETCH_ROWS, grad.num_rows - 1);
    const int64_t last = part.num_columns - 1;
    __builtin_prefetch(terms + later * grad.row_bytes + last * hk_real_bytes(type));
    __builtin_prefetch(terms + later * grad.row_bytes);
    hk_prefetch_id(&arg, later * stride + part.first_column + last);
    hk_prefetch_id(&arg, later * stride + part.first_column);
    const char *from = terms + row * grad.row_bytes;
    uint64_t largest = 0;
    for (int64_t i = 0; i < part.num_columns; i++) {
      const uint64_t id = hk_id(&arg, row * stride + part.first_column + i);
      const uint64_t local = id - part.first_row;
      void *sum = local < (uint64_t)part.num_rows
                      ? part.sums + local * part.row_bytes + i * sum_bytes(type)
                      : (char *)&elsewhere[i & (LINE_COLUMNS - 1)];
      largest = id + 1 > largest ? id + 1 : largest;
      if (type == HK_F64) {
        *(double *)sum += ((const double *)from)[i];
      } else {
        *(float *)sum += hk_load_float(type, from, i);
      }
    }
    if (largest > bound) report_row(state, &part, row);
  }
}

HK_ALWAYS_INLINE void sum_block(hk_real type, const scatter_state *state, block part) {
  const hk_matrix out = state->job->out;
  char *to = hk_row(&out, part.first_row) + part.first_column * hk_real_bytes(type);
  const bool in_place = type >= HK_F32;
  if (in_place) {
    part.sums = to;
    part.row_bytes = out.row_bytes;
  } else {
    part.row_bytes = part.num_columns * sum_bytes(type);
    memset(part.sums, 0, part.num_rows * part.row_bytes);
  }
  if (state->job->arg.wide) {
    add_terms(type, true, state, part);
  } else {
    add_terms(type, false, state, part);
  }
  for (int64_t row = 0; !in_place && row < part.num_rows; row++, to += out.row_bytes) {
    const void *sums = part.sums + row * part.row_bytes;
    for (int64_t i = 0; i < part.num_columns; i++) {
      hk_store_float(type, to, i, ((const float *)sums)[i]);
    }
  }
}

static void sum_blocks(void *data, int64_t thread) {
  scatter_state *state = data;
  const hk_matrix *out = &state->job->out;
  for (int64_t index; (index = state->next_block++) < state->num_blocks;) {
    const int64_t row = index / state->num_slabs * state->block_rows;
    const int64_t column = index % state->num_slabs * state->block_columns;
    const block part = {row, hk_min(state->block_rows, out->num_rows - row), column,
                        hk_min(state->block_columns, out->width - column),
                        out->type >= HK_F32 ? NULL : state->sums + thread * state->sums_bytes};
    switch (out->type) {
      case HK_F16: sum_block(HK_F16, state, part); break;
      case HK_BF16: sum_block(HK_BF16, state, part); break;
      case HK_F32: sum_block(HK_F32, state, part); break;
      case HK_F64: sum_block(HK_F64, state, part); break;
    }
  }
}

hk_status hk_scatter_cpu(hk_context *context, const void *data) {
  const hk_scatter_job *job = data;
  const hk_matrix *out = &job->out;
  if (job->grad.num_rows == 0 || out->width == 0) return hk_clear_cpu(context, out);
  scatter_state state = {job, &context->faults, out->num_rows, LINE_COLUMNS};
  if (out->num_rows == 0) {
    const block all = {.num_columns = out->width};
    for (int64_t row = 0; row < job->grad.num_rows; row++) report_row(&state, &all, row);
    return HK_OK;
  }
  const int64_t num_values = (job->grad.num_rows + out->num_rows) * out->width;
  int64_t num_threads = hk_clamp(num_values / MIN_THREAD_VALUES, 1, hk_num_threads(context));
  if (out->type >= HK_F32) {
    HK_TRY(hk_clear_cpu(context, out));
    state.block_columns = hk_round_up(hk_ceil_div(out->width, num_threads), LINE_COLUMNS);
  } else {
    // This bounds the scratch. Each further range of rows reads `arg` again.
    state.block_rows = hk_min(out->num_rows, hk_max(2 * job->grad.num_rows, MIN_BLOCK_ROWS));
    const int64_t num_sums = state.block_rows * hk_min(LINE_COLUMNS, out->width);
    state.sums_bytes = hk_round_up(num_sums * (int64_t)sizeof(float), HK_SCRATCH_ALIGNMENT);
  }
  state.num_slabs = hk_ceil_div(out->width, state.block_columns);
  state.num_blocks = hk_ceil_div(out->num_rows, state.block_rows) * state.num_slabs;
  num_threads = hk_min(num_threads, state.num_blocks);
  HK_TRY(hk_scratch(context, num_threads * state.sums_bytes, &state.sums));
  hk_parallel_for(context, num_threads, sum_blocks, &state);
  return HK_OK;
}
