// Edge lists: one edge a line, as two ids among any number of columns. Titles and a header may come
// first; from the first edge on, every line must be an edge in the same layout.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "examples/pagerank/reader.h"
#include "examples/pagerank/support.h"

// More lines of text than this are edges between named nodes, or no edge list at all.
enum { MAX_HEADING_LINES = 20 };

enum { SOURCE, TARGET };

static const char no_text[] = "";
static const span nothing = {no_text, no_text};

typedef struct layout {
  char separator;
  int num_columns;
  int columns[2];  // of the source and the target
  span names[2];   // of those columns; empty without a header
  enum { CERTAIN, GUESSED, AMBIGUOUS } choice;
} layout;

static bool is_punctuation(char c) { return c == ',' || c == ';' || c == '|'; }

// Tabs separate cells, which may be empty, only in a table of three or more columns. Elsewhere they
// may be there to indent or align, and count as blanks.
static bool is_tab_table(span line) {
  int num_tabs = 0;
  for (const char *c = line.begin; c + 1 < line.end; c++) {
    if (c[0] == '\t' && c[1] == '\t') return false;
    num_tabs += *c == '\t';
  }
  return num_tabs >= 2;
}

static char find_separator(span line) {
  record words;
  split_line(line, ' ', &words);
  uint64_t id = 0;
  // After two ids, punctuation belongs to a later column: "1 2 0,5".
  if (words.num_fields >= 2 && parse_id(words.fields[0], &id) && looks_numeric(words.fields[1])) {
    const char *gap = words.fields[0].end;
    const bool is_tabbed = *line.begin != '\t' && memchr(gap, '\t', words.fields[1].begin - gap);
    return is_tabbed && is_tab_table(line) ? '\t' : ' ';
  }
  bool is_quoted = false;
  for (const char *c = line.begin; c < line.end; c++) {
    is_quoted ^= *c == '"';
    if (!is_quoted && is_punctuation(*c)) return *c;
    if (!is_quoted && *c == '\t' && is_tab_table(line)) return '\t';
  }
  return ' ';
}

// Whether a column's name says that it holds no node ids. Pandas and R leave row numbers unnamed.
static bool is_other_column(span name) {
  static const char *const names[] = {"", "index", "idx", "id", "edge_id", "weight"};
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    if (span_equals(name, names[i])) return true;
  }
  return span_starts_with(name, "Unnamed:");
}

typedef enum match { NO_MATCH, LOOSE_MATCH, FULL_MATCH } match;

// "from", "from_id" and "FromNodeId" match "from" fully; "from_date" only loosely.
static match match_name(span name, const char *stem) {
  static const char *const endings[] = {"", "id", "node", "nodeid", "node_id", "node id"};
  if (!span_starts_with(name, stem)) return NO_MATCH;
  span ending = {name.begin + strlen(stem), name.end};
  const bool is_word = span_size(ending) > 0 && strchr("_-. ", *ending.begin);
  ending.begin += is_word;
  for (size_t i = 0; i < COUNT_OF(endings); i++) {
    if (span_equals(ending, endings[i])) return FULL_MATCH;
  }
  return is_word || strcmp(stem, "to") != 0 ? LOOSE_MATCH : NO_MATCH;  // not "total"
}

static match find_column(const record *header, const char *const *stems, int *column) {
  match best = NO_MATCH;
  for (; *stems; stems++) {
    for (int i = 0; i < header->num_fields; i++) {
      const match found = match_name(header->fields[i], *stems);
      if (found <= best) continue;
      best = found;
      *column = i;
    }
  }
  return best;
}

// The ids are in the columns named for them, else in the first two that are not named for something
// else, else in the first two. Returns whether the names leave no doubt.
static bool choose_columns(const record *header, int columns[2]) {
  static const char *const sources[] = {"source", "src", "from", NULL};
  static const char *const targets[] = {"target", "dst", "destination", "dest", "to", NULL};
  const match source = find_column(header, sources, &columns[SOURCE]);
  const match target = find_column(header, targets, &columns[TARGET]);
  if (source != NO_MATCH && target != NO_MATCH) return source == FULL_MATCH && target == FULL_MATCH;
  int num_found = 0;
  for (int i = 0; i < header->num_fields && num_found < 2; i++) {
    if (!is_other_column(header->fields[i])) columns[num_found++] = i;
  }
  if (num_found < 2) {
    columns[SOURCE] = 0;
    columns[TARGET] = 1;
  }
  return false;
}

