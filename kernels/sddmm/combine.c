// The inner kernel of combine.h, for the instruction set that this file is compiled for.
#include "kernels/sddmm/combine.h"

#include "kernels/common/simd.h"

enum {
  LINE_BYTES = 64,
  PREFETCH_LINES = 48,  // how far the prefetches run ahead of the loads
  QUAD = 4,             // edges whose dot products advance together, and are then summed together
  FILL = 8,             // destinations that are written whatever a row's length, to spare a branch
  CAPACITY = HK_COMBINE_ITEMS + PREFETCH_LINES + 2 * QUAD,
};

// Edges with their ids checked and resolved. The last is repeated to fill the arrays' tails.
typedef struct edge_batch {
  int32_t count;
  char *lhs[CAPACITY], *rhs[CAPACITY], *out[CAPACITY];
} edge_batch;

// Gives each slot its row, counted from the stretch's first. Returns how many have one, or -1.
static int32_t find_rows(const hk_faults *faults, const hk_sddmm_job *job,
                         const hk_stretch *stretch, int32_t *restrict rows) {
  const int32_t num_rows = hk_num_touched_rows(&job->graph, stretch);
  int32_t count = 0;
  for (int32_t r = 0; r < num_rows; r++) {
    int32_t begin = 0;
    int32_t end = 0;
    if (!hk_share_of_row(faults, job, stretch, r, &begin, &end)) return -1;
    do {
      for (int i = 0; i < FILL; i++) rows[count + i] = r;
      count += FILL;
    } while (count < end);
    count = end;
  }
  return count;
}

// Addresses are worked out as integers, since an offender's may be no valid pointer.
// NOLINTBEGIN(performance-no-int-to-ptr)

// Points at the rows of `table` that `ids` name from `first` on. False if one is out of range.
static bool resolve(const hk_ids *ids, int64_t first, int32_t count, const hk_matrix *table,
                    char **restrict rows) {
  const uintptr_t base = (uintptr_t)table->data;
  const uint64_t pitch = table->row_bytes;
  if (!ids->data) {
    uintptr_t row = base + first * pitch;
    for (int32_t i = 0; i < count; i++, row += pitch) rows[i] = (char *)row;
    return true;
  }
  if (!ids->wide && pitch <= UINT32_MAX) {  // which vectorises well
    const uint32_t *words = (const uint32_t *)ids->data + first;
    uint32_t largest = 0;
    for (int32_t i = 0; i < count; i++) {
      const uint32_t id = words[i];
      largest = id > largest ? id : largest;
      rows[i] = (char *)(base + (uint64_t)id * (uint32_t)pitch);
    }
    return largest <= INT32_MAX && largest < ids->bound;
  }
  bool valid = true;
  for (int32_t i = 0; i < count; i++) {
    const int64_t id = hk_id(ids, first + i);
    valid &= hk_in_range(id, ids->bound);
    rows[i] = (char *)(base + id * pitch);
  }
  return valid;
}

// NOLINTEND(performance-no-int-to-ptr)

// Points at the rows of an operand for `count` adjacent slots, of which there is at least one.
static bool point_by_slot(const hk_faults *faults, const hk_csr *graph, const hk_operand *operand,
                          int64_t slot, int32_t count, char **rows) {
  const hk_ids *ids = operand->target == HK_SOURCE ? &graph->indices : &graph->edge_ids;
  if (resolve(ids, slot, count, &operand->values, rows)) return true;
  const int64_t last = slot + count - 1;
  while (slot < last && hk_in_range(hk_id(ids, slot), ids->bound)) slot++;
  hk_report(faults, HK_RULE_ID_RANGE, ids->parameter, slot);
  return false;
}

// Fills one of a batch's arrays. `destinations` are from find_rows, and there is at least one.
static bool point_at(const hk_faults *faults, const hk_csr *graph, const hk_stretch *stretch,
                     const hk_ids *destinations, hk_operand operand, char **rows) {
  const int32_t count = (int32_t)destinations->count;
  if (operand.target != HK_DESTINATION) {
    return point_by_slot(faults, graph, &operand, stretch->slots.begin, count, rows);
  }
  if (operand.values.data) operand.values.data = hk_row(&operand.values, stretch->rows.begin);
  resolve(destinations, 0, count, &operand.values, rows);
  return true;
}

