// What the CPU's two ways through a graph share: the inner kernel (fold.h) that suits a job, and
// memory for partial results.
#ifndef HOPKIT_KERNELS_SPMM_FOLDER_H
#define HOPKIT_KERNELS_SPMM_FOLDER_H

#include "kernels/spmm/fold.h"

typedef struct hk_folder {
  const hk_spmm_job *job;
  const hk_faults *faults;
  const hk_fold_kernels *kernels;
  hk_form form;
  char *partials;  // each values and then slots
  int64_t value_bytes, partial_bytes;
  int64_t
      task_items;  // rows and slots that make a task worth its cost, and its partials affordable
} hk_folder;

static inline hk_partial hk_partial_at(const hk_folder *folder, int64_t index) {
  char *memory = folder->partials + index * folder->partial_bytes;
  return (hk_partial){memory, (int64_t *)(memory + folder->value_bytes)};
}

static inline bool hk_fold_batch(const hk_folder *folder, const hk_batch *batch) {
  return folder->kernels->fold(folder->faults, folder->job, folder->form, batch);
}

// Reduces slots of one row, at least one, into a partial.
static inline bool hk_fold_piece(const hk_folder *folder, hk_range slots,
                                 const hk_partial *partial) {
  hk_batch batch;
  batch.first_row = 0;
  batch.num_rows = 1;
  batch.runs = NULL;
  batch.partial = partial;
  for (int64_t slot = slots.begin; slot < slots.end; slot += HK_BATCH_SLOTS) {
    batch.first_slot = slot;
    batch.ends[0] = (int32_t)hk_min(slots.end - slot, HK_BATCH_SLOTS);
    batch.continues = slot > slots.begin;
    if (!hk_fold_batch(folder, &batch)) return false;
  }
  return true;
}

// Reduces the graph in the order of its rows, or in that of its thorough plan, which has been
// verified.
hk_status hk_fold_by_rows(hk_context *context, const hk_folder *folder);
hk_status hk_fold_by_runs(hk_context *context, const hk_folder *folder);

#endif
