// The CPU's inner kernel, which is compiled once for each instruction set. It takes a batch of
// slots, checks their ids and turns them into pointers, and then reduces them a block of columns at
// a time, with a row's accumulators in registers.
#ifndef HOPKIT_KERNELS_SPMM_FOLD_H
#define HOPKIT_KERNELS_SPMM_FOLD_H

#include "kernels/spmm/math.h"

enum { HK_BATCH_SLOTS = 1024, HK_BATCH_ROWS = 256 };

// The reduction of part of a row: f32 values (f64 for an f64 job), not yet divided or negated, and
// under max and min the winning slots.
typedef struct hk_partial {
  void *values;
  int64_t *slots;
} hk_partial;

// Whole rows that go to the output, or one piece of a long row that goes into `partial`.
typedef struct hk_batch {
  int64_t first_row, first_slot;
  int32_t num_rows;
  int32_t ends[HK_BATCH_ROWS];  // of each row, from first_slot
  // If not NULL, the rows are these runs', and lie anywhere.
  const hk_run_of_slots *runs;
  const hk_partial *partial;
  bool continues;  // `partial` already holds earlier pieces
} hk_batch;

typedef struct hk_fold_kernels {
  int32_t vector_bytes;
  // False, having reported it, if an id is out of range.
  bool (*fold)(const hk_faults *faults, const hk_spmm_job *job, hk_form form,
               const hk_batch *batch);
  // Folds a later partial of the same row into an earlier one.
  void (*merge)(const hk_spmm_job *job, const hk_partial *earlier, const hk_partial *later);
  // Writes a whole row's partial to the output.
  void (*finish)(const hk_spmm_job *job, const hk_partial *partial, int64_t row, int64_t degree);
} hk_fold_kernels;

// For jobs that accumulate in f32, and in f64.
extern const hk_fold_kernels hk_fold_portable[2], hk_fold_avx2[2], hk_fold_avx512[2];

#endif
