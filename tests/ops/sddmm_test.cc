// SDDMM against the reference, what must not change its bits, and its own rules for arguments.
// tests/abi has the rules that every op shares.
#include "tests/reference/sddmm.h"

#include <cmath>

#include "tests/ops/random_cases.h"
#include "tests/support/fixture.h"
#include "tests/support/sddmm_case.h"

namespace hktest {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;

constexpr const char *kOps[] = {"add", "sub", "mul", "div", "copy_lhs", "copy_rhs", "dot"};

AssertionResult Compare(const Outcome &outcome, const reference::SddmmAnswer &answer) {
  if (outcome.status != HK_OK) return Succeeded(outcome);
  const Array &out = outcome["out"];
  if (!(out.dtype == answer.dtype) || out.shape != answer.shape) {
    return AssertionFailure() << "out " << Difference(out, Array(answer.dtype, answer.shape));
  }
  const FloatList values = out.floats();
  for (size_t i = 0; i < values.size(); i++) {
    const double got = values[i], want = answer.out[i], slack = answer.slack[i];
    if (got == want || (std::isnan(got) && std::isnan(want))) continue;
    if (RoundTo(out.dtype, want - slack) <= got && got <= RoundTo(out.dtype, want + slack))
      continue;
    return AssertionFailure() << "out has " << got << " at " << i << "; expected " << want
                              << " within " << slack;
  }
  return testing::AssertionSuccess();
}

// More than one step of a plan, with a row that crosses a cut.
const Graph &SmallGraph() {
  static const Graph graph = FromDegrees("small", {3, 0, 1, 270, 0, 0, 9, 2}, 13);
  return graph;
}

class Sddmm : public OnDevice {
 protected:
  static Outcome Result(const Args &args) { return Run("sddmm.csr", args); }
  static AssertionResult IsRight(const Args &args) {
    AssertionResult result = Compare(Result(args), reference::Sddmm(args));
    if (!result) result << "\n  in " << Describe(args);
    return result;
  }
  static Array Plan(const Graph &graph) { return Run("spmm.plan", PlanArgs(graph))["plan"]; }
};

TEST_P(Sddmm, DotsTheSourceWithTheDestinationByDefault) {
  const Args args = {{"indptr", Ids({0, 2, 3})},
                     {"indices", Ids({2, 0, 1})},
                     {"lhs", Floats({1, 2, 3, 4, 5, 6}, kFloat32, {3, 2})},
                     {"rhs", Floats({1, 10, 100, 1000}, kFloat32, {2, 2})}};
  EXPECT_TRUE(Gave(Result(args), {{"out", Floats({65, 21, 4300}, kFloat32, {3, 1})}}));
}

TEST_P(Sddmm, TakesEveryOpAndPairOfTargets) {
  for (const char *op : kOps) {
    for (const char *targets : {"uu", "uv", "ue", "vu", "vv", "ve", "eu", "ev", "ee"}) {
      for (EdgeIds edge_ids : {EdgeIds::kNone, EdgeIds::kScattered}) {
        EXPECT_TRUE(IsRight(SddmmArgs(SmallGraph(), {op, {4}, {4}, kFloat32, targets, edge_ids})));
      }
    }
  }
}

TEST_P(Sddmm, IsRightOnEveryGraphShapeWithAndWithoutAPlan) {
  for (const Graph &graph : GraphShapes()) {
    SCOPED_TRACE(graph.name);
    EXPECT_TRUE(IsRight(SddmmArgs(graph, {"dot", {4}, {4}})));
    const SddmmCase mapped = {"sub", {}, {}, kFloat32, "vu", EdgeIds::kScattered};
    EXPECT_TRUE(IsRight(SddmmArgs(graph, mapped, kInt64).With("plan", Plan(graph))));
  }
}

TEST_P(Sddmm, TakesEveryWidthAndType) {
  const Graph graph = FromDegrees("tiny", {3, 0, 1, 38, 9}, 13);
  for (DLDataType dtype : kFloatTypes) {
    for (int64_t width : {0, 1, 2, 3, 4, 7, 8, 12, 16, 24, 33, 47, 64, 128, 136, 256, 301}) {
      for (const char *op : {"dot", "add", "copy_rhs"}) {
        EXPECT_TRUE(IsRight(SddmmArgs(graph, {op, {width}, {width}, dtype})));
      }
    }
  }
}

TEST_P(Sddmm, DotsEachHead) {
  const Graph graph = FromDegrees("tiny", {3, 0, 1, 38, 9}, 13);
  for (DLDataType dtype : kFloatTypes) {
    for (const Shape &heads : std::vector<Shape>{
             {8, 8}, {8, 16}, {3, 4}, {5, 7}, {4, 1}, {37, 8}, {6, 40}, {2, 136}, {0, 4}, {3, 0}}) {
      EXPECT_TRUE(IsRight(SddmmArgs(graph, {"dot", heads, heads, dtype})));
    }
  }
}

TEST_P(Sddmm, BroadcastsAsNumPyDoes) {
  const std::pair<Shape, Shape> pairs[] = {
      {{}, {}},         {{}, {1}},        {{20}, {}},          {{1}, {20}},
      {{4, 8}, {4, 1}}, {{3, 1}, {1, 4}}, {{2, 1, 3}, {5, 1}}, {{2, 0}, {1}}};
  for (const auto &[lhs, rhs] : pairs) {
    for (DLDataType dtype : {kFloat16, kFloat32, kFloat64}) {
      EXPECT_TRUE(IsRight(SddmmArgs(SmallGraph(), {"div", lhs, rhs, dtype, "ue"})));
      EXPECT_TRUE(IsRight(SddmmArgs(SmallGraph(), {"sub", rhs, lhs, dtype, "vu"})));
      Shape left = lhs, right = rhs;
      left.push_back(4);
      right.push_back(4);
      EXPECT_TRUE(IsRight(SddmmArgs(SmallGraph(), {"dot", left, right, dtype, "vu"})));
    }
  }
  EXPECT_TRUE(IsRight(SddmmArgs(SmallGraph(), {"dot", {}, {}})));
  EXPECT_TRUE(IsRight(SddmmArgs(SmallGraph(), {"dot", {}, {3, 1}})));
}

TEST_P(Sddmm, PairsAHalfOnlyWithItselfOrFloat32AndRoundsOnce) {
  for (DLDataType lhs : kFloatTypes) {
    for (DLDataType rhs : kFloatTypes) {
      for (const char *op : {"dot", "div", "mul"}) {
        const Args args =
            SddmmArgs(SmallGraph(), {op, {24}, {24}, lhs, "vu", {}, Values::kReal, rhs});
        const bool pairs = lhs == rhs || lhs.bits + rhs.bits == 48;
        EXPECT_TRUE(pairs ? IsRight(args) : Refused(Result(args), HK_ERR_ARGUMENT, "rhs"));
      }
    }
  }
}

TEST_P(Sddmm, KeepsNaNsAndInfinitiesToTheirOwnEdges) {
  for (int64_t width : {5, 12, 136}) {
    for (const char *op : {"dot", "mul"}) {
      const Args args = SddmmArgs(SmallGraph(), {op, {width}, {width}});
      EXPECT_TRUE(IsRight(args.With({{"lhs", args["lhs"].WithFloat(3 * width, NAN)},
                                     {"rhs", args["rhs"].WithFloat(width - 1, INFINITY)}})));
    }
  }
}

TEST_P(Sddmm, GivesZeroForPaddingAndUnnamedRowsAndReadsNeitherOnesIds) {
  const Graph graph = Padded(SmallGraph(), 600);
  for (const Shape &features : {Shape{3}, Shape{72}}) {
    for (int64_t gap : {0, 3}) {
      for (EdgeIds edge_ids : {EdgeIds::kNone, EdgeIds::kScattered}) {
        Args args = SddmmArgs(graph, {"mul", features, features, kFloat32, "ue", edge_ids});
        if (args.Has("edge_ids")) args.Set("edge_ids", args["edge_ids"].WithId(300, -1));
        const Layout strided = {0, 0, features[0] + gap};
        EXPECT_TRUE(IsRight(args.With(DestinationsLike(Result(args).results, strided))));
      }
    }
  }
}

TEST_P(Sddmm, TakesItsRowsFromAnEdgeOperand) {
  for (const char *targets : {"ue", "ev"}) {
    const Args args =
        SddmmArgs(SmallGraph(), {"add", {}, {}, kFloat32, targets, EdgeIds::kScattered});
    EXPECT_TRUE(SameBits(Result(args.Without("num_edges")), Result(args)));
  }
}

TEST_P(Sddmm, GivesARepeatedEdgeIdOneOfItsResults) {
  const Args args = {{"indptr", Ids({0, 2, 3})},
                     {"indices", Ids({2, 0, 1})},
                     {"lhs", Floats({1, 2, 3})},
                     {"op", "copy_lhs"},
                     {"edge_ids", Ids({1, 0, 1})}};
  const FloatList out = Result(args)["out"].floats();
  EXPECT_TRUE(out == (FloatList{1, 2, 0}) || out == (FloatList{1, 3, 0}));
}

TEST_P(Sddmm, DoesNotReadSourcesThatIndexNothing) {
  const Args args = SddmmArgs(SmallGraph(), {"add", {2}, {2}, kFloat32, "ve"});
  EXPECT_TRUE(IsRight(args.With("indices", Ids(IdList(SmallGraph().num_slots(), -5)))));
}

// Random reals, so that any change in the order of a sum shows.
TEST_P(Sddmm, BitsDoNotDependOnIdTypesAPlanAlignmentOrStrides) {
  const Graph &graph = SmallGraph();
  for (DLDataType dtype : {kFloat16, kFloat32, kFloat64}) {
    for (const Shape &shape : std::vector<Shape>{{16}, {47}, {200}, {4, 8}, {3, 24}}) {
      const SddmmCase spec = {"dot", shape, shape, dtype, "uv", {}, Values::kReal};
      const Args args = SddmmArgs(graph, spec);
      SCOPED_TRACE(Describe(args));
      const Outcome expected = Result(args);
      EXPECT_TRUE(SameBits(Result(SddmmArgs(graph, spec, kInt64, kInt64)), expected));
      for (int64_t shift : {0, 1}) {
        EXPECT_TRUE(SameBits(Result(args.With("plan", {Plan(graph), {shift}})), expected));
      }
      for (const Layout &layout : {Layout{1}, Layout{0, 0, Product(shape) + 1}}) {
        EXPECT_TRUE(SameBits(Result(args.With("lhs", {args["lhs"], layout})), expected));
        EXPECT_TRUE(SameBits(Result(args.With("rhs", {args["rhs"], layout})), expected));
      }
    }
  }
}

TEST_P(Sddmm, RefusesOrIgnoresDamageToAPlan) {
  const Graph graph = Skewed(300, 9, 50);
  const Args args = SddmmArgs(graph, {"dot", {512}, {512}});  // so wide that every cut is used
  const Array plan = Plan(graph);
  const Outcome expected = Result(args);
  Call call(FindOp("sddmm.csr"), args.With("plan", plan), device());
  for (int64_t word = 0; word < plan.size(); word += 8) {
    for (const auto &[byte, change] : {std::pair{0, 1}, std::pair{0, -1}, std::pair{7, 128}}) {
      Array damaged = plan;
      damaged.bytes[word + byte] += change;
      call.tensor("plan").Write(damaged);
      const Outcome outcome = call.Run();
      EXPECT_TRUE(outcome.status == HK_OK ? SameBits(outcome, expected)
                                          : Refused(outcome, HK_ERR_ARGUMENT, "plan"));
    }
  }
  Graph renumbered = graph;
  for (int64_t &id : renumbered.indices) id = (id + 1) % graph.num_cols;
  EXPECT_TRUE(Refused(Result(args.With("plan", Plan(renumbered))), HK_ERR_ARGUMENT, "plan"));
}

TEST_P(Sddmm, NamesTheArgumentThatBreaksARule) {
  // Three rows, four edges, five sources.
  const Args valid = {{"indptr", Ids({0, 1, 1, 4})},
                      {"indices", Ids({4, 0, 1, 2})},
                      {"lhs", Array(kFloat32, {5, 2, 3})},
                      {"rhs", Array(kFloat32, {3, 2, 3})}};
  const Array edge_ids = Ids({0, 1, 4, 3});
  const std::tuple<Args, const char *, hk_status> mistakes[] = {
      {{{"lhs", {}}}, "lhs", HK_ERR_ARGUMENT},
      {{{"op", "copy_lhs"}}, "rhs", HK_ERR_ARGUMENT},
      {{{"op", "copy_rhs"}}, "lhs", HK_ERR_ARGUMENT},
      {{{"lhs", Array(kFloat32, {})}}, "lhs", HK_ERR_ARGUMENT},
      {{{"rhs", Array(kFloat32, {4, 2, 3})}}, "rhs", HK_ERR_ARGUMENT},
      {{{"rhs", Array(kFloat32, {3, 2, 1})}}, "rhs", HK_ERR_ARGUMENT},
      {{{"rhs", Array(kFloat32, {3, 4, 3})}}, "rhs", HK_ERR_ARGUMENT},
      {{{"rhs_target", "e"}}, "rhs", HK_ERR_ARGUMENT},
      {{{"num_edges", 5}}, "num_edges", HK_ERR_ARGUMENT},
      {{{"num_edges", -1}, {"edge_ids", edge_ids}}, "num_edges", HK_ERR_ARGUMENT},
      {{{"edge_ids", Ids({0, 1, 2})}}, "edge_ids", HK_ERR_ARGUMENT},
      {{{"edge_ids", edge_ids}}, "the rows of out", HK_ERR_INDEX},
      {{{"edge_ids", edge_ids}, {"num_edges", 9}, {"rhs_target", "e"}},
       "the rows of rhs",
       HK_ERR_INDEX},
      {{{"rhs_target", "u"}}, "the rows of rhs", HK_ERR_INDEX},
      {{{"lhs", Array(kFloat32, {0, 2, 3})}}, "indices", HK_ERR_INDEX},
      {{{"indptr", Ids({0, 2, 1, 4})}}, "indptr", HK_ERR_INDEX},
      {{{"indptr", Ids({1})}, {"rhs_target", "u"}}, "indptr", HK_ERR_INDEX},
  };
  for (const auto &[change, culprit, status] : mistakes) {
    EXPECT_TRUE(Refused(Result(valid.With(change)), status, culprit)) << Describe(change);
  }
  EXPECT_TRUE(Succeeded(Result(valid)));
}

TEST_P(Sddmm, RandomCombinations) {
  ForRandomGraphs(60, [](const Graph &graph, Random &random) {
    const int64_t heads = AnySize(random, 6), depth = AnySize(random, 80);
    const Shape forms[] = {{heads, depth}, {1, depth}, {depth}};
    const SddmmCase spec{AnyOf(random, kOps),
                         AnyOf(random, forms),
                         AnyOf(random, forms),
                         AnyOf(random, kFloatTypes),
                         {"uve"[random.Below(3)], "uve"[random.Below(3)]},
                         static_cast<EdgeIds>(random.Below(3)),
                         static_cast<Values>(random.Below(2))};
    const DLDataType offset_type = AnyOf(random, kIdTypes);
    EXPECT_TRUE(IsRight(SddmmArgs(graph, spec, offset_type, AnyOf(random, kIdTypes))));
  });
}

HK_TEST_ON_EACH_DEVICE(Sddmm);

class SddmmOnGpu : public Sddmm {};

TEST_P(SddmmOnGpu, SkipsOnlyTheBadEdgeWhenErrorsAreDeferred) {
  const FaultWord word(device());
  const Args args = SddmmArgs(SmallGraph(), {});
  const Array expected = Result(args)["out"].WithFloat(40, 0);
  Call call(FindOp("sddmm.csr"), args.With("indices", args["indices"].WithId(40, 13)), device());
  call.raw().fault = word.get();
  EXPECT_TRUE(Gave(call.Run(), {{"out", expected}}));
  EXPECT_EQ(HK_FAULT_STATUS(*word.get()), HK_ERR_INDEX);
}

// Large graphs get larger parts, and sources that outgrow the L2 are taken in bands.
TEST_P(SddmmOnGpu, HugeGraphs) {
  const Graph skewed = Padded(Skewed(200000, 16, 50000), 1000);
  EXPECT_TRUE(IsRight(SddmmArgs(skewed, {"dot", {16}, {16}})));
  EXPECT_TRUE(IsRight(SddmmArgs(skewed, {"add", {}, {}})));
  const Graph dense = Padded(Skewed(12000, 300, 70000), 1000);
  EXPECT_TRUE(IsRight(SddmmArgs(dense, {"dot", {256}, {256}})));
  EXPECT_TRUE(
      IsRight(SddmmArgs(dense, {"dot", {2, 128}, {128}, kFloat32, "uv", EdgeIds::kScattered})));
  EXPECT_TRUE(IsRight(SddmmArgs(dense, {"dot", {128}, {128}, kFloat64}, kInt64, kInt64)));
  const Args args = SddmmArgs(dense, {"dot", {256}, {256}});
  Call call(FindOp("sddmm.csr"), args.With("indices", args["indices"].WithId(40, 70000)), device());
  EXPECT_EQ(call.Run().status, HK_ERR_INDEX);
}

HK_TEST_ON(SddmmOnGpu, kDLCUDA);

}  // namespace
}  // namespace hktest
