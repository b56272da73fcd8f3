// For tests that look for trouble in combinations, where the others vary one thing at a time.
#ifndef HOPKIT_TESTS_OPS_RANDOM_CASES_H
#define HOPKIT_TESTS_OPS_RANDOM_CASES_H

#include <gtest/gtest.h>

#include "tests/support/graphs.h"

namespace hktest {

template <typename T, size_t kCount>
T AnyOf(Random &random, const T (&list)[kCount]) {
  return list[random.Below(kCount)];
}

// In [1, most], and about as often of one order of magnitude as of another.
inline int64_t AnySize(Random &random, int64_t most) {
  return 1 + random.Below(1 + random.Below(1 + random.Below(most)));
}

// Calls `check(graph, random)` on seeded square graphs, some with a hub and some with padding.
template <typename Check>
void ForRandomGraphs(int count, const Check &check) {
  for (int seed = 0; seed < count; seed++) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    IdList degrees(AnySize(random, 600));
    const int64_t most = AnySize(random, 60), num_rows = static_cast<int64_t>(degrees.size());
    for (int64_t &degree : degrees) degree = AnySize(random, most + 2) - 1;
    if (seed % 3 == 0) degrees[random.Below(num_rows)] = random.Below(3000);
    const Graph graph = FromDegrees("random", degrees, num_rows, seed);
    check(seed % 4 == 1 ? Padded(graph, AnySize(random, 300)) : graph, random);
  }
}

}  // namespace hktest

#endif  // HOPKIT_TESTS_OPS_RANDOM_CASES_H
