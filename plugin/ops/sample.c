// sample.*: one layer of neighbour sampling, as a list of edges or as a compacted block.
#include "kernels/sample/math.h"
#include "plugin/ops/graph_params.h"

// Positions after the graph's parameters. Every sampler has the first group, and LABOR the second.
enum { TARGETS, FANOUT, KEY, W, EDGE_IDS, NUM_BATCH_PARAMS };
enum { ROUNDS = NUM_BATCH_PARAMS, NODE_IDS, FIXED_FANOUT, KEY2, BLEND, NUM_LABOR_PARAMS };
// Positions after those.
enum { LAYER, NUM_COLS, CAPACITY, METHOD = CAPACITY, NODE_CAPACITY, EDGE_CAPACITY };

// clang-format off
#define BATCH_PARAMS                                                                               \
  HK_TENSOR_PARAM("targets", HK_ID_TYPES, 0,                                                       \
                  "[batch] The rows to sample, which may repeat; -1 is an empty row."),            \
  HK_INT_PARAM("fanout", "The number of edges wanted for each target; -1 for all."),               \
  HK_KEY_PARAM("key", 0, "Decides every draw."),                                                   \
  HK_WEIGHTS_PARAM,                                                                                \
  HK_EDGE_IDS_PARAM

#define LABOR_PARAMS                                                                               \
  HK_DEFAULT_INT_PARAM("importance_rounds", 0,                                                     \
                       "Rounds that trade more edges for fewer vertices; negative to converge."),  \
  HK_TENSOR_PARAM("node_ids", HK_ID_TYPES, HK_PARAM_OPTIONAL,                                      \
                  "[num_cols] The id for which each source draws; by default its own."),           \
  HK_FLAG_PARAM("fixed_fanout", "Keep exactly fanout edges of each row that has as many."),        \
  HK_KEY_PARAM("key2", HK_PARAM_OPTIONAL, "A second key, for batches that depend on each other."), \
  {"blend", "How far the draws have moved from key to key2, in [0, 1).", "float32|float64",        \
   HK_FLOAT | HK_TENSOR, HK_PARAM_OPTIONAL, {HK_FLOAT, 0, {.f = 0}}}

#define LAYER_PARAMS                                                                               \
  HK_DEFAULT_INT_PARAM("layer", 0, "Hashed with key, so that one key serves a whole batch."),      \
  HK_OPTIONAL_NUM_COLS_PARAM

#define EDGE_RESULTS                                                                               \
  HK_TENSOR_PARAM("out_rows", HK_ID_TYPES, HK_PARAM_DATA_SIZED,                                    \
                  "[count] Each kept edge's target, of out_cols' type."),                          \
  HK_TENSOR_PARAM("out_cols", HK_ID_TYPES, HK_PARAM_DATA_SIZED,                                    \
                  "[count] Its source, of the second parameter's type."),                          \
  HK_TENSOR_PARAM("out_edge_ids", HK_ID_TYPES, HK_PARAM_DATA_SIZED,                                \
                  "[count] Its edge id, of the first parameter's type.")

#define IMPORTANCE_RESULT                                                                          \
  HK_TENSOR_PARAM("importance", "float32|float64", HK_PARAM_DATA_SIZED | HK_PARAM_OPTIONAL,        \
                  "Each kept edge's weight in its row's mean; made given w or importance_rounds, " \
                  "unless the fanout is fixed.")
// clang-format on

// ---- Arguments

// The ids of a graph in either layout: those that results take their types from, and their map.
typedef struct graph_ids {
  const hk_ids *edges;
  hk_ids *sources, *edge_ids;
} graph_ids;

static graph_ids ids_of_csr(hk_csr *graph) {
  return (graph_ids){&graph->indptr, &graph->indices, &graph->edge_ids};
}

