// The two ways in which the CPU merges a row's entries: by sorting them, and in a table.
#include <string.h>

#include "kernels/contract/cpu.h"
#include "kernels/runtime/cpu.h"

enum {
  MOST_DIGIT_BITS = 11,
  MOST_DIGITS = 3,
  SHORT_ROW = 24,  // up to this length, insertion beats the radix sort
  LOOKAHEAD = 4,   // in members
  LINE_SLOTS = 16,
  PREFETCHED_SLOTS = 8 * LINE_SLOTS,
  TABLE_CHUNK = 512,
  TABLE_LOOKAHEAD = 16,
};

// ---- Words

static uint32_t key_of(uint64_t word) { return (uint32_t)(word >> 32); }

static uint64_t word_of(uint64_t key, uint32_t payload) { return key << 32 | payload; }

static double weight_of(uint64_t word, const double *doubles) {
  return doubles ? doubles[(uint32_t)word] : hk_float_of_bits((uint32_t)word);
}

// Where entries are loaded to: words[0] is for entry `first`, whose double is
// doubles[first_double].
typedef struct buffer {
  uint64_t *words;
  double *doubles;
  int64_t first, first_double;
} buffer;

// Members come in no order, and most rows end before the processor would see a stream in them.
HK_ALWAYS_INLINE void prefetch_member(const hk_contraction *state, const hk_contract_job *job,
                                      int64_t member) {
  const int64_t first = state->first_slots[member];
  const int64_t length =
      hk_min(state->starts[member + 1] - state->starts[member], PREFETCHED_SLOTS);
  for (int64_t i = 0; i < length + LINE_SLOTS - 1; i += LINE_SLOTS) {
    const int64_t slot = first + hk_min(i, length);
    hk_prefetch_id(&job->graph.indices, slot);
    if (job->w.given && !job->graph.edge_ids.data) __builtin_prefetch(hk_row(&job->w.values, slot));
  }
}

HK_ALWAYS_INLINE int64_t gather_from(const hk_contraction *state, const hk_contract_job *job,
                                     int64_t member, hk_range entries, uint64_t row_key,
                                     buffer to) {
  const int64_t *starts = state->starts;
  for (int64_t entry = entries.begin; entry < entries.end;) {
    while (starts[member + 1] <= entry) member++;
    prefetch_member(state, job, hk_min(member + LOOKAHEAD, job->graph.num_rows - 1));
    const int64_t shift = state->first_slots[member] - starts[member];
    for (const int64_t end = hk_min(starts[member + 1], entries.end); entry < end; entry++) {
      double weight = 0;
      // An offender fails the call, so any column will do for it.
      const int64_t column = hk_max(hk_load_entry(&state->faults, job, entry + shift, &weight), 0);
      const int64_t i = entry - to.first;
      uint32_t payload = hk_bits_of_float((float)weight);
      if (job->w.values.type == HK_F64) to.doubles[payload = to.first_double + i] = weight;
      to.words[i] = word_of(row_key | column, payload);
    }
  }
  return member;
}

// Loads some entries of one row. `member` must not be past the first one's; returns the last one's.
HK_ALWAYS_INLINE int64_t gather(const hk_contraction *state, int64_t member, hk_range entries,
                                uint64_t row_key, buffer to) {
  const hk_contract_job *job = &state->job;
  const hk_csr *graph = &job->graph;
  if (graph->indices.wide || job->labels.wide || graph->edge_ids.data ||
      job->w.values.type != HK_F32) {
    return gather_from(state, job, member, entries, row_key, to);
  }
  hk_contract_job plain = *job;  // with constants, and safe from the stores
  plain.graph.indices.wide = plain.labels.wide = false;
  plain.graph.edge_ids.data = NULL;
  plain.w.values.type = HK_F32;
  return gather_from(state, &plain, member, entries, row_key, to);
}

// ---- Sorted rows

static void sort_by_insertion(uint64_t *words, int64_t count) {
  for (int64_t next = 1; next < count; next++) {
    const uint64_t word = words[next];
    int64_t i = next;
    for (; i > 0 && key_of(words[i - 1]) > key_of(word); i--) words[i] = words[i - 1];
    words[i] = word;
  }
}

