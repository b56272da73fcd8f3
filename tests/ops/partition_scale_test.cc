// The partition maps at size: lists too long to stay on a GPU's chip, their extra memory, and
// positions past 32 bits.
#include <unistd.h>

#include <numeric>

#include "tests/reference/partition.h"
#include "tests/support/fixture.h"
#include "tests/support/partition_case.h"

namespace hktest {
namespace {

constexpr int64_t k2To31 = int64_t{1} << 31;

// Zeros on a device, which stand in for one tensor of a call and are read and written in pieces.
class LongVector {
 public:
  LongVector(Device device, DLDataType type, int64_t count)
      : device_(device), type_(type), count_(count), data_(AllocateZeros(device, Bytes(count))) {}

  void Replace(Tensor &tensor) const {
    tensor.dl().data = data_.get();
    tensor.dl().shape[0] = count_;
  }

  void Write(int64_t first, const IdList &ids) const {
    Copy(device_, data_.get() + Bytes(first), Ids(ids, type_).bytes.data(), Bytes(ids.size()));
  }

  IdList Read(int64_t first, int64_t count) const {
    Array ids(type_, {count});
    Copy(device_, ids.bytes.data(), data_.get() + Bytes(first), Bytes(count));
    return ids.ids();
  }

 private:
  size_t Bytes(size_t count) const { return count * type_.bits / 8; }

  Device device_;
  DLDataType type_;
  int64_t count_;
  Buffer data_;
};

IdList Consecutive(int64_t first, int64_t count) {
  IdList ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

class PartitionScale : public OnDevice {
 protected:
  static bool HasRoomFor(size_t bytes) {
    const size_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return (device() == kDLCPU ? memory : FreeGpuBytes()) > bytes;
  }

  static void CheckPermutationAndScratch(const Args &args, int64_t num_parts) {
    Host host;
    Call call(FindOp(kPermutation), args, device());
    call.raw().host = host.raw();
    host.raw()->num_threads = 64;
    EXPECT_TRUE(Gave(call.Run(), reference::Permutation(args))) << Describe(args);
    EXPECT_LE(host.peak_scratch_bytes(), args["ids"].bytes.size() + 32 * num_parts + (1 << 20))
        << Describe(args);
  }

  // Runs an op from `ids` into `result`, of which nothing is read back.
  static Array RunLong(const char *op, const Args &args, const LongVector &ids, const char *name,
                       const LongVector &result) {
    Call call(FindOp(op), args.With(name, args["ids"]), device());
    ids.Replace(call.tensor("ids"));
    result.Replace(call.tensor(name));
    EXPECT_EQ(call.Start(), HK_OK) << call.raw().message;  // with no fault word, it waits
    return args.Has("counts") ? call.tensor("counts").Read() : Array();
  }
};

TEST_P(PartitionScale, HugeListsNeedAtMostTheirOwnSizeInScratch) {
  for (DLDataType type : kIdTypes) {
    const int64_t num_ids = type == kInt32 ? INT32_MAX : int64_t{1} << 45;
    const Array ids = Ids(SpreadIds(type == kInt32 ? 3000001 : 3 << 20, num_ids), type);
    for (int64_t num_parts : {13, 256, 1024, 65536}) {
      CheckPermutationAndScratch({{"ids", ids}, {"num_parts", num_parts}}, num_parts);
    }
    CheckPermutationAndScratch(Partitions(600, num_ids)[1].With("ids", ids), 600);
  }
}

TEST_P(PartitionScale, HugeListsThatAreSortedOrCrowded) {
  for (const auto &[count, spread] : {std::pair{1200000, Spread::kCrowded},
                                      {1000000, Spread::kSorted},
                                      {3000000, Spread::kCrowded}}) {
    const Array ids = Ids(SpreadIds(count, 1 << 27, spread));
    for (int64_t num_parts : {8, 1000, 200000}) {
      const Args args = Partitions(num_parts, 1 << 27).back().With("ids", ids);
      CheckPermutationAndScratch(args, num_parts);
      EXPECT_TRUE(Gave(Run(kToLocal, args), reference::ToLocal(args))) << Describe(args);
    }
  }
}

TEST_P(PartitionScale, HugePermutationOfMoreThan2To31Ids) {
  constexpr int64_t kCount = k2To31 + 50001, kWindow = 20000;
  if (!HasRoomFor(24 * kCount)) GTEST_SKIP() << "there is too little memory";
  const LongVector ids(device(), kInt64, kCount), perm(device(), kInt64, kCount);
  ids.Write(7, {2});
  ids.Write(k2To31 + 30000, {2, 1});
  for (int64_t num_parts : {3, 1000, 2000}) {
    const Args args = {{"ids", Ids({0}, kInt64)},
                       {"num_parts", num_parts},
                       {"counts", Array(kInt64, {num_parts})}};
    perm.Write(k2To31 - kWindow, IdList(kCount - k2To31 + kWindow, -1));
    EXPECT_EQ(RunLong(kPermutation, args, ids, "perm", perm).ids(),
              Join({{kCount - 3, 1, 2}, IdList(num_parts - 3, 0)}));
    EXPECT_EQ(perm.Read(5, 4), (IdList{5, 6, 8, 9}));
    EXPECT_EQ(perm.Read(k2To31 - kWindow, 2 * kWindow),
              Consecutive(k2To31 - kWindow + 1, 2 * kWindow));
    EXPECT_EQ(perm.Read(kCount - 4, 4), (IdList{kCount - 1, k2To31 + 30001, 7, k2To31 + 30000}));
  }
}

TEST_P(PartitionScale, HugeMapsOfMoreThan2To32Ids) {
  constexpr int64_t kCount = 2 * k2To31 + 2;
  if (!HasRoomFor(12 * kCount)) GTEST_SKIP() << "there is too little memory";
  const LongVector ids(device(), kInt32, kCount), out(device(), kInt32, kCount);
  const Args args = {{"ids", Ids({0})}, {"ranges", Ids({0, 10, 100})}};
  for (int64_t first : {k2To31 - 2, kCount - 4}) ids.Write(first, {9, 10, 11, 50});
  RunLong(kToLocal, args, ids, "out", out);
  for (int64_t first : {k2To31 - 2, kCount - 4})
    EXPECT_EQ(out.Read(first, 4), (IdList{9, 0, 1, 40}));
  RunLong(kToGlobal, args.With("part", 1), ids, "out", out);
  for (int64_t first : {k2To31 - 3, kCount - 5}) {
    EXPECT_EQ(out.Read(first, 5), (IdList{10, 19, 20, 21, 60}));
  }
}

HK_TEST_ON_EACH_DEVICE(PartitionScale);

}  // namespace
}  // namespace hktest
