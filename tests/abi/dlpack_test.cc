// DLPack's rules, applied to every input and destination of every op.
#include "tests/abi/samples.h"

namespace hktest {
namespace {

constexpr uint32_t kTensorKinds[] = {HK_TENSOR, HK_MANAGED, HK_VERSIONED};

Layout OfKind(uint32_t kind) {
  Layout layout;
  layout.kind = kind;
  return layout;
}

class Tensors : public Contract {};

TEST_P(Tensors, OfEveryKindAreBorrowedAndLeftUnchanged) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    for (uint32_t kind : kTensorKinds) {
      const Args tensors = InLayout(AllTensors(sample, plain), OfKind(kind));
      Call call = Prepare(sample, tensors);
      EXPECT_TRUE(SameBits(call.Run(), plain)) << "kind " << kind;
      call.raw_args().push_back({"unknown", {}});
      EXPECT_EQ(call.Start(), HK_ERR_ARGUMENT);
      for (const auto &[name, value] : tensors) {
        EXPECT_EQ(call.tensor(name).num_deleter_calls(), 0) << name;
        const hk_param *param = FindParam(sample.op(), name);
        if (!param || param->flags & HK_PARAM_MUTATED) continue;
        EXPECT_EQ(Difference(call.tensor(name).Read(), value.array), "") << name;
      }
    }
  });
}

TEST_P(Tensors, NeedOnlyElementAlignmentAndMayHaveAByteOffset) {
  for (SampleSet set : {SampleSet::kNarrowIds, SampleSet::kWideIds}) {
    ForEachSample(
        [](const Sample &sample, const Outcome &plain) {
          for (const Layout &layout : {Layout{1, 0}, Layout{0, 3}}) {
            const Args tensors = InLayout(AllTensors(sample, plain), layout);
            EXPECT_TRUE(SameBits(Prepare(sample, tensors).Run(), plain));
          }
        },
        set);
  }
}

TEST_P(Tensors, WithARowStrideAreReadRightOrRefused) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    for (auto [name, value] : AllTensors(sample, plain)) {
      value.layout.row_stride = Product(value.array.features()) + 1;
      const Outcome outcome = Prepare(sample, {{name, value}}).Run();
      EXPECT_TRUE(outcome.status == HK_OK ? SameBits(outcome, plain)
                                          : Refused(outcome, HK_ERR_UNSUPPORTED, name));
    }
  });
}

TEST_P(Tensors, DecideTheDeviceWhenTheCallNamesNone) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    if (sample.args.Tensors().size() == 0) return;
    Call call = Prepare(sample);
    call.raw().device = {};
    const Outcome outcome = call.Run();
    EXPECT_TRUE(SameBits(outcome, plain));
    for (const auto &[name, value] : outcome.results.Tensors()) {
      EXPECT_EQ(value.layout.memory, device()) << name;
    }
  });
}

HK_TEST_ON_EACH_DEVICE(Tensors);

// These never reach a kernel, or reach it as the plain call does, so one device is enough.
class Import : public Contract {
 protected:
  // Applies `edit` to each tensor in turn. Where it returns true, the call must be refused.
  static void ExpectRefused(hk_status status, const std::function<bool(Tensor &)> &edit) {
    ForEachSample([&](const Sample &sample, const Outcome &plain) {
      const Args tensors = InLayout(AllTensors(sample, plain), OfKind(HK_VERSIONED));
      for (const Arg &arg : tensors) {
        Call call = Prepare(sample, tensors);
        if (!edit(call.tensor(arg.name))) continue;
        EXPECT_TRUE(Refused(call.Run(), status, arg.name));
      }
    });
  }

  static void ExpectAlwaysRefused(hk_status status, const std::function<void(DLTensor &)> &edit) {
    ExpectRefused(status, [&](Tensor &tensor) {
      edit(tensor.dl());
      return true;
    });
  }

  // The stride of a single row is never used.
  static void ExpectRowStrideRefused(const std::function<int64_t(int64_t stride)> &change) {
    ExpectRefused(HK_ERR_UNSUPPORTED, [&](Tensor &tensor) {
      tensor.dl().strides[0] = change(tensor.dl().strides[0]);
      return tensor.dl().shape[0] > 1;
    });
  }

