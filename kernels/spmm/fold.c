// The inner kernel of fold.h, for the instruction set that this file is compiled for. What does not
// depend on the accumulators' type is here, and the rest in fold.inc.
#include "kernels/spmm/fold.h"

#include <math.h>

#include "kernels/common/simd.h"

// Tried on Zen 3 with AVX2, and on a Xeon with AVX-512.
enum {
  LINE_BYTES = 64,
  PREFETCH_LINES = 48,    // how far the prefetches run ahead of the loads, across the ends of rows
  PAGE_SLOTS_AHEAD = 24,  // at most PREFETCH_LINES
  OUTPUT_ROWS_AHEAD = 4,
  SUM_VECTORS = 8,  // accumulators
  GENERAL_VECTORS = 4,
  CHAINS = 4,  // independent sums that hide the latency of an addition
  MIN_CHAINED_SLOTS = 16,
};

// A batch with its ids checked and resolved.
typedef struct staged_batch {
  const hk_spmm_job *job;
  const hk_batch *batch;
  int32_t num_slots;
  uintptr_t next_ids;  // the next batch's, which are prefetched while this one is folded
  // A label names the winner of a max: its place in the batch, or, where only arg_u is wanted, the
  // source itself, which spares a look-up for every element.
  bool labels_are_sources;
  int32_t labels[HK_BATCH_SLOTS];
  const char *rows[HK_BATCH_SLOTS + PREFETCH_LINES];  // of the gathered operand
  const char *w_rows[HK_BATCH_SLOTS];
  union {
    float scales_f32[HK_BATCH_SLOTS];
    double scales_f64[HK_BATCH_SLOTS];
  };
} staged_batch;

// Addresses are worked out as integers, since an offender's may be no valid pointer.
// NOLINTBEGIN(performance-no-int-to-ptr)

// The usual case, in which the checks and the products vectorise well.
static bool resolve_narrow(const int32_t *restrict ids, int32_t count, int64_t bound,
                           const hk_matrix *table, const char **restrict rows) {
  const uintptr_t base = (uintptr_t)table->data;
  const uint32_t pitch = (uint32_t)table->row_bytes;
  uint32_t largest = 0;
  for (int32_t i = 0; i < count; i++) {
    const uint32_t id = (uint32_t)ids[i];
    largest = id > largest ? id : largest;
    rows[i] = (const char *)(base + (uint64_t)id * pitch);
  }
  return count == 0 || (largest <= INT32_MAX && largest < bound);
}

static bool resolve_any(hk_ids ids, int64_t first, int32_t count, const hk_matrix *table,
                        const char **restrict rows) {
  const uintptr_t base = (uintptr_t)table->data;
  const uintptr_t pitch = table->row_bytes;
  bool valid = true;
  for (int32_t i = 0; i < count; i++) {
    const int64_t id = hk_id(&ids, first + i);
    valid &= hk_in_range(id, ids.bound);
    rows[i] = (const char *)(base + (uint64_t)id * pitch);
  }
  return valid;
}

// NOLINTEND(performance-no-int-to-ptr)

// A batch's slots are one *span* of the graph's, or one for each run.
typedef struct span {
  int64_t first_slot;
  int32_t at, count;  // within the batch
} span;

HK_ALWAYS_INLINE int32_t num_spans(const hk_batch *batch) {
  return batch->runs ? batch->num_rows : 1;
}

HK_ALWAYS_INLINE span span_of(const hk_batch *batch, int32_t index) {
  if (!batch->runs) return (span){batch->first_slot, 0, batch->ends[batch->num_rows - 1]};
  const hk_run_of_slots *run = &batch->runs[index];
  return (span){run->begin, batch->ends[index] - run->length, run->length};
}

HK_ALWAYS_INLINE int64_t row_of(const hk_batch *batch, int32_t r) {
  return batch->runs ? batch->runs[r].row : batch->first_row + r;
}

// What turns the place of one of row r's slots in the batch into that slot.
HK_ALWAYS_INLINE int64_t slot_shift(const hk_batch *batch, int32_t r) {
  const span own = span_of(batch, r);
  return own.first_slot - own.at;
}