// `first` is the position of BATCH_PARAMS, and `last` that of LAYER_PARAMS.
static hk_status read_batch(hk_frame *frame, int first, int last, graph_ids graph,
                            hk_sample_job *job) {
  const int64_t num_rows = job->graph.num_rows;
  HK_TRY(hk_bound_columns(frame, last + NUM_COLS, num_rows, graph.sources));
  HK_TRY(hk_require_room(frame, graph.sources, num_rows, "rows"));
  HK_TRY(hk_input_ids(frame, first + TARGETS, &job->targets));
  hk_bound_ids(frame, &job->targets, num_rows, "the rows, or be -1");
  job->labels = job->targets;
  HK_TRY(hk_input_edge_ids(frame, first + EDGE_IDS, graph.sources, graph.edges, graph.edge_ids));
  HK_TRY(hk_input_weights(frame, first + W, graph.sources->count, graph.edge_ids, &job->w));
  HK_TRY(hk_input_key(frame, first + KEY, &job->key));
  job->key2 = job->key;
  HK_TRY(hk_input_count(frame, last + LAYER, &job->layer));
  const int64_t fanout = hk_input_int(frame, first + FANOUT);
  job->fanout = fanout == -1 ? HK_EVERY_EDGE : hk_min(fanout, HK_EVERY_EDGE);
  if (fanout >= -1) return HK_OK;
  return hk_fail(frame, HK_ERR_ARGUMENT,
                 "fanout is %" PRId64 "; must not be negative, or be -1 for every edge", fanout);
}

static hk_status read_blend(hk_frame *frame, int param, hk_blend *blend) {
  const hk_view *view = hk_input(frame, param);
  *blend = (hk_blend){.parameter = (uint32_t)param};
  if (view) {
    const hk_real type = view->type.bits == 64 ? HK_F64 : HK_F32;
    blend->tensor = (hk_matrix){view->data, 1, 1, hk_real_bytes(type), type};
    if (view->num_rows * view->width == 1) return HK_OK;
    return hk_fail(frame, HK_ERR_ARGUMENT, "blend has shape %s; must have one element",
                   hk_shape_text(&view->shape).chars);
  }
  const double value = hk_input_float(frame, param);
  blend->value = value;
  if (value >= 0 && value < 1) return HK_OK;
  return hk_fail(frame, HK_ERR_ARGUMENT, "blend is %g; must be in [0, 1)", value);
}

static hk_status read_labor(hk_frame *frame, int first, int64_t num_cols, hk_sample_job *job) {
  HK_TRY(hk_input_ids(frame, first + NODE_IDS, &job->node_ids));
  if (hk_given(frame, first + NODE_IDS) && job->node_ids.count < num_cols) {
    return hk_fail(frame, HK_ERR_ARGUMENT,
                   "node_ids has %" PRId64 " entries; needs one per column (%" PRId64 ")",
                   job->node_ids.count, num_cols);
  }
  if (hk_given(frame, first + KEY2)) HK_TRY(hk_input_key(frame, first + KEY2, &job->key2));
  HK_TRY(read_blend(frame, first + BLEND, &job->blend));
  const int64_t rounds = hk_input_int(frame, first + ROUNDS);
  job->num_rounds = rounds < 0 ? HK_MOST_ROUNDS : (int)hk_min(rounds, HK_MOST_ROUNDS);
  job->keep = job->w.given || rounds != 0 ? HK_BY_SCALE : HK_BY_CHANCE;
  if (!hk_flag(frame, first + FIXED_FANOUT)) return HK_OK;
  job->keep = HK_BY_RANK;
  if (rounds == 0) return HK_OK;
  return hk_fail(frame, HK_ERR_ARGUMENT,
                 "importance_rounds is %" PRId64 "; must be 0 with fixed_fanout", rounds);
}

static void sample_independently(hk_sample_job *job) {
  job->by_slot = true;
  job->keep = job->w.given || job->fanout > HK_MOST_PICKS ? HK_BY_RANK : HK_BY_PICKS;
}

// ---- Results

