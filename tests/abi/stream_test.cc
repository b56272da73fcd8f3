// The caller's stream, calls that may not wait, and CUDA graph capture.
#include <algorithm>
#include <list>

#include "tests/abi/samples.h"

namespace hktest {
namespace {

Array ZerosLike(const Array &array) { return {array.dtype, array.shape}; }

// The sample's tensors that a kernel reads, as opposed to the calling thread.
Args DeviceInputs(const Sample &sample) {
  Args inputs;
  for (const auto &[name, value] : sample.args.Tensors()) {
    if (!(FindParam(sample.op(), name)->flags & HK_PARAM_ON_HOST)) inputs.Set(name, value);
  }
  return inputs;
}

Args ZeroedInputs(const Sample &sample) {
  Args zeros;
  for (const auto &[name, value] : DeviceInputs(sample)) zeros.Set(name, ZerosLike(value.array));
  return zeros;
}

// Other valid values for the keys and the float inputs.
Args FreshValues(const Sample &sample) {
  Args fresh;
  for (const auto &[name, value] : DeviceInputs(sample)) {
    if (FindParam(sample.op(), name)->flags & HK_PARAM_BITS) {
      fresh.Set(name, Random(fresh.size()).Garbage(value.array.dtype, value.array.shape));
    }
    if (!value.array.holds_floats()) continue;
    FloatList values = value.array.floats();
    std::reverse(values.begin(), values.end());
    fresh.Set(name, Floats(values, value.array.dtype, value.array.shape));
  }
  return fresh;
}

void WriteAll(Call &call, const Args &tensors) {
  for (const auto &[name, value] : tensors) call.tensor(name).Write(value.array);
}

class Streams : public Contract {
 protected:
  // The inputs are zero until a stalled stream gets to them, so any work on another stream, be it
  // a sort, a memset or a copy, sees the wrong data or is overwritten.
  static void CheckOrder(const Sample &sample, const Outcome &plain, uint64_t *fault, Host *host) {
    const Stream stream;
    const Args destinations = host ? Args() : Destinations(sample, plain);
    Call call = Prepare(sample, ZeroedInputs(sample).With(destinations));
    call.raw().stream = stream.get();
    call.raw().fault = fault;
    call.raw().host = host ? host->raw() : nullptr;
    const Args late = DeviceInputs(sample).With(destinations);
    std::list<Tensor> staged;
    for (const Arg &arg : late) staged.emplace_back(arg.value.array, Layout{}, device());
    stream.Stall();
    auto source = staged.begin();
    for (const auto &[name, value] : late) {
      stream.QueueCopy(call.tensor(name).dl().data, source++->dl().data, value.array.bytes.size());
    }
    EXPECT_TRUE(SameBits(call.Run(), plain));
    if (!host) return;
    for (const Host::Request &request : host->requests()) EXPECT_EQ(request.stream, stream.get());
  }

  // Captures the call while its inputs are zero, then replays it on real, fresh and bad inputs.
  static void CheckReplay(const Sample &sample, const Outcome &plain, bool with_host) {
    if (sample.Waits()) return;
    const Stream stream;
    const FaultWord word(device());
    Host host;
    const Args destinations = with_host ? Args() : Destinations(sample, plain);
    Call call = Prepare(sample, ZeroedInputs(sample).With(destinations));
    call.raw().stream = stream.get();
    call.raw().fault = word.get();
    call.raw().host = with_host ? host.raw() : nullptr;
    const CapturedGraph graph(stream, [&] { call.Start(); });
    const auto replay = [&](const Args &inputs) {
      WriteAll(call, inputs.With(destinations));
      graph.Launch(stream);
      return call.Finish();
    };
    ASSERT_TRUE(SameBits(replay(DeviceInputs(sample)), plain));
    const Outcome fresh = Prepare(sample, FreshValues(sample)).Run();
    EXPECT_TRUE(SameBits(replay(FreshValues(sample)), fresh));
    EXPECT_EQ(*word.get(), 0u);
    for (const auto &[name, value] : IdTensors(sample)) {
      replay({{name, Corrupted(sample, name)}});
      EXPECT_NE(std::exchange(*word.get(), 0), 0u) << name;
      EXPECT_TRUE(SameBits(replay({{name, value}}), fresh)) << "after corrupting " << name;
      EXPECT_EQ(*word.get(), 0u);
    }
  }

