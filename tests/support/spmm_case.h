// Seeded arguments for spmm.csr and spmm.coo.
#ifndef HOPKIT_TESTS_SUPPORT_SPMM_CASE_H
#define HOPKIT_TESTS_SUPPORT_SPMM_CASE_H

#include <optional>
#include <string>

#include "tests/support/graphs.h"

namespace hktest {

constexpr const char *kSpmmOps[] = {"add", "sub", "mul", "div", "copy_lhs", "copy_rhs"};
constexpr const char *kReducers[] = {"sum", "mean", "max", "min"};

enum class Values {
  kExact,  // small integers and powers of two: no sum rounds, and maxima tie often
  kReal,   // full precision: the order of a sum shows in its bits, and winners fall anywhere
};

enum class EdgeIds {
  kNone,
  kPermutation,
  kScattered,  // with repeats, into a w that is longer than the slots
};

struct SpmmCase {
  std::string op = "mul", reduce = "sum";
  Shape x_features = {8}, w_features = {};
  Values values = Values::kExact;
  DLDataType dtype = kFloat32;
  std::optional<DLDataType> w_dtype;  // by default `dtype`
  EdgeIds edge_ids = EdgeIds::kNone;
  DLDataType offset_type = kInt32, id_type = kInt32;
};

// Seeded operands. No weight is near zero, since it may be a divisor.
Array Features(int64_t num_rows, const Shape &features, DLDataType dtype, Values values);
Array Weights(int64_t num_rows, const Shape &features, DLDataType dtype, Values values);

// Max and min ask for their args.
Args CsrArgs(const Graph &graph, const SpmmCase &spec);
Args CooArgs(const Graph &graph, const SpmmCase &spec);

// The arguments of spmm.plan.
Args PlanArgs(const Graph &graph, DLDataType offset_type = kInt32, DLDataType id_type = kInt32);

}  // namespace hktest

#endif  // HOPKIT_TESTS_SUPPORT_SPMM_CASE_H
