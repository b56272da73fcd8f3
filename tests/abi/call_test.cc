// The fields of hk_call: sizes, flags, device, message buffer and shape inference.
#include <algorithm>
#include <cstring>

#include "tests/abi/samples.h"

namespace hktest {
namespace {

// A struct from a later version of the header.
template <typename Struct>
struct Grown {
  explicit Grown(const Struct &base) : known(base) { known.size = sizeof *this; }
  Struct known;
  uint8_t added[24] = {};
};

// Relabels the tensors, which is all that a call can see until it touches the device.
void PretendToBeOn(DLDevice device, const Sample &sample, Call &call) {
  call.raw().device = device;
  for (const Arg &arg : sample.args.Tensors()) {
    if (FindParam(sample.op(), arg.name)->flags & HK_PARAM_ON_HOST) continue;
    call.tensor(arg.name).dl().device = device;
  }
}

class CallFields : public Contract {
 protected:
  // With these, a call can be made directly and leaves nothing to free.
  static bool FillsOnlyDestinations(const Sample &sample, const Outcome &plain) {
    return Destinations(sample, plain).size() == plain.results.Tensors().size();
  }
};

TEST_P(CallFields, AStructThatIsTooSmallIsRefusedWithoutBeingRead) {
  ForEachSample([](const Sample &sample, const Outcome &) {
    for (uint32_t size : {0u, 8u, static_cast<uint32_t>(offsetof(hk_call, message))}) {
      std::vector<uint8_t> stub(std::max(size, 8u));
      std::memcpy(stub.data(), &size, sizeof size);
      const auto *call = reinterpret_cast<const hk_call *>(stub.data());
      EXPECT_EQ(sample.op().call(&sample.op(), call), HK_ERR_ARGUMENT);
    }
    Host host;
    host.raw()->size = 0;
    Call call = Prepare(sample);
    call.raw().host = host.raw();
    EXPECT_TRUE(Refused(call.Run(), HK_ERR_ARGUMENT, "size"));
  });
}

TEST_P(CallFields, ANewerCallIsServedUnlessItUsesANewField) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    if (!FillsOnlyDestinations(sample, plain)) return;
    Call call = Prepare(sample, Destinations(sample, plain));
    Grown<hk_call> newer(call.raw());
    EXPECT_EQ(sample.op().call(&sample.op(), &newer.known), HK_OK);
    EXPECT_TRUE(SameBits(call.Finish(), plain));
    for (uint8_t *byte : {std::begin(newer.added), std::end(newer.added) - 1}) {
      *byte = 1;
      EXPECT_EQ(sample.op().call(&sample.op(), &newer.known), HK_ERR_UNSUPPORTED);
      *byte = 0;
    }
  });
}

TEST_P(CallFields, ANewerHostIsServedUnlessItUsesANewField) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    Host host;
    Grown<hk_host> newer(*host.raw());
    Call call = Prepare(sample);
    call.raw().host = &newer.known;
    EXPECT_TRUE(SameBits(call.Run(), plain));
    newer.added[23] = 1;
    EXPECT_TRUE(Refused(call.Run(), HK_ERR_UNSUPPORTED, "hk_host"));
  });
}

TEST_P(CallFields, AnUnknownFlagIsNeverIgnored) {
  ForEachSample([](const Sample &sample, const Outcome &) {
    Host host;
    Call call = Prepare(sample);
    call.raw().host = host.raw();
    call.raw().flags = 1u << 31;
    EXPECT_TRUE(Refused(call.Run(), HK_ERR_UNSUPPORTED, "flags"));
    call.raw().flags = 0;
    host.raw()->flags = uint64_t{1} << 63;
    EXPECT_TRUE(Refused(call.Run(), HK_ERR_UNSUPPORTED, "flags"));
    host.raw()->flags = 0;
    host.raw()->num_threads = -1;
    EXPECT_TRUE(Refused(call.Run(), HK_ERR_ARGUMENT, "num_threads"));
  });
}

TEST_P(CallFields, NullArraysOfNonZeroLengthAreRefused) {
  ForEachSample([](const Sample &sample, const Outcome &) {
    hk_call call{};
    call.size = sizeof call;
    call.num_args = 1;
    EXPECT_EQ(sample.op().call(&sample.op(), &call), HK_ERR_ARGUMENT);
    Call valid = Prepare(sample);
    call = valid.raw();
    call.results = nullptr;
    call.num_results = 1;
    EXPECT_EQ(sample.op().call(&sample.op(), &call), HK_ERR_ARGUMENT);
  });
}

