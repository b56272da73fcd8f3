// What the partition maps refuse, and what they leave behind when the error is deferred.
#include <algorithm>
#include <numeric>

#include "tests/support/fixture.h"
#include "tests/support/partition_case.h"

namespace hktest {
namespace {

class PartitionErrors : public OnDevice {
 protected:
  static void ExpectGlobalIdsRefused(const Args &args, hk_status status,
                                     const std::string &phrase) {
    EXPECT_TRUE(Refused(Run(kPermutation, args), status, phrase)) << Describe(args);
    EXPECT_TRUE(Refused(Run(kToLocal, args), status, phrase)) << Describe(args);
  }

  static void ExpectAllRefuse(const Args &args, hk_status status, const std::string &phrase) {
    ExpectGlobalIdsRefused(args, status, phrase);
    EXPECT_TRUE(Refused(Run(kToGlobal, args.With("part", 0)), status, phrase)) << Describe(args);
  }

  // `last` is the last local id that is allowed.
  static void ExpectLimit(const Args &args, DLDataType type, int64_t last, int64_t its_global_id,
                          const std::string &rule) {
    EXPECT_EQ(Run(kToGlobal, args.With("ids", Ids({last}, type)))["out"].ids()[0], its_global_id);
    EXPECT_TRUE(Refused(Run(kToGlobal, args.With("ids", Ids({last, last + 1}, type))), HK_ERR_INDEX,
                        "ids[1] is " + std::to_string(last + 1) + "; " + rule));
  }
};

TEST_P(PartitionErrors, ItTakesExactlyOneFormOfPartition) {
  const Args ids = {{"ids", Ids({0})}}, ranged = ids.With("ranges", Ids({0, 5}));
  ExpectAllRefuse(ids, HK_ERR_ARGUMENT, "num_parts is missing; it or ranges is required");
  ExpectAllRefuse(ranged.With("num_parts", 1), HK_ERR_ARGUMENT, "num_parts is given with ranges");
  ExpectAllRefuse(ranged.With("num_ids", 5), HK_ERR_ARGUMENT, "num_ids is given with ranges");
}

TEST_P(PartitionErrors, CountsOutOfRange) {
  const Args args = {{"ids", Ids({0})}, {"num_parts", 2}};
  for (int64_t bad : {int64_t{0}, int64_t{-1}, int64_t{1} << 31, (int64_t{1} << 32) + 2}) {
    const std::string text = std::to_string(bad);
    ExpectAllRefuse(args.With("num_parts", bad), HK_ERR_ARGUMENT, "num_parts is " + text);
    if (bad == 0) continue;
    EXPECT_TRUE(
        Refused(Run(kToGlobal, args.With("part", bad)), HK_ERR_ARGUMENT, "part is " + text));
  }
  EXPECT_TRUE(Refused(Run(kToGlobal, args.With("part", 2)), HK_ERR_ARGUMENT, "must be in [0, 2)"));
  ExpectAllRefuse(args.With("num_ids", -1), HK_ERR_ARGUMENT, "num_ids is -1");
  for (const IdList &ranges : {IdList{}, IdList{0}}) {
    ExpectAllRefuse({{"ids", Ids({})}, {"ranges", Ids(ranges)}}, HK_ERR_ARGUMENT,
                    "ranges has " + std::to_string(ranges.size()) + " entries");
  }
}

TEST_P(PartitionErrors, TheFirstIdWithNoPartIsNamed) {
  for (int64_t num_parts : {8, 300, 3000}) {
    for (const Args &partition : Partitions(num_parts, 9000, kInt32)) {
      const std::string rule = "; ids must be in [0, 9000), for ";
      const std::string source = partition.Has("ranges") ? "ranges" : "num_ids";
      const Array good = Ids(SpreadIds(9000, 9000), kInt64);
      // The last two are good ids if they are cut to 32 bits.
      for (int64_t bad : {int64_t{9000}, int64_t{-1}, INT64_MIN, int64_t{1} << 32}) {
        ExpectGlobalIdsRefused(partition.With("ids", good.WithId(4500, bad).WithId(8999, -7)),
                               HK_ERR_INDEX, "ids[4500] is " + std::to_string(bad) + rule + source);
      }
    }
  }
}

TEST_P(PartitionErrors, ANegativeIdIsNotMaskedIntoAPart) {
  for (DLDataType type : kIdTypes) {
    ExpectAllRefuse({{"ids", Ids({3, -1}, type)}, {"num_parts", 8}}, HK_ERR_INDEX, "ids[1] is -1");
  }
}

TEST_P(PartitionErrors, APartitionOfNothingHasNoPlaceForZero) {
  const Args zero = {{"ids", Ids({0})}};
  ExpectAllRefuse(zero.With("ranges", Ids({0, 0, 0})), HK_ERR_INDEX, "ids[0] is 0");
  ExpectAllRefuse(zero.With({{"num_parts", 2}, {"num_ids", 0}}), HK_ERR_INDEX, "ids[0] is 0");
}

TEST_P(PartitionErrors, BrokenRangesAreNamedWhateverTheIds) {
  IdList many(5001);
  std::iota(many.begin(), many.end(), 0);
  for (const Array &ids : {Ids({}), Ids({0}), Ids({-5, 99999})}) {
    const auto expect = [&](const Array &ranges, const std::string &message) {
      ExpectAllRefuse({{"ids", ids}, {"ranges", ranges}}, HK_ERR_INDEX, message);
    };
    expect(Ids({1, 5}), "ranges[0] is 1; ranges must start at 0");
    expect(Ids({0, 4, 3, 10}), "ranges[2] is 3; ranges must never fall");
    expect(Ids({0, INT64_MIN}, kInt64), "ranges must never fall");
    expect(Ids(many).WithId(5000, 7), "ranges[5000] is 7; ranges must never fall");
  }
}

TEST_P(PartitionErrors, ALocalIdBeyondItsPart) {
  const std::string rule = "local ids must be in [0, the size of their part)";
  const Args ten_by_three = {{"num_parts", 3}, {"num_ids", 10}};
  const Args ranged = {{"ranges", Ids({0, 4, 4, 10})}};
  for (DLDataType type : kIdTypes) {
    ExpectLimit(ten_by_three.With("part", 0), type, 3, 9, rule);
    ExpectLimit(ten_by_three.With("part", 1), type, 2, 7, rule);
    ExpectLimit(ranged.With("part", 0), type, 3, 3, rule);
    ExpectLimit(ranged.With("part", 2), type, 5, 9, rule);
    const Args zero = {{"ids", Ids({0}, type)}, {"part", 1}};
    EXPECT_TRUE(Refused(Run(kToGlobal, zero.With(ranged)), HK_ERR_INDEX, rule));
    EXPECT_TRUE(
        Refused(Run(kToGlobal, zero.With({{"num_parts", 3}, {"num_ids", 1}})), HK_ERR_INDEX, rule));
  }
}

TEST_P(PartitionErrors, AGlobalIdThatOverflowsItsType) {
  const std::string rule = "the global id must fit the type of ids";
  const Args last_of_8 = {{"num_parts", 8}, {"part", 7}},
             last_of_3 = {{"num_parts", 3}, {"part", 2}};
  ExpectLimit(last_of_8, kInt32, INT32_MAX / 8, INT32_MAX, rule);
  ExpectLimit(last_of_8, kInt64, INT64_MAX / 8, INT64_MAX, rule);
  ExpectLimit(last_of_3, kInt32, INT32_MAX / 3 - 1, INT32_MAX - 2, rule);
  ExpectLimit(last_of_3, kInt64, INT64_MAX / 3 - 1, INT64_MAX - 2, rule);
  ExpectLimit(last_of_8.With("num_ids", int64_t{1} << 40), kInt32, INT32_MAX / 8, INT32_MAX, rule);
  const Args ranged = {{"ranges", Ids({0, 100, int64_t{1} << 32, int64_t{1} << 33}, kInt64)}};
  ExpectLimit(ranged.With("part", 1), kInt32, INT32_MAX - 100, INT32_MAX, rule);
  EXPECT_TRUE(
      Refused(Run(kToGlobal, ranged.With({{"ids", Ids({0})}, {"part", 2}})), HK_ERR_INDEX, rule));
}

TEST_P(PartitionErrors, Int32CannotNumber2To31Positions) {
  Call call(FindOp(kPermutation), {{"ids", Ids({0})}, {"num_parts", 2}}, device());
  call.tensor("ids").dl().shape[0] = int64_t{1} << 31;
  EXPECT_TRUE(Refused(call.Run(), HK_ERR_ARGUMENT, "ids is int32; must be int64"));
}

HK_TEST_ON_EACH_DEVICE(PartitionErrors);

class DeferredPartitionErrors : public OnDevice {
 protected:
  static void ExpectAPermutationAndBlame(const Args &args, const std::string &name) {
    const FaultWord word(device());
    Call call(FindOp(kPermutation), args, device());
    call.raw().fault = word.get();
    const Outcome outcome = call.Run();
    EXPECT_EQ(FindOp(kPermutation).params[HK_FAULT_PARAMETER(*word.get())].name, name);
    EXPECT_EQ(HK_FAULT_STATUS(*word.get()), HK_ERR_INDEX);
    const IdList counts = outcome["counts"].ids(), perm = outcome["perm"].ids();
    EXPECT_EQ(std::accumulate(counts.begin(), counts.end(), int64_t{0}), args["ids"].size());
    std::vector<char> seen(perm.size());
    for (int64_t position : perm) seen.at(position) = 1;
    EXPECT_EQ(std::count(seen.begin(), seen.end(), 0), 0) << Describe(args);
  }
};

TEST_P(DeferredPartitionErrors, StillGiveAPermutation) {
  Random random(1);
  for (const auto &[count, type] : {std::pair{100, kInt32}, {20000, kInt64}, {3000000, kInt32}}) {
    const Args ids = {{"ids", random.Garbage(type, {count})}};
    for (int64_t num_parts : {7, 1000, 3000}) {
      for (const Args &partition : Partitions(num_parts, 1 << 30)) {
        ExpectAPermutationAndBlame(ids.With(partition), "ids");
      }
      ExpectAPermutationAndBlame(ids.With("ranges", random.Garbage(type, {num_parts + 1})),
                                 "ranges");
    }
  }
}

HK_TEST_ON(DeferredPartitionErrors, kDLCUDA);

}  // namespace
}  // namespace hktest
