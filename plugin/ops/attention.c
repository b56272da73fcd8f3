// attention.*: out[v] = the sum over edges (u -> v) of u's values, weighted by a softmax of scores.
#include "kernels/attention/attention.h"

#include <math.h>

#include "plugin/ops/message_params.h"

#define STATISTIC_TYPES "float32|float64"

// Offsets from the first of DROPOUT_PARAMS, which follow the slope or the scale.
enum { DROPOUT, KEY };
#define DROPOUT_PARAMS                                                                           \
  HK_DEFAULT_FLOAT_PARAM("dropout", 0,                                                           \
                         "The chance, in [0, 1], that a weight of the softmax is set to 0. The " \
                         "others are divided by 1 - dropout."),                                  \
      HK_KEY_PARAM("key", HK_PARAM_OPTIONAL,                                                     \
                   "With the edge id and the head, it decides each drop. Dropout needs it.")

#define DROPOUT_IDS_PARAM(name)                                                             \
  HK_TENSOR_PARAM(name, HK_ID_TYPES, HK_PARAM_OPTIONAL,                                     \
                  "[slots] The edge id of each slot, of its offsets' type; by default the " \
                  "slot. Only dropout reads it.")

#define PLAN_PARAM(name) \
  HK_TENSOR_PARAM(name, "uint8", HK_PARAM_OPTIONAL, "From spmm.plan on the same offsets and ids.")

#define TRANSPOSE_PARAMS(prefix)                                                                 \
  HK_TENSOR_PARAM(prefix "indptr", HK_ID_TYPES, 0,                                               \
                  "[sources + 1] The offsets of the transposed graph, whose rows are sources."), \
      HK_TENSOR_PARAM(prefix "indices", HK_ID_TYPES, 0,                                          \
                      "[slots] The destination of each slot of the transposed graph.")

#define OUT_PARAMS                                                                               \
  HK_TENSOR_PARAM("out", HK_REAL_TYPES, 0,                                                       \
                  "[rows, heads, width] The weighted values; 0 on an empty row."),               \
      HK_TENSOR_PARAM("log_sum", STATISTIC_TYPES, 0,                                             \
                      "[rows, heads] The log of the sum of exp(score), before dropout; -inf on " \
                      "an empty row. It is float32 except beside float64.")

#define GRAD_PARAM \
  HK_TENSOR_PARAM("grad", HK_REAL_TYPES, 0, "The gradient of out, of its type and shape.")

// ---- What all four share

static const hk_shape *shape_of(const hk_frame *frame, int param) {
  return &hk_input(frame, param)->shape;
}

static DLDataType type_of(const hk_frame *frame, int param) { return hk_input(frame, param)->type; }

static DLDataType statistic_type(const hk_matrix *values) {
  return (DLDataType){kDLFloat, values->type == HK_F64 ? 64 : 32, 1};
}

// Reads a tensor of [nodes, heads, width].
static hk_status read_heads(hk_frame *frame, int param, hk_matrix *matrix, int32_t *width) {
  const hk_shape *shape = shape_of(frame, param);
  const char *name = hk_param_name(frame, param);
  if (shape->num_axes != 3) {
    return hk_fail(frame, HK_ERR_ARGUMENT, "%s has shape %s; must be [nodes, heads, width]", name,
                   hk_shape_text(shape).chars);
  }
  HK_TRY(hk_input_matrix(frame, param, matrix));
  if (hk_max(matrix->width, hk_max(shape->extents[1], shape->extents[2])) >= 1 << 30) {
    return hk_fail(frame, HK_ERR_UNSUPPORTED, "%s has shape %s; a row must have under 2^30 values",
                   name, hk_shape_text(shape).chars);
  }
  *width = (int32_t)shape->extents[2];
  return HK_OK;
}

