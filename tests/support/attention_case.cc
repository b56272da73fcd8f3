#include "tests/support/attention_case.h"

namespace hktest {
namespace {

// indptr, indices and edge_ids, with as much padding as the graph has.
Args Transposed(const Args &args, int64_t num_sources, const std::string &prefix) {
  const Graph graph = {"", args["indptr"].ids(), args["indices"].ids()};
  const IdList rows = graph.Rows();
  const IdList edge_ids = args.Has("edge_ids") ? args["edge_ids"].ids() : IdList();
  std::vector<IdList> slots_of(num_sources);
  for (int64_t slot = 0; slot < graph.indptr.back(); slot++) {
    slots_of[graph.indices[slot]].push_back(slot);
  }
  IdList indptr = {0}, destinations, edges;
  for (const IdList &slots : slots_of) {
    for (int64_t slot : slots) {
      destinations.push_back(rows[slot]);
      edges.push_back(edge_ids.empty() ? slot : edge_ids[slot]);
    }
    indptr.push_back(static_cast<int64_t>(edges.size()));
  }
  destinations.resize(graph.num_slots(), -1);
  edges.resize(graph.num_slots(), -1);
  return {{prefix + "indptr", Ids(indptr, args["indptr"].dtype)},
          {prefix + "indices", Ids(destinations, args["indices"].dtype)},
          {prefix + "edge_ids", Ids(edges, args["indptr"].dtype)}};
}

}  // namespace

Array UniformReals(Random &random, double limit, DLDataType type, const Shape &shape) {
  FloatList values(Product(shape));
  for (double &value : values) value = limit * (2 * random.Uniform() - 1);
  return Floats(values, type, shape);
}

std::string AttentionOp(const Args &args) {
  return args.Has("x") ? "attention.gat" : "attention.dot";
}

Args AttentionArgs(const Graph &graph, const AttentionCase &spec) {
  Random random(1);
  const int64_t rows = graph.num_rows(), sources = graph.num_cols, heads = spec.num_heads;
  Args args = graph.Csr(spec.offset_type, spec.id_type);
  const Array values = UniformReals(random, 1, spec.type, {sources, heads, spec.width});
  if (spec.key_width) {
    args.Set("q", UniformReals(random, 2, spec.type, {rows, heads, *spec.key_width}));
    args.Set("k", UniformReals(random, 2, spec.type, {sources, heads, *spec.key_width}));
    args.Set("v", values);
  } else {
    args.Set("x", values);
    args.Set("src_scores", UniformReals(random, 3, spec.type, {sources, heads}));
    args.Set("dst_scores", UniformReals(random, 2, spec.type, {rows, heads}));
    args.Set("return_tangent", true);
  }
  if (spec.dropout > 0) args = args.With({{"dropout", spec.dropout}, {"key", 7}});
  if (!spec.mapped) return args;
  IdList edge_ids = random.Permutation(graph.indptr.back());
  if (spec.offset_type == kInt64) {
    for (int64_t &id : edge_ids) id += id % 2 << 40;
  }
  edge_ids.resize(graph.num_slots(), -7);
  return args.With("edge_ids", Ids(edge_ids, spec.offset_type));
}

Args AttentionBackwardArgs(const Args &forward, const Args &results) {
  const bool is_gat = forward.Has("x");
  const std::string prefix = is_gat ? "" : "back_";
  Random random(2);
  Args args = forward.Without("return_tangent").Without("plan");
  args = args.With(Transposed(forward, forward[is_gat ? "x" : "v"].shape[0], prefix));
  if (!forward.Has("dropout")) args = args.Without(prefix + "edge_ids");
  for (const Arg &result : results) args.Set(result.name, result.value.array);
  return args.With("grad", UniformReals(random, 1, results["out"].dtype, results["out"].shape));
}

}  // namespace hktest
