// Weights of every type and size, and the importances that go with them.
#include <cfloat>
#include <cmath>
#include <numeric>

#include "tests/ops/sample_fixture.h"

namespace hktest {
namespace {

void ExpectRowMeansOfOne(const Outcome &block) {
  const IdList indptr = block["out_indptr"].ids();
  const FloatList importance = block["importance"].floats();
  EXPECT_FALSE(importance.empty());
  for (double value : importance) ASSERT_GT(value, 0);
  for (size_t row = 0; row + 1 < indptr.size(); row++) {
    const auto begin = importance.begin() + indptr[row], end = importance.begin() + indptr[row + 1];
    EXPECT_NEAR(std::accumulate(begin, end, 0.0), end - begin, 2e-7 * (end - begin)) << row;
  }
}

class SampleWeights : public SampleFixture {
 protected:
  // A weight for each slot, drawn from `choices`.
  FloatList Among(const FloatList &choices) const {
    FloatList weights;
    for (int64_t i : RandomIds(graph_.num_slots(), static_cast<int64_t>(choices.size()), 5)) {
      weights.push_back(choices[i]);
    }
    return weights;
  }

  SampleCall In(const Mode &mode, const Value &w, int64_t fanout = 4) const {
    return mode.On(graph_, EveryRow(graph_), fanout, w);
  }

  void CheckEachMode(const Value &w) const {
    for (const Mode &mode : WeightedModes()) EXPECT_TRUE(IsRight(In(mode, w))) << mode.name;
  }

