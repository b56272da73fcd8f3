// HK_BY_SCALE: each row's scale and each vertex's rarity, by the steps in math.h.
//
// The first pass copies what the rounds need of each candidate into arrays by item, so that every
// round streams through memory however the batch's rows lie in the graph.
#include "kernels/sample/select.h"

enum {
  // Beyond this, sources get their places from a hash table, and no work depends on the columns.
  MOST_COLUMNS_PER_ITEM = 6,
  // Threads that bid in one table steal its lines from each other. Each has a table of its own if
  // there are this many items for each entry of them all.
  ITEMS_PER_OWN_BID = 2,
  // Otherwise they share one. If it is small, fewer than these are slower than one thread alone.
  LEAST_SHARERS = 4,
  WAITING_BIDS = 32,
  PLACE_GRAIN = 1 << 13,
  MOST_NEAR_PLACES = 1 << 15,
};

typedef struct solver {
  hk_items *batch;
  double *slacks;      // [rows]
  int64_t num_places;  // one more, with a rarity of 0, stands for heads and edges of no share
  uint64_t *owners;    // [places] 1 + the source that took each, if they are hashed
  float *bids;         // [tables][places + 1]
  int64_t num_tables, num_row_tasks, place_grain;
  bool shares_table;
  int round;
  bool bids_again;
  int64_t chances;
} solver;

// ---- Places and bids

// The table's address seeds the hash, so that no fixed set of ids collides.
static uint64_t home_place(const solver *state, int64_t source) {
  return hk_hash((uintptr_t)state->owners, (uint64_t)source) & ((uint64_t)state->num_places - 1);
}