// Points at the row of `table` for each slot of the span; without `ids`, a slot is its own row.
static bool resolve_span(const hk_faults *faults, span slots, const hk_ids *ids,
                         const hk_matrix *table, const char **rows) {
  const int64_t first = slots.first_slot;
  const int32_t count = slots.count;
  if (!ids->data) {
    for (int32_t i = 0; i < count; i++) rows[i] = hk_row(table, first + i);
    return true;
  }
  const bool valid =
      ids->wide || table->row_bytes > UINT32_MAX
          ? resolve_any(*ids, first, count, table, rows)
          : resolve_narrow((const int32_t *)ids->data + first, count, ids->bound, table, rows);
  if (valid) return true;
  int64_t slot = first;
  while (slot < first + count - 1 && hk_in_range(hk_id(ids, slot), ids->bound)) slot++;
  hk_report(faults, HK_RULE_ID_RANGE, ids->parameter, slot);
  return false;
}

static bool resolve(const hk_faults *faults, const staged_batch *staged, const hk_ids *ids,
                    const hk_matrix *table, const char **rows) {
  bool valid = true;
  for (int32_t i = 0; i < num_spans(staged->batch); i++) {
    const span slots = span_of(staged->batch, i);
    valid &= resolve_span(faults, slots, ids, table, rows + slots.at);
  }
  return valid;
}

static bool wants_args(const hk_spmm_job *job) { return job->arg_u.data || job->arg_e.data; }

static void stage_labels(staged_batch *staged) {
  const hk_spmm_job *job = staged->job;
  const hk_ids sources = job->graph.indices;
  staged->labels_are_sources =
      job->arg_u.data && !job->arg_e.data && !staged->batch->partial && sources.bound <= INT32_MAX;
  if (!staged->labels_are_sources) {
    for (int32_t i = 0; i < staged->num_slots; i++) staged->labels[i] = i;
    return;
  }
  for (int32_t s = 0; s < num_spans(staged->batch); s++) {
    const span slots = span_of(staged->batch, s);
    int32_t *labels = staged->labels + slots.at;
    for (int32_t i = 0; i < slots.count; i++) {
      labels[i] = (int32_t)hk_id(&sources, slots.first_slot + i);
    }
  }
}

// Whether the batch's weights are one plain array, which needs no pointers.
static bool has_plain_scales(const hk_spmm_job *job, hk_form form) {
  return form == HK_FORM_GATHER && job->op == HK_MUL && !job->graph.edge_ids.data &&
         job->w.type >= HK_F32 && job->w.row_bytes == hk_real_bytes(job->w.type);
}

static bool stage(const hk_faults *faults, const hk_spmm_job *job, hk_form form,
                  const hk_batch *batch, staged_batch *staged) {
  const hk_csr *graph = &job->graph;
  staged->job = job;
  staged->batch = batch;
  staged->num_slots = batch->ends[batch->num_rows - 1];
  const hk_ids *gathered_ids = hk_reads_x(job->op) ? &graph->indices : &graph->edge_ids;
  staged->next_ids = (uintptr_t)gathered_ids->data +
                     (batch->first_slot + staged->num_slots) * hk_id_bytes(gathered_ids->wide);
  if (!gathered_ids->data || batch->runs) staged->next_ids = (uintptr_t)staged->rows;
  bool valid = resolve(faults, staged, gathered_ids, hk_gathered(job), staged->rows);
  if (hk_reads_x(job->op) && hk_reads_w(job->op) && !has_plain_scales(job, form)) {
    valid &= resolve(faults, staged, &graph->edge_ids, &job->w, staged->w_rows);
  }
  // Something harmless for the last prefetches.
  for (int i = 0; i < PREFETCH_LINES; i++) staged->rows[staged->num_slots + i] = job->out.data;
  if (hk_is_extremum(job->reduce)) stage_labels(staged);
  return valid;
}

// With int64 ids this covers the first half of the next batch, and the hardware does the rest.
HK_ALWAYS_INLINE void prefetch_ids(uintptr_t next_ids, int64_t i) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past the end of the ids
  __builtin_prefetch((const void *)(next_ids + i * sizeof(int32_t)), 0, 2);
}

#define real float
#define vector hk_vf32
#define label int32_t
#define labels_vector hk_vi32
#define TYPED(name) name##_f32
#define REAL_TYPE HK_F32
#define WITH_HALVES 1
#include "kernels/spmm/fold.inc"

#define real double
#define vector hk_vf64
#define label int64_t
#define labels_vector hk_vi64
#define TYPED(name) name##_f64
#define REAL_TYPE HK_F64
#define WITH_HALVES 0
#include "kernels/spmm/fold.inc"

const hk_fold_kernels HK_FOR_ISA(hk_fold)[2] = {
    {HK_VECTOR_BYTES, fold_f32, merge_f32, finish_f32},
    {HK_VECTOR_BYTES, fold_f64, merge_f64, finish_f64},
};