// Reads a tensor whose shape follows from the others'. A negative width stands for no third axis.
static hk_status read_shaped(hk_frame *frame, int param, int64_t num_rows, int64_t num_heads,
                             int64_t width, hk_matrix *matrix) {
  const hk_shape *shape = shape_of(frame, param);
  const hk_shape wanted = {width < 0 ? 2 : 3, {num_rows, num_heads, width}};
  if (shape->num_axes == wanted.num_axes &&
      memcmp(shape->extents, wanted.extents, wanted.num_axes * sizeof(int64_t)) == 0) {
    return hk_input_matrix(frame, param, matrix);
  }
  return hk_fail(frame, HK_ERR_ARGUMENT, "%s has shape %s; the graph and the values need %s",
                 hk_param_name(frame, param), hk_shape_text(shape).chars,
                 hk_shape_text(&wanted).chars);
}

static hk_status require_type(hk_frame *frame, int param, DLDataType type, bool or_float32) {
  const DLDataType given = type_of(frame, param);
  if (given.code == type.code && given.bits == type.bits) return HK_OK;
  if (or_float32 && given.bits == 32) return HK_OK;
  return hk_fail(frame, HK_ERR_ARGUMENT, "%s is %s; must be %s%s, to suit the values",
                 hk_param_name(frame, param), hk_type_text(given).chars, hk_type_text(type).chars,
                 or_float32 ? " or float32" : "");
}

// Reads the values that attention sums, which set the heads and the type.
static hk_status read_values(hk_frame *frame, int param, hk_attention_pass *pass) {
  HK_TRY(read_heads(frame, param, &pass->values, &pass->value_width));
  pass->num_heads = (int32_t)shape_of(frame, param)->extents[1];
  return HK_OK;
}

static hk_status read_dropout(hk_frame *frame, int first, hk_dropout *dropout) {
  const double chance = hk_input_float(frame, first + DROPOUT);
  if (!(chance >= 0 && chance <= 1)) {
    return hk_fail(frame, HK_ERR_ARGUMENT, "dropout is %g; must be in [0, 1]", chance);
  }
  *dropout = (hk_dropout){.drop_below = (uint64_t)(chance * 0x1p32),
                          .scale = chance < 1 ? 1 / (1 - chance) : 0,
                          .is_on = chance > 0};
  if (hk_given(frame, first + KEY)) return hk_input_key(frame, first + KEY, &dropout->key);
  if (!dropout->is_on) return HK_OK;
  return hk_fail(frame, HK_ERR_ARGUMENT, "key is missing; dropout is %g, and needs one", chance);
}

// Reads the slope or the scale, and the DROPOUT_PARAMS after it.
static hk_status read_settings(hk_frame *frame, int factor, hk_attention_pass *pass) {
  const bool is_implied = !hk_is_gat(pass->kind) && !hk_given(frame, factor);
  pass->factor =
      is_implied ? 1 / sqrt((double)hk_max(pass->key_width, 1)) : hk_input_float(frame, factor);
  if (!isfinite(pass->factor)) {
    return hk_fail(frame, HK_ERR_ARGUMENT, "%s is %g; must be finite", hk_param_name(frame, factor),
                   pass->factor);
  }
  return read_dropout(frame, factor + 1, &pass->dropout);
}

// Reads what belongs to a graph that the pass already has, once it has its settings too.
static hk_status read_extras(hk_frame *frame, int edge_ids, int plan, hk_attention_pass *pass) {
  hk_runs_job *work = &pass->work;
  hk_csr *graph = &work->graph;
  HK_TRY(hk_input_edge_ids(frame, edge_ids, &graph->indices, &graph->indptr, &graph->edge_ids));
  if (!pass->dropout.is_on) graph->edge_ids.data = NULL;
  return hk_input_plan(frame, plan, graph, &work->plan, &work->runs);
}

