#include "plugin/ops/graph_params.h"

hk_status hk_input_sized_csr(hk_frame *frame, hk_csr *graph) {
  int64_t num_cols = 0;
  HK_TRY(hk_input_csr(frame, HK_INDPTR, HK_INDICES, graph));
  HK_TRY(hk_input_count(frame, HK_NUM_COLS, &num_cols));
  hk_bound_ids(frame, &graph->indices, num_cols, "num_cols");
  return HK_OK;
}

hk_status hk_input_coo(hk_frame *frame, hk_to_csr_job *job) {
  *job = (hk_to_csr_job){.with_cols = true};
  HK_TRY(hk_input_ids(frame, HK_ROWS, &job->rows));
  HK_TRY(hk_input_ids_beside(frame, HK_COLS, &job->rows, &job->cols));
  HK_TRY(hk_input_count(frame, HK_NUM_ROWS, &job->out.num_rows));
  hk_bound_ids(frame, &job->rows, job->out.num_rows, "num_rows, or be -1");
  job->out.num_slots = job->rows.count;
  return hk_require_room(frame, &job->rows, job->rows.count, "entries");
}

hk_status hk_scratch_like(hk_frame *frame, const hk_ids *like, bool wide, int64_t count,
                          hk_ids *ids) {
  HK_TRY(hk_scratch_ids(frame, wide, count, ids));
  ids->bound = like->bound;
  ids->parameter = like->parameter;
  return HK_OK;
}

hk_status hk_sort_into_scratch(hk_frame *frame, bool with_edge_ids, hk_to_csr_job *job) {
  hk_csr *csr = &job->out;
  const bool wide = job->rows.wide;
  HK_TRY(hk_scratch_like(frame, &job->rows, wide, csr->num_rows + 1, &csr->indptr));
  if (job->with_cols) {
    HK_TRY(hk_scratch_like(frame, &job->cols, job->cols.wide, csr->num_slots, &csr->indices));
  }
  if (with_edge_ids) {
    HK_TRY(hk_scratch_like(frame, &job->edge_ids, wide, csr->num_slots, &csr->edge_ids));
  }
  return hk_run_early(frame, HK_KERNELS(hk_graph_to_csr), job);
}

hk_status hk_result_nodes(hk_frame *frame, int result, hk_compact_job *job) {
  HK_TRY(hk_settle_size(frame, HK_KERNELS(hk_graph_compact_count), job, &job->size));
  return hk_result_ids(frame, result, job->ids.wide, job->size.length, &job->nodes);
}

hk_status hk_bound_columns(hk_frame *frame, int num_cols, int64_t num_rows, hk_ids *sources) {
  int64_t bound = num_rows;
  if (hk_given(frame, num_cols)) HK_TRY(hk_input_count(frame, num_cols, &bound));
  hk_bound_ids(frame, sources, bound, "num_cols, which by default is the number of rows");
  return HK_OK;
}

hk_status hk_input_weights(hk_frame *frame, int param, int64_t num_slots, hk_ids *edge_ids,
                           hk_weights *w) {
  *w = (hk_weights){.parameter = (uint32_t)param, .given = hk_given(frame, param)};
  HK_TRY(hk_input_matrix(frame, param, &w->values));
  if (w->given && w->values.width != 1) {
    return hk_fail(frame, HK_ERR_ARGUMENT, "%s has shape %s; must have one value per edge",
                   hk_param_name(frame, param),
                   hk_shape_text(&hk_input(frame, param)->shape).chars);
  }
  return hk_cover_edges(frame, param, num_slots, edge_ids);
}
