// coarsen.match.
#include "tests/reference/match.h"

#include <cmath>
#include <functional>

#include "tests/ops/random_cases.h"
#include "tests/support/fixture.h"
#include "tests/support/graphs.h"

namespace hktest {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;
using Weigh = std::function<double(int64_t low, int64_t high)>;

struct Edge {
  int64_t row, source;
  double weight = 1;
};

Args Directed(int64_t num_rows, const std::vector<Edge> &edges, DLDataType type = kFloat32) {
  IdList indptr(num_rows + 2), indices(edges.size());
  FloatList w(edges.size());
  for (const Edge &edge : edges) indptr[edge.row + 2]++;
  for (int64_t row = 0; row < num_rows; row++) indptr[row + 2] += indptr[row + 1];
  for (const Edge &edge : edges) {
    const int64_t slot = indptr[edge.row + 1]++;
    indices[slot] = edge.source;
    w[slot] = edge.weight;
  }
  indptr.pop_back();
  return {{"indptr", Ids(indptr)}, {"indices", Ids(indices)}, {"key", 7}, {"w", Floats(w, type)}};
}

Args Undirected(int64_t num_rows, std::vector<Edge> edges, DLDataType type = kFloat32) {
  for (const Edge &edge : std::vector(edges)) edges.push_back({edge.source, edge.row, edge.weight});
  return Directed(num_rows, edges, type);
}

std::vector<Edge> RisingPath(int64_t num_edges) {
  std::vector<Edge> edges(num_edges);
  for (int64_t v = 0; v < num_edges; v++) edges[v] = {v, v + 1, static_cast<double>(v)};
  return edges;
}

Args Weighted(const Graph &graph, const Weigh &weigh, DLDataType type = kFloat32) {
  const IdList rows = graph.Rows();
  FloatList w(graph.num_slots(), NAN);
  for (int64_t slot = 0; slot < graph.indptr.back(); slot++) {
    const auto [low, high] = std::minmax(rows[slot], graph.indices[slot]);
    w[slot] = weigh(low, high);
  }
  return graph.Csr().With({{"key", 7}, {"w", Floats(w, type)}});
}

double Uniform(int64_t low, int64_t high) { return Random(low << 32 | high).Uniform() - 0.5; }
double Few(int64_t low, int64_t high) { return std::round(3 * Uniform(low, high)); }
double Equal(int64_t, int64_t) { return 1; }
double OfEnds(int64_t low, int64_t high) { return Uniform(0, low) + Uniform(0, high); }
// Doubles that round to a handful of floats.
double Close(int64_t low, int64_t high) { return 1 + 0x1p-22 * Uniform(low, high); }

// Row lengths either side of each at which the kernels change their ways.
const std::vector<Graph> &OneWayGraphs() {
  static const IdList lengths = {7,   8,   9,   15,  16,   17,   63,   64,   65,   127,
                                 128, 129, 256, 257, 1024, 1025, 8192, 8193, 16385};
  static const std::vector<Graph> graphs = {
      FromDegrees("no rows", {}, 0),
      FromDegrees("no edges", IdList(5000, 0), 5000),
      FromDegrees("a loop", {1}, 1),
      FromDegrees("every degree 1", IdList(5000, 1), 5000),
      FromDegrees("dense", IdList(70, 150), 70),
      FromDegrees("every length", Join({IdList(9000, 0), lengths}), 9000 + 19),
      Skewed(3000, 3, 3000, 2),
      Skewed(400, 50, 400, 3),
  };
  return graphs;
}

const Graph &TypicalGraph() {
  static const Graph graph = Symmetrized(Skewed(1500, 6, 1500));
  return graph;
}

class Match : public OnDevice {
 protected:
  static Outcome Run(const Args &args) { return OnDevice::Run("coarsen.match", args); }
  static IdList Labels(const Args &args) { return Run(args)["labels"].ids(); }

