// The loops of rows.inc over a head's columns: dot products and weighted sums.

// A value for each slot of a batch and each head of a group.
typedef struct TYPED(table) {
  VECTOR of[BATCH_SLOTS];
} TYPED(table);

// `count` values, at most a vector's; the other lanes are 0.
HK_ALWAYS_INLINE VECTOR TYPED(read)(const hk_matrix *matrix, int64_t row, int64_t column,
                                    int count) {
  return TYPED(hk_vload)(matrix->type, value_at(matrix, row, column), count);
}

HK_ALWAYS_INLINE void TYPED(write)(const hk_matrix *matrix, int64_t row, int64_t column, int count,
                                   VECTOR values) {
  TYPED(hk_vstore)(matrix->type, value_at(matrix, row, column), values, count);
}

HK_ALWAYS_INLINE VECTOR TYPED(get)(const REAL *from, int count) {
  return TYPED(hk_vload)(REAL_TYPE, from, count);
}

HK_ALWAYS_INLINE void TYPED(put)(REAL *to, int count, VECTOR values) {
  TYPED(hk_vstore)(REAL_TYPE, to, values, count);
}

// Exchanges the lanes whose positions differ by `distance`, a constant power of two.
HK_ALWAYS_INLINE VECTOR TYPED(exchange)(VECTOR vector, int distance) {
  return (VECTOR)hk_exchange_words((hk_vi32)vector, distance * (HK_WORDS / LANES));
}

// Adds up the lanes that are a multiple of `pitch` apart, and leaves the sum in each of them.
HK_ALWAYS_INLINE VECTOR TYPED(add_lanes)(VECTOR terms, int pitch) {
#pragma GCC unroll 4
  for (int distance = pitch; distance < LANES; distance *= 2)
    terms += TYPED(exchange)(terms, distance);
  return terms;
}

// Halves the terms of two vectors, and interleaves them in stripes of `distance` lanes.
HK_ALWAYS_INLINE VECTOR TYPED(fold)(VECTOR even, VECTOR odd, int distance) {
  MASK is_odd = {0};
  for (int lane = 0; lane < LANES; lane++) is_odd[lane] = lane & distance ? -1 : 0;
  return TYPED(select)(is_odd, odd, even) +
         TYPED(exchange)(TYPED(select)(is_odd, even, odd), distance);
}

// The terms of a dot product. `later` is what `right` will be for a later slot.
HK_ALWAYS_INLINE VECTOR TYPED(dot_terms)(hk_real left_type, const char *left, hk_real right_type,
                                         const char *right, const char *later, int32_t width) {
  VECTOR sum = {0};
  int32_t column = 0;
  const int64_t left_bytes = hk_real_bytes(left_type), right_bytes = hk_real_bytes(right_type);
  for (; column + LANES <= width; column += LANES) {
    prefetch_columns(later + column * right_bytes);
    sum = TYPED(hk_vfma)(TYPED(hk_vload)(left_type, left + column * left_bytes, LANES),
                         TYPED(hk_vload)(right_type, right + column * right_bytes, LANES), sum);
  }
  if (column == width) return sum;
  prefetch_columns(later + column * right_bytes);
  return TYPED(hk_vfma)(TYPED(hk_vload)(left_type, left + column * left_bytes, width - column),
                        TYPED(hk_vload)(right_type, right + column * right_bytes, width - column),
                        sum);
}

// Up to four heads at a time share one tree of additions.
HK_ALWAYS_INLINE void TYPED(dots_of)(hk_real type, const hk_matrix *own, const hk_matrix *gathered,
                                     int32_t width, const batch *slots, group heads,
                                     VECTOR *restrict dots) {
  enum { AT_ONCE = LANES < 4 ? LANES : 4 };
  const int64_t head_bytes = width * hk_real_bytes(type);
  const char *left = hk_row(own, slots->row);
  MASK lanes = {0};
  for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane;
  for (int i = 0; i < slots->count; i++) {
    const char *right = hk_row(gathered, slots->ids[i]);
    const char *later = hk_row(gathered, slots->ids[i + AHEAD]);
    VECTOR all = {0};
    for (int head = 0; head < heads.num_heads; head += AT_ONCE) {
      VECTOR terms[8] = {{0}};
      HK_UNROLLED(h, hk_min(AT_ONCE, heads.num_heads - head), {
        const int64_t at = (heads.first_head + head + h) * head_bytes;
        terms[h] = TYPED(dot_terms)(type, left + at, type, right + at, later + at, width);
      })
      VECTOR sums = TYPED(fold)(terms[0], terms[1], 1);
      if (AT_ONCE == 4) sums = TYPED(fold)(sums, TYPED(fold)(terms[2], terms[3], 1), 2);
      all = TYPED(select)((MASK)(lanes >= head), TYPED(add_lanes)(sums, AT_ONCE), all);
    }
    dots[i] = all;
  }
}

