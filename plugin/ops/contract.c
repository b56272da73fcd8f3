// coarsen.contract: the graph of a graph's clusters.
#include "kernels/contract/contract.h"

#include "plugin/ops/graph_params.h"

enum { LABELS = HK_AFTER_CSR, NUM_CLUSTERS, W, EDGE_IDS, CAPACITY };
static const hk_param params[] = {
    HK_CSR_PARAMS,
    HK_TENSOR_PARAM("labels", HK_ID_TYPES, 0, "[rows] The cluster of each vertex."),
    {"num_clusters",
     "Bounds labels. A tensor of one element is read back, which waits for the device.",
     HK_ID_TYPES,
     HK_INT | HK_TENSOR,
     0,
     {HK_NONE}},
    HK_TENSOR_PARAM("w", HK_REAL_TYPES, HK_PARAM_OPTIONAL, "[edges] Weights; by default 1."),
    HK_EDGE_IDS_PARAM,
    HK_CAPACITY_PARAM,
};

enum { OUT_INDPTR, OUT_INDICES, OUT_W, INNER_W, COUNT };
static const hk_param results[] = {
    HK_TENSOR_PARAM("out_indptr", HK_ID_TYPES, 0, "[num_clusters + 1] Of indptr's type."),
    HK_TENSOR_PARAM("out_indices", HK_ID_TYPES, HK_PARAM_DATA_SIZED,
                    "[count] Of indices' type. Each row rises, and has no self-loop."),
    HK_TENSOR_PARAM(
        "out_w", HK_REAL_TYPES, HK_PARAM_DATA_SIZED,
        "[count] The sum of the entries that each edge stands for; of w's type, or f32."),
    HK_TENSOR_PARAM("inner_w", HK_REAL_TYPES, 0,
                    "[num_clusters] The sum of the entries with both ends in each cluster."),
    HK_COUNT_RESULT,
};

// Gives -1 for a tensor under HK_CALL_INFER.
static hk_status read_num_clusters(hk_frame *frame, int64_t *count) {
  const hk_view *view = hk_input(frame, NUM_CLUSTERS);
  *count = view ? -1 : hk_input_int(frame, NUM_CLUSTERS);
  if (view && view->num_rows * view->width != 1) {
    return hk_fail(frame, HK_ERR_ARGUMENT, "num_clusters has shape %s; must have one element",
                   hk_shape_text(&view->shape).chars);
  }
  if (view && !view->data) return HK_OK;
  if (view)
    HK_TRY(hk_read_id(frame, &(hk_ids){view->data, .wide = view->type.bits == 64}, 0, count));
  if (hk_in_range(*count, INT64_C(1) << 31)) return HK_OK;
  return hk_fail(frame, HK_ERR_ARGUMENT, "num_clusters is %" PRId64 "; must be in [0, 2^31)",
                 *count);
}

static hk_status read_graph(hk_frame *frame, hk_contract_job *job) {
  hk_csr *graph = &job->graph;
  HK_TRY(hk_input_csr(frame, HK_INDPTR, HK_INDICES, graph));
  hk_bound_ids(frame, &graph->indices, graph->num_rows, "the rows");
  HK_TRY(hk_input_edge_ids(frame, EDGE_IDS, &graph->indices, &graph->indptr, &graph->edge_ids));
  HK_TRY(hk_input_weights(frame, W, graph->num_slots, &graph->edge_ids, &job->w));
  if (!job->w.given) job->w.values.type = HK_F32;
  HK_TRY(hk_input_ids(frame, LABELS, &job->labels));
  if (job->labels.count == graph->num_rows) return HK_OK;
  return hk_fail(frame, HK_ERR_ARGUMENT,
                 "labels has %" PRId64 " entries; needs one per row (%" PRId64 ")",
                 job->labels.count, graph->num_rows);
}

static hk_status take_sums(hk_frame *frame, int result, const hk_weights *w, int64_t count,
                           hk_matrix *sums) {
  const DLDataType type = w->given ? hk_input(frame, W)->type : (DLDataType){kDLFloat, 32, 1};
  void *data = NULL;
  HK_TRY(hk_result_vector(frame, result, type, count, &data));
  *sums = (hk_matrix){data, count, 1, hk_real_bytes(w->values.type), w->values.type};
  return HK_OK;
}

static hk_status list_members(hk_frame *frame, hk_contract_job *job) {
  hk_to_csr_job sort = {job->labels,
                        .out = {.num_rows = job->labels.bound, .num_slots = job->labels.count}};
  HK_TRY(hk_require_room(frame, &job->labels, job->labels.count, "rows"));
  HK_TRY(hk_sort_into_scratch(frame, true, &sort));
  job->members = sort.out;
  return HK_OK;
}

static hk_status take_edges(hk_frame *frame, hk_contract_job *job) {
  HK_TRY(hk_settle_size(frame, HK_KERNELS(hk_contract_count), job, &job->size));
  const int64_t length = job->size.length;
  HK_TRY(hk_result_ids(frame, OUT_INDICES, job->graph.indices.wide, length, &job->out_indices));
  return take_sums(frame, OUT_W, &job->w, length, &job->out_w);
}

static hk_status contract(hk_frame *frame) {
  char *notes = NULL;
  bool swapped = false;
  hk_contract_job job = {.notes = &notes, .swapped = &swapped};
  const hk_ids *indptr = &job.graph.indptr;
  int64_t num_clusters = 0;
  HK_TRY(read_graph(frame, &job));
  HK_TRY(read_num_clusters(frame, &num_clusters));
  hk_bound_ids(frame, &job.labels, hk_max(num_clusters, 0),
               "num_clusters (a matching's labels need relabel)");
  HK_TRY(hk_result_size(frame, CAPACITY, COUNT, indptr, &job.size));
  HK_TRY(hk_result_ids(frame, OUT_INDPTR, indptr->wide, num_clusters < 0 ? -1 : num_clusters + 1,
                       &job.out_indptr));
  HK_TRY(take_sums(frame, INNER_W, &job.w, num_clusters, &job.inner_w));
  const bool padded = job.size.length >= 0;
  if (padded) HK_TRY(take_edges(frame, &job));
  if (hk_on_cpu(frame)) HK_TRY(list_members(frame, &job));
  if (!padded) HK_TRY(take_edges(frame, &job));
  return hk_run(frame, HK_KERNELS(hk_contract_write), &job);
}
HK_REGISTER_OP(contract, .name = "coarsen.contract", .flags = HK_OP_EVERYWHERE,
               .doc =
                   "Merges each cluster of a square graph into one vertex, and parallel edges by "
                   "their sum, which does not depend on their order.",
               HK_PARAMS(params), HK_RESULTS(results))
