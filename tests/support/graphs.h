// Seeded graphs. Kernels split their work by counting rows plus slots, so most of these put
// something awkward where such a split falls.
#ifndef HOPKIT_TESTS_SUPPORT_GRAPHS_H
#define HOPKIT_TESTS_SUPPORT_GRAPHS_H

#include <string>
#include <vector>

#include "tests/support/args.h"

namespace hktest {

// Every split falls at a multiple of the smallest of these.
constexpr int64_t kTileSizes[] = {256, 512, 1024, 2048, 4096};

struct Graph {
  int64_t num_rows() const { return static_cast<int64_t>(indptr.size()) - 1; }
  int64_t num_slots() const { return static_cast<int64_t>(indices.size()); }  // with padding
  // The row of each slot; -1 for padding.
  IdList Rows() const;
  // indptr and indices.
  Args Csr(DLDataType offset_type = kInt32, DLDataType id_type = kInt32) const;
  // rows, cols and num_rows, with the slots in random order.
  Args Coo(DLDataType row_type = kInt32, DLDataType id_type = kInt32) const;

  std::string name;
  IdList indptr, indices;
  int64_t num_cols = 0;
};

// Rows of these lengths with random sources, so unsorted and with parallel edges. The last slot
// holds the largest id that is allowed.
Graph FromDegrees(const std::string &name, const IdList &degrees, int64_t num_cols,
                  uint64_t seed = 1);
// Heavy-tailed degrees, with some empty rows.
Graph Skewed(int64_t num_rows, int64_t mean_degree, int64_t num_cols, uint64_t seed = 1);
// The rows of `graph` as a square one, with nine in ten sources from the row's own community. Row
// r's is r % num_communities, so neighbouring rows have nothing in common.
Graph WithCommunities(Graph graph, int64_t num_communities);
// The same graph with slots past the end of indptr, none holding a valid id.
Graph Padded(Graph graph, int64_t num_extra_slots);
// Each edge also stored the other way, in unsorted rows. `graph` must be square.
Graph Symmetrized(const Graph &graph);

// A small graph with a little of everything: empty rows, short ones, and one longer than a tile.
const Graph &MixedGraph();
// The one list of graph shapes that every op is run on.
const std::vector<Graph> &GraphShapes();

}  // namespace hktest

#endif  // HOPKIT_TESTS_SUPPORT_GRAPHS_H
