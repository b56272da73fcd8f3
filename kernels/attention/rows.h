// The CPU's vectorised kernels for attention, built for each instruction set.
#ifndef HOPKIT_KERNELS_ATTENTION_ROWS_H
#define HOPKIT_KERNELS_ATTENTION_ROWS_H

#include "kernels/attention/attention.h"

// The parts of a destination's notes, each with a value for every head. The scores come first, so
// that the notes can stand in for them.
enum { HK_NOTE_SCORE, HK_NOTE_LOG_SUM, HK_NOTE_PRODUCT, HK_NUM_NOTES };

// A *record* holds the sums of a run: three scalars for each head, and then the two vectors.
enum { HK_RECORD_SCALARS = 3 };

typedef struct hk_attention_state {
  const hk_attention_pass *pass;
  const hk_attention_notes *noted;
  const hk_faults *faults;
  hk_matrix notes;
  hk_matrix partials;  // records, by hk_partial_index
  uint64_t dropout_stream;
} hk_attention_state;

// GAT's pass by source sums a second vector only to take its dot product with x.
static inline int32_t hk_second_sum_width(const hk_attention_pass *pass) {
  return pass->kind == HK_GAT_BY_SOURCE ? pass->value_width : pass->second_width;
}

static inline int64_t hk_record_values(const hk_attention_pass *pass) {
  return pass->num_heads *
         ((int64_t)HK_RECORD_SCALARS + pass->first_width + hk_second_sum_width(pass));
}

typedef struct hk_attention_kernels {
  void (*take_notes)(void *state, hk_range destinations);
  // Writes the whole runs' rows, by way of `record`, and the other runs' partials.
  void (*walk_runs)(const hk_attention_state *state, hk_range runs, char *record);
  void (*join_long_rows)(void *state, hk_range stretches);
} hk_attention_kernels;

// The first computes in f32, and the second in f64.
extern const hk_attention_kernels hk_attention_rows_portable[2], hk_attention_rows_avx2[2],
    hk_attention_rows_avx512[2];

#endif
