// coarsen.match: pairs of neighbours, to be merged into one vertex each.
#include "kernels/match/match.h"

#include "plugin/ops/graph_params.h"

enum { KEY = HK_AFTER_CSR, W, EDGE_IDS, RELABEL };
static const hk_param match_params[] = {
    HK_CSR_PARAMS,
    HK_KEY_PARAM("key", 0, "64 bits that break ties, and without w make every choice."),
    HK_TENSOR_PARAM("w", HK_REAL_TYPES, HK_PARAM_OPTIONAL,
                    "[edges] Weights of any sign, which must not be NaN. The heaviest go first."),
    HK_EDGE_IDS_PARAM,
    HK_FLAG_PARAM("relabel", "Number the clusters from 0, in the order of their lowest vertices."),
};

enum { LABELS, NUM_CLUSTERS };
static const hk_param match_results[] = {
    HK_TENSOR_PARAM("labels", HK_ID_TYPES, 0,
                    "[rows] The lower vertex of a pair, or a single itself; of indices' type."),
    HK_TENSOR_PARAM("num_clusters", HK_ID_TYPES, 0, "[1] The pairs plus the singles."),
};

static hk_status match(hk_frame *frame) {
  hk_match_job job = {.relabel = hk_flag(frame, RELABEL)};
  hk_csr *graph = &job.graph;
  HK_TRY(hk_input_csr(frame, HK_INDPTR, HK_INDICES, graph));
  HK_TRY(hk_input_key(frame, KEY, &job.key));
  HK_TRY(hk_input_edge_ids(frame, EDGE_IDS, &graph->indices, &graph->indptr, &graph->edge_ids));
  HK_TRY(hk_input_weights(frame, W, graph->num_slots, &graph->edge_ids, &job.w));
  HK_TRY(hk_require_room(frame, &graph->indices, graph->num_rows, "rows"));
  if (graph->num_rows > HK_MAX_MATCHED_ROWS) {
    return hk_fail(frame, HK_ERR_UNSUPPORTED, "indptr has %" PRId64 " rows; must have under 2^32",
                   graph->num_rows);
  }
  hk_bound_ids(frame, &graph->indices, graph->num_rows, "the rows of a square graph");
  HK_TRY(hk_result_ids(frame, LABELS, graph->indices.wide, graph->num_rows, &job.labels));
  HK_TRY(hk_result_ids(frame, NUM_CLUSTERS, graph->indices.wide, 1, &job.num_clusters));
  return hk_run(frame, job.w.given ? HK_KERNELS(hk_match_greedy) : HK_KERNELS(hk_match_maximal),
                &job);
}
HK_REGISTER_OP(match, .name = "coarsen.match", .flags = HK_OP_EVERYWHERE,
               .doc =
                   "Pairs neighbours until no edge joins two singles. On a symmetric graph with "
                   "weights, it takes the edges in descending order of weight.",
               HK_PARAMS(match_params), HK_RESULTS(match_results))
