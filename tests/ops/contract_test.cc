// coarsen.contract.
#include "tests/reference/contract.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "tests/ops/random_cases.h"
#include "tests/support/fixture.h"
#include "tests/support/graphs.h"

namespace hktest {
namespace {

constexpr char kOp[] = "coarsen.contract";

// `count` ids, of which about the share `in_first` are 0 and the others anything below `bound`.
IdList RandomLabels(int64_t count, int64_t bound, double in_first = 0) {
  Random random(3);
  IdList labels(count);
  for (int64_t &label : labels) label = random.Uniform() < in_first ? 0 : random.Below(bound);
  return labels;
}

// Eighths of either sign, which every type holds, and whose sums the reference gets exactly.
Array Eighths(int64_t count, DLDataType type = kFloat32) {
  Random random(4);
  FloatList weights(count);
  for (double &weight : weights) weight = static_cast<double>(random.Below(41) - 16) / 8;
  return Floats(weights, type);
}

// Of either sign and of very different sizes, so that a plain sum would depend on its order.
double Awkward(uint64_t seed, int exponents) {
  Random random(seed);
  const double fraction = random.Uniform() - 0.5;
  return std::ldexp(fraction, static_cast<int>(random.Below(exponents)) - exponents / 2);
}

Args Clustered(const Graph &graph, int64_t num_clusters, double in_first = 0) {
  return graph.Csr().With({{"labels", Ids(RandomLabels(graph.num_rows(), num_clusters, in_first))},
                           {"num_clusters", num_clusters}});
}

// The path 0 - 1 - 2 - 3 with the weights 1, 2 and 4, and a self-loop of 8 on vertex 3.
Args Path() {
  return {{"indptr", Ids({0, 1, 3, 5, 7})},
          {"indices", Ids({1, 0, 2, 1, 3, 2, 3})},
          {"labels", Ids({2, 2, 0, 0})},
          {"num_clusters", 3},
          {"w", Floats({1, 1, 2, 2, 4, 4, 8})}};
}

class Contraction : public OnDevice {
 protected:
  static void Check(const Args &args) {
    EXPECT_TRUE(Gave(Run(kOp, args), reference::Contract(args))) << Describe(args);
  }

  static void CheckWithAndWithoutWeights(const Args &args) {
    Check(args);
    Check(args.With("w", Eighths(args["indices"].size())));
  }

