#include "tests/reference/contract.h"

#include <map>

#include "tests/reference/graph.h"

namespace hktest::reference {

Args Contract(const Args &args) {
  const EdgeList graph = ReadGraph(args);
  const IdList labels = args["labels"].ids();
  const FloatList w = args.Has("w") ? args["w"].floats() : FloatList();
  std::vector<std::map<int64_t, long double>> rows(args.at("num_clusters").integer);
  for (const Edge &edge : graph.edges) {
    rows[labels[edge.row]][labels[edge.col]] += args.Has("w") ? w[edge.id] : 1;
  }

  IdList indptr = {0}, indices;
  FloatList sums, inner(rows.size());
  for (size_t row = 0; row < rows.size(); row++) {
    for (const auto &[column, sum] : rows[row]) {
      if (column == static_cast<int64_t>(row)) {
        inner[row] = static_cast<double>(sum);
      } else {
        indices.push_back(column);
        sums.push_back(static_cast<double>(sum));
      }
    }
    indptr.push_back(static_cast<int64_t>(indices.size()));
  }
  if (args.Has("capacity")) {
    indices.resize(args.at("capacity").integer, -1);
    sums.resize(indices.size(), 0);
  }
  const DLDataType type = args.Has("w") ? args["w"].dtype : kFloat32;
  return {{"out_indptr", Ids(indptr, graph.edge_type)},
          {"out_indices", Ids(indices, graph.vertex_type)},
          {"out_w", Floats(sums, type)},
          {"inner_w", Floats(inner, type)},
          {"count", Ids({indptr.back()}, graph.edge_type)}};
}

}  // namespace hktest::reference
