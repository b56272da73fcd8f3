// spmm.csr.backward. The contract tests cover bad ids, threads and streams.
#include <cmath>
#include <limits>

#include "tests/ops/random_cases.h"
#include "tests/reference/softmax.h"
#include "tests/support/fixture.h"

namespace hktest {
namespace {

constexpr char kOp[] = "spmm.csr.backward";
constexpr double kInf = INFINITY, kNan = NAN;

struct Case {
  Shape shape;
  int64_t num_rows;
  DLDataType type = kFloat32;
  DLDataType ids = kInt32;
  double hub_share = 0;  // of the elements, won by the last row
};

// Each row of the result has terms of a size of its own. A tenth of the elements have no winner.
Args ArgsFor(const Case &spec) {
  Random random(1);
  IdList winners(Product(spec.shape), -1);
  FloatList grad(winners.size(), kNan);
  const int spread = spec.type == kFloat16 ? 8 : 100;
  for (size_t i = 0; i < winners.size(); i++) {
    if (spec.num_rows == 0 || random.Below(10) == 0) continue;
    const bool to_hub = random.Uniform() < spec.hub_share;
    winners[i] = to_hub ? spec.num_rows - 1 : random.Below(spec.num_rows);
    grad[i] =
        std::ldexp(random.Uniform() - 0.5, static_cast<int>(winners[i] * 37 % spread) - spread / 2);
  }
  Array arg = Ids(winners, spec.ids);
  arg.shape = spec.shape;
  return {{"grad", Floats(grad, spec.type, spec.shape)}, {"arg", arg}, {"num_rows", spec.num_rows}};
}

class MaxBackward : public OnDevice {
 protected:
  static void ExpectRight(const Case &spec) {
    const Args args = ArgsFor(spec);
    const Array out = Run(kOp, args)["out"];
    EXPECT_EQ(out.features(), args["grad"].features());
    EXPECT_EQ(reference::Mismatch(out, reference::MaxBackward(args), 8), "") << Describe(args);
  }

