// The part of fold.c that depends on the accumulators' type. It is included once for each, with
// `real`, `vector`, `label`, `labels_vector`, TYPED, REAL_TYPE and WITH_HALVES defined, and
// undefines them.

#define LANES ((int)(HK_VECTOR_BYTES / sizeof(real)))

// Up to SUM_VECTORS vectors of adjacent output columns, and where a general message finds them.
typedef struct TYPED(block) {
  int32_t column, width;
  const real *scales;
  struct TYPED(operand) {
    int32_t columns[GENERAL_VECTORS * LANES];
    bool adjacent[GENERAL_VECTORS], same[GENERAL_VECTORS];
  } x, w;
} TYPED(block);

HK_ALWAYS_INLINE vector TYPED(splat)(real value) { return value - (vector){0}; }

HK_ALWAYS_INLINE real TYPED(load_one)(hk_real type, const char *row, int64_t column) {
  return WITH_HALVES ? hk_load_float(type, row, column) : ((const real *)row)[column];
}

HK_ALWAYS_INLINE vector TYPED(final_value)(hk_reduce reduce, vector value, int64_t degree) {
  if (reduce == HK_MEAN) return value / (real)degree;
  return reduce == HK_MIN ? -value : value;
}

static void TYPED(merge_columns)(bool extremum, const hk_partial *earlier, int64_t column,
                                 const real *restrict values, const int64_t *restrict slots,
                                 int64_t count) {
  real *restrict kept = (real *)earlier->values + column;
  if (!extremum) {
    for (int64_t i = 0; i < count; i++) kept[i] += values[i];
    return;
  }
  int64_t *restrict winners = earlier->slots + column;
  for (int64_t i = 0; i < count; i++) {
    const bool wins = HK_BEATS(values[i], kept[i]);
    kept[i] = wins ? values[i] : kept[i];
    winners[i] = wins ? slots[i] : winners[i];
  }
}

static void TYPED(merge)(const hk_spmm_job *job, const hk_partial *earlier,
                         const hk_partial *later) {
  TYPED(merge_columns)(hk_is_extremum(job->reduce), earlier, 0, later->values, later->slots,
                       job->out.width);
}

static void TYPED(finish)(const hk_spmm_job *job, const hk_partial *partial, int64_t row,
                          int64_t degree) {
  const hk_matrix *out = &job->out;
  for (int64_t column = 0; column < out->width; column += LANES) {
    const int count = (int)hk_min(LANES, out->width - column);
    const vector value = TYPED(hk_vload)(REAL_TYPE, (const real *)partial->values + column, count);
    char *to = hk_row(out, row) + column * hk_real_bytes(out->type);
    TYPED(hk_vstore)(out->type, to, TYPED(final_value)(job->reduce, value, degree), count);
  }
  if (!wants_args(job)) return;
  for (int64_t column = 0; column < out->width; column++) {
    hk_set_winner(job, row, column, partial->slots[column]);
  }
}

static void TYPED(add_piece)(const staged_batch *staged, const TYPED(block) * block,
                             const real *values, const label *labels) {
  const hk_batch *batch = staged->batch;
  const hk_partial *partial = batch->partial;
  const bool extremum = hk_is_extremum(staged->job->reduce);
  int64_t slots[SUM_VECTORS * LANES];
  for (int i = 0; extremum && i < block->width; i++) slots[i] = batch->first_slot + labels[i];
  if (batch->continues) {
    TYPED(merge_columns)(extremum, partial, block->column, values, slots, block->width);
    return;
  }
  memcpy((real *)partial->values + block->column, values, block->width * sizeof(real));
  if (extremum) memcpy(partial->slots + block->column, slots, block->width * sizeof(int64_t));
}

static void TYPED(store_args)(const staged_batch *staged, const TYPED(block) * block, int32_t r,
                              const label *restrict labels) {
  const hk_spmm_job *job = staged->job;
  const int64_t row = row_of(staged->batch, r);
  const hk_arg_matrix args = job->arg_u;
  const int32_t column = block->column;
  const int32_t width = block->width;
  if (staged->labels_are_sources) {
    char *restrict to = args.data + row * args.row_bytes;
    if (args.wide) {
      for (int i = 0; i < width; i++) ((int64_t *)to + column)[i] = labels[i];
    } else {
      for (int i = 0; i < width; i++) ((int32_t *)to + column)[i] = (int32_t)labels[i];
    }
    return;
  }
  const int64_t shift = slot_shift(staged->batch, r);
  for (int i = 0; i < width; i++) hk_set_winner(job, row, column + i, shift + labels[i]);
}

