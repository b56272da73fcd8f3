// graph.compact.
#include "tests/ops/sample_fixture.h"
#include "tests/reference/sample.h"

namespace hktest {
namespace {

class Compact : public SampleFixture {
 protected:
  static SampleCall Of(const IdList &targets, const IdList &ids, DLDataType type = kInt32) {
    return {"graph.compact", {{"targets", Ids(targets, type)}, {"ids", Ids(ids, type)}}};
  }

  // With and without a bound, which lets a kernel index a table where it would have to hash.
  static void Check(const SampleCall &unbounded, int64_t num_ids) {
    const Args expected = reference::Compact(unbounded.args);
    for (const SampleCall &call : {unbounded, unbounded.With("num_ids", num_ids)}) {
      const Outcome outcome = Run(call);
      ASSERT_TRUE(Gave(outcome, expected)) << Describe(call.args);
      EXPECT_TRUE(Repeats(call, outcome)) << Describe(call.args);
    }
  }
};

TEST_P(Compact, ListsTheTargetsAndThenNewIdsAsTheyFirstAppear) {
  EXPECT_TRUE(Gave(Run(Of({7, 2}, {9, 2, 4, 9, 7, 0})), {{"nodes", Ids({7, 2, 9, 4, 0})},
                                                         {"local_ids", Ids({2, 1, 3, 2, 0, 4})},
                                                         {"count", Ids({5})}}));
}

TEST_P(Compact, KeepsRepeatsAndInnerMinusOnesInPlaceAndDropsTheLast) {
  EXPECT_TRUE(Gave(Run(Of({-1, 2, 0, -1, 2, -1, -1}, {2, -1, 5, 0, -1})),
                   {{"nodes", Ids({-1, 2, 0, -1, 2, 5})},
                    {"local_ids", Ids({1, -1, 5, 2, -1})},
                    {"count", Ids({6})}}));
}

TEST_P(Compact, SizesEitherSideOfATile) {
  for (int64_t size : {0, 1, 31, 32, 33, 255, 256, 257, 1023, 1025, 2048, 4097, 20000}) {
    for (int64_t num_ids : {size / 8 + 1, 3 * size + 1, int64_t{5000000}}) {
      Check(Of(RandomIds(size / 3, num_ids, 2), RandomIds(size, num_ids)), num_ids);
    }
    Check(Of(RandomIds(size, 999), {5, 998}), 999);
  }
}

TEST_P(Compact, NothingButPaddingOrOneId) {
  const IdList none(3000, -1), same(3000, 4);
  Check(Of({}, {}), 0);
  Check(Of(none, none), 0);
  Check(Of(none, same), 5);
  Check(Of(same, Join({none, same, {0}})), 5);
  Check(Of(Join({none, {1}, none}), Join({same, {1}, none})), 5);
}

TEST_P(Compact, IdsInEveryMixGiveResultsTypedLikeIds) {
  for (DLDataType target_type : kIdTypes) {
    for (DLDataType id_type : kIdTypes) {
      const Array targets = Ids(Join({RandomIds(300, 2000, 2), {-1}}), target_type);
      Check(Of({}, Join({RandomIds(3000, 2000), {-1}}), id_type).With("targets", targets), 2000);
    }
  }
}

TEST_P(Compact, UnboundedIdsMayBeAnywhereInTheirType) {
  for (const auto &[type, shift] : {std::pair{kInt32, 20}, {kInt64, 32}, {kInt64, 52}}) {
    IdList ids = RandomIds(5000, 2000);
    for (int64_t &id : ids) id <<= shift;  // alike in their low bits
    const int64_t largest = type == kInt32 ? INT32_MAX : INT64_MAX - 1;
    const SampleCall call = Of({ids[70], largest - 1}, Join({{largest}, ids, {largest}}), type);
    EXPECT_TRUE(Gave(Run(call), reference::Compact(call.args))) << shift;
  }
}

TEST_P(Compact, HugeListOfIds) {
  for (int64_t num_ids : {1000, 300000, 50000000}) {
    Check(Of(RandomIds(60000, num_ids, 2), RandomIds(600000, num_ids)), num_ids);
  }
}

TEST_P(Compact, AnIdOutOfRangeIsNamed) {
  const Args bounded = {{"num_ids", 5}}, padded = {{"num_ids", 5}, {"capacity", 9}};
  for (const Args &options : {bounded, padded}) {
    EXPECT_TRUE(Refused(Run(Of({0, 5}, {1}).With(options)), HK_ERR_INDEX,
                        "targets[1] is 5; ids must be in [0, 5)"));
    EXPECT_TRUE(Refused(Run(Of({0}, {1, 4, 5}).With(options)), HK_ERR_INDEX, "ids[2] is 5"));
  }
  EXPECT_TRUE(Refused(Run(Of({-2}, {})), HK_ERR_INDEX, "targets[0] is -2"));
  EXPECT_TRUE(Refused(Run(Of({}, {3, -2})), HK_ERR_INDEX, "ids[1] is -2"));
  EXPECT_TRUE(Refused(Run(Of({}, {}).With("num_ids", -1)), HK_ERR_ARGUMENT, "num_ids is -1"));
}

TEST_P(Compact, ATargetThatTheResultsTypeCannotHoldIsRefused) {
  const SampleCall call = Of({}, {0}).With("targets", Ids({int64_t{1} << 32}, kInt64));
  EXPECT_TRUE(Refused(Run(call), HK_ERR_INDEX, "targets[0] is 4294967296"));
  EXPECT_NE(Run(call.With("num_ids", int64_t{1} << 33)).status, HK_OK);
}

TEST_P(Compact, OverflowSaysWhatIsNeededAndStaysInBounds) {
  const SampleCall call = Of(Iota(300), Iota(900));
  const Outcome exact = Run(call);
  EXPECT_TRUE(SameBits(Run(call.With("capacity", 900)), exact));
  for (int64_t capacity : {0, 299, 300, 899}) {
    const Args padded = call.args.With("capacity", capacity);
    Call overflowing(FindOp(call.op), padded.With(DestinationsLike(AtCapacity(exact, padded))),
                     device());
    EXPECT_TRUE(Refused(overflowing.Run(), HK_ERR_CAPACITY, "900 are needed"));
    EXPECT_EQ(overflowing.tensor("count").Read().ids(), IdList{900});
    if (device() == kDLCPU) continue;  // it stops at the error, before later calls are queued
    EXPECT_EQ(overflowing.tensor("local_ids").Read().ids(),
              Resized(Ids(Iota(capacity)), 900).ids());
  }
}

TEST_P(Compact, ScratchIsAtMostEightBytesForEachPossibleId) {
  constexpr int64_t kNumIds = 10000000, kFixed = 1 << 20;
  const SampleCall call = Of(RandomIds(100, kNumIds, 2), RandomIds(1000, kNumIds));
  EXPECT_LE(PeakScratchBytes(call), size_t{kFixed});
  EXPECT_LE(PeakScratchBytes(call.With("num_ids", kNumIds)),
            size_t{kFixed} + (device() == kDLCPU ? 0 : 8 * kNumIds));
}

HK_TEST_ON_EACH_DEVICE(Compact);

}  // namespace
}  // namespace hktest
