// The maps go batch by batch. The permutation is a counting sort: each stretch of ids counts its
// parts, the counts become cursors in (part, stretch) order, and each stretch places its ids. That
// is stable for any number of stretches. Parts are found twice, which costs less than storing them.
#include "kernels/runtime/cpu.h"

#include <string.h>

#include "kernels/partition/locate.h"

enum {
  GRAIN = 1 << 15,
  LINE_BYTES = 64,
  // With few parts, each update of a counter in memory would wait for the one before.
  FEW_PARTS = 8,
  NUM_TALLIES = 4,
  GROUP = 8,  // ids whose cursors are read before any is placed
  // Between half and all of a guide's buckets are in use.
  BUCKETS_PER_PART = 8,
  LEAST_BUCKETS = 1024,
  IDS_PER_BUCKET = 16,  // below which a larger guide does not repay the searches that fill it
};

#define FOR_BATCHES(batch, range)                                                      \
  for (hk_range batch = batch_from((range).begin, range); (batch).begin < (range).end; \
       (batch) = batch_from((batch).end, range))

static hk_range batch_from(int64_t begin, hk_range range) {
  return (hk_range){begin, hk_min(begin + HK_BATCH_IDS, range.end)};
}

static const hk_batch_loops *loops(void) { return HK_BEST_ISA(hk_batch_loops); }

static bool check_ranges(const hk_context *context, const hk_ids *ranges) {
  for (int64_t i = 0; i < ranges->count; i++) {
    if (!hk_check_range(&context->faults, ranges, i)) return false;
  }
  return true;
}

static hk_status make_locator(hk_context *context, const hk_partition *partition, const hk_ids *ids,
                              hk_locator *locator) {
  *locator = (hk_locator){*partition, *ids, &context->faults, hk_last_id(partition, ids)};
  if (!hk_by_ranges(partition)) return HK_OK;
  const int64_t wanted = hk_max((int64_t)partition->num_parts * BUCKETS_PER_PART, LEAST_BUCKETS);
  const int64_t affordable = hk_min(ids->count / IDS_PER_BUCKET + 1, INT32_MAX);
  const int shift = hk_guide_shift(locator->last_id, hk_min(wanted, affordable));
  const int64_t num_entries = (locator->last_id >> shift) + 2;
  char *memory = NULL;
  HK_TRY(hk_scratch_for_arrays(context, num_entries * sizeof(uint32_t), &memory));
  uint32_t *guide = (uint32_t *)memory;
  for (int64_t i = 0; i < num_entries; i++) guide[i] = hk_guide_entry(partition, shift, i);
  locator->guide = guide;
  locator->guide_shift = shift;
  return HK_OK;
}

// ---- The maps

typedef struct map_state {
  const hk_id_map_job *job;
  hk_locator locator;
} map_state;

static void range_to_local(void *data, hk_range range) {
  const map_state *state = data;
  const hk_batch_loops *best = loops();
  FOR_BATCHES(batch, range) best->to_local(&state->locator, batch, &state->job->out);
}

static void range_to_global(void *data, hk_range range) {
  const map_state *state = data;
  const hk_batch_loops *best = loops();
  FOR_BATCHES(batch, range) best->to_global(state->locator.faults, state->job, batch);
}

hk_status hk_partition_to_local_cpu(hk_context *context, const void *data) {
  const hk_id_map_job *job = data;
  map_state state = {job};
  if (!check_ranges(context, &job->partition.ranges)) return HK_OK;
  HK_TRY(make_locator(context, &job->partition, &job->ids, &state.locator));
  hk_parallel_ranges(context, job->ids.count, GRAIN, range_to_local, &state);
  return HK_OK;
}

hk_status hk_partition_to_global_cpu(hk_context *context, const void *data) {
  const hk_id_map_job *job = data;
  map_state state = {job, {.faults = &context->faults}};
  if (!check_ranges(context, &job->partition.ranges)) return HK_OK;
  hk_parallel_ranges(context, job->ids.count, GRAIN, range_to_global, &state);
  return HK_OK;
}

// ---- The permutation

typedef struct sort_state {
  const hk_permutation_job *job;
  hk_locator locator;
  int64_t num_stretches, pitch;  // the pitch is at least FEW_PARTS
  int64_t *cursors;              // [stretch][pitch]
} sort_state;

// The next batch arrives while this one is counted or placed.
static void find_parts(const hk_batch_loops *best, const hk_locator *locator, hk_range batch,
                       uint32_t *parts) {
  best->find_parts(locator, batch, parts);
  const int64_t end = hk_min(batch.end + HK_BATCH_IDS, locator->ids.count);
  const int64_t line_ids = LINE_BYTES / hk_id_bytes(locator->ids.wide);
  for (int64_t i = batch.end; i < end; i += line_ids) hk_prefetch_id(&locator->ids, i);
}

static void count_few(const uint32_t *parts, int count, int64_t *counts) {
  uint32_t tallies[NUM_TALLIES][FEW_PARTS] = {0};
  int i = 0;
  for (; i + NUM_TALLIES <= count; i += NUM_TALLIES) {
    for (int tally = 0; tally < NUM_TALLIES; tally++) tallies[tally][parts[i + tally]]++;
  }
  for (; i < count; i++) tallies[0][parts[i]]++;
  for (int tally = 0; tally < NUM_TALLIES; tally++) {
    for (int part = 0; part < FEW_PARTS; part++) counts[part] += tallies[tally][part];
  }
}

