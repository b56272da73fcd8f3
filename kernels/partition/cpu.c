// The maps go batch by batch. The permutation is a counting sort: each stretch of ids counts its
// parts, the counts become cursors in (part, stretch) order, and each stretch places its ids. That
// is stable for any number of stretches. Parts are found twice and never stored.
#include "kernels/runtime/cpu.h"

#include <string.h>

#include "kernels/partition/few.h"
#include "kernels/partition/locate.h"

enum {
  GRAIN = 1 << 15,
  LINE_BYTES = 64,
  GROUP = 8,  // ids whose cursors are read before any is placed
  // Beyond this, a line of `perm` for each part outgrows the L2.
  MOST_NEAR_PARTS = 1 << 14,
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
  const hk_batch_loops *loops;
  const hk_few_loops *few;       // NULL where they do not serve
  int64_t num_stretches, pitch;  // the pitch is at least HK_FEW_PARTS
  int64_t *cursors;              // [stretch][pitch]
} sort_state;

static const hk_few_loops *few_loops_for(const hk_permutation_job *job) {
  const hk_few_loops *few = HK_BEST_ISA(hk_few_loops);
  const bool fits = job->partition.num_parts <= HK_FEW_PARTS && job->ids.count <= UINT32_MAX;
  return fits && few->count ? few : NULL;
}

static bool goes_by_eights(const sort_state *state, hk_range batch) {
  return state->few && (batch.end - batch.begin) % HK_FEW_PARTS == 0;
}

// The next batch arrives while this one is counted or placed.
static void find_parts(const sort_state *state, hk_range batch, uint32_t *parts) {
  const hk_ids *ids = &state->job->ids;
  state->loops->find_parts(&state->locator, batch, parts);
  const int64_t end = hk_min(batch.end + HK_BATCH_IDS, ids->count);
  const int64_t line_ids = LINE_BYTES / hk_id_bytes(ids->wide);
  for (int64_t i = batch.end; i < end; i += line_ids) hk_prefetch_id(ids, i);
}

static void count_stretch(void *data, int64_t index) {
  const sort_state *state = data;
  const hk_range stretch = hk_split(state->job->ids.count, state->num_stretches, index);
  int64_t *counts = state->cursors + index * state->pitch;
  memset(counts, 0, state->pitch * sizeof *counts);
  uint32_t parts[HK_BATCH_IDS];
  FOR_BATCHES(batch, stretch) {
    find_parts(state, batch, parts);
    if (goes_by_eights(state, batch)) {
      state->few->count(batch, parts, counts);
    } else {
#pragma GCC unroll 8
      for (int64_t i = 0; i < batch.end - batch.begin; i++) counts[parts[i]]++;
    }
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

// A processor that has seen loads hit recent stores makes each load wait for the addresses of all
// earlier stores, and an address in `perm` waits for its cursor. Groups break that chain.
HK_ALWAYS_INLINE void place_batch(hk_ids perm, bool wide, hk_range batch, const uint32_t *parts,
                                  int64_t *cursors) {
  perm.wide = wide;
  int64_t i = batch.begin;
  for (; i + GROUP <= batch.end; i += GROUP, parts += GROUP) {
    int64_t slots[GROUP];
    for (int j = 0; j < GROUP; j++) slots[j] = cursors[parts[j]]++;
    for (int j = 0; j < GROUP; j++) {
      hk_prefetch_id(&perm, slots[j] + LINE_BYTES / hk_id_bytes(wide));
      place(&perm, slots[j], i + j);
    }
  }
  for (; i < batch.end; i++) place(&perm, cursors[*parts++]++, i);
}

// With so many parts, a part's next line would be evicted before its turn. So the lines of just
// this batch are fetched, all at once.
static void place_far_batch(hk_ids perm, hk_range batch, const uint32_t *parts, int64_t *cursors) {
  int64_t slots[HK_BATCH_IDS];
  const int64_t count = batch.end - batch.begin;
  for (int64_t i = 0; i < count; i++) {
    slots[i] = cursors[parts[i]]++;
    __builtin_prefetch((const char *)perm.data + slots[i] * hk_id_bytes(perm.wide), 0, 2);
  }
  for (int64_t i = 0; i < count; i++) place(&perm, slots[i], batch.begin + i);
}

static void place_stretch(void *data, int64_t index) {
  const sort_state *state = data;
  const hk_ids *perm = &state->job->perm;
  const hk_range stretch = hk_split(perm->count, state->num_stretches, index);
  int64_t *cursors = state->cursors + index * state->pitch;
  uint32_t parts[HK_BATCH_IDS];
  FOR_BATCHES(batch, stretch) {
    find_parts(state, batch, parts);
    if (goes_by_eights(state, batch)) {
      state->few->place(perm, batch, parts, cursors);
    } else if (state->job->partition.num_parts > MOST_NEAR_PARTS) {
      place_far_batch(*perm, batch, parts, cursors);
    } else if (perm->wide) {
      place_batch(*perm, true, batch, parts, cursors);
    } else {
      place_batch(*perm, false, batch, parts, cursors);
    }
  }
}

hk_status hk_partition_permutation_cpu(hk_context *context, const void *data) {
  const hk_permutation_job *job = data;
  sort_state state = {.job = job, .loops = loops(), .few = few_loops_for(job)};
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
