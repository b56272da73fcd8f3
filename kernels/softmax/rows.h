// The CPU's vectorised kernels for edge softmax, built for each instruction set.
#ifndef HOPKIT_KERNELS_SOFTMAX_ROWS_H
#define HOPKIT_KERNELS_SOFTMAX_ROWS_H

#include "kernels/softmax/hubs.h"

// Rows are staged in batches of this size, and so of at most HK_MAX_BATCH_SLOTS.
enum { HK_SOFTMAX_BATCH_BYTES = 1 << 14, HK_MAX_BATCH_SLOTS = HK_SOFTMAX_BATCH_BYTES / 4 };

typedef struct hk_softmax_pass {
  const hk_softmax_job *job;
  const hk_faults *faults;
  int64_t stretch_items;  // at least HK_MAX_BATCH_SLOTS
  char *summaries;        // by hk_summary_index
  int64_t summary_bytes;
} hk_softmax_pass;

// Two values of any type for each column, in whole vectors of any width.
static inline int64_t hk_summary_bytes(int64_t width) {
  return 2 * hk_round_up(width * (int64_t)sizeof(double), 64);
}

typedef struct hk_softmax_kernels {
  // Checks the rows' offsets, and writes those that are no hubs.
  void (*write_rows)(const hk_softmax_pass *pass, hk_range rows);
  void (*summarise_piece)(const hk_softmax_pass *pass, const hk_piece *piece, int64_t stretch);
  void (*write_piece)(const hk_softmax_pass *pass, const hk_piece *piece);
} hk_softmax_kernels;

// The first computes in f32, and the second in f64.
extern const hk_softmax_kernels hk_softmax_rows_portable[2], hk_softmax_rows_avx2[2],
    hk_softmax_rows_avx512[2];

#endif