  // The one result of sending every term to one row.
  static double Sum(const FloatList &terms, DLDataType type) {
    const Args args = {
        {"grad", Floats(terms, type)}, {"arg", Ids(IdList(terms.size(), 0))}, {"num_rows", 1}};
    return Run(kOp, args)["out"].floats().at(0);
  }
};

TEST_P(MaxBackward, MatchesTheReferenceForEveryTypeAndShape) {
  for (DLDataType type : kFloatTypes) {
    for (DLDataType ids : kIdTypes) {
      for (const Shape &shape : {Shape{1}, {700}, {300, 3}, {90, 4, 4}, {65, 47}, {33, 300}}) {
        ExpectRight({shape, 29, type, ids});
      }
    }
  }
}

TEST_P(MaxBackward, TakesEmptyInputsAndResults) {
  for (const Case &spec : {Case{{0}, 0}, {{0, 5}, 3}, {{4, 0}, 3}, {{4, 5}, 0}}) ExpectRight(spec);
}

TEST_P(MaxBackward, MatchesTheReferenceWithFarMoreRowsInTheResult) {
  for (DLDataType type : kFloatTypes) ExpectRight({{500, 3}, 40000, type, kInt32, 0.1});
}

TEST_P(MaxBackward, MatchesTheReferenceWhenOneSourceWinsMostRows) {
  for (double share : {0.5, 1.0}) {
    ExpectRight({{9000, 8}, 50, kFloat32, kInt32, share});
    ExpectRight({{30000}, 50, kFloat64, kInt64, share});
  }
}

// On CUDA these take several slabs of columns, and the last is not full.
TEST_P(MaxBackward, HugeResultsMatchTheReference) {
  ExpectRight({{50000, 37}, 150000, kFloat32, kInt32, 0.3});
  ExpectRight({{2000, 37}, 150000, kBfloat16, kInt64, 0.3});
}

TEST_P(MaxBackward, AnEmptyRowSendsNothing) {
  const Args args = {{"indptr", Ids({0, 2, 2})},
                     {"indices", Ids({0, 1})},
                     {"x", Floats({-3, -7})},
                     {"reduce", "max"},
                     {"return_args", true}};
  const Array winners = Run("spmm.csr", args)["arg_u"];
  EXPECT_EQ(Run(kOp, {{"grad", Floats({1, 1})}, {"arg", winners}, {"num_rows", 2}})["out"].floats(),
            (FloatList{1, 0}));
}

TEST_P(MaxBackward, AddsSpecialValuesAsIeeeDoes) {
  for (DLDataType type : kFloatTypes) {
    SCOPED_TRACE(Name(type));
    EXPECT_EQ(Sum({1, kInf, -2, kInf}, type), kInf);
    EXPECT_EQ(Sum({-kInf, 3, -kInf}, type), -kInf);
    EXPECT_TRUE(std::isnan(Sum({kInf, 1, -kInf}, type)));
    EXPECT_TRUE(std::isnan(Sum({1, kNan, 2}, type)));
    EXPECT_TRUE(std::isnan(Sum({kInf, kNan}, type)));
    EXPECT_EQ(Sum(FloatList(4096, -kInf), type), -kInf);
    EXPECT_FALSE(std::signbit(Sum({-0.0, -1, 1}, type)));
  }
}

template <typename Real>
void ExpectExactAtTheLimits(double (*sum)(const FloatList &, DLDataType), DLDataType type) {
  using Limits = std::numeric_limits<Real>;
  const double least = Limits::denorm_min(), most = Limits::max(), ulp = Limits::epsilon();
  for (double term : {least, -3 * least, double{Limits::min()}, 2 - ulp, -1 - ulp, most, -most}) {
    EXPECT_EQ(sum({0, term}, type), term);
  }
  EXPECT_EQ(sum({least, 5 * least, -2 * least}, type), 4 * least);
  EXPECT_EQ(sum({1, ulp, -1}, type), ulp);
  EXPECT_EQ(sum({most, most}, type), kInf);
}

TEST_P(MaxBackward, IsExactAtTheLimitsOfTheType) {
  ExpectExactAtTheLimits<float>(Sum, kFloat32);
  ExpectExactAtTheLimits<double>(Sum, kFloat64);
}

TEST_P(MaxBackward, SumsHalvesInSinglePrecision) {
  EXPECT_EQ(Sum(FloatList(5000, 1), kFloat16), 5000);
  EXPECT_EQ(Sum(FloatList(1000, 1), kBfloat16), 1000);
}

TEST_P(MaxBackward, HasRoomForTheLargestTermInEveryRow) {
  for (DLDataType type : {kFloat32, kFloat64}) {
    for (double term : {255.0 / 128, -255.0 / 128}) {
      EXPECT_EQ(Sum(FloatList(4096, term), type), 4096 * term);
    }
  }
  EXPECT_NEAR(Sum(FloatList(4096, std::nextafter(2.0, 0)), kFloat64), 8192, 1e-9);
}

TEST_P(MaxBackward, BitsRepeatOnEveryRun) {
  FloatList grad;
  for (int repeat = 0; repeat < 2000; repeat++) grad.insert(grad.end(), {1e8, 1, -1e8});
  Call call(FindOp(kOp), {{"grad", Floats(grad)}, {"arg", Ids(IdList(6000, 1))}, {"num_rows", 2}},
            device());
  const Outcome first = call.Run();
  for (int run = 1; run < 100; run++) ASSERT_TRUE(SameBits(call.Run(), first)) << "run " << run;
}

TEST_P(MaxBackward, BitsDoNotDependOnLayoutOrTheRowsOfTheResult) {
  const Args args = ArgsFor({{900, 5}, 40});
  const Outcome plain = Run(kOp, args);
  const Layout gaps = {1, 0, 8};
  EXPECT_TRUE(
      SameBits(Run(kOp, InLayout(args, gaps).With(DestinationsLike(plain.results, gaps))), plain));
  FloatList padded = plain["out"].floats();
  padded.resize(5 * 30000);
  const Args expected = {{"out", Floats(padded, kFloat32, {30000, 5})}};
  EXPECT_TRUE(Gave(Run(kOp, args.With("num_rows", 30000).With(DestinationsLike(expected, gaps))),
                   expected));
}

TEST_P(MaxBackward, RefusesWhatDoesNotFit) {
  const Args args = ArgsFor({{4, 3}, 5});
  const Args bad = args.With("arg", args["arg"].WithId(7, 5));
  for (const Args &placed : {bad, InLayout(bad, {0, 0, 4})}) {
    EXPECT_TRUE(Refused(Run(kOp, placed), HK_ERR_INDEX, "arg[2, 1] is 5; ids must be in [0, 5)"));
  }
  EXPECT_TRUE(Refused(Run(kOp, args.With("num_rows", 0)), HK_ERR_INDEX, "arg"));
  EXPECT_TRUE(Refused(Run(kOp, args.With("num_rows", -1)), HK_ERR_ARGUMENT, "num_rows is -1"));
  EXPECT_TRUE(Refused(Run(kOp, args.With("arg", Array(kInt32, {3, 4}))), HK_ERR_ARGUMENT,
                      "arg has shape [3, 4]"));
  const Shape too_long = {(int64_t{1} << 30) + 1, 0};
  const Args huge =
      args.With({{"grad", Array(kFloat32, too_long)}, {"arg", Array(kInt32, too_long)}});
  EXPECT_TRUE(Refused(Run(kOp, huge), HK_ERR_UNSUPPORTED, "grad has 1073741825 rows"));
}

TEST_P(MaxBackward, RandomCombinations) {
  Random random(1);
  for (int round = 0; round < 40; round++) {
    ExpectRight({{AnySize(random, 1000), AnySize(random, 100)},
                 AnySize(random, 1000),
                 AnyOf(random, kFloatTypes),
                 AnyOf(random, kIdTypes),
                 random.Below(3) * 0.45});
  }
}

HK_TEST_ON_EACH_DEVICE(MaxBackward);

}  // namespace
}  // namespace hktest
