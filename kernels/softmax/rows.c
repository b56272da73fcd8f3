// The kernels of rows.h, for the instruction set that this file is compiled for. What does not
// depend on the type of the arithmetic is here, and the rest in rows.inc.
//
// Slots are copied into a *batch*, a *slab* of columns at a time. A slab is padded to a power of
// two, so that a vector holds whole slots and each lane always meets the same column. The
// arithmetic then knows nothing of types, strides or edge ids, and exponentials fill their vectors
// however short the rows are.
#include "kernels/softmax/rows.h"

#include <float.h>

#include "kernels/vectors/exchange.h"

enum { BATCH_ROWS = 1024, PREFETCH_SLOTS = 24 };

typedef struct slab {
  int64_t first_column;
  int num_columns;
  int pitch;  // values from one slot to the next
} slab;

// Consecutive rows that fit a batch.
typedef struct short_rows {
  hk_range slots;
  int count;
  int32_t ends[BATCH_ROWS];  // counted from the first slot
} short_rows;

// An index past the last slab gives one with no columns.
static slab slab_at(const hk_softmax_job *job, int lanes, int64_t index) {
  const int pitch = (int)hk_power_of_two_from(hk_min(job->out.width, lanes));
  return (slab){index * pitch, (int)hk_clamp(job->out.width - index * pitch, 0, pitch), pitch};
}

// Whether the matrix is laid out like a batch.
static bool is_flat(const hk_softmax_job *job, const hk_matrix *matrix, slab columns) {
  return !job->graph.edge_ids.data && matrix->width == columns.pitch &&
         matrix->row_bytes == columns.pitch * hk_real_bytes(matrix->type);
}

// The slab's values for a slot of `slots`; NULL, and reported, if its edge id is out of range.
HK_ALWAYS_INLINE char *locate(const hk_softmax_pass *pass, const hk_matrix *matrix, slab columns,
                              hk_range slots, int64_t slot) {
  const hk_ids *edge_ids = &pass->job->graph.edge_ids;
  const int64_t offset = columns.first_column * hk_real_bytes(matrix->type);
  if (!edge_ids->data) return hk_row(matrix, slot) + offset;
  const int64_t later = hk_id(edge_ids, hk_min(slot + PREFETCH_SLOTS, slots.end - 1));
  if (hk_in_range(later, edge_ids->bound)) __builtin_prefetch(hk_row(matrix, later) + offset);
  const int64_t edge = hk_id(edge_ids, slot);
  return hk_check_id(pass->faults, edge_ids, slot, edge) ? hk_row(matrix, edge) + offset : NULL;
}

// Takes the first of `rows`, whose slots are legal and few enough, and more while they are too.
static void take_rows(const hk_csr *graph, hk_range rows, hk_range first, int64_t most_slots,
                      short_rows *taken) {
  const int most_rows = (int)hk_min(rows.end - rows.begin, BATCH_ROWS);
  const int64_t limit = hk_min(first.begin + most_slots, graph->num_slots);
  int count = 0;
  int64_t end = first.end;
  for (;;) {
    taken->ends[count++] = (int32_t)(end - first.begin);
    if (count == most_rows) break;
    const int64_t next = hk_id(&graph->indptr, rows.begin + count + 1);
    if (next < end || next > limit) break;
    end = next;
  }
  taken->slots = (hk_range){first.begin, end};
  taken->count = count;
}

#define REAL float
#define TYPED(name) name##_f32
#define MASK hk_vi32
#define BITS hk_vu32
#define LIMIT(name) FLT_##name
#include "kernels/softmax/rows.inc"

#define REAL double
#define TYPED(name) name##_f64
#define MASK hk_vi64
#define BITS hk_vu64
#define LIMIT(name) DBL_##name
#include "kernels/softmax/rows.inc"

const hk_softmax_kernels HK_FOR_ISA(hk_softmax_rows)[2] = {
    {write_rows_f32, summarise_piece_f32, write_piece_f32},
    {write_rows_f64, summarise_piece_f64, write_piece_f64},
};
