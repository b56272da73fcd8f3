// The partition maps on good input.
#include "tests/reference/partition.h"

#include "tests/ops/random_cases.h"
#include "tests/support/fixture.h"
#include "tests/support/partition_case.h"

namespace hktest {
namespace {

class Partition : public OnDevice {
 protected:
  static void CheckPermutation(const Args &args) {
    EXPECT_TRUE(Gave(Run(kPermutation, args), reference::Permutation(args))) << Describe(args);
  }

  static void CheckLocal(const Args &args) {
    EXPECT_TRUE(Gave(Run(kToLocal, args), reference::ToLocal(args))) << Describe(args);
  }

  static void CheckEachPartition(const Array &ids, int64_t num_parts, int64_t num_ids,
                                 DLDataType range_type = kInt64) {
    for (const Args &partition : Partitions(num_parts, num_ids, range_type)) {
      CheckPermutation(partition.With("ids", ids));
      CheckLocal(partition.With("ids", ids));
    }
  }

  static Args Routed(const IdList &perm, const IdList &counts) {
    return {{"perm", Ids(perm)}, {"counts", Ids(counts, kInt64)}};
  }
};

TEST_P(Partition, ByRemainder) {
  const Args args = {{"ids", Ids({7, 3, 5, 9, 4, 3})}, {"num_parts", 3}};
  EXPECT_TRUE(Gave(Run(kPermutation, args), Routed({1, 3, 5, 0, 4, 2}, {3, 2, 1})));
  EXPECT_EQ(Run(kToLocal, args)["out"].ids(), (IdList{2, 1, 1, 3, 1, 1}));
  EXPECT_EQ(Run(kToGlobal, args.With("part", 2))["out"].ids(), (IdList{23, 11, 17, 29, 14, 11}));
}

TEST_P(Partition, ByRangesOfWhichOneIsEmpty) {
  const Args args = {{"ids", Ids({9, 0, 4, 3})}, {"ranges", Ids({0, 4, 4, 10})}};
  EXPECT_TRUE(Gave(Run(kPermutation, args), Routed({1, 3, 0, 2}, {2, 0, 2})));
  EXPECT_EQ(Run(kToLocal, args)["out"].ids(), (IdList{5, 0, 0, 3}));
  EXPECT_EQ(Run(kToGlobal, args.With({{"ids", Ids({5, 0})}, {"part", 2}}))["out"].ids(),
            (IdList{9, 4}));
}

// dgl#3035
TEST_P(Partition, ARankMayHaveNothingToSend) {
  const Args none = {{"ids", Ids({})}, {"num_parts", 3}}, two = none.With("ids", Ids({4, 1}));
  EXPECT_TRUE(Gave(Run(kPermutation, none), Routed({}, {0, 0, 0})));
  EXPECT_TRUE(Gave(Run(kToLocal, none), {{"out", Ids({})}}));
  EXPECT_TRUE(Gave(Run(kToGlobal, none.With("part", 0)), {{"out", Ids({})}}));
  EXPECT_TRUE(Gave(Run(kPermutation, two), Routed({0, 1}, {0, 2, 0})));
  EXPECT_EQ(Run(kToLocal, two)["out"].ids(), (IdList{1, 0}));
}

TEST_P(Partition, MayOwnNoIdsAtAll) {
  for (int64_t num_parts : {2, 2000}) {
    for (const Args &partition : {Args{{"num_parts", num_parts}, {"num_ids", 0}},
                                  Args{{"ranges", Ids(IdList(num_parts + 1, 0))}}}) {
      const Args args = partition.With("ids", Ids({}));
      EXPECT_TRUE(Gave(Run(kPermutation, args), Routed({}, IdList(num_parts, 0))));
      EXPECT_TRUE(Gave(Run(kToLocal, args), {{"out", Ids({})}}));
      EXPECT_TRUE(Gave(Run(kToGlobal, args.With("part", 1)), {{"out", Ids({})}}));
    }
  }
}

TEST_P(Partition, AnyNumberOfParts) {
  for (int64_t num_parts : kPartCounts) {
    for (DLDataType type : kIdTypes) {
      CheckEachPartition(Ids(SpreadIds(9000, 1000003), type), num_parts, 1000003, type);
    }
  }
}

TEST_P(Partition, SizesEitherSideOfATile) {
  for (int64_t count : {0, 1, 31, 32, 33, 511, 513, 1024, 1025, 2047, 4095, 4096, 4097, 8192}) {
    for (int64_t num_parts : {5, 200, 1024, 1500}) {
      CheckEachPartition(Ids(SpreadIds(count, 50000)), num_parts, 50000);
    }
  }
}

TEST_P(Partition, SortedAndCrowdedIdsKeepTheirOrder) {
  for (Spread spread : {Spread::kSorted, Spread::kCrowded}) {
    for (int64_t num_parts : {8, 100, 1024, 5000}) {
      CheckEachPartition(Ids(SpreadIds(40000, 1 << 20, spread)), num_parts, 1 << 20);
    }
  }
}

TEST_P(Partition, EveryIdOnEitherSideOfEveryBoundary) {
  for (int64_t num_parts : {7, 900, 9000}) {
    CheckEachPartition(Ids(Random(1).Permutation(5000)), num_parts, 5000);
  }
}

TEST_P(Partition, IdsAndRangesInEveryMixOfTypes) {
  for (DLDataType id_type : kIdTypes) {
    const Array ids = Ids(Join({SpreadIds(3000, INT32_MAX), {0, INT32_MAX - 1}}), id_type);
    for (DLDataType range_type : kIdTypes) CheckEachPartition(ids, 12, INT32_MAX, range_type);
    // Ranges that would seem to fall if they were cut to 32 bits.
    CheckEachPartition(ids.WithId(0, INT32_MAX), 300, int64_t{1} << 40);
  }
  for (int64_t num_ids : {(int64_t{1} << 32) + 5, int64_t{1} << 50, INT64_MAX}) {
    const IdList ids = Join({{0}, SpreadIds(3000, num_ids), {num_ids - 1}});
    for (int64_t num_parts : {1, 12, 1000, 3000}) {
      CheckEachPartition(Ids(ids, kInt64), num_parts, num_ids);
    }
  }
}

// A reciprocal that is not exact fails first just below the largest multiples.
TEST_P(Partition, DivisionIsExactAtTheExtremesOfEachType) {
  IdList divisors = {3, 5, 6, 7, 641, 1000, 6700417, INT32_MAX - 1, INT32_MAX};
  for (int bits = 1; bits < 31; bits++) {
    for (int step : {-1, 0, 1}) divisors.push_back((1 << bits) + step);
  }
  for (int64_t divisor : divisors) {
    for (const auto &[type, largest] : {std::pair<DLDataType, int64_t>{kInt32, INT32_MAX},
                                        {kInt64, INT32_MAX},
                                        {kInt64, UINT32_MAX},
                                        {kInt64, INT64_MAX}}) {
      const int64_t multiple = largest / divisor * divisor;
      const IdList ids = {0, divisor - 1, divisor, multiple - 1, multiple, largest - 1, largest};
      const Args args = {{"ids", Ids(ids, type)}, {"num_parts", divisor}};
      CheckLocal(args);
      if (divisor < 2000) CheckPermutation(args);
    }
  }
}

TEST_P(Partition, ToGlobalUndoesToLocal) {
  for (DLDataType type : kIdTypes) {
    const int64_t num_ids = type == kInt32 ? INT32_MAX : INT64_MAX;
    const IdList ids = Join({SpreadIds(40000, num_ids), {0, num_ids - 1}});
    for (const Args &partition : Partitions(7, num_ids, type)) {
      const Outcome routed = Run(kPermutation, partition.With("ids", Ids(ids, type)));
      const IdList perm = routed["perm"].ids(), counts = routed["counts"].ids();
      auto first = perm.begin();
      for (int part = 0; part < 7; first += counts[part++]) {
        const Array owned = Ids(Take(ids, IdList(first, first + counts[part])), type);
        const Array local = Run(kToLocal, partition.With("ids", owned))["out"];
        const Args args = partition.With({{"ids", local}, {"part", part}});
        EXPECT_TRUE(Gave(Run(kToGlobal, args), {{"out", owned}})) << Describe(args);
      }
    }
  }
}

TEST_P(Partition, ViewsNeedNoAlignment) {
  for (DLDataType type : kIdTypes) {
    for (int64_t num_parts : {8, 1024, 3000}) {
      for (const Args &partition : Partitions(num_parts, 1 << 30, type)) {
        const Args global = partition.With("ids", Ids(SpreadIds(9001, 1 << 30), type));
        const auto check = [](const char *op, const Args &args, const Args &expected) {
          const Args shifted = InLayout(args, {1}).With(DestinationsLike(expected, {3}));
          EXPECT_TRUE(Gave(Run(op, shifted), expected)) << op << " " << Describe(args);
        };
        check(kPermutation, global, reference::Permutation(global));
        check(kToLocal, global, reference::ToLocal(global));
        if (partition.Has("ranges")) continue;
        const Args local = partition.With({{"ids", Ids(SpreadIds(9001, 999), type)}, {"part", 5}});
        check(kToGlobal, local, reference::ToGlobal(local));
      }
    }
  }
}

TEST_P(Partition, RandomCombinations) {
  Random random(1);
  for (int round = 0; round < 40; round++) {
    const int64_t num_parts = AnySize(random, 3000), num_ids = AnySize(random, 1 << 30);
    const int64_t count = AnySize(random, 20000);
    const IdList ids = SpreadIds(count, num_ids, static_cast<Spread>(random.Below(3)));
    CheckEachPartition(Ids(ids, AnyOf(random, kIdTypes)), num_parts, num_ids);
  }
}

HK_TEST_ON_EACH_DEVICE(Partition);

class PartitionOnThreads : public OnDevice {};

TEST_P(PartitionOnThreads, IsStableForAnyNumberOfThem) {
  const Array ids = Ids(SpreadIds(200001, 1 << 24));
  for (int64_t num_parts : {3, 1024, 9000}) {
    const Args args = {{"ids", ids}, {"num_parts", num_parts}};
    const Args expected = reference::Permutation(args);
    for (int num_threads : {1, 2, 7}) {
      Host host;
      host.raw()->num_threads = num_threads;
      Call call(FindOp(kPermutation), args, device());
      call.raw().host = host.raw();
      EXPECT_TRUE(Gave(call.Run(), expected)) << num_parts << " parts, " << num_threads;
    }
  }
}

HK_TEST_ON(PartitionOnThreads, kDLCPU);

class PartitionOnAStream : public OnDevice {};

// dgl#4471. The ids are zero until the stream gets to them.
TEST_P(PartitionOnAStream, WaitsForTheWriteOfItsIds) {
  for (const IdList &ids : {IdList{5, 2, 3}, SpreadIds(4000000, 999)}) {
    const Stream stream;
    const Args args = {{"ids", Ids(ids)}, {"num_parts", 2}};
    Tensor late(args["ids"], {}, device());
    Call call(FindOp(kPermutation), args.With("ids", Ids(IdList(ids.size(), 0))), device());
    call.raw().stream = stream.get();
    stream.Stall();
    stream.QueueCopy(call.tensor("ids").dl().data, late.dl().data, args["ids"].bytes.size());
    EXPECT_TRUE(Gave(call.Run(), reference::Permutation(args)));
  }
}

HK_TEST_ON(PartitionOnAStream, kDLCUDA);

}  // namespace
}  // namespace hktest
