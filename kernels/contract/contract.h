// Contraction: the graph of a graph's clusters, P^T A P, with its diagonal kept apart.
#ifndef HOPKIT_KERNELS_CONTRACT_CONTRACT_H
#define HOPKIT_KERNELS_CONTRACT_CONTRACT_H

#include "kernels/common/csr.h"
#include "kernels/common/size.h"
#include "kernels/common/weights.h"
#include "kernels/runtime/context.h"

// Each slot of `graph` is an entry at (its row's label, its source's label). Entries at one place
// are summed as in sum.h.
typedef struct hk_contract_job {
  hk_csr graph;
  hk_weights w;    // if not given, its type is f32 and every entry weighs 1
  hk_ids labels;   // bounded by the number of clusters, which is under 2^31
  hk_csr members;  // for the CPU: a row for each cluster, whose edge ids are its vertices
  hk_size size;
  hk_notes notes;
  bool *swapped;      // starts false; CUDA notes here that its sort ended in the spare arrays
  hk_ids out_indptr;  // the counting kernel needs this and inner_w too
  hk_matrix inner_w;
  hk_ids out_indices;  // [size.length], padded
  hk_matrix out_w;
} hk_contract_job;

HK_C_API hk_kernel_fn hk_contract_count_cpu;
HK_C_API hk_kernel_fn hk_contract_count_cuda;
HK_C_API hk_kernel_fn hk_contract_write_cpu;
HK_C_API hk_kernel_fn hk_contract_write_cuda;

// Loads the label of the slot's source, and the slot's weight. The label is -1 for an offender.
// A bad label is not reported here, but where its own row is visited.
HK_SHARED int64_t hk_load_entry(const hk_faults *faults, const hk_contract_job *job, int64_t slot,
                                double *weight) {
  const hk_csr *graph = &job->graph;
  const int64_t source = hk_id(&graph->indices, slot);
  *weight = 1;
  if (!hk_check_id(faults, &graph->indices, slot, source)) return -1;
  if (job->w.given) {
    const int64_t edge = hk_edge_id(&graph->edge_ids, slot);
    if (!hk_check_id(faults, &graph->edge_ids, slot, edge)) return -1;
    *weight = hk_load_real(job->w.values.type, hk_row(&job->w.values, edge), 0);
  }
  const int64_t label = hk_id(&job->labels, source);
  return hk_in_range(label, job->labels.bound) ? label : -1;
}

#endif
