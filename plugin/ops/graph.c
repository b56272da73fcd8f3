// graph.*: conversions between layouts, and checks.
#include "plugin/ops/graph_params.h"

enum { OUT_INDPTR, OUT_INDICES, OUT_EDGE_IDS };
static const hk_param csr_results[] = {
    HK_TENSOR_PARAM("out_indptr", HK_ID_TYPES, 0, "[rows + 1] Of the first parameter's type."),
    HK_TENSOR_PARAM("out_indices", HK_ID_TYPES, 0,
                    "[slots] Of the second parameter's type; -1 past out_indptr's end."),
    HK_TENSOR_PARAM("out_edge_ids", HK_ID_TYPES, 0,
                    "[slots] Each slot's edge id, of out_indptr's type; -1 past its end."),
};

static hk_status make_csr(hk_frame *frame, bool wide_edges, bool wide_vertices,
                          hk_to_csr_job *job) {
  hk_csr *out = &job->out;
  HK_TRY(hk_result_ids(frame, OUT_INDPTR, wide_edges, out->num_rows + 1, &out->indptr));
  HK_TRY(hk_result_ids(frame, OUT_INDICES, wide_vertices, out->num_slots, &out->indices));
  HK_TRY(hk_result_ids(frame, OUT_EDGE_IDS, wide_edges, out->num_slots, &out->edge_ids));
  return hk_run(frame, HK_KERNELS(hk_graph_to_csr), job);
}

static const hk_param coo_to_csr_params[] = {HK_COO_PARAMS};

static hk_status coo_to_csr(hk_frame *frame) {
  hk_to_csr_job job;
  HK_TRY(hk_input_coo(frame, &job));
  return make_csr(frame, job.rows.wide, job.cols.wide, &job);
}
HK_REGISTER_OP(coo_to_csr, .name = "graph.coo_to_csr", .flags = HK_OP_EVERYWHERE,
               .doc =
                   "Groups entries by row, keeping their order within each row. An entry's edge "
                   "id is its position.",
               HK_PARAMS(coo_to_csr_params), HK_RESULTS(csr_results))

enum { TRANSPOSE_EDGE_IDS = HK_NUM_COLS + 1 };
static const hk_param transpose_params[] = {HK_CSR_PARAMS, HK_NUM_COLS_PARAM, HK_EDGE_IDS_PARAM};

static hk_status transpose(hk_frame *frame) {
  hk_to_csr_job job = {.transposing = true};
  const hk_csr *graph = &job.transposed;
  HK_TRY(hk_input_sized_csr(frame, &job.transposed));
  HK_TRY(
      hk_input_edge_ids(frame, TRANSPOSE_EDGE_IDS, &graph->indices, &graph->indptr, &job.edge_ids));
  HK_TRY(hk_require_room(frame, &graph->indices, graph->num_rows, "rows"));
  job.rows = graph->indices;
  job.out.num_rows = graph->indices.bound;
  job.out.num_slots = graph->num_slots;
  return make_csr(frame, graph->indptr.wide, graph->indices.wide, &job);
}
HK_REGISTER_OP(transpose, .name = "graph.transpose", .flags = HK_OP_EVERYWHERE,
               .doc =
                   "Reverses every edge. The result has num_cols sorted rows, in which parallel "
                   "edges keep their order.",
               HK_PARAMS(transpose_params), HK_RESULTS(csr_results))

enum { TARGETS, IDS, NUM_IDS, CAPACITY };
static const hk_param compact_params[] = {
    HK_TENSOR_PARAM("targets", HK_ID_TYPES, 0, "[batch] The first nodes, which may end in -1s."),
    HK_TENSOR_PARAM("ids", HK_ID_TYPES, 0, "[n] The ids to renumber; -1 stays -1."),
    HK_OPTIONAL_INT_PARAM("num_ids", "Bounds targets and ids. A small bound saves hashing."),
    HK_CAPACITY_PARAM,
};

enum { NODES, LOCAL_IDS, COUNT };
static const hk_param compact_results[] = {
    HK_TENSOR_PARAM("nodes", HK_ID_TYPES, HK_PARAM_DATA_SIZED,
                    "[count] The targets, then the other ids as they first appear; of ids' type."),
    HK_TENSOR_PARAM("local_ids", HK_ID_TYPES, 0, "[n] The first position of each id in nodes."),
    HK_COUNT_RESULT,
};

static hk_status compact(hk_frame *frame) {
  char *notes = NULL;
  hk_compact_job job = {.notes = &notes};
  HK_TRY(hk_input_ids(frame, TARGETS, &job.targets));
  HK_TRY(hk_input_ids(frame, IDS, &job.ids));
  if (hk_given(frame, NUM_IDS)) {
    int64_t num_ids = 0;
    HK_TRY(hk_input_count(frame, NUM_IDS, &num_ids));
    hk_bound_ids(frame, &job.targets, num_ids, "num_ids, or be -1");
    hk_bound_ids(frame, &job.ids, num_ids, "num_ids, or be -1");
  }
  if (!job.ids.wide && job.targets.bound > INT32_MAX) {
    hk_bound_ids(frame, &job.targets, INT64_C(1) << 31, "the int32 of ids, or be -1");
  }
  HK_TRY(hk_result_size(frame, CAPACITY, COUNT, &job.ids, &job.size));
  HK_TRY(hk_result_ids(frame, LOCAL_IDS, job.ids.wide, job.ids.count, &job.local_ids));
  HK_TRY(hk_result_nodes(frame, NODES, &job));
  return hk_run(frame, HK_KERNELS(hk_graph_compact_write), &job);
}
HK_REGISTER_OP(compact, .name = "graph.compact", .flags = HK_OP_EVERYWHERE,
               .doc = "Renumbers the ids of a sample from 0, with the targets first.",
               HK_PARAMS(compact_params), HK_RESULTS(compact_results))

enum { CHECK_W = HK_NUM_COLS + 1, CHECK_SYMMETRIC, CHECK_SORTED };
static const hk_param check_params[] = {
    HK_CSR_PARAMS,
    HK_NUM_COLS_PARAM,
    HK_TENSOR_PARAM("w", HK_REAL_TYPES, HK_PARAM_OPTIONAL,
                    "[slots, ...] Weights, which must not be NaN."),
    HK_FLAG_PARAM("symmetric", "Require each edge as often, and with the same weights, reversed."),
    HK_FLAG_PARAM("sorted", "Require that the sources of each row never fall."),
};

static hk_status check(hk_frame *frame) {
  hk_check_job job = {.w_parameter = CHECK_W,
                      .symmetric = hk_flag(frame, CHECK_SYMMETRIC),
                      .sorted = hk_flag(frame, CHECK_SORTED)};
  const hk_csr *graph = &job.graph;
  HK_TRY(hk_input_sized_csr(frame, &job.graph));
  HK_TRY(hk_input_matrix(frame, CHECK_W, &job.w));
  HK_TRY(hk_cover_edges(frame, CHECK_W, graph->num_slots, NULL));
  if (job.symmetric && graph->indices.bound != graph->num_rows) {
    return hk_fail(frame, HK_ERR_ARGUMENT,
                   "num_cols is %" PRId64 "; a symmetric graph has as many as rows (%" PRId64 ")",
                   graph->indices.bound, graph->num_rows);
  }
  return hk_run(frame, HK_KERNELS(hk_graph_check), &job);
}
HK_REGISTER_OP(check, .name = "graph.check", .flags = HK_OP_CPU | HK_OP_CUDA,
               .doc =
                   "Fails, naming the first offending row, unless the graph is well formed. It "
                   "always waits for the device.",
               HK_PARAMS(check_params))
