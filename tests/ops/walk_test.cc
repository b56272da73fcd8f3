// walk.random, and pinsage.neighbors, which takes the same walks.
#include "tests/reference/walk.h"

#include <cmath>
#include <map>

#include "tests/ops/random_cases.h"
#include "tests/support/fixture.h"
#include "tests/support/graphs.h"

namespace hktest {
namespace {

// Random rows, and -1 now and then.
Array Starts(int64_t count, int64_t num_rows, DLDataType type = kInt32) {
  Random random(count);
  IdList starts(count);
  for (int64_t &start : starts) start = num_rows && random.Below(16) ? random.Below(num_rows) : -1;
  return Ids(starts, type);
}

// A quarter of them are 0.
Array Weights(int64_t count, DLDataType type = kFloat32) {
  Random random(count);
  FloatList weights(count);
  for (double &weight : weights) weight = random.Below(4) ? std::exp(6 * random.Uniform() - 3) : 0;
  return Floats(weights, type);
}

Args Weighted(const Args &graph, const std::string &prefix = "") {
  const int64_t num_slots = graph[prefix + "indices"].size();
  const Array edge_ids = Ids(Random(2).Permutation(num_slots), graph[prefix + "indptr"].dtype);
  return graph.With({{prefix + "w", Weights(num_slots)}, {prefix + "edge_ids", edge_ids}});
}

constexpr int64_t kNumItems = 400;

Args Square(DLDataType offset_type = kInt32, DLDataType id_type = kInt32) {
  return Skewed(kNumItems, 9, kNumItems).Csr(offset_type, id_type);
}

// From items to users, and back by unrelated edges.
Args Bipartite(DLDataType id_type = kInt32) {
  const Args back = Skewed(150, 20, kNumItems, 5).Csr(kInt64, id_type);
  return Skewed(kNumItems, 6, 150)
      .Csr(kInt32, id_type)
      .With({{"back_indptr", back["indptr"]}, {"back_indices", back["indices"]}});
}

std::vector<Args> Routes() {
  return {Square(),
          Weighted(Square(kInt64, kInt64)),
          Bipartite(kInt64),
          Weighted(Bipartite()),
          Weighted(Bipartite(), "back_"),
          Weighted(Weighted(Bipartite()), "back_")};
}

// Row 0 leads to 1, 2, ..., which are dead ends. The more rows, the more steps it takes for an op
// to sum all the weights beforehand.
Args Fan(int64_t degree, int64_t num_rows = 1) {
  IdList indptr(num_rows + 1, degree), indices;
  indptr[0] = 0;
  while (static_cast<int64_t>(indices.size()) < degree) indices.push_back(indices.size() + 1);
  return {{"indptr", Ids(indptr)}, {"indices", Ids(indices)}, {"num_cols", degree + 1}};
}

class Walk : public OnDevice {
 protected:
  static Outcome Take(const Args &args) { return Run("walk.random", args); }
  static testing::AssertionResult IsRight(const Args &args) {
    return Gave(Take(args), reference::WalkRandom(args)) << "\n  in " << Describe(args);
  }
  static Args Walks(const Args &graph, int64_t count, int64_t length, double stop = 0) {
    return graph.With({{"starts", Starts(count, graph["indptr"].size() - 1)},
                       {"length", length},
                       {"key", count - 77},
                       {"stop_probability", stop}});
  }