// Whether the line is a header beyond doubt. Between blanks the two names must be neighbours, which
// in "links from pages to pages" they are not.
static bool names_both_ends(span line) {
  const char separator = find_separator(line);
  record header;
  int columns[2];
  split_line(line, separator, &header);
  return choose_columns(&header, columns) &&
         (separator != ' ' || abs(columns[SOURCE] - columns[TARGET]) == 1);
}

static span id_field(const record *fields, const layout *format, int which) {
  const int column = format->columns[which];
  return column < fields->num_fields ? fields->fields[column] : nothing;
}

static bool parse_edge(const record *fields, const layout *format, uint64_t ids[2]) {
  return !fields->has_open_quote && parse_id(id_field(fields, format, SOURCE), &ids[SOURCE]) &&
         parse_id(id_field(fields, format, TARGET), &ids[TARGET]);
}

// Splits a line that may be the first edge. The heading above it, if any, may be a mere title, so
// it decides the columns only if it splits as this line does.
static layout layout_of_edge(span line, span heading, record *fields) {
  const bool is_tabbed =
      find_separator(heading) == '\t' && memchr(line.begin, '\t', span_size(line));
  const char separator = (char)(is_tabbed ? '\t' : find_separator(line));
  record header;
  split_line(line, separator, fields);
  split_line(heading, separator, &header);
  layout out = {separator, fields->num_fields, {0, 1}, {nothing, nothing}, CERTAIN};
  if (span_size(heading) > 0 && fields->num_fields > 2) out.choice = GUESSED;
  const int num_unnamed = fields->num_fields - header.num_fields;
  if (header.num_fields < 2 || (separator == ' ' && num_unnamed != 0 && num_unnamed != 1))
    return out;

  if (choose_columns(&header, out.columns) && num_unnamed <= 0) out.choice = CERTAIN;
  out.names[SOURCE] = header.fields[out.columns[SOURCE]];
  out.names[TARGET] = header.fields[out.columns[TARGET]];
  if (num_unnamed != 1) return out;

  // The unnamed column is the first if R's write.table wrote it, which its quotes give away, but it
  // may as well be a weight at the end.
  layout shifted = out;
  shifted.columns[SOURCE]++;
  shifted.columns[TARGET]++;
  if (*heading.begin == '"' && *line.begin == '"') return shifted;
  uint64_t ids[2];
  if (parse_edge(fields, &shifted, ids)) out.choice = AMBIGUOUS;
  return out;
}

// Whether the line is the ",0,1" that pandas writes above row numbers and columns without names.
static bool is_numbered_header(cursor at) {
  const span line = at.line;
  const char separator = (char)(*line.begin == '\t' ? '\t' : find_separator(line));
  record header;
  split_line(line, separator, &header);
  return header.num_fields >= 3 && is_other_column(header.fields[0]) &&
         span_equals(header.fields[1], "0") && span_equals(header.fields[2], "1") &&
         next_data_line(&at) && *at.line.begin != separator;  // or else all lines are indented
}

// SNAP and numpy.savetxt write the header as a comment. Follows the last such among those after
// `start`, if it fits the first edge and names other columns than the first two.
static void heed_comments(cursor start, const cursor *edge, layout *format) {
  span header = nothing;
  while (next_line(&start) && start.line_number < edge->line_number) {
    span text = start.line;
    while (text.begin < text.end && strchr("#% ", *text.begin)) text.begin++;
    if (names_both_ends(text)) header = text;
  }
  record fields;
  uint64_t ids[2];
  const layout named = layout_of_edge(edge->line, header, &fields);
  const bool differs = named.columns[SOURCE] != 0 || named.columns[TARGET] != 1;
  if (named.choice != CERTAIN || !differs || !parse_edge(&fields, &named, ids)) return;
  *format = named;
  format->choice = GUESSED;
}

// Tells the user of any doubt about the columns of the first edge; false if there is too much.
static bool confirm_columns(const cursor *at, const layout *format) {
  if (format->choice == AMBIGUOUS) {
    return FAIL_AT(at->path, at->line_number,
                   "has one more column than the header, so the first may be row numbers or ids; "
                   "name every column, as in \"id source target\" or \"source target weight\"");
  }
  if (format->choice == CERTAIN) return true;
  const int source = format->columns[SOURCE] + 1;
  const int target = format->columns[TARGET] + 1;
  const char *advice = "to choose others, head them \"source\" and \"target\"";
  if (span_size(format->names[SOURCE]) == 0) {
    report(at->path, 0, "note: edges go from column %d to column %d; %s", source, target, advice);
  } else {
    report(at->path, 0, "note: edges go from column %d (%s) to column %d (%s); %s", source,
           excerpt_of(format->names[SOURCE]).text, target, excerpt_of(format->names[TARGET]).text,
           advice);
  }
  return true;
}

