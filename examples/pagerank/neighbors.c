// Samples layers and finds PinSAGE neighbours. Both follow edges backwards, as a GNN gathers: a
// node's row lists the sources of its edges.
#include "examples/pagerank/neighbors.h"

#include <inttypes.h>
#include <stdlib.h>

#include "examples/pagerank/support.h"

enum { KEY = 2024 };
enum { NUM_LAYERS = 3, FANOUT = 10, NODES_PER_TARGET = 100, MOST_TARGETS = 1000 };
enum { NUM_WALKS = 1000, NUM_STEPS = 3, MOST_LISTED = 10, NUM_NEIGHBORS = 5 };
static const double stop_probability = 0.5;

// Positions among the results of sample.block and pinsage.neighbors.
enum { BLOCK_NODES, BLOCK_INDPTR, BLOCK_INDICES };
enum { VISITED, OWNERS, VISITS, NUM_COLUMNS };

// Each layer's nodes are the next one's targets, and never leave the device.
static bool print_layers(const plugin *host, const hk_outcome *csr, int64_t *batch,
                         int64_t batch_size, const char *method) {
  hk_outcome targets = {0};
  bool ok = plugin_upload(host, batch, kDLInt, 64, batch_size, &targets);
  printf("  %-9s", method);
  for (int layer = 0; ok && layer < NUM_LAYERS; layer++) {
    const hk_arg args[] = {hk_tensor("indptr", result_of(csr, CSR_INDPTR)),
                           hk_tensor("indices", result_of(csr, CSR_INDICES)),
                           hk_tensor("targets", result_of(&targets, BLOCK_NODES)),
                           hk_int("fanout", FANOUT),
                           hk_int("key", KEY),
                           hk_int("layer", layer),
                           hk_string("method", method)};
    hk_outcome block;
    ok = plugin_call(host, "sample.block", args, COUNT_OF(args), &block);
    hk_release(&targets);
    targets = block;
    if (!ok) break;
    char sizes[48];
    (void)snprintf(sizes, sizeof sizes, "%" PRId64 " / %" PRId64,
                   result_of(&block, BLOCK_NODES)->shape[0],
                   result_of(&block, BLOCK_INDICES)->shape[0]);
    printf("  %18s", sizes);
  }
  printf("\n");
  hk_release(&targets);
  return ok;
}

// The rows of `found` are grouped by start, in order. A node is left out of its own list.
static void print_lists(const graph *input, const int64_t *starts, int64_t num_starts,
                        int64_t *const found[NUM_COLUMNS], int64_t num_found) {
  int64_t row = 0;
  for (int64_t i = 0; i < num_starts; i++) {
    printf("  node %" PRIu64 " ->", graph_node_id(input, starts[i]));
    int num_printed = 0;
    for (; row < num_found && found[OWNERS][row] == starts[i]; row++) {
      if (found[VISITED][row] == starts[i] || num_printed == NUM_NEIGHBORS) continue;
      printf(" %" PRIu64 " (%" PRId64 ")", graph_node_id(input, found[VISITED][row]),
             found[VISITS][row]);
      num_printed++;
    }
    puts(num_printed ? "" : " none");
  }
}

static bool print_pinsage(const plugin *host, const hk_outcome *csr, const graph *input,
                          int64_t *starts, int64_t num_starts) {
  hk_outcome uploaded = {0};
  hk_outcome results = {0};
  bool ok = plugin_upload(host, starts, kDLInt, 64, num_starts, &uploaded);
  const hk_arg args[] = {hk_tensor("indptr", result_of(csr, CSR_INDPTR)),
                         hk_tensor("indices", result_of(csr, CSR_INDICES)),
                         hk_tensor("starts", result_of(&uploaded, 0)),
                         hk_int("key", KEY),
                         hk_int("num_walks", NUM_WALKS),
                         hk_int("num_traversals", NUM_STEPS),
                         hk_float("stop_probability", stop_probability),
                         hk_int("k", NUM_NEIGHBORS + 1)};
  ok = ok && plugin_call(host, "pinsage.neighbors", args, COUNT_OF(args), &results);
  const int64_t num_found = ok ? result_of(&results, VISITED)->shape[0] : 0;
  int64_t *found[NUM_COLUMNS];
  for (int i = 0; i < NUM_COLUMNS; i++) {
    found[i] = allocate(num_found, sizeof *found[i]);
    ok = ok && plugin_download(host, result_of(&results, i), found[i]);
  }
  if (ok) {
    printf("PinSAGE neighbours (with their visits by %d walks of up to %d steps):\n", NUM_WALKS,
           NUM_STEPS);
    print_lists(input, starts, num_starts, found, num_found);
  }
  for (int i = 0; i < NUM_COLUMNS; i++) free(found[i]);
  hk_release(&uploaded);
  hk_release(&results);
  return ok;
}

bool print_neighborhoods(const plugin *host, const graph *input, int64_t *by_rank, uint64_t top) {
  int64_t batch_size = (input->num_nodes + NODES_PER_TARGET - 1) / NODES_PER_TARGET;
  if (batch_size > MOST_TARGETS) batch_size = MOST_TARGETS;
  int64_t num_listed = top < MOST_LISTED ? (int64_t)top : MOST_LISTED;
  if (num_listed > input->num_nodes) num_listed = input->num_nodes;

  hk_outcome csr = {0};
  if (!plugin_upload_csr(host, input, &csr)) return false;
  printf("sample of %d layers from the top %" PRId64 ", at fanout %d (vertices / edges):\n",
         NUM_LAYERS, batch_size, FANOUT);
  const bool ok = print_layers(host, &csr, by_rank, batch_size, "neighbors") &&
                  print_layers(host, &csr, by_rank, batch_size, "labor") &&
                  print_pinsage(host, &csr, input, by_rank, num_listed);
  hk_release(&csr);
  return ok;
}
