// walk.* and pinsage.*: random walks, and the vertices that they visit most.
#include "kernels/walk/walk.h"

#include "plugin/ops/graph_params.h"

// ---- Parameters of every op that walks

enum { STARTS = HK_AFTER_CSR };
#define STARTS_PARAM \
  HK_TENSOR_PARAM("starts", HK_ID_TYPES, 0, "[n] The rows to set out from; -1 goes nowhere.")

#define WALK_KEY_PARAM HK_KEY_PARAM("key", 0, "With its number, it decides each walk.")

#define STOP_PARAM                              \
  HK_DEFAULT_FLOAT_PARAM("stop_probability", 0, \
                         "The chance, in [0, 1], of ending before each traversal but the first.")

// Offsets from the first of ROUTE_PARAMS.
enum { W, EDGE_IDS, BACK_INDPTR, BACK_INDICES, NUM_COLS, BACK_W, BACK_EDGE_IDS, NUM_ROUTE_PARAMS };
#define ROUTE_PARAMS                                                                             \
  HK_WEIGHTS_PARAM, HK_EDGE_IDS_PARAM,                                                           \
      HK_TENSOR_PARAM("back_indptr", HK_ID_TYPES, HK_PARAM_OPTIONAL,                             \
                      "[cols + 1] A graph for every second step, with a row for each column."),  \
      HK_TENSOR_PARAM("back_indices", HK_ID_TYPES, HK_PARAM_OPTIONAL,                            \
                      "[back slots] Rows of the first graph, of the type of indices."),          \
      HK_OPTIONAL_INT_PARAM("num_cols",                                                          \
                            "It bounds indices; by default the rows of the next step's graph."), \
      HK_TENSOR_PARAM("back_w", HK_REAL_TYPES, HK_PARAM_OPTIONAL, "As w, for the back graph."),  \
      HK_TENSOR_PARAM("back_edge_ids", HK_ID_TYPES, HK_PARAM_OPTIONAL,                           \
                      "As edge_ids, for the back graph.")

static hk_status require_with(hk_frame *frame, int param, int needed) {
  if (!hk_given(frame, param) || hk_given(frame, needed)) return HK_OK;
  return hk_fail(frame, HK_ERR_ARGUMENT, "%s is missing; must be given with %s",
                 hk_param_name(frame, needed), hk_param_name(frame, param));
}

// The indices follow `indptr`, and the edge ids follow `w`.
static hk_status input_leg(hk_frame *frame, int indptr, int w, hk_leg *leg) {
  hk_csr *graph = &leg->graph;
  HK_TRY(hk_input_csr(frame, indptr, indptr + 1, graph));
  HK_TRY(hk_input_edge_ids(frame, w + 1, &graph->indices, &graph->indptr, &graph->edge_ids));
  return hk_input_weights(frame, w, graph->num_slots, &graph->edge_ids, &leg->w);
}

// Bounds each graph's ids by the other's rows.
static hk_status join_legs(hk_frame *frame, int num_cols, hk_csr *forward, hk_csr *back) {
  if (hk_given(frame, num_cols) && hk_input_int(frame, num_cols) != back->num_rows) {
    return hk_fail(frame, HK_ERR_ARGUMENT,
                   "num_cols is %" PRId64 "; must match the rows of back_indptr (%" PRId64 ")",
                   hk_input_int(frame, num_cols), back->num_rows);
  }
  hk_bound_ids(frame, &forward->indices, back->num_rows, "the rows of back_indptr");
  hk_bound_ids(frame, &back->indices, forward->num_rows, "the rows of indptr");
  return hk_require_same_type(frame, &back->indices, &forward->indices);
}

static hk_status input_route(hk_frame *frame, int route, hk_walks *walks) {
  HK_TRY(require_with(frame, route + BACK_INDPTR, route + BACK_INDICES));
  HK_TRY(require_with(frame, route + BACK_INDICES, route + BACK_INDPTR));
  HK_TRY(require_with(frame, route + BACK_W, route + BACK_INDPTR));
  HK_TRY(require_with(frame, route + BACK_EDGE_IDS, route + BACK_INDPTR));
  hk_csr *forward = &walks->legs[0].graph;
  walks->num_legs = hk_given(frame, route + BACK_INDPTR) ? 2 : 1;
  if (walks->num_legs == 2) {
    HK_TRY(input_leg(frame, route + BACK_INDPTR, route + BACK_W, &walks->legs[1]));
  }
  HK_TRY(input_leg(frame, HK_INDPTR, route + W, &walks->legs[0]));
  if (walks->num_legs == 2)
    return join_legs(frame, route + NUM_COLS, forward, &walks->legs[1].graph);
  return hk_bound_columns(frame, route + NUM_COLS, forward->num_rows, &forward->indices);
}

