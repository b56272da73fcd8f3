// The part of rows.c that depends on the type of the arithmetic. It takes, and then undefines, what
// kernels/vectors/exp.inc does, and:
//   REAL_TYPE  the hk_real of REAL
//   LOG        its logarithm
#include "kernels/vectors/exp.inc"

#include "kernels/attention/vectors.inc"

// Forward, the sums are of exp(score - peak): `total` over all slots, and `extra` and `second` over
// those on the sloped side of GAT's ReLU. Backward the peak is 0, and `extra` becomes the scalar.
typedef struct TYPED(record) {
  REAL *peak, *total, *extra, *first, *second;
} TYPED(record);

// What each slot adds to the two vectors, and what the sums so far are multiplied by.
typedef struct TYPED(weights) {
  TYPED(table) first, second;
  VECTOR decay;
} TYPED(weights);

static TYPED(record) TYPED(record_at)(const hk_attention_pass *pass, char *memory) {
  REAL *values = (REAL *)memory;
  const int64_t num_heads = pass->num_heads;
  REAL *first = values + HK_RECORD_SCALARS * num_heads;
  return (TYPED(record)){values, values + num_heads, values + 2 * num_heads, first,
                         first + num_heads * pass->first_width};
}

static group TYPED(group_at)(const hk_attention_pass *pass, int32_t first_head) {
  return (group){first_head, (int)hk_min(pass->num_heads - first_head, LANES)};
}

HK_ALWAYS_INLINE VECTOR TYPED(note)(const hk_attention_state *state, int64_t destination, int note,
                                    group heads) {
  const REAL *notes = (const REAL *)hk_row(&state->notes, destination);
  return TYPED(get)(notes + (int64_t)note * state->pass->num_heads + heads.first_head,
                    heads.num_heads);
}

HK_ALWAYS_INLINE void TYPED(prefetch_note)(const hk_attention_state *state, int64_t destination,
                                           group heads) {
  for (int64_t note = HK_NOTE_LOG_SUM; note <= HK_NOTE_PRODUCT; note++) {
    __builtin_prefetch(
        value_at(&state->notes, destination, note * state->pass->num_heads + heads.first_head));
  }
}

// What dropout multiplies each weight by.
static void TYPED(draw_factors)(const hk_attention_state *state, const batch *slots, group heads,
                                TYPED(table) * factors) {
  if (!state->pass->dropout.is_on) {
    for (int i = 0; i < slots->count; i++) factors->of[i] = ALL(1);
    return;
  }
  uint32_t kept[BATCH_SLOTS];
  draw_kept_heads(state, slots, heads, kept);
  BITS bits = {0};
  for (int lane = 0; lane < LANES; lane++) bits[lane] = 1U << lane;
  for (int i = 0; i < slots->count; i++) {
    const MASK is_kept = (MASK)((bits & kept[i]) != 0);
    factors->of[i] = TYPED(select)(is_kept, ALL(state->pass->dropout.scale), ALL(0));
  }
}

// Gives the scores, and for GAT a 1 wherever the slope applied.
static void TYPED(score)(const hk_attention_state *state, const batch *slots, group heads,
                         TYPED(table) * scores, TYPED(table) * sloped) {
  const hk_attention_pass *pass = state->pass;
  const VECTOR factor = ALL(pass->factor);
  if (!hk_is_gat(pass->kind)) {
    TYPED(dots)(&pass->own_keys, &pass->keys, pass->key_width, slots, heads, scores->of);
    for (int i = 0; i < slots->count; i++) {
      scores->of[i] *= factor;
      sloped->of[i] = ALL(0);
    }
    return;
  }
  const hk_matrix *gathered = pass->kind == HK_GAT_FORWARD ? &pass->keys : &state->notes;
  const VECTOR own = TYPED(read)(&pass->own_keys, slots->row, heads.first_head, heads.num_heads);
  for (int i = 0; i < slots->count; i++) {
    const int64_t id = slots->ids[i];
    __builtin_prefetch(value_at(gathered, slots->ids[i + AHEAD], heads.first_head));
    const VECTOR sum = own + TYPED(read)(gathered, id, heads.first_head, heads.num_heads);
    const MASK is_positive = (MASK)(sum > 0);
    scores->of[i] = TYPED(select)(is_positive, sum, sum * factor);
    sloped->of[i] = TYPED(select)(is_positive, ALL(0), ALL(1));
  }
}

