// The plugin as a guest in a process: concurrent callers, fork, dlclose and the environment.
#include <dlfcn.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <optional>
#include <thread>

#include "tests/abi/samples.h"
#include "tests/support/fresh_plugin.h"

namespace hktest {
namespace {

class ScopedSetting {
 public:
  ScopedSetting(const char *name, const char *value) : name_(name) {
    if (const char *old = std::getenv(name)) old_ = old;
    setenv(name, value, 1);
  }
  ~ScopedSetting() { old_ ? setenv(name_, old_->c_str(), 1) : unsetenv(name_); }

 private:
  const char *name_;
  std::optional<std::string> old_;
};

// Runs `body` in a forked child, where a failed expectation or a hang makes this fail.
testing::AssertionResult PassesInAChild(const std::function<void()> &body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    [&]() noexcept { body(); }();  // an exception must not return the child to the test runner
    std::fflush(nullptr);
    _exit(testing::Test::HasFailure());
  }
  int status = -1;
  waitpid(child, &status, 0);
  if (status == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the child ended with wait status " << status;
}

class Process : public Contract {};

// One caller sends bad data throughout, which must reach neither the results nor the statuses of
// the others.
TEST_P(Process, ConcurrentCallersDoNotDisturbEachOther) {
  const auto check = [](const Sample &sample, const Outcome &plain) {
    const auto caller = [&](const Args &mistake) {
      std::optional<Stream> stream;
      Host host;
      host.raw()->alloc = nullptr;
      host.raw()->num_threads = 3;
      Call call = Prepare(sample, mistake);
      call.raw().host = host.raw();
      if (device() != kDLCPU) call.raw().stream = stream.emplace().get();
      for (int round = 0; round < 3; round++) {
        const Outcome outcome = call.Run();
        EXPECT_TRUE(mistake.size() ? !Succeeded(outcome) : SameBits(outcome, plain));
      }
    };
    std::thread threads[] = {std::thread(caller, Args()), std::thread(caller, Mistake(sample)),
                             std::thread(caller, Args())};
    for (std::thread &thread : threads) thread.join();
  };
  ForEachSample(check, device() == kDLCPU ? SampleSet::kLarge : SampleSet::kNarrowIds);
}

TEST_P(Process, ResultsOutliveDlclose) {
  FreshPlugin plugin;
  std::vector<std::pair<std::unique_ptr<Call>, Outcome>> calls;
  const auto start = [&](const Sample &sample, const Outcome &plain) {
    auto call = std::make_unique<Call>(plugin.Find(sample.name), sample.args, device());
    call->Start();
    calls.emplace_back(std::move(call), plain);
  };
  ForEachSample(start, device() == kDLCPU ? SampleSet::kLarge : SampleSet::kNarrowIds);
  ASSERT_EQ(plugin.Close(), 0);
  for (auto &[call, plain] : calls) {
    EXPECT_TRUE(SameBits(call->Finish(), plain));
    call->Release();
  }
}

// As when two packages each bring the library. On the CPU each copy starts its own threads.
TEST_P(Process, TwoCopiesOfThePluginWorkSideBySide) {
  const FreshPlugin copy;
  const auto check = [&](const Sample &sample, const Outcome &plain) {
    const auto caller = [&](const hk_op *op) {
      EXPECT_TRUE(SameBits(Call(*op, sample.args, device()).Run(), plain));
    };
    ASSERT_NE(copy.Find(sample.name).call, sample.op().call);
    std::thread other(caller, &copy.Find(sample.name));
    caller(&sample.op());
    other.join();
  };
  ForEachSample(check, device() == kDLCPU ? SampleSet::kLarge : SampleSet::kNarrowIds);
}

HK_TEST_ON_EACH_DEVICE(Process);

class ForkAfterThreads : public Contract {};

TEST_P(ForkAfterThreads, LeavesBothProcessesWorking) {
  const auto check = [](const Sample &sample, const Outcome &plain) {
    if (sample.args.Tensors().size() == 0) return;  // it describes the process, which differs
    Host host;
    host.raw()->num_threads = 3;
    Call pooled = Prepare(sample);
    pooled.raw().host = host.raw();
    ASSERT_TRUE(SameBits(pooled.Run(), plain));
    EXPECT_TRUE(PassesInAChild([&] {
      EXPECT_TRUE(SameBits(Prepare(sample).Run(), plain));
#ifndef __SANITIZE_THREAD__  // it cannot follow threads started in the child of a threaded process
      EXPECT_TRUE(SameBits(pooled.Run(), plain));
#endif
    }));
    EXPECT_TRUE(SameBits(pooled.Run(), plain));
  };
  ForEachSample(check, SampleSet::kLarge);
}

// A data loader forks one worker per core, so each should use one.
TEST_P(ForkAfterThreads, MakesOneThreadTheChildsDefault) {
  const Outcome before = Run("runtime.info", {});
  EXPECT_TRUE(PassesInAChild(
      [] { EXPECT_EQ(Run("runtime.info", {}).results.at("num_threads").integer, 1); }));
  EXPECT_TRUE(SameBits(Run("runtime.info", {}), before));
}

HK_TEST_ON(ForkAfterThreads, kDLCPU);

class ForkAfterGpu : public Contract {};

TEST_P(ForkAfterGpu, LeavesTheChildTheCpuAndTheParentBoth) {
  std::vector<std::pair<const Sample *, std::unique_ptr<Call>>> calls;
  ForEachSample([&](const Sample &sample, const Outcome &) {
    calls.emplace_back(&sample, std::make_unique<Call>(sample.op(), sample.args, device()));
    calls.back().second->Run();
  });
  EXPECT_TRUE(PassesInAChild([&] {
    for (auto &[sample, call] : calls) {
      call->Release();  // the parent's results: their deleters must not call CUDA
      EXPECT_EQ(call->Start(), HK_ERR_DEVICE) << sample->name;
      EXPECT_TRUE(Succeeded(RunOn(kDLCPU, sample->name, sample->args)));
    }
  }));
  for (auto &[sample, call] : calls) {
    const Outcome before = call->Finish();
    EXPECT_TRUE(SameBits(call->Run(), before)) << sample->name;
  }
}

HK_TEST_ON(ForkAfterGpu, kDLCUDA);

TEST(Environment, SetsTheDefaultsOnce) {
  const ScopedSetting isa("HOPKIT_ISA", "portable"), threads("HOPKIT_NUM_THREADS", "5");
  const FreshPlugin plugin;
  Call info(plugin.Find("runtime.info"), {}, kDLCPU);
  EXPECT_TRUE(Gave(info.Run(), {{"isa", "portable"}, {"num_threads", 5}}));
  const ScopedSetting later("HOPKIT_ISA", "avx2");
  EXPECT_EQ(info.Run().results.at("isa").text, "portable");
}

TEST(Environment, APinnedFirstCallerDoesNotLowerTheDefault) {
  const auto default_threads = [] {
    return Call(FreshPlugin().Find("runtime.info"), {}, kDLCPU)
        .Run()
        .results.at("num_threads")
        .integer;
  };
  int64_t when_pinned = 0;
  std::thread([&] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    when_pinned = default_threads();
  }).join();
  EXPECT_EQ(when_pinned, default_threads());
}

TEST(Environment, NonsenseLeavesUsableDefaults) {
  const ScopedSetting isa("HOPKIT_ISA", "avx9000"), threads("HOPKIT_NUM_THREADS", "-3");
  const FreshPlugin plugin;
  const Outcome info = Call(plugin.Find("runtime.info"), {}, kDLCPU).Run();
  EXPECT_GE(info.results.at("num_threads").integer, 1);
  const std::set<std::string> known = {"portable", "avx2", "avx512"};
  EXPECT_TRUE(known.count(info.results.at("isa").text));
}

// A process that has loaded the driver cannot fork a child that uses the GPU. The check runs in a
// new process, since other tests load it.
TEST(DriverDeathTest, IsNotLoadedByCpuOps) {
  const auto run_cpu_ops = [] {
    for (const Sample &sample : Samples()) {
      if (sample.name != "runtime.cuda_devices") RunOn(kDLCPU, sample.name, sample.args);
    }
    _exit(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) ? 1 : 0);
  };
  testing::GTEST_FLAG(death_test_style) = "threadsafe";
  EXPECT_EXIT(run_cpu_ops(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace hktest
