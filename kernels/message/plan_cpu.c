#include "kernels/message/plan_cpu.h"

#include "kernels/runtime/cpu.h"

enum { CUTS_PER_TASK = 1024 };

static int64_t find_cut(const hk_csr *graph, int64_t item) {
  hk_range rows = {0, graph->num_rows};
  while (rows.begin < rows.end) {
    const int64_t middle = rows.begin + (rows.end - rows.begin) / 2;
    if (hk_row_ends_before(graph, middle, item)) {
      rows.begin = middle + 1;
    } else {
      rows.end = middle;
    }
  }
  return rows.begin;
}

static bool cut_fits(const hk_csr *graph, int64_t item, int64_t cut) {
  return hk_in_range(cut, graph->num_rows + 1) &&
         (cut == 0 || hk_row_ends_before(graph, cut - 1, item)) &&
         (cut == graph->num_rows || !hk_row_ends_before(graph, cut, item));
}

int64_t hk_cut_at(const hk_csr *graph, const hk_plan *plan, int64_t item) {
  if (item == 0) return 0;
  if (item >= hk_num_items(graph)) return graph->num_rows;
  if (!plan->bytes) return find_cut(graph, item);
  const int64_t cut = hk_plan_word(plan->bytes, HK_STAMP_WORDS + item / HK_PLAN_STEP);
  return cut_fits(graph, item, cut) ? cut : -1;
}

uint64_t hk_fingerprint(const hk_csr *graph) {
  uint64_t sum = 0;
  for (int sample = 0; sample < HK_FINGERPRINT_SAMPLES; sample++) {
    sum += hk_fingerprint_sample(graph, sample);
  }
  return sum;
}

static void write_cuts(void *data, hk_range cuts) {
  const hk_plan_job *job = data;
  for (int64_t i = cuts.begin; i < cuts.end; i++) {
    hk_set_plan_word(job->plan.bytes, HK_STAMP_WORDS + i, find_cut(&job->graph, i * HK_PLAN_STEP));
  }
}

hk_status hk_make_plan_cpu(hk_context *context, const void *data) {
  hk_plan_job job = *(const hk_plan_job *)data;
  hk_write_stamp(&job, hk_fingerprint(&job.graph));
  hk_parallel_ranges(context, hk_plan_num_cuts(&job.graph), CUTS_PER_TASK, write_cuts, &job);
  return HK_OK;
}
