#include "tests/ops/sample_fixture.h"

#include <cmath>

#include "tests/reference/sample.h"

namespace hktest {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;

Outcome RunWithHost(Host &host, Device device, const SampleCall &sample) {
  Call call(FindOp(sample.op), sample.args, device);
  call.raw().host = host.raw();
  return call.Run();
}

// A little more than is needed.
Args CapacitiesFor(const Outcome &exact) {
  if (exact.op != "sample.block") return {{"capacity", exact["count"].ids()[0] + 3}};
  return {{"node_capacity", exact["num_nodes"].ids()[0] + 2},
          {"edge_capacity", exact["num_edges"].ids()[0] + 3}};
}

// An importance that the type cannot hold is raised to stay positive, so the least only need be.
AssertionResult AreClose(const Array &importance, const Array &expected) {
  if (!(importance.dtype == expected.dtype) || importance.shape != expected.shape) {
    return AssertionFailure() << "importance " << Difference(importance, expected);
  }
  const double negligible = expected.dtype == kFloat64 ? 1e-250 : 1e-30;
  const FloatList got = importance.floats(), want = expected.floats();
  for (size_t i = 0; i < got.size(); i++) {
    if (got[i] > 0 && std::abs(got[i] - want[i]) <= 1e-4 * want[i] + negligible) continue;
    return AssertionFailure() << "importance[" << i << "] is " << got[i] << "; expected "
                              << want[i];
  }
  return AssertionSuccess();
}

AssertionResult MatchesReference(const SampleCall &call, const Outcome &outcome) {
  if (outcome.status != HK_OK) return Succeeded(outcome);
  const Args expected = reference::Sample(call, outcome["out_edge_ids"].ids());
  if (!expected.Has("importance")) return Gave(outcome, expected);
  const AssertionResult same_edges =
      Gave(outcome, expected.With("importance", outcome["importance"]));
  return same_edges ? AreClose(outcome["importance"], expected["importance"]) : same_edges;
}

}  // namespace

Array Resized(const Array &array, int64_t length) {
  Array resized = array;
  resized.shape = {length};
  resized.bytes.resize(length * array.item_bytes(), array.holds_ids() ? 0xff : 0);
  return resized;
}

Args AtCapacity(const Outcome &exact, const Args &args) {
  Args results = exact.results;
  for (const auto &[name, value] : exact.results) {
    if (!(FindResult(FindOp(exact.op), name)->flags & HK_PARAM_DATA_SIZED)) continue;
    const char *of_block = name == "nodes" ? "node_capacity" : "edge_capacity";
    const char *capacity = exact.op == "sample.block" ? of_block : "capacity";
    if (args.Has(capacity)) results.Set(name, Resized(value.array, args.at(capacity).integer));
  }
  return results;
}

AssertionResult SampleFixture::Repeats(const SampleCall &call, const Outcome &outcome) {
  for (int num_threads : {1, 2, 7}) {
    Host host;
    host.raw()->num_threads = num_threads;
    AssertionResult same = SameBits(RunWithHost(host, kDLCPU, call), outcome);
    if (!same) return same << " (the CPU, with " << num_threads << " threads)";
    if (device() != kDLCPU) break;  // the test's twin on the CPU tries the others
  }
  const Args capacities = CapacitiesFor(outcome);
  return Gave(Run(call.With(capacities)), AtCapacity(outcome, capacities)) << " (padded)";
}

AssertionResult SampleFixture::IsRight(const SampleCall &call) {
  const Outcome outcome = Run(call);
  AssertionResult right = MatchesReference(call, outcome);
  if (right) right = Repeats(call, outcome);
  return right << "\n" << call.op << " " << Describe(call.args);
}

void SampleFixture::CheckEveryMode(const Graph &graph, const IdList &targets, int64_t fanout) {
  for (const Mode &mode : Modes()) {
    EXPECT_TRUE(IsRight(mode.On(graph, targets, fanout))) << mode.name << " on " << graph.name;
  }
}

size_t SampleFixture::PeakScratchBytes(const SampleCall &call) {
  Host host;
  EXPECT_TRUE(Succeeded(RunWithHost(host, device(), call)));
  return host.peak_scratch_bytes();
}

}  // namespace hktest
