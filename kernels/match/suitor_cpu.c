// The phases of suitor.h on the CPU. Tasks start the bidding of stretches of vertices, and follow
// the displacements wherever they lead. Long rows that were displaced then bid in order of length.
#include "kernels/match/bidding.h"
#include "kernels/match/labels_cpu.h"
#include "kernels/runtime/cpu.h"
#include "kernels/runtime/offsets.h"

enum { ROW_GRAIN = 1 << 14, STANDING_GRAIN = 256, FIRST_CREDIT = 1 << 16 };

// A task's work, in slots, of which a row costs this many more. In a turn it skips most of that.
enum { TASK_SLOTS = 1 << 15, TURN_TASK_SLOTS = TASK_SLOTS * 32, ROW_SLOTS = 16 };

// The longest row that bids again at once, and the factor by which each later pass raises that.
enum { FIRST_LIMIT = 1024, LIMIT_GROWTH = 16 };

typedef struct phase_state {
  hk_hall hall;
  const hk_bidding *bidding;
  hk_bidder *resumed;
  uint8_t *turns;
  uint32_t marks[HK_MAX_TURNS];
  int64_t task_slots;
  int phase;
  atomic_bool unsettled;
} phase_state;

static void find_standings(void *data, hk_range rows) {
  const hk_auction auction = ((const phase_state *)data)->hall.auction;
  for (int64_t v = rows.begin; v < rows.end; v++)
    auction.offers[v] = hk_standing(&auction, v, 0, 1);
}

static void draw_turns(void *data, hk_range rows) {
  const phase_state *state = data;
  for (int64_t v = rows.begin; v < rows.end; v++) {
    state->turns[v] = hk_turn(&state->hall.auction, state->marks, HK_MAX_TURNS, v);
  }
}

static void open_rows(void *data, hk_range rows) {
  const phase_state *state = data;
  const hk_auction auction = state->hall.auction;
  for (int64_t v = rows.begin; v < rows.end; v++) hk_open_bidding(&auction, state->phase, v);
}

static void start_task(void *data, int64_t task) {
  phase_state *state = data;
  const hk_csr *graph = &state->hall.auction.job.graph;
  const hk_range rows = {hk_first_row_from(graph, ROW_SLOTS, task * state->task_slots),
                         hk_first_row_from(graph, ROW_SLOTS, (task + 1) * state->task_slots)};
  state->bidding->start(&state->hall, rows);
}

static void resume_task(void *data, int64_t task) {
  phase_state *state = data;
  state->bidding->resume(&state->hall, state->resumed[task]);
}

static void close_rows(void *data, hk_range rows) {
  phase_state *state = data;
  const hk_auction auction = state->hall.auction;
  const hk_order order = state->hall.order;
  const hk_shuffle lots = hk_draw_shuffle(&auction.job.key, state->phase + 1);
  bool settled = true;
  for (int64_t v = rows.begin; v < rows.end; v++) {
    settled &= hk_close_bidding(&auction, order, lots, (uint32_t)v);
  }
  if (!settled) state->unsettled = true;
}

// Has every single vertex bid, or those whose turn it is.
static void run_bids(const hk_context *context, phase_state *state, int64_t task_slots) {
  const hk_csr *graph = &state->hall.auction.job.graph;
  const int64_t work = hk_num_edges(graph) + graph->num_rows * ROW_SLOTS;
  hk_waiting_room *room = &state->hall.room;
  room->limit = FIRST_LIMIT;
  state->task_slots = task_slots;
  hk_parallel_for(context, hk_ceil_div(work, task_slots), start_task, state);
  while (room->count > 0) {
    hk_bidder *spare = state->resumed;
    state->resumed = room->bidders;
    room->bidders = spare;
    room->limit *= LIMIT_GROWTH;
    hk_parallel_for(context, atomic_exchange(&room->count, 0), resume_task, state);
  }
}

static void run_turns(const hk_context *context, phase_state *state) {
  hk_hall *hall = &state->hall;
  const int64_t num_rows = hall->auction.job.graph.num_rows;
  hk_parallel_ranges(context, num_rows, STANDING_GRAIN, find_standings, state);
  for (int i = 0; i < HK_MAX_TURNS; i++) {
    state->marks[i] = hk_turn_mark(&hall->auction, HK_MAX_TURNS, i);
  }
  hk_parallel_ranges(context, num_rows, ROW_GRAIN, draw_turns, state);
  hk_parallel_ranges(context, num_rows, ROW_GRAIN, open_rows, state);
  hall->turns = state->turns;
  for (hall->turn = 0; hall->turn < HK_MAX_TURNS; hall->turn++) {
    run_bids(context, state, TURN_TASK_SLOTS);
  }
}

static void run_phase(const hk_context *context, phase_state *state) {
  const hk_csr *graph = &state->hall.auction.job.graph;
  hk_parallel_ranges(context, graph->num_rows, ROW_GRAIN, open_rows, state);
  state->hall.turns = NULL;
  state->hall.credit = hk_num_edges(graph) / 4 + FIRST_CREDIT;
  run_bids(context, state, TASK_SLOTS);
  if (atomic_exchange(&state->hall.dropped, false)) run_turns(context, state);
  hk_parallel_ranges(context, graph->num_rows, ROW_GRAIN, close_rows, state);
}

hk_status hk_match_greedy_cpu(hk_context *context, const void *data) {
  const hk_match_job *job = data;
  const int64_t num_rows = job->graph.num_rows;
  const bool exact = job->w.values.type == HK_F64;
  const int64_t most_waiting = hk_min(num_rows, job->graph.num_slots / FIRST_LIMIT);
  int64_t bytes = 0;
  const int64_t offers = hk_reserve(&bytes, num_rows * (int64_t)sizeof(uint64_t));
  const int64_t weights = hk_reserve(&bytes, exact ? num_rows * (int64_t)sizeof(double) : 0);
  const int64_t waiting = hk_reserve(&bytes, 2 * most_waiting * (int64_t)sizeof(hk_bidder));
  const int64_t turns = hk_reserve(&bytes, num_rows);
  char *memory = NULL;
  HK_TRY(hk_scratch_for_arrays(context, bytes, &memory));
  phase_state state = {.hall = {.auction = {*job, context->faults, (uint64_t *)(memory + offers),
                                            (double *)(memory + weights)},
                                .order = {hk_draw_shuffle(&job->key, 0), exact},
                                .room.bidders = (hk_bidder *)(memory + waiting)},
                       .bidding = HK_BEST_ISA(hk_bidding),
                       .turns = (uint8_t *)(memory + turns),
                       .resumed = (hk_bidder *)(memory + waiting) + most_waiting};

  if (!hk_check_offsets(context, &job->graph)) return HK_OK;
  do {
    run_phase(context, &state);
  } while (atomic_exchange(&state.unsettled, false) && ++state.phase < HK_MAX_PHASES);
  hk_finish_labels(context, job, (uint32_t *)(memory + offers));
  return HK_OK;
}