// Three results in a row: the sources, the edge ids and, where the job has them, the importances.
static hk_status take_edges(hk_frame *frame, int first, graph_ids graph, hk_sample_job *job) {
  const int64_t length = job->size.length;
  HK_TRY(hk_result_ids(frame, first, graph.sources->wide, length, &job->out_cols));
  HK_TRY(hk_result_ids(frame, first + 1, graph.edges->wide, length, &job->out_edge_ids));
  if (job->keep != HK_BY_SCALE) return HK_OK;
  const hk_real type = job->w.values.type == HK_F64 ? HK_F64 : HK_F32;
  const int64_t bytes = hk_real_bytes(type);
  void *data = NULL;
  HK_TRY(hk_result_vector(frame, first + 2, (DLDataType){kDLFloat, 8 * bytes, 1}, length, &data));
  job->importance = (hk_matrix){data, length, 1, bytes, type};
  return HK_OK;
}

enum { OUT_ROWS, OUT_COLS, NEIGHBORS_COUNT = OUT_COLS + 2, LABOR_COUNT };
static const hk_param labor_results[] = {EDGE_RESULTS, IMPORTANCE_RESULT, HK_COUNT_RESULT};
static const hk_param neighbors_results[] = {EDGE_RESULTS, HK_COUNT_RESULT};

static hk_status take_edge_list(hk_frame *frame, graph_ids graph, hk_sample_job *job) {
  HK_TRY(hk_settle_size(frame, HK_KERNELS(hk_sample_count), job, &job->size));
  HK_TRY(hk_result_ids(frame, OUT_ROWS, graph.sources->wide, job->size.length, &job->out_rows));
  return take_edges(frame, OUT_COLS, graph, job);
}

static hk_status sample_csr(hk_frame *frame, int capacity, int count, hk_sample_job *job) {
  HK_TRY(hk_result_size(frame, capacity, count, &job->graph.indptr, &job->size));
  HK_TRY(take_edge_list(frame, ids_of_csr(&job->graph), job));
  return hk_run(frame, HK_KERNELS(hk_sample_write), job);
}

// ---- Ops

static hk_status read_labor_csr(hk_frame *frame, hk_sample_job *job) {
  HK_TRY(hk_input_csr(frame, HK_INDPTR, HK_INDICES, &job->graph));
  HK_TRY(read_batch(frame, HK_AFTER_CSR, HK_AFTER_CSR + NUM_LABOR_PARAMS, ids_of_csr(&job->graph),
                    job));
  return read_labor(frame, HK_AFTER_CSR, job->graph.indices.bound, job);
}

static const hk_param labor_params[] = {HK_CSR_PARAMS, BATCH_PARAMS, LABOR_PARAMS, LAYER_PARAMS,
                                        HK_CAPACITY_PARAM};

static hk_status labor(hk_frame *frame) {
  char *notes = NULL;
  hk_sample_job job = {.notes = &notes};
  HK_TRY(read_labor_csr(frame, &job));
  return sample_csr(frame, HK_AFTER_CSR + NUM_LABOR_PARAMS + CAPACITY, LABOR_COUNT, &job);
}
HK_REGISTER_OP(labor, .name = "sample.labor", .flags = HK_OP_EVERYWHERE,
               .doc =
                   "Layer-neighbour sampling: the targets' rows share one draw for each source, "
                   "and so touch fewer vertices than independent rows of the same variance.",
               HK_PARAMS(labor_params), HK_RESULTS(labor_results))

// Gives the job a CSR of the batch's own rows. Counting their entries takes a wait, so a padded
// call on a GPU makes room for all the graph's.
static hk_status sort_batch(hk_frame *frame, hk_to_csr_job *sort, hk_sample_job *job) {
  const bool wide = sort->rows.wide;
  const int64_t num_targets = job->targets.count;
  const bool waits = job->size.length < 0 || hk_on_cpu(frame);
  char *notes = NULL;
  hk_slice_job slice = {*sort, job->targets, {.length = waits ? -1 : sort->rows.count}, &notes};
  HK_TRY(hk_scratch_ids(frame, true, 1, &slice.size.count));
  HK_TRY(hk_settle_size(frame, HK_KERNELS(hk_graph_slice_count), &slice, &slice.size));
  const int64_t length = slice.size.length;
  HK_TRY(hk_scratch_like(frame, &sort->rows, wide, length, &slice.rows));
  HK_TRY(hk_scratch_like(frame, &sort->cols, sort->cols.wide, length, &slice.cols));
  HK_TRY(hk_scratch_like(frame, &sort->edge_ids, wide, length, &slice.edge_ids));
  HK_TRY(hk_scratch_like(frame, &job->targets, wide, num_targets, &slice.local_targets));
  HK_TRY(hk_run_early(frame, HK_KERNELS(hk_graph_slice_write), &slice));
  slice.rows.bound = slice.local_targets.bound = num_targets;
  *sort = (hk_to_csr_job){slice.rows, slice.cols, slice.edge_ids, .with_cols = true,
                          .out = {.num_rows = num_targets, .num_slots = length}};
  HK_TRY(hk_sort_into_scratch(frame, true, sort));
  job->graph = sort->out;
  job->targets = slice.local_targets;
  return HK_OK;
}