// Fills all of `walks` but the numbers of walks and of steps.
static hk_status input_walks(hk_frame *frame, int key, int stop, int route, hk_walks *walks) {
  const hk_csr *graph = &walks->legs[0].graph;
  HK_TRY(input_route(frame, route, walks));
  HK_TRY(hk_require_room(frame, &graph->indices, graph->num_rows, "rows"));
  HK_TRY(hk_input_ids(frame, STARTS, &walks->starts));
  hk_bound_ids(frame, &walks->starts, graph->num_rows, "the rows of indptr, or be -1");
  const double chance = hk_input_float(frame, stop);
  if (!(chance >= 0 && chance <= 1)) {
    return hk_fail(frame, HK_ERR_ARGUMENT, "stop_probability is %g; must be in [0, 1]", chance);
  }
  walks->stop_below = (uint64_t)(chance * 0x1p32);
  return hk_input_key(frame, key, &walks->key);
}

// ---- walk.random

enum { LENGTH = STARTS + 1, RANDOM_KEY, RANDOM_STOP, RANDOM_ROUTE };
static const hk_param random_params[] = {
    HK_CSR_PARAMS,  STARTS_PARAM, HK_INT_PARAM("length", "The most steps that a walk takes."),
    WALK_KEY_PARAM, STOP_PARAM,   ROUTE_PARAMS,
};

static const hk_param random_results[] = {
    HK_TENSOR_PARAM("traces", HK_ID_TYPES, 0,
                    "[n, length + 1] Each start and the vertices after it, of the type of indices; "
                    "-1 once the walk has ended."),
};

static hk_status walk_random(hk_frame *frame) {
  hk_walk_job job = {.walks = {.walks_per_start = 1}};
  HK_TRY(input_walks(frame, RANDOM_KEY, RANDOM_STOP, RANDOM_ROUTE, &job.walks));
  HK_TRY(hk_input_count(frame, LENGTH, &job.walks.num_steps));
  const bool wide = job.walks.legs[0].graph.indices.wide;
  const hk_shape shape = {2, {job.walks.starts.count, job.walks.num_steps + 1}};
  hk_view traces;
  HK_TRY(hk_result(frame, 0, hk_id_type(wide), &shape, &traces));
  job.traces =
      (hk_traces){{.data = traces.data, .wide = wide}, traces.row_bytes / hk_id_bytes(wide), true};
  return hk_run(frame, HK_KERNELS(hk_walk), &job);
}
HK_REGISTER_OP(walk_random, .name = "walk.random", .flags = HK_OP_EVERYWHERE,
               .doc =
                   "Walks from each start, stepping to a random entry of the present vertex's row. "
                   "With a back graph, steps alternate between the two.",
               HK_PARAMS(random_params), HK_RESULTS(random_results))

// ---- pinsage.*

#define K_PARAM HK_INT_PARAM("k", "The most ids that one segment emits; -1 for all of them.")

enum { OUT_SRC, OUT_DST, OUT_COUNT, COUNT };
static const hk_param pinsage_results[] = {
    HK_TENSOR_PARAM("out_src", HK_ID_TYPES, HK_PARAM_DATA_SIZED,
                    "Each segment's most visited ids, by falling count and then by falling id."),
    HK_TENSOR_PARAM("out_dst", HK_ID_TYPES, HK_PARAM_DATA_SIZED, "The owner of the segment."),
    HK_TENSOR_PARAM("out_count", HK_ID_TYPES, HK_PARAM_DATA_SIZED, "The number of visits."),
    HK_COUNT_RESULT,
};

static hk_status input_positive(hk_frame *frame, int param, int64_t *count) {
  if (hk_input_int(frame, param) > 0) return hk_input_count(frame, param, count);
  return hk_fail(frame, HK_ERR_ARGUMENT, "%s is %" PRId64 "; must be at least 1",
                 hk_param_name(frame, param), hk_input_int(frame, param));
}

// Runs a job that has its visits and segments. The results take the type of `typed_like`.
static hk_status emit_top_k(hk_frame *frame, int k, int capacity, const hk_ids *typed_like,
                            hk_pinsage_job job) {
  const int64_t wanted = hk_input_int(frame, k);
  if (wanted < -1) {
    return hk_fail(frame, HK_ERR_ARGUMENT, "k is %" PRId64 "; must be at least 0, or -1 for all",
                   wanted);
  }
  job.k = wanted == -1 ? job.segment_length : hk_min(wanted, job.segment_length);
  char *notes = NULL;
  job.notes = &notes;
  HK_TRY(hk_require_room(frame, typed_like, job.segment_length, "visits"));
  HK_TRY(hk_result_size(frame, capacity, COUNT, typed_like, &job.size));
  HK_TRY(hk_settle_size(frame, HK_KERNELS(hk_pinsage_count), &job, &job.size));
  HK_TRY(hk_result_ids(frame, OUT_SRC, typed_like->wide, job.size.length, &job.out_src));
  HK_TRY(hk_result_ids(frame, OUT_DST, typed_like->wide, job.size.length, &job.out_dst));
  HK_TRY(hk_result_ids(frame, OUT_COUNT, typed_like->wide, job.size.length, &job.out_count));
  return hk_run(frame, HK_KERNELS(hk_pinsage_write), &job);
}

