#include "tests/support/spmm_case.h"

#include <cmath>

namespace hktest {
namespace {

double DrawFeature(Random &random, Values values) {
  return values == Values::kExact ? random.Below(9) - 4.0 : random.Uniform() * 8 - 4;
}

double DrawWeight(Random &random, Values values) {
  const double sign = random.Below(2) ? 1 : -1;
  if (values == Values::kExact) return std::ldexp(sign, static_cast<int>(random.Below(4)) - 1);
  return sign * (0.25 + 2 * random.Uniform());
}

Array Operand(int64_t num_rows, Shape shape, DLDataType dtype, Values values,
              double (*draw)(Random &, Values)) {
  shape.insert(shape.begin(), num_rows);
  FloatList list(Product(shape));
  Random random(list.size());
  for (double &value : list) value = draw(random, values);
  return Floats(list, dtype, shape);
}

Args AddOperands(Args args, const Graph &graph, const SpmmCase &spec) {
  if (spec.op != "copy_rhs") {
    args.Set("x", Features(graph.num_cols, spec.x_features, spec.dtype, spec.values));
  }
  if (spec.op != "copy_lhs") {
    const bool scattered = spec.edge_ids == EdgeIds::kScattered;
    const int64_t num_weights = scattered ? graph.num_slots() + 9 : graph.num_slots();
    const DLDataType dtype = spec.w_dtype.value_or(spec.dtype);
    args.Set("w", Weights(num_weights, spec.w_features, dtype, spec.values));
    if (spec.edge_ids != EdgeIds::kNone) {
      Random random(11);
      IdList ids = random.Permutation(graph.num_slots());
      for (int64_t &id : ids) id = scattered ? random.Below(num_weights) : id;
      args.Set("edge_ids", Ids(ids, spec.offset_type));
    }
  }
  args.Set("op", spec.op);
  args.Set("reduce", spec.reduce);
  if (spec.reduce == "max" || spec.reduce == "min") args.Set("return_args", true);
  return args;
}

}  // namespace

Array Features(int64_t num_rows, const Shape &features, DLDataType dtype, Values values) {
  return Operand(num_rows, features, dtype, values, DrawFeature);
}

Array Weights(int64_t num_rows, const Shape &features, DLDataType dtype, Values values) {
  return Operand(num_rows, features, dtype, values, DrawWeight);
}

Args CsrArgs(const Graph &graph, const SpmmCase &spec) {
  return AddOperands(graph.Csr(spec.offset_type, spec.id_type), graph, spec);
}

Args CooArgs(const Graph &graph, const SpmmCase &spec) {
  return AddOperands(graph.Coo(spec.offset_type, spec.id_type), graph, spec);
}

Args PlanArgs(const Graph &graph, DLDataType offset_type, DLDataType id_type) {
  return graph.Csr(offset_type, id_type).With("num_cols", graph.num_cols);
}

}  // namespace hktest
