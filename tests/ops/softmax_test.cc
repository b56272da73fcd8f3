// softmax.edges and its backward pass. The contract tests cover bad ids, threads and streams.
#include "tests/reference/softmax.h"

#include <cmath>
#include <limits>

#include "tests/ops/random_cases.h"
#include "tests/support/fixture.h"
#include "tests/support/graphs.h"

namespace hktest {
namespace {

constexpr double kInf = INFINITY, kNan = NAN;
constexpr double kUlps = 48;  // a lane adds some hundreds of terms in turn

struct Case {
  Shape features;
  DLDataType type = kFloat32;
  bool mapped = false;
  DLDataType ids = kInt32;
};

Array Uniform(Random &random, double low, double high, DLDataType type, const Shape &shape) {
  FloatList values(Product(shape));
  for (double &value : values) value = low + (high - low) * random.Uniform();
  return Floats(values, type, shape);
}

// A map leaves some edges unnamed, and has no valid id in the padding.
Args ForwardArgs(const Graph &graph, const Case &spec) {
  Random random(1);
  Args args = {{"indptr", Ids(graph.indptr, spec.ids)}};
  Shape shape = spec.features;
  shape.insert(shape.begin(), graph.num_slots() + (spec.mapped ? 5 : 0));
  if (spec.mapped) {
    IdList edge_ids = random.Permutation(shape[0]);
    edge_ids.resize(graph.indptr.back());
    edge_ids.resize(graph.num_slots(), -7);
    args.Set("edge_ids", Ids(edge_ids, spec.ids));
  }
  return args.With("scores", Uniform(random, -6, 6, spec.type, shape));
}

Args BackwardArgs(const Args &forward, const Array &y) {
  Random random(2);
  return forward.Without("scores").With(
      {{"y", y}, {"grad", Uniform(random, -1, 2, y.dtype, y.shape)}});
}

Args OneRow(const Array &scores) {
  return {{"indptr", Ids({0, scores.shape[0]})}, {"scores", scores}};
}

// Short rows, one that a worker reads twice, and a hub, on either device and at any width.
const Graph &EveryKindOfRow() {
  static const Graph graph = FromDegrees("every kind", {3, 0, 700, 17, 4100, 1, 34000, 2, 40}, 1);
  return graph;
}

class Softmax : public OnDevice {
 protected:
  static Array Forward(const Args &args) { return Run("softmax.edges", args)["out"]; }
  static Array Backward(const Args &args) { return Run("softmax.edges.backward", args)["out"]; }

