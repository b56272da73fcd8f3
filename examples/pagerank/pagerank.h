// Unweighted PageRank through the hopkit plugin.
#ifndef PAGERANK_PAGERANK_H
#define PAGERANK_PAGERANK_H

#include <stdbool.h>
#include <stdint.h>

#include "examples/pagerank/graph.h"
#include "examples/pagerank/plugin.h"

typedef struct ranking {
  double *ranks;        // one per node, summing to 1
  int64_t num_repeats;  // edges left out because an earlier one joins the same nodes the same way
  int num_iterations;
  double prepare_seconds;
  double iterate_seconds;
} ranking;

// Fills a zeroed `out`. The damping is 0.85, a repeated edge counts once, and a node with no edges
// out shares its rank among all nodes. On failure it has told the user why. The caller frees
// `out->ranks` either way.
bool pagerank(const plugin *host, const graph *input, ranking *out);

#endif  // PAGERANK_PAGERANK_H
