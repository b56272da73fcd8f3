// What g-SDDMM decides about one job or one stretch of the merge path, on either device.
#ifndef HOPKIT_KERNELS_SDDMM_MATH_H
#define HOPKIT_KERNELS_SDDMM_MATH_H

#include "kernels/common/reals.h"
#include "kernels/sddmm/sddmm.h"

HK_SHARED bool hk_is_dot(const hk_sddmm_job *job) { return job->depth != 1; }

// Whether the operands have one type, and neither is stretched.
HK_SHARED bool hk_is_plain(const hk_sddmm_job *job) {
  const hk_matrix *lhs = &job->lhs.values, *rhs = &job->rhs.values;
  return lhs->type == rhs->type && lhs->width == job->out.width * job->depth &&
         rhs->width == lhs->width;
}

HK_SHARED bool hk_reads_sources(const hk_sddmm_job *job) {
  return job->lhs.target == HK_SOURCE || job->rhs.target == HK_SOURCE;
}

// The operand that sources index, given hk_reads_sources.
HK_SHARED const hk_matrix *hk_by_source(const hk_sddmm_job *job) {
  return job->lhs.target == HK_SOURCE ? &job->lhs.values : &job->rhs.values;
}

// Whether `out` may have rows, other than padding, that no slot names. An empty map has no data.
HK_SHARED bool hk_maps_edges(const hk_sddmm_job *job) {
  return job->graph.edge_ids.data || job->graph.num_slots == 0;
}

// For scalars and vectors alike.
#define HK_APPLY(op, left, right)      \
  ((op) == HK_ADD   ? (left) + (right) \
   : (op) == HK_MUL ? (left) * (right) \
   : (op) == HK_SUB ? (left) - (right) \
   : (op) == HK_DIV ? (left) / (right) \
                    : (left))

// The items between two cuts (kernels/message/plan.h).
typedef struct hk_stretch {
  hk_range rows;   // that end here; the next one may have slots here too
  hk_range slots;  // with padding
} hk_stretch;

// False, having reported it, if the cuts cannot be right.
HK_SHARED bool hk_bound_stretch(const hk_faults *faults, const hk_sddmm_job *job, hk_range items,
                                hk_range cuts, hk_stretch *stretch) {
  const hk_csr *graph = &job->graph;
  if (cuts.begin < 0 || cuts.begin > cuts.end || cuts.end > graph->num_rows ||
      cuts.begin > items.begin || items.end - cuts.end > graph->num_slots ||
      cuts.end - cuts.begin > items.end - items.begin) {
    hk_report_misfit(faults, graph, &job->plan);
    return false;
  }
  stretch->rows = cuts;
  stretch->slots.begin = items.begin - cuts.begin;
  stretch->slots.end = items.end - cuts.end;
  return true;
}

HK_SHARED int32_t hk_num_touched_rows(const hk_csr *graph, const hk_stretch *stretch) {
  return (int32_t)(hk_min(stretch->rows.end + 1, graph->num_rows) - stretch->rows.begin);
}

// The slots that the stretch has of its touched row `r`, counted from its first. False, having
// reported it, if that row is broken or is not where the cuts say.
HK_SHARED bool hk_share_of_row(const hk_faults *faults, const hk_sddmm_job *job,
                               const hk_stretch *stretch, int32_t r, int32_t *begin, int32_t *end) {
  const int64_t row = stretch->rows.begin + r;
  const hk_range slots = hk_row_slots(&job->graph, row);
  if (!hk_check_row(faults, &job->graph, row, slots)) return false;
  const hk_range all = stretch->slots;
  const int64_t last = hk_clamp(slots.end, all.begin, all.end);
  *begin = (int32_t)(hk_clamp(slots.begin, all.begin, last) - all.begin);
  *end = (int32_t)(last - all.begin);
  if (last == (row < stretch->rows.end ? slots.end : all.end)) return true;
  hk_report_misfit(faults, &job->graph, &job->plan);
  return false;
}

#endif
