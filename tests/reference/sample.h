// The samplers and compaction, row by row in f64. Input is trusted, and capacities are ignored.
#ifndef HOPKIT_TESTS_REFERENCE_SAMPLE_H
#define HOPKIT_TESTS_REFERENCE_SAMPLE_H

#include <map>
#include <vector>

#include "tests/support/sample_case.h"

namespace hktest::reference {

// A slot of a target's row.
struct Candidate {
  int64_t source, edge_id;
  double weight;
  double variate = 0;      // the paper's r_t
  double probability = 0;  // its p_ts, unless the fanout is fixed
  bool kept = false;
  bool marginal = false;  // rounding may decide the other way
};

// Each distinct target's candidates, in slot order.
std::map<int64_t, std::vector<Candidate>> Candidates(const SampleCall &call);

// The results of any sample.* op. A marginal candidate is kept if the sample under test, whose edge
// ids are `witness`, kept it; for that no two slots may have the same edge id.
Args Sample(const SampleCall &call, const IdList &witness);

// The results of graph.compact.
Args Compact(const Args &args);

}  // namespace hktest::reference

#endif  // HOPKIT_TESTS_REFERENCE_SAMPLE_H
