// A step is two dependent cache misses, one on the offsets and one on the neighbour. So a party of
// walks advances together, in sweeps that each prefetch what the next one reads.
#include "kernels/walk/walk_cpu.h"

#include <string.h>

#include "kernels/runtime/cpu.h"
#include "kernels/runtime/offsets.h"
#include "kernels/walk/math.h"

enum { PARTY_SIZE = 128, TASK_STEPS = 1 << 12, SUM_GRAIN = 1 << 10 };

// ---- Weights

// Loops over weights are compiled twice: for f32 by slot, which is the usual case, and for the
// rest.
static bool is_plain(const hk_leg *leg) {
  return leg->w.values.type == HK_F32 && !leg->graph.edge_ids.data;
}

HK_ALWAYS_INLINE hk_leg known_plain(hk_leg leg) {
  leg.w.values.type = HK_F32;
  leg.graph.edge_ids.data = NULL;
  return leg;
}

HK_ALWAYS_INLINE hk_ticket_rate row_rate(const hk_faults *faults, hk_leg leg, hk_range slots) {
  double heaviest = 0;
  for (int64_t slot = slots.begin; slot < slots.end; slot++) {
    const double weight = hk_leg_weight(faults, &leg, slot);
    heaviest = weight > heaviest ? weight : heaviest;
  }
  return hk_row_rate(slots, heaviest);
}

HK_ALWAYS_INLINE int64_t count_tickets(const hk_faults *faults, hk_leg leg, hk_ticket_rate rate,
                                       hk_range slots) {
  int64_t sum = 0;
  for (int64_t slot = slots.begin; slot < slots.end; slot++) {
    sum += hk_tickets(faults, &leg, rate, slot);
  }
  return sum;
}

// The row's finished memo, written now if it has none and there is a place; or NULL.
HK_ALWAYS_INLINE const hk_memo *find_memo(const hk_faults *faults, hk_leg leg, int64_t row,
                                          hk_range slots) {
  if (!leg.memos || slots.end - slots.begin < HK_LEAST_MEMO_ROW) return NULL;
  const int64_t claim = hk_memo_claim(row);
  for (int probe = 0; probe < HK_MEMO_PROBES; probe++) {
    const int64_t place = hk_memo_place(&leg, row, probe);
    int64_t *entry = &leg.memo_rows[place];
    hk_memo *memo = &leg.memos[place];
    int64_t seen = __atomic_load_n(entry, __ATOMIC_ACQUIRE);
    if (seen == 0 && __atomic_compare_exchange_n(entry, &seen, claim, false, __ATOMIC_ACQUIRE,
                                                 __ATOMIC_ACQUIRE)) {
      memo->rate = row_rate(faults, leg, slots);
      for (int64_t piece = 0, sum = 0; piece < hk_num_pieces(slots); piece++) {
        memo->sums[piece] = sum += count_tickets(faults, leg, memo->rate, hk_piece(slots, piece));
      }
      __atomic_store_n(entry, seen = -claim, __ATOMIC_RELEASE);
    }
    if (seen == claim || seen == -claim) return seen < 0 ? memo : NULL;
  }
  return NULL;
}

HK_ALWAYS_INLINE int64_t scan_row(const hk_faults *faults, hk_leg leg, int64_t row, hk_range slots,
                                  uint64_t word) {
  if (slots.begin == slots.end) return -1;
  const hk_memo *memo = find_memo(faults, leg, row, slots);
  const hk_ticket_rate rate = memo ? memo->rate : row_rate(faults, leg, slots);
  int64_t ticket = 0;
  if (memo) {
    slots = hk_draw_piece(memo, slots, word, &ticket);
  } else {
    ticket = (int64_t)hk_choose(word, count_tickets(faults, leg, rate, slots));
  }
  for (int64_t slot = slots.begin; slot < slots.end; slot++) {
    ticket -= hk_tickets(faults, &leg, rate, slot);
    if (ticket < 0) return slot;
  }
  return -1;
}

static int64_t scan_weights(const hk_faults *faults, const hk_leg *leg, int64_t row, hk_range slots,
                            uint64_t word) {
  return is_plain(leg) ? scan_row(faults, known_plain(*leg), row, slots, word)
                       : scan_row(faults, *leg, row, slots, word);
}

