#include "tests/abi/samples.h"

#include <algorithm>
#include <map>

#include "hopkit/host.h"
#include "tests/support/attention_case.h"
#include "tests/support/plans.h"
#include "tests/support/sddmm_case.h"
#include "tests/support/spmm_case.h"

namespace hktest {
namespace {

// Square and symmetric, with a hub. The last row is not empty, so ids reach their bounds.
Graph SampleGraph(int64_t num_rows) {
  Graph half = Skewed(num_rows, 8, num_rows);
  half.indices.insert(half.indices.end(), 1500, num_rows / 2);
  half.indptr.back() += 1500;
  return Symmetrized(half);
}

// Each way to keep an edge, and each op both exact and padded.
std::vector<Sample> SamplerSamples(const Graph &graph, DLDataType ids) {
  const int64_t num_rows = graph.num_rows(), num_slots = graph.num_slots();
  Random random(4);
  FloatList weights(num_slots);
  for (double &weight : weights) weight = 0.1 + random.Uniform();
  IdList third;
  for (int64_t row = num_rows - 1; row >= 0; row -= 3) third.push_back(row);

  const Args batch = {
      {"targets", Ids(random.Permutation(num_rows), ids)}, {"fanout", 5}, {"key", 7}};
  const Args csr = graph.Csr(ids, ids).With(batch), coo = graph.Coo(ids, ids).With(batch);
  const Args block = csr.With("targets", Ids(third, ids));
  const Args weighted = {{"key", Ids({11}, kInt64)},
                         {"w", Floats(weights)},
                         {"edge_ids", Ids(random.Permutation(num_slots), ids)}};
  const Args everything = weighted.With({{"importance_rounds", 1},
                                         {"node_ids", Ids(random.Permutation(num_rows), ids)},
                                         {"key2", Ids({12, 13}, kInt32)},
                                         {"blend", Floats({0.25})}});
  const Args padded = {{"capacity", num_slots}};
  const Args padded_block = {{"node_capacity", 2 * num_rows}, {"edge_capacity", num_slots}};
  const Args compact = {{"targets", Ids(third, ids)}, {"ids", Ids(graph.indices, ids)}};

  return {
      {"graph.compact", compact.With("num_ids", num_rows)},
      {"graph.compact", compact.With("capacity", 2 * num_rows), {"targets", "ids"}},
      Sample{"sample.block", block.With("method", "neighbors")}.ReadingPartOf(
          {"indptr", "indices"}),
      Sample{"sample.block", block.With(everything).With(padded_block), {"node_ids"}}.ReadingPartOf(
          {"indptr", "indices", "edge_ids", "node_ids"}),
      {"sample.labor", csr},
      {"sample.labor", csr.With(padded).With("fixed_fanout", true)},
      Sample{"sample.labor", csr.With(everything), {"node_ids"}}.ReadingPartOf({"node_ids"}),
      {"sample.labor_coo", coo.With(padded)},
      Sample{"sample.labor_coo", coo.With(everything), {"node_ids"}}.ReadingPartOf({"node_ids"}),
      Sample{"sample.neighbors", csr.With(padded)}.ReadingPartOf({"indices"}),
      {"sample.neighbors", csr.With(weighted)},
  };
}

// Pairs of vertices, exactly; and a few large clusters among many empty ones, padded.
std::vector<Sample> ContractSamples(const Graph &graph, DLDataType ids) {
  constexpr int64_t kNumClusters = 40000;
  const int64_t num_rows = graph.num_rows(), num_slots = graph.num_slots();
  Random random(5);
  IdList pairs = random.Permutation(num_rows), few = pairs;
  for (int64_t &label : pairs) label /= 2;
  for (int64_t &label : few) label = kNumClusters - 1 - label % 7;
  FloatList weights(num_slots);
  for (double &weight : weights) weight = random.Uniform();
  const Args csr = graph.Csr(ids, ids);
  return {
      {"coarsen.contract", csr.With({{"labels", Ids(pairs, ids)}, {"num_clusters", num_rows / 2}})},
      {"coarsen.contract", csr.With({{"labels", Ids(few, ids)},
                                     {"num_clusters", kNumClusters},
                                     {"w", Floats(weights)},
                                     {"edge_ids", Ids(random.Permutation(num_slots), ids)},
                                     {"capacity", 50}})},
  };
}

// The last is for winning edges, whose result has far more rows than the gradient.
std::vector<Sample> GradientSamples(const Graph &graph, DLDataType ids) {
  const int64_t num_slots = graph.num_slots(), num_rows = num_slots / 3;
  Random random(6);
  const auto reals = [&](const Shape &shape, DLDataType type) {
    FloatList values(Product(shape));
    for (double &value : values) value = random.Uniform();
    return Floats(values, type, shape);
  };
  const Args rows = {{"indptr", Ids(graph.indptr, ids)}};
  const Args mapped = rows.With("edge_ids", Ids(random.Permutation(num_slots), ids));
  const Array heads = reals({num_slots, 2}, kFloat32), halves = reals({num_slots, 3}, kFloat16);
  Array winners = Ids({graph.indices.end() - 3 * num_rows, graph.indices.end()}, ids);
  winners.shape = {num_rows, 3};
  return {
      {"softmax.edges", rows.With("scores", heads)},
      {"softmax.edges", mapped.With("scores", halves)},
      {"softmax.edges.backward", mapped.With({{"y", heads}, {"grad", heads}})},
      {"spmm.csr.backward",
       {{"grad", reals(winners.shape, kFloat32)}, {"arg", winners}, {"num_rows", graph.num_cols}}},
      {"spmm.csr.backward",
       {{"grad", reals({4}, kBfloat16)},
        {"arg", Ids({7, -1, 19999, 7}, ids)},
        {"num_rows", 20000}}},
  };
}

// A sample has one plan at most, since it names one argument that may take the blame.
std::vector<Sample> AttentionSamples(const Graph &graph, DLDataType ids) {
  const auto backward = [](const Args &args) {
    return AttentionBackwardArgs(args, RunOn(kDLCPU, AttentionOp(args), args).results);
  };
  const auto planned = [&](const char *op, const Args &args, const std::string &prefix,
                           const char *effort = "quick") {
    const Args csr = {{"effort", effort},
                      {"indptr", args[prefix + "indptr"]},
                      {"indices", args[prefix + "indices"]},
                      {"num_cols", graph.num_cols}};
    const Array plan = WithVastGain(RunOn(kDLCPU, "spmm.plan", csr)["plan"], csr);
    return Sample{
        op, args.With(prefix + "plan", plan), {"edge_ids", "back_edge_ids"}, prefix + "plan"};
  };
  const Args key = {{"key", Ids({7}, kInt64)}};
  const Args gat = AttentionArgs(graph, {2, 4, {}, kFloat32, 0.25, true, ids, ids}).With(key);
  const Args dot = AttentionArgs(graph, {2, 4, 4, kFloat32, 0.25, true, ids, ids}).With(key);
  const Args plain_gat = AttentionArgs(graph, {3, 2, {}, kFloat16, 0, false, ids, ids});
  const Args plain_dot = AttentionArgs(graph, {1, 3, 2, kFloat32, 0, false, ids, ids});
  return {
      planned("attention.dot", dot, ""),
      planned("attention.dot.backward", backward(dot), ""),
      planned("attention.dot.backward", backward(plain_dot), "back_", "thorough"),
      {"attention.gat", plain_gat},
      planned("attention.gat", gat, "", "thorough"),
      planned("attention.gat.backward", backward(gat), ""),
  };
}

std::vector<Sample> MakeSamples(SampleSet set) {
  const DLDataType ids = set == SampleSet::kWideIds ? kInt64 : kInt32;
  const Graph graph = SampleGraph(set == SampleSet::kLarge ? 16000 : 400);
  const Args csr = PlanArgs(graph, ids, ids);
  const Array plan = RunOn(kDLCPU, "spmm.plan", csr)["plan"];
  const Args thorough = csr.With("effort", "thorough");
  const Array thorough_plan = WithVastGain(RunOn(kDLCPU, "spmm.plan", thorough)["plan"], csr);
  const Array edge_ids = Ids(Random(1).Permutation(graph.num_slots()), ids);
  const Array ones = Floats(FloatList(graph.num_slots(), 1));
  const Args matched = graph.Csr(ids, ids).With("key", 7);
  const int64_t width = set == SampleSet::kLarge ? 16 : 64;  // several CPU tasks either way
  const SpmmCase sum{"mul",    "sum", {width},        {},  Values::kReal,
                     kFloat32, {},    EdgeIds::kNone, ids, ids};
  SpmmCase odd_halves = sum;  // for which a GPU follows a thorough plan even on a sparse graph
  odd_halves.x_features = {37};
  odd_halves.dtype = kFloat16;
  const SpmmCase max{
      "add", "max", {2, 3}, {2, 1}, Values::kExact, kFloat16, {}, EdgeIds::kPermutation, ids, ids};
  const SddmmCase dot{"dot", {width}, {width}, kFloat32, "uv", EdgeIds::kNone, Values::kReal};
  const SddmmCase sub{"sub", {3}, {1}, kFloat16, "eu", EdgeIds::kPermutation};

  std::vector<Sample> samples = {
      Sample{"coarsen.match", matched}.ReadingPartOf({"indices"}),
      {"coarsen.match", matched.With("w", ones)},
      {"coarsen.match", matched.With({{"key", Ids({8}, kInt64)},
                                      {"w", Floats(FloatList(graph.num_slots(), 1), kFloat64)},
                                      {"edge_ids", edge_ids},
                                      {"relabel", true}})},
      {"graph.check", csr},
      {"graph.check", csr.With({{"w", ones}, {"symmetric", true}})},
      {"graph.coo_to_csr", graph.Coo(ids, ids), {"cols"}},
      {"graph.transpose", csr.With("edge_ids", edge_ids), {"edge_ids"}},
      {"runtime.copy", {{"source", Floats({1, 2, 3, 4, 5, 6}, kFloat32, {3, 2})}}},
      {"runtime.cuda_devices", {}},
      {"runtime.fault_word", {}, {}, {}, true},
      {"runtime.info", {}},
      {"sddmm.csr", SddmmArgs(graph, dot, ids, ids)},
      {"sddmm.csr", SddmmArgs(graph, sub, ids, ids).With("plan", plan), {}, "plan"},
      {"spmm.coo", CooArgs(graph, sum)},
      {"spmm.coo", CooArgs(graph, max)},
      {"spmm.csr", CsrArgs(graph, sum)},
      {"spmm.csr", CsrArgs(graph, max)},
      {"spmm.csr", CsrArgs(graph, sum).With("plan", plan), {}, "plan"},
      {"spmm.csr", CsrArgs(graph, odd_halves).With("plan", thorough_plan), {}, "plan"},
      {"spmm.plan", csr},
      {"spmm.plan", thorough},
  };
  // Samplers do more for each edge, and divide their work sooner.
  const Graph sampled = set == SampleSet::kLarge ? SampleGraph(4000) : graph;
  for (const Sample &sample : SamplerSamples(sampled, ids)) samples.push_back(sample);
  for (const Sample &sample : ContractSamples(graph, ids)) samples.push_back(sample);
  for (const Sample &sample : GradientSamples(sampled, ids)) samples.push_back(sample);
  for (const Sample &sample : AttentionSamples(sampled, ids)) samples.push_back(sample);
  return samples;
}

std::vector<Sample> MakeWalkSamples(SampleSet set) {
  const DLDataType ids = set == SampleSet::kWideIds ? kInt64 : kInt32;
  const Graph graph = SampleGraph(set == SampleSet::kLarge ? 16000 : 400);
  const int64_t num_rows = graph.num_rows();
  const Args walks = graph.Csr(ids, ids).With(
      {{"starts", Ids(Random(1).Permutation(num_rows), ids)}, {"key", Ids({7}, kInt64)}});
  const Array ones = Floats(FloatList(graph.num_slots(), 1));
  const Array edge_ids = Ids(Random(2).Permutation(graph.num_slots()), ids);
  const Args there_and_back = walks.With({{"w", ones},
                                          {"edge_ids", edge_ids},
                                          {"back_indptr", walks["indptr"]},
                                          {"back_indices", walks["indices"]},
                                          {"back_w", ones},
                                          {"back_edge_ids", edge_ids}});
  const std::set<std::string> route = {"indptr",      "indices",      "edge_ids",
                                       "back_indptr", "back_indices", "back_edge_ids"};
  const Args sizes = {{"num_walks", 3}, {"num_traversals", 1}, {"k", 2}};
  const Array visits = Ids(FromDegrees("visits", {8 * 2100}, 50).indices, ids);
  const Args select = {{"src", visits}, {"dst", visits}, {"visits_per_node", 21}, {"k", 3}};
  const Args select_long = select.With({{"visits_per_node", 2100}, {"capacity", 30}});

  return {
      Sample{"pinsage.neighbors", walks.With(sizes)}.ReadingPartOf(route),
      Sample{"pinsage.neighbors", there_and_back.With(sizes).With("capacity", 2 * num_rows)}
          .ReadingPartOf(route),
      Sample{"pinsage.select", select, {"src", "dst"}}.ReadingPartOf({"dst"}),
      Sample{"pinsage.select", select_long, {"src", "dst"}}.ReadingPartOf({"dst"}),
      Sample{"walk.random", walks.With({{"length", 3}, {"stop_probability", 0.25}})}.ReadingPartOf(
          route),
      Sample{"walk.random", there_and_back.With("length", 2)}.ReadingPartOf(route),
  };
}

// On CUDA, many parts take a path of their own.
std::vector<Sample> MakePartitionSamples(SampleSet set) {
  const DLDataType type = set == SampleSet::kWideIds ? kInt64 : kInt32;
  const int64_t count = set == SampleSet::kLarge ? 70000 : 5000;
  const Args ids = {{"ids", Ids(Random(1).Permutation(count), type)}};
  const Args by_remainder = ids.With({{"num_parts", 7}, {"num_ids", count}});
  const Args by_ranges = ids.With("ranges", Ids({0, 40, 40, count / 2, count}, type));
  const Array three_ranges = Ids({0, 9, 9 + count, 20 + count}, type);

  return {
      {"partition.permutation", by_remainder},
      {"partition.permutation", by_remainder.With("num_parts", 3000)},
      {"partition.permutation", by_ranges, {"ranges"}},
      {"partition.to_global", by_remainder.With({{"part", 2}, {"num_ids", 7 * count}})},
      {"partition.to_global", ids.With({{"part", 1}, {"ranges", three_ranges}}), {"ranges"}},
      {"partition.to_local", by_remainder},
      {"partition.to_local", by_ranges, {"ranges"}},
  };
}

}  // namespace

Sample Sample::ReadingPartOf(std::set<std::string> tensors) const {
  Sample sample = *this;
  sample.partly_read = std::move(tensors);
  return sample;
}

bool Sample::LeavesOpen(const std::string &result) const {
  const auto is_capacity = [](const Arg &arg) {
    return arg.name.find("capacity") != std::string::npos;
  };
  return FindResult(op(), result)->flags & HK_PARAM_DATA_SIZED &&
         std::none_of(args.begin(), args.end(), is_capacity);
}

bool Sample::LeavesALengthOpen() const {
  const std::vector<hk_param> results = Results(op());
  return std::any_of(results.begin(), results.end(),
                     [this](const hk_param &result) { return LeavesOpen(result.name); });
}

const std::vector<Sample> &Samples(SampleSet set) {
  static std::map<SampleSet, std::vector<Sample>> made;
  if (!made.count(set)) {
    made[set] = MakeSamples(set);
    for (const Sample &sample : MakeWalkSamples(set)) made[set].push_back(sample);
    for (const Sample &sample : MakePartitionSamples(set)) made[set].push_back(sample);
  }
  return made[set];
}

void Contract::ForEachSample(const Check &check, SampleSet set, uint32_t op_flags) {
  op_flags |= device() == kDLCPU ? HK_OP_CPU : HK_OP_CUDA;
  int num_checked = 0;
  for (const Sample &sample : Samples(set)) {
    if ((sample.op().flags & op_flags) != op_flags) continue;
    SCOPED_TRACE(sample.name + " " + Describe(sample.args));
    const Outcome plain = Prepare(sample).Run();
    ASSERT_TRUE(Succeeded(plain));
    check(sample, plain);
    num_checked++;
  }
  EXPECT_GT(num_checked, 0) << "no op has the flags " << op_flags;
}

Args IdTensors(const Sample &sample) {
  Args ids;
  for (const auto &[name, value] : sample.args.Tensors()) {
    const bool is_key = FindParam(sample.op(), name)->flags & HK_PARAM_BITS;
    if (value.array.holds_ids() && !is_key) ids.Set(name, value);
  }
  return ids;
}

Array Corrupted(const Sample &sample, const std::string &name) {
  const Array &ids = sample.args[name];
  return sample.partly_read.count(name) ? Ids(IdList(ids.size(), -2), ids.dtype)
                                        : ids.WithId(1, -2);
}

Args Mistake(const Sample &sample) {
  const Args ids = IdTensors(sample);
  if (ids.size() == 0) return {{"colour", 1}};
  const Arg &last = *std::prev(ids.end());
  return {{last.name, Corrupted(sample, last.name)}};
}

}  // namespace hktest
