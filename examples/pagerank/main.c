// The demo host: loads the hopkit plugin, reads a graph, prints its PageRank, samples around its
// top nodes, and coarsens and partitions it.
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "examples/pagerank/graph.h"
#include "examples/pagerank/levels.h"
#include "examples/pagerank/neighbors.h"
#include "examples/pagerank/pagerank.h"
#include "examples/pagerank/parts.h"
#include "examples/pagerank/plugin.h"
#include "examples/pagerank/reader.h"
#include "examples/pagerank/support.h"
#include "examples/pagerank/text.h"

static const char usage[] =
    "usage: pagerank [--device cpu|cuda] [--top K] [FILE]\n"
    "\n"
    "Prints the nodes with the highest PageRank, the sizes of mini-batches sampled from them,\n"
    "their PinSAGE neighbours, and how the graph coarsens and partitions. FILE is an edge list\n"
    "(SNAP, CSV, TSV) or a Matrix Market file; with none, a graph is generated.\n"
    "\n"
    "  --device cpu|cuda  where to compute (default: the GPU if there is one)\n"
    "  --top K            how many nodes to print (default: 10)\n"
    "  --help             print this text\n"
    "\n"
    "The plugin is loaded from $HOPKIT_LIBRARY (default: libhopkit.so).\n";

enum { EXIT_USAGE = 2 };

typedef struct options {
  const char *path;    // NULL: generate a graph
  const char *device;  // NULL: the GPU if there is one
  uint64_t top;
  bool wants_help;
} options;

static bool parse_options(int argc, char **argv, options *out) {
  static const struct option known[] = {{"device", required_argument, NULL, 'd'},
                                        {"top", required_argument, NULL, 't'},
                                        {"help", no_argument, NULL, 'h'},
                                        {0}};
  for (int code; (code = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
    if (code == 'd') {
      out->device = optarg;
      if (strcmp(optarg, "cpu") != 0 && strcmp(optarg, "cuda") != 0) {
        return FAIL("--device is \"%s\"; must be cpu or cuda", optarg);
      }
    } else if (code == 't') {
      if (!parse_id((span){optarg, optarg + strlen(optarg)}, &out->top)) {
        return FAIL("--top is \"%s\"; must be a number of nodes", optarg);
      }
    } else if (code == 'h') {
      out->wants_help = true;
    } else {
      return FAIL("--help lists the options");  // getopt_long has named the offender
    }
  }
  if (argc - optind > 1) return FAIL("takes one file, not %d", argc - optind);
  out->path = optind < argc ? argv[optind] : NULL;
  return true;
}

typedef struct ranked_node {
  int64_t node;
  uint64_t id;
  double rank;
} ranked_node;

static int by_rank_then_id(const void *left, const void *right) {
  const ranked_node *a = left;
  const ranked_node *b = right;
  if (a->rank != b->rank) return a->rank > b->rank ? -1 : 1;
  return (a->id > b->id) - (a->id < b->id);
}

// Every node, best first. The caller frees the list.
static int64_t *sort_by_rank(const graph *input, const double *ranks) {
  ranked_node *nodes = allocate(input->num_nodes, sizeof *nodes);
  for (int64_t node = 0; node < input->num_nodes; node++) {
    nodes[node] = (ranked_node){node, graph_node_id(input, node), ranks[node]};
  }
  qsort(nodes, input->num_nodes, sizeof *nodes, by_rank_then_id);
  int64_t *by_rank = allocate(input->num_nodes, sizeof *by_rank);
  for (int64_t i = 0; i < input->num_nodes; i++) by_rank[i] = nodes[i].node;
  free(nodes);
  return by_rank;
}

static void print_top(const graph *input, const double *ranks, const int64_t *by_rank,
                      uint64_t top) {
  if (top > (uint64_t)input->num_nodes) top = input->num_nodes;
  printf("top %" PRIu64 " (node, rank):\n", top);
  for (uint64_t i = 0; i < top; i++) {
    printf("%12" PRIu64 "  %.10f\n", graph_node_id(input, by_rank[i]), ranks[by_rank[i]]);
  }
}

static bool run(const options *chosen, graph *input, ranking *result) {
  plugin host;
  if (!plugin_open(chosen->device, &host)) return false;

  const double start = now();
  if (!chosen->path) {
    graph_generate(input);
  } else if (!read_graph(chosen->path, input)) {
    return false;
  }
  const double input_seconds = now() - start;
  printf("graph: %s\n", chosen->path ? chosen->path : "generated, with power-law degrees");
  printf("nodes: %" PRId64 "\nedges: %" PRId64 "\n", input->num_nodes, input->num_edges);

  if (!pagerank(&host, input, result)) return false;
  if (result->num_repeats) printf("repeats: %" PRId64 " (left out)\n", result->num_repeats);
  printf("device: %s\n", host.device.device_type == kDLCUDA ? "cuda" : "cpu");
  int64_t *by_rank = sort_by_rank(input, result->ranks);
  print_top(input, result->ranks, by_rank, chosen->top);
  printf("time: %.2f ms for %d iterations, after %.2f ms to %s and %.2f ms to prepare\n",
         1e3 * result->iterate_seconds, result->num_iterations, 1e3 * input_seconds,
         chosen->path ? "read" : "generate", 1e3 * result->prepare_seconds);
  const bool ok = print_neighborhoods(&host, input, by_rank, chosen->top);
  free(by_rank);
  if (!ok || !print_levels(&host, input) || !print_parts(&host, input)) return false;
  return (fflush(stdout) == 0 && !ferror(stdout)) || FAIL("cannot write: %s", strerror(errno));
}

int main(int argc, char **argv) {
  options chosen = {.top = 10};
  if (!parse_options(argc, argv, &chosen)) return EXIT_USAGE;
  if (chosen.wants_help) return fputs(usage, stdout) == EOF ? EXIT_FAILURE : EXIT_SUCCESS;
  graph input = {0};
  ranking result = {0};
  const bool ok = run(&chosen, &input, &result);
  free(result.ranks);
  graph_free(&input);
  return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