static const hk_param coo_params[] = {HK_COO_PARAMS, BATCH_PARAMS, LABOR_PARAMS, LAYER_PARAMS,
                                      HK_CAPACITY_PARAM};

static hk_status labor_coo(hk_frame *frame) {
  enum { LAST = HK_AFTER_COO + NUM_LABOR_PARAMS };
  char *notes = NULL;
  hk_sample_job job = {.notes = &notes};
  hk_to_csr_job sort;
  const graph_ids graph = {&sort.rows, &sort.cols, &sort.edge_ids};
  HK_TRY(hk_input_coo(frame, &sort));
  job.graph.num_rows = sort.out.num_rows;
  HK_TRY(read_batch(frame, HK_AFTER_COO, LAST, graph, &job));
  HK_TRY(hk_require_room(frame, &sort.rows, job.targets.count, "targets"));
  HK_TRY(read_labor(frame, HK_AFTER_COO, sort.cols.bound, &job));
  HK_TRY(hk_result_size(frame, LAST + CAPACITY, LABOR_COUNT, &sort.rows, &job.size));
  const bool padded = job.size.length >= 0;
  if (padded) HK_TRY(take_edge_list(frame, graph, &job));
  HK_TRY(sort_batch(frame, &sort, &job));
  if (!padded) HK_TRY(take_edge_list(frame, graph, &job));
  return hk_run(frame, HK_KERNELS(hk_sample_write), &job);
}
HK_REGISTER_OP(labor_coo, .name = "sample.labor_coo", .flags = HK_OP_EVERYWHERE,
               .doc =
                   "sample.labor on an edge list. It reads every entry on every call: convert a "
                   "graph that is used twice with graph.coo_to_csr.",
               HK_PARAMS(coo_params), HK_RESULTS(labor_results))

static const hk_param neighbors_params[] = {HK_CSR_PARAMS, BATCH_PARAMS, LAYER_PARAMS,
                                            HK_CAPACITY_PARAM};

static hk_status neighbors(hk_frame *frame) {
  enum { LAST = HK_AFTER_CSR + NUM_BATCH_PARAMS };
  char *notes = NULL;
  hk_sample_job job = {.notes = &notes};
  HK_TRY(hk_input_csr(frame, HK_INDPTR, HK_INDICES, &job.graph));
  HK_TRY(read_batch(frame, HK_AFTER_CSR, LAST, ids_of_csr(&job.graph), &job));
  sample_independently(&job);
  return sample_csr(frame, LAST + CAPACITY, NEIGHBORS_COUNT, &job);
}
HK_REGISTER_OP(neighbors, .name = "sample.neighbors", .flags = HK_OP_EVERYWHERE,
               .doc =
                   "Draws fanout edges of each target's row without replacement, in proportion to "
                   "w, and independently of the other rows.",
               HK_PARAMS(neighbors_params), HK_RESULTS(neighbors_results))

static const hk_param block_params[] = {
    HK_CSR_PARAMS,
    BATCH_PARAMS,
    LABOR_PARAMS,
    LAYER_PARAMS,
    HK_CHOICE_PARAM("method", "labor|neighbors", "labor", "The op whose sample this is."),
    HK_OPTIONAL_INT_PARAM("node_capacity", "The length of nodes, which is then padded."),
    HK_OPTIONAL_INT_PARAM("edge_capacity", "The length of the per-edge results, likewise."),
};

