// A graph as a list of *runs*, which a thorough plan puts in an order that reuses sources.
//
// A run is a row or, of a *long* row with more than `limit` slots, the part between two multiples
// of `limit`. The slots between two such multiples are a *stretch*. The runs of a long row leave
// partial results, which are joined in the order of their slots.
//
// A thorough plan is a quick one (kernels/message/plan.h), followed by
//   a word or two, the last of which is the *gain*: the percentage of the edges whose ends are near
//   each other in the order of work, less that in the given order;
//   two words for each run, in the order of work;
//   a word for each stretch: the long row that begins in it, or -1;
//   a word that is 0 but for its last byte, the hk_locality.
// The gain and the locality only steer the work. The rest is verified on every use, by a sum of
// hashes that equals the graph's own only if every run is listed once.
#ifndef HOPKIT_KERNELS_RUNS_RUNS_H
#define HOPKIT_KERNELS_RUNS_RUNS_H

#include "kernels/message/plan.h"

// The list has the runs in the order of their rows, and then each *window* sorted by falling
// length.
enum { HK_WINDOW_RUNS = 512 };
enum { HK_GAIN_WORD = -1 };  // counted from the list

// How near each other the ends of edges are in the order of work. A call cannot read a GPU's plan
// without waiting, so the host tells it, by cutting as many bytes off the plan's end.
typedef enum hk_locality {
  HK_ORDINARY,
  HK_LOCAL,
  HK_NO_GAIN,  // hardly nearer than by chance, or the graph has under HK_FEW_SLOTS
} hk_locality;
enum { HK_FEW_SLOTS = 1 << 20 };

// Without a thorough plan the pointers are NULL, and runs are worked out from the offsets.
typedef struct hk_runs {
  char *list, *long_rows;
  int64_t count;  // including void ones
  int64_t num_stretches;
  int32_t log2_limit;
  uint32_t parameter;
  hk_locality locality;
} hk_runs;

typedef struct hk_run_of_slots {
  int64_t row;  // -1 if the run is void, and then it has no slots
  int64_t begin;
  int32_t length;
  bool is_first, is_whole;  // of its row
} hk_run_of_slots;

// The longest run must be a small part of the whole, but each long row costs a join.
HK_SHARED int32_t hk_log2_run_limit(const hk_csr *graph) {
  int32_t log2_limit = 7;
  while (log2_limit < 10 && graph->num_slots >> log2_limit >= 1 << 15) log2_limit++;
  return log2_limit;
}

HK_SHARED hk_runs hk_unplanned_runs(const hk_csr *graph) {
  hk_runs runs = {0};
  runs.log2_limit = hk_log2_run_limit(graph);
  if (graph->num_rows == 0) return runs;
  runs.num_stretches = hk_ceil_div(graph->num_slots, INT64_C(1) << runs.log2_limit);
  runs.count = runs.num_stretches + graph->num_rows;
  return runs;
}

// A run's words start at a multiple of their size, so that they share a sector.
HK_SHARED int64_t hk_run_list_offset(const hk_csr *graph) {
  return hk_round_up(hk_plan_bytes(graph) + 1, 2 * sizeof(int64_t));
}

HK_SHARED int64_t hk_thorough_plan_bytes(const hk_csr *graph) {
  const hk_runs runs = hk_unplanned_runs(graph);
  return hk_run_list_offset(graph) +
         (2 * runs.count + runs.num_stretches + 1) * (int64_t)sizeof(int64_t);
}

// The runs of a thorough plan.
HK_SHARED hk_runs hk_planned_runs(const hk_csr *graph, const hk_plan *plan) {
  hk_runs runs = hk_unplanned_runs(graph);
  runs.list = plan->bytes + hk_run_list_offset(graph);
  runs.long_rows = runs.list + 2 * runs.count * sizeof(int64_t);
  runs.parameter = plan->parameter;
  return runs;
}

HK_SHARED hk_run_of_slots hk_void_run(void) {
  const hk_run_of_slots run = {-1, 0, 0, false, false};
  return run;
}

HK_SHARED bool hk_is_long(const hk_runs *runs, hk_range slots) {
  return slots.end - slots.begin > INT64_C(1) << runs->log2_limit;
}

// The run of `row`, whose legal slots are `slots`, that starts at `begin`.
HK_SHARED hk_run_of_slots hk_run_from(const hk_runs *runs, int64_t row, hk_range slots,
                                      int64_t begin) {
  const bool is_long = hk_is_long(runs, slots);
  const int64_t next_stretch = ((begin >> runs->log2_limit) + 1) << runs->log2_limit;
  const int64_t end = is_long ? hk_min(slots.end, next_stretch) : slots.end;
  const hk_run_of_slots run = {row, begin, (int32_t)(end - begin), begin == slots.begin, !is_long};
  return run;
}

