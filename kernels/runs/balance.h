// The sum that verifies a thorough plan: what its runs cover, less what the graph holds, in hashes.
#ifndef HOPKIT_KERNELS_RUNS_BALANCE_H
#define HOPKIT_KERNELS_RUNS_BALANCE_H

#include "kernels/runs/runs.h"

// Runs that abut cancel each other's inner ends, so a long row is counted without a loop.
HK_SHARED uint64_t hk_span_hash(int64_t row, hk_range slots) {
  const uint64_t salt = (uint64_t)row * 0xd1342543de82ef95U;
  return hk_hash(salt, slots.end) - hk_hash(salt, slots.begin);
}

HK_SHARED uint64_t hk_start_hash(int64_t row, int64_t begin, bool is_whole) {
  return hk_hash((uint64_t)row * 0xaf251af3b0f025b5U + is_whole, ~(uint64_t)begin << 1);
}

HK_SHARED uint64_t hk_listed_hash(const hk_runs *runs, hk_run_of_slots run) {
  if (run.row < 0) return 0;
  const hk_range slots = {run.begin, run.begin + run.length};
  const int64_t within_stretch = (INT64_C(1) << runs->log2_limit) - 1;
  const bool is_cut_right =
      run.is_whole ? run.is_first
                   : (run.is_first || (run.begin & within_stretch) == 0) &&
                         (run.begin & within_stretch) + run.length <= within_stretch + 1;
  return hk_span_hash(run.row, slots) + !is_cut_right +
         (run.is_first ? hk_start_hash(run.row, run.begin, run.is_whole) : 0);
}

// The term for `index` in [0, runs.count); all of them add up to 0. Reports broken offsets.
HK_SHARED uint64_t hk_balance_term(const hk_faults *faults, const hk_runs_job *job, int64_t index) {
  const hk_runs *runs = &job->runs;
  const uint64_t listed = hk_listed_hash(runs, hk_planned_run(&job->graph, runs, index));
  if (index < runs->num_stretches) {
    const int64_t long_row = hk_plan_word(runs->long_rows, index);
    return listed + (long_row == -1 ? 0 : hk_start_hash(long_row, ~index, false));
  }
  const int64_t row = index - runs->num_stretches;
  const hk_range slots = hk_row_slots(&job->graph, row);
  if (!hk_check_row(faults, &job->graph, row, slots)) return listed;
  const bool is_long = hk_is_long(runs, slots);
  return listed - hk_span_hash(row, slots) - hk_start_hash(row, slots.begin, !is_long) -
         (is_long ? hk_start_hash(row, ~(slots.begin >> runs->log2_limit), false) : 0);
}

HK_SHARED void hk_check_balance(const hk_faults *faults, const hk_runs_job *job, uint64_t balance,
                                uint64_t fingerprint) {
  hk_check_offset(faults, &job->graph, 0);
  hk_check_stamp(faults, &job->graph, &job->plan, fingerprint);
  if (balance != 0) hk_report_misfit(faults, &job->graph, &job->plan);
}

#endif