enum { NODES, OUT_INDPTR, OUT_INDICES, NUM_NODES = OUT_INDICES + 3, NUM_EDGES };
static const hk_param block_results[] = {
    HK_TENSOR_PARAM("nodes", HK_ID_TYPES, HK_PARAM_DATA_SIZED,
                    "[num_nodes] The targets, then the other sources: the next layer's targets."),
    HK_TENSOR_PARAM("out_indptr", HK_ID_TYPES, 0, "[batch + 1] A row for each target."),
    HK_TENSOR_PARAM("out_indices", HK_ID_TYPES, HK_PARAM_DATA_SIZED,
                    "[num_edges] Each kept edge's source, as a position in nodes."),
    HK_TENSOR_PARAM("out_edge_ids", HK_ID_TYPES, HK_PARAM_DATA_SIZED, "[num_edges] Its edge id."),
    IMPORTANCE_RESULT,
    HK_TENSOR_PARAM("num_nodes", HK_ID_TYPES, 0, "[1] The length of nodes without padding."),
    HK_TENSOR_PARAM("num_edges", HK_ID_TYPES, 0, "[1] That of the per-edge results."),
};

static hk_status read_method(hk_frame *frame, int param, hk_sample_job *job) {
  if (hk_choice(frame, param) == 0) return HK_OK;
  const int unused = job->num_rounds                            ? ROUNDS
                     : hk_given(frame, HK_AFTER_CSR + NODE_IDS) ? NODE_IDS
                     : hk_given(frame, HK_AFTER_CSR + KEY2)     ? KEY2
                                                                : 0;
  sample_independently(job);
  if (!unused) return HK_OK;
  return hk_fail(frame, HK_ERR_ARGUMENT, "%s is given, but method \"neighbors\" does not use it",
                 hk_param_name(frame, HK_AFTER_CSR + unused));
}

static hk_status block(hk_frame *frame) {
  enum { LAST = HK_AFTER_CSR + NUM_LABOR_PARAMS };
  char *notes[2] = {NULL, NULL};
  hk_sample_job job = {.notes = &notes[0]};
  hk_compact_job compact = {.notes = &notes[1]};
  const graph_ids graph = ids_of_csr(&job.graph);
  HK_TRY(read_labor_csr(frame, &job));
  HK_TRY(read_method(frame, LAST + METHOD, &job));
  HK_TRY(hk_result_size(frame, LAST + NODE_CAPACITY, NUM_NODES, graph.sources, &compact.size));
  HK_TRY(hk_result_size(frame, LAST + EDGE_CAPACITY, NUM_EDGES, graph.edges, &job.size));
  HK_TRY(
      hk_result_ids(frame, OUT_INDPTR, graph.edges->wide, job.targets.count + 1, &job.out_indptr));
  HK_TRY(hk_settle_size(frame, HK_KERNELS(hk_sample_count), &job, &job.size));
  HK_TRY(take_edges(frame, OUT_INDICES, graph, &job));
  compact.targets = job.targets;
  compact.ids = compact.local_ids = job.out_cols;
  compact.ids.bound = graph.sources->bound;
  compact.ids.parameter = graph.sources->parameter;
  const bool padded = compact.size.length >= 0;
  if (padded) HK_TRY(hk_result_nodes(frame, NODES, &compact));
  HK_TRY(hk_run_early(frame, HK_KERNELS(hk_sample_write), &job));
  if (!padded) HK_TRY(hk_result_nodes(frame, NODES, &compact));
  return hk_run(frame, HK_KERNELS(hk_graph_compact_write), &compact);
}
HK_REGISTER_OP(block, .name = "sample.block", .flags = HK_OP_EVERYWHERE,
               .doc = "Samples one layer and compacts it into a CSR that is ready for spmm.csr.",
               HK_PARAMS(block_params), HK_RESULTS(block_results))