// A radix sort by the low `key_bits` of the keys. Returns whichever array has the result.
static uint64_t *sort_by_digits(uint64_t *words, uint64_t *spare, int64_t count, int key_bits) {
  const int num_digits = (int)hk_ceil_div(key_bits, MOST_DIGIT_BITS);
  const int digit_bits = (int)hk_ceil_div(key_bits, num_digits);
  const uint32_t mask = (1U << digit_bits) - 1;
  uint32_t places[MOST_DIGITS][1 << MOST_DIGIT_BITS];
  for (int digit = 0; digit < num_digits; digit++) {
    memset(places[digit], 0, sizeof(uint32_t) << digit_bits);
  }
  for (int64_t i = 0; i < count; i++) {
    const uint32_t key = key_of(words[i]);
    for (int digit = 0; digit < MOST_DIGITS; digit++) {
      if (digit < num_digits) places[digit][key >> digit * digit_bits & mask]++;
    }
  }
  for (int digit = 0; digit < num_digits; digit++) {
    uint32_t *place = places[digit];
    for (uint32_t value = 0, before = 0; value <= mask; value++) {
      before += place[value];
      place[value] = before - place[value];
    }
    const int shift = 32 + digit * digit_bits;
    for (int64_t i = 0; i < count; i++) spare[place[words[i] >> shift & mask]++] = words[i];
    uint64_t *sorted = spare;
    spare = words;
    words = sorted;
  }
  return words;
}

static double sum_run(hk_real type, const uint64_t *words, int64_t count, const double *doubles) {
  if (!doubles) {
    hk_quick_sum quick = {0};
    for (int64_t i = 0; i < count; i++)
      hk_add_quickly(&quick, hk_float_of_bits((uint32_t)words[i]));
    if (hk_is_exact(&quick, count)) return quick.value;
  }
  hk_sum sum = {0};
  for (int64_t i = 0; i < count; i++) hk_add_sum(&sum, hk_sum_of(weight_of(words[i], doubles)));
  return hk_sum_value(type, sum);
}

// Appends a result for each run of one row's sorted words, which the results never overtake.
HK_ALWAYS_INLINE void merge_row(const hk_contraction *state, hk_contract_task *task, int64_t row,
                                const uint64_t *word, const uint64_t *end, double *doubles) {
  const hk_real type = state->job.w.values.type;
  const uint32_t column_mask = (1U << state->column_bits) - 1;
  uint64_t *result = task->words + task->num_results;
  double inner = 0;
  while (word < end) {
    const uint64_t *run = word++;
    uint32_t payload = (uint32_t)*run;
    double sum = weight_of(*run, doubles);
    if ((word < end && key_of(*word) == key_of(*run)) || !hk_is_own_sum(sum)) {
      while (word < end && key_of(*word) == key_of(*run)) word++;
      sum = sum_run(type, run, word - run, doubles);
      if (doubles) {
        doubles[payload] = sum;
      } else {
        payload = hk_bits_of_float(hk_sum_as_float(type, sum));
      }
    }
    const uint32_t column = key_of(*run) & column_mask;
    if (column == row) {
      inner = sum;
    } else {
      *result++ = word_of(column, payload);
    }
  }
  hk_store_sum(&state->job.inner_w, row, inner);
  hk_set_id(&state->job.out_indptr, row, task->num_results);
  task->num_results = result - task->words;
}

static void sort_batch(const hk_contraction *state, hk_contract_task *task, hk_range rows) {
  const int64_t first = hk_row_start(state, rows.begin);
  const int64_t count = hk_row_start(state, rows.end) - first;
  const buffer to = {task->words + task->num_results, task->doubles, first,
                     first - task->entries.begin};
  int64_t sum_of_squares = 0;
  for (int64_t row = rows.begin; row < rows.end; row++) {
    const hk_range entries = {hk_row_start(state, row), hk_row_start(state, row + 1)};
    gather(state, hk_id(&state->job.members.indptr, row), entries,
           (uint64_t)(row - rows.begin) << state->column_bits, to);
    sum_of_squares += (entries.end - entries.begin) * (entries.end - entries.begin);
  }
  const uint64_t *sorted = to.words;
  if (sum_of_squares <= SHORT_ROW * count) {
    sort_by_insertion(to.words, count);
  } else {
    const int row_bits = hk_bit_length(2 * (rows.end - rows.begin) - 1) - 1;
    sorted = sort_by_digits(to.words, task->spare, count, row_bits + state->column_bits);
  }
  for (int64_t row = rows.begin; row < rows.end; row++) {
    const uint64_t *begin = sorted + (hk_row_start(state, row) - first);
    const uint64_t *end = sorted + (hk_row_start(state, row + 1) - first);
    if (task->doubles) {
      merge_row(state, task, row, begin, end, task->doubles);
    } else {
      merge_row(state, task, row, begin, end, NULL);
    }
  }
}