// Reads a transposed graph, which has a row for each of the `values`.
static hk_status read_transpose(hk_frame *frame, int indptr, int values, hk_csr *graph) {
  HK_TRY(hk_input_csr(frame, indptr, indptr + 1, graph));
  const int64_t num_sources = hk_input(frame, values)->num_rows;
  if (graph->num_rows == num_sources) return HK_OK;
  return hk_fail(frame, HK_ERR_ARGUMENT,
                 "%s has %" PRId64 " rows; a transpose needs one for each of %s (%" PRId64 ")",
                 hk_param_name(frame, indptr), graph->num_rows, hk_param_name(frame, values),
                 num_sources);
}

// Reads `out` and the log_sum after it, and `grad`.
static hk_status read_notes(hk_frame *frame, int out, int grad, int values, int64_t num_rows,
                            const hk_attention_pass *pass, hk_attention_notes *notes) {
  HK_TRY(read_shaped(frame, out, num_rows, pass->num_heads, pass->value_width, &notes->out));
  HK_TRY(read_shaped(frame, out + 1, num_rows, pass->num_heads, -1, &notes->log_sum));
  HK_TRY(read_shaped(frame, grad, num_rows, pass->num_heads, pass->value_width, &notes->grad));
  HK_TRY(require_type(frame, out, type_of(frame, values), false));
  HK_TRY(require_type(frame, out + 1, statistic_type(&pass->values), false));
  return require_type(frame, grad, type_of(frame, values), false);
}

enum { OUT, LOG_SUM, TANGENT };

static hk_status make_outputs(hk_frame *frame, int values, bool with_tangent,
                              hk_attention_pass *pass) {
  hk_shape shape = {3, {pass->work.graph.num_rows, pass->num_heads, pass->value_width}};
  const hk_shape heads = {2, {pass->work.graph.num_rows, pass->num_heads}};
  pass->first_width = pass->value_width;
  HK_TRY(hk_result_matrix(frame, OUT, type_of(frame, values), &shape, &pass->first));
  HK_TRY(hk_result_matrix(frame, LOG_SUM, statistic_type(&pass->values), &heads, &pass->scalars));
  if (!with_tangent) return HK_OK;
  pass->second_width = pass->value_width;
  return hk_result_matrix(frame, TANGENT, type_of(frame, values), &shape, &pass->second);
}

static hk_status make_gradient(hk_frame *frame, int result, int param, hk_matrix *gradient) {
  return hk_result_matrix(frame, result, type_of(frame, param), shape_of(frame, param), gradient);
}

// ---- GAT

enum { X = HK_AFTER_CSR, SRC_SCORES, DST_SCORES, AFTER_GAT };
#define GAT_PARAMS                                                                     \
  HK_TENSOR_PARAM("x", HK_REAL_TYPES, 0, "[sources, heads, width] Values by source."), \
      HK_TENSOR_PARAM("src_scores", HK_REAL_TYPES, 0,                                  \
                      "[sources, heads] Of x's type, or float32 beside halves."),      \
      HK_TENSOR_PARAM("dst_scores", HK_REAL_TYPES, 0,                                  \
                      "[destinations, heads] Of x's type, or float32 beside halves.")

// Offsets from the first of GAT_OPTIONS.
enum { SLOPE, GAT_EDGE_IDS = SLOPE + KEY + 2, GAT_PLAN, RETURN_TANGENT };
#define GAT_OPTIONS                                                                               \
  HK_DEFAULT_FLOAT_PARAM("slope", 0.2, "Of the leaky ReLU, where its argument is not positive."), \
      DROPOUT_PARAMS, DROPOUT_IDS_PARAM("edge_ids"), PLAN_PARAM("plan")

static hk_status read_scores(hk_frame *frame, int param, int64_t num_rows,
                             const hk_attention_pass *pass, hk_matrix *scores) {
  HK_TRY(read_shaped(frame, param, num_rows, pass->num_heads, -1, scores));
  return require_type(frame, param, type_of(frame, X), pass->values.type < HK_F32);
}

static hk_status read_gat_options(hk_frame *frame, int first, hk_attention_pass *pass) {
  HK_TRY(read_settings(frame, first + SLOPE, pass));
  return read_extras(frame, first + GAT_EDGE_IDS, first + GAT_PLAN, pass);
}

