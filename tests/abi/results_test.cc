// Where results go: to the caller as DLPack tensors, or into destinations.
#include <thread>

#include "hopkit/host.h"
#include "tests/abi/samples.h"

namespace hktest {
namespace {

class OpResults : public Contract {};

TEST_P(OpResults, AreAsTheSchemaSays) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    for (const hk_param &result : Results(sample.op())) {
      if (!plain.results.Has(result.name)) {
        EXPECT_TRUE(result.flags & HK_PARAM_OPTIONAL) << result.name << " was not made";
        continue;
      }
      const Value &value = plain.results.at(result.name);
      EXPECT_TRUE(value.kind & result.kinds) << result.name;
      if (value.kind != HK_TENSOR) continue;
      EXPECT_TRUE(sample.allocates_itself || value.layout.memory == device()) << result.name;
      EXPECT_TRUE(IsAllowed(result, Name(value.array.dtype))) << result.name;
    }
  });
}

TEST_P(OpResults, AreVersionedOnRequest) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    Call call = Prepare(sample);
    call.raw().flags = HK_CALL_VERSIONED;
    const Outcome outcome = call.Run();
    EXPECT_TRUE(SameBits(outcome, plain));
    for (const auto &[name, value] : outcome.results.Tensors()) {
      EXPECT_EQ(value.layout.kind, HK_VERSIONED);
      EXPECT_EQ(plain.results.at(name).layout.kind, HK_MANAGED);
    }
  });
}

TEST_P(OpResults, ShareNoMemoryWithInputsOrLaterResults) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    Call call = Prepare(sample), later = Prepare(sample);
    ASSERT_TRUE(Succeeded(call.Run()));
    ASSERT_TRUE(Succeeded(later.Run()));
    for (const auto &[name, value] : sample.args.Tensors()) {
      call.tensor(name).Write(Array(value.array.dtype, value.array.shape, kPoison));
    }
    for (uint32_t i = 0; i < sample.op().num_results; i++) {
      const DLTensor *tensor = hk_tensor_of(&later.raw().results[i]);
      EXPECT_TRUE(!tensor || tensor->data != hk_tensor_of(&call.raw().results[i])->data);
    }
    EXPECT_TRUE(SameBits(call.Finish(), plain));
  });
}

TEST_P(OpResults, MayBeFreedOnAnotherThread) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    Call call = Prepare(sample);
    ASSERT_TRUE(Succeeded(call.Run()));
    std::thread([&call] { call.Release(); }).join();
    EXPECT_TRUE(SameBits(call.Run(), plain));
  });
}

// Call::Finish checks the guard bytes, and that a result with a destination is not also returned.
TEST_P(OpResults, OverwriteTheirDestinationsAndNothingElse) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    const Args destinations = Destinations(sample, plain);
    Call call = Prepare(sample, destinations);
    EXPECT_TRUE(SameBits(call.Run(), plain));
    EXPECT_TRUE(SameBits(call.Run(), plain)) << "it added to what was there";
    for (const Arg &destination : destinations) {
      EXPECT_TRUE(SameBits(Prepare(sample, {destination}).Run(), plain)) << destination.name;
    }
  });
}

TEST_P(OpResults, NeedRoomOnlyIfTheyHaveNoDestination) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    uint32_t needed = 0;
    for (uint32_t i = 0; i < sample.op().num_results; i++) {
      if (plain.results.Has(sample.op().results[i].name)) needed = i + 1;
    }
    Host host;
    Call call = Prepare(sample);
    call.raw().host = host.raw();
    for (call.raw().num_results = 0; call.raw().num_results < needed; call.raw().num_results++) {
      EXPECT_TRUE(Refused(call.Run(), HK_ERR_ARGUMENT, "num_results"));
    }
    EXPECT_TRUE(SameBits(call.Run(), plain));

    const Args destinations = Destinations(sample, plain);
    if (destinations.size() < plain.results.size()) return;
    Call roomless = Prepare(sample, destinations);
    roomless.raw().results = nullptr;
    roomless.raw().num_results = 0;
    EXPECT_TRUE(SameBits(roomless.Run(), plain));
  });
}

HK_TEST_ON_EACH_DEVICE(OpResults);

class BadDestination : public Contract {};

