// spmm.*: out[v] = reduce over edges e = (u -> v) of op(x[u], w[e]).
#include "kernels/spmm/spmm.h"

#include <math.h>

#include "plugin/ops/message_params.h"

// These follow the graph in both spmm.csr and spmm.coo, and are counted from there.
enum { X, W, OP, REDUCE, EDGE_IDS, EMPTY, RETURN_ARGS, PLAN };
enum { EMPTY_ZERO, EMPTY_IDENTITY };
#define MESSAGE_PARAMS                                                                           \
  HK_TENSOR_PARAM("x", HK_REAL_TYPES, HK_PARAM_OPTIONAL, "[sources, ...] Values by source."),    \
      HK_TENSOR_PARAM("w", HK_REAL_TYPES, HK_PARAM_OPTIONAL,                                     \
                      "[edges, ...] Values by edge id, of x's type, or float32 beside halves."), \
      {"op",                                                                                     \
       "How x and w combine; by default mul, or the copy of the only one given. Ids that "       \
       "index neither are not read.",                                                            \
       HK_BINARY_CHOICES, HK_STRING, HK_PARAM_OPTIONAL},                                         \
      HK_CHOICE_PARAM("reduce", "sum|mean|max|min", "sum",                                       \
                      "How a row's messages combine. The first NaN, or else the first of tied "  \
                      "extremes, wins max and min."),                                            \
      HK_EDGE_IDS_PARAM,                                                                         \
      HK_CHOICE_PARAM("empty", "zero|identity", "zero",                                          \
                      "What max and min give for a row with no edges: 0, or -inf and +inf."),    \
      HK_FLAG_PARAM("return_args", "Under max and min, also say which edges won.")

enum { OUT, ARG_U, ARG_E };
static const hk_param message_results[] = {
    HK_TENSOR_PARAM("out", HK_REAL_TYPES, 0,
                    "[rows, ...] Of x's type, or w's without x. The trailing axes of x and w "
                    "broadcast as in NumPy."),
    HK_TENSOR_PARAM("arg_u", HK_ID_TYPES, HK_PARAM_OPTIONAL,
                    "Each element's winning source, or -1; given return_args and x."),
    HK_TENSOR_PARAM("arg_e", HK_ID_TYPES, HK_PARAM_OPTIONAL,
                    "Each element's winning edge id, or -1; given return_args and w."),
};

static hk_status read_op(hk_frame *frame, int first, hk_binary *op) {
  const bool has_x = hk_given(frame, first + X);
  const bool has_w = hk_given(frame, first + W);
  if (!has_x && !has_w) return hk_fail(frame, HK_ERR_ARGUMENT, "x and w are missing; needs one");
  const hk_binary implied = !has_w ? HK_COPY_LHS : !has_x ? HK_COPY_RHS : HK_MUL;
  *op = hk_given(frame, first + OP) ? (hk_binary)hk_choice(frame, first + OP) : implied;
  return hk_require_operands(frame, *op, first + X, first + W);
}

// Reads the operands, whose parameters start at `first`, and bounds the ids that index them.
static hk_status read_operands(hk_frame *frame, int first, const hk_ids *typed_like,
                               hk_ids *sources, hk_ids *edge_ids, hk_spmm_job *job) {
  HK_TRY(read_op(frame, first, &job->op));
  HK_TRY(hk_input_matrix(frame, first + X, &job->x));
  HK_TRY(hk_input_matrix(frame, first + W, &job->w));
  const hk_view *x = hk_input(frame, first + X);
  const hk_view *w = hk_input(frame, first + W);
  if (x && w && job->x.type != job->w.type && !(job->x.type < HK_F32 && job->w.type == HK_F32)) {
    return hk_fail(frame, HK_ERR_ARGUMENT, "w is %s; must be %s like x%s",
                   hk_type_text(w->type).chars, hk_type_text(x->type).chars,
                   job->x.type < HK_F32 ? ", or float32" : "");
  }
  if (x) hk_bound_ids(frame, sources, job->x.num_rows, "the rows of x");
  HK_TRY(hk_input_edge_ids(frame, first + EDGE_IDS, sources, typed_like, edge_ids));
  if (!w) edge_ids->data = NULL;
  return hk_cover_edges(frame, first + W, sources->count, edge_ids);
}