enum { SRC, DST, VISITS_PER_NODE, SELECT_K, SELECT_CAPACITY };
static const hk_param select_params[] = {
    HK_TENSOR_PARAM("src", HK_ID_TYPES, 0,
                    "[segments * visits_per_node] The vertices visited; -1 for no visit."),
    HK_TENSOR_PARAM(
        "dst", HK_ID_TYPES, 0,
        "Like src. Only a segment's first entry, its owner, is read; -1 emits nothing."),
    HK_INT_PARAM("visits_per_node", "The length of a segment."),
    K_PARAM,
    HK_CAPACITY_PARAM,
};

static hk_status pinsage_select(hk_frame *frame) {
  hk_pinsage_job job = {0};
  HK_TRY(hk_input_ids(frame, SRC, &job.src));
  HK_TRY(hk_input_ids_beside(frame, DST, &job.src, &job.dst));
  HK_TRY(hk_require_same_type(frame, &job.dst, &job.src));
  HK_TRY(input_positive(frame, VISITS_PER_NODE, &job.segment_length));
  if (job.src.count % job.segment_length != 0) {
    return hk_fail(frame, HK_ERR_ARGUMENT,
                   "visits_per_node is %" PRId64 "; must divide the length of src (%" PRId64 ")",
                   job.segment_length, job.src.count);
  }
  job.num_segments = job.src.count / job.segment_length;
  return emit_top_k(frame, SELECT_K, SELECT_CAPACITY, &job.src, job);
}
HK_REGISTER_OP(pinsage_select, .name = "pinsage.select", .flags = HK_OP_EVERYWHERE,
               .doc = "Counts the visits in each segment, and emits its k most visited ids.",
               HK_PARAMS(select_params), HK_RESULTS(pinsage_results))

enum {
  NEIGHBORS_KEY = STARTS + 1,
  NUM_WALKS,
  NUM_TRAVERSALS,
  NEIGHBORS_STOP,
  NEIGHBORS_K,
  NEIGHBORS_ROUTE,
  NEIGHBORS_CAPACITY = NEIGHBORS_ROUTE + NUM_ROUTE_PARAMS,
};
static const hk_param neighbors_params[] = {
    HK_CSR_PARAMS,
    STARTS_PARAM,
    WALK_KEY_PARAM,
    HK_INT_PARAM("num_walks", "The walks from each start, whose visits are its segment."),
    HK_INT_PARAM("num_traversals", "The most traversals in a walk; the end of each is a visit."),
    STOP_PARAM,
    K_PARAM,
    ROUTE_PARAMS,
    HK_CAPACITY_PARAM,
};

static hk_status pinsage_neighbors(hk_frame *frame) {
  hk_pinsage_job job = {.walking = true};
  hk_walks *walks = &job.walks;
  int64_t num_traversals = 0;
  HK_TRY(input_walks(frame, NEIGHBORS_KEY, NEIGHBORS_STOP, NEIGHBORS_ROUTE, walks));
  HK_TRY(input_positive(frame, NUM_WALKS, &walks->walks_per_start));
  HK_TRY(input_positive(frame, NUM_TRAVERSALS, &num_traversals));
  job.num_segments = walks->starts.count;
  if ((double)hk_max(job.num_segments, 1) * walks->walks_per_start * num_traversals >= 0x1p48) {
    return hk_fail(frame, HK_ERR_ARGUMENT,
                   "num_walks is %" PRId64 " and num_traversals %" PRId64
                   "; the starts must make fewer than 2^48 visits in all",
                   walks->walks_per_start, num_traversals);
  }
  walks->num_steps = num_traversals * walks->num_legs;
  job.segment_length = walks->walks_per_start * num_traversals;
  return emit_top_k(frame, NEIGHBORS_K, NEIGHBORS_CAPACITY, &walks->legs[0].graph.indices, job);
}
HK_REGISTER_OP(pinsage_neighbors, .name = "pinsage.neighbors", .flags = HK_OP_EVERYWHERE,
               .doc =
                   "Emits the k vertices that walks from each start visit most: pinsage.select on "
                   "the walks that walk.random would take from the repeated starts.",
               HK_PARAMS(neighbors_params), HK_RESULTS(pinsage_results))
