// The phases of suitor.h on the CPU. Tasks start the bidding of stretches of vertices, and follow
// the displacements wherever they lead. Long rows that were displaced then bid in order of length.
//
// Bidding that costs too much is dropped and begun again: first in turns, and then by climbing.
#include <string.h>

#include "kernels/match/bidding.h"
#include "kernels/match/labels_cpu.h"
#include "kernels/match/turns.h"
#include "kernels/runtime/cpu.h"
#include "kernels/runtime/offsets.h"

enum { ROW_GRAIN = 1 << 14, STANDING_GRAIN = 256, NUM_TURNS = 256 };

// A task's work, in slots, of which a row costs this many more. In a turn it skips most of that.
enum { TASK_SLOTS = 1 << 15, TURN_TASK_SLOTS = TASK_SLOTS * 32, ROW_SLOTS = 16 };

// The longest row that bids again at once, and the factor by which each later pass raises that.
enum { FIRST_LIMIT = 1024, LIMIT_GROWTH = 16 };

// How often each row may be searched on average. Threads report that many slots at a time.
enum { SEARCHES_AT_ONCE = 4, SEARCHES_IN_TURNS = 12, CREDIT_GRAIN = 1 << 15 };

typedef enum schedule { AT_ONCE, IN_TURNS, CLIMBING } schedule;

typedef struct phase_state {
  hk_auction auction;
  hk_order order;
  hk_advance_fn *advance;
  int phase, turn;
  schedule schedule;
  int64_t task_slots;
  uint8_t *turns;  // while climbing, how often each vertex has searched
  double marks[NUM_TURNS];
  hk_bidder *resumed;
  atomic_bool dropped, unsettled;
  hk_waiting_room room;
  _Alignas(64) _Atomic int64_t credit;  // slots that may yet be searched; first searches add to it
} phase_state;

// ---- Tasks

static void report_credit(phase_state *state, hk_party *party) {
  const int allowed = state->schedule == AT_ONCE ? SEARCHES_AT_ONCE : SEARCHES_IN_TURNS;
  const int64_t credit = state->credit += allowed * party->first_searched - party->searched;
  if (credit < 0 && state->schedule != CLIMBING) state->dropped = true;
  party->searched = party->first_searched = 0;
}

// False if there is nobody to bid, or the bidding is dropped.
static bool advance(phase_state *state, hk_party *party) {
  if (party->count == 0 || party->searched > CREDIT_GRAIN) report_credit(state, party);
  if (party->count == 0 || state->dropped) return false;
  state->advance(&state->auction, state->order, &state->room, party);
  return true;
}

static void admit(const phase_state *state, hk_party *party, int64_t u) {
  const hk_range slots = hk_row_slots(&state->auction.job.graph, u);
  party->members[party->count] = (hk_member){{(uint32_t)u, HK_HIGHEST_GRADE}, HK_FRESH};
  party->count +=
      (slots.begin < slots.end) & (hk_load_word(&state->auction.offers[u]) != HK_PAIRED);
}

static void check_ids(const hk_auction *auction, hk_range rows) {
  const hk_csr *graph = &auction->job.graph;
  const hk_range slots = {hk_id(&graph->indptr, rows.begin), hk_id(&graph->indptr, rows.end)};
  if (hk_all_in_range(&graph->indices, slots)) return;
  for (int64_t slot = slots.begin; slot < slots.end; slot++) {
    if (!hk_check_id(&auction->faults, &graph->indices, slot, hk_id(&graph->indices, slot))) return;
  }
}

// The first vertex of `rows` whose turn it is, or their end.
static int64_t next_in_turn(const phase_state *state, hk_range rows) {
  if (state->schedule == AT_ONCE) return rows.begin;
  const uint8_t *found = memchr(state->turns + rows.begin, state->turn, rows.end - rows.begin);
  return found ? found - state->turns : rows.end;
}

static void start_task(void *data, int64_t task) {
  phase_state *state = data;
  const hk_csr *graph = &state->auction.job.graph;
  hk_range rows = {hk_first_row_from(graph, ROW_SLOTS, task * state->task_slots),
                   hk_first_row_from(graph, ROW_SLOTS, (task + 1) * state->task_slots)};
  if (state->schedule == AT_ONCE) check_ids(&state->auction, rows);
  hk_party party = {.count = 0};
  do {
    while (party.count < HK_PARTY_SIZE && (rows.begin = next_in_turn(state, rows)) < rows.end) {
      admit(state, &party, rows.begin++);
    }
  } while (advance(state, &party));
}

static void resume_task(void *data, int64_t task) {
  phase_state *state = data;
  hk_party party = {{{state->resumed[task], HK_DISPLACED}}, .count = 1};
  while (advance(state, &party)) {
  }
}

// The one task of climbing. A bid's target that has yet to bid goes next, as in a nearest-neighbour
// chain: the weights rise until two vertices choose each other for good, and each such pair costs
// one search more. That takes one chain at a time. Only a row searched very often has to wait.
static void climb(void *data, int64_t task) {
  (void)task;
  phase_state *state = data;
  uint8_t *searches = state->turns;
  hk_party party = {.count = 0};
  for (int64_t start = 0; start < state->auction.job.graph.num_rows; start++) {
    for (party.last_target = (uint32_t)start; searches[party.last_target] == 0;) {
      searches[party.last_target] = 1;
      for (admit(state, &party, party.last_target); party.count > 0; advance(state, &party)) {
        uint8_t *count = &searches[party.members[0].bidder.vertex];
        *count += *count < UINT8_MAX;
        state->room.limit = *count < UINT8_MAX ? INT64_MAX : FIRST_LIMIT;
      }
    }
  }
}