  // The call is refused under capture before it queues anything, and the capture survives.
  static void ExpectNotCaptured(Call &call) {
    const Stream stream;
    call.raw().stream = stream.get();
    const CapturedGraph graph(stream, [&] { EXPECT_EQ(call.Start(), HK_ERR_WOULD_SYNC); });
    EXPECT_EQ(graph.num_nodes(), 0u);
    call.raw().stream = nullptr;
  }
};

TEST_P(Streams, AllWorkIsInTheOrderOfTheCallersStream) {
  const FaultWord word(device());
  ForEachSample([&](const Sample &sample, const Outcome &plain) {
    Host host;
    CheckOrder(sample, plain, nullptr, &host);
    CheckOrder(sample, plain, word.get(), nullptr);
    EXPECT_EQ(std::exchange(*word.get(), 0), 0u);
  });
}

TEST_P(Streams, NoSyncNeedsACapturableOpItsCapacitiesAndAFaultWord) {
  const FaultWord word(device());
  ForEachSample([&](const Sample &sample, const Outcome &plain) {
    const Args destinations = Destinations(sample, plain);
    Call call = Prepare(sample, destinations);
    call.raw().flags = HK_CALL_NO_SYNC;
    EXPECT_TRUE(Refused(call.Run(), HK_ERR_WOULD_SYNC, "HK_CALL_NO_SYNC"));
    for (const auto &[name, value] : destinations) {
      EXPECT_EQ(Difference(call.tensor(name).Read(), value.array), "") << name;
    }
    call.raw().fault = word.get();
    const Outcome outcome = call.Run();
    EXPECT_TRUE(sample.Waits() ? Refused(outcome, HK_ERR_WOULD_SYNC, "HK_CALL_NO_SYNC")
                               : SameBits(outcome, plain));
  });
}

TEST_P(Streams, ACapturedCallReplaysIntoDestinations) {
  ForEachSample(
      [](const Sample &sample, const Outcome &plain) { CheckReplay(sample, plain, false); },
      SampleSet::kNarrowIds, HK_OP_CAPTURABLE);
}

TEST_P(Streams, ACapturedCallReplaysIntoTheHostsAllocations) {
  ForEachSample(
      [](const Sample &sample, const Outcome &plain) { CheckReplay(sample, plain, true); },
      SampleSet::kWideIds, HK_OP_CAPTURABLE);
}

TEST_P(Streams, ACallThatWouldWaitIsNotCaptured) {
  const FaultWord word(device());
  ForEachSample([&](const Sample &sample, const Outcome &plain) {
    const Args destinations = Destinations(sample, plain);
    Call call = Prepare(sample, destinations);
    ExpectNotCaptured(call);
    call.raw().fault = word.get();
    if (sample.Waits()) ExpectNotCaptured(call);
    for (const Arg &missing : destinations) {
      Call homeless = Prepare(sample, destinations.Without(missing.name));
      homeless.raw().fault = word.get();
      ExpectNotCaptured(homeless);
    }
    EXPECT_TRUE(SameBits(call.Run(), plain));
  });
}

// A garbage collector does not know that a capture is under way.
TEST_P(Streams, FreeingAResultDoesNotSpoilACapture) {
  ForEachSample([](const Sample &sample, const Outcome &) {
    const Stream stream;
    Call call = Prepare(sample);
    ASSERT_TRUE(Succeeded(call.Run()));
    EXPECT_EQ(CapturedGraph(stream, [&] { call.Release(); }).num_nodes(), 0u);
  });
}

HK_TEST_ON(Streams, kDLCUDA);

}  // namespace
}  // namespace hktest