// The dot products of the batch's own row with each that it gathers.
static void TYPED(dots)(const hk_matrix *own, const hk_matrix *gathered, int32_t width,
                        const batch *slots, group heads, VECTOR *dots) {
  if (width == 0) {
    memset(dots, 0, slots->count * sizeof *dots);
  } else if (own->type >= HK_F32) {
    TYPED(dots_of)(REAL_TYPE, own, gathered, width, slots, heads, dots);
  } else if (sizeof(REAL) == 4) {
    TYPED(dots_of)(own->type == HK_F16 ? HK_F16 : HK_BF16, own, gathered, width, slots, heads,
                   dots);
  }
}

// A *cell* is a vector of one head's columns. Where cells run out, the last is summed again.
HK_ALWAYS_INLINE void TYPED(add_cells)(hk_real type, bool is_full, const hk_matrix *gathered,
                                       int32_t width, const batch *slots, group heads,
                                       const TYPED(table) * weights, VECTOR decay, REAL *sums) {
  int head = 0;
  int32_t column = 0;
  for (bool is_done = false; !is_done;) {
    VECTOR sum[8];
    int64_t at[8];
    int lane[8], count[8];
    HK_UNROLLED(c, CELLS, {
      lane[c] = head;
      at[c] = (int64_t)(heads.first_head + head) * width + column;
      count[c] = is_full ? LANES : (int)hk_min(width - column, LANES);
      sum[c] = ALL(0);
      const bool ends_head = column + LANES >= width;
      is_done = ends_head && head + 1 == heads.num_heads;
      if (!is_done) {
        head += ends_head;
        column = ends_head ? 0 : column + LANES;
      }
    })
    for (int i = 0; i < slots->count; i++) {
      const char *row = hk_row(gathered, slots->ids[i]);
      const char *later = hk_row(gathered, slots->ids[i + AHEAD]);
      HK_UNROLLED(c, CELLS, {
        prefetch_columns(later + at[c] * hk_real_bytes(type));
        const char *from = row + at[c] * hk_real_bytes(type);
        const VECTOR values = TYPED(hk_vload)(type, from, is_full ? LANES : count[c]);
        sum[c] = TYPED(hk_vfma)(values, ALL(weights->of[i][lane[c]]), sum[c]);
      })
    }
    // Adding a batch's sum at once keeps the rounding errors of a long run small.
    HK_UNROLLED(c, CELLS, {
      const VECTOR before = TYPED(get)(sums + at[c], count[c]);
      sum[c] = TYPED(hk_vfma)(before, ALL(decay[lane[c]]), sum[c]);
    })
    HK_UNROLLED(c, CELLS, TYPED(put)(sums + at[c], count[c], sum[c]))
  }
}

// sums = sums * decay + the gathered rows times their weights, for a group's heads.
static void TYPED(add_weighted)(const hk_matrix *gathered, int32_t width, const batch *slots,
                                group heads, const TYPED(table) * weights, VECTOR decay,
                                REAL *sums) {
  if (width == 0) return;
  const hk_real type = sizeof(REAL) == 4 ? gathered->type : REAL_TYPE;
  if (width % LANES != 0) {
    TYPED(add_cells)(type, false, gathered, width, slots, heads, weights, decay, sums);
  } else if (type == HK_F16) {
    TYPED(add_cells)(HK_F16, true, gathered, width, slots, heads, weights, decay, sums);
  } else if (type == HK_BF16) {
    TYPED(add_cells)(HK_BF16, true, gathered, width, slots, heads, weights, decay, sums);
  } else {
    TYPED(add_cells)(REAL_TYPE, true, gathered, width, slots, heads, weights, decay, sums);
  }
}
