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

// Where one head starts in each operand of a dot product. `later` is what `right` will be for a
// later slot.
typedef struct TYPED(operands) {
  hk_real left_type, right_type;
  const char *left, *right, *later;
} TYPED(operands);

// The dot products of `num_heads` heads, a constant power of two, by one tree of additions. Lane i
// gets that of head i % num_heads.
HK_ALWAYS_INLINE VECTOR TYPED(dot_heads)(TYPED(operands) of, int num_heads, int64_t width) {
  VECTOR terms[8];
  HK_UNROLLED(h, 8, terms[h] = ALL(0))
#define ADD_COLUMNS(count)                                                                    \
  HK_UNROLLED(h, num_heads, {                                                                 \
    const int64_t left_at = (h * width + column) * hk_real_bytes(of.left_type);               \
    const int64_t right_at = (h * width + column) * hk_real_bytes(of.right_type);             \
    prefetch_columns(of.later + right_at);                                                    \
    terms[h] =                                                                                \
        TYPED(hk_vfma)(TYPED(hk_vload)(of.left_type, of.left + left_at, count),               \
                       TYPED(hk_vload)(of.right_type, of.right + right_at, count), terms[h]); \
  })
  int64_t column = 0;
  for (; column + LANES <= width; column += LANES) {
    ADD_COLUMNS(LANES)
  }
  if (column < width) {
    ADD_COLUMNS((int)(width - column))
  }
#undef ADD_COLUMNS
  HK_UNROLLED(h, num_heads / 2, terms[h] = TYPED(fold)(terms[2 * h % 8], terms[(2 * h + 1) % 8], 1))
  HK_UNROLLED(h, num_heads / 4, terms[h] = TYPED(fold)(terms[2 * h % 8], terms[(2 * h + 1) % 8], 2))
  if (num_heads == 8) terms[0] = TYPED(fold)(terms[0], terms[1], 4);
  return TYPED(add_lanes)(terms[0], num_heads);
}

// `at_once` is a constant that divides the group's heads.
HK_ALWAYS_INLINE void TYPED(dots_by)(hk_real type, int at_once, const hk_matrix *own,
                                     const hk_matrix *gathered, int32_t width, const batch *slots,
                                     group heads, VECTOR *restrict dots) {
  MASK lanes = {0};
  for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane;
  const hk_matrix rows = *gathered;  // a copy, which the stores cannot touch
  const batch listed = *slots;
  for (int head = 0; head < heads.num_heads; head += at_once) {
    const int64_t at = (int64_t)(heads.first_head + head) * width * hk_real_bytes(type);
    const char *left = hk_row(own, slots->row) + at;
    const MASK is_new = (MASK)(lanes >= head);
    for (int i = 0; i < listed.count; i++) {
      const TYPED(operands) of = {type, type, left, hk_row(&rows, listed.ids[i]) + at,
                                  hk_row(&rows, listed.ids[i + AHEAD]) + at};
      const VECTOR found = TYPED(dot_heads)(of, at_once, width);
      dots[i] = head == 0 ? found : TYPED(select)(is_new, found, dots[i]);
    }
  }
}

// Heads of 16 values have so few loads that the loop over their columns would cost as much.
HK_ALWAYS_INLINE void TYPED(dots_of)(hk_real type, const hk_matrix *own, const hk_matrix *gathered,
                                     int32_t width, const batch *slots, group heads, VECTOR *dots) {
  if (LANES >= 8 && type >= HK_F32 && heads.num_heads % 8 == 0 && width == 16) {
    TYPED(dots_by)(type, 8, own, gathered, 16, slots, heads, dots);
  } else if (LANES >= 4 && heads.num_heads % 4 == 0) {
    TYPED(dots_by)(type, 4, own, gathered, width, slots, heads, dots);
  } else {
    TYPED(dots_by)(type, 1, own, gathered, width, slots, heads, dots);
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
