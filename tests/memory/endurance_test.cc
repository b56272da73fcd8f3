// A host that lives long. The samples are shrunk, so that a million calls take seconds.
#include "tests/fuzz/arguments.h"
#include "tests/fuzz/target.h"
#include "tests/memory/heap.h"

namespace hktest {
namespace {

// The smallest of some valid calls made from the sample that its Mistake still spoils.
Sample Shrunk(const Sample &sample) {
  Sample best = sample, tried = sample;
  size_t least_bytes = SIZE_MAX;
  for (int seed = 0; seed < 30; seed++) {
    const std::string input = SeededInput(seed);
    Choices choose(input);
    tried.args = Resized(sample, choose);
    Replan(sample.op(), tried.args, choose);
    size_t bytes = 0;
    bool is_cramped = false;
    for (const auto &[name, value] : tried.args.Tensors()) {
      bytes += value.array.bytes.size();
      is_cramped |= value.array.size() <
                    std::min<int64_t>(3, sample.args.Has(name) ? sample.args[name].size() : 0);
    }
    const auto succeeds = [&](const Args &changes) {
      return RunOn(kDLCPU, sample.name, tried.args.With(changes)).status == HK_OK;
    };
    if (is_cramped || bytes >= least_bytes || !succeeds({}) || succeeds(Mistake(tried))) continue;
    best = tried;
    least_bytes = bytes;
  }
  return best;
}

class Endurance : public Contract {};

// Huge, because a sanitizer keeps a heap of its own. Half of the calls fail. Each is repeated often
// enough for a leak of the smallest block to show.
TEST_P(Endurance, AHugeNumberOfCallsLeavesMemoryFlat) {
  constexpr int64_t kNumCalls = 1000000, kHeapSlack = 32 << 10, kResidentSlack = 8 << 20;
  std::vector<std::tuple<std::string, std::unique_ptr<Call>, bool>> calls;
  ForEachSample([&](const Sample &sample, const Outcome &) {
    const Sample small = Shrunk(sample);
    for (const Args &mistake : {Args(), Mistake(small)}) {
      auto call = std::make_unique<Call>(sample.op(), small.args.With(mistake), device());
      calls.emplace_back(sample.name, std::move(call), mistake.size() == 0);
    }
  });
  const auto run = [&](int64_t count) {
    for (int64_t i = 0; i < count; i++) {
      const auto &[name, call, is_valid] = calls[i % calls.size()];
      call->raw().flags ^= HK_CALL_VERSIONED;
      ASSERT_EQ(call->Start() == HK_OK, is_valid) << name;
      call->Release();
    }
  };
  run(kNumCalls / 100);
  const auto free_on_gpu = [] { return device() == kDLCPU ? 0 : FreeGpuBytes(); };
  const size_t free_at_first = free_on_gpu();
  const int64_t heap = HeapBytes(), resident = ResidentBytes();
  run(kNumCalls);
  EXPECT_GE(free_on_gpu(), free_at_first);
  EXPECT_LT(HeapBytes() - heap, kHeapSlack);
  EXPECT_LT(ResidentBytes() - resident, kResidentSlack);
}

HK_TEST_ON_EACH_DEVICE(Endurance);

}  // namespace
}  // namespace hktest
