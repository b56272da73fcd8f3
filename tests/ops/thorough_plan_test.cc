// Thorough plans: what they find, that the ops stay right in their order, and that a damaged one is
// never trusted.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "tests/ops/spmm_fixture.h"
#include "tests/support/plans.h"
#include "tests/support/sddmm_case.h"

namespace hktest {
namespace {

constexpr int64_t kCommunities = 24;

// Rows of every length around a batch, a shared run and a stretch, among skewed ones and two hubs.
// A GPU follows its plan, at over 20 slots for each source, for rows of over 64 bytes.
const Graph &TestGraph() {
  static const Graph graph = [] {
    IdList degrees = {0, 9000, 0, 0, 1024, 1025, 2500, 255, 256, 257, 384};
    for (int64_t degree = 0; degree < 135; degree++) degrees.push_back(degree);
    for (int64_t row = 0; row < 1200; row++) degrees.push_back(row % 7 * (row % 5));
    return WithCommunities(FromDegrees("every length", degrees, 1), kCommunities);
  }();
  return graph;
}

Graph Band(int64_t num_rows, int64_t degree) {
  Graph band = FromDegrees("a band", IdList(num_rows, degree), num_rows);
  for (int64_t slot = 0; slot < band.num_slots(); slot++)
    band.indices[slot] = std::clamp<int64_t>(slot / degree + slot % degree - 3, 0, num_rows - 1);
  return band;
}

int64_t ListOffset(const Graph &graph) { return RunListOffset(PlanArgs(graph)); }

// The row of each run, until every row has appeared.
IdList ListedRows(const Graph &graph, const Array &plan) {
  IdList rows;
  std::vector<bool> seen(graph.num_rows());
  for (int64_t at = ListOffset(graph), left = graph.num_rows(); left > 0; at += 16) {
    int64_t row = 0;
    std::memcpy(&row, &plan.bytes.at(at + 7) - 7, sizeof row);
    rows.push_back(row);
    if (row >= 0 && !seen.at(row)) seen[row] = true, left--;
  }
  return rows;
}

// The share of the edges whose two ends are first listed in one window of 512 runs.
double ShareWithinWindows(const Graph &graph, const Array &plan) {
  const IdList listed = ListedRows(graph, plan), rows = graph.Rows();
  IdList window(graph.num_rows(), -1);
  for (size_t i = listed.size(); i-- > 0;) {
    if (listed[i] >= 0) window[listed[i]] = static_cast<int64_t>(i) / 512;
  }
  double within = 0;
  for (size_t slot = 0; slot < rows.size(); slot++)
    within += window[rows[slot]] == window[graph.indices[slot]];
  return within / static_cast<double>(rows.size());
}

class ThoroughPlan : public SpmmFixture {
 protected:
  static Args Thorough(const Args &args) { return args.With("effort", "thorough"); }
  static Array MadePlan(const Graph &graph) {
    return Run("spmm.plan", Thorough(PlanArgs(graph)))["plan"];
  }
  static Array Plan(const Graph &graph) { return WithVastGain(MadePlan(graph), PlanArgs(graph)); }
  static Args Planned(const Graph &graph, const SpmmCase &spec) {
    return CsrArgs(graph, spec).With("plan", Plan(graph));
  }
};

TEST_P(ThoroughPlan, FindsCommunitiesThatTheIdsHide) {
  const Graph graph = WithCommunities(FromDegrees("even", IdList(12800, 12), 1), 100);
  // The given order has 4%. Nine tenths are inside a community, and windows cut one in four.
  const Array plan = MadePlan(graph);
  EXPECT_GT(ShareWithinWindows(graph, plan), 0.75);
  // The gain, in percent. As given, 87% of the edges already have their ends within 2^13 rows.
  EXPECT_NEAR(plan.bytes[ListOffset(graph) - 8], 11, 2);
}

TEST_P(ThoroughPlan, KeepsAnOrderThatItCannotImprove) {
  for (const Graph &graph : {Band(6000, 6), FromDegrees("uniform", IdList(6000, 60), 6000),
                             FromDegrees("not square", IdList(6000, 6), 900)}) {
    const IdList rows = ListedRows(graph, Plan(graph));
    EXPECT_TRUE(std::is_sorted(rows.begin(), rows.end())) << graph.name;
  }
}

TEST_P(ThoroughPlan, EndsWithHowLocalTheGraphIs) {
  constexpr int64_t kRows = 20000, kDegree = 53;  // just over 2^20 slots
  const IdList degrees(kRows, kDegree);
  EXPECT_EQ(MadePlan(FromDegrees("uniform", degrees, kRows)).bytes.back(), 2);
  EXPECT_EQ(MadePlan(Band(kRows, kDegree - 1)).bytes.back(), 2);
  EXPECT_EQ(MadePlan(Band(kRows, kDegree)).bytes.back(), 0);  // most ends are near in any order
  EXPECT_EQ(MadePlan(Band(2 * kRows, kDegree)).bytes.back(), 1);
  EXPECT_EQ(MadePlan(FromDegrees("not square", degrees, 900)).bytes.back(), 0);
  for (const Graph &graph : GraphShapes())
    EXPECT_EQ(Run("spmm.plan", PlanArgs(graph))["plan"].bytes.back(), 0) << graph.name;
}

TEST_P(ThoroughPlan, MayBeCutShortByUpToTwoBytes) {
  const Array plan = Plan(TestGraph());
  for (int64_t width : {16, 20, 21}) {
    const Args args = CsrArgs(TestGraph(), {"mul", "sum", {width}});
    for (int count : {1, 2}) EXPECT_TRUE(IsRight(args.With("plan", CutShort(plan, count))));
    EXPECT_TRUE(Refused(Spmm(args.With("plan", CutShort(plan, 3))), HK_ERR_ARGUMENT, "plan"));
  }
}

// A GPU follows the plan for narrow rows only where the sources outgrow its L2.
TEST_P(ThoroughPlan, GivesRightResultsForNarrowRowsOfHugeSources) {
  if (device() == kDLCPU) GTEST_SKIP() << "the CPU does not choose by the plan's length";
  const Graph graph = Band(1 << 20, 20);
  const Array plan = MadePlan(graph);
  ASSERT_EQ(plan.bytes.back(), 1);
  for (const char *reduce : {"sum", "max"}) {
    const Args args = CsrArgs(graph, {"mul", reduce, {16}});
    EXPECT_TRUE(SameBits(Spmm(args.With("plan", CutShort(plan, 1))), Spmm(args))) << reduce;
  }
}

TEST_P(ThoroughPlan, IsNoLargerThanTwiceTheGraph) {
  for (const Graph &graph : GraphShapes()) {
    const int64_t quick = Run("spmm.plan", PlanArgs(graph))["plan"].size();
    EXPECT_LE(Plan(graph).size(), std::max(quick, 8 * (graph.num_rows() + graph.num_slots())))
        << graph.name;
  }
}

TEST_P(ThoroughPlan, HasTheSameBytesOnEitherDeviceForAnyIdTypesAndAlignment) {
  std::vector<Graph> graphs = GraphShapes();
  graphs.insert(graphs.end(), {TestGraph(), WithCommunities(Skewed(20000, 9, 1), 150)});
  for (const Graph &graph : graphs) {
    const Outcome expected = RunOn(kDLCPU, "spmm.plan", Thorough(PlanArgs(graph)));
    const Args wide = Thorough(PlanArgs(graph, kInt64, kInt64));
    EXPECT_TRUE(
        SameBits(Run("spmm.plan", wide.With(DestinationsLike(expected.results, {1}))), expected))
        << graph.name;
  }
}

TEST_P(ThoroughPlan, GivesRightResultsOnEveryGraphShape) {
  const SpmmCase specs[] = {{"mul", "sum", {20}, {}, Values::kReal},
                            {"copy_lhs", "mean", {37}},
                            {"mul", "max", {35}, {}, Values::kExact, kFloat16}};
  std::vector<Graph> graphs = GraphShapes();
  graphs.push_back(Padded(TestGraph(), 700));
  for (const Graph &graph : graphs) {
    const Array plan = Plan(graph);
    for (const SpmmCase &spec : specs)
      EXPECT_TRUE(IsRight(CsrArgs(graph, spec).With("plan", plan))) << graph.name;
  }
}

TEST_P(ThoroughPlan, GivesRightResultsForEveryWidthTypeAndReducer) {
  const Array plan = Plan(TestGraph());
  int turn = 0;
  for (int64_t width : {1, 8, 17, 24, 40, 47, 64, 136}) {
    for (DLDataType dtype : kFloatTypes) {
      SpmmCase spec = {turn % 3 ? "mul" : "copy_lhs", kReducers[(turn / 4 + turn) % 4], {width}};
      spec.dtype = dtype;
      if (dtype.bits == 16 && turn % 3 == 1) spec.w_dtype = kFloat32;
      if (turn % 5 == 0) spec.edge_ids = EdgeIds::kScattered;
      if (turn % 7 < 2) spec.offset_type = spec.id_type = kInt64;
      EXPECT_TRUE(IsRight(CsrArgs(TestGraph(), spec).With("plan", plan)));
      turn++;
    }
  }
}

TEST_P(ThoroughPlan, GivesRightResultsInTheNarrowSlabsOfADenseGraph) {
  const Graph graph = FromDegrees("dense", IdList(300, 140), 300);
  for (int64_t width : {64, 75}) EXPECT_TRUE(IsRight(Planned(graph, {"mul", "sum", {width}})));
}

TEST_P(ThoroughPlan, GivesRightResultsForHeadsAndOtherOps) {
  const SpmmCase specs[] = {
      {"mul", "sum", {8, 16}, {8, 1}},
      {"mul", "mean", {9, 4}, {9, 1}, Values::kExact, kFloat32, {}, EdgeIds::kPermutation},
      {"mul", "sum", {7, 12}, {7, 1}},
      {"mul", "sum", {2, 80}, {2, 1}},
      {"mul", "sum", {5, 24}, {5, 1}, Values::kExact, kFloat16, kFloat32},
      {"mul", "sum", {6, 8}, {6, 1}, Values::kExact, kBfloat16},
      {"add", "min", {5}, {5}},
      {"copy_rhs", "max", {}, {8}, Values::kExact, kFloat32, {}, EdgeIds::kPermutation},
  };
  const Array plan = Plan(TestGraph());
  for (const SpmmCase &spec : specs)
    EXPECT_TRUE(IsRight(CsrArgs(TestGraph(), spec).With("plan", plan)));
}

// Source 0 is what a kernel is likeliest to read in place of a slot that a row does not have.
TEST_P(ThoroughPlan, KeepsInfinitiesAndNansToTheirOwnRows) {
  for (const char *reduce : kReducers) {
    const Args args = Planned(TestGraph(), {"mul", reduce, {20}});
    Array x = args["x"];
    for (int64_t source : {0, 1, 25, 49, 700}) {
      x = x.WithFloat(20 * source, NAN).WithFloat(20 * source + 1, INFINITY);
      x = x.WithFloat(20 * source + 2, -INFINITY);
    }
    Array w = args["w"];
    std::fill_n(w.bytes.begin() + sizeof(float) * 15000, sizeof(float), 0xff);
    EXPECT_TRUE(IsRight(args.With({{"x", x}, {"w", w}})));
  }
}

TEST_P(ThoroughPlan, GivesTheSameBitsWhereverTheOperandsLie) {
  const SpmmCase specs[] = {{"mul", "sum", {72}, {}, Values::kReal},
                            {"mul", "sum", {6, 8}, {6, 1}, Values::kReal, kFloat16},
                            {"mul", "max", {20}, {}, Values::kReal}};
  for (const SpmmCase &spec : specs) {
    const Args args = Planned(TestGraph(), spec);
    const Outcome expected = Spmm(args);
    EXPECT_TRUE(
        SameBits(Spmm(InLayout(args.With(DestinationsLike(expected.results)), {1})), expected))
        << Describe(args);
  }
}

TEST_P(ThoroughPlan, ChangesNoBitOfSddmm) {
  const SddmmCase specs[] = {
      {"dot", {32}, {32}, kFloat32, "uv", EdgeIds::kNone, Values::kReal},
      {"dot", {2, 8}, {2, 8}, kFloat16, "vu", EdgeIds::kScattered, Values::kReal},
      {"add", {3}, {3}, kFloat64, "ue", EdgeIds::kPermutation},
  };
  const Graph graph = Padded(TestGraph(), 300);
  const Array plan = Plan(graph);
  for (const SddmmCase &spec : specs) {
    const Args args = SddmmArgs(graph, spec);
    EXPECT_TRUE(SameBits(Run("sddmm.csr", args.With("plan", plan)), Run("sddmm.csr", args)))
        << Describe(args);
  }
}

// A GPU follows the plan's order only where the sources outgrow its L2.
TEST_P(ThoroughPlan, ChangesNoBitOfSddmmOnHugeSources) {
  IdList degrees(70000, 20);
  std::copy_n(TestGraph().indptr.begin(), 150, degrees.begin());
  for (int64_t row = 0; row < 150; row++) degrees[row] = degrees[row] * row % 3000;
  const Graph graph = Padded(WithCommunities(FromDegrees("large", degrees, 1), 300), 5000);
  const Array plan = Plan(graph);
  for (EdgeIds edge_ids : {EdgeIds::kNone, EdgeIds::kScattered}) {
    const DLDataType ids = edge_ids == EdgeIds::kNone ? kInt32 : kInt64;
    const Args args =
        SddmmArgs(graph, {"dot", {160}, {160}, kFloat32, "uv", edge_ids, Values::kReal}, ids, ids);
    const Args planned = args.With("plan", plan);
    EXPECT_TRUE(SameBits(Run("sddmm.csr", planned), Run("sddmm.csr", args)));
    const Array bad = args["indices"].WithId(300001, -1).WithId(400000, 70000);
    EXPECT_TRUE(
        Refused(Run("sddmm.csr", planned.With("indices", bad)), HK_ERR_INDEX, "indices[300001]"));
  }
}

TEST_P(ThoroughPlan, NamesTheFirstBadId) {
  const Args args = Planned(
      TestGraph(), {"mul", "sum", {20}, {}, Values::kExact, kFloat32, {}, EdgeIds::kPermutation});
  for (const char *name : {"indices", "edge_ids"}) {
    Array ids = args[name];
    for (int64_t slot = 14001; slot < 24000; slot += 998)
      ids = ids.WithId(slot, slot % 3 ? -1 : 1 << 30);
    EXPECT_TRUE(Refused(Spmm(args.With(name, ids)), HK_ERR_INDEX, name + std::string("[14001]")));
  }
}

TEST_P(ThoroughPlan, OfABrokenGraphIsAnError) {
  const Args args = Thorough(PlanArgs(TestGraph()));
  for (int64_t value : {-5, 1 << 30}) {
    for (const char *name : {"indptr", "indices"}) {
      const Outcome outcome = Run("spmm.plan", args.With(name, args[name].WithId(700, value)));
      EXPECT_TRUE(Refused(outcome, HK_ERR_INDEX, name));
    }
  }
}

// The stamp samples the graph, and so misses most edits.
TEST_P(ThoroughPlan, IsRefusedOnceAnOffsetHasMoved) {
  const Args args = Planned(TestGraph(), {"mul", "sum", {20}});
  for (int64_t row : {4, 5, 7, 60, 61, 1003}) {
    const Array indptr = args["indptr"].WithId(row, TestGraph().indptr[row] + 1);
    EXPECT_TRUE(Refused(Spmm(args.With("indptr", indptr)), HK_ERR_ARGUMENT, "plan")) << row;
  }
}

TEST_P(ThoroughPlan, ReadsTheIdsThatTheCallGives) {
  const Args args = Planned(TestGraph(), {"mul", "sum", {20}});
  EXPECT_TRUE(IsRight(args.With("indices", args["indices"].WithId(14001, 5).WithId(20001, 6))));
}

TEST_P(ThoroughPlan, WithDamageIsRefusedOrHarmless) {
  const Args args = Planned(TestGraph(), {"mul", "max", {20}});
  const Array &plan = args["plan"];
  const Outcome expected = Spmm(args);
  Call call(FindOp("spmm.csr"), args.With(DestinationsLike(expected.results)), device());
  int num_refused = 0;
  const auto check = [&](const Array &damaged) {
    call.tensor("plan").Write(damaged);
    call.tensor("out").Write(Array(kFloat32, expected["out"].shape, kPoison));
    const Outcome outcome = call.Run();
    if (outcome.status == HK_OK) return SameBits(outcome, expected);
    num_refused++;
    return Refused(outcome, HK_ERR_ARGUMENT, "plan");
  };
  Random random(1);
  const int64_t list = ListOffset(TestGraph());
  for (int trial = 0; trial < 300; trial++) {
    Array damaged = plan;
    const auto run = [&] { return damaged.bytes.begin() + list + 16 * random.Below(1400); };
    const int64_t byte = list - 8 + random.Below(plan.size() - list + 8);
    if (trial % 3 == 0) {
      std::copy_n(run(), 16, run());
    } else {
      damaged.bytes[byte] ^= 1 << random.Below(8);
    }
    ASSERT_TRUE(check(damaged)) << "trial " << trial;
  }
  Array garbage = random.Garbage(kUint8, plan.shape);
  std::copy_n(plan.bytes.begin(), list, garbage.bytes.begin());
  EXPECT_TRUE(check(garbage));
  EXPECT_GT(num_refused, 150);
}

HK_TEST_ON_EACH_DEVICE(ThoroughPlan);

}  // namespace
}  // namespace hktest
