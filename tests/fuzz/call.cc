// The target for the plugin's public call. It takes any op's sample to other sizes, contents,
// types, layouts, options and plans, and at times breaks it. Every call must succeed or give a
// reason. One that succeeds must give what inference foretold and, if it is unbroken, the same bits
// again.
#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "tests/fuzz/arguments.h"
#include "tests/fuzz/target.h"

namespace hktest {
namespace {

// Memory that bounds the work of a call too.
class SmallHost : public Host {
 public:
  SmallHost() : unlimited_(raw()->alloc) { raw()->alloc = Alloc; }

 private:
  static DLManagedTensorVersioned *Alloc(void *self, const DLTensor *like, int32_t purpose,
                                         void *stream) {
    constexpr double kMaxBytes = 16 << 20;
    double bytes = like->dtype.bits / 8.0;
    for (int axis = 0; axis < like->ndim; axis++) bytes *= like->shape[axis];
    if (bytes > kMaxBytes) return nullptr;
    return static_cast<SmallHost *>(static_cast<Host *>(self))
        ->unlimited_(self, like, purpose, stream);
  }

  decltype(hk_host::alloc) unlimited_;
};

const Sample &AnySample(Choices &choose) {
  const hk_op *op = choose.Among(AllOps());
  std::vector<const Sample *> samples;
  for (const Sample &sample : Samples(choose.Among({SampleSet::kNarrowIds, SampleSet::kWideIds}))) {
    if (sample.name == op->name) samples.push_back(&sample);
  }
  if (samples.empty()) throw std::logic_error(op->name + std::string(" has no sample"));
  return *choose.Among(samples);
}

// Changes a description so that it still lies within its memory.
void Restride(DLTensor &tensor, Choices &choose) {
  if (tensor.ndim == 0) return;
  const int axis = choose.Below(tensor.ndim);
  int64_t &stride = tensor.strides[axis];
  if (tensor.shape[axis] <= 1) {
    stride = ExtremeInteger(choose);
  } else if (choose.OneIn(4)) {
    tensor.byte_offset += (tensor.shape[axis] - 1) * stride * (tensor.dtype.bits / 8);
    stride = -stride;
  } else if (choose.OneIn(4)) {
    tensor.strides = nullptr;
  } else {
    stride = choose.Below(stride + 1);
  }
}

// Changes a description in any way, for a call that reads no data.
void Misdescribe(DLTensor &tensor, Choices &choose) {
  if (tensor.ndim == 0) return;
  const int axis = choose.Below(tensor.ndim);
  switch (choose.Below(8)) {
    case 0: tensor.strides[axis] = ExtremeInteger(choose); break;
    case 1: tensor.byte_offset = ExtremeInteger(choose); break;
    case 2: tensor.device.device_id = ExtremeInteger(choose); break;
    case 3: tensor.dtype.bits = choose.Bytes(1); break;
    default: tensor.shape[axis] = ExtremeInteger(choose);
  }
}

using Edit = void(DLTensor &, Choices &);

void EditSomeTensors(Call &call, const Args &args, Edit *edit, Choices &choose) {
  for (const auto &[name, value] : args) {
    if (value.kind != HK_TENSOR || !choose.OneIn(3)) continue;
    edit(call.tensor(name).dl(), choose);
    call.raw_arg(name).value = call.tensor(name).value();
  }
}

// Runs the call, and checks what must hold whatever its arguments are.
Outcome RunChecked(Call &call, const hk_op &op, const Args &args) {
  Outcome outcome = call.Run();
  if (outcome.status != HK_OK) {
    const std::string prefix = outcome.op + ": ";
    EXPECT_TRUE(outcome.status > HK_OK && outcome.status <= HK_ERR_DEVICE) << outcome.status;
    EXPECT_TRUE(outcome.message.rfind(prefix, 0) == 0 && outcome.message != prefix)
        << outcome.message;
  }
  for (const auto &[name, value] : args) {
    const hk_param *param = FindParam(op, name);
    if (value.kind != HK_TENSOR || !param || param->flags & HK_PARAM_MUTATED) continue;
    EXPECT_TRUE(call.tensor(name).Read().bytes == value.array.bytes) << name << " was written to";
  }
  return outcome;
}

Outcome Infer(const hk_op &op, const Args &args, Choices *misdescribing = nullptr) {
  Call call(op, args, kDLCPU);
  call.raw().flags = HK_CALL_INFER;
  if (misdescribing) EditSomeTensors(call, args, Misdescribe, *misdescribing);
  return RunChecked(call, op, args);
}

void ExpectForetold(const Outcome &outcome, const Outcome &inferred) {
  ASSERT_TRUE(Succeeded(inferred));
  const auto fits = [](int64_t made, int64_t foretold) {
    return foretold == -1 || made == foretold;
  };
  for (const auto &[name, value] : outcome.results) {
    if (value.kind != HK_TENSOR) continue;
    const Array &made = value.array, &foretold = inferred[name];
    EXPECT_TRUE(made.dtype == foretold.dtype &&
                std::equal(made.shape.begin(), made.shape.end(), foretold.shape.begin(),
                           foretold.shape.end(), fits))
        << name << " is " << Name(made.shape) << "; inferred " << Name(foretold.shape);
  }
}

// With the plugin's own memory, other threads, and perhaps destinations.
Outcome RunAgain(const Sample &sample, Args args, const Outcome &first, Choices &choose) {
  if (!sample.allocates_itself && choose.OneIn(2)) {
    args = args.With(DestinationsLike(first.results, {choose.Below(4)}));
  }
  Host host;
  host.raw()->alloc = nullptr;
  host.raw()->num_threads = 1 + choose.Below(5);
  host.LendThreads(Host::kInReverse);
  Call call(sample.op(), args, kDLCPU);
  call.raw().host = host.raw();
  return RunChecked(call, sample.op(), args);
}

}  // namespace

const int kNumSeededTrials = 1500;

Trial Fuzz(Choices choose) {
  const Sample &sample = AnySample(choose);
  const hk_op &op = sample.op();
  const int num_changes = choose.Below(choose.Among({3, 3, 10}));
  const int num_faults = choose.Among({0, 0, 0, 0, 0, 1, 1, 3});
  const bool is_restrided = choose.OneIn(16);
  Args args = Resized(sample, choose);
  for (int i = 0; i < num_changes; i++) Vary(op, args, choose);
  Replan(op, args, choose);
  for (int i = 0; i < num_faults; i++) Spoil(op, args, choose);
  const std::string description = sample.name + " " + Describe(args);
  SCOPED_TRACE(description);
  if (std::getenv("HOPKIT_FUZZ_TRACE")) std::cerr << description << '\n';

  SmallHost host;
  host.raw()->num_threads = 1 + choose.Below(5);
  host.LendThreads(Host::kInOrder);
  if (choose.OneIn(2)) host.Misalign();
  if (choose.OneIn(32)) host.FailRequest(choose.Below(8));
  Call call(op, args, kDLCPU);
  call.raw().host = host.raw();
  call.raw().flags = choose.Among<uint32_t>({0, HK_CALL_VERSIONED, HK_CALL_NO_SYNC});
  if (is_restrided) EditSomeTensors(call, args, Restride, choose);
  const Outcome outcome = RunChecked(call, op, args);
  if (std::getenv("HOPKIT_FUZZ_TRACE")) std::cerr << "  -> " << outcome.message << '\n';

  if (choose.OneIn(4)) Infer(op, args, &choose);
  // An op with no arguments describes the process and the host.
  if (outcome.status == HK_OK && !is_restrided && args.size() > 0) {
    ExpectForetold(outcome, Infer(op, args));
    const Outcome again = RunAgain(sample, args, outcome, choose);
    if (num_faults == 0) {
      EXPECT_TRUE(SameBits(again, outcome));
    }
  }
  return {sample.name, outcome.status == HK_OK};
}

}  // namespace hktest