static const hk_param gat_params[] = {
    HK_CSR_PARAMS,
    GAT_PARAMS,
    GAT_OPTIONS,
    HK_FLAG_PARAM("return_tangent", "Also give what attention.gat.backward needs."),
};
static const hk_param gat_results[] = {
    OUT_PARAMS,
    HK_TENSOR_PARAM("tangent", HK_REAL_TYPES, HK_PARAM_OPTIONAL,
                    "Like out: the derivative of out[v, h] by dst_scores[v, h]; given "
                    "return_tangent."),
};

static hk_status attention_gat(hk_frame *frame) {
  hk_attention_job job = {.passes = {{.kind = HK_GAT_FORWARD}}, .num_passes = 1};
  hk_attention_pass *pass = job.passes;
  hk_csr *graph = &pass->work.graph;
  HK_TRY(hk_input_csr(frame, HK_INDPTR, HK_INDICES, graph));
  HK_TRY(read_values(frame, X, pass));
  HK_TRY(read_scores(frame, SRC_SCORES, pass->values.num_rows, pass, &pass->keys));
  HK_TRY(read_scores(frame, DST_SCORES, graph->num_rows, pass, &pass->own_keys));
  hk_bound_ids(frame, &graph->indices, pass->values.num_rows, "the rows of x");
  HK_TRY(read_gat_options(frame, AFTER_GAT, pass));
  HK_TRY(make_outputs(frame, X, hk_flag(frame, AFTER_GAT + RETURN_TANGENT), pass));
  return hk_run(frame, HK_KERNELS(hk_attention), &job);
}
HK_REGISTER_OP(attention_gat, .name = "attention.gat", .flags = HK_OP_EVERYWHERE,
               .doc =
                   "For each head, sums x[u] over edges (u -> v), weighted by the row's softmax of "
                   "leaky_relu(src_scores[u] + dst_scores[v]).",
               HK_PARAMS(gat_params), HK_RESULTS(gat_results))

enum { GAT_OUT = AFTER_GAT, GAT_LOG_SUM, GAT_TANGENT, GAT_GRAD, AFTER_GAT_GRAD };
static const hk_param gat_backward_params[] = {
    TRANSPOSE_PARAMS(""),
    GAT_PARAMS,
    OUT_PARAMS,
    HK_TENSOR_PARAM("tangent", HK_REAL_TYPES, 0, "What attention.gat gave, like out and log_sum."),
    GRAD_PARAM,
    GAT_OPTIONS,
};
enum { GRAD_X, GRAD_SRC_SCORES, GRAD_DST_SCORES };
static const hk_param gat_backward_results[] = {
    HK_TENSOR_PARAM("grad_x", HK_REAL_TYPES, 0, "Like x."),
    HK_TENSOR_PARAM("grad_src_scores", HK_REAL_TYPES, 0, "Like src_scores."),
    HK_TENSOR_PARAM("grad_dst_scores", HK_REAL_TYPES, 0, "Like dst_scores."),
};