// The order without a plan: for each stretch the run that continues a long row there, if any, and
// then the first run of each row. Reports broken offsets, whose runs are void.
HK_SHARED hk_run_of_slots hk_unplanned_run(const hk_faults *faults, const hk_csr *graph,
                                           const hk_runs *runs, int64_t index) {
  const bool is_first = index >= runs->num_stretches;
  const int64_t slot = index << runs->log2_limit;
  const int64_t row = is_first ? index - runs->num_stretches : hk_row_of_slot(graph, slot);
  const hk_range slots = hk_row_slots(graph, row);
  if (!hk_check_row(faults, graph, row, slots)) return hk_void_run();
  if (is_first) return hk_run_from(runs, row, slots, slots.begin);
  const bool continues = hk_is_long(runs, slots) && slots.begin < slot && slot < slots.end;
  return continues ? hk_run_from(runs, row, slots, slot) : hk_void_run();
}

// The first word is the row. The second has the first slot, the length and the two flags.
enum { HK_RUN_LENGTH_BIT = 48, HK_RUN_FIRST_BIT = 61, HK_RUN_WHOLE_BIT = 62 };

HK_SHARED int64_t hk_run_word(hk_run_of_slots run) {
  return run.begin | (int64_t)run.length << HK_RUN_LENGTH_BIT |
         (int64_t)run.is_first << HK_RUN_FIRST_BIT | (int64_t)run.is_whole << HK_RUN_WHOLE_BIT;
}

// Void unless it lies within the graph. hk_check_runs reports the damage.
HK_SHARED hk_run_of_slots hk_run_in_words(const hk_csr *graph, const hk_runs *runs, int64_t row,
                                          int64_t word) {
  hk_run_of_slots run = {row, word & ((INT64_C(1) << HK_RUN_LENGTH_BIT) - 1)};
  run.length = (int32_t)(word >> HK_RUN_LENGTH_BIT & 0x1fff);
  run.is_first = word >> HK_RUN_FIRST_BIT & 1;
  run.is_whole = word >> HK_RUN_WHOLE_BIT & 1;
  const bool fits = hk_in_range(row, graph->num_rows) && run.length <= 1 << runs->log2_limit &&
                    run.begin + run.length <= graph->num_slots && (run.is_whole || run.length > 0);
  return fits ? run : hk_void_run();
}

HK_SHARED hk_run_of_slots hk_planned_run(const hk_csr *graph, const hk_runs *runs, int64_t index) {
  return hk_run_in_words(graph, runs, hk_plan_word(runs->list, 2 * index),
                         hk_plan_word(runs->list, 2 * index + 1));
}

// For `index` in [0, count). Its row and slots lie within the graph, whatever the data.
HK_SHARED hk_run_of_slots hk_run_at(const hk_faults *faults, const hk_csr *graph,
                                    const hk_runs *runs, int64_t index) {
  return runs->list ? hk_planned_run(graph, runs, index)
                    : hk_unplanned_run(faults, graph, runs, index);
}

// Where a run that is not whole leaves its partial result: in [0, 2 * num_stretches).
HK_SHARED int64_t hk_partial_index(const hk_runs *runs, hk_run_of_slots run) {
  return 2 * (run.begin >> runs->log2_limit) + run.is_first;
}

// A long row to be joined; none if `num_runs` is 0.
typedef struct hk_long_row {
  int64_t row, degree, first_stretch, num_runs;
} hk_long_row;

// The long row that begins in `stretch`. It lies within the graph, whatever the data.
HK_SHARED hk_long_row hk_long_row_at(const hk_csr *graph, const hk_runs *runs, int64_t stretch) {
  const int64_t last_slot = ((stretch + 1) << runs->log2_limit) - 1;
  hk_long_row found = {
      runs->list ? hk_plan_word(runs->long_rows, stretch) : hk_row_of_slot(graph, last_slot), 0,
      stretch, 0};
  if (!hk_in_range(found.row, graph->num_rows)) return found;
  const hk_range slots = hk_row_slots(graph, found.row);
  if (slots.begin >> runs->log2_limit != stretch) return found;
  if (!hk_in_range(slots.end, graph->num_slots + 1) || !hk_is_long(runs, slots)) return found;
  found.degree = slots.end - slots.begin;
  found.num_runs = ((slots.end - 1) >> runs->log2_limit) - stretch + 1;
  return found;
}

// The hk_partial_index of the row's run number `run`.
HK_SHARED int64_t hk_partial_of(const hk_long_row *row, int64_t run) {
  return 2 * (row->first_stretch + run) + (run == 0);
}

typedef struct hk_runs_job {
  hk_csr graph;
  hk_plan plan;
  hk_runs runs;
} hk_runs_job;

// Takes an hk_runs_job, and does nothing without a thorough plan. It reports broken offsets, and a
// plan whose stamp or runs do not fit the graph. Run it before any kernel that reads planned runs,
// and stop if there is a fault, since runs that overlap would race.
HK_C_API hk_kernel_fn hk_check_runs_cpu;

#endif
