// The plugin's own allocations fail. Those of a host's allocator are in tests/abi/host_test.cc.
#include "tests/abi/samples.h"
#include "tests/memory/heap.h"
#include "tests/support/fresh_plugin.h"

namespace hktest {
namespace {

class FullHeap : public Contract {};

// Huge, because a sanitizer keeps a heap of its own.
TEST_P(FullHeap, AtAnyRequestIsAnErrorThatLeaksNothingHugeOrSmall) {
  int64_t num_failures = 0;
  const auto check = [&](const Sample &sample, const Outcome &plain) {
    StarvedOp op(sample.op());
    Call call(op, sample.args, device());
    for (Outcome outcome = call.Run(); op.num_refused > 0; outcome = call.Run()) {
      SCOPED_TRACE("after " + std::to_string(op.num_granted++) + " allocations");
      EXPECT_TRUE(Refused(outcome, HK_ERR_MEMORY, "memory"));
      EXPECT_EQ(op.num_kept, 0);
      num_failures++;
    }
    EXPECT_TRUE(SameBits(call.Finish(), plain));
  };
  ForEachSample(check);
  ForEachSample(check, SampleSet::kLarge);
  EXPECT_GT(num_failures, 0);
}

// The C library allocates for each thread that it starts.
TEST_P(FullHeap, ThatLetsNoThreadStartLeavesAHugeCallToTheCaller) {
  const FreshPlugin plugin;
  int64_t num_survived = 0;
  const auto check = [&](const Sample &sample, const Outcome &plain) {
    if (sample.args.Tensors().size() == 0) return;  // it describes the process, which differs
    StarvedOp op(plugin.Find(sample.name));
    Host host;
    host.raw()->alloc = nullptr;
    host.raw()->num_threads = 3;
    Call call(op, sample.args, device());
    call.raw().host = host.raw();
    while (call.Start() == HK_ERR_MEMORY) op.num_granted++;
    EXPECT_TRUE(SameBits(call.Finish(), plain));
    num_survived += op.num_refused > 0;
  };
  ForEachSample(check, SampleSet::kLarge);
  EXPECT_GT(num_survived, 0);
}

HK_TEST_ON(FullHeap, kDLCPU);

std::vector<Buffer> AllTheGpusMemory() {
  std::vector<Buffer> taken;
  for (size_t size = size_t{1} << 34; size >= 256; size /= 2) {
    try {
      for (;;) taken.push_back(Allocate(kDLCUDA, size));
    } catch (const std::runtime_error &) {
      continue;
    }
  }
  return taken;
}

class FullGpu : public Contract {};

// A fresh plugin has yet to make its pool and to load its kernels. It gets as far as those with a
// host that has memory in reserve, as a framework does.
TEST_P(FullGpu, IsAnErrorUntilAHugeAllocationIsFreed) {
  const FreshPlugin fresh;
  Host host;
  host.Reserve(size_t{1} << 30);
  std::vector<std::pair<std::unique_ptr<Call>, Outcome>> calls;
  const auto prepare = [&](const Sample &sample, const Outcome &plain) {
    for (const hk_op *op : {&sample.op(), &fresh.Find(sample.name)}) {
      for (hk_host *lender : {static_cast<hk_host *>(nullptr), host.raw()}) {
        calls.emplace_back(std::make_unique<Call>(*op, sample.args, device()), plain);
        calls.back().first->raw().host = lender;
      }
    }
  };
  ForEachSample(prepare);

  std::vector<Buffer> taken = AllTheGpusMemory();
  size_t num_failures = 0;
  for (auto &[call, plain] : calls) {
    const Outcome outcome = call->Run();
    num_failures += outcome.status != HK_OK;
    EXPECT_TRUE(outcome.status == HK_OK ? SameBits(outcome, plain)
                                        : Refused(outcome, HK_ERR_MEMORY, "memory"));
  }
  EXPECT_GT(num_failures, calls.size() / 4);

  taken.clear();
  for (auto &[call, plain] : calls) EXPECT_TRUE(SameBits(call->Run(), plain));
}

HK_TEST_ON(FullGpu, kDLCUDA);

}  // namespace
}  // namespace hktest