static hk_status attention_gat_backward(hk_frame *frame) {
  hk_attention_job job = {.passes = {{.kind = HK_GAT_BY_SOURCE}}, .num_passes = 1};
  hk_attention_pass *pass = job.passes;
  hk_attention_notes *notes = &job.notes;
  const int64_t num_rows = hk_input(frame, GAT_OUT)->num_rows;
  HK_TRY(read_values(frame, X, pass));
  HK_TRY(read_transpose(frame, HK_INDPTR, X, &pass->work.graph));
  HK_TRY(read_notes(frame, GAT_OUT, GAT_GRAD, X, num_rows, pass, notes));
  HK_TRY(read_scores(frame, SRC_SCORES, pass->values.num_rows, pass, &pass->own_keys));
  HK_TRY(read_scores(frame, DST_SCORES, num_rows, pass, &notes->dst_scores));
  HK_TRY(hk_require_same_shape(frame, GAT_TANGENT, GAT_OUT));
  HK_TRY(require_type(frame, GAT_TANGENT, type_of(frame, X), false));
  HK_TRY(hk_input_matrix(frame, GAT_TANGENT, &notes->tangent));
  hk_bound_ids(frame, &pass->work.graph.indices, num_rows, "the rows of out");
  HK_TRY(read_gat_options(frame, AFTER_GAT_GRAD, pass));
  pass->own_values = pass->values;
  pass->values = notes->grad;
  pass->first_width = pass->value_width;
  HK_TRY(make_gradient(frame, GRAD_X, X, &pass->first));
  HK_TRY(make_gradient(frame, GRAD_SRC_SCORES, SRC_SCORES, &pass->scalars));
  HK_TRY(make_gradient(frame, GRAD_DST_SCORES, DST_SCORES, &notes->grad_dst_scores));
  return hk_run(frame, HK_KERNELS(hk_attention), &job);
}
HK_REGISTER_OP(attention_gat_backward, .name = "attention.gat.backward", .flags = HK_OP_EVERYWHERE,
               .doc = "The gradients of attention.gat, in one pass over the transposed graph.",
               HK_PARAMS(gat_backward_params), HK_RESULTS(gat_backward_results))

// ---- Dot products

// Offsets from the first of DOT_PARAMS.
enum { Q, K, V, AFTER_DOT };
#define DOT_PARAMS                                                                              \
  HK_TENSOR_PARAM("q", HK_REAL_TYPES, 0, "[rows, heads, key width] Queries, of v's type."),     \
      HK_TENSOR_PARAM("k", HK_REAL_TYPES, 0, "[sources, heads, key width] Keys, of v's type."), \
      HK_TENSOR_PARAM("v", HK_REAL_TYPES, 0, "[sources, heads, width] Values.")

// Offsets from the first of DOT_SETTINGS.
enum { SCALE, AFTER_SETTINGS = SCALE + KEY + 2 };
#define DOT_SETTINGS                                                                \
  {"scale", "Of each dot product; by default 1 / sqrt(key width).", NULL, HK_FLOAT, \
   HK_PARAM_OPTIONAL},                                                              \
      DROPOUT_PARAMS

// Reads the graph, DOT_PARAMS and DOT_SETTINGS into a pass by destination.
static hk_status read_dot(hk_frame *frame, int first, int settings, hk_attention_pass *pass) {
  hk_csr *graph = &pass->work.graph;
  HK_TRY(hk_input_csr(frame, HK_INDPTR, HK_INDICES, graph));
  HK_TRY(read_values(frame, first + V, pass));
  HK_TRY(read_heads(frame, first + Q, &pass->own_keys, &pass->key_width));
  const int64_t num_sources = pass->values.num_rows, num_heads = pass->num_heads;
  HK_TRY(
      read_shaped(frame, first + Q, graph->num_rows, num_heads, pass->key_width, &pass->own_keys));
  HK_TRY(read_shaped(frame, first + K, num_sources, num_heads, pass->key_width, &pass->keys));
  HK_TRY(require_type(frame, first + Q, type_of(frame, first + V), false));
  HK_TRY(require_type(frame, first + K, type_of(frame, first + V), false));
  hk_bound_ids(frame, &graph->indices, num_sources, "the rows of v");
  return read_settings(frame, settings + SCALE, pass);
}

static const hk_param dot_params[] = {
    HK_CSR_PARAMS, DOT_PARAMS, DOT_SETTINGS, DROPOUT_IDS_PARAM("edge_ids"), PLAN_PARAM("plan"),
};
static const hk_param dot_results[] = {OUT_PARAMS};