static bool point_at_run(const hk_faults *faults, const hk_csr *graph, const hk_run_of_slots *run,
                         const hk_operand *operand, char **rows) {
  if (operand->target != HK_DESTINATION) {
    return point_by_slot(faults, graph, operand, run->begin, run->length, rows);
  }
  char *row = operand->values.data ? hk_row(&operand->values, run->row) : NULL;
  __builtin_prefetch(row);
  for (int32_t i = 0; i < run->length; i++) rows[i] = row;
  return true;
}

// A row of `out` is made of *runs*: stretches of adjacent columns of the operands, which either
// reduce to one value or give one value each.
typedef struct run_layout {
  hk_binary op;
  int32_t length;
  int64_t count;
  bool lhs_runs, rhs_runs;  // false for one value that is stretched over the run
  hk_broadcast outer;       // of the runs
} run_layout;

static run_layout runs_of(const hk_sddmm_job *job) {
  const hk_broadcast *map = &job->broadcast;
  run_layout runs = {job->op, job->depth, job->out.width, true, true, *map};
  if (hk_is_dot(job) || map->num_axes == 0) return runs;
  runs.length = map->axes[0].extent;
  runs.count /= runs.length;
  runs.lhs_runs = map->axes[0].left_runs;
  runs.rhs_runs = map->axes[0].right_runs;
  runs.outer.num_axes--;
  for (int axis = 1; axis < map->num_axes; axis++) runs.outer.axes[axis - 1] = map->axes[axis];
  return runs;
}

// The operands' first columns in a run.
HK_ALWAYS_INLINE hk_columns start_of(const run_layout *runs, int32_t run) {
  const hk_broadcast *map = &runs->outer;
  const hk_columns at =
      map->num_axes > 1 ? hk_broadcast_columns(map, run)
                        : (hk_columns){run * map->axes[0].left_runs, run * map->axes[0].right_runs};
  return (hk_columns){runs->lhs_runs ? at.left * runs->length : at.left,
                      runs->rhs_runs ? at.right * runs->length : at.right};
}

// Asks for the rows that are read out of order, some edges ahead of their use.
typedef struct prefetcher {
  char *const *rows[2];
  int32_t num_operands, bytes;
} prefetcher;

static prefetcher prefetcher_for(const hk_sddmm_job *job, const edge_batch *batch) {
  const hk_operand *operands[] = {&job->lhs, &job->rhs};
  char *const *rows[] = {batch->lhs, batch->rhs};
  prefetcher ahead = {.bytes = 1};
  for (int side = 0; side < (job->op < HK_COPY_LHS ? 2 : 1); side++) {
    const hk_target target = operands[side]->target;
    if (target == HK_DESTINATION || (target == HK_EDGE && !job->graph.edge_ids.data)) continue;
    const hk_matrix *values = &operands[side]->values;
    const int64_t bytes = values->width * hk_real_bytes(values->type);
    ahead.bytes = (int32_t)hk_clamp(bytes, ahead.bytes, PREFETCH_LINES * LINE_BYTES);
    ahead.rows[ahead.num_operands++] = rows[side];
  }
  const int64_t distance = hk_max(PREFETCH_LINES / hk_ceil_div(ahead.bytes, LINE_BYTES), QUAD);
  for (int i = 0; i < ahead.num_operands; i++) ahead.rows[i] += distance;
  return ahead;
}

HK_ALWAYS_INLINE void prefetch_quad(const prefetcher *ahead, int32_t first) {
  for (int i = 0; i < ahead->num_operands; i++) {
    char *const *rows = ahead->rows[i] + first;
    for (int32_t at = 0; at < ahead->bytes - 1; at += LINE_BYTES) {
      HK_UNROLLED(k, QUAD, __builtin_prefetch(rows[k % QUAD] + at))
    }
    HK_UNROLLED(k, QUAD, __builtin_prefetch(rows[k % QUAD] + ahead->bytes - 1))
  }
}