  const Graph graph_ = FromDegrees("rows", Join({RandomIds(50, 20), {70, 400, 3000}}), 900);
};

TEST_P(SampleWeights, OfEveryTypeGiveTheSameSample) {
  const FloatList weights = Among({0, 0.25, 1, 1.5, 3, 96});
  for (DLDataType type : kFloatTypes) CheckEachMode(Floats(weights, type));
  for (const Mode &mode : WeightedModes()) {
    const Outcome expected = Run(In(mode, Floats(weights)));
    EXPECT_TRUE(SameBits(Run(In(mode, Floats(weights, kFloat16))), expected)) << mode.name;
    EXPECT_TRUE(SameBits(Run(In(mode, Floats(weights, kBfloat16))), expected)) << mode.name;
    EXPECT_EQ(Run(In(mode, Floats(weights, kFloat64)))["out_edge_ids"].ids(),
              expected["out_edge_ids"].ids());
  }
}

TEST_P(SampleWeights, MayBeAColumnOfAMatrixOrOneRepeatedValue) {
  const FloatList weights = Among({1, 2, 7});
  Layout strided;
  strided.row_stride = 3;
  for (DLDataType type : kFloatTypes) CheckEachMode({Floats(weights, type), strided});
  CheckEachMode(Floats(weights, kFloat32, {graph_.num_slots(), 1}));
  strided.row_stride = 0;
  CheckEachMode({Floats(Among({2})), strided});
}

// Only slot 1 has a weight, which by slot or by place in the batch would be another's.
TEST_P(SampleWeights, AreReadByEdgeId) {
  const Graph graph = FromRows({{0}, {1, 2, 3}}, 4);
  for (const Mode &mode : WeightedModes()) {
    const SampleCall call =
        mode.On(graph, {1}, 3, Floats({0, 0, 0, 0, 0, 9})).With("edge_ids", Ids({3, 5, 0, 0}));
    for (const SampleCall &form : {call, call.independent() ? call : call.AsCoo()}) {
      const Outcome outcome = Run(form);
      EXPECT_EQ(outcome["out_cols"].ids(), IdList{1}) << mode.name;
      EXPECT_EQ(outcome["out_edge_ids"].ids(), IdList{5}) << mode.name;
    }
  }
}

TEST_P(SampleWeights, ScaledRowByRowByPowersOfTwoChangeNoBit) {
  const IdList rows = graph_.Rows();
  for (const auto &[type, step] : {std::pair{kFloat32, 50}, std::pair{kFloat64, 450}}) {
    const FloatList weights = Floats(Among({0, 0.1, 0.7, 1, 3.3, 41}), type).floats();
    FloatList scaled = weights;
    for (size_t i = 0; i < rows.size(); i++) {
      scaled[i] = std::ldexp(weights[i], static_cast<int>(rows[i] % 5 - 2) * step);
    }
    for (const Mode &mode : WeightedModes()) {
      EXPECT_TRUE(
          SameBits(Run(In(mode, Floats(scaled, type))), Run(In(mode, Floats(weights, type)))))
          << mode.name;
    }
  }
}

// Each light edge's square is under 2^-30 of the heavy one's, yet together they decide the scale.
TEST_P(SampleWeights, AddUpOverALongRowOfLightEdges) {
  const Graph graph = FromDegrees("one long row", {20000}, 20000);
  FloatList weights(graph.num_slots(), 3e-5);
  weights[0] = 1;
  for (const char *mode : {"weighted LABOR-0", "weighted LABOR-2"}) {
    const SampleCall call = FindMode(mode).On(graph, {0}, 19000, Floats(weights));
    EXPECT_TRUE(IsRight(call)) << mode;
  }
}

// Their squares are out of range.
TEST_P(SampleWeights, MayAllBeTinyOrVast) {
  for (double size : {1e-30, 1e30, 1e-44, FLT_MAX / 4.0}) {
    CheckEachMode(Floats(Among({size, 2 * size, 3.5 * size})));
  }
  for (double size : {1e-300, 1e300, 1e-320, DBL_MAX / 4}) {
    CheckEachMode(Floats(Among({size, 2 * size, 3.5 * size}), kFloat64));
  }
  CheckEachMode(Floats(Among({6e-8, 1e-6, 65504}), kFloat16));
}

TEST_P(SampleWeights, MayBeTinyAndVastInOneRow) {
  CheckEachMode(Floats(Among({1e-30, 1e30})));
  CheckEachMode(Floats(Among({1e-8, 1, 1e8})));
  CheckEachMode(Floats(Among({1e-300, 1, 1e300}), kFloat64));
}

// Rounds cap what a row bids for a vertex at 2^60, and so may favour other vertices than the
// paper's would. Any choice of those gives a sound sample.
TEST_P(SampleWeights, MaySpanMoreThanRoundsTellApart) {
  for (const Mode &mode : WeightedModes()) {
    const SampleCall call = In(mode, Floats(Among({1e-30, 1e-8, 1, 1e8, 1e30}))).AsBlock();
    if (!mode.options.Has("importance_rounds")) {
      EXPECT_TRUE(IsRight(call)) << mode.name;
      continue;
    }
    const Outcome block = Run(call);
    EXPECT_TRUE(Repeats(call, block)) << mode.name;
    ExpectRowMeansOfOne(block);
  }
}

TEST_P(SampleWeights, MayHaveOneEdgeOutweighALongRow) {
  for (double heavy : {1e2, 1e4, 1e6}) {
    CheckEachMode(Floats(Among({1, 2, 3})).WithFloat(graph_.num_slots() - 7, heavy));
  }
}

TEST_P(SampleWeights, HoweverLightAreKeptByAFanoutThatCoversTheRow) {
  const Graph graph = FromRows({Iota(4), Iota(40)}, 40);
  FloatList weights = {1, 0.01, 0.001, 1e-30};
  weights.resize(44, 1);
  for (const Mode &mode : WeightedModes()) {
    for (int key = 0; key < 20; key++) {
      const SampleCall call = mode.On(graph, {0, 1}, key % 2 ? 4 : -1, Floats(weights));
      EXPECT_EQ(Resized(Run(call.With("key", key))["out_edge_ids"], 4).ids(), Iota(4)) << mode.name;
    }
  }
}

TEST_P(SampleWeights, OfZeroOrMinusZeroAreNeverDrawn) {
  const FloatList weights = Among({0, -0.0, 0, 1, 2});
  CheckEachMode(Floats(weights));
  for (const Mode &mode : WeightedModes()) {
    for (int64_t fanout : {4, 15, -1}) {
      const IdList kept = Run(In(mode, Floats(weights), fanout))["out_edge_ids"].ids();
      EXPECT_FALSE(kept.empty());
      for (int64_t edge : kept) ASSERT_GT(weights[edge], 0) << mode.name;
      EXPECT_EQ(Run(In(mode, Floats(Among({0, -0.0})), fanout))["count"].ids(), IdList{0});
    }
  }
}

// dgl#5885. The second row gives the weightless edge's source a probability of its own.
TEST_P(SampleWeights, OfZeroSpoilNoImportance) {
  const Graph graph = FromRows({Iota(4), {0}}, 4);
  const SampleCall call = FindMode("LABOR-1").On(graph, {0, 1}, 2, Floats({0, 2, 1, 1, 1}));
  for (int key = 0; key < 30; key++) {
    for (const IdList &targets : {IdList{0}, IdList{0, 1}}) {
      const Outcome outcome = Run(call.With({{"key", key}, {"targets", Ids(targets)}}));
      for (int64_t edge : outcome["out_edge_ids"].ids()) EXPECT_NE(edge, 0);
      for (double value : outcome["importance"].floats()) EXPECT_TRUE(value > 0 && value <= 3);
    }
  }
}

TEST_P(SampleWeights, GiveImportancesThatSumToEachRowsCount) {
  for (const char *name : {"LABOR-1", "LABOR-*", "weighted LABOR-0", "weighted LABOR-*"}) {
    SCOPED_TRACE(name);
    ExpectRowMeansOfOne(Run(FindMode(name).On(graph_, EveryRow(graph_), 30).AsBlock()));
  }
}

HK_TEST_ON_EACH_DEVICE(SampleWeights);

}  // namespace
}  // namespace hktest