static void find_standings(void *data, hk_range rows) {
  const hk_auction auction = ((const phase_state *)data)->auction;
  for (int64_t v = rows.begin; v < rows.end; v++) {
    auction.offers[v] = hk_bits_of_double(hk_standing(&auction, v, 0, 1));
  }
}

static void draw_turns(void *data, hk_range rows) {
  const phase_state *state = data;
  for (int64_t v = rows.begin; v < rows.end; v++) {
    state->turns[v] = hk_turn(&state->auction, state->marks, NUM_TURNS, v);
  }
}

static void open_rows(void *data, hk_range rows) {
  const phase_state *state = data;
  const hk_auction auction = state->auction;
  for (int64_t v = rows.begin; v < rows.end; v++) hk_open_bidding(&auction, state->phase, v);
}

static void close_rows(void *data, hk_range rows) {
  phase_state *state = data;
  const hk_auction auction = state->auction;
  const hk_order order = state->order;
  const hk_shuffle lots = hk_draw_shuffle(&auction.job.key, state->phase + 1);
  bool settled = true;
  for (int64_t v = rows.begin; v < rows.end; v++) {
    settled &= hk_close_bidding(&auction, order, lots, (uint32_t)v);
  }
  if (!settled) state->unsettled = true;
}

// ---- Schedules

static void open_bidding(const hk_context *context, phase_state *state, schedule chosen) {
  const hk_csr *graph = &state->auction.job.graph;
  hk_parallel_ranges(context, graph->num_rows, ROW_GRAIN, open_rows, state);
  state->schedule = chosen;
  state->credit = hk_num_edges(graph) / 4 + 2 * (int64_t)CREDIT_GRAIN;
  state->dropped = false;
}

static void empty_room(const hk_context *context, phase_state *state) {
  hk_waiting_room *room = &state->room;
  for (room->limit = FIRST_LIMIT; room->count > 0;) {
    hk_bidder *spare = state->resumed;
    state->resumed = room->bidders;
    room->bidders = spare;
    room->limit *= LIMIT_GROWTH;
    hk_parallel_for(context, atomic_exchange(&room->count, 0), resume_task, state);
  }
}

// Has every single vertex bid, or those whose turn it is.
static void run_bids(const hk_context *context, phase_state *state, int64_t task_slots) {
  const hk_csr *graph = &state->auction.job.graph;
  const int64_t work = hk_num_edges(graph) + graph->num_rows * ROW_SLOTS;
  state->room.limit = FIRST_LIMIT;
  state->task_slots = task_slots;
  hk_parallel_for(context, hk_ceil_div(work, task_slots), start_task, state);
  empty_room(context, state);
}

static void run_turns(const hk_context *context, phase_state *state) {
  const int64_t num_rows = state->auction.job.graph.num_rows;
  hk_parallel_ranges(context, num_rows, STANDING_GRAIN, find_standings, state);
  for (int i = 0; i < NUM_TURNS; i++) state->marks[i] = hk_turn_mark(&state->auction, NUM_TURNS, i);
  hk_parallel_ranges(context, num_rows, ROW_GRAIN, draw_turns, state);
  open_bidding(context, state, IN_TURNS);
  for (state->turn = 0; state->turn < NUM_TURNS && !state->dropped; state->turn++) {
    run_bids(context, state, TURN_TASK_SLOTS);
  }
}

static void run_climb(const hk_context *context, phase_state *state) {
  memset(state->turns, 0, state->auction.job.graph.num_rows);
  open_bidding(context, state, CLIMBING);
  hk_parallel_for(context, 1, climb, state);
  empty_room(context, state);
}

static void run_phase(const hk_context *context, phase_state *state) {
  open_bidding(context, state, AT_ONCE);
  run_bids(context, state, TASK_SLOTS);
  if (state->dropped) run_turns(context, state);
  if (state->dropped) run_climb(context, state);
  hk_parallel_ranges(context, state->auction.job.graph.num_rows, ROW_GRAIN, close_rows, state);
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
  phase_state state = {.auction = {*job, context->faults, (uint64_t *)(memory + offers),
                                   (double *)(memory + weights)},
                       .order = {hk_draw_shuffle(&job->key, 0), exact},
                       .advance = HK_BEST_ISA(hk_advance_party),
                       .turns = (uint8_t *)(memory + turns),
                       .resumed = (hk_bidder *)(memory + waiting),
                       .room.bidders = (hk_bidder *)(memory + waiting) + most_waiting};

  if (!hk_check_offsets(context, &job->graph)) return HK_OK;
  do {
    run_phase(context, &state);
  } while (atomic_exchange(&state.unsettled, false) && ++state.phase < HK_MAX_PHASES);
  hk_finish_labels(context, job, (uint32_t *)(memory + offers));
  return HK_OK;
}