TEST_P(BadDestination, OfAnotherShapeOrTypeIsRefusedAndUntouched) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    for (const auto &[name, value] : Destinations(sample, plain)) {
      const DLDataType dtype = value.array.dtype;
      const DLDataType sibling = dtype == kInt64 ? kInt32 : dtype == kInt32 ? kInt64 : kFloat64;
      Shape longer = value.array.shape, shorter = longer, deeper = longer;
      longer.back()++;
      shorter.front()--;
      deeper.push_back(1);
      for (const Array &wrong :
           {Array(dtype, longer, kPoison), Array(dtype, shorter, kPoison),
            Array(dtype, deeper, kPoison), Array(sibling, value.array.shape, kPoison)}) {
        Call call = Prepare(sample, {{name, wrong}});
        EXPECT_TRUE(Refused(call.Run(), HK_ERR_ARGUMENT, name)) << Describe({{name, wrong}});
        EXPECT_EQ(Difference(call.tensor(name).Read(), wrong), "");
      }
    }
  });
}

TEST_P(BadDestination, ForAResultThatIsNotMadeIsRefused) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    for (const hk_param &result : Results(sample.op())) {
      if (plain.results.Has(result.name) || !(result.kinds & HK_TENSOR)) continue;
      const Array unwanted(IsAllowed(result, "int32") ? kInt32 : kFloat32, {3});
      EXPECT_TRUE(Refused(Prepare(sample, {{result.name, unwanted}}).Run(), HK_ERR_ARGUMENT,
                          result.name + std::string(" has a destination")));
    }
  });
}

TEST_P(BadDestination, ThatIsReadOnlyIsRefusedAndUntouched) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    for (auto [name, value] : Destinations(sample, plain)) {
      value.layout.kind = HK_VERSIONED;
      Call call = Prepare(sample, {{name, value}});
      call.tensor(name).versioned().flags = DLPACK_FLAG_BITMASK_READ_ONLY;
      EXPECT_TRUE(Refused(call.Run(), HK_ERR_ARGUMENT, name));
      EXPECT_EQ(Difference(call.tensor(name).Read(), value.array), "");
    }
  });
}

TEST_P(BadDestination, ThatOverlapsAnotherTensorIsRefused) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    const Args tensors = AllTensors(sample, plain);
    for (const auto &[name, value] : Destinations(sample, plain)) {
      for (const Arg &other : tensors.Without(name)) {
        Call call = Prepare(sample, tensors);
        DLTensor &destination = call.tensor(name).dl();
        destination.data = call.tensor(other.name).dl().data;
        EXPECT_TRUE(Refused(call.Run(), HK_ERR_ARGUMENT, name)) << "at " << other.name;
        // Its first element is now the last that it could share.
        const size_t item_bytes = value.array.item_bytes();
        destination.byte_offset = (other.value.array.bytes.size() - 1) / item_bytes * item_bytes;
        EXPECT_EQ(call.Start(), HK_ERR_ARGUMENT) << name << " at the end of " << other.name;
      }
    }
  });
}

TEST_P(BadDestination, WhoseRowsOverlapIsRefused) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    for (const auto &[name, value] : Destinations(sample, plain)) {
      if (value.array.shape[0] == 1) continue;
      Call call = Prepare(sample, {{name, value}});
      call.tensor(name).dl().strides[0]--;
      EXPECT_TRUE(Refused(call.Run(), HK_ERR_ARGUMENT, name));
    }
  });
}

// An arena packs tensors end to end, and a layer may write beside its input in one matrix.
TEST_P(BadDestination, IsNotOneThatOnlyTouchesAnInput) {
  const Args args = {{"indptr", Ids({0, 1, 3})},
                     {"indices", Ids({1, 0, 1})},
                     {"x", Floats({1, 2, 4, 8})},
                     {"out", Floats({0, 0})}};
  const struct {
    int64_t stride, out_offset;
    FloatList buffer;
  } cases[] = {{1, 2, {1, 2, 2, 3}}, {2, 1, {1, 4, 4, 5}}};
  for (const auto &[stride, out_offset, buffer] : cases) {
    Call call(FindOp("spmm.csr"), args, device());
    DLTensor &x = call.tensor("x").dl(), &out = call.tensor("out").dl();
    x.shape[0] = 2;
    x.strides[0] = out.strides[0] = stride;
    out.data = x.data;
    out.byte_offset = out_offset * sizeof(float);
    EXPECT_TRUE(Succeeded(call.Run()));
    EXPECT_EQ(call.tensor("x").Read().floats(), buffer);
  }
}

HK_TEST_ON(BadDestination, kDLCPU);

}  // namespace
}  // namespace hktest
