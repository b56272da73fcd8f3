// The attention ops and their backward passes. The contract tests cover corrupt ids, threads,
// streams and graph capture.
#include "tests/reference/attention.h"

#include <cmath>

#include "tests/ops/random_cases.h"
#include "tests/support/attention_case.h"
#include "tests/support/fixture.h"
#include "tests/support/plans.h"

namespace hktest {
namespace {

constexpr double kInf = INFINITY, kNan = NAN;
constexpr double kUlps = 48;  // a lane adds some hundreds of terms in turn
constexpr std::nullopt_t kGat = std::nullopt;

// Empty, short and long rows, and the same of the transpose.
const Graph &SmallGraph() {
  static const Graph graph = [] {
    Graph made = FromDegrees("small", {0, 1, 2, 3, 5, 0, 33, 300, 17, 129, 4}, 12);
    for (int64_t &source : made.indices) source = source < 5 ? 0 : source;
    made.indices[0] = 3;
    return Padded(made, 3);
  }();
  return graph;
}

// One row that gathers each source once, with one head.
Args OneRow(const FloatList &scores, const FloatList &values, bool is_gat, DLDataType type) {
  const auto count = static_cast<int64_t>(scores.size());
  IdList sources(count);
  for (int64_t i = 0; i < count; i++) sources[i] = i;
  const Args graph = {{"indptr", Ids({0, count})}, {"indices", Ids(sources)}};
  const Array x = Floats(values, type, {count, 1, 1});
  if (!is_gat) {
    return graph.With(
        {{"q", Floats({1}, type, {1, 1, 1})}, {"k", Floats(scores, type, x.shape)}, {"v", x}});
  }
  return graph.With({{"x", x},
                     {"src_scores", Floats(scores, type, {count, 1})},
                     {"dst_scores", Floats({0}, type, {1, 1})},
                     {"slope", 1.0},
                     {"return_tangent", true}});
}

class Attention : public OnDevice {
 protected:
  static Outcome Forward(const Args &args) { return Run(AttentionOp(args), args); }
  static Outcome Backward(const Args &args) { return Run(AttentionOp(args) + ".backward", args); }

  static Array PlanOf(const Args &args, const std::string &prefix, int64_t num_cols,
                      const char *effort) {
    const Args csr = {{"indptr", args[prefix + "indptr"]},
                      {"indices", args[prefix + "indices"]},
                      {"num_cols", num_cols},
                      {"effort", effort}};
    return WithVastGain(Run("spmm.plan", csr)["plan"], csr);
  }

  // `args`, of any of the four ops, with a plan for each graph.
  static Args Planned(const Args &args, const char *effort) {
    const int64_t num_sources = args[args.Has("x") ? "x" : "v"].shape[0];
    const int64_t num_rows = args[args.Has("x") ? "dst_scores" : "q"].shape[0];
    Args planned =
        args.With("plan", PlanOf(args, "", args.Has("tangent") ? num_rows : num_sources, effort));
    if (!args.Has("back_indptr")) return planned;
    return planned.With("back_plan", PlanOf(args, "back_", num_rows, effort));
  }

  static void ExpectBothRight(const Args &args) {
    SCOPED_TRACE(Describe(args));
    const Outcome forward = Forward(args);
    ASSERT_TRUE(Succeeded(forward));
    const Args backward_args = AttentionBackwardArgs(args, forward.results);
    const Outcome backward = Backward(backward_args);
    ASSERT_TRUE(Succeeded(backward));
    const DLDataType type = forward["out"].dtype;
    const Args results = forward.results.With(backward.results);
    for (const auto &[name, expected] : reference::Attention(args, backward_args["grad"])) {
      // The scores' gradients come from `out` and `tangent`, which have been rounded.
      const bool is_of_scores = name.find("grad") == 0 && name != "grad_x" && name != "grad_v";
      const double rounding = type == kFloat16 ? 0x1p13 : type == kBfloat16 ? 0x1p16 : 0;
      EXPECT_EQ(reference::Mismatch(results[name], expected, kUlps + is_of_scores * rounding), "")
          << name;
    }
    for (const auto &[name, gradient] : backward.results) {
      EXPECT_EQ(gradient.array.shape, args[name.substr(5)].shape) << name;
      EXPECT_EQ(Name(gradient.array.dtype), Name(args[name.substr(5)].dtype)) << name;
    }
    EXPECT_EQ(Name(forward["log_sum"].dtype), type == kFloat64 ? "float64" : "float32");
  }