  static void ExpectBothRight(const Args &forward) {
    SCOPED_TRACE(Describe(forward));
    const Array y = Forward(forward);
    ASSERT_EQ(y.shape, forward["scores"].shape);
    ASSERT_EQ(Name(y.dtype), Name(forward["scores"].dtype));
    EXPECT_EQ(reference::Mismatch(y, reference::Softmax(forward), kUlps), "");
    const Args backward = BackwardArgs(forward, y);
    EXPECT_EQ(reference::Mismatch(Backward(backward), reference::SoftmaxBackward(backward), kUlps),
              "");
  }
};

TEST_P(Softmax, MatchesTheReferenceOnEveryGraphShape) {
  for (const Graph &graph : GraphShapes()) {
    SCOPED_TRACE(graph.name);
    ExpectBothRight(ForwardArgs(graph, {{}}));
    ExpectBothRight(ForwardArgs(graph, {{2}, kFloat32, true, kInt64}));
  }
}

TEST_P(Softmax, MatchesTheReferenceForEveryTypeAndWidth) {
  const Graph graph = Padded(MixedGraph(), 3);
  bool mapped = false;
  for (DLDataType type : kFloatTypes) {
    for (const Shape &features : {Shape{}, {0}, {2}, {3}, {4, 1}, {2, 4}, {16}, {5, 7}, {1}}) {
      ExpectBothRight(ForwardArgs(graph, {features, type, mapped = !mapped}));
    }
  }
}

TEST_P(Softmax, MatchesTheReferenceOnHubsOfEveryType) {
  const Graph graph = FromDegrees("hubs", {2, 4500, 4200, 0, 1}, 1);
  ExpectBothRight(ForwardArgs(graph, {{8}}));
  ExpectBothRight(ForwardArgs(graph, {{19}, kFloat16, true}));
  ExpectBothRight(ForwardArgs(graph, {{8}, kBfloat16}));
  ExpectBothRight(ForwardArgs(graph, {{9}, kFloat64, true, kInt64}));
}

// With more work, CUDA's stretches hold several tiles.
TEST_P(Softmax, HugeGraphsMatchTheReference) {
  const IdList lengths = {0, 1, 6, 200, 255, 256, 257, 447, 449, 511, 512, 513, 900, 1500, 4000};
  IdList degrees = {90000, 70000};
  for (int repeat = 0; repeat < 4; repeat++) {
    for (int64_t i : Random(repeat).Permutation(15)) degrees.push_back(lengths[i]);
  }
  ExpectBothRight(ForwardArgs(FromDegrees("large", Join({degrees, IdList(1500000, 0)}), 1), {{5}}));
}

TEST_P(Softmax, DoesNotOverflow) {
  for (DLDataType type : kFloatTypes) {
    EXPECT_EQ(Forward(OneRow(Floats({900, 900, -900}, type))).floats(), (FloatList{0.5, 0.5, 0}));
  }
  const double most = std::numeric_limits<float>::max();
  EXPECT_EQ(Forward(OneRow(Floats({most, -most, most}))).floats(), (FloatList{0.5, 0, 0.5}));
  for (size_t count : {2, 1 << 16}) {
    EXPECT_EQ(Forward(OneRow(Floats(FloatList(count, -most)))).floats(),
              FloatList(count, 1.0 / count));
  }
}

TEST_P(Softmax, IsAccurateDownToTheLeastNormalNumbers) {
  for (const auto &[type, lowest] : {std::pair{kFloat32, -87.0}, std::pair{kFloat64, -708.0}}) {
    FloatList scores;
    IdList indptr = {0};
    for (int i = 0; i <= 1000; i++) {
      scores.insert(scores.end(), {0, lowest * i / 1000});
      indptr.push_back(indptr.back() + 2);
    }
    const Args args = {{"indptr", Ids(indptr)}, {"scores", Floats(scores, type)}};
    reference::Unrounded expected = reference::Softmax(args);
    expected.scales = expected.values;  // these differences are exact
    EXPECT_EQ(reference::Mismatch(Forward(args), expected, 8), "");
  }
}

// In each row, column 0 is masked but for its last slot, 1 is all masked, 2 has one NaN, 3 has one
// infinity, and 4 is ordinary. Every other row is ordinary too.
TEST_P(Softmax, SpecialValuesStayInTheirRowAndColumn) {
  const Graph graph = FromDegrees("", {2, 3, 40, 5, 1500, 20, 9000, 1}, 1);
  for (DLDataType type : {kFloat32, kFloat64}) {
    const Args args = ForwardArgs(graph, {{5}, type});
    FloatList scores = args["scores"].floats();
    for (int64_t row = 0; row < graph.num_rows(); row += 2) {
      const int64_t begin = graph.indptr[row], end = graph.indptr[row + 1];
      for (int64_t slot = begin; slot < end; slot++)
        scores[5 * slot] = scores[5 * slot + 1] = -kInf;
      scores[5 * (end - 1)] = -300;
      scores[5 * begin + 2] = kNan;
      scores[5 * (end - 1) + 3] = kInf;
    }
    ExpectBothRight(args.With("scores", Floats(scores, type, args["scores"].shape)));
  }
}

TEST_P(Softmax, PaddingGivesZeroWhateverItHolds) {
  const Args graph = {{"indptr", Ids({0, 0, 2, 2})}};
  const Array values = Floats({0.5, 0.5, kNan, kInf});
  EXPECT_EQ(Forward(graph.With("scores", values)).floats(), (FloatList{0.5, 0.5, 0, 0}));
  EXPECT_EQ(Backward(graph.With({{"y", values}, {"grad", Floats({3, 1, kNan, 1})}})).floats(),
            (FloatList{0.5, -0.5, 0, 0}));
}

TEST_P(Softmax, ARepeatedEdgeIdCountsForEachOfItsSlots) {
  const Args args = {
      {"indptr", Ids({0, 4})}, {"scores", Floats({7, 7, 7})}, {"edge_ids", Ids({2, 0, 2, 2})}};
  EXPECT_EQ(Forward(args).floats(), (FloatList{0.25, 0, 0.25}));
}

TEST_P(Softmax, BitsRepeatOnEveryRun) {
  FloatList grad;
  constexpr int64_t kSlots = 120000;  // a hub, which many workers share
  while (grad.size() < kSlots) grad.insert(grad.end(), {1e8, 1, -1e8});
  const Args forward = ForwardArgs(FromDegrees("hub", {kSlots}, 1), {});
  const Args backward = BackwardArgs(forward, Forward(forward)).With("grad", Floats(grad));
  for (const auto &[op, args] :
       {std::pair("softmax.edges", forward), std::pair("softmax.edges.backward", backward)}) {
    Call call(FindOp(op), args, device());
    const Outcome first = call.Run();
    for (int run = 1; run < 100; run++) ASSERT_TRUE(SameBits(call.Run(), first)) << op << run;
  }
}

TEST_P(Softmax, BitsDoNotDependOnLayoutOrIds) {
  const Graph graph = Padded(EveryKindOfRow(), 9);
  IdList identity(graph.num_slots());
  for (int64_t slot = 0; slot < graph.num_slots(); slot++) identity[slot] = slot;
  const Args mapped = {{"indptr", Ids(graph.indptr, kInt64)}, {"edge_ids", Ids(identity, kInt64)}};
  const auto expect_same = [&](const std::string &op, const Args &args) {
    const Outcome plain = Run(op, args);
    const Layout gaps = {1, 0, Product(plain["out"].features()) + 3};
    const Args strided = InLayout(args.Without("indptr"), gaps)
                             .With("indptr", args["indptr"])
                             .With(DestinationsLike(plain.results, gaps));
    EXPECT_TRUE(SameBits(Run(op, strided), plain));
    EXPECT_TRUE(SameBits(Run(op, strided.With(mapped)), plain));
    return plain["out"];
  };
  for (const Case &spec : {Case{{}}, Case{{4}, kFloat16}, Case{{2}, kFloat64}}) {
    const Args forward = ForwardArgs(graph, spec);
    const Array y = expect_same("softmax.edges", forward);
    expect_same("softmax.edges.backward", BackwardArgs(forward, y));
  }
}

TEST_P(Softmax, RefusesWhatDoesNotFit) {
  const Args forward = OneRow(Floats({1, 2, 3}));
  const auto refuses = [&](const Args &changes, hk_status status, const std::string &phrase) {
    return Refused(Run("softmax.edges", forward.With(changes)), status, phrase);
  };
  EXPECT_TRUE(refuses({{"indptr", Ids({})}}, HK_ERR_ARGUMENT, "indptr is empty"));
  EXPECT_TRUE(refuses({{"indptr", Ids({1})}}, HK_ERR_INDEX, "indptr[0] is 1"));
  EXPECT_TRUE(refuses({{"indptr", Ids({0, 4})}}, HK_ERR_INDEX, "number of slots (3)"));
  EXPECT_TRUE(refuses({{"edge_ids", Ids({0, 1})}}, HK_ERR_INDEX, "number of slots (2)"));
  EXPECT_TRUE(refuses({{"edge_ids", Ids({0, 3, 1})}}, HK_ERR_INDEX, "edge_ids[1] is 3 (row 0)"));
  EXPECT_TRUE(
      refuses({{"edge_ids", Ids({0, 1, 2}, kInt64)}}, HK_ERR_ARGUMENT, "edge_ids is int64"));
  EXPECT_TRUE(refuses({{"scores", Array(kFloat32, {})}}, HK_ERR_ARGUMENT, "scores has no axes"));

  const Args backward = BackwardArgs(forward, forward["scores"]);
  for (const auto &[grad, phrase] : {std::pair{Array(kFloat32, {3, 1}), "grad has shape [3, 1]"},
                                     std::pair{Array(kFloat32, {2}), "grad has shape [2]"},
                                     std::pair{Array(kFloat64, {3}), "grad is float64"}}) {
    EXPECT_TRUE(Refused(Run("softmax.edges.backward", backward.With("grad", grad)), HK_ERR_ARGUMENT,
                        phrase));
  }
}

TEST_P(Softmax, RandomCombinations) {
  ForRandomGraphs(40, [](const Graph &graph, Random &random) {
    ExpectBothRight(ForwardArgs(graph, {{AnySize(random, 40)},
                                        AnyOf(random, kFloatTypes),
                                        random.Below(2) == 0,
                                        AnyOf(random, kIdTypes)}));
  });
}

HK_TEST_ON_EACH_DEVICE(Softmax);

}  // namespace
}  // namespace hktest
