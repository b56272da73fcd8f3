// What a sample depends on, and what it does not.
#include <algorithm>
#include <map>
#include <set>

#include "tests/ops/sample_fixture.h"
#include "tests/reference/sample.h"

namespace hktest {
namespace {

// FNV-1a over every result.
uint64_t Digest(const Outcome &outcome) {
  uint64_t digest = 0xcbf29ce484222325;
  for (const Arg &result : outcome.results) {
    for (uint8_t byte : result.value.array.bytes) digest = (digest ^ byte) * 0x100000001b3;
  }
  return digest;
}

class SampleDraws : public SampleFixture {
 protected:
  static IdList Kept(const SampleCall &call) { return Run(call)["out_edge_ids"].ids(); }
  SampleCall In(const Mode &mode) const { return mode.On(graph_, EveryRow(graph_), 4); }

  const Graph graph_ = FromDegrees("medium rows", RandomIds(60, 50), 400);
};

// The reference leaves the last bits open. These digests hold every device and instruction set to
// the same ones, and each release to the last: a change here changes users' experiments.
TEST_P(SampleDraws, ArePinnedToTheBit) {
  const std::map<std::string, uint64_t> digests = {
      {"LABOR-0", 0x1abe3501b21c3faa},
      {"LABOR-1", 0x18a21659b7a5b76e},
      {"LABOR-*", 0x1335d2820b8d197c},
      {"weighted LABOR-0", 0xa18efe79d691866f},
      {"weighted LABOR-2", 0x9ccd3209d9e7c842},
      {"weighted LABOR-*", 0x0ea0db6a2dac2f8f},
      {"fixed", 0x0d4196a98dbeed49},
      {"weighted fixed", 0xf98384da1dffc609},
      {"blended LABOR-0", 0x8f75ce7b2b8367ed},
      {"blended LABOR-1", 0x7fb678280bfd5a00},
      {"blended fixed", 0xc99e054b93bacaee},
      {"neighbors", 0x4f7b7acb9cbca2ed},
      {"weighted neighbors", 0xc7926b5445c16aec},
  };
  const Graph graph = FromDegrees("pinned", Join({RandomIds(300, 70), {500, 3000, 9000}}), 2500);
  for (const Mode &mode : Modes()) {
    const SampleCall call = mode.On(graph, EveryRow(graph), 7);
    EXPECT_TRUE(IsRight(call)) << mode.name;
    const uint64_t digest = Digest(Run(call));
    EXPECT_EQ(digest, digests.at(mode.name)) << mode.name << " gives 0x" << std::hex << digest;
  }
}

TEST_P(SampleDraws, TakeAKeyAsAnIntegerOrAnyTensorOfEightBytes) {
  for (const Mode &mode : Modes()) {
    const Outcome expected = Run(In(mode).With("key", INT64_MIN + 3));
    Array key = Ids({INT64_MIN + 3}, kInt64);
    for (DLDataType type : {kInt64, kUint64, kInt32, kUint32}) {
      key.dtype = type;
      key.shape = {64 / type.bits};
      EXPECT_TRUE(SameBits(Run(In(mode).With("key", key)), expected)) << mode.name;
    }
  }
}

// Adding the layer to the key would give callers with consecutive keys the same samples.
TEST_P(SampleDraws, DifferForEveryKeyAndLayer) {
  constexpr int64_t kHigh = int64_t{1} << 32;
  for (const char *name : {"LABOR-0", "LABOR-1", "fixed", "neighbors", "weighted neighbors"}) {
    std::set<IdList> samples;
    for (int64_t key : IdList{0, 1, 2, kHigh}) {
      for (int64_t layer : IdList{0, 1, 2, kHigh}) {
        const SampleCall call = In(FindMode(name)).With({{"key", key}, {"layer", layer}});
        samples.insert(Kept(call));
        EXPECT_TRUE(key != kHigh || IsRight(call)) << name;
      }
    }
    EXPECT_EQ(samples.size(), 16u) << name;
  }
}

TEST_P(SampleDraws, GiveARowTheSameEdgesInAnyBatchWithoutRounds) {
  for (const Mode &mode : Modes()) {
    if (mode.options.Has("importance_rounds")) continue;
    const SampleCall call = In(mode);
    const IdList targets = call.args["targets"].ids();
    IdList in_parts;
    for (auto begin = targets.begin(); begin != targets.end(); begin += 6) {
      in_parts = Join({in_parts, Kept(call.With("targets", Ids({begin, begin + 6})))});
    }
    EXPECT_EQ(in_parts, Kept(call)) << mode.name;
  }
}

TEST_P(SampleDraws, EmitARepeatedTargetEachTime) {
  for (const Mode &mode : Modes()) {
    const IdList once = Kept(mode.On(graph_, {2, 0}, 4));
    const IdList rows = Run(mode.On(graph_, {2, 0}, 4))["out_rows"].ids();
    const IdList of_row_2(once.begin(), once.begin() + std::count(rows.begin(), rows.end(), 2));
    ASSERT_FALSE(of_row_2.empty()) << mode.name;
    EXPECT_EQ(Kept(mode.On(graph_, {2, 0, 2}, 4)), Join({once, of_row_2})) << mode.name;
  }
}

TEST_P(SampleDraws, SurviveRenumberingGivenNodeIds) {
  const IdList old_ids = Random(9).Permutation(graph_.num_cols);
  IdList new_ids(old_ids.size());
  for (int64_t id : Iota(graph_.num_cols)) new_ids[old_ids[id]] = id;
  for (const Mode &mode : Modes()) {
    if (mode.op != "sample.labor") continue;
    const SampleCall whole = {mode.op, In(mode).args.Without("node_ids")};
    const Outcome expected = Run(whole);
    const Outcome renumbered = Run(
        whole.With({{"indices", Ids(Take(new_ids, graph_.indices))}, {"node_ids", Ids(old_ids)}}));
    const Array cols = Ids(Take(new_ids, expected["out_cols"].ids()));
    EXPECT_TRUE(Gave(renumbered, expected.results.With("out_cols", cols))) << mode.name;
  }
}

TEST_P(SampleDraws, UseAll64BitsOfANodeId) {
  const Array node_ids = Ids(RandomIds(graph_.num_cols + 5, INT64_MAX), kInt64);
  for (const char *name : {"LABOR-0", "LABOR-1", "fixed", "blended LABOR-0"}) {
    EXPECT_TRUE(IsRight(In(FindMode(name)).With("node_ids", node_ids))) << name;
  }
}

// If an edge is kept, so is each of its source's edges that is likelier.
TEST_P(SampleDraws, AreNestedAcrossRows) {
  for (const char *name : {"LABOR-0", "LABOR-*", "weighted LABOR-0", "weighted LABOR-2"}) {
    const SampleCall call = In(FindMode(name));
    const IdList edges = Kept(call);
    const std::set<int64_t> kept(edges.begin(), edges.end());
    FloatList least_kept(graph_.num_cols, 2), most_dropped(graph_.num_cols, 0);
    for (const auto &[id, row] : reference::Candidates(call)) {
      for (const reference::Candidate &c : row) {
        if (kept.count(c.edge_id)) {
          least_kept[c.source] = std::min(least_kept[c.source], c.probability);
        } else {
          most_dropped[c.source] = std::max(most_dropped[c.source], c.probability);
        }
      }
    }
    for (int64_t t : Iota(graph_.num_cols)) EXPECT_LT(most_dropped[t], least_kept[t]) << name;
  }
}

TEST_P(SampleDraws, KeepParallelEdgesTogetherOrTheFirstOfThem) {
  const Graph graph = FromRows({{0, 1, 0, 1, 0, 1}}, 2);
  std::set<IdList> by_chance, by_rank;
  for (int key = 0; key < 40; key++) {
    by_chance.insert(Kept(FindMode("LABOR-0").On(graph, {0}, 3).With("key", key)));
    by_rank.insert(Kept(FindMode("fixed").On(graph, {0}, 4).With("key", key)));
  }
  EXPECT_EQ(by_chance, (std::set<IdList>{{}, {0, 2, 4}, {1, 3, 5}, Iota(6)}));
  EXPECT_EQ(by_rank, (std::set<IdList>{{0, 1, 2, 4}, {0, 1, 3, 5}}));
}

TEST_P(SampleDraws, KeepAWholeRowThatIsLongerThanTheNumberOfVertices) {
  const Graph graph = FromDegrees("a multigraph", {500, 2}, 2);
  for (const Mode &mode : Modes()) {
    EXPECT_EQ(Kept(mode.On(graph, {0}, -1, Floats(FloatList(502, 1)))), Iota(500)) << mode.name;
  }
}

TEST_P(SampleDraws, AreTheFirstKeysWithoutABlendOrADifferentKey) {
  for (const char *name : {"LABOR-0", "LABOR-1", "fixed"}) {
    const SampleCall call = In(FindMode(name)).With("key", 1);
    const Outcome plain = Run(call);
    EXPECT_TRUE(SameBits(Run(call.With("key2", 2)), plain));
    EXPECT_TRUE(SameBits(Run(call.With({{"key2", 2}, {"blend", Floats({0})}})), plain));
    EXPECT_TRUE(SameBits(Run(call.With({{"key2", Ids({1, 0})}, {"blend", 0.5}})), plain));
    EXPECT_TRUE(SameBits(Run(call.With("blend", 0.5)), plain));
  }
}

// The rows ask for each variate's place on a scale that reaches into both tails.
TEST_P(SampleDraws, BlendAsTheNormalDistributionSays) {
  const Graph graph = FromRows({Iota(4000)}, 4000);
  for (double blend : {1e-9, 0.1, 0.5, 0.75, 1 - 1e-12}) {
    for (int64_t fanout : {4, 600, 2000, 3996}) {
      EXPECT_TRUE(IsRight(
          FindMode("LABOR-0").On(graph, {0}, fanout).With({{"key2", 2}, {"blend", blend}})));
    }
  }
}

TEST_P(SampleDraws, TakeABlendAsANumberOrATensor) {
  const SampleCall call = In(FindMode("blended LABOR-1")).With("blend", 0.3);
  for (const Array &blend :
       {Floats({0.3}), Floats({0.3}, kFloat64), Floats({0.3}, kFloat32, {1, 1})}) {
    EXPECT_TRUE(SameBits(Run(call.With("blend", blend)), Run(call)));
  }
}

TEST_P(SampleDraws, StopAtConvergenceHoweverManyRoundsAreAsked) {
  const SampleCall call = In(FindMode("LABOR-*"));
  for (int64_t rounds : IdList{200, int64_t{1} << 32, INT64_MAX, INT64_MIN}) {
    EXPECT_TRUE(SameBits(Run(call.With("importance_rounds", rounds)), Run(call))) << rounds;
  }
  for (int rounds : {2, 3, 4, 5}) EXPECT_TRUE(IsRight(call.With("importance_rounds", rounds)));
}

HK_TEST_ON_EACH_DEVICE(SampleDraws);

}  // namespace
}  // namespace hktest
