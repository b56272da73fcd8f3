// HK_BY_SCALE: each row's scale and each vertex's rarity, by the steps in math.h.
//
// The first pass copies what the rounds need of each candidate into arrays by item, so that every
// round streams through memory however the batch's rows lie in the graph.
//
// Threads that bid in one table would steal its lines from each other. So each has a table of its
// own, or else the places are cut into zones, and one task places all the bids for a zone. It finds
// them in *letters*, which name a place and a row, and are sorted once for all the rounds.
#include "kernels/sample/select.h"

enum {
  // Beyond this, sources get their places from a hash table, and no work depends on the columns.
  MOST_COLUMNS_PER_ITEM = 6,
  // Threads have their own tables if there are this many items for each entry of them all.
  ITEMS_PER_OWN_BID = 2,
  // If the table is small, fewer threads than these are slower with letters than one without.
  LEAST_SHARERS = 4,
  TASKS_PER_SHARER = 8,
  LEAST_ZONE_SHIFT = 12,
  MOST_ZONES = 128,
  LETTERS_AHEAD = 128,
  LINE_LETTERS = 8,
  GROUP_ITEMS = 1 << 10,  // of short rows, whose rarities are gathered at once
  HUB_ITEMS = 1 << 12,    // from which a row's rarities are gathered by many tasks
  MOST_NEAR_PLACES = 1 << 15,
};

typedef struct letter {
  uint32_t place, row;
} letter;

