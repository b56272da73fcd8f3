// The rounds of picks.h on the CPU. Each chunk of vertices keeps a list of those that still pick,
// and goes through it in sweeps that prefetch for the vertices to come.
#include "kernels/match/picks.h"

#include "kernels/match/labels_cpu.h"
#include "kernels/runtime/cpu.h"
#include "kernels/runtime/offsets.h"

enum { CHUNK_ROWS = 2048, BATCH = 64, AHEAD = 16, MIN_TASK_PICKS = 512 };

typedef struct round_state {
  hk_picking picking;
  uint32_t *lists;  // chunk c has counts[c] entries from c * CHUNK_ROWS
  int32_t *counts;
  int round;
  hk_shuffle starts, lots;
} round_state;

static void start_chunk(void *data, hk_range rows) {
  const round_state state = *(const round_state *)data;
  int32_t count = 0;
  for (int64_t v = rows.begin; v < rows.end; v++) {
    hk_start_picking(&state.picking, v);
    const hk_range slots = hk_row_slots(&state.picking.job.graph, v);
    state.lists[rows.begin + count] = (uint32_t)v;
    count += slots.begin < slots.end;
  }
  state.counts[rows.begin / CHUNK_ROWS] = count;
}

// Moves u on to a free neighbour, and makes that its pick. False if it has none left.
static inline bool move_on(const hk_picking *picking, uint32_t u, hk_tour tour) {
  const hk_ids *indices = &picking->job.graph.indices;
  for (int64_t step = hk_id(&picking->passed, u); step < tour.length; step++) {
    const int64_t slot = hk_tour_slot(tour, step);
    const int64_t v = hk_id(indices, slot);
    if (!hk_check_id(&picking->faults, indices, slot, v)) return false;
    if (!hk_is_free(picking, u, v)) continue;
    hk_set_id(&picking->passed, u, step);
    picking->picks[u] = (uint32_t)v;
    __builtin_prefetch(&picking->offers[v]);
    return true;
  }
  return false;
}

// Has `count` vertices pick, and lists those that could in `kept`, which may overlap `from`.
static int pick_batch(const round_state *state, const uint32_t *from, int count, uint32_t *kept) {
  const hk_picking *picking = &state->picking;
  hk_tour tours[BATCH];
  uint64_t offers[BATCH];
  for (int i = 0; i < count; i++) {
    tours[i] = hk_tour_of(picking, state->starts, from[i]);
    const int64_t slot = hk_tour_slot(tours[i], hk_id(&picking->passed, from[i]));
    hk_prefetch_id(&picking->job.graph.indices, slot);
  }
  int num_kept = 0;
  for (int i = 0; i < count; i++) {
    const uint32_t u = from[i];
    if (!move_on(picking, u, tours[i])) continue;
    offers[num_kept] = hk_pick_offer(state->round, state->lots, u, tours[i].length);
    kept[num_kept++] = u;
  }
  for (int i = 0; i < num_kept; i++) hk_place_pick(picking, kept[i], offers[i]);
  return num_kept;
}

static void pick(void *data, hk_range chunks) {
  const round_state state = *(const round_state *)data;
  for (int64_t chunk = chunks.begin; chunk < chunks.end; chunk++) {
    uint32_t *list = state.lists + chunk * CHUNK_ROWS;
    int count = 0;
    for (int i = 0; i < state.counts[chunk]; i++) {
      const uint32_t u = list[count] = list[i];
      count += !state.picking.paired[u];
    }
    int num_kept = 0;
    for (int i = 0; i < count; i += BATCH) {
      num_kept += pick_batch(&state, list + i, (int)hk_min(count - i, BATCH), list + num_kept);
    }
    state.counts[chunk] = num_kept;
  }
}

static void take(void *data, hk_range chunks) {
  const round_state state = *(const round_state *)data;
  const hk_picking *picking = &state.picking;
  uint32_t leaders[CHUNK_ROWS] = {0};
  for (int64_t chunk = chunks.begin; chunk < chunks.end; chunk++) {
    const uint32_t *list = state.lists + chunk * CHUNK_ROWS;
    int count = 0;
    for (int i = 0; i < state.counts[chunk]; i++) {
      leaders[count] = list[i];
      count += hk_leads_at_home(picking, state.lots, list[i]);
    }
    for (int i = 0; i < count; i++) {
      __builtin_prefetch(&picking->offers[picking->picks[leaders[hk_min(i + AHEAD, count - 1)]]]);
      hk_take_pick(picking, leaders[i]);
    }
  }
}

// The chunks to a task, or 0 if nobody picks.
static int64_t find_grain(const round_state *state, int64_t num_chunks) {
  int64_t num_picks = 0;
  for (int64_t chunk = 0; chunk < num_chunks; chunk++) num_picks += state->counts[chunk];
  return num_picks == 0 ? 0 : hk_ceil_div(num_chunks * MIN_TASK_PICKS, num_picks);
}

hk_status hk_match_maximal_cpu(hk_context *context, const void *data) {
  const hk_match_job *job = data;
  const int64_t num_rows = job->graph.num_rows;
  const int64_t num_chunks = hk_ceil_div(num_rows, CHUNK_ROWS);
  int64_t bytes = 0;
  const int64_t lists = hk_reserve(&bytes, num_rows * (int64_t)sizeof(uint32_t));
  const int64_t counts = hk_reserve(&bytes, num_chunks * (int64_t)sizeof(int32_t));
  int64_t total_bytes = bytes;
  hk_plan_picking(context, job, NULL, &total_bytes);
  char *memory = NULL;
  HK_TRY(hk_scratch_for_arrays(context, total_bytes, &memory));
  round_state state = {hk_plan_picking(context, job, memory, &bytes), (uint32_t *)(memory + lists),
                       (int32_t *)(memory + counts), .starts = hk_draw_shuffle(&job->key, 0)};

  if (!hk_check_offsets(context, &job->graph)) return HK_OK;
  hk_parallel_ranges(context, num_rows, CHUNK_ROWS, start_chunk, &state);
  for (state.round = 1; state.round < HK_MAX_ROUNDS; state.round++) {
    const int64_t grain = find_grain(&state, num_chunks);
    if (grain == 0) break;
    state.lots = hk_draw_shuffle(&job->key, state.round);
    hk_parallel_ranges(context, num_chunks, grain, pick, &state);
    hk_parallel_ranges(context, num_chunks, grain, take, &state);
  }
  hk_finish_labels(context, job, state.lists);
  return HK_OK;
}
