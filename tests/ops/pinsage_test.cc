// pinsage.select.
#include <functional>

#include "tests/reference/walk.h"
#include "tests/support/fixture.h"

namespace hktest {
namespace {

// Segment b is owned by 100 + b. The rest of dst is never to be read.
Args Segments(const IdList &src, int64_t length, int64_t k, DLDataType type = kInt32) {
  IdList dst(src.size(), -9);
  for (size_t first = 0; first < src.size(); first += length) dst[first] = 100 + first / length;
  return {{"src", Ids(src, type)}, {"dst", Ids(dst, type)}, {"visits_per_node", length}, {"k", k}};
}

IdList Generate(int64_t count, const std::function<int64_t(int64_t)> &id_at) {
  IdList ids(count);
  for (int64_t i = 0; i < count; i++) ids[i] = id_at(i);
  return ids;
}

// Like the visits of walks: some are -1, a few ids are frequent, and many tie.
IdList Visits(int64_t num_segments, int64_t length) {
  Random random(length);
  return Generate(num_segments * length, [&](int64_t) {
    return random.Below(4) ? random.Below(1 + random.Below(length)) * 7919 % 1000003 : -1;
  });
}

class PinsageSelect : public OnDevice {
 protected:
  static Outcome Select(const Args &args) { return Run("pinsage.select", args); }
  static testing::AssertionResult IsRight(const Args &args) {
    return Gave(Select(args), reference::PinsageSelect(args)) << "\n  in " << Describe(args);
  }
};

TEST_P(PinsageSelect, PutsTheLargerOfTiedIdsFirstAndKeepsItAtTheCut) {
  const Args args = Segments({3, 8, 0, 0, 5, -1, -1, -1, -1, -1, 4, -1, 4, -1, -1}, 5, 3);
  EXPECT_TRUE(Gave(Select(args), {{"out_src", Ids({0, 8, 5, 4})},
                                  {"out_dst", Ids({100, 100, 100, 102})},
                                  {"out_count", Ids({2, 1, 1, 2})},
                                  {"count", Ids({4})}}));
  EXPECT_TRUE(IsRight(args));
}

// PITFALLS 6, with a k that is no better guide to the memory needed than the ids are.
TEST_P(PinsageSelect, TakesMemoryByVisitsAlone) {
  for (int64_t k : {int64_t{3}, int64_t{1} << 40, INT64_MAX}) {
    Host host;
    Call call(FindOp("pinsage.select"), Segments({999999999, -1, 7, 999999999}, 4, k), device());
    call.raw().host = host.raw();
    const Outcome outcome = call.Run();
    EXPECT_EQ(outcome["out_src"].ids(), (IdList{999999999, 7}));
    EXPECT_EQ(outcome["out_count"].ids(), (IdList{2, 1}));
    EXPECT_LT(host.peak_scratch_bytes(), 65536u);
  }
}

TEST_P(PinsageSelect, LengthsAroundEachChangeOfMethod) {
  for (int64_t power : {2, 32, 256, 512, 1024, 2048, 4096}) {
    for (int64_t length : {power - 1, power, power + 1}) {
      for (DLDataType type : kIdTypes) {
        EXPECT_TRUE(IsRight(Segments(Visits(3, length), length, 10, type)));
      }
    }
  }
}

TEST_P(PinsageSelect, AnyK) {
  for (int64_t length : {200, 700, 2100}) {
    for (int64_t k : {-1, 0, 1, 12, 13, 32, 33, 96, 97, 5000}) {
      EXPECT_TRUE(IsRight(Segments(Visits(3, length), length, k)));
    }
  }
}

TEST_P(PinsageSelect, FewSegmentsAndMoreThanAGridHolds) {
  for (int64_t num_segments : {0, 1, 255, 256, 257, 1024, 1025, 20000}) {
    EXPECT_TRUE(IsRight(Segments(Visits(num_segments, 4), 4, 2)));
  }
}

TEST_P(PinsageSelect, IdsThatAreHardToHashOrToRank) {
  const std::function<int64_t(int64_t)> patterns[] = {
      [](int64_t) { return -1; },
      [](int64_t) { return 0; },
      [](int64_t i) { return i; },
      [](int64_t i) { return i % 2 ? i / 6 << 32 : -1; },
      [](int64_t i) { return i << 48; },
      [](int64_t i) { return i * 1836311903; },  // a Fibonacci number
      [](int64_t i) { return INT64_MAX - i % 150; },
      [](int64_t i) { return i % 32 ? -1 : i; },
  };
  for (const auto &pattern : patterns) {
    for (int64_t length : {200, 2048, 2049}) {
      EXPECT_TRUE(IsRight(Segments(Generate(2 * length, pattern), length, 10, kInt64)));
    }
  }
  for (int64_t length : {200, 2049}) {
    const IdList largest = Generate(length, [](int64_t i) { return INT32_MAX - i % 150; });
    EXPECT_TRUE(IsRight(Segments(largest, length, 10)));
  }
}

TEST_P(PinsageSelect, HugeSegments) {
  const int64_t length = 300000;
  EXPECT_TRUE(IsRight(Segments(Visits(2, length), length, 1000)));
  EXPECT_TRUE(IsRight(Segments(IdList(length, 7), length, 3)));
  const IdList strided = Generate(length, [](int64_t i) { return i << 20; });
  EXPECT_TRUE(IsRight(Segments(strided, length, -1, kInt64)));
}

TEST_P(PinsageSelect, KeepsSegmentsOfOneOwnerApartAndSkipsThoseOfNone) {
  for (int64_t length : {3, 2049}) {
    const Args args = Segments(IdList(3 * length, 6), length, 2);
    const Array dst = args["dst"].WithId(0, 6).WithId(length, -1).WithId(2 * length, 6);
    const Outcome outcome = Select(args.With("dst", dst));
    EXPECT_EQ(outcome["out_dst"].ids(), (IdList{6, 6}));
    EXPECT_EQ(outcome["out_count"].ids(), (IdList{length, length}));
  }
}

TEST_P(PinsageSelect, PadsToTheCapacityAndWritesNothingPastIt) {
  const Args args = Segments(Visits(300, 20), 20, 9);
  const int64_t needed = Select(args)["count"].ids()[0];
  for (int64_t capacity : {needed, needed + 1, needed + 40000}) {
    EXPECT_TRUE(IsRight(args.With("capacity", capacity)));
  }
  EXPECT_TRUE(IsRight(Segments({}, 20, 9).With("capacity", 2)));
  for (int64_t capacity : {int64_t{0}, needed - 1}) {
    const Args tight = args.With("capacity", capacity);
    const Args expected = reference::PinsageSelect(tight);
    Call call(FindOp("pinsage.select"), tight.With(DestinationsLike(expected)), device());
    EXPECT_TRUE(Refused(call.Run(), HK_ERR_CAPACITY, std::to_string(needed)));
    for (const auto &[name, value] : expected) {
      EXPECT_EQ(Difference(call.tensor(name).Read(), value.array), "") << name;
    }
  }
}

TEST_P(PinsageSelect, NamesTheFirstIdBelowMinusOne) {
  for (int64_t length : {20, 2049}) {
    const Args args = Segments(Visits(3, length), length, 0);
    const Array src = args["src"].WithId(7, -2).WithId(length + 1, INT32_MIN);
    EXPECT_TRUE(Refused(Select(args.With("src", src)), HK_ERR_INDEX, "src[7] is -2"));
    EXPECT_TRUE(Refused(Select(args.With("dst", args["dst"].WithId(length, -2))), HK_ERR_INDEX,
                        "dst[" + std::to_string(length) + "] is -2"));
  }
}

TEST_P(PinsageSelect, RefusesBadArguments) {
  const Args args = Segments({1, 2, 3, 4}, 2, 1);
  const Arg mistakes[] = {{"visits_per_node", 0},
                          {"visits_per_node", -2},
                          {"visits_per_node", 3},
                          {"k", -2},
                          {"capacity", -1},
                          {"dst", Ids({1, 1})},
                          {"dst", Ids({1, 1, 2, 2}, kInt64)}};
  for (const auto &[name, value] : mistakes) {
    EXPECT_TRUE(Refused(Select(args.With(name, value)), HK_ERR_ARGUMENT, name));
  }
}

HK_TEST_ON_EACH_DEVICE(PinsageSelect);

}  // namespace
}  // namespace hktest
