#include "tests/reference/sddmm.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace hktest::reference {
namespace {

struct Operand {
  Operand(const Args &args, const std::string &name)
      : array(args[name]), target(args.at(name + "_target").text[0]), values(array.floats()) {}

  // For each element of `shape`, the column that it stretches from.
  IdList Columns(const Shape &shape) const {
    IdList columns = {0};
    for (size_t axis = 0; axis < shape.size(); axis++) {
      const int64_t extent = Extent(shape.size() - 1 - axis);
      IdList next;
      for (int64_t outer : columns) {
        for (int64_t i = 0; i < shape[axis]; i++) next.push_back(outer * extent + i % extent);
      }
      columns = next;
    }
    return columns;
  }
  int64_t Extent(size_t back) const {
    return back + 1 < array.shape.size() ? array.shape[array.shape.size() - 1 - back] : 1;
  }
  const double *Row(int64_t u, int64_t v, int64_t e) const {
    return values.data() + (target == 'u' ? u : target == 'v' ? v : e) * width;
  }

  const Array &array;
  char target;
  FloatList values;
  int64_t width = Product(array.features());
};

Shape Broadcast(const Operand &lhs, const Operand &rhs) {
  Shape shape(std::max(lhs.array.shape.size(), rhs.array.shape.size()) - 1);
  for (size_t back = 0; back < shape.size(); back++) {
    shape[shape.size() - 1 - back] = lhs.Extent(back) == 1 ? rhs.Extent(back) : lhs.Extent(back);
  }
  return shape;
}

int64_t NumEdges(const Args &args, const Operand &lhs, const Operand &rhs) {
  if (args.Has("num_edges")) return args.at("num_edges").integer;
  if (lhs.target == 'e') return lhs.array.shape[0];
  return rhs.target == 'e' ? rhs.array.shape[0] : args["indices"].size();
}

using Operator = double (*)(double, double);

Operator OperatorNamed(const std::string &op) {
  if (op == "add") return [](double a, double b) { return a + b; };
  if (op == "sub") return [](double a, double b) { return a - b; };
  if (op == "div") return [](double a, double b) { return a / b; };
  if (op == "mul" || op == "dot") return [](double a, double b) { return a * b; };
  return [](double a, double) { return a; };
}

}  // namespace

SddmmAnswer Sddmm(const Args &args) {
  const std::string op = args.at("op").text;
  const Operator apply = OperatorNamed(op);
  const Operand lhs(args, op == "copy_rhs" ? "rhs" : "lhs");
  const Operand rhs(args, op == "copy_lhs" ? "lhs" : "rhs");
  Shape shape = Broadcast(lhs, rhs);
  const IdList left = lhs.Columns(shape), right = rhs.Columns(shape);
  const int64_t depth = op == "dot" && !shape.empty() ? std::exchange(shape.back(), 1) : 1;
  const int64_t width = Product(shape);
  shape.insert(shape.begin(), NumEdges(args, lhs, rhs));

  SddmmAnswer answer = {lhs.array.dtype, shape, FloatList(Product(shape)),
                        FloatList(Product(shape))};
  const bool in_f64 = answer.dtype == kFloat64;
  const double unit = depth == 1 ? 0 : in_f64 ? 0x1p-52 : 0x1p-23;
  const IdList indptr = args["indptr"].ids(), indices = args["indices"].ids();
  const IdList edge_ids = args.Has("edge_ids") ? args["edge_ids"].ids() : IdList();
  for (size_t v = 0; v + 1 < indptr.size(); v++) {
    for (int64_t slot = indptr[v]; slot < indptr[v + 1]; slot++) {
      const int64_t u = indices[slot], e = edge_ids.empty() ? slot : edge_ids[slot];
      const double *a = lhs.Row(u, v, e), *b = rhs.Row(u, v, e);
      for (int64_t column = 0; column < width; column++) {
        double sum = 0, magnitude = 0;
        for (int64_t k = column * depth; k < (column + 1) * depth; k++) {
          const double term = apply(a[left[k]], b[right[k]]);
          sum = depth == 1 ? term : sum + term;
          magnitude += std::abs(term);
        }
        answer.out[e * width + column] = in_f64 ? sum : static_cast<float>(sum);
        answer.slack[e * width + column] = std::isfinite(sum) ? unit * depth * magnitude : 0;
      }
    }
  }
  return answer;
}

}  // namespace hktest::reference
