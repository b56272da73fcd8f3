// The planner's sequence of steps, for either device.
#include "kernels/planner/steps.h"

enum { NUM_LEVELS = 4, NUM_ROUNDS = 24 };

typedef struct sequence {
  hk_context *context;
  const hk_planner_device *device;
  hk_planner planner;
} sequence;

static hk_status each(sequence *self, hk_step step, int64_t count) {
  return self->device->for_each(self->context, &self->planner, step, count);
}

static hk_status sort(sequence *self, int64_t count, int64_t largest_key) {
  return self->device->sort(self->context, &self->planner, count, (uint32_t)largest_key);
}

static hk_status allocate(sequence *self) {
  hk_planner *p = &self->planner;
  const int64_t num_rows = p->graph.num_rows;
  uint32_t **by_run[] = {&p->sorted.keys, &p->sorted.values, &p->spare.keys, &p->spare.values};
  uint32_t **by_row[] = {&p->unit, &p->place, &p->first, &p->end, &p->label, &p->wish};
  const int64_t num_words = 1 + (int64_t)(sizeof(hk_gaps) / sizeof(uint64_t)) + 2 * num_rows;
  const int64_t num_ids = HK_COUNT_OF(by_run) * p->runs.count + HK_COUNT_OF(by_row) * num_rows;
  char *memory = NULL;
  const int64_t bytes = num_words * (int64_t)sizeof(uint64_t) + num_ids * (int64_t)sizeof(uint32_t);
  HK_TRY(hk_scratch_for_arrays(self->context, bytes, &memory));
  HK_TRY(self->device->clear(self->context, memory, bytes));
  p->unheard = (hk_faults){(uint64_t *)memory, 0, false};
  p->gaps = (hk_gaps *)(p->unheard.word + 1);
  p->unit_slots = (uint64_t *)(p->gaps + 1);
  p->label_slots = p->unit_slots + num_rows;
  uint32_t *next = (uint32_t *)(p->label_slots + num_rows);
  for (size_t i = 0; i < HK_COUNT_OF(by_run); i++, next += p->runs.count) *by_run[i] = next;
  for (size_t i = 0; i < HK_COUNT_OF(by_row); i++, next += num_rows) *by_row[i] = next;
  return HK_OK;
}

static hk_status run_level(sequence *self) {
  const int64_t num_rows = self->planner.graph.num_rows;
  HK_TRY(each(self, HK_STEP_open_level, num_rows));
  HK_TRY(each(self, HK_STEP_gather_units, num_rows));
  for (int i = 0; i < NUM_ROUNDS; i++, self->planner.round++) {
    HK_TRY(each(self, HK_STEP_vote, num_rows));
    HK_TRY(each(self, HK_STEP_move, num_rows));
  }
  HK_TRY(each(self, HK_STEP_merge_units, num_rows));
  HK_TRY(each(self, HK_STEP_key_by_unit, num_rows));
  return sort(self, num_rows, num_rows - 1);
}

static hk_status place_rows(sequence *self) {
  const hk_csr *graph = &self->planner.graph;
  HK_TRY(each(self, HK_STEP_start_order, graph->num_rows));
  if (!hk_is_square(graph)) return HK_OK;
  for (int level = 0; level < NUM_LEVELS; level++) HK_TRY(run_level(self));
  HK_TRY(each(self, HK_STEP_note_place, graph->num_rows));
  HK_TRY(each(self, HK_STEP_measure_gaps, hk_ceil_div(graph->num_rows, HK_GAP_STRIDE)));
  return each(self, HK_STEP_choose_place, graph->num_rows);
}

static hk_status list_runs(sequence *self) {
  const hk_runs *runs = &self->planner.runs;
  HK_TRY(each(self, HK_STEP_key_by_place, runs->count));
  HK_TRY(sort(self, runs->count, self->planner.graph.num_rows));
  HK_TRY(each(self, HK_STEP_key_by_length, runs->count));
  HK_TRY(sort(self, runs->count, hk_ceil_div(runs->count, HK_WINDOW_RUNS) * HK_LENGTH_KEYS - 1));
  HK_TRY(each(self, HK_STEP_write_run, runs->count));
  return each(self, HK_STEP_write_long_row, runs->num_stretches);
}

hk_status hk_plan_runs(hk_context *context, const hk_runs_job *job,
                       const hk_planner_device *device) {
  sequence self = {context, device, {job->graph, job->runs}};
  char *quick_end = job->plan.bytes + hk_plan_bytes(&job->graph);
  HK_TRY(device->clear(context, quick_end, job->runs.list - quick_end));
  HK_TRY(allocate(&self));
  HK_TRY(place_rows(&self));
  HK_TRY(each(&self, HK_STEP_write_findings, 1));
  return list_runs(&self);
}