  // Applies `edit` to all the tensors at once, and expects it to change nothing.
  static void ExpectHarmless(const std::function<void(Tensor &, bool is_input)> &edit) {
    ForEachSample([&](const Sample &sample, const Outcome &plain) {
      const Args tensors = InLayout(AllTensors(sample, plain), OfKind(HK_VERSIONED));
      Call call = Prepare(sample, tensors);
      for (const Arg &arg : tensors) {
        const hk_param *param = FindParam(sample.op(), arg.name);
        edit(call.tensor(arg.name), param && !(param->flags & HK_PARAM_MUTATED));
      }
      EXPECT_TRUE(SameBits(call.Run(), plain));
    });
  }
};

TEST_P(Import, NullStridesMeanCompact) {
  ExpectHarmless([](Tensor &tensor, bool) { tensor.dl().strides = nullptr; });
}

TEST_P(Import, AnAxisOfSizeOneMayHaveAnyStride) {
  ExpectHarmless([](Tensor &tensor, bool) {
    for (int axis = 0; axis < tensor.dl().ndim; axis++) {
      if (tensor.dl().shape[axis] == 1) tensor.dl().strides[axis] = -77;
    }
  });
  Call one_row(FindOp("runtime.copy"), {{"source", Floats({1, 2}, kFloat32, {1, 2})}}, device());
  one_row.tensor("source").dl().strides[0] = INT64_MIN;
  EXPECT_EQ(one_row.Run()["out"].floats(), (FloatList{1, 2}));
}

TEST_P(Import, AnEmptyTensorMayHaveNullDataAndAnyStrides) {
  Call call(FindOp("runtime.copy"), {{"source", Array(kFloat32, {3, 0, 2})}}, device());
  DLTensor &source = call.tensor("source").dl();
  source.data = nullptr;
  source.strides[0] = source.strides[2] = -5;
  EXPECT_EQ(call.Run()["out"].shape, (Shape{3, 0, 2}));
}

TEST_P(Import, InputsMayBeReadOnly) {
  ExpectHarmless([](Tensor &tensor, bool is_input) {
    if (is_input) tensor.versioned().flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  });
}

TEST_P(Import, AnyMinorVersionWillDoAndNoDeleterIsNeeded) {
  ExpectHarmless([](Tensor &tensor, bool is_input) {
    tensor.versioned().version.minor = is_input ? 0 : 99;
    tensor.versioned().deleter = nullptr;
  });
}

// No GPU is needed to say that memory is pinned or managed: the CPU reads it like any other.
TEST_P(Import, PinnedAndManagedMemoryServeTheCpu) {
  ExpectHarmless([](Tensor &tensor, bool is_input) {
    tensor.dl().device.device_type = is_input ? kDLCUDAHost : kDLCUDAManaged;
  });
}

TEST_P(Import, AnotherMajorVersionIsRefused) {
  for (uint32_t major : {0, 2}) {
    ExpectRefused(HK_ERR_UNSUPPORTED, [major](Tensor &tensor) {
      tensor.versioned().version.major = major;
      return true;
    });
  }
}

TEST_P(Import, VectorAndSubByteTypesAreRefused) {
  ExpectAlwaysRefused(HK_ERR_ARGUMENT, [](DLTensor &tensor) { tensor.dtype.lanes = 4; });
  ExpectAlwaysRefused(HK_ERR_ARGUMENT, [](DLTensor &tensor) { tensor.dtype.lanes = 0; });
  ExpectAlwaysRefused(HK_ERR_ARGUMENT, [](DLTensor &tensor) { tensor.dtype.bits = 4; });
}

TEST_P(Import, NullDataOrShapeIsRefused) {
  ExpectAlwaysRefused(HK_ERR_ARGUMENT, [](DLTensor &tensor) { tensor.data = nullptr; });
  ExpectAlwaysRefused(HK_ERR_ARGUMENT, [](DLTensor &tensor) { tensor.shape = nullptr; });
}