static void TYPED(store_empty)(const hk_spmm_job *job, const TYPED(block) * block, int64_t row) {
  const hk_matrix *out = &job->out;
  const int32_t end = block->column + block->width;
  for (int32_t column = block->column; column < end; column += LANES) {
    TYPED(hk_vstore)(out->type, hk_row(out, row) + column * hk_real_bytes(out->type),
                     TYPED(splat)(job->empty_value), (int)hk_min(LANES, end - column));
  }
  if (!wants_args(job)) return;
  for (int32_t column = block->column; column < end; column++) hk_set_winner(job, row, column, -1);
}

HK_ALWAYS_INLINE vector TYPED(load_operand)(const struct TYPED(operand) * operand, hk_real type,
                                            const char *row, int v, int count) {
  const int32_t *columns = &operand->columns[(ptrdiff_t)v * LANES];
  if (operand->adjacent[v])
    return TYPED(hk_vload)(type, row + columns[0] * hk_real_bytes(type), count);
  if (operand->same[v]) return TYPED(splat)(TYPED(load_one)(type, row, columns[0]));
  real values[LANES];
  for (int i = 0; i < LANES; i++) values[i] = TYPED(load_one)(type, row, columns[i]);
  return TYPED(hk_vload)(REAL_TYPE, values, LANES);
}

// One kernel's view of a block. The first four fields are constants where it is inlined, and the
// others are copies, which no store through a pointer can be thought to change. It is passed by
// value: with its address taken, a sanitizer hides the constants and the build takes many minutes.
typedef struct TYPED(kernel) {
  hk_form form;
  hk_real type;
  bool extremum;
  int num_vectors;
  const staged_batch *staged;
  const TYPED(block) * block;
  const real *scales;
  hk_real w_type;
  hk_binary op;
  real sign;
  int last_count;                 // the columns of the last vector
  int64_t first_byte, last_byte;  // of the block within a gathered row
  bool straddles;                 // whether the block may start in the middle of a line
} TYPED(kernel);

// A message as the product of two factors, which a sum fuses into its addition.
typedef struct TYPED(factors) {
  vector left, right;
} TYPED(factors);

// Vector v of the message of slot i.
HK_ALWAYS_INLINE TYPED(factors) TYPED(message)(const TYPED(kernel) k, int64_t i, int v) {
  const char *row = k.staged->rows[i];
  const bool is_last = v == k.num_vectors - 1;
  if (k.form != HK_FORM_GENERAL) {
    const char *from = row + k.first_byte + (int64_t)v * LANES * hk_real_bytes(k.type);
    const bool is_whole = !is_last || k.form == HK_FORM_HEADS;
    const vector x = is_whole ? TYPED(hk_vload)(k.type, from, LANES)
                              : TYPED(hk_vload)(k.type, from, k.last_count);
    if (k.form == HK_FORM_GATHER) return (TYPED(factors)){x, TYPED(splat)(k.scales[i])};
    const real scale = TYPED(load_one)(k.w_type, k.staged->w_rows[i], k.block->w.columns[v]);
    return (TYPED(factors)){x, TYPED(splat)(scale)};
  }
  const int count = is_last ? k.last_count : LANES;
  const vector x = TYPED(load_operand)(&k.block->x, k.type, row, v, count);
  const vector w = TYPED(load_operand)(&k.block->w, k.w_type, k.staged->w_rows[i], v, count);
  const vector sign = TYPED(splat)(k.sign);
  if (k.op == HK_MUL) return (TYPED(factors)){x, w * sign};
  return (TYPED(factors)){k.op == HK_ADD ? x + w : k.op == HK_SUB ? x - w : x / w, sign};
}

