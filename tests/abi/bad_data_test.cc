// Ids and offsets are untrusted. Each such tensor of each op is corrupted in turn, with guard bytes
// round the results; the call must name it, and the next call must work.
#include <algorithm>

#include "tests/abi/samples.h"

namespace hktest {
namespace {

struct Corruption {
  std::string what;
  Array ids;
  bool may_go_unread = false;
};

// -1 is left out: some ops take it as padding.
IdList InvalidIds(const Array &ids, bool bounded) {
  const IdList valid = ids.ids();
  const bool wide = ids.dtype == kInt64;
  IdList invalid = {-2, wide ? INT64_MIN : INT32_MIN};
  if (wide) invalid.push_back(-(int64_t{1} << 32));  // 0 if cut to 32 bits
  if (!bounded) return invalid;
  invalid.push_back(*std::max_element(valid.begin(), valid.end()) + 1);
  invalid.push_back(wide ? INT64_MAX : INT32_MAX);
  if (wide) invalid.push_back(int64_t{1} << 32);
  return invalid;
}

std::vector<Corruption> Corruptions(const Sample &sample, const std::string &name) {
  const Array &ids = sample.args[name];
  const bool partly_read = sample.partly_read.count(name);
  std::vector<Corruption> all = {{"garbage", Random(1).Garbage(ids.dtype, ids.shape)}};
  for (int64_t id : InvalidIds(ids, !sample.unbounded.count(name))) {
    for (int64_t index : {int64_t{0}, ids.size() / 2, ids.size() - 1}) {
      all.push_back({std::to_string(id) + " at " + std::to_string(index), ids.WithId(index, id),
                     partly_read});
    }
    if (!partly_read) continue;
    all.push_back({std::to_string(id) + " throughout", Ids(IdList(ids.size(), id), ids.dtype)});
  }
  return all;
}

testing::AssertionResult Blames(const Outcome &outcome, const Sample &sample,
                                const std::string &name) {
  if (!sample.derived.empty() && outcome.status == HK_ERR_ARGUMENT) {
    return Refused(outcome, HK_ERR_ARGUMENT, sample.derived);
  }
  return Refused(outcome, HK_ERR_INDEX, name);
}

testing::AssertionResult WordBlames(uint64_t word, const Sample &sample, const std::string &name) {
  const uint32_t index = HK_FAULT_PARAMETER(word);
  const std::string blamed = index < sample.op().num_params ? sample.op().params[index].name : "?";
  if (blamed == name && HK_FAULT_STATUS(word) == HK_ERR_INDEX) return testing::AssertionSuccess();
  if (blamed == sample.derived && HK_FAULT_STATUS(word) == HK_ERR_ARGUMENT) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "the word has status " << HK_FAULT_STATUS(word)
                                     << " and blames " << blamed << ", not " << name;
}

class BadData : public Contract {
 protected:
  static void CorruptEachInTurn(const Sample &sample, const Outcome &plain) {
    Host host;
    Call call = Prepare(sample, Destinations(sample, plain));
    call.raw().host = host.raw();
    for (const auto &[name, value] : IdTensors(sample)) {
      for (const Corruption &corruption : Corruptions(sample, name)) {
        call.tensor(name).Write(corruption.ids);
        const Outcome outcome = call.Run();
        const bool unread = corruption.may_go_unread && outcome.status == HK_OK;
        EXPECT_TRUE(unread ? SameBits(outcome, plain) : Blames(outcome, sample, name))
            << name << " with " << corruption.what;
      }
      call.tensor(name).Write(value.array);
      ASSERT_TRUE(SameBits(call.Run(), plain)) << "after corrupting " << name;
    }
  }
};

TEST_P(BadData, InInt32TensorsIsNamed) { ForEachSample(CorruptEachInTurn, SampleSet::kNarrowIds); }

TEST_P(BadData, InInt64TensorsIsNamed) { ForEachSample(CorruptEachInTurn, SampleSet::kWideIds); }

TEST_P(BadData, EverywhereAtOnceReturnsAndLeaksNoResult) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    Random random(2);
    Args garbage;
    for (const auto &[name, value] : IdTensors(sample)) {
      garbage.Set(name, random.Garbage(value.array.dtype, value.array.shape));
    }
    if (garbage.size() == 0) return;
    EXPECT_NE(Run(sample.name, sample.args.With(garbage)).status, HK_OK);
    EXPECT_NE(Prepare(sample, garbage).Run().status, HK_OK);
    EXPECT_TRUE(SameBits(Prepare(sample).Run(), plain));
  });
}

// Each value is in range, so this is valid for ids and breaks only the order of offsets.
TEST_P(BadData, ThatIsOnlyShuffledStaysInBounds) {
  ForEachSample([](const Sample &sample, const Outcome &plain) {
    for (const auto &[name, value] : IdTensors(sample)) {
      IdList ids = value.array.ids();
      const IdList inner = Take(IdList(ids.begin() + 1, ids.end() - 1),
                                Random(3).Permutation(value.array.size() - 2));
      std::copy(inner.begin(), inner.end(), ids.begin() + 1);
      const Args changes = Destinations(sample, plain).With(name, Ids(ids, value.array.dtype));
      const Outcome outcome = Run(sample.name, sample.args.With(changes));
      EXPECT_TRUE(outcome.status == HK_OK || outcome.status == HK_ERR_INDEX ||
                  outcome.status == HK_ERR_ARGUMENT)
          << name << ": " << outcome.message;
    }
  });
}