// This may drop a NaN, which then spoils the sums anyway.
HK_ALWAYS_INLINE VECTOR TYPED(raise)(VECTOR peak, VECTOR score) {
  return TYPED(select)((MASK)(score > peak), score, peak);
}

// The three that follow turn what `score` left in the weights into the weights themselves.
static void TYPED(weigh_forward)(int count, group heads, const TYPED(table) * factors,
                                 const TYPED(record) * sums, TYPED(weights) * weights) {
  const int32_t at = heads.first_head;
  const VECTOR old_peak = TYPED(get)(sums->peak + at, heads.num_heads);
  VECTOR peak = old_peak;
  for (int i = 0; i < count; i++) peak = TYPED(raise)(peak, weights->first.of[i]);
  weights->decay = TYPED(exp)(old_peak - peak);
  VECTOR total = TYPED(get)(sums->total + at, heads.num_heads) * weights->decay;
  VECTOR extra = TYPED(get)(sums->extra + at, heads.num_heads) * weights->decay;
  for (int i = 0; i < count; i++) {
    const VECTOR weight = TYPED(exp)(weights->first.of[i] - peak);
    const VECTOR sloped = weight * weights->second.of[i];
    total += weight;
    extra += sloped;
    weights->first.of[i] = weight * factors->of[i];
    weights->second.of[i] = sloped * factors->of[i];
  }
  TYPED(put)(sums->peak + at, heads.num_heads, peak);
  TYPED(put)(sums->total + at, heads.num_heads, total);
  TYPED(put)(sums->extra + at, heads.num_heads, extra);
}

static void TYPED(weigh_gat_backward)(const hk_attention_state *state, const batch *slots,
                                      group heads, const TYPED(table) * factors,
                                      const TYPED(record) * sums, TYPED(weights) * weights) {
  const VECTOR slope = ALL(state->pass->factor);
  VECTOR extra = TYPED(get)(sums->extra + heads.first_head, heads.num_heads);
  for (int i = 0; i < slots->count; i++) {
    const int64_t id = slots->ids[i];
    TYPED(prefetch_note)(state, slots->ids[i + AHEAD], heads);
    const VECTOR weight =
        TYPED(exp)(weights->first.of[i] - TYPED(note)(state, id, HK_NOTE_LOG_SUM, heads));
    const VECTOR sloped = TYPED(select)((MASK)(weights->second.of[i] > 0), weight * slope, weight);
    extra -= sloped * TYPED(note)(state, id, HK_NOTE_PRODUCT, heads);
    weights->first.of[i] = weight * factors->of[i];
    weights->second.of[i] = sloped * factors->of[i];
  }
  TYPED(put)(sums->extra + heads.first_head, heads.num_heads, extra);
}

static void TYPED(weigh_dot_backward)(const hk_attention_state *state, const batch *slots,
                                      group heads, const TYPED(table) * factors,
                                      TYPED(weights) * weights) {
  const hk_attention_pass *pass = state->pass;
  VECTOR *products = weights->second.of;
  TYPED(dots)(&pass->own_values, &pass->values, pass->value_width, slots, heads, products);
  for (int i = 0; i < slots->count; i++) {
    if (pass->kind == HK_DOT_BY_SOURCE) TYPED(prefetch_note)(state, slots->ids[i + AHEAD], heads);
    const int64_t destination = pass->kind == HK_DOT_BY_SOURCE ? slots->ids[i] : slots->row;
    const VECTOR exponent =
        weights->first.of[i] - TYPED(note)(state, destination, HK_NOTE_LOG_SUM, heads);
    // Another device's log-sum can be below a large score by its rounding.
    const VECTOR weight = TYPED(exp)(TYPED(select)((MASK)(exponent > 0), ALL(0), exponent));
    const VECTOR excess =
        products[i] * factors->of[i] - TYPED(note)(state, destination, HK_NOTE_PRODUCT, heads);
    weights->first.of[i] = weight * factors->of[i];
    weights->second.of[i] = weight * excess * ALL(pass->factor);
  }
}

