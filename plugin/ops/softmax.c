// softmax.*: a softmax over the edges into each row, and its gradient.
#include "kernels/softmax/softmax.h"

#include "kernels/message/clear.h"
#include "plugin/ops/graph_params.h"

enum { VALUES = HK_INDPTR + 1, GRAD };

static const hk_param results[] = {
    HK_TENSOR_PARAM("out", HK_REAL_TYPES, 0,
                    "[edges, ...] By edge id, like the input; 0 where no slot names the edge."),
};

static hk_status run(hk_frame *frame, int edge_ids, hk_softmax_job *job) {
  const bool mapped = hk_given(frame, edge_ids);
  const hk_view *values = hk_input(frame, VALUES);
  hk_csr *graph = &job->graph;
  HK_TRY(hk_input_matrix(frame, VALUES, &job->values));
  HK_TRY(hk_input_offsets(frame, HK_INDPTR, mapped ? edge_ids : VALUES, graph));
  HK_TRY(hk_input_ids(frame, edge_ids, &graph->edge_ids));
  if (mapped) HK_TRY(hk_require_same_type(frame, &graph->edge_ids, &graph->indptr));
  HK_TRY(hk_cover_edges(frame, VALUES, graph->num_slots, &graph->edge_ids));
  HK_TRY(hk_result_matrix(frame, 0, values->type, &values->shape, &job->out));
  if (mapped) HK_TRY(hk_run(frame, HK_KERNELS(hk_clear), &job->out));
  return hk_run(frame, HK_KERNELS(hk_softmax), job);
}

static const hk_param forward_params[] = {
    HK_INDPTR_PARAM,
    HK_TENSOR_PARAM(
        "scores", HK_REAL_TYPES, 0,
        "[edges, ...] By edge id. Without edge_ids, rows past indptr's end are padding."),
    HK_EDGE_IDS_PARAM,
};

static hk_status softmax_edges(hk_frame *frame) {
  return run(frame, VALUES + 1, &(hk_softmax_job){0});
}
HK_REGISTER_OP(softmax_edges, .name = "softmax.edges", .flags = HK_OP_EVERYWHERE,
               .doc = "A softmax of the scores of each row's edges, for each trailing element.",
               HK_PARAMS(forward_params), HK_RESULTS(results))

static const hk_param backward_params[] = {
    HK_INDPTR_PARAM,
    HK_TENSOR_PARAM("y", HK_REAL_TYPES, 0, "[edges, ...] What softmax.edges gave."),
    HK_TENSOR_PARAM("grad", HK_REAL_TYPES, 0, "The gradient of y, of its type and shape."),
    HK_EDGE_IDS_PARAM,
};

static hk_status softmax_edges_backward(hk_frame *frame) {
  hk_softmax_job job = {.backward = true};
  HK_TRY(hk_require_same_shape(frame, GRAD, VALUES));
  HK_TRY(hk_input_matrix(frame, VALUES, &job.values));
  HK_TRY(hk_input_matrix(frame, GRAD, &job.grad));
  if (job.grad.type != job.values.type) {
    return hk_fail(frame, HK_ERR_ARGUMENT, "grad is %s; must be %s, like y",
                   hk_type_text(hk_input(frame, GRAD)->type).chars,
                   hk_type_text(hk_input(frame, VALUES)->type).chars);
  }
  return run(frame, GRAD + 1, &job);
}
HK_REGISTER_OP(softmax_edges_backward, .name = "softmax.edges.backward", .flags = HK_OP_EVERYWHERE,
               .doc = "The gradient of the scores: y * (grad - the row's sum of y * grad).",
               HK_PARAMS(backward_params), HK_RESULTS(results))