// The table is never full, since it has more places than there are items.
static uint32_t hashed_place(const solver *state, int64_t source) {
  const uint64_t owner = (uint64_t)source + 1;
  for (uint64_t place = home_place(state, source);; place++) {
    place &= (uint64_t)state->num_places - 1;
    uint64_t seen = __atomic_load_n(&state->owners[place], __ATOMIC_RELAXED);
    if (seen == 0 && __atomic_compare_exchange_n(&state->owners[place], &seen, owner, false,
                                                 __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
      seen = owner;
    }
    if (seen == owner) return (uint32_t)place;
  }
}

static void find_places(const solver *state, int64_t row) {
  const hk_items *batch = state->batch;
  const hk_ids indices = batch->job->graph.indices;
  const int64_t nowhere = state->num_places;
  const int64_t first_slot = batch->slots[row].begin;
  const int64_t degree = hk_degree(batch, row);
  const float *shares = batch->shares ? batch->shares + batch->starts[row] + 1 : NULL;
  const bool hashed = state->owners;
  uint32_t *restrict places = batch->places + batch->starts[row];
  *places++ = (uint32_t)nowhere;
  for (int64_t j = 0; j < degree; j++) {
    const int64_t source = hk_id(&indices, first_slot + j);
    places[j] = (uint32_t)(hk_in_range(source, indices.bound) ? hashed ? 0 : source : nowhere);
    if (hashed) __builtin_prefetch(&state->owners[home_place(state, source)]);
  }
  for (int64_t j = 0; shares && j < degree; j++)
    places[j] = shares[j] > 0 ? places[j] : (uint32_t)nowhere;
  for (int64_t j = 0; hashed && j < degree; j++) {
    if (places[j] != nowhere) places[j] = hashed_place(state, hk_id(&indices, first_slot + j));
  }
}

// One task's bids.
typedef struct bidder {
  const hk_items *batch;
  float *table;
  bool is_shared;
  // A bid in a shared table waits here while its line is taken from another core.
  int num_waiting;
  struct waiting_bid {
    float *best, offer;
  } waiting[WAITING_BIDS];
} bidder;

static bidder new_bidder(const solver *state, int64_t task) {
  const int64_t table = state->shares_table ? 0 : task;
  return (bidder){state->batch, state->bids + table * (state->num_places + 1), state->shares_table};
}

static void settle_bids(bidder *bids) {
  for (int i = 0; i < bids->num_waiting; i++) {
    struct waiting_bid *bid = &bids->waiting[i];
    float seen;
    __atomic_load(bid->best, &seen, __ATOMIC_RELAXED);
    while (bid->offer > seen && !__atomic_compare_exchange(bid->best, &seen, &bid->offer, true,
                                                           __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
  }
  bids->num_waiting = 0;
}

HK_ALWAYS_INLINE void raise_bid(bidder *bids, bool is_shared, float *best, float offer) {
  if (!is_shared) {
    *best = offer > *best ? offer : *best;
    return;
  }
  float seen;
  __atomic_load(best, &seen, __ATOMIC_RELAXED);
  if (offer <= seen) return;
  __builtin_prefetch(best, 1);
  bids->waiting[bids->num_waiting++] = (struct waiting_bid){best, offer};
  if (bids->num_waiting == WAITING_BIDS) settle_bids(bids);
}

HK_ALWAYS_INLINE void bid_row(bidder *bids, bool is_shared, int64_t row, int round) {
  const hk_items *batch = bids->batch;
  const uint32_t *places = batch->places;
  const hk_range items = {batch->starts[row] + 1, batch->starts[row + 1]};
  const float scale = batch->scales[row];
  float *table = bids->table;
  if (round == 0 && batch->shares) {
    for (int64_t item = items.begin; item < items.end; item++) {
      raise_bid(bids, is_shared, &table[places[item]], hk_bid(round, scale, batch->shares[item]));
    }
    return;
  }
  const float offer = hk_bid(round, scale, 1);
  const bool prefetches = batch->places_are_far;
  for (int64_t item = items.begin; item < items.end; item++) {
    if (prefetches) __builtin_prefetch(&table[places[item + HK_PLACES_AHEAD]]);
    raise_bid(bids, is_shared, &table[places[item]], offer);
  }
}

static void bid(bidder *bids, int64_t row, int round) {
  if (bids->is_shared) {
    bid_row(bids, true, row, round);
  } else {
    bid_row(bids, false, row, round);
  }
}

// ---- Passes

static hk_range rows_of_task(const solver *state, int64_t task) {
  return hk_rows_of(state->batch, hk_split(state->batch->num_items, state->num_row_tasks, task));
}

static void start_rows(void *data, int64_t task) {
  const solver *state = data;
  const hk_items *batch = state->batch;
  const int64_t fanout = batch->job->fanout;
  const hk_range rows = rows_of_task(state, task);
  for (int64_t row = rows.begin; row < rows.end; row++) {
    hk_prefetch_row(batch, row);
    const int64_t degree = hk_degree(batch, row);
    const double mass = batch->shares ? hk_weigh_row(batch, row) : (double)degree;
    state->slacks[row] = hk_slack(fanout, degree, mass);
    batch->scales[row] = hk_first_scale(fanout, mass);
    if (batch->shares) hk_solve_row(batch, row, state->slacks[row], false);
    if (batch->places) find_places(state, row);
  }
}

static void open_bidding(void *data, int64_t task) {
  const hk_range rows = rows_of_task(data, task);
  bidder bids = new_bidder(data, task);
  for (int64_t row = rows.begin; row < rows.end; row++) bid(&bids, row, 0);
  settle_bids(&bids);
}

static void solve_rows(void *data, int64_t task) {
  const solver *state = data;
  const hk_items *batch = state->batch;
  const hk_range rows = rows_of_task(state, task);
  bidder bids = new_bidder(state, task);
  for (int64_t row = rows.begin; row < rows.end; row++) {
    hk_solve_row(batch, row, state->slacks[row], true);
    if (state->bids_again) bid(&bids, row, state->round + 1);
  }
  settle_bids(&bids);
}

static void clear_places(void *data, hk_range places) {
  const solver *state = data;
  const int64_t count = places.end - places.begin;
  if (state->owners) memset(state->owners + places.begin, 0, count * sizeof *state->owners);
  for (int64_t table = 0; table < state->num_tables; table++) {
    memset(state->bids + table * (state->num_places + 1) + places.begin, 0, count * sizeof(float));
  }
  float *rarities = state->batch->rarities;
  for (int64_t i = places.begin; i < places.end; i++) rarities[i] = i < state->num_places;
}

static void update_places(void *data, hk_range places) {
  solver *state = data;
  const int count = (int)(places.end - places.begin);
  float *restrict best = state->bids + places.begin;
  for (int64_t table = 1; table < state->num_tables; table++) {
    float *restrict bids = state->bids + table * (state->num_places + 1) + places.begin;
    for (int i = 0; i < count; i++) {
      best[i] = bids[i] > best[i] ? bids[i] : best[i];
      bids[i] = 0;
    }
  }
  float *restrict rarities = state->batch->rarities + places.begin;
  int64_t chances = 0;
  for (int i = 0; i < count; i++) {
    const float rarity = hk_next_rarity(rarities[i], best[i]);  // never read if there was no bid
    chances += (uint32_t)hk_chance(rarity) & -(uint32_t)(best[i] > 0);
    rarities[i] = rarity;
    best[i] = 0;
  }
  __atomic_fetch_add(&state->chances, chances, __ATOMIC_RELAXED);
}

static void run_rounds(hk_context *context, solver *state) {
  hk_parallel_for(context, state->num_row_tasks, open_bidding, state);
  int64_t previous = INT64_MAX;
  for (state->bids_again = true; state->bids_again; state->round++) {
    state->chances = 0;
    hk_parallel_ranges(context, state->num_places, state->place_grain, update_places, state);
    state->bids_again =
        state->round + 1 < state->batch->job->num_rounds && !hk_converged(state->chances, previous);
    previous = state->chances;
    hk_parallel_for(context, state->num_row_tasks, solve_rows, state);
  }
}

// ---- Memory

static hk_status prepare_rounds(hk_context *context, solver *state) {
  hk_items *batch = state->batch;
  const int64_t num_cols = batch->job->graph.indices.bound;
  const bool hashed = num_cols > MOST_COLUMNS_PER_ITEM * batch->num_items;
  state->num_places = hashed ? hk_power_of_two_from(batch->num_items * 3 / 2 + 1) : num_cols;
  batch->places_are_far = state->num_places > MOST_NEAR_PLACES;
  const int64_t size = state->num_places + 1;
  int64_t threads = hk_min(hk_num_threads(context), batch->num_tasks);
  const bool too_few_items = threads * size * ITEMS_PER_OWN_BID > batch->num_items;
  if (too_few_items && threads < LEAST_SHARERS && !batch->places_are_far) threads = 1;
  state->shares_table = threads > 1 && too_few_items;
  state->place_grain = threads > 1 || batch->places_are_far ? PLACE_GRAIN : size;
  state->num_tables = state->shares_table ? 1 : threads;
  if (!state->shares_table) state->num_row_tasks = threads;

  int64_t bytes = 0;
  const int64_t places =
      hk_reserve(&bytes, (batch->num_items + HK_PLACES_AHEAD) * sizeof(uint32_t));
  const int64_t rarities = hk_reserve(&bytes, size * sizeof(float));
  const int64_t bids = hk_reserve(&bytes, state->num_tables * size * sizeof(float));
  const int64_t owners = hk_reserve(&bytes, hashed ? size * sizeof(uint64_t) : 0);
  char *memory = NULL;
  HK_TRY(hk_scratch_for_arrays(context, bytes, &memory));
  batch->places = (uint32_t *)(memory + places);
  memset(batch->places + batch->num_items, 0, HK_PLACES_AHEAD * sizeof(uint32_t));
  batch->rarities = (float *)(memory + rarities);
  state->bids = (float *)(memory + bids);
  state->owners = hashed ? (uint64_t *)(memory + owners) : NULL;
  hk_parallel_ranges(context, size, state->place_grain, clear_places, state);
  return HK_OK;
}

hk_status hk_find_scales(hk_context *context, hk_items *batch) {
  const bool weighted = batch->job->w.given;
  int64_t bytes = 0;
  const int64_t scales = hk_reserve(&bytes, batch->num_rows * sizeof(float));
  const int64_t slacks = hk_reserve(&bytes, batch->num_rows * sizeof(double));
  const int64_t heaviest = hk_reserve(&bytes, weighted ? batch->num_rows * sizeof(double) : 0);
  const int64_t shares = hk_reserve(&bytes, weighted ? batch->num_items * sizeof(float) : 0);
  char *memory = NULL;
  HK_TRY(hk_scratch_for_arrays(context, bytes, &memory));
  batch->scales = (float *)(memory + scales);
  batch->heaviest = weighted ? (double *)(memory + heaviest) : NULL;
  batch->shares = weighted ? (float *)(memory + shares) : NULL;
  solver state = {batch, (double *)(memory + slacks), .num_row_tasks = batch->num_tasks};
  if (batch->job->num_rounds > 0) HK_TRY(prepare_rounds(context, &state));
  hk_parallel_for(context, state.num_row_tasks, start_rows, &state);
  if (batch->job->num_rounds > 0) run_rounds(context, &state);
  return HK_OK;
}
