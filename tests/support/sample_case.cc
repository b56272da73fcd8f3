#include "tests/support/sample_case.h"

#include <numeric>
#include <stdexcept>

namespace hktest {
namespace {

// Only products, so that the pinned samples do not depend on a maths library.
Array RandomWeights(int64_t count) {
  Random random(3);
  FloatList weights(count);
  for (double &weight : weights) {
    const double root = 1 + 9 * random.Uniform();
    weight = random.Below(10) == 0 ? 0 : root * root;
  }
  return Floats(weights);
}

}  // namespace

bool SampleCall::independent() const {
  return op == "sample.neighbors" || (args.Has("method") && args.at("method").text == "neighbors");
}

SampleCall SampleCall::With(const std::string &name, Value value) const {
  return {op, args.With(name, std::move(value))};
}

SampleCall SampleCall::AsBlock() const {
  return {"sample.block", args.With("method", independent() ? "neighbors" : "labor")};
}

SampleCall SampleCall::AsCoo() const {
  const Array &indptr = args["indptr"], &indices = args["indices"];
  const Graph graph{"", indptr.ids(), indices.ids()};
  const IdList order = Random(7).Permutation(graph.num_slots());
  const IdList edge_ids = args.Has("edge_ids") ? Take(args["edge_ids"].ids(), order) : order;
  const Args coo = {{"rows", Ids(Take(graph.Rows(), order), indptr.dtype)},
                    {"cols", Ids(Take(graph.indices, order), indices.dtype)},
                    {"num_rows", graph.num_rows()},
                    {"edge_ids", Ids(edge_ids, indptr.dtype)}};
  return {"sample.labor_coo", args.Without("indptr").Without("indices").With(coo)};
}

SampleCall Mode::On(const Graph &graph, const IdList &targets, int64_t fanout,
                    IdTypes types) const {
  Args args = graph.Csr(types.offsets, types.vertices)
                  .With({{"targets", Ids(targets, types.targets)},
                         {"fanout", fanout},
                         {"key", int64_t{0x123456789abcdef}},
                         {"num_cols", graph.num_cols}});
  if (inputs & kWeights) {
    args.Set("w", RandomWeights(graph.num_slots()));
    args.Set("edge_ids", Ids(Random(4).Permutation(graph.num_slots()), types.offsets));
  }
  if (inputs & kNodeIds) {
    args.Set("node_ids", Ids(RandomIds(graph.num_cols, INT32_MAX), types.targets));
  }
  return {op, args.With(options)};
}

SampleCall Mode::On(const Graph &graph, const IdList &targets, int64_t fanout,
                    const Value &w) const {
  return {op, On(graph, targets, fanout).args.Without("edge_ids").With("w", w)};
}

const std::vector<Mode> &Modes() {
  const char *labor = "sample.labor", *neighbors = "sample.neighbors";
  const Arg fixed = {"fixed_fanout", true}, key2 = {"key2", -5};
  const auto rounds = [](int count) { return Arg{"importance_rounds", count}; };
  static const std::vector<Mode> modes = {
      {"LABOR-0", labor},
      {"LABOR-1", labor, {rounds(1)}},
      {"LABOR-*", labor, {rounds(-1)}},
      {"weighted LABOR-0", labor, {}, Mode::kWeights},
      {"weighted LABOR-2", labor, {rounds(2)}, Mode::kWeights | Mode::kNodeIds},
      {"weighted LABOR-*", labor, {rounds(-1)}, Mode::kWeights},
      {"fixed", labor, {fixed}},
      {"weighted fixed", labor, {fixed, {"layer", 2}}, Mode::kWeights | Mode::kNodeIds},
      {"blended LABOR-0", labor, {key2, {"blend", 0.3}}, Mode::kNodeIds},
      {"blended LABOR-1", labor, {key2, {"blend", 0.9}, rounds(1), {"layer", 1}}},
      {"blended fixed", labor, {key2, {"blend", 0.5}, fixed}},
      {"neighbors", neighbors},
      {"weighted neighbors", neighbors, {{"layer", 1}}, Mode::kWeights},
  };
  return modes;
}

std::vector<Mode> WeightedModes() {
  std::vector<Mode> weighted;
  for (const Mode &mode : Modes()) {
    if (mode.inputs & Mode::kWeights) weighted.push_back(mode);
  }
  return weighted;
}

const Mode &FindMode(const std::string &name) {
  for (const Mode &mode : Modes()) {
    if (mode.name == name) return mode;
  }
  throw std::logic_error("no mode is named " + name);
}

IdList Iota(int64_t count) {
  IdList ids(count);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

IdList EveryRow(const Graph &graph) { return Random(2).Permutation(graph.num_rows()); }

IdList RandomIds(int64_t count, int64_t bound, uint64_t seed) {
  Random random(seed);
  IdList ids(count);
  for (int64_t &id : ids) id = random.Below(bound);
  return ids;
}

Graph FromRows(const std::vector<IdList> &rows, int64_t num_cols) {
  Graph graph{"listed rows", {0}, {}, num_cols};
  for (const IdList &row : rows) {
    graph.indices.insert(graph.indices.end(), row.begin(), row.end());
    graph.indptr.push_back(graph.num_slots());
  }
  return graph;
}

}  // namespace hktest
