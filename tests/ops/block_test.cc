// sample.block: one layer, its two capacities, and layers in a chain.
#include <algorithm>
#include <list>

#include "hopkit/host.h"
#include "tests/ops/sample_fixture.h"

namespace hktest {
namespace {

class Block : public SampleFixture {
 protected:
  SampleCall In(const Mode &mode) const {
    return mode.On(graph_, RandomIds(40, 3000), 4).AsBlock();
  }

  // The call with room for its results in guarded destinations, which outlast an error.
  static Call IntoDestinations(const SampleCall &call, const Args &capacities) {
    const Args destinations = DestinationsLike(AtCapacity(Run(call), capacities));
    return {FindOp(call.op), call.args.With(capacities).With(destinations), device()};
  }

  const Graph graph_ = Skewed(3000, 10, 3000);
};

TEST_P(Block, IsTheCompactedSampleOfTheOtherOps) {
  for (const Mode &mode : Modes()) {
    const SampleCall call = mode.On(graph_, Join({{-1}, RandomIds(700, 3000), {-1, -1}}), 4);
    const Outcome edges = Run(call), block = Run(call.AsBlock());
    EXPECT_TRUE(IsRight(call.AsBlock())) << mode.name;
    EXPECT_EQ(Take(block["nodes"].ids(), block["out_indices"].ids()), edges["out_cols"].ids());
    if (!edges.results.Has("importance")) continue;
    EXPECT_EQ(Difference(block["importance"], edges["importance"]), "") << mode.name;
  }
}

TEST_P(Block, OnEveryShapeOfGraph) {
  for (const Graph &graph : GraphShapes()) {
    for (const char *mode : {"LABOR-1", "neighbors"}) {
      EXPECT_TRUE(IsRight(FindMode(mode).On(graph, EveryRow(graph), 3).AsBlock())) << graph.name;
    }
  }
}

TEST_P(Block, WithNoEdgesStillListsItsTargets) {
  for (const Mode &mode : Modes()) {
    EXPECT_TRUE(IsRight(mode.On(MixedGraph(), {}, 3).AsBlock())) << mode.name;
    EXPECT_TRUE(IsRight(mode.On(MixedGraph(), {-1, -1}, 3).AsBlock())) << mode.name;
    EXPECT_TRUE(IsRight(mode.On(MixedGraph(), {14, 3}, 0).AsBlock())) << mode.name;
  }
}

// dgl#4583, where one device merged them and the other did not.
TEST_P(Block, HasARowForEachRepeatOfATarget) {
  const Graph graph = FromRows({{1}, {}, {0, 2}}, 3);
  const Outcome block = Run(FindMode("LABOR-0").On(graph, {2, 0, 2}, -1).AsBlock());
  EXPECT_EQ(block["nodes"].ids(), (IdList{2, 0, 2, 1}));
  EXPECT_EQ(block["out_indptr"].ids(), (IdList{0, 2, 3, 5}));
  EXPECT_EQ(block["out_indices"].ids(), (IdList{1, 0, 3, 1, 0}));
}

TEST_P(Block, TakesEitherCapacityAloneAndMayFillThem) {
  for (const Mode &mode : Modes()) {
    const Outcome exact = Run(In(mode));
    const int64_t nodes = exact["nodes"].size(), edges = exact["out_indices"].size();
    for (const Args &capacities :
         {Args{{"node_capacity", nodes + 5000}}, Args{{"edge_capacity", edges + 5000}},
          Args{{"node_capacity", nodes}, {"edge_capacity", edges}}}) {
      EXPECT_TRUE(Gave(Run(In(mode).With(capacities)), AtCapacity(exact, capacities))) << mode.name;
    }
  }
}

TEST_P(Block, ClampsItsOffsetsWhenTheEdgesOverflow) {
  for (const Mode &mode : Modes()) {
    const IdList indptr = Run(In(mode))["out_indptr"].ids();
    for (int64_t capacity : IdList{0, indptr.back() / 2, indptr.back() - 1}) {
      Call call = IntoDestinations(In(mode), {{"node_capacity", 999}, {"edge_capacity", capacity}});
      EXPECT_TRUE(
          Refused(call.Run(), HK_ERR_CAPACITY, "edge_capacity is " + std::to_string(capacity)));
      EXPECT_EQ(call.tensor("num_edges").Read().ids(), IdList{indptr.back()}) << mode.name;
      if (device() == kDLCPU) continue;  // it stops at the error, before later calls are queued
      IdList clamped = indptr;
      for (int64_t &offset : clamped) offset = std::min(offset, capacity);
      EXPECT_EQ(call.tensor("out_indptr").Read().ids(), clamped) << mode.name;
    }
  }
}

TEST_P(Block, PointsAtNoMissingNodeWhenTheNodesOverflow) {
  const SampleCall sample = In(FindMode("LABOR-1"));
  const Outcome exact = Run(sample);
  const int64_t needed = exact["nodes"].size();
  for (int64_t capacity : IdList{0, 39, 41, needed - 1}) {
    Call call = IntoDestinations(sample, {{"node_capacity", capacity}});
    EXPECT_TRUE(
        Refused(call.Run(), HK_ERR_CAPACITY, "node_capacity is " + std::to_string(capacity)));
    EXPECT_EQ(call.tensor("num_nodes").Read().ids(), IdList{needed});
    if (device() == kDLCPU) continue;
    IdList indices = exact["out_indices"].ids();
    for (int64_t &index : indices) index = index < capacity ? index : -1;
    EXPECT_EQ(call.tensor("out_indices").Read().ids(), indices);
  }
}

// Each padded layer reads the last one's nodes where they are, and nothing waits until the end.
TEST_P(Block, ThreePaddedLayersChainWithoutWaitingAndEqualTheExactOnes) {
  const FaultWord word(device());
  for (const Mode &mode : Modes()) {
    Host host;
    std::list<Call> calls;
    std::vector<Args> expected;
    SampleCall exact = In(mode);
    int64_t num_targets = exact.args["targets"].size();
    for (int layer = 0; layer < 3; layer++) {
      exact = exact.With("layer", layer);
      const Outcome outcome = Run(exact);
      const int64_t node_capacity = outcome["nodes"].size() + 300;
      const Args capacities = {{"node_capacity", node_capacity}, {"edge_capacity", 9000}};
      IdList indptr = outcome["out_indptr"].ids();
      indptr.resize(num_targets + 1, indptr.back());
      expected.push_back(AtCapacity(outcome, capacities).With("out_indptr", Ids(indptr)));
      calls.emplace_back(FindOp(exact.op), exact.args.With(capacities), device());
      exact = exact.With("targets", outcome["nodes"]);
      num_targets = node_capacity;
    }
    const DLTensor *nodes = nullptr;
    for (Call &call : calls) {
      if (nodes) call.tensor("targets").dl() = *nodes;
      call.raw().host = host.raw();
      call.raw().fault = word.get();
      call.raw().flags = HK_CALL_NO_SYNC;
      ASSERT_EQ(call.Start(), HK_OK) << mode.name;
      nodes = hk_tensor_of(&call.raw().results[0]);
    }
    auto results = expected.begin();
    for (Call &call : calls) EXPECT_TRUE(Gave(call.Finish(), *results++)) << mode.name;
    EXPECT_EQ(*word.get(), 0u);
  }
}

HK_TEST_ON_EACH_DEVICE(Block);

class BlockFaults : public Block {};

// The results are invalid, but a captured graph goes on to use them.
TEST_P(BlockFaults, LeaveACsrThatStaysWithinItself) {
  const FaultWord word(device());
  for (const Mode &mode : Modes()) {
    const SampleCall good = In(mode).With({{"node_capacity", 999}, {"edge_capacity", 999}});
    const std::pair<Args, hk_status> cases[] = {
        {{{"edge_capacity", 50}}, HK_ERR_CAPACITY},
        {{{"node_capacity", 50}}, HK_ERR_CAPACITY},
        {{{"targets", good.args["targets"].WithId(3, 3000)}}, HK_ERR_INDEX},
        {{{"indices", Ids(RandomIds(graph_.num_slots(), 6000))}}, HK_ERR_INDEX},
    };
    for (const auto &[changes, status] : cases) {
      Call call(FindOp(good.op), good.args.With(changes), device());
      call.raw().fault = word.get();
      const Outcome block = call.Run();
      EXPECT_EQ(HK_FAULT_STATUS(std::exchange(*word.get(), 0)), status) << mode.name;
      const IdList indptr = block["out_indptr"].ids();
      EXPECT_TRUE(std::is_sorted(indptr.begin(), indptr.end()));
      EXPECT_LE(indptr.back(), block["out_indices"].size());
      for (int64_t node : block["nodes"].ids()) ASSERT_TRUE(node >= -1 && node < 3000) << node;
      for (int64_t index : block["out_indices"].ids()) {
        ASSERT_TRUE(index >= -1 && index < block["nodes"].size()) << index;
      }
    }
  }
}

TEST_P(BlockFaults, OneCapacityIsNotEnoughToAvoidAWait) {
  const FaultWord word(device());
  for (const auto &[given, missing] : {std::pair{"node_capacity", "edge_capacity is missing"},
                                       std::pair{"edge_capacity", "node_capacity is missing"}}) {
    Call call(FindOp("sample.block"), In(FindMode("LABOR-0")).args.With(given, 999), device());
    call.raw().fault = word.get();
    call.raw().flags = HK_CALL_NO_SYNC;
    EXPECT_TRUE(Refused(call.Run(), HK_ERR_WOULD_SYNC, missing));
  }
}

HK_TEST_ON(BlockFaults, kDLCUDA);

}  // namespace
}  // namespace hktest