static void TYPED(add_batch)(const hk_attention_state *state, const batch *slots, group heads,
                             const TYPED(record) * sums) {
  const hk_attention_pass *pass = state->pass;
  TYPED(table) factors;
  TYPED(weights) weights;
  weights.decay = ALL(1);
  TYPED(score)(state, slots, heads, &weights.first, &weights.second);
  TYPED(draw_factors)(state, slots, heads, &factors);
  if (hk_is_forward(pass->kind)) {
    TYPED(weigh_forward)(slots->count, heads, &factors, sums, &weights);
  } else if (hk_is_gat(pass->kind)) {
    TYPED(weigh_gat_backward)(state, slots, heads, &factors, sums, &weights);
  } else {
    TYPED(weigh_dot_backward)(state, slots, heads, &factors, &weights);
  }
  const hk_matrix *second = hk_is_gat(pass->kind) ? &pass->values : &pass->keys;
  TYPED(add_weighted)(&pass->values, pass->first_width, slots, heads, &weights.first, weights.decay,
                      sums->first);
  TYPED(add_weighted)(second, hk_second_sum_width(pass), slots, heads, &weights.second,
                      weights.decay, sums->second);
}

static void TYPED(sum_run)(const hk_attention_state *state, const batch *run,
                           const TYPED(record) * sums) {
  const hk_attention_pass *pass = state->pass;
  memset(sums->peak, 0, hk_record_values(pass) * sizeof(REAL));
  // A finite peak keeps slots that are all -inf from giving a NaN before the whole row is known.
  for (int32_t head = 0; hk_is_forward(pass->kind) && head < pass->num_heads; head++) {
    sums->peak[head] = -LIMIT(MAX);
  }
  for (int done = 0; done < run->count; done += BATCH_SLOTS) {
    const batch slots = {run->row, (int)hk_min(run->count - done, BATCH_SLOTS), run->ids + done,
                         run->edges + done};
    for (int32_t head = 0; head < pass->num_heads; head += LANES) {
      TYPED(add_batch)(state, &slots, TYPED(group_at)(pass, head), sums);
    }
  }
  if (pass->kind != HK_GAT_BY_SOURCE || run->count == 0) return;
  for (int32_t head = 0; head < pass->num_heads; head++) {
    const int64_t at = (int64_t)head * pass->value_width;
    const char *x = value_at(&pass->own_values, run->row, at),
               *sum = (const char *)(sums->second + at);
    const TYPED(operands) of = {pass->own_values.type, REAL_TYPE, x, sum, sum};
    sums->extra[head] += TYPED(dot_heads)(of, 1, pass->value_width)[0];
  }
}

static void TYPED(write_row)(const hk_matrix *matrix, int64_t row, const REAL *values) {
  for (int64_t column = 0; column < matrix->width; column += LANES) {
    const int count = (int)hk_min(matrix->width - column, LANES);
    TYPED(write)(matrix, row, column, count, TYPED(get)(values + column, count));
  }
}

// Turns a row's sums into its results, in place.
static void TYPED(normalise)(const hk_attention_pass *pass, bool is_empty,
                             const TYPED(record) * sums) {
  const REAL bend = (REAL)(pass->factor - 1);
  for (int32_t head = 0; head < pass->num_heads; head++) {
    const REAL inverse = is_empty ? 0 : 1 / sums->total[head];
    const REAL share = sums->extra[head] * inverse;
    for (int32_t column = 0; column < pass->first_width; column += LANES) {
      const int64_t at = (int64_t)head * pass->first_width + column;
      const int count = (int)hk_min(pass->first_width - column, LANES);
      const VECTOR out = TYPED(get)(sums->first + at, count) * inverse;
      TYPED(put)(sums->first + at, count, out);
      if (pass->second_width == 0) continue;
      const VECTOR sloped = TYPED(get)(sums->second + at, count) * inverse;
      TYPED(put)(sums->second + at, count, (sloped - out * share) * bend);
    }
    sums->extra[head] = is_empty ? -INFINITY : sums->peak[head] + LOG(sums->total[head]);
  }
}

static void TYPED(finish)(const hk_attention_pass *pass, int64_t row, bool is_empty,
                          const TYPED(record) * sums) {
  if (hk_is_forward(pass->kind)) TYPED(normalise)(pass, is_empty, sums);
  TYPED(write_row)(&pass->first, row, sums->first);
  TYPED(write_row)(&pass->second, row, sums->second);
  TYPED(write_row)(&pass->scalars, row, sums->extra);
}

static void TYPED(walk_runs)(const hk_attention_state *state, hk_range runs, char *record) {
  const hk_attention_pass *pass = state->pass;
  queue queued;
  while (runs.begin < runs.end) {
    runs.begin = fill_queue(state, runs, &queued);
    for (int i = 0, begin = 0; i < queued.num_runs; begin = queued.ends[i++]) {
      const hk_run_of_slots run = queued.runs[i];
      const batch slots = {run.row, queued.ends[i] - begin, queued.ids + begin,
                           queued.edges + begin};
      const int64_t partial = hk_partial_index(&pass->work.runs, run);
      const TYPED(record) sums =
          TYPED(record_at)(pass, run.is_whole ? record : hk_row(&state->partials, partial));
      TYPED(sum_run)(state, &slots, &sums);
      if (run.is_whole) TYPED(finish)(pass, run.row, run.length == 0, &sums);
    }
  }
}

