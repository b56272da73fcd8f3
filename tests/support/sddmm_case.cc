#include "tests/support/sddmm_case.h"

namespace hktest {

Args SddmmArgs(const Graph &graph, const SddmmCase &spec, DLDataType offset_type,
               DLDataType id_type) {
  Args args = graph.Csr(offset_type, id_type).With("op", spec.op);
  const int64_t num_edges = graph.num_slots() + (spec.edge_ids == EdgeIds::kScattered ? 41 : 0);
  const auto rows_for = [&](char target) {
    return target == 'u' ? graph.num_cols : target == 'v' ? graph.num_rows() : num_edges;
  };
  if (spec.op != "copy_rhs") {
    args.Set("lhs",
             Features(rows_for(spec.targets[0]), spec.lhs_features, spec.dtype, spec.values));
    args.Set("lhs_target", spec.targets.substr(0, 1));
  }
  if (spec.op != "copy_lhs") {
    const DLDataType dtype = spec.rhs_dtype.value_or(spec.dtype);
    args.Set("rhs", Weights(rows_for(spec.targets[1]), spec.rhs_features, dtype, spec.values));
    args.Set("rhs_target", spec.targets.substr(1, 1));
  }
  if (spec.edge_ids != EdgeIds::kNone) {
    IdList ids = Random(11).Permutation(num_edges);
    ids.resize(graph.num_slots());
    args.Set("edge_ids", Ids(ids, offset_type));
  }
  if (spec.edge_ids == EdgeIds::kScattered) args.Set("num_edges", num_edges);
  return args;
}

}  // namespace hktest
