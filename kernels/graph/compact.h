// Compaction, for one position of the targets followed by the ids, on either device.
//
// Each value claims a cell of a table, which ends up holding the value's first position however
// the claims were ordered. The positions that won are counted off, and the others look theirs up.
// The table holds no keys: a cell's value is read from the position in it.
#ifndef HOPKIT_KERNELS_GRAPH_COMPACT_H
#define HOPKIT_KERNELS_GRAPH_COMPACT_H

#include "kernels/common/atomics.h"
#include "kernels/graph/graph.h"

typedef struct hk_compaction {
  hk_compact_job job;
  hk_faults faults;
  int64_t num_positions;
  hk_ids table;   // starts as -1
  bool hashed;    // else a value is its own cell
  hk_ids firsts;  // [positions] first each one's cell, and then its first position; -1 for none
} hk_compaction;

// Sizes the arrays, and places them at `memory` + the offsets that it reserves in `bytes`. A hashed
// table has `spread` cells or more for each position.
static inline hk_compaction hk_plan_compaction(const hk_context *context, const hk_compact_job *job,
                                               int spread, char *memory, int64_t *bytes) {
  hk_compaction state = {*job, context->faults, job->targets.count + job->ids.count};
  const int64_t bound = hk_max(job->targets.bound, job->ids.bound);
  const int64_t num_hashed = hk_power_of_two_from(spread * state.num_positions);
  state.hashed = bound > 2 * num_hashed;
  state.table.count = state.hashed ? num_hashed : bound;
  state.table.wide = state.firsts.wide = hk_max(state.table.count, state.num_positions) > INT32_MAX;
  const int64_t table = hk_reserve(bytes, state.table.count * hk_id_bytes(state.table.wide));
  const int64_t firsts = hk_reserve(bytes, state.num_positions * hk_id_bytes(state.firsts.wide));
  state.table.data = memory ? memory + table : NULL;
  state.firsts.data = memory ? memory + firsts : NULL;
  return state;
}

HK_SHARED int64_t hk_value_at(const hk_compaction *state, int64_t position) {
  const int64_t num_targets = state->job.targets.count;
  return position < num_targets ? hk_id(&state->job.targets, position)
                                : hk_id(&state->job.ids, position - num_targets);
}

// The same, but -1 for an offender.
HK_SHARED int64_t hk_checked_value_at(const hk_compaction *state, int64_t position) {
  const hk_compact_job *job = &state->job;
  const int64_t value = hk_value_at(state, position);
  const bool is_target = position < job->targets.count;
  const int64_t i = is_target ? position : position - job->targets.count;
  return value == -1 || hk_check_id(&state->faults, is_target ? &job->targets : &job->ids, i, value)
             ? value
             : -1;
}

// The table's address seeds the hash, so that no fixed set of ids collides.
HK_SHARED int64_t hk_home_cell(const hk_compaction *state, int64_t value) {
  return state->hashed ? (int64_t)hk_hash((uintptr_t)state->table.data, (uint64_t)value) &
                             (state->table.count - 1)
                       : value;
}

// Records a position's claim, and returns whether it has a value. The table is never full.
HK_SHARED bool hk_claim(const hk_compaction *state, int64_t position) {
  const int64_t value = hk_checked_value_at(state, position);
  int64_t cell = value < 0 ? -1 : hk_home_cell(state, value);
  for (; value >= 0; cell = (cell + 1) & (state->table.count - 1)) {
    int64_t holder = hk_atomic_load_id(&state->table, cell);
    if (holder < 0) holder = hk_atomic_swap_id_if(&state->table, cell, -1, position);
    if (holder < 0) break;
    if (state->hashed && hk_value_at(state, holder) != value) continue;
    if (position < holder) hk_atomic_lower_id(&state->table, cell, position);
    break;
  }
  hk_set_id(&state->firsts, position, cell);
  return value >= 0;
}

// The first position of a value that is in range, or -1 if it has none. After every claim.
HK_SHARED int64_t hk_first_position(const hk_compaction *state, int64_t value) {
  for (int64_t cell = hk_home_cell(state, value);; cell = (cell + 1) & (state->table.count - 1)) {
    const int64_t holder = hk_id(&state->table, cell);
    if (holder < 0 || !state->hashed || hk_value_at(state, holder) == value) return holder;
  }
}

// Whether the i-th id is a new node, once hk_find_first has been called for it.
HK_SHARED bool hk_is_new(const hk_compaction *state, int64_t i) {
  const int64_t position = state->job.targets.count + i;
  return hk_id(&state->firsts, position) == position;
}

// After every claim. Returns hk_is_new.
HK_SHARED bool hk_find_first(const hk_compaction *state, int64_t i) {
  const int64_t position = state->job.targets.count + i;
  const int64_t cell = hk_id(&state->firsts, position);
  const int64_t first = cell < 0 ? -1 : hk_id(&state->table, cell);
  hk_set_id(&state->firsts, position, first);
  return first == position;
}

HK_SHARED void hk_set_local_id(const hk_compaction *state, int64_t i, int64_t place) {
  hk_set_id(&state->job.local_ids, i, place < state->job.size.length ? place : -1);
}

// Makes the i-th id the node at `place`.
HK_SHARED void hk_place_new(const hk_compaction *state, int64_t i, int64_t place) {
  const hk_compact_job *job = &state->job;
  if (place < job->size.length) hk_set_id(&job->nodes, place, hk_id(&job->ids, i));
  hk_set_local_id(state, i, place);
}

// After every new node is placed.
HK_SHARED void hk_look_up(const hk_compaction *state, int64_t i) {
  const hk_compact_job *job = &state->job;
  const int64_t first = hk_id(&state->firsts, job->targets.count + i);
  const int64_t twin = first - job->targets.count;
  if (twin != i) hk_set_local_id(state, i, twin < 0 ? first : hk_id(&job->local_ids, twin));
}

#endif