  // The terms' sum as an edge, which must also be their sum inside a cluster, and either when
  // enough zeros are added for it to be taken in parts.
  static double SumOf(FloatList terms, DLDataType type) {
    std::vector<Array> sums;
    for (size_t size : {terms.size(), size_t{5000}}) {
      terms.resize(size);
      const auto count = static_cast<int64_t>(size);
      const Args args = {{"indptr", Ids({0, count, count})},
                         {"indices", Ids(IdList(size, 1))},
                         {"w", Floats(terms, type)}};
      sums.push_back(Run(kOp, args.With({{"labels", Ids({0, 1})}, {"num_clusters", 2}}))["out_w"]);
      sums.push_back(
          Run(kOp, args.With({{"labels", Ids({0, 0})}, {"num_clusters", 1}}))["inner_w"]);
    }
    for (const Array &sum : sums) EXPECT_EQ(Difference(sum, sums[0]), "");
    return sums[0].floats().at(0);
  }
};

TEST_P(Contraction, MergesEdgesAndKeepsWhatIsInsideAClusterApart) {
  EXPECT_TRUE(Gave(Run(kOp, Path()), {{"out_indptr", Ids({0, 1, 1, 2})},
                                      {"out_indices", Ids({2, 0})},
                                      {"out_w", Floats({2, 2})},
                                      {"inner_w", Floats({16, 0, 2})},
                                      {"count", Ids({2})}}));
}

TEST_P(Contraction, KeepsAnEdgeWhoseSumIsZero) {
  EXPECT_EQ(SumOf({3, -3}, kFloat32), 0);
  for (DLDataType type : kFloatTypes) EXPECT_FALSE(std::signbit(SumOf({-0.0}, type)));
}

TEST_P(Contraction, EveryShapeOfGraph) {
  for (Graph graph : GraphShapes()) {
    SCOPED_TRACE(graph.name);
    graph.indptr.resize(std::max(graph.num_rows(), graph.num_cols) + 1, graph.indptr.back());
    const Array w = Eighths(graph.num_slots());
    for (int64_t num_clusters : {int64_t{3}, graph.num_rows() / 2 + 1}) {
      Check(Clustered(graph, num_clusters).With("w", w));
    }
  }
}

TEST_P(Contraction, NoVerticesOrNoEdges) {
  for (int64_t num_rows : {0, 5}) {
    const Graph graph = FromDegrees("no edges", IdList(num_rows, 0), num_rows);
    for (int64_t num_clusters : {num_rows, int64_t{70000}}) {
      CheckWithAndWithoutWeights(Clustered(graph, num_clusters));
      CheckWithAndWithoutWeights(Clustered(Padded(graph, 9), num_clusters).With("capacity", 2));
    }
  }
}

// Keys change their width at powers of two.
TEST_P(Contraction, FromOneClusterToMoreThanVertices) {
  const Graph graph = Skewed(2000, 6, 2000);
  for (int64_t num_clusters : {1, 2, 3, 64, 255, 256, 1000, 2048, 2049, 32767, 32768, 65537}) {
    CheckWithAndWithoutWeights(
        Clustered(graph, num_clusters)
            .With("labels", Ids(RandomLabels(2000, num_clusters)).WithId(7, num_clusters - 1)));
  }
}

TEST_P(Contraction, RowsEitherSideOfATile) {
  IdList degrees = {1023, 1024, 1, 1025, 2047, 0, 2048, 2049, 4095, 4096, 4097, 3, 8192, 8193};
  degrees.resize(40000);
  const Graph graph = FromDegrees("long rows", degrees, 40000);
  IdList labels(40000);
  for (size_t i = 0; i < labels.size(); i++) labels[i] = static_cast<int64_t>(i % 33000);
  CheckWithAndWithoutWeights(graph.Csr().With({{"labels", Ids(labels)}, {"num_clusters", 33000}}));
}

TEST_P(Contraction, OneGiantClusterAmongSmallOnes) {
  const Graph graph = FromDegrees("even", IdList(3000, 55), 3000);
  for (const auto &[num_clusters, type] :
       {std::pair{700, kFloat32}, {40000, kFloat32}, {9, kFloat64}}) {
    const Args args =
        Clustered(graph, num_clusters, 0.85).With("w", Eighths(graph.num_slots(), type));
    Host host;
    host.raw()->num_threads = 4;  // so that the giant is shared on any machine
    host.LendThreads(Host::kInReverse);
    Call call(FindOp(kOp), args, device());
    call.raw().host = host.raw();
    EXPECT_TRUE(Gave(call.Run(), reference::Contract(args))) << Describe(args);
  }
}

TEST_P(Contraction, HugeGraphWithAHub) {
  Graph graph = Skewed(200000, 6, 200000);
  const IdList hub = RandomLabels(700000, 200000);
  graph.indices.insert(graph.indices.end(), hub.begin(), hub.end());
  graph.indptr.back() += 700000;
  const Array w = Eighths(graph.num_slots());
  for (int64_t num_clusters : {2, 300, 100000}) {
    Check(Clustered(graph, num_clusters, 0.2).With("w", w));
  }
}

TEST_P(Contraction, TypesInEveryMixWithEdgeIdsAndPadding) {
  const Graph graph = Padded(Skewed(300, 20, 300), 50);
  const IdList edge_ids =
      Join({RandomLabels(graph.indptr.back(), 999), IdList(50, -7)});  // they repeat
  for (int mix = 0; mix < 8; mix++) {
    const DLDataType edge_type = kIdTypes[mix % 2];
    for (int64_t num_clusters : {1, 40, 40000}) {
      const Args args =
          graph.Csr(edge_type, kIdTypes[mix / 2 % 2])
              .With({{"labels", Ids(RandomLabels(300, num_clusters, 0.3), kIdTypes[mix / 4])},
                     {"num_clusters", num_clusters}});
      Check(args.With("w", Eighths(graph.num_slots(), kFloatTypes[mix % 4])));
      Check(args.With(
          {{"w", Eighths(999, kFloatTypes[mix / 2])}, {"edge_ids", Ids(edge_ids, edge_type)}}));
    }
  }
}

TEST_P(Contraction, WeightsMayBeAColumnOfAMatrix) {
  Layout strided;
  strided.row_stride = 3;
  const Value column(Floats(Path()["w"].floats(), kFloat32, {7, 1}), strided);
  EXPECT_TRUE(SameBits(Run(kOp, Path().With("w", column)), Run(kOp, Path())));
}

TEST_P(Contraction, ASumIsRoundedOnce) {
  for (const auto &[type, digits] :
       {std::pair{kBfloat16, 8}, {kFloat16, 11}, {kFloat32, 24}, {kFloat64, 53}}) {
    SCOPED_TRACE(Name(type));
    const double big = 1024, half = std::ldexp(big, -digits);  // of big's last place
    const double tiny = type == kFloat16 ? 0x1p-24 : 0x1p-52;
    EXPECT_EQ(SumOf({big, half}, type), big);
    EXPECT_EQ(SumOf({big, half, half}, type), big + 2 * half);
    EXPECT_EQ(SumOf({half, big, tiny}, type), big + 2 * half);
    EXPECT_EQ(SumOf({-tiny, -big, -half}, type), -big - 2 * half);
    EXPECT_EQ(SumOf({big, 3 * half, -tiny}, type), big + 2 * half);
    EXPECT_EQ(SumOf({big, tiny, -big}, type), tiny);
    EXPECT_EQ(SumOf(FloatList(4096, 1), type), 4096);
  }
}

TEST_P(Contraction, SumsAtEveryScale) {
  for (int exponent = -1074; exponent < 1020; exponent += 29) {
    const double unit = std::ldexp(1, exponent);
    EXPECT_EQ(SumOf({unit, -7 * unit, 3 * unit}, kFloat64), -3 * unit) << exponent;
  }
  EXPECT_EQ(SumOf({0x1p-149, 0x1p-148}, kFloat32), 0x3p-149);
  EXPECT_EQ(SumOf({DBL_MAX, DBL_MAX, -DBL_MAX}, kFloat64), DBL_MAX);
  EXPECT_EQ(SumOf({DBL_MAX, DBL_MAX}, kFloat64), INFINITY);
  EXPECT_EQ(SumOf({-60000, -60000}, kFloat16), -INFINITY);
}

TEST_P(Contraction, InfinitiesAndNanPassThrough) {
  for (DLDataType type : kFloatTypes) {
    EXPECT_EQ(SumOf({1, INFINITY, INFINITY}, type), INFINITY);
    EXPECT_EQ(SumOf({-INFINITY, 1}, type), -INFINITY);
    EXPECT_TRUE(std::isnan(SumOf({-INFINITY, 1, INFINITY}, type)));
    EXPECT_TRUE(std::isnan(SumOf({-NAN}, type)));
    EXPECT_TRUE(std::isnan(SumOf({INFINITY, NAN}, type)));
  }
}

TEST_P(Contraction, ASymmetricGraphStaysSoBitForBitAndAsOnTheCpu) {
  const Graph graph = Symmetrized(Skewed(1500, 10, 1500));
  const IdList rows = graph.Rows();
  for (const auto &[type, exponents] :
       {std::pair{kFloat16, 12}, {kFloat32, 30}, {kFloat32, 200}, {kFloat64, 200}}) {
    FloatList w;
    for (int64_t slot = 0; slot < graph.num_slots(); slot++) {
      const auto [low, high] = std::minmax(rows[slot], graph.indices[slot]);
      w.push_back(Awkward(low * 1500 + high, exponents));
    }
    for (int64_t num_clusters : {5, 100, 40000}) {
      const Args args = Clustered(graph, num_clusters, 0.4).With("w", Floats(w, type));
      const Outcome coarse = Run(kOp, args);
      EXPECT_TRUE(Succeeded(Run("graph.check", {{"indptr", coarse["out_indptr"]},
                                                {"indices", coarse["out_indices"]},
                                                {"num_cols", num_clusters},
                                                {"w", coarse["out_w"]},
                                                {"symmetric", true}})))
          << Describe(args);
      if (device() == kDLCPU) continue;
      EXPECT_TRUE(SameBits(coarse, RunOn(kDLCPU, kOp, args))) << Describe(args);
    }
  }
}

TEST_P(Contraction, TakesTheNumberOfClustersAsATensor) {
  for (DLDataType type : kIdTypes) {
    const Args args = Path().With("num_clusters", Ids({3}, type));
    EXPECT_TRUE(SameBits(Run(kOp, args), Run(kOp, Path())));
    EXPECT_TRUE(Refused(Run(kOp, args.With("num_clusters", Ids({-1}, type))), HK_ERR_ARGUMENT,
                        "num_clusters is -1"));
  }
  EXPECT_TRUE(Refused(Run(kOp, Path().With("num_clusters", Ids({3, 3}))), HK_ERR_ARGUMENT,
                      "must have one element"));
}

TEST_P(Contraction, ACapacityPadsOrSaysWhatIsNeeded) {
  const Args args = Clustered(Skewed(500, 8, 500), 200);
  const int64_t needed = reference::Contract(args)["count"].ids()[0];
  CheckWithAndWithoutWeights(args.With("capacity", needed));
  CheckWithAndWithoutWeights(args.With("capacity", needed + 700));
  for (int64_t capacity : {int64_t{0}, needed - 1}) {
    const Args padded = args.With("capacity", capacity);
    Call call(FindOp(kOp), padded.With(DestinationsLike(reference::Contract(padded))), device());
    EXPECT_TRUE(Refused(call.Run(), HK_ERR_CAPACITY, std::to_string(needed) + " are needed"));
    EXPECT_EQ(call.tensor("count").Read().ids(), IdList{needed});
    if (device() == kDLCPU) continue;  // it stops at the error, before later calls are queued
    EXPECT_EQ(call.tensor("out_indptr").Read().ids().back(), capacity);
  }
}

TEST_P(Contraction, ABadLabelOrSourceIsNamed) {
  for (int64_t num_clusters : {3, 40000}) {
    const Args path = Path().With("num_clusters", num_clusters);
    for (int64_t label : {int64_t{-1}, num_clusters}) {
      EXPECT_TRUE(Refused(Run(kOp, path.With("labels", path["labels"].WithId(1, label))),
                          HK_ERR_INDEX, "labels[1] is " + std::to_string(label)));
    }
    EXPECT_TRUE(Refused(Run(kOp, path.With("indices", path["indices"].WithId(4, 4))), HK_ERR_INDEX,
                        "indices[4] is 4"));
    EXPECT_TRUE(Refused(Run(kOp, path.With("indptr", Ids({0, 7, 0, 7, 7}))), HK_ERR_INDEX,
                        "offsets must never fall"));
  }
  EXPECT_TRUE(Refused(Run(kOp, Path().With("num_clusters", 0)), HK_ERR_INDEX, "labels[0] is 2"));
}

TEST_P(Contraction, ShapesThatDoNotFitAreRefused) {
  const auto refused = [](const std::string &name, const Value &value, const std::string &phrase) {
    return Refused(Run(kOp, Path().With(name, value)), HK_ERR_ARGUMENT, phrase);
  };
  EXPECT_TRUE(refused("labels", Ids({0, 0, 0}), "needs one per row (4)"));
  EXPECT_TRUE(refused("num_clusters", int64_t{1} << 31, "must be in [0, 2^31)"));
  EXPECT_TRUE(refused("w", Floats({1, 2}), "needs one per edge (7)"));
  EXPECT_TRUE(refused("w", Floats(FloatList(14), kFloat32, {7, 2}), "one value per edge"));
}

TEST_P(Contraction, TakesScratchInProportionToTheSlots) {
  const Graph graph = Skewed(5000, 60, 5000);
  const size_t bytes_per_slot = device() == kDLCPU ? 12 : 20;
  for (int64_t num_clusters : {8, 2500, 40000}) {
    Host host;
    Call call(FindOp(kOp), Clustered(graph, num_clusters).With("w", Eighths(graph.num_slots())),
              device());
    call.raw().host = host.raw();
    ASSERT_TRUE(Succeeded(call.Run()));
    EXPECT_LT(host.peak_scratch_bytes(),
              bytes_per_slot * graph.num_slots() + 32 * (graph.num_rows() + num_clusters));
  }
}

TEST_P(Contraction, RandomCombinations) {
  ForRandomGraphs(60, [](const Graph &graph, Random &random) {
    const int64_t num_clusters = AnySize(random, 2000);
    const Args args = Clustered(graph, num_clusters, random.Below(3) * 0.45);
    Check(args);
    Check(args.With("w", Eighths(graph.num_slots(), AnyOf(random, kFloatTypes))));
  });
}

HK_TEST_ON_EACH_DEVICE(Contraction);

}  // namespace
}  // namespace hktest
