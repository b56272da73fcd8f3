// Matrix Market coordinate files. The entry at (row, column)
// is an edge from row to column, whatever its value.
#include <inttypes.h>

#include "examples/pagerank/reader.h"
#include "examples/pagerank/support.h"

typedef struct keyword {
  const char *name;
  int meaning;
} keyword;

static const keyword values_per_entry[] = {{"pattern", 0}, {"integer", 1}, {"real", 1},
                                           {"double", 1},  {"complex", 2}, {NULL, 0}};
static const keyword mirrors_entries[] = {
    {"general", 0}, {"symmetric", 1}, {"skew-symmetric", 1}, {"hermitian", 1}, {NULL, 0}};

typedef struct matrix {
  int num_values;
  int is_mirrored;
  uint64_t order;
  uint64_t num_entries;
} matrix;

static bool look_up(const keyword *table, span word, int *meaning) {
  while (table->name && !span_equals(word, table->name)) table++;
  *meaning = table->meaning;
  return table->name != NULL;
}

static bool read_banner(const cursor *at, matrix *out) {
  record words;
  split_line(at->line, ' ', &words);
  if (words.num_fields > 2 && span_equals(words.fields[2], "array")) {
    return FAIL_AT(at->path, at->line_number,
                   "this is a dense \"array\" matrix; a graph needs the \"coordinate\" format");
  }
  if (words.num_fields < 5 || !span_equals(words.fields[1], "matrix") ||
      !span_equals(words.fields[2], "coordinate") ||
      !look_up(values_per_entry, words.fields[3], &out->num_values) ||
      !look_up(mirrors_entries, words.fields[4], &out->is_mirrored)) {
    return FAIL_AT(at->path, at->line_number,
                   "the banner must be \"%%%%MatrixMarket matrix coordinate "
                   "pattern|integer|real|complex general|symmetric|skew-symmetric|hermitian\", "
                   "not \"%s\"",
                   excerpt_of(at->line).text);
  }
  return true;
}

static bool read_sizes(cursor *at, matrix *out) {
  if (!next_data_line(at)) return FAIL_AT(at->path, at->line_number, "ends before the size line");
  record sizes;
  split_line(at->line, ' ', &sizes);
  uint64_t num_columns = 0;
  if (sizes.num_fields != 3 || !parse_id(sizes.fields[0], &out->order) ||
      !parse_id(sizes.fields[1], &num_columns) || !parse_id(sizes.fields[2], &out->num_entries)) {
    return FAIL_AT(at->path, at->line_number, "\"%s\" is not a size line: rows, columns, entries",
                   excerpt_of(at->line).text);
  }
  if (out->order != num_columns || out->order == 0 || out->order > INT32_MAX) {
    return FAIL_AT(at->path, at->line_number,
                   "the matrix is %" PRIu64 " x %" PRIu64
                   "; a graph's must be square, with 1 to %d rows",
                   out->order, num_columns, INT32_MAX);
  }
  return true;
}

static bool is_value(span field) {
  return looks_numeric(field) || span_equals(field, "nan") || span_equals(field, "-nan") ||
         span_starts_with(field, "inf") || span_starts_with(field, "-inf");
}

static bool read_entry(const cursor *at, const matrix *format, graph *out) {
  static const char *const expected[] = {"", " and a value", " and two values"};
  record entry;
  split_line(at->line, ' ', &entry);
  uint64_t row = 0;
  uint64_t column = 0;
  bool ok = entry.num_fields >= 2 + format->num_values && parse_id(entry.fields[0], &row) &&
            parse_id(entry.fields[1], &column);
  for (int i = 0; ok && i < format->num_values; i++) ok = is_value(entry.fields[2 + i]);
  if (!ok) {
    return FAIL_AT(at->path, at->line_number, "\"%s\" is not an entry: a row, a column%s",
                   excerpt_of(at->line).text, expected[format->num_values]);
  }
  if (row == 0 || row > format->order || column == 0 || column > format->order) {
    return FAIL_AT(at->path, at->line_number,
                   "entry (%" PRIu64 ", %" PRIu64 ") is out of range; ids run from 1 to %" PRIu64,
                   row, column, format->order);
  }
  graph_add_edge(out, (int64_t)row - 1, (int64_t)column - 1);
  if (format->is_mirrored && row != column) {
    graph_add_edge(out, (int64_t)column - 1, (int64_t)row - 1);
  }
  return true;
}

bool read_matrix_market(cursor at, graph *out) {
  matrix format = {0};
  if (!read_banner(&at, &format) || !read_sizes(&at, &format)) return false;
  out->num_nodes = (int64_t)format.order;
  for (uint64_t num_read = 0; num_read < format.num_entries; num_read++) {
    if (!next_data_line(&at)) {
      return FAIL_AT(at.path, at.line_number, "ends after %" PRIu64 " of its %" PRIu64 " entries",
                     num_read, format.num_entries);
    }
    if (!read_entry(&at, &format, out)) return false;
  }
  if (next_data_line(&at)) {
    return FAIL_AT(at.path, at.line_number, "goes on past the %" PRIu64 " entries of the size line",
                   format.num_entries);
  }
  return true;
}
