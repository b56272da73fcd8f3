// The random numbers behind a sample, written apart from the kernels' so as to pin them.
#ifndef HOPKIT_TESTS_REFERENCE_SAMPLE_DRAWS_H
#define HOPKIT_TESTS_REFERENCE_SAMPLE_DRAWS_H

#include <set>

#include "tests/support/args.h"

namespace hktest::reference {

class SampleDraws {
 public:
  // From key, key2, blend and layer.
  explicit SampleDraws(const Args &args);

  bool blended() const { return angle_ != 0; }
  // Uniform in (0, 1): LABOR's for a vertex, and an independent row's for its j-th slot.
  double OfVertex(uint64_t vertex) const;
  double OfSlot(uint64_t row, uint64_t j) const;
  // `count` distinct numbers below `degree`, by Floyd's algorithm.
  std::set<int64_t> Picks(uint64_t row, int64_t degree, int64_t count) const;

 private:
  uint64_t vertex_stream_, second_vertex_stream_, row_stream_;
  double angle_ = 0;
};

}  // namespace hktest::reference

#endif  // HOPKIT_TESTS_REFERENCE_SAMPLE_DRAWS_H