// Adds the message of slot i to the accumulators, and prefetches the row of a later slot.
HK_ALWAYS_INLINE void TYPED(add_slot)(const TYPED(kernel) k, int64_t i, vector *values,
                                      labels_vector *labels) {
  const int num_lines =
      (int)hk_ceil_div((int64_t)k.num_vectors * LANES * hk_real_bytes(k.type), LINE_BYTES);
  const char *coming = k.staged->rows[i + PREFETCH_LINES / (num_lines + 1)];
  HK_UNROLLED(line, num_lines,
              __builtin_prefetch(coming + k.first_byte + (ptrdiff_t)line * LINE_BYTES))
  if (k.straddles) __builtin_prefetch(coming + k.last_byte);
  // Wide rows leave too little time to walk the page tables, so one line starts that early.
  if (num_lines >= 4) __builtin_prefetch(k.staged->rows[i + PAGE_SLOTS_AHEAD] + k.first_byte, 0, 2);
  HK_UNROLLED(v, k.num_vectors, {
    const TYPED(factors) message = TYPED(message)(k, i, v);
    if (k.extremum) {
      TYPED(hk_vkeep)(&values[v], &labels[v], message.left * message.right,
                      (labels_vector){0} + k.staged->labels[i]);
    } else {
      values[v] = TYPED(hk_vfma)(message.left, message.right, values[v]);
    }
  })
}

// Reduces the slots [begin, end), of which there is at least one.
HK_ALWAYS_INLINE void TYPED(fold_row)(const TYPED(kernel) k, int64_t begin, int64_t end,
                                      vector *values, labels_vector *labels) {
  const int n = k.num_vectors;
  const uintptr_t next_ids = k.staged->next_ids;
  // The first slot is the winner until another beats it, which covers a row of -inf.
  HK_UNROLLED(v, n, values[v] = TYPED(splat)(k.extremum ? -INFINITY : 0))
  HK_UNROLLED(v, k.extremum ? n : 0, labels[v] = (labels_vector){0} + k.staged->labels[begin])
  int64_t i = begin;
  if (k.form == HK_FORM_GATHER && !k.extremum && n * CHAINS <= SUM_VECTORS &&
      end - begin >= MIN_CHAINED_SLOTS) {
    HK_UNROLLED(v, n * CHAINS, values[v] = TYPED(splat)(0))
    for (; i + CHAINS <= end; i += CHAINS) {
      prefetch_ids(next_ids, i);
      HK_UNROLLED(chain, CHAINS,
                  TYPED(add_slot)(k, i + chain, values + (ptrdiff_t)chain * n, labels))
    }
    HK_UNROLLED(v, n * (CHAINS - 1), values[v % n] += values[n + v])
  }
  for (; i < end; i++) {
    prefetch_ids(next_ids, i);
    TYPED(add_slot)(k, i, values, labels);
  }
}

// Reduces one block of columns over the whole batch. The first four arguments are constants.
HK_ALWAYS_INLINE void TYPED(fold_block)(hk_form form, hk_real type, bool extremum, int num_vectors,
                                        const staged_batch *staged, const TYPED(block) * block) {
  const hk_spmm_job *job = staged->job;
  const hk_batch *batch = staged->batch;
  const int64_t element_bytes = hk_real_bytes(type);
  const int64_t first_byte =
      (form == HK_FORM_GENERAL ? block->x.columns[0] : block->column) * element_bytes;
  const hk_matrix *table = hk_gathered(job);
  const uintptr_t starts = ((uintptr_t)table->data + first_byte) | table->row_bytes;
  const TYPED(kernel) k = {form,
                           type,
                           extremum,
                           num_vectors,
                           staged,
                           block,
                           block->scales,
                           job->w.type,
                           job->op,
                           hk_message_sign(job),
                           block->width - (num_vectors - 1) * LANES,
                           first_byte,
                           first_byte + block->width * element_bytes - 1,
                           starts % LINE_BYTES != 0};
  const hk_reduce reduce = job->reduce;
  const bool is_piece = batch->partial != NULL;
  const bool with_args = extremum && wants_args(job);
  const int64_t pitch = job->out.row_bytes;
  char *const out = job->out.data + block->column * element_bytes;
  const int32_t num_rows = batch->num_rows;
  int64_t begin = 0;
  for (int32_t r = 0; r < num_rows; begin = batch->ends[r++]) {
    const int64_t end = batch->ends[r];
    if (begin == end) {
      TYPED(store_empty)(job, block, row_of(batch, r));
      continue;
    }
    // Blocks of a wide output are strided, which the hardware's prefetchers follow badly.
    const int64_t coming =
        row_of(batch, (int32_t)hk_min(r + OUTPUT_ROWS_AHEAD, num_rows - 1)) * pitch;
    HK_UNROLLED(line, num_vectors * LANES * element_bytes / LINE_BYTES,
                __builtin_prefetch(out + coming + (ptrdiff_t)line * LINE_BYTES, 1))
    vector values[SUM_VECTORS];
    labels_vector labels[SUM_VECTORS];
    TYPED(fold_row)(k, begin, end, values, labels);
    // Functions get copies, so that the accumulators themselves never need an address.
    labels_vector kept_labels[SUM_VECTORS];
    HK_UNROLLED(v, extremum ? num_vectors : 0, kept_labels[v] = labels[v])
    if (is_piece) {
      vector kept_values[SUM_VECTORS];
      HK_UNROLLED(v, num_vectors, kept_values[v] = values[v])
      TYPED(add_piece)(staged, block, (const real *)kept_values,
                       extremum ? (const label *)kept_labels : NULL);
      continue;
    }
    char *const to = out + row_of(batch, r) * pitch;
    HK_UNROLLED(v, num_vectors,
                TYPED(hk_vstore)(type, to + (int64_t)v * LANES * element_bytes,
                                 TYPED(final_value)(reduce, values[v], end - begin),
                                 v < num_vectors - 1 ? LANES : k.last_count))
    if (with_args) TYPED(store_args)(staged, block, r, (const label *)kept_labels);
  }
}