// Tells the user why parse_edge refuses the line.
static bool fail_edge(const cursor *at, const layout *format, const char *advice) {
  record fields;
  split_line(at->line, format->separator, &fields);
  const excerpt line = excerpt_of(at->line);
  if (fields.has_open_quote) {
    return FAIL_AT(at->path, at->line_number, "a quote must close on the same line: %s", line.text);
  }
  uint64_t id = 0;
  const int which = parse_id(id_field(&fields, format, SOURCE), &id) ? TARGET : SOURCE;
  const span field = id_field(&fields, format, which);
  if (span_size(field) == 0) {
    return FAIL_AT(at->path, at->line_number, "\"%s\" has no node id in column %d%s", line.text,
                   format->columns[which] + 1, advice);
  }
  return FAIL_AT(at->path, at->line_number,
                 "\"%s\" in column %d is not a node id (0 to 2^64 - 1, in plain digits)%s",
                 excerpt_of(field).text, format->columns[which] + 1, advice);
}

// A line above the first edge that may be an edge itself, damaged.
typedef struct suspect {
  cursor at;
  layout format;
} suspect;

// Moves past titles and the header. A line with one number where the ids belong passes for a title
// only if a header follows it, so that a damaged first edge is reported and not skipped.
static bool find_first_edge(cursor *at, layout *format) {
  const cursor start = *at;
  span heading = nothing;
  suspect numeric = {0};
  suspect second = {0};  // to blame if there are no edges, since the first line may be a header
  int64_t last_heading = 0;
  for (int num_skipped = 0; num_skipped <= MAX_HEADING_LINES && next_data_line(at); num_skipped++) {
    record fields;
    uint64_t ids[2];
    *format = layout_of_edge(at->line, heading, &fields);
    const bool is_header = is_numbered_header(*at);
    if (!is_header && parse_edge(&fields, format, ids)) {
      if (numeric.at.line_number) break;
      if (num_skipped > 1) {
        report(at->path, last_heading, "note: took this line and those above for headings");
      }
      if (span_size(format->names[SOURCE]) == 0) heed_comments(start, at, format);
      return confirm_columns(at, format);
    }
    if (num_skipped == 1) second = (suspect){*at, *format};
    const int num_numbers = looks_numeric(id_field(&fields, format, SOURCE)) +
                            looks_numeric(id_field(&fields, format, TARGET));
    if (!is_header && num_numbers > 0) {
      if (!numeric.at.line_number) numeric = (suspect){*at, *format};
      if (num_numbers == 2) break;
    } else {
      // A row of units does not displace the header above it.
      if (!names_both_ends(heading) || names_both_ends(at->line)) heading = at->line;
      last_heading = at->line_number;
      split_line(at->line, find_separator(at->line), &fields);
      if (fields.num_fields >= 2) numeric = (suspect){0};
    }
  }
  if (numeric.at.line_number) {
    return fail_edge(&numeric.at, &numeric.format,
                     "; if the line is a title, start it with #; if a header, name the columns of "
                     "ids \"source\" and \"target\"");
  }
  if (second.at.line_number) return fail_edge(&second.at, &second.format, "");
  return FAIL_AT(at->path, last_heading, "no edges found; each needs a line with two numeric ids");
}

bool read_edge_list(cursor at, graph *out) {
  layout format;
  if (!find_first_edge(&at, &format)) return false;
  bool is_ragged = false;
  do {
    record fields;
    uint64_t ids[2];
    split_line(at.line, format.separator, &fields);
    if (!parse_edge(&fields, &format, ids)) return fail_edge(&at, &format, "");
    // An optional weight looks like this, but so do an adjacency list and two lines run together.
    if (fields.num_fields != format.num_columns && !is_ragged) {
      is_ragged = true;
      report(at.path, at.line_number,
             "note: has %d columns and the first edge has %d; each line is read as one edge",
             fields.num_fields, format.num_columns);
    }
    graph_add_edge(out, (int64_t)ids[SOURCE], (int64_t)ids[TARGET]);
  } while (next_data_line(&at));
  graph_renumber(out);
  return true;
}
