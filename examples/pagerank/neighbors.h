// What a mini-batch trainer would draw around the best-ranked nodes.
#ifndef PAGERANK_NEIGHBORS_H
#define PAGERANK_NEIGHBORS_H

#include "examples/pagerank/graph.h"
#include "examples/pagerank/plugin.h"

// `by_rank` lists every node, best first. It prints the sizes of the layers sampled from the first
// few, and the PinSAGE neighbours of up to `top` of them. On failure it has told the user why.
bool print_neighborhoods(const plugin *host, const graph *input, int64_t *by_rank, uint64_t top);

#endif  // PAGERANK_NEIGHBORS_H
