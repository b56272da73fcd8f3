// Parameters that ops of several families share, and the code that reads them.
#ifndef HOPKIT_PLUGIN_OPS_GRAPH_PARAMS_H
#define HOPKIT_PLUGIN_OPS_GRAPH_PARAMS_H

#include "kernels/common/weights.h"
#include "kernels/graph/graph.h"
#include "registry/registry.h"

#define HK_OP_EVERYWHERE (HK_OP_CPU | HK_OP_CUDA | HK_OP_CAPTURABLE)

// A graph comes first in every schema.
enum { HK_INDPTR, HK_INDICES, HK_AFTER_CSR, HK_NUM_COLS = HK_AFTER_CSR };
enum { HK_ROWS, HK_COLS, HK_NUM_ROWS, HK_AFTER_COO };

#define HK_INDPTR_PARAM                     \
  HK_TENSOR_PARAM("indptr", HK_ID_TYPES, 0, \
                  "[rows + 1] Row v, a destination, has the slots indptr[v]:indptr[v + 1].")

#define HK_CSR_PARAMS                            \
  HK_INDPTR_PARAM,                               \
      HK_TENSOR_PARAM("indices", HK_ID_TYPES, 0, \
                      "[slots] The source of each slot. Slots past indptr's end are ignored.")

#define HK_NUM_COLS_PARAM HK_INT_PARAM("num_cols", "The number of sources; it bounds indices.")

#define HK_OPTIONAL_NUM_COLS_PARAM \
  HK_OPTIONAL_INT_PARAM("num_cols", "The number of sources; by default the number of rows.")

#define HK_WEIGHTS_PARAM                                 \
  HK_TENSOR_PARAM("w", HK_REAL_TYPES, HK_PARAM_OPTIONAL, \
                  "[edges] Weights, finite and not negative. An edge of weight 0 is never drawn.")

#define HK_CAPACITY_PARAM \
  HK_OPTIONAL_INT_PARAM(  \
      "capacity", "The length of the results, which are then padded, so that nothing waits.")

#define HK_COUNT_RESULT HK_TENSOR_PARAM("count", HK_ID_TYPES, 0, "[1] The length without padding.")

#define HK_COO_PARAMS                                                                   \
  HK_TENSOR_PARAM("rows", HK_ID_TYPES, 0,                                               \
                  "[slots] The destination of each entry, in any order; -1 skips it."), \
      HK_TENSOR_PARAM("cols", HK_ID_TYPES, 0, "[slots] The source of each entry."),     \
      HK_INT_PARAM("num_rows", "The number of destinations; it bounds rows.")

#define HK_EDGE_IDS_PARAM                         \
  HK_TENSOR_PARAM(                                \
      "edge_ids", HK_ID_TYPES, HK_PARAM_OPTIONAL, \
      "[slots] The edge id of each slot, of the first parameter's type; by default the slot.")

// Reads HK_CSR_PARAMS and HK_NUM_COLS_PARAM. The number of columns is graph->indices.bound.
hk_status hk_input_sized_csr(hk_frame *frame, hk_csr *graph);

// Reads HK_COO_PARAMS, and gives job->out its sizes.
hk_status hk_input_coo(hk_frame *frame, hk_to_csr_job *job);

// Scratch that takes over the bound and the blame of the argument that it is filled from.
hk_status hk_scratch_like(hk_frame *frame, const hk_ids *like, bool wide, int64_t count,
                          hk_ids *ids);

// Runs a job from hk_input_coo, whose CSR is not a result.
hk_status hk_sort_into_scratch(hk_frame *frame, bool with_edge_ids, hk_to_csr_job *job);

// Takes the `nodes` of a job that has its size.
hk_status hk_result_nodes(hk_frame *frame, int result, hk_compact_job *job);

// Bounds `sources` by an HK_OPTIONAL_NUM_COLS_PARAM.
hk_status hk_bound_columns(hk_frame *frame, int num_cols, int64_t num_rows, hk_ids *sources);

// Reads an HK_WEIGHTS_PARAM, by which it bounds `edge_ids`.
hk_status hk_input_weights(hk_frame *frame, int param, int64_t num_slots, hk_ids *edge_ids,
                           hk_weights *w);

#endif
