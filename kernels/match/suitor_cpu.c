// The phases of suitor.h on the CPU. Tasks start the bidding of stretches of vertices, and follow
// the displacements wherever they lead. Long rows that were displaced then bid in order of length.
#include "kernels/match/bidding.h"
#include "kernels/match/labels_cpu.h"
#include "kernels/runtime/cpu.h"
#include "kernels/runtime/offsets.h"

enum { ROW_GRAIN = 1 << 14 };

// A task's work, in slots, of which a row costs this many more.
enum { TASK_SLOTS = 1 << 15, ROW_SLOTS = 16 };

// The longest row that bids again at once, and the factor by which each later pass raises that.
enum { FIRST_LIMIT = 1024, LIMIT_GROWTH = 16 };

typedef struct phase_state {
  hk_hall hall;
  const hk_bidding *bidding;
  hk_bidder *resumed;
  int phase;
  atomic_bool unsettled;
} phase_state;

static void open_rows(void *data, hk_range rows) {
  const phase_state *state = data;
  const hk_auction auction = state->hall.auction;
  for (int64_t v = rows.begin; v < rows.end; v++) hk_open_bidding(&auction, state->phase, v);
}

static void start_task(void *data, int64_t task) {
  phase_state *state = data;
  const hk_csr *graph = &state->hall.auction.job.graph;
  const hk_range rows = {hk_first_row_from(graph, ROW_SLOTS, task * TASK_SLOTS),
                         hk_first_row_from(graph, ROW_SLOTS, (task + 1) * TASK_SLOTS)};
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

static void run_phase(const hk_context *context, phase_state *state) {
  const hk_match_job *job = &state->hall.auction.job;
  const int64_t num_rows = job->graph.num_rows;
  hk_waiting_room *room = &state->hall.room;
  const int64_t work = hk_num_edges(&job->graph) + num_rows * ROW_SLOTS;
  hk_parallel_ranges(context, num_rows, ROW_GRAIN, open_rows, state);
  room->limit = FIRST_LIMIT;
  hk_parallel_for(context, hk_ceil_div(work, TASK_SLOTS), start_task, state);
  while (room->count > 0) {
    hk_bidder *spare = state->resumed;
    state->resumed = room->bidders;
    room->bidders = spare;
    room->limit *= LIMIT_GROWTH;
    hk_parallel_for(context, atomic_exchange(&room->count, 0), resume_task, state);
  }
  hk_parallel_ranges(context, num_rows, ROW_GRAIN, close_rows, state);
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
  char *memory = NULL;
  HK_TRY(hk_scratch_for_arrays(context, bytes, &memory));
  phase_state state = {.hall = {.auction = {*job, context->faults, (uint64_t *)(memory + offers),
                                            (double *)(memory + weights)},
                                .order = {hk_draw_shuffle(&job->key, 0), exact},
                                .room.bidders = (hk_bidder *)(memory + waiting)},
                       .bidding = HK_BEST_ISA(hk_bidding),
                       .resumed = (hk_bidder *)(memory + waiting) + most_waiting};

  if (!hk_check_offsets(context, &job->graph)) return HK_OK;
  do {
    run_phase(context, &state);
  } while (atomic_exchange(&state.unsettled, false) && ++state.phase < HK_MAX_PHASES);
  hk_finish_labels(context, job, (uint32_t *)(memory + offers));
  return HK_OK;
}
