// Partitions the nodes, numbered from 0 in the order of the file's ids. A part holds the edges into
// its nodes, as a rank holds its rows, and an edge is cut if its source is in another part.
#include "examples/pagerank/parts.h"

#include <inttypes.h>
#include <stdlib.h>

#include "examples/pagerank/support.h"

enum { NUM_PARTS = 4 };

// Positions among the results of partition.permutation.
enum { PERM, COUNTS };

typedef struct named_node {
  uint64_t id;
  int64_t node;
} named_node;

static int by_id(const void *left, const void *right) {
  const named_node *a = left;
  const named_node *b = right;
  return (a->id > b->id) - (a->id < b->id);
}

// Each node's place among the file's ids, which may have gaps and need not fit an int64.
static bool upload_places(const plugin *host, const graph *input, hk_outcome *uploaded) {
  named_node *nodes = allocate(input->num_nodes, sizeof *nodes);
  int64_t *places = allocate(input->num_nodes, sizeof *places);
  for (int64_t node = 0; node < input->num_nodes; node++) {
    nodes[node] = (named_node){graph_node_id(input, node), node};
  }
  qsort(nodes, input->num_nodes, sizeof *nodes, by_id);
  for (int64_t place = 0; place < input->num_nodes; place++) places[nodes[place].node] = place;
  const bool ok = plugin_upload(host, places, kDLInt, 64, input->num_nodes, uploaded);
  free(nodes);
  free(places);
  return ok;
}

static void print_counts(const char *name, const int64_t counts[NUM_PARTS]) {
  printf("  %s", name);
  for (int part = 0; part < NUM_PARTS; part++) printf(" %" PRId64, counts[part]);
}

// `by_part` lists the nodes of part 0, then those of part 1, and so on.
static void print_line(const graph *input, const char *name, const int64_t *by_part,
                       const int64_t num_nodes[NUM_PARTS]) {
  uint8_t *part_of = allocate(input->num_nodes, sizeof *part_of);
  for (int part = 0; part < NUM_PARTS; part++) {
    for (int64_t i = 0; i < num_nodes[part]; i++) part_of[*by_part++] = (uint8_t)part;
  }
  int64_t num_edges[NUM_PARTS] = {0};
  int64_t num_cut = 0;
  for (int64_t edge = 0; edge < input->num_edges; edge++) {
    const uint8_t owner = part_of[input->targets[edge]];
    num_edges[owner]++;
    num_cut += part_of[input->sources[edge]] != owner;
  }
  free(part_of);
  printf("  by %-9s", name);
  print_counts("nodes", num_nodes);
  print_counts("edges", num_edges);
  printf("  cut %" PRId64 " (%.1f%%)\n", num_cut, percent(num_cut, input->num_edges));
}

// `rule` is the argument that says how to split: num_parts or ranges.
static bool print_split(const plugin *host, const graph *input, const hk_outcome *places,
                        const char *name, hk_arg rule) {
  const hk_arg args[] = {hk_tensor("ids", result_of(places, 0)), rule};
  hk_outcome split = {0};
  int64_t *by_part = allocate(input->num_nodes, sizeof *by_part);
  int64_t num_nodes[NUM_PARTS];
  const bool ok = plugin_call(host, "partition.permutation", args, COUNT_OF(args), &split) &&
                  plugin_download(host, result_of(&split, PERM), by_part) &&
                  plugin_download(host, result_of(&split, COUNTS), num_nodes);
  if (ok) print_line(input, name, by_part, num_nodes);
  hk_release(&split);
  free(by_part);
  return ok;
}

bool print_parts(const plugin *host, const graph *input) {
  int64_t bounds[NUM_PARTS + 1];
  for (int part = 0; part <= NUM_PARTS; part++) bounds[part] = input->num_nodes * part / NUM_PARTS;
  hk_outcome places = {0};
  hk_outcome ranges = {0};
  printf("partition into %d parts, with the nodes in order of id:\n", NUM_PARTS);
  const bool ok =
      upload_places(host, input, &places) &&
      plugin_upload(host, bounds, kDLInt, 64, NUM_PARTS + 1, &ranges) &&
      print_split(host, input, &places, "remainder", hk_int("num_parts", NUM_PARTS)) &&
      print_split(host, input, &places, "ranges", hk_tensor("ranges", result_of(&ranges, 0)));
  hk_release(&places);
  hk_release(&ranges);
  return ok;
}
