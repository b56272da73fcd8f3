// The part of rows.c that depends on the type of the arithmetic. It takes, and then undefines, what
// kernels/vectors/exp.inc does.
#include "kernels/vectors/exp.inc"

#define BATCH_VALUES ((int)(HK_SOFTMAX_BATCH_BYTES / sizeof(REAL)))

// Whole vectors are read and written at any slot, so each array has one to spare.
typedef struct TYPED(batch) {
  _Alignas(HK_VECTOR_BYTES) REAL values[BATCH_VALUES + LANES];
  REAL grads[BATCH_VALUES + LANES];
  REAL totals[BATCH_VALUES + LANES];  // beside each value, its row's maximum or sum
} TYPED(batch);

// Of some slots of a row. Forward, `sum` is that of exp(value - peak); backward, of value * grad.
typedef struct TYPED(summary) {
  VECTOR peak, sum;
} TYPED(summary);

// A finite peak keeps slots that are all -inf from giving a NaN before the whole row is known.
#define NO_SUMMARY ((TYPED(summary)){ALL(-LIMIT(MAX)), ALL(0)})

HK_ALWAYS_INLINE VECTOR TYPED(get)(const REAL *from) {
  VECTOR vector;
  memcpy(&vector, from, sizeof vector);
  return vector;
}

HK_ALWAYS_INLINE void TYPED(put)(REAL *to, VECTOR vector) { memcpy(to, &vector, sizeof vector); }

// The first `count` lanes of `vector`, and `filler` in the rest.
HK_ALWAYS_INLINE VECTOR TYPED(first)(VECTOR vector, int count, VECTOR filler) {
  MASK lanes = {0};
  for (int i = 0; i < LANES; i++) lanes[i] = i;
  return TYPED(select)((MASK)(lanes < count), vector, filler);
}

// The maximum or the sum. A maximum may drop a NaN, which then spoils the sum anyway.
HK_ALWAYS_INLINE VECTOR TYPED(combine)(bool is_max, VECTOR a, VECTOR b) {
  if (!is_max) return a + b;
  VECTOR larger = a;
  for (int i = 0; i < LANES; i++) larger[i] = b[i] > a[i] ? b[i] : a[i];
  return larger;
}

// Combines the lanes that hold the same column, and leaves the result in each of them.
HK_ALWAYS_INLINE VECTOR TYPED(across_slots)(bool is_max, VECTOR vector, int pitch) {
#pragma GCC unroll 4
  for (int distance = LANES / 2; distance > 0; distance /= 2) {
    if (distance < pitch) break;
    const hk_vi32 other = hk_exchange_words((hk_vi32)vector, distance * (HK_WORDS / LANES));
    vector = TYPED(combine)(is_max, vector, (VECTOR)other);
  }
  return vector;
}

// Copies slots into a batch. `filler` follows them for a vector, and stands for a bad edge id.
static void TYPED(load)(const hk_softmax_pass *pass, const hk_matrix *source, slab columns,
                        hk_range slots, REAL filler, REAL *restrict to) {
  const hk_matrix matrix = *source;
  const int count = (int)(slots.end - slots.begin) * columns.pitch;
  if (is_flat(pass->job, &matrix, columns)) {
    const char *from = hk_row(&matrix, slots.begin);
    int i = 0;
    for (; i + LANES <= count; i += LANES, from += LANES * hk_real_bytes(matrix.type)) {
      TYPED(put)(to + i, TYPED(hk_vload)(matrix.type, from, LANES));
    }
    if (i < count) TYPED(put)(to + i, TYPED(hk_vload)(matrix.type, from, count - i));
  } else {
    for (int64_t slot = slots.begin; slot < slots.end; slot++) {
      const char *from = locate(pass, &matrix, columns, slots, slot);
      TYPED(put)(to + (slot - slots.begin) * columns.pitch,
                 from ? TYPED(hk_vload)(matrix.type, from, columns.num_columns) : ALL(filler));
    }
  }
  TYPED(put)(to + count, ALL(filler));
}

// Fills a batch with at least one slot, and returns the number of values.
static int TYPED(load_batch)(const hk_softmax_pass *pass, slab columns, hk_range slots,
                             TYPED(batch) * batch) {
  const hk_softmax_job *job = pass->job;
  TYPED(load)(pass, &job->values, columns, slots, job->backward ? 0 : -INFINITY, batch->values);
  if (job->backward) TYPED(load)(pass, &job->grad, columns, slots, 0, batch->grads);
  return (int)(slots.end - slots.begin) * columns.pitch;
}

