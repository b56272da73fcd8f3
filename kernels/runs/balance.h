// The sum that verifies a thorough plan: what its runs cover, less what the graph holds, in hashes.
#ifndef HOPKIT_KERNELS_RUNS_BALANCE_H
#define HOPKIT_KERNELS_RUNS_BALANCE_H

#include "kernels/runs/runs.h"

HK_SHARED uint64_t hk_row_hash(int64_t row, int64_t word) {
  return hk_hash((uint64_t)row * 0xd1342543de82ef95U, word);
}

// Runs that abut cancel each other's inner ends, so a long row is counted without a loop.
HK_SHARED uint64_t hk_span_hash(int64_t row, hk_range slots, bool is_first) {
  return hk_row_hash(row, slots.end) - hk_row_hash(row, is_first ? ~slots.begin : slots.begin);
}

HK_SHARED uint64_t hk_run_hash(const hk_runs *runs, hk_run_of_slots run) {
  if (run.row < 0) return 0;
  if (run.is_whole) return hk_row_hash(run.row, hk_run_word(run));
  const int64_t limit = INT64_C(1) << runs->log2_limit, within = run.begin & (limit - 1);
  const bool is_cut_right = (run.is_first || within == 0) && within + run.length <= limit;
  const hk_range slots = {run.begin, run.begin + run.length};
  return hk_span_hash(run.row, slots, run.is_first) + !is_cut_right;
}

// The term for `index` in [0, runs.count); all of them add up to 0. Reports broken offsets.
HK_SHARED uint64_t hk_balance_term(const hk_faults *faults, const hk_runs_job *job, int64_t index) {
  const hk_runs *runs = &job->runs;
  const uint64_t listed = hk_run_hash(runs, hk_planned_run(&job->graph, runs, index));
  if (index < runs->num_stretches) {
    const int64_t long_row = hk_plan_word(runs->long_rows, index);
    return listed + (long_row == -1 ? 0 : hk_row_hash(~long_row, index));
  }
  const int64_t row = index - runs->num_stretches;
  const hk_range slots = hk_row_slots(&job->graph, row);
  if (!hk_check_row(faults, &job->graph, row, slots)) return listed;
  if (hk_is_long(runs, slots)) {
    return listed - hk_span_hash(row, slots, true) -
           hk_row_hash(~row, slots.begin >> runs->log2_limit);
  }
  return listed - hk_run_hash(runs, hk_run_from(runs, row, slots, slots.begin));
}

HK_SHARED void hk_check_balance(const hk_faults *faults, const hk_runs_job *job, uint64_t balance,
                                uint64_t fingerprint) {
  hk_check_offset(faults, &job->graph, 0);
  hk_check_stamp(faults, &job->graph, &job->plan, fingerprint);
  if (balance != 0) hk_report_misfit(faults, &job->graph, &job->plan);
}

#endif
