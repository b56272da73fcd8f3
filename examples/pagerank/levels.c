// Coarsening by heavy-edge matching. A level is a symmetric graph of *links*, each weighted by the
// number of the input's edges that it stands for, in either direction. The levels stay on the
// device.
#include "examples/pagerank/levels.h"

#include <inttypes.h>
#include <stdlib.h>

#include "examples/pagerank/support.h"

enum { KEY = 2024, LAST_LEVEL = 5 };

// Positions among the results of coarsen.match, and of coarsen.contract after its CSR.
enum { LABELS, NUM_CLUSTERS };
enum { WEIGHTS = CSR_INDICES + 1, INNER_WEIGHTS };

static bool upload_both_ways(const plugin *host, const graph *input, hk_outcome *csr) {
  graph both = {.num_nodes = input->num_nodes};
  for (int64_t edge = 0; edge < input->num_edges; edge++) {
    graph_add_edge(&both, input->sources[edge], input->targets[edge]);
    graph_add_edge(&both, input->targets[edge], input->sources[edge]);
  }
  const bool ok = plugin_upload_csr(host, &both, csr);
  graph_free(&both);
  return ok;
}

// Without w the op would count in f32, which is exact only up to 2^24.
static bool upload_ones(const plugin *host, int64_t count, hk_outcome *ones) {
  double *values = allocate(count, sizeof *values);
  for (int64_t i = 0; i < count; i++) values[i] = 1;
  const bool ok = plugin_upload(host, values, kDLFloat, 64, count, ones);
  free(values);
  return ok;
}

static bool upload_own_labels(const plugin *host, int64_t num_nodes, hk_outcome *labels) {
  int64_t *nodes = allocate(num_nodes, sizeof *nodes);
  for (int64_t node = 0; node < num_nodes; node++) nodes[node] = node;
  const bool ok = plugin_upload(host, nodes, kDLInt, 64, num_nodes, labels);
  free(nodes);
  return ok;
}

static bool contract(const plugin *host, const hk_outcome *csr, const DLTensor *weights,
                     const hk_outcome *clusters, hk_arg num_clusters, hk_outcome *coarse) {
  const hk_arg args[] = {hk_tensor("indptr", result_of(csr, CSR_INDPTR)),
                         hk_tensor("indices", result_of(csr, CSR_INDICES)), hk_tensor("w", weights),
                         hk_tensor("labels", result_of(clusters, LABELS)), num_clusters};
  return plugin_call(host, "coarsen.contract", args, COUNT_OF(args), coarse);
}

// Contracting each node alone merges the parallel edges, and takes out the self-loops.
static bool make_first_level(const plugin *host, const graph *input, hk_outcome *level) {
  hk_outcome csr = {0};
  hk_outcome ones = {0};
  hk_outcome singles = {0};
  const bool ok = upload_both_ways(host, input, &csr) &&
                  upload_ones(host, 2 * input->num_edges, &ones) &&
                  upload_own_labels(host, input->num_nodes, &singles) &&
                  contract(host, &csr, result_of(&ones, 0), &singles,
                           hk_int("num_clusters", input->num_nodes), level);
  hk_release(&csr);
  hk_release(&ones);
  hk_release(&singles);
  return ok;
}

// Replaces a level with the next.
static bool coarsen(const plugin *host, hk_outcome *level) {
  const hk_arg args[] = {hk_tensor("indptr", result_of(level, CSR_INDPTR)),
                         hk_tensor("indices", result_of(level, CSR_INDICES)),
                         hk_tensor("w", result_of(level, WEIGHTS)), hk_int("key", KEY),
                         hk_bool("relabel", true)};
  hk_outcome pairs = {0};
  hk_outcome coarse = {0};
  const bool ok = plugin_call(host, "coarsen.match", args, COUNT_OF(args), &pairs) &&
                  contract(host, level, result_of(level, WEIGHTS), &pairs,
                           hk_tensor("num_clusters", result_of(&pairs, NUM_CLUSTERS)), &coarse);
  hk_release(&pairs);
  hk_release(level);
  *level = coarse;
  return ok;
}

// Adds the edges that ended up inside a node when this level was made. Each was listed both ways.
static bool count_absorbed(const plugin *host, const hk_outcome *level, int64_t *num_absorbed) {
  const DLTensor *inner = result_of(level, INNER_WEIGHTS);
  double *weights = allocate(inner->shape[0], sizeof *weights);
  const bool ok = plugin_download(host, inner, weights);
  for (int64_t node = 0; ok && node < inner->shape[0]; node++) {
    *num_absorbed += (int64_t)weights[node] / 2;
  }
  free(weights);
  return ok;
}

bool print_levels(const plugin *host, const graph *input) {
  hk_outcome level = {0};
  int64_t num_absorbed = 0;
  puts("coarsening by heavy-edge matching, with directions ignored:");
  bool ok = make_first_level(host, input, &level);
  for (int depth = 0; ok; depth++) {
    ok = count_absorbed(host, &level, &num_absorbed);
    if (!ok) break;
    const int64_t num_links = result_of(&level, CSR_INDICES)->shape[0] / 2;
    printf("  level %d  %10" PRId64 " nodes  %10" PRId64 " links  %10" PRId64
           " edges inside a node (%.1f%%)\n",
           depth, result_of(&level, INNER_WEIGHTS)->shape[0], num_links, num_absorbed,
           percent(num_absorbed, input->num_edges));
    if (num_links == 0 || depth == LAST_LEVEL) break;
    ok = coarsen(host, &level);
  }
  hk_release(&level);
  return ok;
}
