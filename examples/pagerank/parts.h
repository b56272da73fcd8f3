// How the graph would spread over a few machines.
#ifndef PAGERANK_PARTS_H
#define PAGERANK_PARTS_H

#include "examples/pagerank/graph.h"
#include "examples/pagerank/plugin.h"

// Prints the parts' sizes and the edges cut, by remainder and by ranges. On failure it has told the
// user why.
bool print_parts(const plugin *host, const graph *input);

#endif  // PAGERANK_PARTS_H