static hk_status attention_dot(hk_frame *frame) {
  enum { SETTINGS = HK_AFTER_CSR + AFTER_DOT, EDGE_IDS = SETTINGS + AFTER_SETTINGS, PLAN };
  hk_attention_job job = {.passes = {{.kind = HK_DOT_FORWARD}}, .num_passes = 1};
  HK_TRY(read_dot(frame, HK_AFTER_CSR, SETTINGS, job.passes));
  HK_TRY(read_extras(frame, EDGE_IDS, PLAN, job.passes));
  HK_TRY(make_outputs(frame, HK_AFTER_CSR + V, false, job.passes));
  return hk_run(frame, HK_KERNELS(hk_attention), &job);
}
HK_REGISTER_OP(attention_dot, .name = "attention.dot", .flags = HK_OP_EVERYWHERE,
               .doc =
                   "For each head, sums v[u] over edges (u -> r), weighted by the row's softmax of "
                   "scale * dot(q[r], k[u]).",
               HK_PARAMS(dot_params), HK_RESULTS(dot_results))

static const hk_param dot_backward_params[] = {
    HK_CSR_PARAMS,
    TRANSPOSE_PARAMS("back_"),
    DOT_PARAMS,
    OUT_PARAMS,
    GRAD_PARAM,
    DOT_SETTINGS,
    DROPOUT_IDS_PARAM("edge_ids"),
    DROPOUT_IDS_PARAM("back_edge_ids"),
    PLAN_PARAM("plan"),
    PLAN_PARAM("back_plan"),
};
static const hk_param dot_backward_results[] = {
    HK_TENSOR_PARAM("grad_q", HK_REAL_TYPES, 0, "Like q."),
    HK_TENSOR_PARAM("grad_k", HK_REAL_TYPES, 0, "Like k."),
    HK_TENSOR_PARAM("grad_v", HK_REAL_TYPES, 0, "Like v."),
};

static hk_status attention_dot_backward(hk_frame *frame) {
  enum { BACK_INDPTR = HK_AFTER_CSR, FIRST = BACK_INDPTR + HK_AFTER_CSR };
  enum { DOT_OUT = FIRST + AFTER_DOT, DOT_LOG_SUM, GRAD, SETTINGS };
  enum { EDGE_IDS = SETTINGS + AFTER_SETTINGS, BACK_EDGE_IDS, PLAN, BACK_PLAN };
  hk_attention_job job = {.passes = {{.kind = HK_DOT_BY_DESTINATION}}, .num_passes = 2};
  hk_attention_pass *there = &job.passes[0], *back = &job.passes[1];
  HK_TRY(read_dot(frame, FIRST, SETTINGS, there));
  HK_TRY(read_extras(frame, EDGE_IDS, PLAN, there));
  const int64_t num_rows = there->work.graph.num_rows;
  HK_TRY(read_notes(frame, DOT_OUT, GRAD, FIRST + V, num_rows, there, &job.notes));
  there->own_values = job.notes.grad;
  there->second_width = there->key_width;

  *back = *there;
  back->kind = HK_DOT_BY_SOURCE;
  back->own_keys = there->keys;
  back->own_values = there->values;
  back->keys = there->own_keys;
  back->values = there->own_values;
  back->first_width = back->value_width;
  HK_TRY(read_transpose(frame, BACK_INDPTR, FIRST + V, &back->work.graph));
  hk_bound_ids(frame, &back->work.graph.indices, num_rows, "the rows of q");
  HK_TRY(read_extras(frame, BACK_EDGE_IDS, BACK_PLAN, back));

  HK_TRY(make_gradient(frame, Q, FIRST + Q, &there->second));
  HK_TRY(make_gradient(frame, K, FIRST + K, &back->second));
  HK_TRY(make_gradient(frame, V, FIRST + V, &back->first));
  return hk_run(frame, HK_KERNELS(hk_attention), &job);
}
HK_REGISTER_OP(attention_dot_backward, .name = "attention.dot.backward", .flags = HK_OP_EVERYWHERE,
               .doc = "The gradients of attention.dot, in a pass over each of the two graphs.",
               HK_PARAMS(dot_backward_params), HK_RESULTS(dot_backward_results))
