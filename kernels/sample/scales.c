// HK_BY_SCALE: each row's scale and each vertex's rarity, by the steps in math.h.
//
// The first pass copies what the rounds need of each candidate into arrays by item, so that every
// round streams through memory however the batch's rows lie in the graph.
#include "kernels/sample/select.h"

enum {
  HELD = 4096,  // a longer row's rarities are gathered again in each pass
  // Beyond this, sources get their places from a hash table, and no work depends on the columns.
  MOST_COLUMNS_PER_ITEM = 4,
  // Threads that bid in one table steal its lines from each other. Each has a table of its own if
  // there are this many items for each entry of them all.
  ITEMS_PER_OWN_BID = 2,
  PLACE_GRAIN = 1 << 13,
  PLACES_AHEAD = 32,
};

typedef struct solver {
  hk_batch *batch;
  double *slacks;      // [rows]
  int64_t num_places;  // one more, with a rarity of 0, stands for heads and edges of no share
  uint64_t *owners;    // [places] 1 + the source that took each, if they are hashed
  float *bids;         // [tables][places + 1]
  int64_t num_tables, num_row_tasks;
  bool shares_table;
  int round;
  bool bids_again;
  int64_t chances;
} solver;

// ---- One row

typedef struct row_edges {
  const hk_batch *batch;
  int64_t first_item, degree;
  bool by_vertex;  // else the rarities are the edges' own
  int64_t first;   // of those held; -1 for none
  float rarities[HELD], terms[HELD];
  int32_t squares[HELD];
} row_edges;

static void open_row(row_edges *edges, int64_t row) {
  edges->first_item = edges->batch->starts[row] + 1;
  edges->degree = hk_degree(edges->batch, row);
  edges->first = -1;
}

// Holds the edges from the row's `first` on, and returns their number.
static int hold(row_edges *restrict edges, int64_t first) {
  const int count = (int)hk_min(edges->degree - first, HELD);
  if (first == edges->first) return count;
  edges->first = first;
  const hk_batch *batch = edges->batch;
  const float *shares = batch->shares ? batch->shares + edges->first_item + first : NULL;
  if (edges->by_vertex) {
    const uint32_t *places = batch->places + edges->first_item + first;
    const float *rarities = batch->rarities;
    for (int i = 0; i < count; i++) edges->rarities[i] = rarities[places[i]];
  } else if (shares) {
    for (int i = 0; i < count; i++) {
      edges->rarities[i] = shares[i] > 0 ? hk_share_rarity(shares[i]) : 0;
    }
  }
  for (int i = 0; i < count; i++) {
    const float share = shares ? shares[i] : 1;
    edges->terms[i] = hk_term(share, edges->rarities[i]);
    edges->squares[i] = hk_fixed(share * share, HK_UNIT);
  }
  return count;
}

// Of the rarities or the terms. They order like their bits, which vectorises.
static float largest_of(row_edges *edges, const float *values) {
  int32_t largest = 0;
  for (int64_t first = 0; first < edges->degree; first += HELD) {
    const int count = hold(edges, first);
    for (int i = 0; i < count; i++) {
      const int32_t bits = (int32_t)hk_bits_of_float(values[i]);
      largest = bits > largest ? bits : largest;
    }
  }
  return hk_float_of_bits((uint32_t)largest);
}

static float solve(row_edges *edges, double slack, float previous) {
  if (edges->batch->job->fanout >= edges->degree) {
    return fmaxf(previous, largest_of(edges, edges->rarities));
  }
  const float largest = largest_of(edges, edges->terms);
  const float factor = hk_term_factor(largest);
  float scale = 0;
  for (int pass = 0; pass < HK_MOST_PASSES && largest > 0; pass++) {
    int64_t terms = 0;
    int64_t squares = 0;
    for (int64_t first = 0; first < edges->degree; first += HELD) {
      const int count = hold(edges, first);
      for (int i = 0; i < count; i++) {
        const uint32_t is_free = -(uint32_t)(edges->rarities[i] > scale);
        terms += (uint32_t)hk_fixed(edges->terms[i], factor) & is_free;
        squares += (uint32_t)edges->squares[i] & is_free;
      }
    }
    const float next = hk_next_scale(terms, squares, factor, slack);
    if (!(next > scale)) break;
    scale = next;
  }
  return scale;
}

