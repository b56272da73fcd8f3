// Seeded calls of the sample.* ops.
#ifndef HOPKIT_TESTS_SUPPORT_SAMPLE_CASE_H
#define HOPKIT_TESTS_SUPPORT_SAMPLE_CASE_H

#include <string>
#include <vector>

#include "tests/support/graphs.h"

namespace hktest {

struct SampleCall {
  bool independent() const;  // rows draw for themselves, as opposed to LABOR's
  SampleCall With(const Args &changes) const { return {op, args.With(changes)}; }
  SampleCall With(const std::string &name, Value value) const;
  // The same sample through sample.block.
  SampleCall AsBlock() const;
  // A call of sample.labor_coo with the same entries in random order, each with its edge id.
  SampleCall AsCoo() const;

  std::string op;
  Args args;
};

struct IdTypes {
  DLDataType offsets = kInt32, vertices = kInt32, targets = kInt32;  // node_ids are like targets
};

// One way to sample.
struct Mode {
  enum Inputs { kPlain = 0, kWeights = 1, kNodeIds = 2 };

  // Weights span two decades, and a tenth are 0. They come with shuffled edge ids.
  SampleCall On(const Graph &graph, const IdList &targets, int64_t fanout,
                IdTypes types = {}) const;
  // With these weights, by slot.
  SampleCall On(const Graph &graph, const IdList &targets, int64_t fanout, const Value &w) const;

  std::string name, op;
  Args options = {};
  int inputs = kPlain;
};

const std::vector<Mode> &Modes();
std::vector<Mode> WeightedModes();
const Mode &FindMode(const std::string &name);  // throws if absent

// 0, 1, ..., count - 1.
IdList Iota(int64_t count);
// The rows in random order.
IdList EveryRow(const Graph &graph);
// With repeats.
IdList RandomIds(int64_t count, int64_t bound, uint64_t seed = 1);
// Each row's sources, as listed.
Graph FromRows(const std::vector<IdList> &rows, int64_t num_cols);

}  // namespace hktest

#endif  // HOPKIT_TESTS_SUPPORT_SAMPLE_CASE_H