  // Runs `check` on a forward and a backward call of each op.
  template <typename Check>
  static void ForEachCall(const Graph &graph, AttentionCase spec, const Check &check) {
    for (const std::optional<int64_t> key_width : {std::optional<int64_t>(), spec.key_width}) {
      spec.key_width = key_width;
      const Args forward = AttentionArgs(graph, spec);
      SCOPED_TRACE(Describe(forward));
      check(AttentionOp(forward), forward);
      check(AttentionOp(forward) + ".backward",
            AttentionBackwardArgs(forward, Forward(forward).results));
    }
  }
};

TEST_P(Attention, MatchesTheReferenceOnEveryGraphShape) {
  for (const Graph &graph : GraphShapes()) {
    SCOPED_TRACE(graph.name);
    ExpectBothRight(AttentionArgs(graph, {2, 4, kGat}));
    ExpectBothRight(AttentionArgs(graph, {1, 3, 2, kFloat32, 0.25, true, kInt64, kInt64}));
  }
}

TEST_P(Attention, MatchesTheReferenceForEveryTypeAndShape) {
  const std::pair<int64_t, int64_t> shapes[] = {{1, 1},  {1, 7},   {8, 8},  {8, 16},
                                                {3, 47}, {4, 64},  {5, 12}, {37, 1},
                                                {19, 4}, {2, 256}, {16, 16}};
  int turn = 0;
  for (DLDataType type : kFloatTypes) {
    for (const auto &[heads, width] : shapes) {
      AttentionCase spec = {heads, width, kGat, type, turn % 3 ? 0 : 0.5, turn % 2 == 1};
      spec.offset_type = kIdTypes[turn / 2 % 2];
      spec.id_type = kIdTypes[turn++ / 4 % 2];
      ExpectBothRight(AttentionArgs(SmallGraph(), spec));
      spec.key_width = width;
      ExpectBothRight(AttentionArgs(SmallGraph(), spec));
    }
  }
}

TEST_P(Attention, MatchesTheReferenceOnWideHeadsAndUnequalWidths) {
  for (const AttentionCase &spec : std::vector<AttentionCase>{{1, 1000, kGat, kFloat32, 0.5},
                                                              {2, 131, kGat},
                                                              {1, 1000, 8},
                                                              {2, 8, 300, kFloat16, 0.5},
                                                              {3, 32, 4},
                                                              {3, 5, 64, kFloat64},
                                                              {2, 260, 129}}) {
    ExpectBothRight(AttentionArgs(SmallGraph(), spec));
  }
}

TEST_P(Attention, TakesNoHeadsAndNoColumns) {
  for (const AttentionCase &spec : std::vector<AttentionCase>{
           {0, 4, kGat}, {3, 0, kGat}, {0, 4, 4}, {2, 0, 4}, {2, 4, 0}, {2, 0, 0}}) {
    ExpectBothRight(AttentionArgs(SmallGraph(), spec));
  }
}

TEST_P(Attention, TakesFloat32ScoresBesideHalves) {
  const Args full = AttentionArgs(SmallGraph(), {3, 8});
  for (DLDataType type : {kFloat16, kBfloat16}) {
    const Args halves = AttentionArgs(SmallGraph(), {3, 8, kGat, type});
    ExpectBothRight(halves.With("src_scores", full["src_scores"]));
    ExpectBothRight(halves.With("dst_scores", full["dst_scores"]));
  }
}

TEST_P(Attention, TakesAnySlopeAndScale) {
  for (double factor : {0.0, 1.0, -0.5, 2.0}) {
    ExpectBothRight(AttentionArgs(SmallGraph(), {2, 8}).With("slope", factor));
    ExpectBothRight(AttentionArgs(SmallGraph(), {2, 8, 4}).With("scale", factor));
  }
}

TEST_P(Attention, TheSlopeAppliesAtZero) {
  ExpectBothRight(OneRow({0, 1, -1}, {1, 2, 4}, true, kFloat32).With("slope", 0.25));
}

// CUDA shares a run among more lanes as the mean degree rises, and joins many runs in parallel.
TEST_P(Attention, HugeGraphsMatchTheReference) {
  const Graph hubs = FromDegrees("hubs", Join({{3, 1100000}, IdList(5000, 2), {70000}}), 4000);
  ExpectBothRight(AttentionArgs(hubs, {2, 4, kGat, kFloat32, 0.1}));
  for (int64_t degree : {2, 12, 40, 300}) {
    const Graph graph = Skewed(60000 / degree, degree, 60000 / degree);
    ExpectBothRight(AttentionArgs(graph, {8, 16, kGat, kFloat32, 0.5}));
    ExpectBothRight(AttentionArgs(graph, {2, 8, 8}));
  }
}

TEST_P(Attention, HugeTablesOfSourcesGiveWhatTheirUsedRowsGive) {
  constexpr int64_t kUsed = 500, kNodes = 150000, kPadding = 20000000;
  const Graph graph = Skewed(kUsed, 100, kUsed);
  const Args small = AttentionArgs(graph, {7, 16, kGat, kFloat32, 0.5});
  const auto grown = [](Array array, int64_t num_rows) {
    array.shape[0] = num_rows;
    array.bytes.resize(array.size() * array.item_bytes());
    return array;
  };
  IdList indptr = graph.indptr;
  indptr.resize(kNodes + 1, indptr.back());
  Args large =
      small.With({{"indptr", Ids(indptr)}, {"indices", grown(small["indices"], kPadding)}});
  for (const char *name : {"x", "src_scores", "dst_scores"}) {
    large.Set(name, grown(small[name], kNodes));
  }
  const Outcome forward = Forward(large);
  const Args backward = AttentionBackwardArgs(large, forward.results);
  const Args results = forward.results.With(Backward(backward).results);
  for (const auto &[name, expected] : reference::Attention(small, grown(backward["grad"], kUsed))) {
    EXPECT_EQ(reference::Mismatch(grown(results[name], kUsed), expected, kUlps), "") << name;
  }
}

// This pins the gradients without the reference's formulas.
TEST_P(Attention, GradientsMatchFiniteDifferences) {
  constexpr double kStep = 1e-6;
  const Graph graph = FromDegrees("", {3, 0, 1, 6}, 5);
  for (const AttentionCase &spec :
       {AttentionCase{2, 3, kGat, kFloat64, 0.25}, AttentionCase{2, 3, 2, kFloat64, 0.25}}) {
    const Args args = AttentionArgs(graph, spec);
    const Args backward = AttentionBackwardArgs(args, Forward(args).results);
    const FloatList grad = backward["grad"].floats();
    const Outcome gradients = Backward(backward);
    ASSERT_EQ(gradients.results.size(), 3u);
    for (const Arg &gradient : gradients.results) {
      const std::string input = gradient.name.substr(5);
      const FloatList values = args[input].floats(), slopes = gradient.value.array.floats();
      for (size_t i = 0; i < values.size(); i++) {
        double change = 0;
        for (double sign : {1, -1}) {
          const Array moved = args[input].WithFloat(i, values[i] + sign * kStep);
          const FloatList out = Forward(args.With(input, moved))["out"].floats();
          for (size_t j = 0; j < out.size(); j++) change += sign * out[j] * grad[j];
        }
        EXPECT_NEAR(slopes[i], change / (2 * kStep), 1e-7) << input << " " << i;
      }
    }
  }
}

TEST_P(Attention, DoesNotOverflow) {
  for (bool is_gat : {true, false}) {
    for (DLDataType type : kFloatTypes) {
      const Args args = OneRow({900, -900, 900}, {1, 64, 2}, is_gat, type);
      EXPECT_EQ(Forward(args)["out"].floats(), FloatList{1.5});
      ExpectBothRight(args);
    }
    const double most = std::numeric_limits<float>::max();
    for (size_t count : {2, 4096}) {
      FloatList scores(count, -most), values(count, 3);
      EXPECT_EQ(Forward(OneRow(scores, values, is_gat, kFloat32))["out"].floats(), FloatList{3});
      scores.back() = most;
      values.back() = 5;
      const Outcome outcome = Forward(OneRow(scores, values, is_gat, kFloat32));
      EXPECT_EQ(outcome["out"].floats(), FloatList{5});
      EXPECT_EQ(outcome["log_sum"].floats(), FloatList{most});
    }
  }
}

TEST_P(Attention, FollowsEdgeSoftmaxOnScoresThatAreNotFinite) {
  for (bool is_gat : {true, false}) {
    for (size_t count : {3, 1000}) {
      const auto with_last = [&](double rest, double last) {
        FloatList scores(count, rest), values(count, 1);
        scores.back() = last;
        values.back() = 2;
        return OneRow(scores, values, is_gat, kFloat32);
      };
      const Outcome masked = Forward(with_last(-kInf, -300));
      EXPECT_EQ(masked["out"].floats(), FloatList{2});
      EXPECT_EQ(masked["log_sum"].floats(), FloatList{-300});
      if (is_gat) ExpectBothRight(with_last(-kInf, -3));
      for (const Args &args : {with_last(-kInf, -kInf), with_last(0, kInf), with_last(0, kNan)}) {
        EXPECT_TRUE(std::isnan(Forward(args)["out"].floats()[0]));
      }
    }
  }
}

TEST_P(Attention, ANanReachesOnlyWhatDependsOnIt) {
  const Args gat = AttentionArgs(SmallGraph(), {3, 8});
  const Args dot = AttentionArgs(SmallGraph(), {3, 8, 8});
  // Source 3 has one edge, and source 2 none. Both lose a value of their second head.
  for (int64_t source : {2, 3}) {
    ExpectBothRight(gat.With("src_scores", gat["src_scores"].WithFloat(3 * source + 1, kNan)));
    ExpectBothRight(gat.With("x", gat["x"].WithFloat(24 * source + 9, kNan)));
    ExpectBothRight(dot.With("k", dot["k"].WithFloat(24 * source + 9, kNan)));
    ExpectBothRight(dot.With("v", dot["v"].WithFloat(24 * source + 9, kNan)));
  }
}

// With one edge in each row, `out` shows the mask itself.
TEST_P(Attention, DropsEachEdgeAndHeadIndependently) {
  constexpr int64_t kRows = 20000, kHeads = 6;
  constexpr double kChance = 0.75;
  const Args args = AttentionArgs(FromDegrees("", IdList(kRows, 1), 1), {kHeads, 1})
                        .With("x", Floats(FloatList(kHeads, 1), kFloat32, {1, kHeads, 1}));
  const auto mask = [&](int key) {
    return Forward(args.With({{"dropout", kChance}, {"key", key}}))["out"].floats();
  };
  const FloatList first = mask(1), second = mask(2);
  const auto expect_share = [&](double chance, const auto &holds) {
    const int64_t count = (kRows - 1) * kHeads;
    int64_t hits = 0;
    for (int64_t i = 0; i < count; i++) hits += holds(i);
    EXPECT_NEAR(hits, count * chance, 5 * std::sqrt(count * chance));
  };
  for (double value : first) ASSERT_TRUE(value == 0 || value == 4) << value;
  const double kept = 1 - kChance;
  expect_share(kept, [&](int64_t i) { return first[i] > 0; });
  expect_share(kept * kept, [&](int64_t i) { return first[i] > 0 && second[i] > 0; });
  for (int64_t distance : {int64_t{1}, int64_t{4}, kHeads}) {
    expect_share(kept * kept, [&](int64_t i) { return first[i] > 0 && first[i + distance] > 0; });
  }
}

TEST_P(Attention, DropoutOfOneLeavesZerosAndOfZeroReadsNoIds) {
  ForEachCall(SmallGraph(), {3, 4, 4, kFloat32, 1}, [](const std::string &op, const Args &args) {
    const Outcome outcome = Run(op, args);
    ASSERT_TRUE(Succeeded(outcome));
    for (const auto &[name, result] : outcome.results.Without("log_sum")) {
      EXPECT_EQ(result.array.floats(), FloatList(result.array.size(), 0)) << name;
    }
    const Args off = args.With("dropout", 0.0);
    const Array bad_ids = Ids(IdList(args["indices"].size(), -2));
    EXPECT_TRUE(SameBits(Run(op, off.With("edge_ids", bad_ids)), Run(op, off.Without("key"))));
  });
}

TEST_P(Attention, TheTangentChangesNoOtherBit) {
  const Args args = AttentionArgs(SmallGraph(), {3, 8});
  EXPECT_TRUE(
      Gave(Forward(args.Without("return_tangent")), Forward(args).results.Without("tangent")));
}

TEST_P(Attention, BitsDoNotDependOnLayoutOrIdTypes) {
  for (const AttentionCase &spec :
       {AttentionCase{8, 16, 16, kFloat32, 0.5}, AttentionCase{3, 8, 24, kFloat16},
        AttentionCase{1, 256, 256, kBfloat16}, AttentionCase{2, 5, 3, kFloat64}}) {
    ForEachCall(SmallGraph(), spec, [](const std::string &op, const Args &args) {
      const Outcome plain = Run(op, args);
      Args changed = args;
      for (auto [name, value] : args.Tensors().With(DestinationsLike(plain.results))) {
        if (value.array.holds_ids()) {
          value.array = Ids(value.array.ids(), kInt64);
        } else {
          value.layout = {1, 0, Product(value.array.features()) + 3, true};
        }
        changed.Set(name, value);
      }
      EXPECT_TRUE(SameBits(Run(op, changed), plain));
    });
  }
}

TEST_P(Attention, BitsDoNotDependOnThePlanOrTheSchedule) {
  for (const Graph &graph :
       {SmallGraph(), Skewed(3000, 20, 2000), Padded(FromDegrees("", {}, 5), 4)}) {
    ForEachCall(graph, {4, 8, 8, kFloat32, 0.25}, [](const std::string &op, const Args &args) {
      const Outcome plain = Run(op, args);
      for (const char *effort : {"quick", "thorough"}) {
        EXPECT_TRUE(SameBits(Run(op, Planned(args, effort)), plain)) << effort;
      }
      for (Host::Schedule schedule : {Host::kInReverse, Host::kOnThreads}) {
        Host host;
        host.LendThreads(schedule);
        Call call(FindOp(op), args, device());
        call.raw().host = host.raw();
        EXPECT_TRUE(SameBits(call.Run(), plain));
      }
    });
  }
}

TEST_P(Attention, RefusesADamagedPlan) {
  ForEachCall(SmallGraph(), {2, 4, 4}, [](const std::string &op, const Args &args) {
    for (const char *effort : {"quick", "thorough"}) {
      const Args planned = Planned(args, effort);
      for (const char *name : {"plan", "back_plan"}) {
        if (!planned.Has(name)) continue;
        const Array &plan = planned[name];
        Array stamped = plan, half = Random(1).Garbage(kUint8, plan.shape);
        stamped.bytes[24]++;
        std::copy_n(plan.bytes.begin(), plan.size() / 2, half.bytes.begin());
        for (const Array &damaged : {stamped, half, Array(kUint8, {plan.size() + 1})}) {
          EXPECT_TRUE(Refused(Run(op, planned.With(name, damaged)), HK_ERR_ARGUMENT, name));
        }
      }
    }
  });
}

TEST_P(Attention, RefusesWhatDoesNotFit) {
  ForEachCall(SmallGraph(), {2, 4, 3}, [](const std::string &op, const Args &args) {
    const auto refuses = [&](const Args &changes, const std::string &phrase) {
      return Refused(Run(op, args.With(changes)), HK_ERR_ARGUMENT, phrase);
    };
    EXPECT_TRUE(refuses({{"dropout", 0.5}}, "key is missing"));
    for (double chance : {-0.5, 1.5, kNan}) EXPECT_TRUE(refuses({{"dropout", chance}}, "dropout"));
    const char *factor = args.Has("x") ? "slope" : "scale";
    EXPECT_TRUE(refuses({{factor, kInf}}, factor));
    EXPECT_TRUE(refuses({{"edge_ids", Ids({0})}}, "edge_ids has 1 entries"));
    for (const auto &[name, value] : args.Tensors()) {
      const Array &array = value.array;
      if (array.holds_ids()) continue;
      EXPECT_TRUE(refuses({{name, Array(array.dtype, {})}}, "has shape")) << name;
      EXPECT_TRUE(refuses({{name, Array(kFloat64, array.shape)}}, "float64")) << name;
      for (size_t axis = 0; axis < 2; axis++) {
        Shape shape = array.shape;
        shape[axis]++;
        EXPECT_TRUE(refuses({{name, Array(array.dtype, shape)}}, "has")) << name << axis;
      }
    }
  });
}

TEST_P(Attention, ChecksTheOffsetOfAGraphWithNoRows) {
  ForEachCall(FromDegrees("", {}, 0), {2, 4, 3}, [](const std::string &op, const Args &args) {
    EXPECT_TRUE(Refused(Run(op, args.With("indptr", Ids({1}))), HK_ERR_INDEX, "indptr[0] is 1"));
  });
}

TEST_P(Attention, RandomCombinations) {
  ForRandomGraphs(40, [](const Graph &graph, Random &random) {
    const std::optional<int64_t> key_widths[] = {kGat, AnySize(random, 40)};
    const AttentionCase spec{AnySize(random, 12),       AnySize(random, 40),
                             AnyOf(random, key_widths), AnyOf(random, kFloatTypes),
                             random.Below(2) * 0.3,     random.Below(2) == 0,
                             AnyOf(random, kIdTypes),   AnyOf(random, kIdTypes)};
    const Args args = AttentionArgs(graph, spec);
    ExpectBothRight(random.Below(2) ? Planned(args, "thorough") : args);
  });
}

HK_TEST_ON_EACH_DEVICE(Attention);

}  // namespace
}  // namespace hktest
