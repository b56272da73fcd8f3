// What the graph kernels decide about one entry, on either device.
#ifndef HOPKIT_KERNELS_GRAPH_MATH_H
#define HOPKIT_KERNELS_GRAPH_MATH_H

#include "kernels/common/reals.h"
#include "kernels/graph/graph.h"

// The entries that are not padding.
HK_SHARED int64_t hk_num_entries(const hk_to_csr_job *job) {
  return job->transposing ? hk_num_edges(&job->transposed) : job->rows.count;
}

// The row of entry i, or -1 if the entry is to be left out.
HK_SHARED int64_t hk_entry_row(const hk_faults *faults, const hk_to_csr_job *job, int64_t i) {
  const int64_t row = hk_id(&job->rows, i);
  if (row == -1 && !job->transposing) return -1;
  const bool valid =
      hk_check_id(faults, &job->rows, i, row) &&
      (!job->with_cols || hk_check_id(faults, &job->cols, i, hk_id(&job->cols, i))) &&
      (!job->edge_ids.data || hk_check_id(faults, &job->edge_ids, i, hk_id(&job->edge_ids, i)));
  return valid ? row : -1;
}

HK_SHARED void hk_set_slot(const hk_csr *out, int64_t slot, int64_t source, int64_t edge_id) {
  if (out->indices.data) hk_set_id(&out->indices, slot, source);
  if (out->edge_ids.data) hk_set_id(&out->edge_ids, slot, edge_id);
}

// Checks all that can be told from one slot; `row` is needed only if the job asks for order.
// Returns the slot's source, or -1 if that is out of range.
HK_SHARED int64_t hk_check_slot(const hk_faults *faults, const hk_check_job *job, int64_t row,
                                int64_t slot) {
  const hk_ids *indices = &job->graph.indices;
  const int64_t source = hk_id(indices, slot);
  if (!hk_check_id(faults, indices, slot, source)) return -1;
  if (job->sorted && slot > 0 && slot > hk_id(&job->graph.indptr, row) &&
      source < hk_id(indices, slot - 1)) {
    hk_report(faults, HK_RULE_SORTED, indices->parameter, slot);
  }
  for (int64_t column = 0; column < job->w.width; column++) {
    const double weight = hk_load_real(job->w.type, hk_row(&job->w, slot), column);
    if (weight != weight) hk_report(faults, HK_RULE_NOT_NAN, job->w_parameter, slot);
  }
  return source;
}

// Symmetry is checked without sorting. Each edge adds a hash of (source, weights) to its row's
// balance, and subtracts one of (row, weights) from its source's. A vertex whose row and column are
// the same multiset ends at zero; any other does so with a chance of 2^-64.
HK_SHARED uint64_t hk_edge_hash(const hk_check_job *job, int64_t slot, int64_t other_end) {
  uint64_t hash = hk_hash(0, (uint64_t)other_end);
  for (int64_t column = 0; column < job->w.width; column++) {
    // Adding zero makes -0 equal to +0.
    const double weight = hk_load_real(job->w.type, hk_row(&job->w, slot), column) + 0.0;
    hash = hk_hash(hash, hk_bits_of_double(weight));
  }
  return hash;
}

#endif
