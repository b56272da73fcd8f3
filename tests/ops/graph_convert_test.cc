// graph.coo_to_csr and graph.transpose.
#include "tests/ops/random_cases.h"
#include "tests/reference/graph.h"
#include "tests/support/fixture.h"
#include "tests/support/spmm_case.h"

namespace hktest {
namespace {

Args CsrResults(const IdList &indptr, const IdList &indices, const IdList &edge_ids) {
  return {
      {"out_indptr", Ids(indptr)}, {"out_indices", Ids(indices)}, {"out_edge_ids", Ids(edge_ids)}};
}

class CooToCsr : public OnDevice {
 protected:
  static Outcome Convert(const Args &args) { return Run("graph.coo_to_csr", args); }
  static testing::AssertionResult IsRight(const Args &args) {
    return Gave(Convert(args), reference::CooToCsr(args)) << "\n  in " << Describe(args);
  }
};

TEST_P(CooToCsr, KeepsTheOrderWithinEachRow) {
  const Args args = {
      {"rows", Ids({2, 0, 2, 0, 2})}, {"cols", Ids({9, 7, 3, 7, 5})}, {"num_rows", 4}};
  EXPECT_TRUE(Gave(Convert(args), CsrResults({0, 2, 2, 5, 5}, {7, 7, 9, 3, 5}, {1, 3, 0, 2, 4})));
  EXPECT_TRUE(IsRight(args));
}

TEST_P(CooToCsr, SkipsRowsOfMinusOneAndPadsTheResults) {
  const Args args = {{"rows", Ids({-1, 1, -1, 0})}, {"cols", Ids({-7, 4, 8, 6})}, {"num_rows", 2}};
  EXPECT_TRUE(Gave(Convert(args), CsrResults({0, 1, 2}, {6, 4, -1, -1}, {3, 1, -1, -1})));
  EXPECT_TRUE(IsRight(args));
}

TEST_P(CooToCsr, EveryGraphShapeShuffledOrInOrder) {
  for (const Graph &graph : GraphShapes()) {
    EXPECT_TRUE(IsRight(graph.Coo())) << graph.name;
    const Args in_order = {{"rows", Ids(graph.Rows(), kInt64)}, {"cols", Ids(graph.indices)}};
    EXPECT_TRUE(IsRight(graph.Coo().With(in_order))) << graph.name;
  }
}

TEST_P(CooToCsr, EveryMixOfIdTypes) {
  for (DLDataType row_type : kIdTypes) {
    for (DLDataType id_type : kIdTypes) {
      EXPECT_TRUE(IsRight(Padded(Skewed(700, 9, 90), 40).Coo(row_type, id_type)));
    }
  }
}

// A radix sort looks only at the bits that a row number, or the mark of a skipped entry, can use.
TEST_P(CooToCsr, RowCountsAroundPowersOfTwo) {
  for (int64_t power : {2, 256, 2048, 65536}) {
    for (int64_t num_rows : {power - 1, power, power + 1}) {
      Random random(num_rows);
      IdList rows = {num_rows - 1, -1, 0, num_rows - 1};
      while (rows.size() < 3000) rows.push_back(random.Below(num_rows + 1) - 1);
      const Array cols = Ids(random.Permutation(3000));
      EXPECT_TRUE(IsRight({{"rows", Ids(rows)}, {"cols", cols}, {"num_rows", num_rows}}));
    }
  }
}

TEST_P(CooToCsr, KeepsIdsBeyond32Bits) {
  EXPECT_TRUE(IsRight(
      {{"rows", Ids({1, 0})}, {"cols", Ids({int64_t{1} << 40, 5}, kInt64)}, {"num_rows", 2}}));
}

TEST_P(CooToCsr, RefusesBadArguments) {
  const Args args = {{"rows", Ids({1, 0})}, {"cols", Ids({4, 5})}, {"num_rows", 2}};
  EXPECT_TRUE(Refused(Convert(args.With("num_rows", -1)), HK_ERR_ARGUMENT, "num_rows"));
  EXPECT_TRUE(Refused(Convert(args.With("cols", Ids({4}))), HK_ERR_ARGUMENT, "cols"));
  EXPECT_TRUE(Refused(Convert(args.With("rows", Array(kInt32, {1, 2}))), HK_ERR_ARGUMENT, "rows"));
  EXPECT_TRUE(Refused(Convert(args.With("num_rows", 1)), HK_ERR_INDEX, "rows"));
  EXPECT_TRUE(Refused(Convert(args.With("num_rows", 0)), HK_ERR_INDEX, "rows"));
  EXPECT_TRUE(Refused(Convert(args.With("rows", Ids({1, -2}))), HK_ERR_INDEX, "rows"));
  EXPECT_TRUE(Refused(Convert(args.With("cols", Ids({4, -1}))), HK_ERR_INDEX, "cols"));
  EXPECT_NE(Convert(args.With("num_rows", INT64_MAX)).status, HK_OK);
}

TEST_P(CooToCsr, HugeGraph) { EXPECT_TRUE(IsRight(Padded(Skewed(200000, 8, 999), 5000).Coo())); }

TEST_P(CooToCsr, RandomCombinations) {
  ForRandomGraphs(60, [](const Graph &graph, Random &random) {
    const DLDataType row_type = AnyOf(random, kIdTypes), id_type = AnyOf(random, kIdTypes);
    EXPECT_TRUE(IsRight(graph.Coo(row_type, id_type)));
    const Args csr = PlanArgs(graph, row_type, id_type);
    EXPECT_TRUE(Gave(Run("graph.transpose", csr), reference::Transpose(csr)));
  });
}

HK_TEST_ON_EACH_DEVICE(CooToCsr);

class Transpose : public OnDevice {
 protected:
  static Outcome Flip(const Args &args) { return Run("graph.transpose", args); }
  static testing::AssertionResult IsRight(const Args &args) {
    return Gave(Flip(args), reference::Transpose(args)) << "\n  in " << Describe(args);
  }
};

TEST_P(Transpose, ListsEachColumnInSlotOrder) {
  const Args args = {
      {"indptr", Ids({0, 3, 3, 5})}, {"indices", Ids({3, 0, 3, 1, 0})}, {"num_cols", 5}};
  const IdList indptr = {0, 2, 3, 3, 5, 5}, indices = {0, 2, 2, 0, 0};
  EXPECT_TRUE(Gave(Flip(args), CsrResults(indptr, indices, {1, 4, 3, 0, 2})));
  const Args mapped = args.With("edge_ids", Ids({50, 40, 30, 20, 10}));
  EXPECT_TRUE(Gave(Flip(mapped), CsrResults(indptr, indices, {40, 10, 20, 50, 30})));
  EXPECT_TRUE(IsRight(mapped));
}

TEST_P(Transpose, EveryGraphShape) {
  for (const Graph &graph : GraphShapes()) EXPECT_TRUE(IsRight(PlanArgs(graph))) << graph.name;
}

TEST_P(Transpose, EveryMixOfIdTypesWithPaddedEdgeIds) {
  const Graph graph = Skewed(700, 9, 256);
  IdList edge_ids = Random(3).Permutation(graph.num_slots());
  edge_ids.insert(edge_ids.end(), 40, -1);
  for (DLDataType offset_type : kIdTypes) {
    for (DLDataType id_type : kIdTypes) {
      const Args args = PlanArgs(Padded(graph, 40), offset_type, id_type);
      EXPECT_TRUE(IsRight(args.With("edge_ids", Ids(edge_ids, offset_type))));
    }
  }
}

TEST_P(Transpose, ChainsOnItsOwnPaddedResults) {
  const Graph graph = Padded(Skewed(500, 10, 300), 100);
  const Outcome once = Flip(PlanArgs(graph));
  const Outcome twice = Flip({{"indptr", once["out_indptr"]},
                              {"indices", once["out_indices"]},
                              {"num_cols", graph.num_rows()},
                              {"edge_ids", once["out_edge_ids"]}});
  EXPECT_EQ(twice["out_indptr"].ids(), graph.indptr);
  IdList slots = twice["out_edge_ids"].ids(), indices = twice["out_indices"].ids();
  slots.resize(graph.indptr.back());
  indices.resize(graph.indptr.back());
  EXPECT_EQ(indices, Take(graph.indices, slots));
}

TEST_P(Transpose, RefusesBadArguments) {
  const Args args = {{"indptr", Ids({0, 2})}, {"indices", Ids({1, 0})}, {"num_cols", 2}};
  EXPECT_TRUE(Refused(Flip(args.With("num_cols", -1)), HK_ERR_ARGUMENT, "num_cols"));
  EXPECT_TRUE(Refused(Flip(args.With("indptr", Ids({}))), HK_ERR_ARGUMENT, "indptr"));
  EXPECT_TRUE(Refused(Flip(args.With("edge_ids", Ids({0}))), HK_ERR_ARGUMENT, "edge_ids"));
  EXPECT_TRUE(
      Refused(Flip(args.With("edge_ids", Ids({0, 1}, kInt64))), HK_ERR_ARGUMENT, "edge_ids"));
  EXPECT_TRUE(Refused(Flip(args.With("num_cols", 1)), HK_ERR_INDEX, "indices"));
  EXPECT_TRUE(Refused(Flip(args.With("num_cols", 0)), HK_ERR_INDEX, "indices"));
  EXPECT_TRUE(Refused(Flip(args.With("indices", Ids({1, -1}))), HK_ERR_INDEX, "indices"));
  EXPECT_TRUE(Refused(Flip(args.With("edge_ids", Ids({0, -1}))), HK_ERR_INDEX, "edge_ids"));
  EXPECT_NE(Flip(args.With("num_cols", INT64_MAX)).status, HK_OK);
}

TEST_P(Transpose, HugeGraph) { EXPECT_TRUE(IsRight(PlanArgs(Skewed(100000, 16, 300000)))); }

HK_TEST_ON_EACH_DEVICE(Transpose);

}  // namespace
}  // namespace hktest
