// The scatter on the CPU. A *block* is some rows and some columns of `out`. One thread reads those
// columns of every row of `grad`, in order, and sums the block in compact scratch. No sum depends
// on how `out` is divided, so that may follow the number of threads.
#include "kernels/runtime/cpu.h"

#include <stdatomic.h>

#include "kernels/common/reals.h"
#include "kernels/scatter/scatter.h"

enum {
  MAX_COLUMNS = 16,  // a cache line of f32
  MIN_COLUMNS = 4,
  MIN_BLOCK_ROWS = 1 << 14,
  MIN_THREAD_VALUES = 1 << 15,
  PREFETCH_ROWS = 12,
};

typedef struct scatter_state {
  const hk_scatter_job *job;
  const hk_faults *faults;
  int64_t block_rows, block_columns, num_slabs, num_blocks;
  _Atomic int64_t next_block;
  char *sums;  // for each thread
  int64_t sums_bytes;
} scatter_state;

typedef struct block {
  int64_t first_row, num_rows, first_column, num_columns;
  void *sums;  // [num_rows + 1][num_columns]; the last row takes what belongs elsewhere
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

// No branch depends on an id, since none could be predicted.
HK_ALWAYS_INLINE void add_terms(hk_real type, bool wide, const scatter_state *state, block part) {
  const hk_matrix grad = state->job->grad;
  const hk_ids arg = {.data = state->job->arg.data, .wide = wide};
  const int64_t stride = state->job->arg_stride;
  const uint64_t bound = state->job->arg.bound;
  const char *terms = grad.data + part.first_column * hk_real_bytes(type);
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
      const uint64_t spare = part.num_rows;
      const uint64_t place = (local < spare ? local : spare) * part.num_columns + i;
      largest = id + 1 > largest ? id + 1 : largest;
      if (type == HK_F64) {
        ((double *)part.sums)[place] += ((const double *)from)[i];
      } else {
        ((float *)part.sums)[place] += hk_load_float(type, from, i);
      }
    }
    if (largest > bound) report_row(state, &part, row);
  }
}

HK_ALWAYS_INLINE void sum_block(hk_real type, const scatter_state *state, block part) {
  const int64_t row_bytes = part.num_columns * sum_bytes(type);
  memset(part.sums, 0, (part.num_rows + 1) * row_bytes);
  if (state->job->grad.num_rows > 0) {
    if (state->job->arg.wide) {
      add_terms(type, true, state, part);
    } else {
      add_terms(type, false, state, part);
    }
  }
  const hk_matrix out = state->job->out;
  for (int64_t row = 0; row < part.num_rows; row++) {
    const void *sums = (const char *)part.sums + row * row_bytes;
    char *to = hk_row(&out, part.first_row + row) + part.first_column * hk_real_bytes(type);
    if (type >= HK_F32) {
      memcpy(to, sums, row_bytes);
      continue;
    }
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
                        state->sums + thread * state->sums_bytes};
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
  if (out->width == 0) return HK_OK;
  const int64_t num_values = (job->grad.num_rows + out->num_rows) * out->width;
  int64_t num_threads = hk_clamp(num_values / MIN_THREAD_VALUES, 1, hk_num_threads(context));

  scatter_state state = {job, &context->faults, .block_columns = MAX_COLUMNS};
  while (state.block_columns > MIN_COLUMNS && state.block_columns * num_threads > out->width) {
    state.block_columns /= 2;
  }
  state.block_columns = hk_min(state.block_columns, out->width);
  state.num_slabs = hk_ceil_div(out->width, state.block_columns);
  // Each further range of rows reads `arg` again, which is worth it only to bound the scratch.
  const int64_t num_ranges =
      hk_max(hk_ceil_div(out->num_rows, hk_max(2 * job->grad.num_rows, MIN_BLOCK_ROWS)), 1);
  state.block_rows = hk_ceil_div(out->num_rows, num_ranges);
  state.num_blocks = num_ranges * state.num_slabs;
  num_threads = hk_min(num_threads, state.num_blocks);
  state.sums_bytes = hk_round_up(
      (state.block_rows + 1) * state.block_columns * sum_bytes(out->type), HK_SCRATCH_ALIGNMENT);
  HK_TRY(hk_scratch(context, num_threads * state.sums_bytes, &state.sums));
  hk_parallel_for(context, num_threads, sum_blocks, &state);
  return HK_OK;
}
