// Seeded arguments for sddmm.csr.
#ifndef HOPKIT_TESTS_SUPPORT_SDDMM_CASE_H
#define HOPKIT_TESTS_SUPPORT_SDDMM_CASE_H

#include "tests/support/spmm_case.h"

namespace hktest {

struct SddmmCase {
  std::string op = "dot";
  Shape lhs_features = {8}, rhs_features = {8};
  DLDataType dtype = kFloat32;
  std::string targets = "uv";
  EdgeIds edge_ids = EdgeIds::kNone;  // kScattered leaves rows unnamed, but repeats none
  Values values = Values::kExact;
  std::optional<DLDataType> rhs_dtype = {};  // by default `dtype`
};

Args SddmmArgs(const Graph &graph, const SddmmCase &spec, DLDataType offset_type = kInt32,
               DLDataType id_type = kInt32);

}  // namespace hktest

#endif  // HOPKIT_TESTS_SUPPORT_SDDMM_CASE_H
