// Tests each candidate against its row's bar. Items go in chunks that ignore the ends of rows, so
// that short rows fill the generator's vectors as well as long ones do.
#include "kernels/sample/select.h"

typedef struct chunk {
  int64_t first_item;
  int count;
  uint64_t heads[HK_CHUNK / 64];
  int64_t vertices[HK_CHUNK];
  uint32_t bars[HK_CHUNK + HK_WORDS];  // a word limit, or the bits of a scale
  uint32_t words[HK_CHUNK];
  uint8_t flags[HK_CHUNK];
} chunk;

static uint32_t bar_of(const hk_items *batch, int64_t row) {
  if (batch->scales) return hk_bits_of_float(batch->scales[row]);
  return hk_word_limit(batch->job->fanout, hk_degree(batch, row));
}

// `row` is the one before the first whose head is not before the chunk. Returns that of the next.
static int64_t gather(const hk_items *batch, int64_t row, chunk *items) {
  memset(items->heads, 0, sizeof items->heads);
  for (int at = 0; at < items->count;) {
    if (batch->starts[row + 1] == items->first_item + at) {
      hk_prefetch_row(batch, ++row);
      items->heads[at / 64] |= UINT64_C(1) << at % 64;
      items->vertices[at] = 0;
      items->bars[at++] = 0;
    }
    const int64_t item = items->first_item + at;
    const int count = (int)hk_min(batch->starts[row + 1] - item, items->count - at);
    if (count == 0) continue;
    const int64_t slot = hk_slot_of(batch, row, item);
    hk_prefetch_slots(
        batch, (hk_range){slot + count, hk_min(slot + count + HK_CHUNK, batch->slots[row].end)});
    hk_load_vertices(batch, slot, count, items->vertices + at);
    const hk_vu32 bars = (hk_vu32){0} + bar_of(batch, row);
    for (int i = 0; i < count; i += HK_WORDS) memcpy(items->bars + at + i, &bars, sizeof bars);
    at += count;
  }
  return row;
}

static void test_by_scale(const hk_items *batch, chunk *restrict items) {
  const int count = items->count;
  float rarities[HK_CHUNK];
  for (int i = 0; i < count; i++) rarities[i] = hk_item_rarity(batch, items->first_item + i);
  for (int i = 0; i < count; i++) {
    items->flags[i] =
        hk_scale_keeps(items->words[i], hk_float_of_bits(items->bars[i]), rarities[i]);
  }
  if (!batch->shares) return;
  const float *shares = batch->shares + items->first_item;
  for (int i = 0; i < count; i++) items->flags[i] &= shares[i] > 0;
}

// Notes the sources of the chunk's kept items from place `at` on, and returns the next place.
static int64_t note_sources(const hk_items *batch, const chunk *items, int64_t at, int64_t end) {
  const hk_ids sources = batch->sources;
  for (int first = 0; first < items->count && at < end; first += 64) {
    uint64_t mask = batch->masks[(items->first_item + first) / 64];
    for (; mask && at < end; mask &= mask - 1) {
      hk_set_id(&sources, at++, items->vertices[first + __builtin_ctzll(mask)]);
    }
  }
  return at;
}

static void test_task(void *data, int64_t task) {
  const hk_items *batch = data;
  const hk_range range = hk_task_items(batch, task);
  int64_t row = hk_row_from(batch, range.begin) - 1;
  hk_range places = {task * batch->sources_per_task, (task + 1) * batch->sources_per_task};
  chunk items;
  for (items.first_item = range.begin; items.first_item < range.end; items.first_item += HK_CHUNK) {
    const int count = items.count = (int)hk_min(range.end - items.first_item, HK_CHUNK);
    row = gather(batch, row, &items);
    hk_vertex_words(batch, items.vertices, count, items.words);
    if (batch->scales) {
      test_by_scale(batch, &items);
    } else {
      for (int i = 0; i < count; i++) items.flags[i] = items.words[i] <= items.bars[i];
    }
    memset(items.flags + count, 0, HK_CHUNK - count);
    for (int i = 0; i < count; i += 64) {
      batch->masks[(items.first_item + i) / 64] =
          hk_pack_flags(items.flags + i) & ~items.heads[i / 64];
    }
    places.begin = note_sources(batch, &items, places.begin, places.end);
  }
}

hk_status HK_FOR_ISA(hk_sample_select)(hk_context *context, hk_items *batch) {
  HK_TRY(hk_tabulate_words(context, batch));
  if (batch->job->keep == HK_BY_RANK) {
    hk_select_by_rank(context, batch);
    return HK_OK;
  }
  const hk_sample_job *job = batch->job;
  // Places have 32 bits.
  if (job->num_rounds > 0 && job->graph.indices.bound >= UINT32_MAX &&
      batch->num_items >= 1 << 30) {
    hk_report(batch->faults, HK_RULE_ROUNDS_SIZE, job->targets.parameter, 0);
    memset(batch->masks, 0, hk_ceil_div(batch->num_items, 64) * sizeof *batch->masks);
    return HK_OK;
  }
  if (job->keep == HK_BY_SCALE) HK_TRY(hk_find_scales(context, batch));
  hk_parallel_for(context, batch->num_tasks, test_task, batch);
  return HK_OK;
}