typedef float quad_f32 __attribute__((vector_size(QUAD * sizeof(float))));

// The sum of each vector's lanes, by the same tree for all four.
HK_ALWAYS_INLINE quad_f32 sum_lanes(hk_vf32 a, hk_vf32 b, hk_vf32 c, hk_vf32 d) {
#if HK_VECTOR_BYTES == 64
  const __m512 ab = _mm512_unpacklo_ps(a, b) + _mm512_unpackhi_ps(a, b);
  const __m512 cd = _mm512_unpacklo_ps(c, d) + _mm512_unpackhi_ps(c, d);
  const __m512 all = _mm512_shuffle_ps(ab, cd, 0x44) + _mm512_shuffle_ps(ab, cd, 0xee);
  const __m256 half = _mm512_castps512_ps256(all) + _mm512_extractf32x8_ps(all, 1);
  return _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1);
#elif HK_VECTOR_BYTES == 32
  const __m256 ab = _mm256_unpacklo_ps(a, b) + _mm256_unpackhi_ps(a, b);
  const __m256 cd = _mm256_unpacklo_ps(c, d) + _mm256_unpackhi_ps(c, d);
  const __m256 all = _mm256_shuffle_ps(ab, cd, 0x44) + _mm256_shuffle_ps(ab, cd, 0xee);
  return _mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1);
#else
  return ((quad_f32){a[0], b[0], c[0], d[0]} + (quad_f32){a[2], b[2], c[2], d[2]}) +
         ((quad_f32){a[1], b[1], c[1], d[1]} + (quad_f32){a[3], b[3], c[3], d[3]});
#endif
}

// The operands' types, which the hot callers give as constants. `out` has the left one.
typedef struct type_pair {
  hk_real lhs, rhs;
} type_pair;

HK_ALWAYS_INLINE hk_vf32 load(hk_real type, const char *row, int64_t column, int count) {
  return hk_vload_f32(type, row + column * hk_real_bytes(type), count);
}

// One run of the four edges from `first` on.
HK_ALWAYS_INLINE void dot_quad(type_pair types, const run_layout *runs, const edge_batch *batch,
                               int32_t first, int32_t run) {
  const hk_columns start = start_of(runs, run);
  char *const *lhs = batch->lhs + first;
  char *const *rhs = batch->rhs + first;
  hk_vf32 sums[QUAD] = {0};
  int32_t done = 0;
#define ADD_PRODUCTS(count)                                                      \
  HK_UNROLLED(k, QUAD,                                                           \
              sums[k % QUAD] =                                                   \
                  hk_vfma_f32(load(types.lhs, lhs[k], start.left + done, count), \
                              load(types.rhs, rhs[k], start.right + done, count), sums[k % QUAD]))
  for (; done + HK_WORDS <= runs->length; done += HK_WORDS) {
    ADD_PRODUCTS(HK_WORDS)
  }
  if (done < runs->length) {
    ADD_PRODUCTS(runs->length - done)
  }
#undef ADD_PRODUCTS
  const quad_f32 totals = sum_lanes(sums[0], sums[1], sums[2], sums[3]);
  if (types.lhs == HK_F32) {
    HK_UNROLLED(k, QUAD, ((float *)batch->out[first + k])[run] = totals[k % QUAD])
  } else {
    const hk_vhalf halves =
        hk_narrow_halves(types.lhs, (hk_vf32){totals[0], totals[1], totals[2], totals[3]});
    HK_UNROLLED(k, QUAD, ((uint16_t *)batch->out[first + k])[run] = halves[k % QUAD])
  }
}

HK_ALWAYS_INLINE hk_vf32 load_or_stretch(hk_real type, bool runs, const char *row, int32_t start,
                                         int32_t done, int count) {
  // Subtracting +0 changes no value, not even -0.
  return runs ? load(type, row, start + done, count)
              : hk_load_float(type, row, start) - (hk_vf32){0};
}