  // How often each vertex ends the walks from row 0.
  static constexpr int64_t kTrials = 20000;
  static std::map<int64_t, int64_t> CountEnds(const Args &args, int64_t length = 1) {
    const Args walks = {{"starts", Ids(IdList(kTrials, 0))}, {"length", length}, {"key", 9}};
    const IdList traces = Take(args.With(walks))["traces"].ids();
    std::map<int64_t, int64_t> ends;
    for (int64_t i = 1; i <= kTrials; i++) ends[traces[i * (length + 1) - 1]]++;
    return ends;
  }
  static void ExpectShare(int64_t count, double share) {
    EXPECT_NEAR(count, kTrials * share, 4.5 * std::sqrt(kTrials * share * (1 - share)));
  }
};

// PITFALLS 7.
TEST_P(Walk, InventsNoEdgeAtADeadEnd) {
  const Args args = {{"indptr", Ids({0, 0, 1, 2, 2})},
                     {"indices", Ids({2, 1})},
                     {"starts", Ids({0, 1, 3, -1})},
                     {"length", 2},
                     {"key", 1}};
  const IdList traces = {0, -1, -1, 1, 2, 1, 3, -1, -1, -1, -1, -1};
  EXPECT_EQ(Take(args)["traces"].ids(), traces);
  EXPECT_EQ(Take(args.With("w", Floats({1, 2})))["traces"].ids(), traces);
}

TEST_P(Walk, AlternatesBetweenTheGraphsAndStopsOnlyBetweenTraversals) {
  const Args args = {{"indptr", Ids({0, 1, 2})},
                     {"indices", Ids({2, 0})},
                     {"back_indptr", Ids({0, 1, 1, 2})},
                     {"back_indices", Ids({0, 1})},
                     {"starts", Ids({0})},
                     {"length", 5},
                     {"key", 1}};
  EXPECT_EQ(Take(args)["traces"].ids(), (IdList{0, 2, 1, 0, 0, 2}));
  EXPECT_EQ(Take(args.With("stop_probability", 1.0))["traces"].ids(),
            (IdList{0, 2, 1, -1, -1, -1}));
}

TEST_P(Walk, EveryGraphShapeWithAndWithoutWeights) {
  for (const Graph &graph : GraphShapes()) {
    const Args args = Walks(graph.Csr().With("num_cols", graph.num_cols), 70, 3);
    EXPECT_TRUE(IsRight(args)) << graph.name;
    EXPECT_TRUE(IsRight(args.With("w", Weights(graph.num_slots())))) << graph.name;
  }
}

TEST_P(Walk, EveryRouteForFewStepsAndMany) {
  for (const Args &route : Routes()) {
    EXPECT_TRUE(IsRight(Walks(route, 7, 5)));
    EXPECT_TRUE(IsRight(Walks(route, 300, 7, 0.2)));
  }
}

TEST_P(Walk, EveryMixOfTypes) {
  for (DLDataType offset_type : kIdTypes) {
    for (DLDataType id_type : kIdTypes) {
      const Args args = Walks(Weighted(Square(offset_type, id_type)), 50, 4);
      EXPECT_TRUE(IsRight(args.With("starts", Starts(50, kNumItems, offset_type))));
    }
  }
  for (DLDataType type : kFloatTypes) {
    const Args graph = Square().With("w", Weights(Square()["indices"].size(), type));
    for (int64_t count : {20, 200}) EXPECT_TRUE(IsRight(Walks(graph, count, 4)));
  }
}

TEST_P(Walk, BatchesAroundAWarpAPartyAndATask) {
  for (int64_t count : {0, 1, 31, 32, 33, 63, 64, 65, 127, 128, 129, 1023, 1024, 1025}) {
    for (int64_t length : {0, 3}) EXPECT_TRUE(IsRight(Walks(Square(), count, length, 0.1)));
  }
  EXPECT_TRUE(IsRight(Walks(Symmetrized(Skewed(50, 4, 50)).Csr(), 65, 300)));
}

TEST_P(Walk, WeightedRowsAroundAWarp) {
  for (int64_t degree : {1, 2, 31, 32, 33, 63, 64, 65, 1000}) {
    for (int64_t num_rows : {399, 400}) {  // 100 steps sum the weights of the first
      const Args walks = {{"starts", Ids(IdList(100, 0))}, {"length", 1}, {"key", degree}};
      EXPECT_TRUE(IsRight(Fan(degree, num_rows).With("w", Weights(degree)).With(walks)));
    }
  }
}

TEST_P(Walk, ScansTheRowsOfMoreWalksThanAGpuHasWarps) {
  EXPECT_TRUE(IsRight(Walks(Weighted(Skewed(80000, 2, 80000).Csr()), 9999, 2)));
}

TEST_P(Walk, ChoosesUniformly) {
  const auto ends = CountEnds(Fan(7));
  ASSERT_EQ(ends.size(), 7u);
  for (const auto &[vertex, count] : ends) ExpectShare(count, 1.0 / 7);
}

TEST_P(Walk, ChoosesInProportionToWeightsOfAnySize) {
  const std::pair<DLDataType, double> scales[] = {
      {kFloat32, 1}, {kFloat32, 1e-30}, {kFloat32, 1e30}, {kFloat64, 5e-324}, {kFloat64, 3e307}};
  for (const auto &[type, scale] : scales) {
    for (int64_t num_rows : {int64_t{1}, 4 * kTrials}) {
      const Array w = Floats({0, scale, 5 * scale, 0, 2 * scale, 0}, type);
      auto ends = CountEnds(Fan(6, num_rows).With("w", w));
      ExpectShare(ends[2], 1.0 / 8);
      ExpectShare(ends[3], 5.0 / 8);
      ExpectShare(ends[5], 2.0 / 8);
      EXPECT_EQ(ends.size(), 3u);
    }
  }
}

TEST_P(Walk, EndsAtARowOfZeroWeights) {
  for (int64_t num_rows : {int64_t{1}, 4 * kTrials}) {
    EXPECT_EQ(CountEnds(Fan(3, num_rows).With("w", Floats({0, -0.0, 0})))[-1], kTrials);
  }
}

TEST_P(Walk, StopsAtTheGivenRateAfterTheFirstStep) {
  const Args loop = {{"indptr", Ids({0, 1})}, {"indices", Ids({0})}, {"stop_probability", 0.3}};
  for (int length : {1, 2, 4}) ExpectShare(CountEnds(loop, length)[0], std::pow(0.7, length - 1));
}

TEST_P(Walk, TakesLittleScratchForASmallWeightedBatch) {
  Host host;
  Call call(FindOp("walk.random"), Walks(Weighted(Skewed(5000, 20, 5000).Csr()), 50, 4), device());
  call.raw().host = host.raw();
  EXPECT_TRUE(Succeeded(call.Run()));
  EXPECT_LT(host.peak_scratch_bytes(), 8 * 5000u + 1024);  // memos, but no sums
}

// Every walk keeps returning to long rows, of which there are more than places for their memos.
TEST_P(Walk, StepsOnFromHubsAlikeWithAndWithoutAMemo) {
  const IdList hubs = Join({{511, 512, 513, 16255, 16257, 40000}, IdList(34, 700)});
  const Graph graph = FromDegrees("hubs", Join({hubs, IdList(7000, 1)}), 40);
  const Args weighted = Weighted(graph.Csr());
  EXPECT_TRUE(IsRight(Walks(weighted, 200, 6)));
  FloatList sparse(graph.num_slots());  // whole pieces and rows have no tickets
  for (size_t slot = 0; slot < sparse.size(); slot += 997) sparse[slot] = 1;
  EXPECT_TRUE(IsRight(Walks(graph.Csr().With("w", Floats(sparse)), 200, 6)));
}

TEST_P(Walk, NamesTheBadDataThatItMeetsAndNoOther) {
  // Rows 0 and 1 lead to each other, and nothing leads to the others.
  IdList indptr = {0, 2, 3, 4};
  indptr.resize(41, 5);
  const Args good = {{"indptr", Ids(indptr)},
                     {"indices", Ids({1, 1, 0, 0, 0})},
                     {"w", Floats({1, 2, 3, 4, 5})},
                     {"edge_ids", Ids({4, 3, 2, 1, 0})},
                     {"length", 2},
                     {"key", 1}};
  for (int64_t count : {1, 100}) {  // scanning rows, and searching sums
    const Args args = good.With("starts", Ids(IdList(count, 0)));
    const auto with_id = [&](const char *name, int64_t index, int64_t id) {
      return Take(args.With(name, args[name].WithId(index, id)));
    };
    for (double bad : {-1.0, double{NAN}, double{INFINITY}}) {
      EXPECT_TRUE(Refused(Take(args.With("w", args["w"].WithFloat(3, bad))), HK_ERR_ARGUMENT, "w"));
      EXPECT_TRUE(SameBits(Take(args.With("w", args["w"].WithFloat(0, bad))), Take(args)));
    }
    EXPECT_TRUE(Refused(with_id("starts", 0, 40), HK_ERR_INDEX, "starts"));
    EXPECT_TRUE(Refused(with_id("starts", 0, -2), HK_ERR_INDEX, "starts"));
    EXPECT_TRUE(Refused(with_id("indices", 2, 40), HK_ERR_INDEX, "indices"));
    EXPECT_TRUE(Refused(with_id("indices", 2, -1), HK_ERR_INDEX, "indices"));
    EXPECT_TRUE(Refused(with_id("edge_ids", 2, 5), HK_ERR_INDEX, "edge_ids"));
    EXPECT_TRUE(Refused(with_id("indptr", 2, 1), HK_ERR_INDEX, "indptr"));
    EXPECT_TRUE(Refused(with_id("indptr", 2, 6), HK_ERR_INDEX, "indptr"));
    EXPECT_TRUE(SameBits(with_id("indptr", 9, 1), Take(args))) << "row 9 overlaps rows 0 and 1";
    EXPECT_TRUE(SameBits(with_id("edge_ids", 4, 5), Take(args)));
  }
}

TEST_P(Walk, BoundsEachGraphsIdsByTheOthersRows) {
  const Args args = {{"indptr", Ids({0, 1})},
                     {"indices", Ids({1})},
                     {"back_indptr", Ids({0, 0, 1})},
                     {"back_indices", Ids({0})},
                     {"starts", Ids({0})},
                     {"length", 2},
                     {"key", 1}};
  EXPECT_TRUE(IsRight(args.With("num_cols", 2)));
  EXPECT_TRUE(Refused(Take(args.With("indices", Ids({2}))), HK_ERR_INDEX, "indices"));
  EXPECT_TRUE(Refused(Take(args.With("back_indices", Ids({1}))), HK_ERR_INDEX,
                      "back_indices[0] is 1 (row 1)"));
  const Args longer = args.With("indices", Ids({1, 0, 0}));
  EXPECT_TRUE(
      Refused(Take(longer.With("back_indptr", Ids({0, 0, 2}))), HK_ERR_INDEX,
              "back_indptr[2] is 2 (row 1); offsets must not pass the number of slots (1)"));
  EXPECT_TRUE(
      Refused(Take(args.With("back_w", Floats({-1}))), HK_ERR_ARGUMENT, "back_w[0] is -1 (row 1)"));
}

TEST_P(Walk, RefusesBadArguments) {
  const Args args = Walks(Bipartite(), 3, 2);
  const Args mistakes = {{"length", -1},
                         {"num_cols", 151},
                         {"w", Floats({1})},
                         {"back_w", Floats({1})},
                         {"back_indices", Ids(args["back_indices"].ids(), kInt64)}};
  for (const auto &[name, value] : mistakes) {
    EXPECT_TRUE(Refused(Take(args.With(name, value)), HK_ERR_ARGUMENT, name));
  }
  for (double stop : {-0.1, 1.1, double{NAN}}) {
    EXPECT_TRUE(Refused(Take(Walks(Square(), 3, 2, stop)), HK_ERR_ARGUMENT, "stop_probability"));
  }
  for (const char *name : {"back_indptr", "back_indices"}) {
    EXPECT_TRUE(Refused(Take(args.Without(name)), HK_ERR_ARGUMENT, name));
  }
  for (const auto &[name, value] : Args{{"back_w", Floats({1})}, {"back_edge_ids", Ids({0})}}) {
    EXPECT_TRUE(Refused(Take(Walks(Square(), 3, 2).With(name, value)), HK_ERR_ARGUMENT, name));
  }
}

HK_TEST_ON_EACH_DEVICE(Walk);

class PinsageNeighbors : public OnDevice {
 protected:
  static Outcome Find(const Args &args) { return Run("pinsage.neighbors", args); }
  static testing::AssertionResult IsRight(const Args &args) {
    return Gave(Find(args), reference::PinsageNeighbors(args)) << "\n  in " << Describe(args);
  }
  static Args Query(const Args &route, int64_t count, int64_t num_walks, int64_t num_traversals) {
    return route.With({{"starts", Starts(count, kNumItems, kInt64)},
                       {"key", 5},
                       {"num_walks", num_walks},
                       {"num_traversals", num_traversals},
                       {"stop_probability", 0.3},
                       {"k", 5}});
  }
};

TEST_P(PinsageNeighbors, IsSelectionOverWalksFromTheRepeatedStarts) {
  const Args args = Query(Bipartite(), 90, 25, 3);
  const Array traces = Run("walk.random", reference::WalksOfNeighbors(args))["traces"];
  const Outcome selected = Run("pinsage.select", reference::SelectionOfNeighbors(args, traces));
  EXPECT_GT(selected["out_src"].size(), 200);
  EXPECT_TRUE(SameBits(Find(args), selected));
}

TEST_P(PinsageNeighbors, EveryRouteForFewVisitsAndMany) {
  for (const Args &route : Routes()) {
    EXPECT_TRUE(IsRight(Query(route, 4, 4, 2)));
    EXPECT_TRUE(IsRight(Query(route, 60, 40, 2)));
    EXPECT_TRUE(IsRight(Query(route, 3, 700, 3).With("k", -1)));
  }
}

TEST_P(PinsageNeighbors, WalksAroundAWarpABlockAndTheLongestSegmentOnChip) {
  for (int64_t num_walks : {1, 31, 32, 33, 65, 66, 129, 513, 2048, 2049}) {
    EXPECT_TRUE(IsRight(Query(Square(), 5, num_walks, 1)));
  }
  for (int64_t num_traversals : {2048, 2049}) {
    const Args args =
        Query(Symmetrized(Skewed(kNumItems, 3, kNumItems)).Csr(), 3, 1, num_traversals);
    EXPECT_TRUE(IsRight(args.Without("stop_probability")));
  }
}

TEST_P(PinsageNeighbors, CountsVisitsToVerticesWithNoRow) {
  for (int64_t num_walks : {50, 3000}) {
    const Args args = Query(Fan(4), 1, num_walks, 2).With("starts", Ids({0}));
    EXPECT_EQ(Find(args)["out_src"].size(), 4);
    EXPECT_TRUE(IsRight(args));
  }
}

TEST_P(PinsageNeighbors, EmitsNothingForNoStartsOrPadding) {
  for (const IdList &starts : {IdList{}, IdList{-1, -1}}) {
    const Args args = Query(Weighted(Square()), 1, 9, 2).With("starts", Ids(starts));
    EXPECT_EQ(Find(args)["count"].ids(), IdList{0});
    EXPECT_TRUE(IsRight(args.With("capacity", 3)));
  }
}

TEST_P(PinsageNeighbors, RefusesBadArguments) {
  const Args args = Query(Square(), 3, 4, 2);
  const int64_t huge = int64_t{1} << 47;
  const Args mistakes = {{"num_walks", 0}, {"num_traversals", 0}, {"k", -2}};
  for (const auto &[name, value] : mistakes) {
    EXPECT_TRUE(Refused(Find(args.With(name, value)), HK_ERR_ARGUMENT, name));
  }
  EXPECT_TRUE(Refused(Find(Query(Square(), 3, huge, huge)), HK_ERR_ARGUMENT, "num_walks"));
  for (int64_t num_walks : {4, 3000}) {
    const Args bad_start = args.With({{"starts", Ids({0, kNumItems})}, {"num_walks", num_walks}});
    EXPECT_TRUE(Refused(Find(bad_start), HK_ERR_INDEX, "starts"));
  }
}

TEST_P(PinsageNeighbors, RandomCombinations) {
  ForRandomGraphs(40, [](const Graph &graph, Random &random) {
    const DLDataType ids = AnyOf(random, kIdTypes);
    const Args csr = graph.Csr(AnyOf(random, kIdTypes), ids);
    const Args args = (random.Below(2) ? Weighted(csr) : csr)
                          .With({{"starts", Starts(AnySize(random, 100), graph.num_rows(), ids)},
                                 {"key", random.Below(1000)},
                                 {"num_walks", AnySize(random, 100)},
                                 {"num_traversals", AnySize(random, 8)},
                                 {"stop_probability", random.Below(3) * 0.3},
                                 {"k", AnySize(random, 30)}});
    EXPECT_TRUE(IsRight(args));
    const Args walks = reference::WalksOfNeighbors(args);
    EXPECT_TRUE(Gave(Run("walk.random", walks), reference::WalkRandom(walks)));
  });
}

HK_TEST_ON_EACH_DEVICE(PinsageNeighbors);

}  // namespace
}  // namespace hktest
