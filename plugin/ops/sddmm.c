// sddmm.csr: out[e] = op(lhs[u, v or e], rhs[u, v or e]) for each edge e = (u -> v).
#include "kernels/sddmm/sddmm.h"

#include "plugin/ops/message_params.h"

enum { LHS = HK_AFTER_CSR, RHS, OP, LHS_TARGET, RHS_TARGET, EDGE_IDS, PLAN, NUM_EDGES };
enum { DOT = HK_COPY_RHS + 1 };

static const hk_param params[] = {
    HK_CSR_PARAMS,
    HK_TENSOR_PARAM("lhs", HK_REAL_TYPES, HK_PARAM_OPTIONAL,
                    "[sources, rows or edges, ...] Values, indexed as lhs_target says."),
    HK_TENSOR_PARAM("rhs", HK_REAL_TYPES, HK_PARAM_OPTIONAL,
                    "Likewise. It has lhs's type, or one of them is a half and the other float32."),
    HK_CHOICE_PARAM("op", HK_BINARY_CHOICES "|dot", "dot",
                    "How lhs and rhs combine. dot sums the products along their last axes."),
    HK_CHOICE_PARAM("lhs_target", "u|v|e", "u",
                    "Whether an edge's source, destination or id indexes lhs. Sources that index "
                    "no operand are not read."),
    HK_CHOICE_PARAM("rhs_target", "u|v|e", "v", "The same for rhs."),
    HK_EDGE_IDS_PARAM,
    HK_PLAN_PARAM,
    HK_OPTIONAL_INT_PARAM("num_edges",
                          "The rows of out, given edge_ids; by default those of an operand whose "
                          "target is e, or else the slots."),
};

static const hk_param results[] = {
    HK_TENSOR_PARAM("out", HK_REAL_TYPES, 0,
                    "[edges, ...] By edge id, and 0 where no slot names the row. Of lhs's type, or "
                    "rhs's without lhs. The trailing axes broadcast as in NumPy; dot's last is 1."),
};

// Reads one operand, and narrows the bound of the ids that index it.
static hk_status read_operand(hk_frame *frame, int param, hk_csr *graph, hk_operand *operand) {
  HK_TRY(hk_input_matrix(frame, param, &operand->values));
  operand->target = (hk_target)hk_choice(frame, param == LHS ? LHS_TARGET : RHS_TARGET);
  const int64_t num_rows = operand->values.num_rows;
  if (operand->target == HK_DESTINATION) {
    if (num_rows == graph->num_rows) return HK_OK;
    return hk_fail(frame, HK_ERR_ARGUMENT,
                   "%s has %" PRId64 " rows; needs one per destination (%" PRId64 ")",
                   hk_param_name(frame, param), num_rows, graph->num_rows);
  }
  if (operand->target == HK_EDGE && !hk_given(frame, EDGE_IDS)) {
    return hk_cover_edges(frame, param, graph->num_slots, NULL);
  }
  hk_ids *ids = operand->target == HK_SOURCE ? &graph->indices : &graph->edge_ids;
  if (num_rows < ids->bound) {
    hk_bound_ids(frame, ids, num_rows, param == LHS ? "the rows of lhs" : "the rows of rhs");
  }
  return HK_OK;
}

static hk_status check_types(hk_frame *frame, const hk_sddmm_job *job) {
  const hk_real lhs = job->lhs.values.type;
  const hk_real rhs = job->rhs.values.type;
  if (lhs == rhs || hk_max(lhs, rhs) == HK_F32) return HK_OK;
  return hk_fail(frame, HK_ERR_ARGUMENT,
                 "lhs is %s and rhs is %s; they must have one type, or be a half and float32",
                 hk_type_text(hk_input(frame, LHS)->type).chars,
                 hk_type_text(hk_input(frame, RHS)->type).chars);
}

static hk_status read_depth(hk_frame *frame, hk_sddmm_job *job) {
  const hk_view *lhs = hk_input(frame, LHS);
  const hk_view *rhs = hk_input(frame, RHS);
  const int64_t depth = hk_feature_extent(lhs, 0);
  if (depth != hk_feature_extent(rhs, 0)) {
    return hk_fail(frame, HK_ERR_ARGUMENT,
                   "lhs has shape %s and rhs has shape %s; for dot their last axes must be equal",
                   hk_shape_text(&lhs->shape).chars, hk_shape_text(&rhs->shape).chars);
  }
  if (hk_max(depth, hk_max(lhs->width, rhs->width)) > HK_MAX_WIDTH) {
    return hk_fail(frame, HK_ERR_UNSUPPORTED, "lhs or rhs has rows of 2^30 values or more");
  }
  job->depth = (int32_t)depth;
  return HK_OK;
}

static hk_status count_edges(hk_frame *frame, hk_sddmm_job *job, int64_t *num_edges) {
  hk_csr *graph = &job->graph;
  *num_edges = job->lhs.target == HK_EDGE   ? job->lhs.values.num_rows
               : job->rhs.target == HK_EDGE ? job->rhs.values.num_rows
                                            : graph->num_slots;
  if (hk_given(frame, NUM_EDGES)) HK_TRY(hk_input_count(frame, NUM_EDGES, num_edges));
  if (!hk_given(frame, EDGE_IDS) && *num_edges != graph->num_slots) {
    return hk_fail(frame, HK_ERR_ARGUMENT,
                   "num_edges is %" PRId64 "; without edge_ids it must be the slots (%" PRId64 ")",
                   *num_edges, graph->num_slots);
  }
  if (*num_edges < graph->edge_ids.bound) {
    hk_bound_ids(frame, &graph->edge_ids, *num_edges, "the rows of out");
  }
  return HK_OK;
}

static hk_status sddmm_csr(hk_frame *frame) {
  const bool is_dot = hk_choice(frame, OP) == DOT;
  hk_sddmm_job job = {.op = is_dot ? HK_MUL : (hk_binary)hk_choice(frame, OP), .depth = 1};
  hk_csr *graph = &job.graph;
  HK_TRY(hk_input_csr(frame, HK_INDPTR, HK_INDICES, graph));
  HK_TRY(hk_input_edge_ids(frame, EDGE_IDS, &graph->indices, &graph->indptr, &graph->edge_ids));
  HK_TRY(hk_require_operands(frame, job.op, LHS, RHS));
  const int left = hk_reads_lhs(job.op) ? LHS : RHS;
  const int right = hk_reads_rhs(job.op) ? RHS : LHS;
  HK_TRY(read_operand(frame, left, graph, &job.lhs));
  HK_TRY(read_operand(frame, right, graph, &job.rhs));
  HK_TRY(check_types(frame, &job));
  if (is_dot) HK_TRY(read_depth(frame, &job));
  HK_TRY(hk_input_plan(frame, PLAN, graph, &job.plan, &job.runs));

  hk_shape shape = {0};
  HK_TRY(count_edges(frame, &job, &shape.extents[0]));
  HK_TRY(hk_broadcast_operands(frame, left, right, is_dot, &shape, &job.broadcast));
  HK_TRY(hk_result_matrix(frame, 0, hk_input(frame, left)->type, &shape, &job.out));
  return hk_run(frame, HK_KERNELS(hk_sddmm), &job);
}
HK_REGISTER_OP(
    sddmm_csr, .name = "sddmm.csr", .flags = HK_OP_EVERYWHERE,
    .doc = "A value for each edge e = (u -> v): out[e] = op(lhs[u, v or e], rhs[u, v or e]).",
    HK_PARAMS(params), HK_RESULTS(results))