HK_ALWAYS_INLINE void apply_vector(type_pair types, const run_layout *runs, const char *lhs,
                                   const char *rhs, hk_columns start, char *out, int32_t done,
                                   int count) {
  const hk_vf32 left = load_or_stretch(types.lhs, runs->lhs_runs, lhs, start.left, done, count);
  const hk_vf32 right = load_or_stretch(types.rhs, runs->rhs_runs, rhs, start.right, done, count);
  hk_vstore_f32(types.lhs, out + done * hk_real_bytes(types.lhs), HK_APPLY(runs->op, left, right),
                count);
}

HK_ALWAYS_INLINE void apply_quad(type_pair types, const run_layout *runs, const edge_batch *batch,
                                 int32_t first, int32_t run) {
  const hk_columns start = start_of(runs, run);
  const int32_t length = runs->length;
  for (int32_t i = first; i < first + QUAD; i++) {
    const char *lhs = batch->lhs[i];
    const char *rhs = batch->rhs[i];
    char *out = batch->out[i] + run * length * hk_real_bytes(types.lhs);
    int32_t done = 0;
    for (; done + HK_WORDS <= length; done += HK_WORDS) {
      apply_vector(types, runs, lhs, rhs, start, out, done, HK_WORDS);
    }
    if (done < length) apply_vector(types, runs, lhs, rhs, start, out, done, length - done);
  }
}

// One value for each edge. The loop is so short that the processor itself runs far enough ahead.
HK_ALWAYS_INLINE void apply_scalars(type_pair types, hk_binary op, const edge_batch *batch) {
  const int32_t count = batch->count;
  for (int32_t i = 0; i < count; i++) {
    const float left = hk_load_float(types.lhs, batch->lhs[i], 0);
    const float right = hk_load_float(types.rhs, batch->rhs[i], 0);
    hk_store_float(types.lhs, batch->out[i], 0, HK_APPLY(op, left, right));
  }
}

HK_ALWAYS_INLINE void combine_quads(type_pair types, run_layout runs, bool is_dot,
                                    const hk_sddmm_job *job, const edge_batch *batch) {
  const prefetcher ahead = prefetcher_for(job, batch);
  const int32_t count = batch->count;
  for (int32_t first = 0; first < count; first += QUAD) {
    prefetch_quad(&ahead, first);
    for (int32_t run = 0; run < runs.count; run++) {
      if (is_dot) {
        dot_quad(types, &runs, batch, first, run);
      } else {
        apply_quad(types, &runs, batch, first, run);
      }
    }
  }
}

// Without broadcasting, most of a layout is constant, and so costs short rows nothing.
HK_ALWAYS_INLINE void combine_plain(hk_real type, const hk_sddmm_job *job,
                                    const edge_batch *batch) {
  const type_pair types = {type, type};
  const int32_t width = (int32_t)job->out.width;
  const hk_broadcast heads = {1, {{width, true, true}}};
  if (hk_is_dot(job) && width == 1) {
    combine_quads(types, (run_layout){HK_MUL, job->depth, 1, true, true}, true, job, batch);
  } else if (hk_is_dot(job)) {
    combine_quads(types, (run_layout){HK_MUL, job->depth, width, true, true, heads}, true, job,
                  batch);
  } else if (width == 1) {
    apply_scalars(types, job->op, batch);
  } else {
    combine_quads(types, (run_layout){job->op, width, 1, true, true}, false, job, batch);
  }
}

static void combine_any_floats(const hk_sddmm_job *job, const edge_batch *batch) {
  const type_pair types = {job->lhs.values.type, job->rhs.values.type};
  combine_quads(types, runs_of(job), hk_is_dot(job), job, batch);
}

static double dot_doubles(const double *lhs, const double *rhs, int32_t length) {
  enum { LANES = HK_WORDS / 2 };
  hk_vf64 sums = {0};
  for (int32_t done = 0; done < length; done += LANES) {
    const int count = (int)hk_min(length - done, LANES);
    sums = hk_vfma_f64(hk_vload_f64(HK_F64, lhs + done, count),
                       hk_vload_f64(HK_F64, rhs + done, count), sums);
  }
  double total = 0;
  for (int lane = 0; lane < LANES; lane++) total += sums[lane];
  return total;
}