// Each specialisation is a function of its own: inlined together, they defeat the register
// allocator. A table holds one kind's, by their number of vectors; the kernel for one is never
// missing.
typedef void TYPED(block_fn)(const staged_batch *staged, const TYPED(block) * block);
typedef TYPED(block_fn) *const TYPED(block_table)[SUM_VECTORS + 1];

// clang-format off
#define KERNEL(name, count, ...)                                                            \
  static void TYPED(name##_##count)(const staged_batch *staged, const TYPED(block) *block) { \
    TYPED(fold_block)(__VA_ARGS__, count, staged, block);                                   \
  }
#define ENTRY(name, count) [count] = TYPED(name##_##count)
#define TABLE_TO_4(name, ...)                                                            \
  KERNEL(name, 1, __VA_ARGS__) KERNEL(name, 2, __VA_ARGS__) KERNEL(name, 4, __VA_ARGS__) \
  static TYPED(block_table) TYPED(name) = {ENTRY(name, 1), ENTRY(name, 2), ENTRY(name, 4)};
#define TABLE_TO_8(name, ...)                                                            \
  KERNEL(name, 1, __VA_ARGS__) KERNEL(name, 2, __VA_ARGS__) KERNEL(name, 4, __VA_ARGS__) \
  KERNEL(name, 8, __VA_ARGS__)                                                           \
  static TYPED(block_table) TYPED(name) = {ENTRY(name, 1), ENTRY(name, 2), ENTRY(name, 4), ENTRY(name, 8)};
#define FULL_TABLE(name, ...)                                                            \
  KERNEL(name, 1, __VA_ARGS__) KERNEL(name, 2, __VA_ARGS__) KERNEL(name, 3, __VA_ARGS__) \
  KERNEL(name, 4, __VA_ARGS__) KERNEL(name, 6, __VA_ARGS__) KERNEL(name, 8, __VA_ARGS__) \
  static TYPED(block_table) TYPED(name) = {ENTRY(name, 1), ENTRY(name, 2), ENTRY(name, 3), \
                                           ENTRY(name, 4), ENTRY(name, 6), ENTRY(name, 8)};