static void TYPED(store)(const hk_softmax_pass *pass, slab columns, hk_range slots,
                         const REAL *restrict from) {
  const hk_matrix out = pass->job->out;
  if (is_flat(pass->job, &out, columns)) {
    const int count = (int)(slots.end - slots.begin) * columns.pitch;
    char *to = hk_row(&out, slots.begin);
    int i = 0;
    for (; i + LANES <= count; i += LANES, to += LANES * hk_real_bytes(out.type)) {
      TYPED(hk_vstore)(out.type, to, TYPED(get)(from + i), LANES);
    }
    if (i < count) TYPED(hk_vstore)(out.type, to, TYPED(get)(from + i), count - i);
    return;
  }
  for (int64_t slot = slots.begin; slot < slots.end; slot++, from += columns.pitch) {
    char *to = locate(pass, &out, columns, slots, slot);
    if (to) TYPED(hk_vstore)(out.type, to, TYPED(get)(from), columns.num_columns);
  }
}

// Gives every value its row's total: the maximum or the sum of the values, times `factors` if there
// are any. What a row writes past its end, the next overwrites.
HK_ALWAYS_INLINE void TYPED(spread)(bool is_max, const short_rows *rows, int pitch,
                                    const REAL *factors, TYPED(batch) * batch) {
  const VECTOR nothing = ALL(is_max ? -INFINITY : 0);
  for (int row = 0, begin = 0; row < rows->count; row++) {
    const int end = rows->ends[row] * pitch;
    VECTOR total = nothing;
    for (int i = begin;; i += LANES) {
      VECTOR terms = TYPED(get)(batch->values + i);
      if (factors) terms *= TYPED(get)(factors + i);
      if (i + LANES >= end) {
        total = TYPED(combine)(is_max, total, TYPED(first)(terms, end - i, nothing));
        break;
      }
      total = TYPED(combine)(is_max, total, terms);
    }
    total = TYPED(across_slots)(is_max, total, pitch);
    for (int i = begin; i < end; i += LANES) TYPED(put)(batch->totals + i, total);
    begin = end;
  }
  TYPED(put)(batch->totals + rows->ends[rows->count - 1] * pitch, ALL(0));
}

static void TYPED(write_short_rows)(const hk_softmax_pass *pass, slab columns,
                                    const short_rows *rows, TYPED(batch) * batch) {
  const int count = TYPED(load_batch)(pass, columns, rows->slots, batch);
  REAL *values = batch->values;
  if (pass->job->backward) {
    TYPED(spread)(false, rows, columns.pitch, batch->grads, batch);
    for (int i = 0; i < count; i += LANES) {
      const VECTOR excess = TYPED(get)(batch->grads + i) - TYPED(get)(batch->totals + i);
      TYPED(put)(values + i, TYPED(get)(values + i) * excess);
    }
  } else {
    TYPED(spread)(true, rows, columns.pitch, NULL, batch);
    for (int i = 0; i < count; i += LANES) {
      TYPED(put)(values + i, TYPED(exp)(TYPED(get)(values + i) - TYPED(get)(batch->totals + i)));
    }
    TYPED(spread)(false, rows, columns.pitch, NULL, batch);
    for (int i = 0; i < count; i += LANES) {
      TYPED(put)(values + i, TYPED(get)(values + i) / TYPED(get)(batch->totals + i));
    }
  }
  TYPED(store)(pass, columns, rows->slots, values);
}

static void TYPED(merge)(bool backward, TYPED(summary) * total, const TYPED(summary) * part) {
  if (backward) {
    total->sum += part->sum;
    return;
  }
  const VECTOR peak = TYPED(combine)(true, total->peak, part->peak);
  total->sum =
      total->sum * TYPED(exp)(total->peak - peak) + part->sum * TYPED(exp)(part->peak - peak);
  total->peak = peak;
}