// Fills the row's shares, and returns its mass.
static double weigh(const hk_batch *batch, int64_t row) {
  const hk_range slots = batch->slots[row];
  double weights[HELD];
  double heaviest = 0;
  for (int64_t j = 0; j < slots.end - slots.begin; j++) {
    const double weight = hk_slot_weight(batch->faults, batch->job, slots.begin + j);
    heaviest = weight > heaviest ? weight : heaviest;
    if (j < HELD) weights[j] = weight;
  }
  batch->heaviest[row] = heaviest;
  float *shares = batch->shares + batch->starts[row];
  *shares++ = 0;
  int64_t mass = 0;
  for (int64_t first = slots.begin; first < slots.end; first += HELD, shares += HELD) {
    const int count = (int)hk_min(slots.end - first, HELD);
    for (int i = 0; first > slots.begin && i < count; i++) {
      weights[i] = hk_slot_weight(batch->faults, batch->job, first + i);
    }
    for (int i = 0; i < count; i++) {
      shares[i] = hk_share(weights[i], heaviest);
      mass += hk_fixed(shares[i], HK_UNIT);
    }
    if (count < HELD) break;
  }
  return (double)mass / HK_UNIT;
}

// The table is never full, since it has more places than there are items.
static uint32_t hashed_place(const solver *state, int64_t source) {
  const uint64_t owner = (uint64_t)source + 1;
  for (uint64_t place = hk_hash(0, owner);; place++) {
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
  const hk_batch *batch = state->batch;
  const hk_ids indices = batch->job->graph.indices;
  const uint32_t nowhere = (uint32_t)state->num_places;
  int64_t item = batch->starts[row];
  batch->places[item++] = nowhere;
  for (int64_t slot = batch->slots[row].begin; slot < batch->slots[row].end; slot++, item++) {
    const int64_t source = hk_id(&indices, slot);
    const bool counts =
        hk_in_range(source, indices.bound) && (!batch->shares || batch->shares[item] > 0);
    batch->places[item] = !counts         ? nowhere
                          : state->owners ? hashed_place(state, source)
                                          : (uint32_t)source;
  }
}

static void bid(const solver *state, int64_t task, int64_t row, int round) {
  const hk_batch *batch = state->batch;
  const uint32_t *places = batch->places;
  const float *shares = round == 0 ? batch->shares : NULL;
  const float scale = batch->scales[row];
  const float even_bid = hk_bid(round, scale, 1);
  const int64_t end = batch->starts[row + 1];
  float *bids = state->bids + (state->shares_table ? 0 : task * (state->num_places + 1));
  for (int64_t item = batch->starts[row] + 1; item < end; item++) {
    float offer = shares ? hk_bid(round, scale, shares[item]) : even_bid;
    float *best = &bids[places[item]];
    if (!state->shares_table) {
      *best = offer > *best ? offer : *best;
      continue;
    }
    __builtin_prefetch(&bids[places[hk_min(item + PLACES_AHEAD, batch->num_items - 1)]]);
    float seen;
    __atomic_load(best, &seen, __ATOMIC_RELAXED);
    while (offer > seen && !__atomic_compare_exchange(best, &seen, &offer, true, __ATOMIC_RELAXED,
                                                      __ATOMIC_RELAXED)) {
    }
  }
}

// ---- Passes

static hk_range rows_of_task(const solver *state, int64_t task) {
  return hk_rows_of(state->batch, hk_split(state->batch->num_items, state->num_row_tasks, task));
}

static void start_rows(void *data, int64_t task) {
  const solver *state = data;
  const hk_batch *batch = state->batch;
  const int64_t fanout = batch->job->fanout;
  const hk_range rows = rows_of_task(state, task);
  row_edges edges;
  edges.batch = batch;
  edges.by_vertex = false;
  for (int64_t row = rows.begin; row < rows.end; row++) {
    hk_prefetch_row(batch, row);
    open_row(&edges, row);
    const double mass = batch->shares ? weigh(batch, row) : (double)edges.degree;
    state->slacks[row] = hk_slack(fanout, edges.degree, mass);
    const float first = mass > 0 ? hk_first_scale(fanout, mass) : 0;
    batch->scales[row] = batch->shares ? solve(&edges, state->slacks[row], first) : first;
    if (batch->places) find_places(state, row);
  }
}

static void open_bidding(void *data, int64_t task) {
  const hk_range rows = rows_of_task(data, task);
  for (int64_t row = rows.begin; row < rows.end; row++) bid(data, task, row, 0);
}

static void solve_rows(void *data, int64_t task) {
  const solver *state = data;
  const hk_batch *batch = state->batch;
  const hk_range rows = rows_of_task(state, task);
  row_edges edges;
  edges.batch = batch;
  edges.by_vertex = true;
  for (int64_t row = rows.begin; row < rows.end; row++) {
    open_row(&edges, row);
    batch->scales[row] = solve(&edges, state->slacks[row], batch->scales[row]);
    if (state->bids_again) bid(state, task, row, state->round + 1);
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
    const float next = hk_next_rarity(rarities[i], best[i]);
    chances += hk_chance(next) & -(int32_t)(best[i] > 0);
    rarities[i] = next;  // never read where there was no bid
    best[i] = 0;
  }
  __atomic_fetch_add(&state->chances, chances, __ATOMIC_RELAXED);
}

static void run_rounds(hk_context *context, solver *state) {
  hk_parallel_for(context, state->num_row_tasks, open_bidding, state);
  int64_t previous = INT64_MAX;
  for (state->bids_again = true; state->bids_again; state->round++) {
    state->chances = 0;
    hk_parallel_ranges(context, state->num_places, PLACE_GRAIN, update_places, state);
    state->bids_again =
        state->round + 1 < state->batch->job->num_rounds && !hk_converged(state->chances, previous);
    previous = state->chances;
    hk_parallel_for(context, state->num_row_tasks, solve_rows, state);
  }
}

// ---- Memory

static hk_status prepare_rounds(hk_context *context, solver *state) {
  hk_batch *batch = state->batch;
  const int64_t num_cols = batch->job->graph.indices.bound;
  const bool hashed = num_cols > MOST_COLUMNS_PER_ITEM * batch->num_items;
  state->num_places = hashed ? hk_power_of_two_from(batch->num_items * 3 / 2 + 1) : num_cols;
  if (state->num_places >= UINT32_MAX) return HK_ERR_UNSUPPORTED;
  const int64_t size = state->num_places + 1;
  const int64_t threads = hk_min(hk_num_threads(context), batch->num_tasks);
  state->shares_table = threads > 1 && threads * size * ITEMS_PER_OWN_BID > batch->num_items;
  state->num_tables = state->shares_table ? 1 : threads;
  if (!state->shares_table) state->num_row_tasks = threads;

  int64_t bytes = 0;
  const int64_t places = hk_reserve(&bytes, batch->num_items * sizeof(uint32_t));
  const int64_t rarities = hk_reserve(&bytes, size * sizeof(float));
  const int64_t bids = hk_reserve(&bytes, state->num_tables * size * sizeof(float));
  const int64_t owners = hk_reserve(&bytes, hashed ? size * sizeof(uint64_t) : 0);
  char *memory = NULL;
  HK_TRY(hk_scratch(context, bytes, &memory));
  batch->places = (uint32_t *)(memory + places);
  batch->rarities = (float *)(memory + rarities);
  state->bids = (float *)(memory + bids);
  state->owners = hashed ? (uint64_t *)(memory + owners) : NULL;
  hk_parallel_ranges(context, size, PLACE_GRAIN, clear_places, state);
  return HK_OK;
}

hk_status hk_find_scales(hk_context *context, hk_batch *batch) {
  const bool weighted = batch->job->w.given;
  int64_t bytes = 0;
  const int64_t scales = hk_reserve(&bytes, batch->num_rows * sizeof(float));
  const int64_t slacks = hk_reserve(&bytes, batch->num_rows * sizeof(double));
  const int64_t heaviest = hk_reserve(&bytes, weighted ? batch->num_rows * sizeof(double) : 0);
  const int64_t shares = hk_reserve(&bytes, weighted ? batch->num_items * sizeof(float) : 0);
  char *memory = NULL;
  HK_TRY(hk_scratch(context, bytes, &memory));
  batch->scales = (float *)(memory + scales);
  batch->heaviest = weighted ? (double *)(memory + heaviest) : NULL;
  batch->shares = weighted ? (float *)(memory + shares) : NULL;
  solver state = {batch, (double *)(memory + slacks), .num_row_tasks = batch->num_tasks};
  if (batch->job->num_rounds > 0) HK_TRY(prepare_rounds(context, &state));
  hk_parallel_for(context, state.num_row_tasks, start_rows, &state);
  if (batch->job->num_rounds > 0) run_rounds(context, &state);
  return HK_OK;
}
