// The graph's coarser and coarser copies, as a multilevel solver or a pooling layer would use them.
#ifndef PAGERANK_LEVELS_H
#define PAGERANK_LEVELS_H

#include "examples/pagerank/graph.h"
#include "examples/pagerank/plugin.h"

// Prints the size of each level. On failure it has told the user why.
bool print_levels(const plugin *host, const graph *input);

#endif  // PAGERANK_LEVELS_H