void hk_sort_rows(const hk_contraction *state, hk_contract_task *task) {
  const int64_t most_rows = INT64_C(1) << (32 - state->column_bits);
  for (hk_range rows = {task->rows.begin, task->rows.begin}; rows.end < task->rows.end;) {
    rows.begin = rows.end++;
    const int64_t last_row = hk_min(rows.begin + most_rows, task->rows.end);
    const int64_t last_entry = hk_row_start(state, rows.begin) + HK_BATCH_ENTRIES;
    while (rows.end < last_row && hk_row_start(state, rows.end + 1) <= last_entry) rows.end++;
    sort_batch(state, task, rows);
  }
}

void hk_write_sorted(const hk_contract_job *job, const hk_contract_task *task) {
  const hk_ids columns = job->out_indices;
  const hk_matrix sums = job->out_w;
  const hk_contract_task own = *task;
  for (int64_t i = 0; i < own.num_results; i++) {
    const uint64_t word = own.words[i];
    hk_set_id(&columns, own.first_result + i, key_of(word));
    if (own.doubles) {
      ((double *)sums.data)[own.first_result + i] = own.doubles[(uint32_t)word];
    } else {
      hk_store_float(sums.type, sums.data, own.first_result + i, hk_float_of_bits((uint32_t)word));
    }
  }
}

// ---- Dense rows

void hk_fill_table(const hk_contraction *state, const hk_contract_task *task) {
  const hk_contract_job *job = &state->job;
  const hk_csr by_member = {{state->starts, .wide = true}, .num_rows = job->graph.num_rows};
  uint64_t words[TABLE_CHUNK] = {0};
  double chunk_doubles[TABLE_CHUNK];
  const double *doubles = job->w.values.type == HK_F64 ? chunk_doubles : NULL;
  hk_sum *table = task->table;
  memset(table, 0, job->labels.bound * sizeof *table);
  int64_t member = hk_row_of_slot(&by_member, task->entries.begin);
  for (int64_t first = task->entries.begin; first < task->entries.end; first += TABLE_CHUNK) {
    const int64_t count = hk_min(task->entries.end - first, TABLE_CHUNK);
    member = gather(state, member, (hk_range){first, first + count}, 0,
                    (buffer){words, chunk_doubles, first, 0});
    for (int64_t i = 0; i < count; i++) {
      __builtin_prefetch(&table[key_of(words[hk_min(i + TABLE_LOOKAHEAD, count - 1)])], 1);
      hk_add_sum(&table[key_of(words[i])], hk_sum_of(weight_of(words[i], doubles)));
    }
  }
}

// Each piece joins a share of the columns, into the row's first table, and later writes them.
static hk_sum *share_of(const hk_contract_job *job, const hk_contract_task *task,
                        hk_range *columns) {
  *columns = hk_split(job->labels.bound, task->num_pieces, task->piece);
  return task->table - task->piece * job->labels.bound;
}

void hk_join_tables(const hk_contraction *state, hk_contract_task *task) {
  const hk_contract_job *job = &state->job;
  const int64_t row = task->rows.begin;
  hk_range columns;
  hk_sum *sums = share_of(job, task, &columns);
  for (int64_t column = columns.begin; column < columns.end; column++) {
    hk_sum sum = sums[column];
    for (int64_t piece = 1; piece < task->num_pieces; piece++) {
      hk_add_sum(&sum, sums[piece * job->labels.bound + column]);
    }
    if (column == row) {
      hk_store_sum(&job->inner_w, row, hk_sum_value(job->inner_w.type, sum));
      sum = (hk_sum){0};
    }
    sums[column] = sum;
    task->num_results += sum.bin != 0;
  }
  if (task->piece == 0) hk_set_id(&job->out_indptr, row, 0);
}

void hk_write_table(const hk_contract_job *job, const hk_contract_task *task) {
  hk_range columns;
  const hk_sum *sums = share_of(job, task, &columns);
  int64_t slot = task->first_result;
  for (int64_t column = columns.begin; column < columns.end; column++) {
    if (sums[column].bin == 0) continue;
    hk_set_id(&job->out_indices, slot, column);
    hk_store_sum(&job->out_w, slot++, hk_sum_value(job->out_w.type, sums[column]));
  }
}