typedef struct solver {
  hk_items *batch;
  double *slacks;       // [rows]
  int64_t *hub_starts;  // [rows + 1] in hub_rarities, where only hubs take room
  float *hub_rarities;  // of the hubs' items
  int64_t num_places;   // one more, with a rarity of 0, stands for heads and edges of no share
  uint64_t *owners;     // [places] 1 + the source that took each, if they are hashed
  float *bids;          // [tables][places + 1]
  int64_t num_tables, num_row_tasks;
  int zone_shift;                          // from a place to its zone
  letter *letters;                         // [items]; NULL if each task has a table
  float *letter_shares;                    // [items] given letters and weights
  int64_t (*zone_starts)[MOST_ZONES + 1];  // [row tasks] of their letters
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
static uint32_t hashed_place(const solver *state, int64_t source, uint64_t home) {
  const uint64_t owner = (uint64_t)source + 1;
  for (uint64_t place = home;; place++) {
    place &= (uint64_t)state->num_places - 1;
    uint64_t seen = __atomic_load_n(&state->owners[place], __ATOMIC_RELAXED);
    if (state->num_row_tasks == 1) {
      // Without a branch on whether the source is new, which would be mispredicted.
      seen |= owner & -(uint64_t)(seen == 0);
      state->owners[place] = seen;
    } else if (seen == 0 && __atomic_compare_exchange_n(&state->owners[place], &seen, owner, false,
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
    const int64_t place = hashed ? (int64_t)home_place(state, source) : source;
    places[j] = (uint32_t)(hk_in_range(source, indices.bound) ? place : nowhere);
    if (hashed) __builtin_prefetch(&state->owners[place]);
  }
  for (int64_t j = 0; shares && j < degree; j++)
    places[j] = shares[j] > 0 ? places[j] : (uint32_t)nowhere;
  for (int64_t j = 0; hashed && j < degree; j++) {
    if (places[j] == nowhere) continue;
    places[j] = hashed_place(state, hk_id(&indices, first_slot + j), places[j]);
  }
}

static void raise_bid(float *best, float offer) { *best = offer > *best ? offer : *best; }

// In the task's own table.
static void bid(const solver *state, int64_t task, int64_t row, int round) {
  const hk_items *batch = state->batch;
  const uint32_t *places = batch->places;
  const hk_range items = {batch->starts[row] + 1, batch->starts[row + 1]};
  const float scale = batch->scales[row];
  float *table = state->bids + task * (state->num_places + 1);
  if (round == 0 && batch->shares) {
    for (int64_t item = items.begin; item < items.end; item++) {
      raise_bid(&table[places[item]], hk_bid(round, scale, batch->shares[item]));
    }
    return;
  }
  const float offer = hk_bid(round, scale, 1);
  const bool prefetches = batch->places_are_far;
  for (int64_t item = items.begin; item < items.end; item++) {
    if (prefetches) __builtin_prefetch(&table[places[item + HK_PLACES_AHEAD]]);
    raise_bid(&table[places[item]], offer);
  }
}

// Sorts the candidates of the task's rows by zone, into the same stretch of items.
static void post_letters(const solver *state, int64_t task, hk_range rows) {
  const hk_items *batch = state->batch;
  const uint32_t *places = batch->places;
  const int shift = state->zone_shift;
  const hk_range items = {batch->starts[rows.begin], batch->starts[rows.end]};
  int64_t cursors[MOST_ZONES + 1] = {0};
  for (int64_t item = items.begin; item < items.end; item++) cursors[(places[item] >> shift) + 1]++;
  cursors[(state->num_places >> shift) + 1] -= rows.end - rows.begin;  // the heads
  hk_accumulate(cursors, MOST_ZONES, items.begin);
  memcpy(state->zone_starts[task], cursors, sizeof cursors);
  for (int64_t row = rows.begin; row < rows.end; row++) {
    for (int64_t item = batch->starts[row] + 1, end = batch->starts[row + 1]; item < end; item++) {
      const int64_t at = cursors[places[item] >> shift]++;
      state->letters[at] = (letter){places[item], (uint32_t)row};
      if (state->letter_shares) state->letter_shares[at] = batch->shares[item];
    }
  }
}

// Places every bid for one zone.
static void read_letters(const solver *state, int64_t zone) {
  const float *scales = state->batch->scales;
  const float *shares = state->round == 0 ? state->letter_shares : NULL;
  const letter *letters = state->letters;
  float *table = state->bids;
  for (int64_t task = 0; task < state->num_row_tasks; task++) {
    const int64_t *starts = state->zone_starts[task] + zone;
    const int64_t *coming = state->zone_starts[hk_min(task + 1, state->num_row_tasks - 1)] + zone;
    for (int64_t at = coming[0]; at < hk_min(coming[1], coming[0] + LETTERS_AHEAD);
         at += LINE_LETTERS) {
      __builtin_prefetch(&letters[at]);
    }
    for (int64_t at = starts[0], end = starts[1]; at < end; at++) {
      const float scale = scales[letters[at].row];
      raise_bid(&table[letters[at].place], hk_bid(state->round, scale, shares ? shares[at] : 1));
    }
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
    if (batch->shares) hk_solve_row(batch, row, state->slacks[row], NULL);
    if (batch->places) find_places(state, row);
  }
}

static void open_bidding(void *data, int64_t task) {
  const solver *state = data;
  const hk_range rows = rows_of_task(state, task);
  if (state->letters) {
    post_letters(state, task, rows);
  } else {
    for (int64_t row = rows.begin; row < rows.end; row++) bid(state, task, row, 0);
  }
}

static void gather_rarities(const hk_items *batch, hk_range items, float *restrict gathered) {
  const uint32_t *places = batch->places + items.begin;
  const float *rarities = batch->rarities;
  const bool prefetches = batch->places_are_far;
  for (int64_t i = 0; i < items.end - items.begin; i++) {
    if (prefetches) __builtin_prefetch(&rarities[places[i + HK_PLACES_AHEAD]]);
    gathered[i] = rarities[places[i]];
  }
}

static void gather_hubs(void *data, hk_range range) {
  const solver *state = data;
  const hk_items *batch = state->batch;
  for (int64_t at = range.begin, end = 0; at < range.end; at = end) {
    const int64_t row = hk_first_start_from(state->hub_starts, batch->num_rows, at + 1) - 1;
    const int64_t to_item = batch->starts[row] - state->hub_starts[row];
    end = hk_min(state->hub_starts[row + 1], range.end);
    gather_rarities(batch, (hk_range){at + to_item, end + to_item}, state->hub_rarities + at);
  }
}

// Short rows' rarities are gathered together, in a loop that their ends do not interrupt.
static void solve_rows(void *data, int64_t task) {
  const solver *state = data;
  const hk_items *batch = state->batch;
  const int64_t *starts = batch->starts;
  const hk_range rows = rows_of_task(state, task);
  float gathered[HUB_ITEMS];
  for (int64_t row = rows.begin; row < rows.end;) {
    const int64_t first = starts[row];
    int64_t end = row + 1;
    while (end < rows.end && starts[end + 1] - first < GROUP_ITEMS) end++;
    const bool is_hub = starts[end] - first >= HUB_ITEMS;
    if (!is_hub) gather_rarities(batch, (hk_range){first, starts[end]}, gathered);
    const float *rarities = is_hub ? state->hub_rarities + state->hub_starts[row] : gathered;
    for (; row < end; row++) {
      hk_solve_row(batch, row, state->slacks[row], rarities + (starts[row] + 1 - first));
      if (state->bids_again && !state->letters) bid(state, task, row, state->round + 1);
    }
  }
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
  if (state->letters) read_letters(state, places.begin >> state->zone_shift);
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

static int64_t zone_size(const solver *state) { return INT64_C(1) << state->zone_shift; }

static void run_rounds(hk_context *context, solver *state) {
  hk_items *batch = state->batch;
  hk_parallel_for(context, state->num_row_tasks, open_bidding, state);
  int64_t previous = INT64_MAX;
  for (state->bids_again = true; state->bids_again; state->round++) {
    state->chances = 0;
    hk_parallel_ranges(context, state->num_places, zone_size(state), update_places, state);
    state->bids_again =
        state->round + 1 < batch->job->num_rounds && !hk_converged(state->chances, previous);
    previous = state->chances;
    hk_parallel_ranges(context, state->hub_starts[batch->num_rows], HUB_ITEMS, gather_hubs, state);
    hk_parallel_for(context, state->num_row_tasks, solve_rows, state);
  }
}

// ---- Memory

// Chooses the tasks, tables and zones. Returns whether bids go by letter.
static bool share_out(const hk_context *context, solver *state) {
  const hk_items *batch = state->batch;
  int64_t threads = hk_min(hk_num_threads(context), batch->num_tasks);
  const bool too_few_items =
      threads * (state->num_places + 1) * ITEMS_PER_OWN_BID > batch->num_items;
  if (too_few_items && threads < LEAST_SHARERS && !batch->places_are_far) threads = 1;
  if (too_few_items && batch->num_rows > UINT32_MAX) threads = 1;  // a letter's row has 32 bits
  const bool posts = threads > 1 && too_few_items;
  state->num_tables = posts ? 1 : threads;
  state->num_row_tasks = posts ? hk_min(threads * TASKS_PER_SHARER, batch->num_tasks) : threads;
  const int most_zones = threads > 1 || batch->places_are_far ? MOST_ZONES : 1;
  state->zone_shift = LEAST_ZONE_SHIFT;
  while (state->num_places >> state->zone_shift >= most_zones) state->zone_shift++;
  return posts;
}

// Returns the number of their rarities.
static int64_t lay_out_hubs(const solver *state) {
  const hk_items *batch = state->batch;
  int64_t sum = state->hub_starts[0] = 0;
  for (int64_t row = 0; row < batch->num_rows; row++) {
    const int64_t num_items = batch->starts[row + 1] - batch->starts[row];
    state->hub_starts[row + 1] = sum += num_items < HUB_ITEMS ? 0 : num_items;
  }
  return sum;
}

static hk_status prepare_rounds(hk_context *context, solver *state) {
  hk_items *batch = state->batch;
  const int64_t num_cols = batch->job->graph.indices.bound;
  const bool hashed = num_cols > MOST_COLUMNS_PER_ITEM * batch->num_items;
  state->num_places = hashed ? hk_power_of_two_from(batch->num_items * 3 / 2 + 1) : num_cols;
  batch->places_are_far = state->num_places > MOST_NEAR_PLACES;
  const int64_t size = state->num_places + 1;
  const int64_t num_letters = share_out(context, state) ? batch->num_items : 0;

  int64_t bytes = 0;
  const int64_t places =
      hk_reserve(&bytes, (batch->num_items + HK_PLACES_AHEAD) * sizeof(uint32_t));
  const int64_t rarities = hk_reserve(&bytes, size * sizeof(float));
  const int64_t bids = hk_reserve(&bytes, state->num_tables * size * sizeof(float));
  const int64_t owners = hk_reserve(&bytes, hashed ? size * sizeof(uint64_t) : 0);
  const int64_t hub_rarities = hk_reserve(&bytes, lay_out_hubs(state) * sizeof(float));
  const int64_t letters = hk_reserve(&bytes, num_letters * sizeof(letter));
  const int64_t shares = hk_reserve(&bytes, batch->shares ? num_letters * sizeof(float) : 0);
  const int64_t zone_starts =
      hk_reserve(&bytes, num_letters ? state->num_row_tasks * sizeof *state->zone_starts : 0);
  char *memory = NULL;
  HK_TRY(hk_scratch_for_arrays(context, bytes, &memory));
  batch->places = (uint32_t *)(memory + places);
  memset(batch->places + batch->num_items, 0, HK_PLACES_AHEAD * sizeof(uint32_t));
  batch->rarities = (float *)(memory + rarities);
  state->bids = (float *)(memory + bids);
  state->owners = hashed ? (uint64_t *)(memory + owners) : NULL;
  state->hub_rarities = (float *)(memory + hub_rarities);
  state->letters = num_letters ? (letter *)(memory + letters) : NULL;
  state->letter_shares = batch->shares ? (float *)(memory + shares) : NULL;
  state->zone_starts = (void *)(memory + zone_starts);
  hk_parallel_ranges(context, size, zone_size(state), clear_places, state);
  return HK_OK;
}

hk_status hk_find_scales(hk_context *context, hk_items *batch) {
  const bool weighted = batch->job->w.given;
  int64_t bytes = 0;
  const int64_t scales = hk_reserve(&bytes, batch->num_rows * sizeof(float));
  const int64_t slacks = hk_reserve(&bytes, batch->num_rows * sizeof(double));
  const int64_t heaviest = hk_reserve(&bytes, weighted ? batch->num_rows * sizeof(double) : 0);
  const int64_t shares = hk_reserve(&bytes, weighted ? batch->num_items * sizeof(float) : 0);
  const bool has_rounds = batch->job->num_rounds > 0;
  const int64_t hub_starts =
      hk_reserve(&bytes, has_rounds ? (batch->num_rows + 1) * sizeof(int64_t) : 0);
  char *memory = NULL;
  HK_TRY(hk_scratch_for_arrays(context, bytes, &memory));
  batch->scales = (float *)(memory + scales);
  batch->heaviest = weighted ? (double *)(memory + heaviest) : NULL;
  batch->shares = weighted ? (float *)(memory + shares) : NULL;
  solver state = {batch, (double *)(memory + slacks), (int64_t *)(memory + hub_starts),
                  .num_row_tasks = batch->num_tasks};
  if (has_rounds) HK_TRY(prepare_rounds(context, &state));
  hk_parallel_for(context, state.num_row_tasks, start_rows, &state);
  if (has_rounds) run_rounds(context, &state);
  return HK_OK;
}