TEST_P(Import, NegativeRanksAndExtentsAreRefused) {
  ExpectAlwaysRefused(HK_ERR_ARGUMENT, [](DLTensor &tensor) { tensor.ndim = -1; });
  ExpectAlwaysRefused(HK_ERR_ARGUMENT, [](DLTensor &tensor) { tensor.shape[0] = -1; });
}

TEST_P(Import, SizesThatOverflowAreRefused) {
  ExpectAlwaysRefused(HK_ERR_ARGUMENT, [](DLTensor &tensor) { tensor.shape[0] = INT64_MAX; });
  ExpectAlwaysRefused(HK_ERR_ARGUMENT, [](DLTensor &tensor) { tensor.byte_offset = -8; });
  ExpectRowStrideRefused([](int64_t) { return INT64_MAX; });
  ExpectRefused(HK_ERR_ARGUMENT, [](Tensor &tensor) {
    if (tensor.dl().ndim < 2) return false;
    tensor.dl().shape[0] = tensor.dl().shape[1] = int64_t{1} << 32;  // the product wraps to 0
    return true;
  });
}

TEST_P(Import, AMisalignedElementIsRefused) {
  ExpectRefused(HK_ERR_ARGUMENT, [](Tensor &tensor) {
    tensor.dl().byte_offset = tensor.dl().dtype.bits / 16;
    return tensor.dl().byte_offset != 0;
  });
}

TEST_P(Import, ReversedOrScatteredRowsAreLeftForTheBindingToCopy) {
  ExpectRowStrideRefused([](int64_t stride) { return -stride; });
  ExpectRefused(HK_ERR_UNSUPPORTED, [](Tensor &tensor) {
    if (tensor.dl().ndim < 2 || tensor.dl().shape[1] < 2) return false;
    tensor.dl().strides[0] = 1;
    tensor.dl().strides[1] = tensor.dl().shape[0];
    return true;
  });
}

TEST_P(Import, OtherDevicesAreUnsupported) {
  for (DLDeviceType type : {kDLROCM, kDLMetal, kDLOneAPI}) {
    ExpectAlwaysRefused(HK_ERR_UNSUPPORTED,
                        [type](DLTensor &tensor) { tensor.device = {type, 0}; });
  }
}

HK_TEST_ON(Import, kDLCPU);

class Placement : public Contract {};

TEST_P(Placement, ATensorOnTheOtherDeviceIsRefused) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    const Args tensors = AllTensors(sample, plain);
    Call call = Prepare(sample, tensors);
    for (const Arg &arg : tensors) {
      const hk_param *param = FindParam(sample.op(), arg.name);
      if (param && param->flags & HK_PARAM_ANY_DEVICE) continue;
      DLDevice &where = call.tensor(arg.name).dl().device;
      const DLDevice valid = where;
      for (DLDevice wrong :
           {DLDevice{valid.device_type == kDLCPU ? kDLCUDA : kDLCPU, 0}, DLDevice{kDLCUDA, 1}}) {
        where = wrong;
        EXPECT_TRUE(Refused(call.Run(), HK_ERR_ARGUMENT, arg.name));
      }
      where = valid;
    }
    EXPECT_TRUE(SameBits(call.Run(), plain));
  });
}

HK_TEST_ON_EACH_DEVICE(Placement);

class SharedMemory : public Contract {};

TEST_P(SharedMemory, PinnedOrManagedServesEitherDevice) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    const Outcome on_cpu = RunOn(kDLCPU, sample.name, sample.args);
    for (Device memory : {kDLCUDAHost, kDLCUDAManaged}) {
      Layout layout;
      layout.memory = memory;
      const Args args = sample.args.With(InLayout(AllTensors(sample, plain), layout));
      EXPECT_TRUE(SameBits(Run(sample.name, args), plain)) << "memory " << memory;
      EXPECT_TRUE(SameBits(RunOn(kDLCPU, sample.name, args), on_cpu)) << "memory " << memory;
    }
  });
}

HK_TEST_ON(SharedMemory, kDLCUDA);

}  // namespace
}  // namespace hktest
