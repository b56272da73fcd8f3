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

HK_ALWAYS_INLINE REAL TYPED(add_lanes)(VECTOR terms) {
  typedef REAL piece __attribute__((vector_size(16)));
  const union {
    VECTOR whole;
    piece pieces[HK_VECTOR_BYTES / 16];
  } parts = {terms};
  piece sum = parts.pieces[0];
  for (int i = 1; i < HK_VECTOR_BYTES / 16; i++) sum += parts.pieces[i];
  enum { LAST = 16 / sizeof(REAL) - 1 };
  return LAST == 1 ? sum[0] + sum[1] : (sum[0] + sum[1]) + (sum[LAST - 1] + sum[LAST]);
}

HK_ALWAYS_INLINE REAL TYPED(dot)(hk_real left_type, const char *left, hk_real right_type,
                                 const char *right, int32_t width) {
  VECTOR sum = {0};
  for (int32_t column = 0; column < width; column += LANES) {
    const char *a = left + column * hk_real_bytes(left_type);
    const char *b = right + column * hk_real_bytes(right_type);
    const int count = (int)hk_min(width - column, LANES);
    sum = count == LANES ? TYPED(hk_vfma)(TYPED(hk_vload)(left_type, a, LANES),
                                          TYPED(hk_vload)(right_type, b, LANES), sum)
                         : TYPED(hk_vfma)(TYPED(hk_vload)(left_type, a, count),
                                          TYPED(hk_vload)(right_type, b, count), sum);
  }
  return TYPED(add_lanes)(sum);
}

HK_ALWAYS_INLINE void TYPED(dots_of)(hk_real type, const hk_matrix *own, const hk_matrix *gathered,
                                     int32_t width, const batch *slots, group heads,
                                     VECTOR *restrict dots) {
  const int64_t head_bytes = width * hk_real_bytes(type), offset = heads.first_head * head_bytes;
  for (int i = 0; i < slots->count; i++) {
    dots[i] = ALL(0);
    if (width == 0) continue;
    const char *left = hk_row(own, slots->row) + offset;
    const char *right = hk_row(gathered, slots->ids[i]) + offset;
    for (int head = 0; head < heads.num_heads; head++, left += head_bytes, right += head_bytes) {
      dots[i][head] = TYPED(dot)(type, left, type, right, width);
    }
  }
}

// The dot products of the batch's own row with each that it gathers.
static void TYPED(dots)(const hk_matrix *own, const hk_matrix *gathered, int32_t width,
                        const batch *slots, group heads, VECTOR *dots) {
  if (own->type >= HK_F32) {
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
    VECTOR sum[CELLS];
    int64_t at[CELLS];
    int lane[CELLS], count[CELLS];
    HK_UNROLLED(c, CELLS, {
      lane[c % CELLS] = head;
      at[c % CELLS] = (int64_t)(heads.first_head + head) * width + column;
      count[c % CELLS] = is_full ? LANES : (int)hk_min(width - column, LANES);
      sum[c % CELLS] = ALL(0);
      const bool ends_head = column + LANES >= width;
      is_done = ends_head && head + 1 == heads.num_heads;
      if (!is_done) {
        head += ends_head;
        column = ends_head ? 0 : column + LANES;
      }
    })
    for (int i = 0; i < slots->count; i++) {
      const char *row = hk_row(gathered, slots->ids[i]);
      HK_UNROLLED(c, CELLS, {
        const char *from = row + at[c % CELLS] * hk_real_bytes(type);
        const VECTOR values = TYPED(hk_vload)(type, from, is_full ? LANES : count[c % CELLS]);
        sum[c % CELLS] =
            TYPED(hk_vfma)(values, ALL(weights->of[i][lane[c % CELLS]]), sum[c % CELLS]);
      })
    }
    // Adding a batch's sum at once keeps the rounding errors of a long run small.
    HK_UNROLLED(c, CELLS, {
      const VECTOR before = TYPED(get)(sums + at[c % CELLS], count[c % CELLS]);
      sum[c % CELLS] = TYPED(hk_vfma)(before, ALL(decay[lane[c % CELLS]]), sum[c % CELLS]);
    })
    HK_UNROLLED(c, CELLS, TYPED(put)(sums + at[c % CELLS], count[c % CELLS], sum[c % CELLS]))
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
