// The samplers at size: their extra memory, counts past 32 bits, and graphs that stay on the host.
#include "tests/ops/sample_fixture.h"

namespace hktest {
namespace {

constexpr size_t kMiB = 1 << 20;

class SampleScale : public SampleFixture {};

// 64 short rows of a graph with 2M vertices and 4M edges.
TEST_P(SampleScale, HugeGraphCostsASmallBatchLittleScratch) {
  constexpr int64_t kNumVertices = 2 << 20;
  const Graph graph = FromDegrees(
      "many vertices", Join({IdList(64, 30), IdList(kNumVertices - 64, 2)}), kNumVertices);
  const Args capacities = {{"node_capacity", 4000}, {"edge_capacity", 4000}};
  const size_t limit = device() == kDLCPU ? kMiB : 8 * kNumVertices + 4 * kMiB;
  for (const char *mode : {"LABOR-0", "weighted LABOR-2", "fixed", "neighbors"}) {
    const SampleCall call = FindMode(mode).On(graph, Iota(64), 10);
    EXPECT_LE(PeakScratchBytes(call), limit) << mode;
    EXPECT_LE(PeakScratchBytes(call.AsBlock().With(capacities)), limit) << "a block of " << mode;
  }
}

TEST_P(SampleScale, AnEdgeListCostsNothingForRowsThatItLacks) {
  const SampleCall call = FindMode("LABOR-0").On(MixedGraph(), EveryRow(MixedGraph()), 5).AsCoo();
  const SampleCall vast = call.With("num_rows", INT32_MAX);
  EXPECT_TRUE(SameBits(Run(vast), Run(call)));
  EXPECT_LE(PeakScratchBytes(vast), 4 * kMiB);
  EXPECT_LE(PeakScratchBytes(vast.With("capacity", 100000)), 4 * kMiB);
}

// Without rounds or compaction, nothing is kept for each vertex.
TEST_P(SampleScale, ScratchIgnoresTheNumberOfColumns) {
  for (const Mode &mode : Modes()) {
    if (mode.options.Has("importance_rounds") || mode.inputs & Mode::kNodeIds) continue;
    const SampleCall call = mode.On(MixedGraph(), EveryRow(MixedGraph()), 5);
    EXPECT_LE(PeakScratchBytes(call.With("num_cols", 100000000)), 4 * kMiB) << mode.name;
  }
}

// The CPU keeps a large graph's sampled sources aside, where a task's share of the room holds them.
// Here it does for the long rows, and not for the short ones, which keep every edge.
TEST_P(SampleScale, HugePaddingChangesNoSample) {
  const Graph graph =
      FromDegrees("long, then short", Join({IdList(150, 400), IdList(3000, 5)}), 5000);
  for (const char *mode : {"LABOR-0", "LABOR-1"}) {
    const SampleCall call = FindMode(mode).On(graph, Iota(3150), 5);
    for (DLDataType type : {kInt32, kInt64}) {
      Array indices = Ids(graph.indices, type);
      const Outcome expected = Run(call.With("indices", indices));
      indices.bytes.resize(64 * kMiB);
      indices.shape = {static_cast<int64_t>(64 * kMiB) / (type.bits / 8)};
      EXPECT_TRUE(SameBits(Run(call.With("indices", indices)), expected)) << mode;
    }
  }
}

// The CPU's threads bid in their own tables where columns are few, and else by zones, of columns or
// of hashed places. They gather a row's rarities together from 4,095 edges on.
TEST_P(SampleScale, RoundsAreRightHoweverManyColumnsTheCandidatesShare) {
  const IdList degrees = Join({{4095}, RandomIds(3000, 20), {1023, 4094, 9000, 4096}});
  for (int64_t num_cols : {1000, 70000, 1000000}) {
    const Graph graph = FromDegrees("hubs among short rows", degrees, num_cols);
    for (const char *mode : {"LABOR-*", "weighted LABOR-2"}) {
      EXPECT_TRUE(IsRight(FindMode(mode).On(graph, EveryRow(graph), 5))) << mode << num_cols;
    }
  }
}

TEST_P(SampleScale, HugeResultOf2To31EdgesNeedsInt64Offsets) {
  const Graph graph = FromDegrees("one long row", {1 << 16}, 1);
  EXPECT_TRUE(Refused(Run(FindMode("LABOR-0").On(graph, IdList(1 << 15, 0), -1)), HK_ERR_ARGUMENT,
                      "indptr is int32; a result of 2^31 entries needs int64 ids"));
}

TEST_P(SampleScale, HugeCountPast2To31IsReportedInFull) {
  const Graph graph = FromDegrees("one long row", {1 << 16}, 1);
  const SampleCall call =
      FindMode("LABOR-0").On(graph, IdList((1 << 15) + 1, 0), -1, IdTypes{kInt64});
  EXPECT_TRUE(Refused(Run(call.With("capacity", 10)), HK_ERR_CAPACITY, "2147549184 are needed"));
}

// The batch's size times its longest row, from which the paper's stopping test starts, is past
// 2^31.
TEST_P(SampleScale, HugeBatchWithAHubConverges) {
  const Graph graph = FromDegrees("a hub", Join({{215000}, RandomIds(10000, 20)}), 100000);
  EXPECT_TRUE(IsRight(FindMode("LABOR-*").On(graph, EveryRow(graph), 5)));
}

TEST_P(SampleScale, HugeOffsetsPast2To31) {
  constexpr int64_t kFirst = (int64_t{1} << 31) + 3, kDegree = 300;
  constexpr size_t kBytes = (kFirst + kDegree) * sizeof(int32_t);
  if (device() != kDLCPU && FreeGpuBytes() < 2 * kBytes) GTEST_SKIP() << "the GPU is too small";
  const Graph graph = FromDegrees("the second row", {0, kDegree}, 500);
  const Buffer indices = AllocateZeros(device(), kBytes);
  Copy(device(), indices.get() + kFirst * sizeof(int32_t), Ids(graph.indices).bytes.data(),
       kDegree * sizeof(int32_t));
  for (const char *mode : {"LABOR-0", "LABOR-*", "fixed", "neighbors"}) {
    const SampleCall near = FindMode(mode).On(graph, {1}, 20, IdTypes{kInt64});
    const Outcome expected = Run(near);
    IdList edge_ids = expected["out_edge_ids"].ids();
    for (int64_t &edge : edge_ids) edge += kFirst;
    Call far(FindOp(near.op), near.args.With("indptr", Ids({0, kFirst, kFirst + kDegree}, kInt64)),
             device());
    far.tensor("indices").dl().data = indices.get();
    far.tensor("indices").dl().shape[0] = kFirst + kDegree;
    EXPECT_TRUE(Gave(far.Run(), expected.results.With("out_edge_ids", Ids(edge_ids, kInt64))))
        << mode;
  }
}

HK_TEST_ON_EACH_DEVICE(SampleScale);

class SamplePinned : public SampleFixture {};

TEST_P(SamplePinned, AGraphInHostMemoryGivesResultsOnTheDevice) {
  const Graph graph = FromDegrees("rows", Join({RandomIds(500, 40), {700, 9000}}), 3000);
  Layout pinned;
  pinned.memory = kDLCUDAHost;
  for (const Mode &mode : Modes()) {
    const SampleCall call = mode.On(graph, EveryRow(graph), 5);
    const SampleCall on_host = call.With(InLayout(call.args.Without("targets"), pinned));
    EXPECT_TRUE(IsRight(on_host)) << mode.name;
    const Outcome block = Run(on_host.AsBlock());
    EXPECT_TRUE(SameBits(block, Run(call.AsBlock()))) << mode.name;
    for (const auto &[name, value] : block.results) EXPECT_EQ(value.layout.memory, kDLCUDA) << name;
  }
}

HK_TEST_ON(SamplePinned, kDLCUDA);

}  // namespace
}  // namespace hktest
