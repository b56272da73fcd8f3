#include "tests/support/graphs.h"

#include <algorithm>
#include <cmath>

namespace hktest {
namespace {

// Rows plus slots reach the next multiple of each of `tiles` in turn, plus `shift`, exactly at the
// end of a row. No row is longer than `max_degree`.
Graph EndingAtCuts(const IdList &tiles, int64_t shift, int64_t max_degree) {
  IdList degrees;
  int64_t cut = 0, items = 0;
  for (int64_t tile : tiles) {
    cut = (cut / tile + 1) * tile;
    while (items < cut + shift) {
      degrees.push_back(std::min(max_degree, cut + shift - items - 1));
      items += degrees.back() + 1;
    }
  }
  const std::string name = "rows of up to " + std::to_string(max_degree) + " that end " +
                           std::to_string(shift) + " from a cut";
  return FromDegrees(name, degrees, 101);
}

std::vector<Graph> MakeGraphShapes() {
  std::vector<Graph> graphs = {
      FromDegrees("no rows", {}, 5),
      FromDegrees("no rows or columns", {}, 0),
      FromDegrees("no edges", IdList(5000, 0), 5),
      FromDegrees("no edges or columns", IdList(3, 0), 0),
      FromDegrees("one edge", {1}, 1),
      FromDegrees("long stretches of empty rows",
                  Join({IdList(4500, 0), {3, 0, 700}, IdList(9000, 0), {1}, IdList(4200, 0)}), 50),
      FromDegrees("every degree 1", IdList(9000, 1), 9000),
      FromDegrees("one row, a hub", {13000}, 300),
      FromDegrees("a hub over many tiles", Join({IdList(40, 3), {36000}, IdList(40, 2)}), 500),
      FromDegrees("adjacent hubs", {5000, 4097, 0, 8191, 300, 257, 1, 4096}, 400),
      FromDegrees("dense", IdList(70, 150), 70),
      FromDegrees("far more columns than rows", IdList(30, 20), 20000),
      Padded(FromDegrees("no rows", {}, 5), 10),
      Padded(FromDegrees("no edges", IdList(300, 0), 5), 5000),
      Padded(MixedGraph(), 1),
      Padded(Skewed(500, 10, 200), 9000),
      Skewed(3000, 3, 3000, 2),
      Skewed(400, 50, 900, 3),
  };
  IdList growing_tiles;
  for (int64_t tile : kTileSizes) growing_tiles.insert(growing_tiles.end(), 2, tile);
  for (int64_t shift : {-1, 0, 1, 2}) {
    graphs.push_back(EndingAtCuts(growing_tiles, shift, 4096));
    graphs.push_back(EndingAtCuts(IdList(36, kTileSizes[0]), shift, 6));
  }
  return graphs;
}

}  // namespace

IdList Graph::Rows() const {
  IdList rows(indices.size(), -1);
  for (int64_t row = 0; row < num_rows(); row++) {
    std::fill(rows.begin() + indptr[row], rows.begin() + indptr[row + 1], row);
  }
  return rows;
}

Args Graph::Csr(DLDataType offset_type, DLDataType id_type) const {
  return {{"indptr", Ids(indptr, offset_type)}, {"indices", Ids(indices, id_type)}};
}

Args Graph::Coo(DLDataType row_type, DLDataType id_type) const {
  const IdList order = Random(7).Permutation(num_slots());
  return {{"rows", Ids(Take(Rows(), order), row_type)},
          {"cols", Ids(Take(indices, order), id_type)},
          {"num_rows", num_rows()}};
}

Graph FromDegrees(const std::string &name, const IdList &degrees, int64_t num_cols, uint64_t seed) {
  Graph graph{name, {0}, {}, num_cols};
  for (int64_t degree : degrees) graph.indptr.push_back(graph.indptr.back() + degree);
  graph.indices.resize(graph.indptr.back());
  Random random(seed);
  for (int64_t &id : graph.indices) id = random.Below(num_cols);
  if (!graph.indices.empty()) graph.indices.back() = num_cols - 1;
  return graph;
}

Graph Skewed(int64_t num_rows, int64_t mean_degree, int64_t num_cols, uint64_t seed) {
  Random random(seed);
  IdList degrees(num_rows);
  for (int64_t &degree : degrees) {
    // A Pareto tail of index 1.5, moved to start at 0; its mean is 2.
    const double draw = std::pow(1 - random.Uniform(), -1 / 1.5) - 1;
    degree = std::llround(std::min(draw, 1000.0) * mean_degree / 2);
  }
  const std::string name = "skewed, " + std::to_string(num_rows) + " rows";
  return FromDegrees(name, degrees, num_cols, seed);
}

Graph WithCommunities(Graph graph, int64_t num_communities) {
  Random random(num_communities);
  const IdList rows = graph.Rows();
  graph.name += ", in communities";
  graph.num_cols = graph.num_rows();
  for (size_t slot = 0; slot < rows.size(); slot++) {
    const int64_t member = random.Below(graph.num_cols / num_communities) * num_communities;
    graph.indices[slot] = random.Below(10) == 0 ? random.Below(graph.num_cols)
                                                : member + rows[slot] % num_communities;
  }
  return graph;
}

Graph Padded(Graph graph, int64_t num_extra_slots) {
  graph.name += ", padded";
  const int64_t invalid[] = {-1, INT32_MAX, INT32_MIN, graph.num_cols};
  for (int64_t i = 0; i < num_extra_slots; i++) graph.indices.push_back(invalid[i % 4]);
  return graph;
}

Graph Symmetrized(const Graph &graph) {
  std::vector<IdList> neighbours(graph.num_rows());
  const IdList rows = graph.Rows();
  for (int64_t slot : Random(5).Permutation(graph.indptr.back())) {
    neighbours[rows[slot]].push_back(graph.indices[slot]);
    neighbours[graph.indices[slot]].push_back(rows[slot]);
  }
  Graph symmetric{graph.name + ", symmetrized", {0}, {}, graph.num_cols};
  for (const IdList &row : neighbours) {
    symmetric.indices.insert(symmetric.indices.end(), row.begin(), row.end());
    symmetric.indptr.push_back(symmetric.num_slots());
  }
  return symmetric;
}

const Graph &MixedGraph() {
  static const Graph graph = FromDegrees(
      "mixed", {0, 1, 2, 3, 4, 5, 0, 0, 7, 8, 9, 31, 32, 33, 1300, 1, 0, 65, 16, 130, 2, 0}, 37);
  return graph;
}

const std::vector<Graph> &GraphShapes() {
  static const std::vector<Graph> graphs = MakeGraphShapes();
  return graphs;
}

}  // namespace hktest