TEST_P(CallFields, NoSyncMeansNothingOnTheCpu) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    Call call = Prepare(sample);
    call.raw().flags = HK_CALL_NO_SYNC;
    EXPECT_TRUE(SameBits(call.Run(), plain));
  });
}

TEST_P(CallFields, AMessageIsCutToFitItsBuffer) {
  ForEachSample([](const Sample &sample, const Outcome &) {
    Call call = Prepare(sample, Mistake(sample));
    const Outcome full = call.Run();
    ASSERT_NE(full.status, HK_OK);
    for (uint32_t room = 0; room <= full.message.size() + 1; room++) {
      std::string buffer(room + 8, '#'), expected = buffer;
      if (room > 0) expected.replace(0, room, full.message.substr(0, room - 1) + '\0');
      call.raw().message = buffer.data();
      call.raw().message_size = room;
      EXPECT_EQ(call.Start(), full.status);
      ASSERT_EQ(buffer, expected);
    }
    call.raw().message = nullptr;
    EXPECT_EQ(call.Start(), full.status);
  });
}

TEST_P(CallFields, AnotherKindOfDeviceIsUnsupported) {
  ForEachSample([](const Sample &sample, const Outcome &) {
    Call call = Prepare(sample);
    PretendToBeOn({kDLROCM, 0}, sample, call);
    EXPECT_TRUE(Refused(call.Run(), HK_ERR_UNSUPPORTED, "device"));
  });
}

TEST_P(CallFields, AGpuThatIsNotThereIsAnError) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    Call call = Prepare(sample);
    PretendToBeOn({kDLCUDA, 999}, sample, call);
    const hk_status status = sample.op().flags & HK_OP_CUDA ? HK_ERR_DEVICE : HK_ERR_UNSUPPORTED;
    EXPECT_TRUE(Refused(call.Run(), status, "CUDA"));
    EXPECT_TRUE(SameBits(Prepare(sample).Run(), plain));
  });
}

HK_TEST_ON(CallFields, kDLCPU);

// Inference touches no device, so it is tried for CUDA on every machine and in every build.
class Inference : public Contract {
 protected:
  static void Compare(const Sample &sample, const Outcome &plain, DLDevice device, uint32_t flags) {
    Host host;
    Call call = Prepare(sample);
    PretendToBeOn(device, sample, call);
    for (const Arg &arg : sample.args.Tensors()) call.tensor(arg.name).dl().data = nullptr;
    call.raw().flags = HK_CALL_INFER | flags;
    call.raw().host = host.raw();
    const Outcome inferred = call.Run();
    ASSERT_TRUE(Succeeded(inferred));
    EXPECT_TRUE(host.requests().empty());
    EXPECT_EQ(inferred.results.Tensors().size(), plain.results.Tensors().size());
    for (const auto &[name, value] : plain.results.Tensors()) {
      Shape shape = value.array.shape;
      if (sample.LeavesOpen(name)) shape[0] = -1;
      EXPECT_EQ(inferred[name].shape, shape) << name;
      EXPECT_EQ(Name(inferred[name].dtype), Name(value.array.dtype)) << name;
      if (sample.allocates_itself) continue;
      EXPECT_EQ(inferred.results.at(name).layout.memory, device.device_type) << name;
    }
  }
};

TEST_P(Inference, GivesTheRealShapesAndTypesWithoutData) {
  const auto check = [](const Sample &sample, const Outcome &plain) {
    Compare(sample, plain, {kDLCPU, 0}, 0);
    Compare(sample, plain, {kDLCUDA, 999}, HK_CALL_VERSIONED | HK_CALL_NO_SYNC);
  };
  ForEachSample(check, SampleSet::kNarrowIds);
  ForEachSample(check, SampleSet::kWideIds);
}

TEST_P(Inference, ChecksDestinationsButDoesNotWriteThem) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    for (const auto &[name, value] : Destinations(sample, plain)) {
      Call call = Prepare(sample, {{name, value}});
      call.raw().flags = HK_CALL_INFER;
      EXPECT_EQ(Difference(call.Run()[name], value.array), "") << name;
      call.tensor(name).dl().shape[0]--;
      EXPECT_TRUE(sample.LeavesOpen(name) ? Succeeded(call.Run())
                                          : Refused(call.Run(), HK_ERR_ARGUMENT, name));
      call.tensor(name).dl().dtype = kInt16;
      EXPECT_TRUE(Refused(call.Run(), HK_ERR_ARGUMENT, name));
    }
  });
}

HK_TEST_ON(Inference, kDLCPU);

}  // namespace
}  // namespace hktest