// Of any number of slots of one row.
static TYPED(summary) TYPED(summarise)(const hk_softmax_pass *pass, slab columns, hk_range slots,
                                       TYPED(batch) * batch) {
  const int most_slots = BATCH_VALUES / columns.pitch;
  TYPED(summary) total = NO_SUMMARY;
  for (int64_t slot = slots.begin; slot < slots.end; slot += most_slots) {
    const hk_range some = {slot, hk_min(slot + most_slots, slots.end)};
    const int count = TYPED(load_batch)(pass, columns, some, batch);
    TYPED(summary) part = NO_SUMMARY;
    if (pass->job->backward) {
      for (int i = 0; i < count; i += LANES) {
        part.sum += TYPED(get)(batch->values + i) * TYPED(get)(batch->grads + i);
      }
    } else {
      for (int i = 0; i < count; i += LANES) {
        part.peak = TYPED(combine)(true, part.peak, TYPED(get)(batch->values + i));
      }
      part.peak = TYPED(across_slots)(true, part.peak, columns.pitch);
      for (int i = 0; i < count; i += LANES) {
        part.sum += TYPED(exp)(TYPED(get)(batch->values + i) - part.peak);
      }
    }
    part.sum = TYPED(across_slots)(false, part.sum, columns.pitch);
    TYPED(merge)(pass->job->backward, &total, &part);
  }
  return total;
}

// Writes any number of slots of one row, given the whole row's summary.
static void TYPED(write_slots)(const hk_softmax_pass *pass, slab columns, hk_range slots,
                               TYPED(summary) row, TYPED(batch) * batch) {
  const int most_slots = BATCH_VALUES / columns.pitch;
  const bool backward = pass->job->backward;
  for (int64_t slot = slots.begin; slot < slots.end; slot += most_slots) {
    const hk_range some = {slot, hk_min(slot + most_slots, slots.end)};
    const int count = TYPED(load_batch)(pass, columns, some, batch);
    for (int i = 0; i < count; i += LANES) {
      const VECTOR values = TYPED(get)(batch->values + i);
      TYPED(put)(batch->values + i, backward ? values * (TYPED(get)(batch->grads + i) - row.sum)
                                             : TYPED(exp)(values - row.peak) / row.sum);
    }
    TYPED(store)(pass, columns, some, batch->values);
  }
}

static void TYPED(write_rows)(const hk_softmax_pass *pass, hk_range rows) {
  const hk_softmax_job *job = pass->job;
  const int most_slots = BATCH_VALUES / slab_at(job, LANES, 0).pitch;
  TYPED(batch) batch;
  short_rows taken;
  while (rows.begin < rows.end) {
    const hk_range slots = hk_row_slots(&job->graph, rows.begin);
    if (!hk_check_row(pass->faults, &job->graph, rows.begin, slots)) return;
    const int64_t degree = slots.end - slots.begin;
    if (degree == 0 || degree > pass->stretch_items) {
      rows.begin++;
      continue;
    }
    const bool fits = degree <= most_slots;
    if (fits) take_rows(&job->graph, rows, slots, most_slots, &taken);
    slab columns;
    for (int64_t i = 0; (columns = slab_at(job, LANES, i)).num_columns > 0; i++) {
      if (fits) {
        TYPED(write_short_rows)(pass, columns, &taken, &batch);
      } else {
        const TYPED(summary) row = TYPED(summarise)(pass, columns, slots, &batch);
        TYPED(write_slots)(pass, columns, slots, row, &batch);
      }
    }
    rows.begin += fits ? taken.count : 1;
  }
}

// A piece's summaries, one for each slab.
static TYPED(summary) *
    TYPED(summaries)(const hk_softmax_pass *pass, const hk_piece *piece, int64_t stretch) {
  return (void *)(pass->summaries + hk_summary_index(piece, stretch) * pass->summary_bytes);
}

static void TYPED(summarise_piece)(const hk_softmax_pass *pass, const hk_piece *piece,
                                   int64_t stretch) {
  TYPED(batch) batch;
  slab columns;
  for (int64_t i = 0; (columns = slab_at(pass->job, LANES, i)).num_columns > 0; i++) {
    TYPED(summaries)(pass, piece, stretch)[i] =
        TYPED(summarise)(pass, columns, piece->slots, &batch);
  }
}

static void TYPED(write_piece)(const hk_softmax_pass *pass, const hk_piece *piece) {
  TYPED(batch) batch;
  slab columns;
  for (int64_t i = 0; (columns = slab_at(pass->job, LANES, i)).num_columns > 0; i++) {
    TYPED(summary) hub = NO_SUMMARY;
    for (int64_t stretch = piece->stretches.begin; stretch < piece->stretches.end; stretch++) {
      TYPED(merge)(pass->job->backward, &hub, &TYPED(summaries)(pass, piece, stretch)[i]);
    }
    TYPED(write_slots)(pass, columns, piece->slots, hub, &batch);
  }
}

#undef REAL
#undef TYPED
#undef MASK
#undef BITS
#undef LIMIT
#undef VECTOR
#undef LANES
#undef BATCH_VALUES
#undef ALL
#undef NO_SUMMARY