  // The CPU gives the same with one thread, with several, and with its tasks in reverse.
  static AssertionResult Repeats(const Args &args, const Outcome &outcome) {
    for (int num_threads : {1, 2, 7}) {
      Host host;
      host.raw()->num_threads = num_threads;
      if (num_threads == 2) host.LendThreads(Host::kInReverse);
      Call call(FindOp("coarsen.match"), args, kDLCPU);
      call.raw().host = host.raw();
      AssertionResult same = SameBits(call.Run(), outcome);
      if (!same || device() != kDLCPU) return same << " (the CPU, " << num_threads << " threads)";
    }
    return testing::AssertionSuccess();
  }

  static AssertionResult IsGreedy(const Args &args) {
    return Gave(Run(args), reference::GreedyMatching(args));
  }

  static AssertionResult IsMaximal(const Args &args) {
    const Outcome outcome = Run(args);
    const std::string flaw = reference::FlawInMatching(args, outcome["labels"].ids());
    return flaw.empty() ? Repeats(args, outcome) : AssertionFailure() << flaw;
  }

  static void CheckInEveryWay(int64_t num_rows, const std::vector<Edge> &edges) {
    for (DLDataType type : {kFloat32, kFloat64}) {
      EXPECT_TRUE(IsGreedy(Undirected(num_rows, edges, type))) << Name(type);
    }
    const Args unweighted = Undirected(num_rows, edges).Without("w");
    EXPECT_TRUE(Gave(Run(unweighted), reference::MaximalMatching(unweighted)));
  }
};

TEST_P(Match, TakesTheHeaviestEdgeFirstAndNamesAPairAfterItsLowerVertex) {
  const Args args = Undirected(6, {{0, 1, 2}, {1, 4, 3}, {4, 3, 2}, {3, 2, 1}});
  EXPECT_TRUE(Gave(Run(args), {{"labels", Ids({0, 1, 2, 2, 1, 5})}, {"num_clusters", Ids({4})}}));
  EXPECT_TRUE(Gave(Run(args.With("relabel", true)),
                   {{"labels", Ids({0, 1, 2, 2, 1, 3})}, {"num_clusters", Ids({4})}}));
}

TEST_P(Match, LeavesEveryVertexSingleWithoutEdges) {
  for (const Args &args : {Directed(3, {}), Directed(3, {}).Without("w")}) {
    EXPECT_TRUE(Gave(Run(args), {{"labels", Ids({0, 1, 2})}, {"num_clusters", Ids({3})}}));
  }
}

TEST_P(Match, TakesNegativeZeroAndInfiniteWeightsAsOrdinary) {
  for (DLDataType type : kFloatTypes) {
    const auto path = [&](double a, double b, double c) {
      return Labels(Undirected(4, {{0, 1, a}, {1, 2, b}, {2, 3, c}}, type));
    };
    EXPECT_EQ(path(-5, -1, -5), (IdList{0, 1, 1, 3}));
    EXPECT_EQ(path(0, -1, -INFINITY), (IdList{0, 0, 2, 2}));
    EXPECT_EQ(path(60000, INFINITY, 60000), (IdList{0, 1, 1, 3}));
  }
}

TEST_P(Match, TiesTheTwoZeros) {
  const auto zero = [](int64_t low, int64_t high) { return Uniform(low, high) * 0.0; };
  for (DLDataType type : {kFloat32, kFloat64}) {
    EXPECT_EQ(Labels(Weighted(TypicalGraph(), zero, type)),
              Labels(Weighted(TypicalGraph(), Equal)));
  }
}

TEST_P(Match, IgnoresSelfLoopsAndCountsTheHeaviestOfParallelEdges) {
  const Args args = Undirected(4, {{0, 0, 9}, {1, 1, 9}, {1, 2, 1}, {2, 3, 2}, {1, 2, 3}});
  EXPECT_EQ(Labels(args), (IdList{0, 1, 1, 3}));
}

TEST_P(Match, IsTheSequentialGreedyMatching) {
  for (const Graph &half : OneWayGraphs()) {
    const Graph graph = Symmetrized(half);
    for (const Weigh weigh : {Uniform, Few, Equal, OfEnds}) {
      EXPECT_TRUE(IsGreedy(Weighted(graph, weigh))) << graph.name;
    }
    EXPECT_TRUE(IsGreedy(Weighted(Padded(graph, 300), Few).With("relabel", true))) << graph.name;
  }
}

TEST_P(Match, TellsApartDoublesThatRoundToOneFloat) {
  for (const Graph &half : OneWayGraphs()) {
    for (const Weigh weigh : {Close, Few}) {
      EXPECT_TRUE(IsGreedy(Weighted(Symmetrized(half), weigh, kFloat64))) << half.name;
    }
  }
  for (double scale : {1e-300, 1e-42, 1e300}) {
    const auto scaled = [&](int64_t low, int64_t high) { return scale * Uniform(low, high); };
    EXPECT_TRUE(IsGreedy(Weighted(TypicalGraph(), scaled, kFloat64))) << scale;
  }
}

TEST_P(Match, TakesEveryTypeOfIdAndWeight) {
  for (DLDataType offsets : kIdTypes) {
    for (DLDataType ids : kIdTypes) {
      const Args csr = TypicalGraph().Csr(offsets, ids).With({{"key", -3}, {"relabel", true}});
      EXPECT_TRUE(Gave(Run(csr), reference::MaximalMatching(csr)));
      for (DLDataType type : kFloatTypes) {
        EXPECT_TRUE(IsGreedy(Weighted(TypicalGraph(), Uniform, type).With(csr))) << Name(type);
      }
    }
  }
}

TEST_P(Match, ReadsWeightsByEdgeIdAndByStride) {
  const IdList edge_ids = Random(1).Permutation(TypicalGraph().num_slots());
  for (DLDataType type : kFloatTypes) {
    const Args args = Weighted(TypicalGraph(), Uniform, type);
    const FloatList by_slot = args["w"].floats();
    FloatList by_edge(by_slot.size() + 5, NAN);
    for (size_t slot = 0; slot < by_slot.size(); slot++) by_edge[edge_ids[slot]] = by_slot[slot];
    const Args mapped = {{"w", Floats(by_edge, type)}, {"edge_ids", Ids(edge_ids)}};
    EXPECT_TRUE(SameBits(Run(args.With(mapped)), Run(args))) << Name(type);
    EXPECT_TRUE(SameBits(Run(args.With("w", {args["w"], {.row_stride = 3}})), Run(args)));
  }
}

TEST_P(Match, WithoutWeightsFollowsTheRoundsOfPicks) {
  for (const Graph &half : OneWayGraphs()) {
    for (const Graph &graph : {half, Padded(Symmetrized(half), 300)}) {
      const Args args = graph.Csr().With("key", 11);
      EXPECT_TRUE(Gave(Run(args), reference::MaximalMatching(args))) << graph.name;
      EXPECT_TRUE(IsMaximal(args)) << graph.name;
    }
  }
}

TEST_P(Match, BreaksTiesFairlyByTheKey) {
  const Args path = Undirected(3, {{0, 1}, {1, 2}});
  for (const Args &args : {path, path.Without("w")}) {
    int num_left = 0;
    for (int key = 0; key < 1000; key++) num_left += Labels(args.With("key", key))[1] == 0;
    EXPECT_NEAR(num_left, 500, 70);
  }
}

TEST_P(Match, IsMaximalOnOneWayEdgesAndUnequalWeights) {
  EXPECT_TRUE(IsMaximal(Directed(3, {{0, 1}, {1, 2}, {2, 0}})));
  EXPECT_EQ(Labels(Directed(3, {{2, 0}})), (IdList{0, 1, 0}));
  EXPECT_EQ(Labels(Directed(3, {{0, 2}})), (IdList{0, 1, 0}));
  for (const Graph &graph : OneWayGraphs()) {
    EXPECT_TRUE(IsMaximal(Weighted(graph, Uniform))) << graph.name;
    EXPECT_TRUE(IsMaximal(Weighted(graph, Close, kFloat64))) << graph.name;
  }
  Random random(1);
  EXPECT_TRUE(IsMaximal(Weighted(TypicalGraph(), [&](auto, auto) { return random.Uniform(); })));
  std::vector<Edge> cycle = RisingPath(20000);
  cycle.back().source = 0;
  EXPECT_TRUE(IsMaximal(Directed(20000, cycle)));
}

TEST_P(Match, EndsOnCliques) {
  for (const Weigh weigh : {Equal, OfEnds}) {
    std::vector<Edge> edges;
    for (int64_t u = 0; u < 201; u++) {
      for (int64_t v = 0; v < u; v++) edges.push_back({u, v, weigh(v, u)});
    }
    CheckInEveryWay(201, edges);
  }
}

// Large enough that both devices drop the bidding, and begin again in turns.
TEST_P(Match, IsGreedyWhereWeightsFollowFromTheirEnds) {
  constexpr int64_t kCrowd = 500;
  IdList degrees(kCrowd, 250);
  degrees[7] = 9000;
  const Graph graph = Symmetrized(FromDegrees("crowd", degrees, kCrowd));
  const Args args = Weighted(graph, OfEnds);
  EXPECT_TRUE(IsGreedy(args));
  EXPECT_TRUE(IsGreedy(Weighted(graph, OfEnds, kFloat64)));
  EXPECT_TRUE(IsGreedy(Weighted(Symmetrized(FromDegrees("hubs", IdList(40, 4500), 40)), OfEnds)));
  EXPECT_TRUE(IsMaximal(args.With("w", args["w"].WithFloat(0, 9))));
  const int64_t last = graph.num_slots() - 1;
  EXPECT_TRUE(Refused(Run(args.With("w", args["w"].WithFloat(last, NAN))), HK_ERR_ARGUMENT, "NaN"));
  EXPECT_TRUE(Refused(Run(args.With("indices", args["indices"].WithId(last, kCrowd))), HK_ERR_INDEX,
                      "indices"));
}

// No order by the lightest edge helps here, so the CPU drops its turns too, and climbs.
TEST_P(Match, IsGreedyWhereWeightsAreDistances) {
  const auto distance = [](auto u, auto v) { return std::abs(Uniform(0, u) - Uniform(0, v)); };
  const auto date = [&](auto u, auto v) { return 1.7e12 + distance(u, v); };
  IdList degrees(400, 250);
  degrees[7] = 3000;
  const Graph graph = Symmetrized(FromDegrees("crowd", degrees, 400));
  const Args args = Weighted(graph, distance);
  EXPECT_TRUE(IsGreedy(args));
  EXPECT_TRUE(IsGreedy(Weighted(graph, date, kFloat64)));
  EXPECT_TRUE(IsMaximal(args.With("w", args["w"].WithFloat(0, 9))));
}

TEST_P(Match, EndsOnAPathOfRisingWeights) { CheckInEveryWay(20001, RisingPath(20000)); }

// The hubs want the same leaves, in the order in which the leaves' own partners come for them.
TEST_P(Match, EndsOnHubsThatAreDisplacedAgainAndAgain) {
  constexpr int64_t kHubs = 4, kLeaves = 17000;
  std::vector<Edge> edges;
  for (int64_t i = 0; i < kLeaves; i++) {
    for (int64_t hub = 0; hub < kHubs; hub++) {
      if (i % (1 + hub * hub) == 0) edges.push_back({hub, kHubs + i, -8.0 * i - hub});
    }
    if (i < kLeaves - 20) edges.push_back({kHubs + i, kHubs + kLeaves + i, -8.0 * i + 1});
  }
  CheckInEveryWay(kHubs + 2 * kLeaves, edges);
}

TEST_P(Match, HugeGraphGivesTheSameAtEveryThreadCount) {
  const Graph graph = Symmetrized(Skewed(300000, 4, 300000));
  for (const Args &args : {Weighted(graph, Few), Weighted(graph, Close, kFloat64)}) {
    const Outcome outcome = Run(args.With("relabel", true));
    EXPECT_TRUE(Gave(outcome, reference::GreedyMatching(args.With("relabel", true))));
    EXPECT_TRUE(Repeats(args.With("relabel", true), outcome));
  }
  EXPECT_TRUE(IsMaximal(graph.Csr().With("key", 1)));
}

TEST_P(Match, NamesANanWeightWhereverItIs) {
  const Graph graph = Symmetrized(OneWayGraphs()[5]);
  for (DLDataType type : kFloatTypes) {
    const Args args = Weighted(graph, Uniform, type);
    for (int64_t slot : {int64_t{0}, graph.indptr[9010] + 1, graph.num_slots() - 1}) {
      const Outcome outcome = Run(args.With("w", args["w"].WithFloat(slot, NAN)));
      EXPECT_TRUE(Refused(outcome, HK_ERR_ARGUMENT, "w[" + std::to_string(slot) + "]"));
      EXPECT_TRUE(Refused(outcome, HK_ERR_ARGUMENT, "must not be NaN"));
    }
  }
  EXPECT_TRUE(Refused(Run(Directed(1, {{0, 0, NAN}})), HK_ERR_ARGUMENT, "must not be NaN"));
}

TEST_P(Match, RefusesAGraphThatIsNotSquareAndWeightsThatDoNotFit) {
  const Args args = Directed(2, {{0, 1}, {1, 2}});
  EXPECT_TRUE(Refused(Run(args), HK_ERR_INDEX, "indices[1] is 2"));
  EXPECT_TRUE(Refused(Run(args.Without("w")), HK_ERR_INDEX, "square"));
  EXPECT_TRUE(Refused(Run(args.With("w", Floats({1}))), HK_ERR_ARGUMENT, "one per edge"));
  const Array wide = Floats({1, 2, 3, 4}, kFloat32, {2, 2});
  EXPECT_TRUE(Refused(Run(args.With("w", wide)), HK_ERR_ARGUMENT, "one value per edge"));
  EXPECT_TRUE(Refused(Run(Directed(0, {}).With("indptr", Ids({1}))), HK_ERR_INDEX, "start at 0"));
}

TEST_P(Match, TakesScratchByTheVertexAndNotByTheEdge) {
  for (const Graph &graph : {Skewed(30000, 3, 30000), FromDegrees("dense", IdList(50, 9000), 50)}) {
    const Args args = Weighted(graph, Uniform, kFloat64);
    for (const Args &variant : {args, args.Without("w")}) {
      Host host;
      Call call(FindOp("coarsen.match"), variant, device());
      call.raw().host = host.raw();
      ASSERT_TRUE(Succeeded(call.Run()));
      EXPECT_LT(host.peak_scratch_bytes(), 24u * graph.num_rows() + 50000) << graph.name;
    }
  }
}

TEST_P(Match, RandomCombinations) {
  ForRandomGraphs(60, [](const Graph &graph, Random &random) {
    const IdList rows = graph.Rows();
    const int64_t num_weights = AnySize(random, 100);
    std::vector<Edge> edges(graph.indptr.back());
    for (size_t i = 0; i < edges.size(); i++) {
      edges[i] = {rows[i], graph.indices[i], static_cast<double>(random.Below(num_weights))};
    }
    CheckInEveryWay(graph.num_rows(), edges);
  });
}

HK_TEST_ON_EACH_DEVICE(Match);

}  // namespace
}  // namespace hktest