HK_ALWAYS_INLINE void sum_rows(const hk_faults *faults, hk_leg leg, hk_range rows) {
  for (int64_t row = rows.begin; row < rows.end; row++) {
    const hk_range slots = hk_exits(faults, &leg.graph, row);
    if (slots.begin == slots.end) continue;
    const hk_ticket_rate rate = row_rate(faults, leg, slots);
    int64_t sum = 0;
    for (int64_t slot = slots.begin; slot < slots.end; slot++) {
      leg.sums[slot] = sum += hk_tickets(faults, &leg, rate, slot);
    }
  }
}

typedef struct sum_job {
  const hk_faults *faults;
  hk_leg leg;
} sum_job;

static void sum_range(void *data, hk_range rows) {
  const sum_job *job = data;
  if (is_plain(&job->leg)) {
    sum_rows(job->faults, known_plain(job->leg), rows);
  } else {
    sum_rows(job->faults, job->leg, rows);
  }
}

static hk_status sum_leg(hk_context *context, hk_leg *leg) {
  uint64_t flaw = HK_NO_FAULT;
  hk_context quiet = *context;
  quiet.faults.word = &flaw;
  sum_job job = {&quiet.faults, *leg};
  if (!hk_check_offsets(&quiet, &leg->graph)) return HK_OK;
  char *memory = NULL;
  HK_TRY(hk_scratch(context, leg->graph.num_slots * 8, &memory));
  job.leg.sums = (int64_t *)memory;
  hk_parallel_ranges(context, leg->graph.num_rows, SUM_GRAIN, sum_range, &job);
  if (flaw == HK_NO_FAULT) leg->sums = job.leg.sums;
  return HK_OK;
}

hk_status hk_prepare_walks_cpu(hk_context *context, hk_walks *walks) {
  for (int i = 0; i < walks->num_legs; i++) {
    hk_leg *leg = &walks->legs[i];
    if (hk_wants_sums(walks, i)) HK_TRY(sum_leg(context, leg));
    char *memory = NULL;
    if (!leg->sums) HK_TRY(hk_scratch(context, hk_plan_memos(walks, leg), &memory));
    if (memory) hk_place_memos(leg, memset(memory, 0, leg->num_memos * sizeof(int64_t)));
  }
  return HK_OK;
}

// ---- Steps

// The walks of a party that have not ended.
typedef struct party {
  int count;
  struct walker {
    int64_t row;     // of the traces
    int64_t vertex;  // where it is
    uint64_t word;   // with which it will choose
    hk_range exits;  // from what
    int64_t ticket;  // that it looks for among running sums
    int64_t slot;    // its choice
  } walkers[PARTY_SIZE];
} party;

// Drops the walks that stop without a branch, which would be unpredictable.
static void draw_words(const hk_walks *walks, uint64_t stream, int64_t first_walk, int64_t step,
                       party *live) {
  const hk_csr graph = walks->legs[hk_leg_of_step(walks, step)].graph;
  int kept = 0;
  for (int i = 0; i < live->count; i++) {
    const int64_t row = live->walkers[i].row;
    const int64_t vertex = live->walkers[i].vertex;
    const hk_block drawn = hk_draw(stream, first_walk + row, step);
    const bool goes_on = hk_in_range(vertex, graph.num_rows) & !hk_stops_before(walks, step, drawn);
    hk_prefetch_id(&graph.indptr, vertex & -(int64_t)goes_on);
    struct walker *next = &live->walkers[kept];
    next->row = row;
    next->vertex = vertex;
    next->word = hk_long_word(drawn, 0);
    kept += goes_on;
  }
  live->count = kept;
}

static void find_exits(const hk_faults *faults, const hk_leg *leg, party *live) {
  const hk_csr graph = leg->graph;
  for (int i = 0; i < live->count; i++) {
    const hk_range exits = hk_exits(faults, &graph, live->walkers[i].vertex);
    live->walkers[i].exits = exits;
    if (leg->sums && exits.begin < exits.end) __builtin_prefetch(&leg->sums[exits.end - 1]);
  }
}

// Narrows each walk's exits to the slot of its ticket, or to none. The searches take turns.
static void search_sums(const int64_t *sums, party *live) {
  struct walker *searching[PARTY_SIZE];
  int count = 0;
  for (int i = 0; i < live->count; i++) {
    struct walker *walker = &live->walkers[i];
    walker->ticket = hk_draw_ticket(sums, walker->exits, walker->word);
    if (walker->ticket < 0) {
      walker->exits.end = walker->exits.begin;
    } else {
      __builtin_prefetch(&sums[hk_probe(walker->exits)]);
      searching[count++] = walker;
    }
  }
  while (count > 0) {
    int kept = 0;
    for (int i = 0; i < count; i++) {
      struct walker *walker = searching[i];
      const hk_range half = walker->exits = hk_halve(sums, walker->exits, walker->ticket);
      __builtin_prefetch(&sums[hk_probe(half)]);
      if (half.end - half.begin > 1) searching[kept++] = walker;
    }
    count = kept;
  }
}