#if HK_VECTOR_BYTES == 64  // an extremum needs a second register for each vector's labels
#define EXTREMUM_TABLE TABLE_TO_8
#else
#define EXTREMUM_TABLE TABLE_TO_4
#endif
#define HOT_TABLES(name, type, SUM_TABLE)                      \
  SUM_TABLE(name##_sum, HK_FORM_GATHER, type, false)           \
  EXTREMUM_TABLE(name##_extremum, HK_FORM_GATHER, type, true)  \
  TABLE_TO_8(name##_heads, HK_FORM_HEADS, type, false)
#define HOT_ENTRY(name, type) [type] = {TYPED(name##_sum), TYPED(name##_extremum), TYPED(name##_heads)}

TABLE_TO_4(general_sum, HK_FORM_GENERAL, WITH_HALVES ? staged->job->x.type : REAL_TYPE, false)
TABLE_TO_4(general_extremum, HK_FORM_GENERAL, WITH_HALVES ? staged->job->x.type : REAL_TYPE, true)
HOT_TABLES(native, REAL_TYPE, FULL_TABLE)
#if WITH_HALVES
HOT_TABLES(f16, HK_F16, TABLE_TO_8)
HOT_TABLES(bf16, HK_BF16, TABLE_TO_8)
#endif
// clang-format on

static TYPED(block_fn) *const *TYPED(kernels_for)(const hk_spmm_job *job, hk_form form) {
  static const struct {
    TYPED(block_fn) *const *sum, *const *extremum, *const *heads;
  } hot[] = {
      HOT_ENTRY(native, REAL_TYPE),
#if WITH_HALVES
      HOT_ENTRY(f16, HK_F16),
      HOT_ENTRY(bf16, HK_BF16),
#endif
  };
  const bool extremum = hk_is_extremum(job->reduce);
  if (form == HK_FORM_GENERAL) return extremum ? TYPED(general_extremum) : TYPED(general_sum);
  if (form == HK_FORM_HEADS) return hot[job->out.type].heads;
  return extremum ? hot[job->out.type].extremum : hot[job->out.type].sum;
}

static void TYPED(classify)(struct TYPED(operand) * operand, int32_t width) {
  for (int v = 0; v * LANES < width; v++) {
    const int32_t *columns = &operand->columns[(ptrdiff_t)v * LANES];
    operand->adjacent[v] = operand->same[v] = true;
    for (int i = 1; i < LANES && v * LANES + i < width; i++) {
      operand->adjacent[v] &= columns[i] == columns[0] + i;
      operand->same[v] &= columns[i] == columns[0];
    }
  }
}

static void TYPED(locate_operands)(const hk_spmm_job *job, TYPED(block) * block) {
  for (int i = 0; i < hk_round_up(block->width, LANES); i++) {
    const int32_t column = block->column + (int32_t)hk_min(i, block->width - 1);
    const hk_columns columns = hk_broadcast_columns(&job->broadcast, column);
    block->x.columns[i] = columns.left;
    block->w.columns[i] = columns.right;
  }
  TYPED(classify)(&block->x, block->width);
  TYPED(classify)(&block->w, block->width);
}

// A gather's factor for each slot: its weight or 1, negated under min.
static const real *TYPED(stage_scales)(staged_batch *staged) {
  const hk_spmm_job *job = staged->job;
  const int32_t count = staged->num_slots;
  const real sign = hk_message_sign(job);
  real *restrict scales = staged->TYPED(scales);
  if (job->op != HK_MUL) {
    for (int32_t i = 0; i < count; i++) scales[i] = sign;
  } else if (count > 0 && has_plain_scales(job, HK_FORM_GATHER)) {
    for (int32_t s = 0; s < num_spans(staged->batch); s++) {
      const span slots = span_of(staged->batch, s);
      const real *weights = (const real *)hk_row(&job->w, slots.first_slot);
      if (sign > 0 && !staged->batch->runs) return weights;
      for (int32_t i = 0; i < slots.count; i++) scales[slots.at + i] = sign * weights[i];
    }
  } else {
    const hk_real type = job->w.type;
    for (int32_t i = 0; i < count; i++)
      scales[i] = sign * TYPED(load_one)(type, staged->w_rows[i], 0);
  }
  return scales;
}

static bool TYPED(fold)(const hk_faults *faults, const hk_spmm_job *job, hk_form form,
                        const hk_batch *batch) {
  staged_batch staged;
  TYPED(block) block;
  if (!stage(faults, job, form, batch, &staged)) return false;
  block.scales = form == HK_FORM_GATHER ? TYPED(stage_scales)(&staged) : NULL;
  TYPED(block_fn) *const *kernels = TYPED(kernels_for)(job, form);
  for (block.column = 0; block.column < job->out.width; block.column += block.width) {
    const int64_t rest = job->out.width - block.column;
    int num_vectors = (int)hk_min(hk_ceil_div(rest, LANES), SUM_VECTORS);
    while (!kernels[num_vectors]) num_vectors--;
    block.width = (int32_t)hk_min(rest, (int64_t)num_vectors * LANES);
    if (form == HK_FORM_GENERAL) TYPED(locate_operands)(job, &block);
    for (int v = 0; form == HK_FORM_HEADS && v < num_vectors; v++) {
      block.w.columns[v] = (block.column + v * LANES) / hk_head_width(job);
    }
    kernels[num_vectors](&staged, &block);
  }
  return true;
}

#undef LANES
#undef real
#undef vector
#undef label
#undef labels_vector
#undef TYPED
#undef REAL_TYPE
#undef WITH_HALVES
