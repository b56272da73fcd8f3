// The samplers against the reference, in every mode, on every shape of row and batch that a kernel
// may treat apart. IsRight also compares devices, thread counts and padded results.
#include "tests/ops/random_cases.h"
#include "tests/ops/sample_fixture.h"

namespace hktest {
namespace {

IdList EitherSideOf(const IdList &lengths) {
  IdList degrees;
  for (int64_t length : lengths) degrees.insert(degrees.end(), {length - 1, length, length + 1});
  return degrees;
}

class SampleShapes : public SampleFixture {};

TEST_P(SampleShapes, ShortRowsEitherSideOfEachLimit) {
  const Graph graph = FromDegrees("short", EitherSideOf({1, 8, 16, 32, 64, 128, 256, 320}), 1500);
  for (int64_t fanout : {1, 8, 64, 65}) CheckEveryMode(graph, EveryRow(graph), fanout);
}

TEST_P(SampleShapes, LongRowsEitherSideOfEachLimit) {
  const Graph graph = FromDegrees("long", EitherSideOf({512, 1024, 2560, 4096, 8192}), 9000);
  for (int64_t fanout : {10, 1000}) CheckEveryMode(graph, EveryRow(graph), fanout);
}

TEST_P(SampleShapes, FanoutsFromNoneToMoreThanAnyRow) {
  const Graph &graph = MixedGraph();
  for (int64_t fanout : IdList{0, 1, 2, 63, 64, 65, 1000, 1299, 1300, -1, int64_t{1} << 32,
                               int64_t{1} << 62, INT64_MAX}) {
    CheckEveryMode(graph, EveryRow(graph), fanout);
  }
}

TEST_P(SampleShapes, AHubThatHoldsMostOfTheBatch) {
  const Graph graph = FromDegrees("a hub", Join({IdList(30, 9), {33000}, IdList(30, 2)}), 20000);
  CheckEveryMode(graph, Iota(graph.num_rows()), 5);
}

TEST_P(SampleShapes, HugeBatchOfSeveralHubs) {
  const Graph graph = FromDegrees("hubs", {32767, 3, 32768, 32769, 0, 40000, 100, 9000}, 20000);
  for (int64_t fanout : {10, 35000}) CheckEveryMode(graph, {5, 0, 1, 2, 3, -1, 4, 5, 6, 7}, fanout);
}

TEST_P(SampleShapes, HugeBatchOfMoreHubsThanAGpuListsApart) {
  const Graph graph = FromDegrees("two hubs", {33000, 5, 34000}, 20000);
  CheckEveryMode(graph, Join({IdList(40, 0), {1}, IdList(40, 2)}), 10);
}

TEST_P(SampleShapes, BatchesEitherSideOfABlock) {
  const Graph graph = Skewed(600, 8, 600);
  for (int64_t size : {0, 1, 255, 256, 257}) CheckEveryMode(graph, RandomIds(size, 600), 3);
}

TEST_P(SampleShapes, HugeBatchOfShortRows) {
  const Graph graph = FromDegrees("short rows", RandomIds(141000, 5), 20000);
  CheckEveryMode(graph, EveryRow(graph), 2);
}

TEST_P(SampleShapes, RunsOfEmptyRowsAndOfMinusOnes) {
  const Graph graph =
      FromDegrees("gaps", Join({IdList(1100, 0), {40, 0, 700}, IdList(600, 0)}), 300);
  const IdList none(1100, -1);
  CheckEveryMode(graph, Join({none, Iota(graph.num_rows()), none, {1100}, none}), 4);
}

// With no candidate the stopping test of LABOR-* is 0 against 0.
TEST_P(SampleShapes, BatchesWithNoCandidateEndAndGiveNothing) {
  CheckEveryMode(MixedGraph(), {0, 6, 7, 21}, 3);
  CheckEveryMode(MixedGraph(), {-1, -1}, 3);
  CheckEveryMode(FromDegrees("no edges or columns", {0, 0}, 0), {1, 0}, 3);
  CheckEveryMode(FromDegrees("no rows", {}, 0), {}, 3);
  CheckEveryMode(FromDegrees("no rows", {}, 5), {-1}, 3);
}

TEST_P(SampleShapes, FarFewerCandidatesThanColumns) {
  Graph graph = Skewed(40, 20, 150);
  graph.num_cols = 150 * 2048;
  for (int64_t &source : graph.indices)
    source *= 2048;  // alike in their low bits, for a hash table
  CheckEveryMode(graph, EveryRow(graph), 4);
}

TEST_P(SampleShapes, FarMoreCandidatesThanColumns) {
  const Graph graph = Skewed(400, 30, 23);
  CheckEveryMode(graph, EveryRow(graph), 4);
}

TEST_P(SampleShapes, RowsThatAreAllOneSource) {
  const Graph graph = FromDegrees("one column", {1, 7, 33, 300, 3000, 9000}, 1);
  for (int64_t fanout : {5, 200}) CheckEveryMode(graph, EveryRow(graph), fanout);
}

// A GPU sizes its notes by the graph's mean degree, which this batch exceeds hundreds of times.
TEST_P(SampleShapes, HugeBatchThatRepeatsOneLongRow) {
  const Graph graph = FromDegrees("one long row", Join({{3000, 40}, IdList(5000, 1)}), 5000);
  CheckEveryMode(graph, Join({{1, 2}, IdList(1500, 0), {1, -1, 9}}), 10);
}

TEST_P(SampleShapes, SlotsPastTheLastOffsetAreIgnored) {
  CheckEveryMode(Padded(MixedGraph(), 100), EveryRow(MixedGraph()), 5);
}

TEST_P(SampleShapes, IdsInEveryMix) {
  const Graph graph = FromDegrees("mixed", {0, 3, 9, 40, 300, 1, 600}, 200);
  for (const Mode &mode : Modes()) {
    for (int mix = 0; mix < 8; mix++) {
      const IdTypes types = {kIdTypes[mix & 1], kIdTypes[mix >> 1 & 1], kIdTypes[mix >> 2]};
      const SampleCall call = mode.On(graph, {4, 0, -1, 6, 1, 2, 3, 5, 4}, 5, types);
      EXPECT_TRUE(IsRight(call)) << mode.name;
      EXPECT_TRUE(IsRight(call.AsBlock())) << mode.name;
      EXPECT_TRUE(call.independent() || IsRight(call.AsCoo())) << mode.name;
    }
  }
}

TEST_P(SampleShapes, SourcesPast32Bits) {
  Graph graph = Skewed(40, 20, 150);
  graph.num_cols = int64_t{150} << 33;
  for (int64_t &source : graph.indices) source = source << 33 | 5;
  for (const Mode &mode : Modes()) {
    // Rounds may use a table of the columns, as node_ids are, and that would fit no machine.
    if (mode.inputs & Mode::kNodeIds || mode.options.Has("importance_rounds")) continue;
    const SampleCall call = mode.On(graph, EveryRow(graph), 4, IdTypes{kInt32, kInt64});
    EXPECT_TRUE(IsRight(call)) << mode.name;
  }
}

TEST_P(SampleShapes, RandomCombinations) {
  ForRandomGraphs(60, [](const Graph &graph, Random &random) {
    const Mode &mode = Modes()[random.Below(Modes().size())];
    IdList targets = EveryRow(graph);
    targets.resize(1 + random.Below(graph.num_rows()));
    const IdTypes types{AnyOf(random, kIdTypes), AnyOf(random, kIdTypes), AnyOf(random, kIdTypes)};
    const SampleCall call = mode.On(graph, targets, AnySize(random, 80), types);
    EXPECT_TRUE(IsRight(random.Below(2) ? call.AsBlock() : call)) << mode.name;
  });
}

HK_TEST_ON_EACH_DEVICE(SampleShapes);

class LaborCoo : public SampleFixture {};

TEST_P(LaborCoo, EqualsLaborAfterConversion) {
  const Graph graph = Padded(Skewed(900, 8, 700), 50);
  for (const Mode &mode : Modes()) {
    if (mode.op != "sample.labor") continue;
    const SampleCall csr = mode.On(graph, Join({RandomIds(200, 900), {-1, 899}}), 4);
    const Args coo = csr.AsCoo().args.Without("edge_ids");
    const Outcome sorted =
        Run("graph.coo_to_csr", {{"rows", coo["rows"]}, {"cols", coo["cols"]}, {"num_rows", 900}});
    const SampleCall converted = csr.With({{"indptr", sorted["out_indptr"]},
                                           {"indices", sorted["out_indices"]},
                                           {"edge_ids", sorted["out_edge_ids"]}});
    EXPECT_TRUE(SameBits(Run("sample.labor_coo", coo), Run(converted))) << mode.name;
  }
}

TEST_P(LaborCoo, OnEveryShapeOfGraph) {
  for (const Graph &graph : GraphShapes()) {
    const IdList every = EveryRow(graph);
    const IdList half(every.begin(), every.begin() + (graph.num_rows() + 1) / 2);
    EXPECT_TRUE(IsRight(FindMode("weighted LABOR-0").On(graph, half, 3).AsCoo())) << graph.name;
  }
}

TEST_P(LaborCoo, WithNoTargetsOrNoFanout) {
  for (const char *name : {"LABOR-0", "weighted LABOR-*"}) {
    EXPECT_TRUE(IsRight(FindMode(name).On(MixedGraph(), {}, 3).AsCoo()));
    EXPECT_TRUE(IsRight(FindMode(name).On(MixedGraph(), {-1, 0}, 3).AsCoo()));
    EXPECT_TRUE(IsRight(FindMode(name).On(MixedGraph(), {14, 3}, 0).AsCoo()));
  }
}

HK_TEST_ON_EACH_DEVICE(LaborCoo);

}  // namespace
}  // namespace hktest