static hk_status make_args(hk_frame *frame, int result, bool wide, const hk_shape *shape,
                           hk_arg_matrix *args) {
  hk_view view;
  HK_TRY(hk_result(frame, result, hk_id_type(wide), shape, &view));
  *args = (hk_arg_matrix){view.data, view.row_bytes, wide};
  return HK_OK;
}

static hk_status make_results(hk_frame *frame, int first, bool wide_edges, bool wide_vertices,
                              hk_spmm_job *job) {
  const hk_view *x = hk_input(frame, first + X);
  const hk_view *w = hk_input(frame, first + W);
  const bool with_args = hk_flag(frame, first + RETURN_ARGS);
  job->reduce = (hk_reduce)hk_choice(frame, first + REDUCE);
  if (with_args && !hk_is_extremum(job->reduce)) {
    return hk_fail(frame, HK_ERR_ARGUMENT, "return_args is set; reduce must be max or min");
  }
  if (hk_is_extremum(job->reduce) && hk_choice(frame, first + EMPTY) == EMPTY_IDENTITY) {
    job->empty_value = job->reduce == HK_MAX ? -INFINITY : INFINITY;
  }
  hk_shape shape = {.extents = {job->graph.num_rows}};
  HK_TRY(hk_broadcast_operands(frame, first + X, first + W, 0, &shape, &job->broadcast));
  HK_TRY(
      hk_result_matrix(frame, OUT, hk_input(frame, first + (x ? X : W))->type, &shape, &job->out));
  if (with_args && x) HK_TRY(make_args(frame, ARG_U, wide_vertices, &shape, &job->arg_u));
  if (with_args && w) HK_TRY(make_args(frame, ARG_E, wide_edges, &shape, &job->arg_e));
  return HK_OK;
}

static const hk_param csr_params[] = {
    HK_CSR_PARAMS,
    MESSAGE_PARAMS,
    HK_PLAN_PARAM,
};

static hk_status spmm_csr(hk_frame *frame) {
  hk_spmm_job job = {0};
  hk_csr *graph = &job.graph;
  HK_TRY(hk_input_csr(frame, HK_INDPTR, HK_INDICES, graph));
  HK_TRY(
      read_operands(frame, HK_AFTER_CSR, &graph->indptr, &graph->indices, &graph->edge_ids, &job));
  HK_TRY(hk_input_plan(frame, HK_AFTER_CSR + PLAN, graph, &job.plan, &job.runs));
  HK_TRY(make_results(frame, HK_AFTER_CSR, graph->indptr.wide, graph->indices.wide, &job));
  return hk_run(frame, HK_KERNELS(hk_spmm), &job);
}
HK_REGISTER_OP(spmm_csr, .name = "spmm.csr", .flags = HK_OP_EVERYWHERE,
               .doc = "Message passing: out[v] = reduce over edges e = (u -> v) of op(x[u], w[e]).",
               HK_PARAMS(csr_params), HK_RESULTS(message_results))

static const hk_param coo_params[] = {HK_COO_PARAMS, MESSAGE_PARAMS};

static hk_status spmm_coo(hk_frame *frame) {
  hk_spmm_job job = {0};
  hk_to_csr_job sort;
  hk_csr *csr = &sort.out;
  HK_TRY(hk_input_coo(frame, &sort));
  HK_TRY(read_operands(frame, HK_AFTER_COO, &sort.rows, &sort.cols, &sort.edge_ids, &job));
  job.graph = *csr;
  HK_TRY(make_results(frame, HK_AFTER_COO, sort.rows.wide, sort.cols.wide, &job));
  sort.with_cols = hk_reads_x(job.op);
  HK_TRY(hk_sort_into_scratch(frame, hk_reads_w(job.op), &sort));
  if (hk_reads_w(job.op)) csr->edge_ids.bound = job.w.num_rows;
  job.graph = *csr;
  return hk_run(frame, HK_KERNELS(hk_spmm), &job);
}
HK_REGISTER_OP(spmm_coo, .name = "spmm.coo", .flags = HK_OP_EVERYWHERE,
               .doc =
                   "spmm.csr on an edge list. It sorts on every call: convert a graph that is "
                   "used twice with graph.coo_to_csr.",
               HK_PARAMS(coo_params), HK_RESULTS(message_results))