TEST_P(BadData, IsReturnedDespiteAFaultWordByOpsThatWaitAnyway) {
  const FaultWord word(device());
  ForEachSample([&](const Sample &sample, const Outcome &) {
    if (device() != kDLCPU && sample.op().flags & HK_OP_CAPTURABLE) return;
    for (const auto &[name, value] : IdTensors(sample)) {
      Call call = Prepare(sample, {{name, Corrupted(sample, name)}});
      call.raw().fault = word.get();
      EXPECT_TRUE(Blames(call.Run(), sample, name));
      EXPECT_EQ(*word.get(), 0u);
    }
  });
}

HK_TEST_ON_EACH_DEVICE(BadData);

class Faults : public Contract {
 protected:
  static void ForEachCapturable(const Check &check) {
    ForEachSample(check, SampleSet::kNarrowIds, HK_OP_CAPTURABLE);
  }
};

TEST_P(Faults, GoToTheWordWithTheCallsTag) {
  const FaultWord word(device());
  ForEachCapturable([&](const Sample &sample, const Outcome &plain) {
    Host host;
    // Skipping an offender can change an open length, and no destination would then fit.
    Call call = Prepare(sample, sample.LeavesALengthOpen() ? Args() : Destinations(sample, plain));
    call.raw().host = host.raw();
    call.raw().fault = word.get();
    call.raw().tag = 0xfffffff0;
    for (const auto &[name, value] : IdTensors(sample)) {
      for (const Corruption &corruption : Corruptions(sample, name)) {
        SCOPED_TRACE(name + " with " + corruption.what);
        call.tensor(name).Write(corruption.ids);
        call.raw().tag++;
        const Outcome outcome = call.Run();
        EXPECT_TRUE(Succeeded(outcome));
        const uint64_t fault = std::exchange(*word.get(), 0);
        if (corruption.may_go_unread && fault == 0) {
          EXPECT_TRUE(SameBits(outcome, plain));
          continue;
        }
        EXPECT_TRUE(WordBlames(fault, sample, name));
        EXPECT_EQ(HK_FAULT_TAG(fault), call.raw().tag);
        EXPECT_STRNE(Plugin().describe_rule(HK_FAULT_RULE(fault)), Plugin().describe_rule(0xffff));
      }
      call.tensor(name).Write(value.array);
      ASSERT_TRUE(SameBits(call.Run(), plain));
      ASSERT_EQ(*word.get(), 0u);
    }
  });
}

TEST_P(Faults, DoNotReplaceAnEarlierOneWhichDoesNotStopLaterCalls) {
  constexpr uint64_t kEarlier = uint64_t{77} << 32 | 1 << 16 | HK_ERR_INDEX;
  const FaultWord word(device());
  *word.get() = kEarlier;
  ForEachCapturable([&](const Sample &sample, const Outcome &plain) {
    Call call = Prepare(sample);
    call.raw().fault = word.get();
    EXPECT_TRUE(SameBits(call.Run(), plain));
    for (const auto &[name, value] : IdTensors(sample)) {
      call.tensor(name).Write(Corrupted(sample, name));
      EXPECT_TRUE(Succeeded(call.Run()));
    }
    EXPECT_EQ(*word.get(), kEarlier);
  });
}

TEST_P(Faults, MayGoToAWordInDeviceMemory) {
  Tensor word(Array(kInt64, {1}), {}, device());
  const Args args = {
      {"indptr", Ids({0, 3, 4})}, {"indices", Ids({0, 7, 1, 1})}, {"x", Floats({1, 2})}};
  Call call(FindOp("spmm.csr"), args, device());
  call.raw().fault = static_cast<uint64_t *>(word.dl().data);
  EXPECT_EQ(call.Run()["out"].floats(), (FloatList{3, 2})) << "only the bad edge is skipped";
  EXPECT_TRUE(WordBlames(word.Read().ids()[0], {"spmm.csr", args}, "indices"));
}

TEST_P(Faults, NeedAWordThatTheDeviceCanWrite) {
  uint64_t pageable = 0;
  const Buffer writable = Allocate(device(), 16);
  ForEachCapturable([&](const Sample &sample, const Outcome &) {
    Call call = Prepare(sample);
    for (uint64_t *word : {&pageable, reinterpret_cast<uint64_t *>(writable.get() + 4)}) {
      call.raw().fault = word;
      EXPECT_TRUE(Refused(call.Run(), HK_ERR_ARGUMENT, "fault"));
    }
  });
}

HK_TEST_ON(Faults, kDLCUDA);

}  // namespace
}  // namespace hktest
