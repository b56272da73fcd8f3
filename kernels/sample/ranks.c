// HK_BY_RANK: finds each row's cut by the search in math.h, and marks the scores within it.
#include "kernels/sample/select.h"

// A longer row's scores are drawn again in each pass.
enum { HELD = 8 * HK_CHUNK };

// Scores are below 2^63, and AVX2 compares only signed integers.
typedef struct row_scores {
  const hk_items *batch;
  int64_t row, degree;
  int64_t first;  // of those held; -1 for none
  int64_t held[HELD];
} row_scores;

static void draw_scores(const hk_items *batch, int64_t row, int64_t first, int count,
                        int64_t *restrict scores) {
  const hk_sample_job *job = batch->job;
  const int64_t slot = batch->slots[row].begin + first;
  int64_t vertices[HK_CHUNK];
  uint32_t words[HK_CHUNK];
  hk_load_vertices(batch, slot, count, vertices);
  if (job->by_slot) {
    hk_slot_words(batch, hk_id(&job->targets, row), first, count, words);
  } else {
    hk_vertex_words(batch, vertices, count, words);
  }
  if (!job->w.given) {
    for (int i = 0; i < count; i++) scores[i] = (int64_t)hk_even_score(words[i]);
    return;
  }
  double weights[HK_CHUNK];
  const bool by_slot = job->by_slot;
  for (int i = 0; i < count; i++) weights[i] = hk_slot_weight(batch->faults, job, slot + i);
  for (int i = 0; i < count; i++) scores[i] = (int64_t)hk_score(by_slot, words[i], weights[i]);
}

// Holds the scores from the row's `first` on, and returns their number.
static int hold(row_scores *scores, int64_t first) {
  const int count = (int)hk_min(scores->degree - first, HELD);
  for (int i = 0; first != scores->first && i < count; i += HK_CHUNK) {
    draw_scores(scores->batch, scores->row, first + i, (int)hk_min(count - i, HK_CHUNK),
                scores->held + i);
  }
  scores->first = first;
  return count;
}

typedef struct tally {
  int64_t count;        // of the scores up to the probe
  int64_t under, over;  // the largest of those, and the least of the others
  int64_t least;
} tally;

HK_ALWAYS_INLINE tally count_up_to(row_scores *scores, int64_t probe) {
  tally sums = {0, 0, HK_NO_SCORE, HK_NO_SCORE};
  for (int64_t first = 0; first < scores->degree; first += HELD) {
    const int count = hold(scores, first);
    for (int i = 0; i < count; i++) {
      const int64_t score = scores->held[i];
      const int64_t within = -(int64_t)(score <= probe);
      sums.count -= within;
      sums.under = hk_max(sums.under, score & within);
      sums.over = hk_min(sums.over, (score | within) & INT64_MAX);
      sums.least = hk_min(sums.least, score);
    }
  }
  return sums;
}

static hk_bracket find_cut(row_scores *scores, int64_t fanout) {
  if (scores->degree <= fanout) return (hk_bracket){.high = HK_NO_SCORE - 1};
  const tally all = count_up_to(scores, HK_NO_SCORE - 1);
  hk_bracket bracket = {.low = all.least, .high = all.under, .within = all.count};
  while (hk_is_open(&bracket, fanout)) {
    const tally sums = count_up_to(scores, (int64_t)hk_next_probe(&bracket, fanout));
    hk_narrow(&bracket, fanout, sums.count, sums.count >= fanout ? sums.under : sums.over);
  }
  return bracket;
}

// A row may share its first and last masks with other tasks' rows.
static void mark(uint64_t *masks, int64_t item, uint64_t kept) {
  const uint64_t parts[] = {kept << item % 64, kept >> 1 >> (63 - item % 64)};
  for (int i = 0; i < 2; i++) {
    if (parts[i]) __atomic_fetch_or(&masks[item / 64 + i], parts[i], __ATOMIC_RELAXED);
  }
}

static void select_row(row_scores *scores) {
  const hk_items *batch = scores->batch;
  const int64_t fanout = batch->job->fanout;
  const hk_bracket bracket = find_cut(scores, fanout);
  const int64_t cut = (int64_t)bracket.high;
  int64_t ties_left = fanout - bracket.below;
  for (int64_t first = 0; first < scores->degree; first += HELD) {
    const int count = hold(scores, first);
    uint8_t flags[HELD + 64];
    for (int i = 0; i < count; i++) flags[i] = scores->held[i] <= cut;
    for (int i = 0; bracket.within > fanout && i < count; i++) {
      if (scores->held[i] == cut) flags[i] = ties_left-- > 0;
    }
    memset(flags + count, 0, 64);
    for (int i = 0; i < count; i += 64) {
      mark(batch->masks, batch->starts[scores->row] + 1 + first + i, hk_pack_flags(flags + i));
    }
  }
}

static void clear_task(void *data, int64_t task) {
  const hk_items *batch = data;
  const hk_range items = hk_task_items(batch, task);
  memset(batch->masks + items.begin / 64, 0, hk_ceil_div(items.end - items.begin, 64) * 8);
}

static void select_task(void *data, int64_t task) {
  row_scores scores;
  scores.batch = data;
  const hk_range rows = hk_rows_of(scores.batch, hk_task_items(scores.batch, task));
  for (scores.row = rows.begin; scores.row < rows.end; scores.row++) {
    hk_prefetch_row(scores.batch, scores.row);
    scores.degree = hk_degree(scores.batch, scores.row);
    scores.first = -1;
    select_row(&scores);
  }
}

void hk_select_by_rank(hk_context *context, hk_items *batch) {
  hk_parallel_for(context, batch->num_tasks, clear_task, batch);
  hk_parallel_for(context, batch->num_tasks, select_task, batch);
}