static void choose_slots(const hk_faults *faults, const hk_leg *leg, party *live) {
  if (leg->sums) search_sums(leg->sums, live);
  const bool scans = leg->w.given && !leg->sums;
  int kept = 0;
  for (int i = 0; i < live->count; i++) {
    const struct walker *walker = &live->walkers[i];
    const int64_t slot =
        scans ? scan_weights(faults, leg, walker->vertex, walker->exits, walker->word)
              : hk_uniform_slot(walker->exits, walker->word);
    if (slot < 0) continue;
    hk_prefetch_id(&leg->graph.indices, slot);
    live->walkers[kept].row = walker->row;
    live->walkers[kept++].slot = slot;
  }
  live->count = kept;
}

static void set_out(const hk_faults *faults, const hk_walks *walks, const hk_traces *traces,
                    int64_t first_walk, hk_range rows, party *live) {
  const int64_t id_bytes = hk_id_bytes(traces->ids.wide);
  const int64_t width = traces->whole ? walks->num_steps + 1 : traces->pitch;
  char *data = (char *)traces->ids.data + rows.begin * traces->pitch * id_bytes;
  live->count = (int)(rows.end - rows.begin);
  const int num_stretches = width == traces->pitch ? 1 : live->count;
  for (int i = 0; i < num_stretches; i++) {
    memset(data + i * traces->pitch * id_bytes, -1, live->count / num_stretches * width * id_bytes);
  }
  int64_t start = (first_walk + rows.begin) / walks->walks_per_start;
  for (int64_t row = rows.begin; row < rows.end; row++) {
    start += first_walk + row == (start + 1) * walks->walks_per_start;
    struct walker *walker = &live->walkers[row - rows.begin];
    walker->row = row;
    walker->vertex = hk_walk_start(faults, walks, start);
    hk_record(walks, traces, row, -1, walker->vertex);
  }
}

void hk_take_walks(const hk_faults *faults, const hk_walks *shared_walks, hk_range numbers,
                   const hk_traces *shared_traces) {
  // Copies, which the compiler knows that no store can change.
  const hk_walks walks = *shared_walks;
  const hk_traces traces = *shared_traces;
  const uint64_t stream = hk_walk_stream(&walks);
  const int64_t num_rows = numbers.end - numbers.begin;
  party live;
  for (int64_t row = 0; row < num_rows; row += PARTY_SIZE) {
    const hk_range rows = {row, hk_min(row + PARTY_SIZE, num_rows)};
    set_out(faults, &walks, &traces, numbers.begin, rows, &live);
    for (int64_t step = 0; step < walks.num_steps && live.count > 0; step++) {
      const hk_leg *leg = &walks.legs[hk_leg_of_step(&walks, step)];
      draw_words(&walks, stream, numbers.begin, step, &live);
      find_exits(faults, leg, &live);
      choose_slots(faults, leg, &live);
      for (int i = 0; i < live.count; i++) {
        struct walker *walker = &live.walkers[i];
        walker->vertex = hk_follow(faults, &leg->graph, walker->slot);
        hk_record(&walks, &traces, walker->row, step, walker->vertex);
      }
    }
  }
}

// ---- The kernel

typedef struct walk_state {
  const hk_faults *faults;
  hk_walk_job job;
} walk_state;

static void walk_range(void *data, hk_range numbers) {
  const walk_state *state = data;
  hk_traces traces = state->job.traces;
  const int64_t offset = numbers.begin * traces.pitch * hk_id_bytes(traces.ids.wide);
  traces.ids.data = (char *)traces.ids.data + offset;
  hk_take_walks(state->faults, &state->job.walks, numbers, &traces);
}

hk_status hk_walk_cpu(hk_context *context, const void *data) {
  walk_state state = {&context->faults, *(const hk_walk_job *)data};
  hk_walks *walks = &state.job.walks;
  HK_TRY(hk_prepare_walks_cpu(context, walks));
  const int64_t grain = hk_max(TASK_STEPS / (walks->num_steps + 1), PARTY_SIZE / 2);
  hk_parallel_ranges(context, hk_num_walks(walks), grain, walk_range, &state);
  return HK_OK;
}