static void count_many(const uint32_t *parts, int count, int64_t *counts) {
#pragma GCC unroll 8
  for (int i = 0; i < count; i++) counts[parts[i]]++;
}

static void count_stretch(void *data, int64_t index) {
  const sort_state *state = data;
  const hk_batch_loops *best = loops();
  const hk_range stretch = hk_split(state->job->ids.count, state->num_stretches, index);
  int64_t *counts = state->cursors + index * state->pitch;
  memset(counts, 0, state->pitch * sizeof *counts);
  uint32_t parts[HK_BATCH_IDS];
  FOR_BATCHES(batch, stretch) {
    find_parts(best, &state->locator, batch, parts);
    const bool few = state->job->partition.num_parts <= FEW_PARTS;
    (few ? count_few : count_many)(parts, (int)(batch.end - batch.begin), counts);
  }
}

static void start_cursors(const sort_state *state) {
  int64_t slot = 0;
  for (int64_t part = 0; part < state->job->partition.num_parts; part++) {
    const int64_t first = slot;
    for (int64_t stretch = 0; stretch < state->num_stretches; stretch++) {
      int64_t *cursor = &state->cursors[stretch * state->pitch + part];
      const int64_t count = *cursor;
      *cursor = slot;
      slot += count;
    }
    state->job->counts[part] = slot - first;
  }
}

HK_ALWAYS_INLINE void place(const hk_ids *perm, int64_t slot, int64_t position) {
  if (slot < perm->count) hk_set_id(perm, slot, position);  // unless the input changed under us
}

// One register holds a byte of count for each part, and the cursors catch up before one overflows.
HK_ALWAYS_INLINE void place_few(const hk_ids *perm, hk_range batch, const uint32_t *parts,
                                int64_t *cursors) {
  for (int64_t i = batch.begin; i < batch.end;) {
    const int64_t end = hk_min(i + UINT8_MAX, batch.end);
    uint64_t counts = 0;
#pragma GCC unroll 4
    for (; i < end; i++) {
      const uint32_t part = parts[i - batch.begin];
      place(perm, cursors[part] + (uint8_t)(counts >> 8 * part), i);
      counts += UINT64_C(1) << 8 * part;
    }
    for (int part = 0; part < FEW_PARTS; part++) cursors[part] += (uint8_t)(counts >> 8 * part);
  }
}

// A processor that has seen loads hit recent stores makes each load wait for the addresses of all
// earlier stores, and an address in `perm` waits for its cursor. Groups break that chain.
HK_ALWAYS_INLINE void place_many(const hk_ids *perm, hk_range batch, const uint32_t *parts,
                                 int64_t *cursors) {
  int64_t i = batch.begin;
  for (; i + GROUP <= batch.end; i += GROUP, parts += GROUP) {
    int64_t slots[GROUP];
    for (int j = 0; j < GROUP; j++) slots[j] = cursors[parts[j]]++;
    for (int j = 0; j < GROUP; j++) {
      hk_prefetch_id(perm, slots[j] + LINE_BYTES / hk_id_bytes(perm->wide));
      place(perm, slots[j], i + j);
    }
  }
  for (; i < batch.end; i++) place(perm, cursors[*parts++]++, i);
}

HK_ALWAYS_INLINE void place_as(bool wide, const sort_state *state, int64_t index) {
  const hk_batch_loops *best = loops();
  const hk_ids perm = {
      .data = state->job->perm.data, .count = state->job->perm.count, .wide = wide};
  const hk_range stretch = hk_split(perm.count, state->num_stretches, index);
  int64_t *cursors = state->cursors + index * state->pitch;
  uint32_t parts[HK_BATCH_IDS];
  FOR_BATCHES(batch, stretch) {
    find_parts(best, &state->locator, batch, parts);
    if (state->job->partition.num_parts <= FEW_PARTS) {
      place_few(&perm, batch, parts, cursors);
    } else {
      place_many(&perm, batch, parts, cursors);
    }
  }
}

static void place_stretch(void *data, int64_t index) {
  const sort_state *state = data;
  if (state->job->perm.wide) {
    place_as(true, state, index);
  } else {
    place_as(false, state, index);
  }
}

hk_status hk_partition_permutation_cpu(hk_context *context, const void *data) {
  const hk_permutation_job *job = data;
  sort_state state = {job};
  if (!check_ranges(context, &job->partition.ranges)) return HK_OK;
  HK_TRY(make_locator(context, &job->partition, &job->ids, &state.locator));
  // Threads share no pair of lines, and further stretches' cursors take at most 2 bytes an id.
  state.pitch = hk_round_up(job->partition.num_parts, 2 * LINE_BYTES / sizeof(int64_t));
  const int64_t most = job->ids.count / hk_max(4 * state.pitch, GRAIN) + 1;
  state.num_stretches = hk_min(hk_num_threads(context), most);
  char *memory = NULL;
  HK_TRY(
      hk_scratch_for_arrays(context, state.num_stretches * state.pitch * sizeof(int64_t), &memory));
  state.cursors = (int64_t *)memory;

  hk_parallel_for(context, state.num_stretches, count_stretch, &state);
  if (*context->faults.word != HK_NO_FAULT) return HK_OK;
  start_cursors(&state);
  hk_parallel_for(context, state.num_stretches, place_stretch, &state);
  return HK_OK;
}