static void TYPED(blend)(REAL *restrict sums, const REAL *restrict more, int32_t head,
                         int32_t width, REAL decay, REAL weight) {
  for (int64_t i = (int64_t)head * width, end = i + width; i < end; i++) {
    sums[i] = sums[i] * decay + more[i] * weight;
  }
}

static void TYPED(merge)(const hk_attention_pass *pass, group heads, const TYPED(record) * sums,
                         const TYPED(record) * more) {
  const VECTOR old_peak = TYPED(get)(sums->peak + heads.first_head, heads.num_heads);
  const VECTOR more_peak = TYPED(get)(more->peak + heads.first_head, heads.num_heads);
  const VECTOR peak = TYPED(raise)(old_peak, more_peak);
  const VECTOR decay = TYPED(exp)(old_peak - peak), weight = TYPED(exp)(more_peak - peak);
  TYPED(put)(sums->peak + heads.first_head, heads.num_heads, peak);
  for (int i = 0; i < heads.num_heads; i++) {
    const int32_t head = heads.first_head + i;
    TYPED(blend)(sums->total, more->total, head, 1, decay[i], weight[i]);
    TYPED(blend)(sums->extra, more->extra, head, 1, decay[i], weight[i]);
    TYPED(blend)(sums->first, more->first, head, pass->first_width, decay[i], weight[i]);
    TYPED(blend)(sums->second, more->second, head, pass->second_width, decay[i], weight[i]);
  }
}

static void TYPED(join_long_rows)(void *data, hk_range stretches) {
  const hk_attention_state *state = data;
  const hk_attention_pass *pass = state->pass;
  for (int64_t stretch = stretches.begin; stretch < stretches.end; stretch++) {
    const hk_long_row row = hk_long_row_at(&pass->work.graph, &pass->work.runs, stretch);
    if (row.num_runs == 0) continue;
    const TYPED(record) sums =
        TYPED(record_at)(pass, hk_row(&state->partials, hk_partial_of(&row, 0)));
    for (int64_t run = 1; run < row.num_runs; run++) {
      const TYPED(record) more =
          TYPED(record_at)(pass, hk_row(&state->partials, hk_partial_of(&row, run)));
      for (int32_t head = 0; head < pass->num_heads; head += LANES) {
        TYPED(merge)(pass, TYPED(group_at)(pass, head), &sums, &more);
      }
    }
    TYPED(finish)(pass, row.row, false, &sums);
  }
}

static void TYPED(take_notes)(void *data, hk_range destinations) {
  const hk_attention_state *state = data;
  const hk_attention_pass *pass = state->pass;
  const hk_attention_notes *noted = state->noted;
  int64_t ids[1 + AHEAD] = {0};
  for (int64_t row = destinations.begin; row < destinations.end; row++) {
    const batch self = {row, 1, ids};
    ids[0] = ids[AHEAD] = row;
    for (int32_t head = 0; head < pass->num_heads; head += LANES) {
      const group heads = TYPED(group_at)(pass, head);
      const int count = heads.num_heads;
      const int64_t pitch = pass->num_heads;
      REAL *notes = (REAL *)hk_row(&state->notes, row) + head;
      const VECTOR log_sum = TYPED(read)(&noted->log_sum, row, head, count);
      VECTOR product = ALL(0);
      TYPED(dots)(&noted->grad, &noted->out, pass->value_width, &self, heads, &product);
      TYPED(put)(notes + HK_NOTE_LOG_SUM * pitch, count, log_sum);
      TYPED(put)(notes + HK_NOTE_PRODUCT * pitch, count, product);
      if (!hk_is_gat(pass->kind)) continue;
      TYPED(put)(notes + HK_NOTE_SCORE * pitch, count,
                 TYPED(read)(&noted->dst_scores, row, head, count));
      TYPED(dots)(&noted->grad, &noted->tangent, pass->value_width, &self, heads, &product);
      TYPED(write)(&noted->grad_dst_scores, row, head, count, product);
    }
  }
}

#undef REAL
#undef REAL_TYPE
#undef TYPED
#undef MASK
#undef BITS
#undef LIMIT
#undef LOG
#undef VECTOR
#undef LANES
#undef ALL
