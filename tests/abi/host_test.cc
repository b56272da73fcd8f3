// What a host lends to a call: its allocator and its threads.
#include "tests/abi/samples.h"

namespace hktest {
namespace {

// How many times the host was asked for that result, or for scratch.
int CountRequests(const Host &host, int32_t result_or_scratch) {
  int count = 0;
  for (const Host::Request &request : host.requests()) {
    count += request.result_or_scratch == result_or_scratch;
  }
  return count;
}

class HostAllocator : public Contract {
 protected:
  static Outcome RunWith(Host &host, const Sample &sample, const Args &changes = {}) {
    Call call = Prepare(sample, changes);
    call.raw().host = host.raw();
    return call.Run();
  }
};

TEST_P(HostAllocator, MakesEachResultOnceAndGetsScratchBackBeforeTheCallReturns) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    const Args expected = Destinations(sample, plain);
    for (uint32_t flags : {0, int{HK_CALL_VERSIONED}}) {
      Host host;
      Call call = Prepare(sample);
      call.raw().host = host.raw();
      call.raw().flags = flags;
      call.Start();
      EXPECT_EQ(host.live_scratch_bytes(), 0u);
      EXPECT_TRUE(SameBits(call.Finish(), plain));
      if (sample.allocates_itself) continue;
      EXPECT_EQ(host.num_live(), static_cast<int>(expected.size()));
      for (uint32_t i = 0; i < sample.op().num_results; i++) {
        EXPECT_EQ(CountRequests(host, i), expected.Has(sample.op().results[i].name));
      }
    }
  });
}

TEST_P(HostAllocator, IsNotAskedForAResultThatHasADestination) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    if (sample.allocates_itself) return;
    Host host;
    EXPECT_TRUE(SameBits(RunWith(host, sample, Destinations(sample, plain)), plain));
    EXPECT_EQ(CountRequests(host, HK_SCRATCH), static_cast<int>(host.requests().size()));
  });
}

TEST_P(HostAllocator, IsNotAskedForScratchIfItMakesOnlyResults) {
  int usual_requests = 0;
  ForEachSample([&](const Sample &sample, const Outcome &plain) {
    Host usual, results_only;
    results_only.raw()->flags = HK_HOST_RESULTS_ONLY;
    EXPECT_TRUE(SameBits(RunWith(usual, sample), plain));
    EXPECT_TRUE(SameBits(RunWith(results_only, sample), plain));
    EXPECT_EQ(CountRequests(results_only, HK_SCRATCH), 0);
    EXPECT_EQ(results_only.requests().size() + CountRequests(usual, HK_SCRATCH),
              usual.requests().size());
    usual_requests += CountRequests(usual, HK_SCRATCH);
  });
  EXPECT_GT(usual_requests, 0) << "no op takes its scratch from the host";
}

TEST_P(HostAllocator, NeedAlignOnlyToAnElement) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    Host host;
    host.Misalign();
    EXPECT_TRUE(SameBits(RunWith(host, sample), plain));
  });
}

TEST_P(HostAllocator, MayFailAtAnyRequestWithNothingLeaked) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    Host counting;
    ASSERT_TRUE(Succeeded(RunWith(counting, sample)));
    for (size_t request = 0; request < counting.requests().size(); request++) {
      SCOPED_TRACE("failing request " + std::to_string(request));
      Host host;
      host.FailRequest(request);
      Call call = Prepare(sample);
      call.raw().host = host.raw();
      const int32_t wanted = counting.requests()[request].result_or_scratch;
      const char *culprit = wanted == HK_SCRATCH ? "scratch" : sample.op().results[wanted].name;
      EXPECT_TRUE(Refused(call.Run(), HK_ERR_MEMORY, culprit));
      EXPECT_EQ(host.num_live(), 0);
      EXPECT_TRUE(SameBits(call.Run(), plain));
    }
  });
}

TEST_P(HostAllocator, IsNotTrustedToReturnWhatWasAskedFor) {
  const std::function<void(DLManagedTensorVersioned &)> mistakes[] = {
      [](DLManagedTensorVersioned &made) { made.dl_tensor.shape[0]--; },
      [](DLManagedTensorVersioned &made) { made.dl_tensor.dtype = kInt16; },
      [](DLManagedTensorVersioned &made) { made.dl_tensor.data = nullptr; },
      [](DLManagedTensorVersioned &made) { made.flags = DLPACK_FLAG_BITMASK_READ_ONLY; },
  };
  ForEachSample([&](const Sample &sample, const Outcome &plain) {
    if (Destinations(sample, plain).size() == 0) return;
    for (const auto &mistake : mistakes) {
      Host host;
      host.Spoil(mistake);
      EXPECT_TRUE(Refused(RunWith(host, sample), HK_ERR_ARGUMENT, "alloc"));
    }
  });
}

TEST_P(HostAllocator, IsOptional) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    Host host;
    host.raw()->alloc = nullptr;
    EXPECT_TRUE(SameBits(RunWith(host, sample), plain));
  });
}

HK_TEST_ON_EACH_DEVICE(HostAllocator);

class HostThreads : public HostAllocator {};

TEST_P(HostThreads, MayRunTasksInAnyOrder) {
  int64_t num_tasks = 0;
  const auto check = [&](const Sample &sample, const Outcome &plain) {
    for (Host::Schedule schedule : {Host::kInOrder, Host::kInReverse, Host::kOnThreads}) {
      Host host;
      host.LendThreads(schedule);
      host.raw()->num_threads = 4;
      EXPECT_TRUE(SameBits(RunWith(host, sample), plain)) << "schedule " << schedule;
      num_tasks += host.num_tasks_run();
    }
  };
  ForEachSample(check, SampleSet::kLarge);
  EXPECT_GT(num_tasks, 0) << "no op used the host's threads";
}

TEST_P(HostThreads, TheirNumberChangesNoBit) {
  const auto check = [](const Sample &sample, const Outcome &plain) {
    for (int num_threads : {1, 3, 8, INT32_MAX}) {
      Host host;
      host.raw()->num_threads = num_threads;
      EXPECT_TRUE(SameBits(RunWith(host, sample), plain)) << num_threads << " threads";
    }
  };
  ForEachSample(check, SampleSet::kLarge);
}

TEST_P(HostThreads, TheirNumberChangesNoMessage) {
  const auto check = [](const Sample &sample, const Outcome &) {
    for (const auto &[name, value] : IdTensors(sample)) {
      const int64_t size = value.array.size();
      const Array ids = sample.partly_read.count(name) ? Corrupted(sample, name) : value.array;
      const Args corrupted = {{name, ids.WithId(size / 3, -5).WithId(size - 2, -9)}};
      Host serial, reversed, pooled;
      serial.raw()->num_threads = 1;
      reversed.LendThreads(Host::kInReverse);
      reversed.raw()->num_threads = pooled.raw()->num_threads = 4;
      const Outcome expected = RunWith(serial, sample, corrupted);
      EXPECT_NE(expected.status, HK_OK) << name;
      EXPECT_EQ(RunWith(reversed, sample, corrupted).message, expected.message);
      EXPECT_EQ(RunWith(pooled, sample, corrupted).message, expected.message);
    }
  };
  ForEachSample(check, SampleSet::kLarge);
}

HK_TEST_ON(HostThreads, kDLCPU);

}  // namespace
}  // namespace hktest
