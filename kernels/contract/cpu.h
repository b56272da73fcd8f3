// What the parts of the CPU's contraction share. The entries are numbered cluster by cluster, and
// that sequence is cut into tasks.
#ifndef HOPKIT_KERNELS_CONTRACT_CPU_H
#define HOPKIT_KERNELS_CONTRACT_CPU_H

#include "kernels/contract/contract.h"
#include "kernels/contract/sum.h"

// Short rows are sorted together, up to this many entries at a time: the two buffers stay in L2.
enum { HK_BATCH_ENTRIES = 1 << 13 };

// Either some whole rows, which are sorted, or one piece of a dense row, which is summed in a
// table.
typedef struct hk_contract_task {
  hk_range rows, entries;
  int64_t piece, num_pieces;  // of a dense row; else 0
  hk_sum *table;              // [clusters]; the tables of a row's pieces are adjacent
  // Of sorted rows: a word for each entry, with a key in its high half. The low half is the weight
  // as a float, or for f64 the weight's position in `doubles`. The results replace the entries.
  uint64_t *words, *spare;
  double *doubles;
  int64_t num_results, first_result;
} hk_contract_task;

typedef struct hk_contraction {
  hk_contract_job job;
  hk_faults faults;
  int64_t *starts;       // [members + 1] the number of each member's first entry
  int64_t *first_slots;  // [members] its slot
  int column_bits;       // in a key, under the row
  hk_contract_task *tasks;
  int64_t num_tasks, num_results;
} hk_contraction;

static inline int64_t hk_row_start(const hk_contraction *state, int64_t row) {
  return state->starts[hk_id(&state->job.members.indptr, row)];
}

// These leave the task's inner weights, its number of results, and in out_indptr the offsets of
// its rows from its first result. A row's tables must all be filled before any is joined.
void hk_sort_rows(const hk_contraction *state, hk_contract_task *task);
void hk_fill_table(const hk_contraction *state, const hk_contract_task *task);
void hk_join_tables(const hk_contraction *state, hk_contract_task *task);

// These write the task's results.
void hk_write_sorted(const hk_contract_job *job, const hk_contract_task *task);
void hk_write_table(const hk_contract_job *job, const hk_contract_task *task);

#endif