static void combine_doubles(const hk_sddmm_job *job, const edge_batch *batch) {
  const run_layout runs = runs_of(job);
  const prefetcher ahead = prefetcher_for(job, batch);
  for (int32_t i = 0; i < batch->count; i++) {
    if (i % QUAD == 0) prefetch_quad(&ahead, i);
    double *out = (double *)batch->out[i];
    for (int32_t run = 0; run < runs.count; run++) {
      const hk_columns start = start_of(&runs, run);
      const double *lhs = (const double *)batch->lhs[i] + start.left;
      const double *rhs = (const double *)batch->rhs[i] + start.right;
      if (hk_is_dot(job)) {
        *out++ = dot_doubles(lhs, rhs, runs.length);
        continue;
      }
      for (int32_t k = 0; k < runs.length; k++) {
        *out++ = HK_APPLY(runs.op, lhs[runs.lhs_runs ? k : 0], rhs[runs.rhs_runs ? k : 0]);
      }
    }
  }
}

static void combine(const hk_sddmm_job *job, edge_batch *batch) {
  const hk_real type = job->out.type;
  const int32_t count = batch->count;
  if (count == 0 || job->depth == 0 || job->out.width == 0) return;
  char **arrays[] = {batch->lhs, batch->rhs, batch->out};
  for (size_t a = 0; a < HK_COUNT_OF(arrays); a++) {
    char *last = arrays[a][count - 1];
    for (int32_t i = 0; i < CAPACITY - HK_COMBINE_ITEMS; i++) arrays[a][count + i] = last;
  }
  if (type == HK_F64) {
    combine_doubles(job, batch);
  } else if (!hk_is_plain(job)) {
    combine_any_floats(job, batch);
  } else if (type == HK_F32) {
    combine_plain(HK_F32, job, batch);
  } else if (type == HK_F16) {
    combine_plain(HK_F16, job, batch);
  } else {
    combine_plain(HK_BF16, job, batch);
  }
}

static int64_t combine_stretch(const hk_faults *faults, const hk_sddmm_job *job,
                               const hk_stretch *stretch) {
  const hk_csr *graph = &job->graph;
  int32_t rows[HK_COMBINE_ITEMS + FILL];
  edge_batch batch;
  batch.count = find_rows(faults, job, stretch, rows);
  if (batch.count <= 0) return batch.count < 0 ? stretch->slots.end : stretch->slots.begin;
  const hk_ids destinations = {rows, batch.count};
  // All three are tried, so that the first offender is the one reported.
  bool valid = point_at(faults, graph, stretch, &destinations, job->lhs, batch.lhs);
  valid &= point_at(faults, graph, stretch, &destinations, job->rhs, batch.rhs);
  valid &=
      point_at(faults, graph, stretch, &destinations, (hk_operand){job->out, HK_EDGE}, batch.out);
  if (valid) combine(job, &batch);
  return stretch->slots.begin + batch.count;
}

static void combine_runs(const hk_faults *faults, const hk_sddmm_job *job,
                         const hk_run_of_slots *runs, int32_t num_runs) {
  const hk_operand out = {job->out, HK_EDGE};
  edge_batch batch;
  batch.count = 0;
  bool valid = true;
  for (const hk_run_of_slots *run = runs; run < runs + num_runs; run++) {
    valid &= point_at_run(faults, &job->graph, run, &job->lhs, batch.lhs + batch.count);
    valid &= point_at_run(faults, &job->graph, run, &job->rhs, batch.rhs + batch.count);
    valid &= point_at_run(faults, &job->graph, run, &out, batch.out + batch.count);
    batch.count += run->length;
  }
  if (valid) combine(job, &batch);
}

const hk_combiner HK_FOR_ISA(hk_combine) = {combine_stretch, combine_runs};
