#include "tests/reference/softmax.h"

#include <cmath>
#include <functional>
#include <sstream>

namespace hktest::reference {
namespace {

// Visits the elements that share a softmax, by their index in `values`.
void ForEachGroup(const Args &args, const Array &values,
                  const std::function<void(const IdList &)> &visit) {
  const IdList indptr = args["indptr"].ids();
  const IdList edge_ids = args.Has("edge_ids") ? args["edge_ids"].ids() : IdList();
  const int64_t width = Product(values.features());
  for (size_t row = 0; row + 1 < indptr.size(); row++) {
    for (int64_t column = 0; column < width; column++) {
      IdList group;
      for (int64_t slot = indptr[row]; slot < indptr[row + 1]; slot++) {
        group.push_back((edge_ids.empty() ? slot : edge_ids[slot]) * width + column);
      }
      visit(group);
    }
  }
}

Unrounded Zeros(int64_t size) { return {FloatList(size), FloatList(size)}; }

}  // namespace

Unrounded Softmax(const Args &args) {
  const FloatList scores = args["scores"].floats();
  Unrounded out = Zeros(args["scores"].size());
  ForEachGroup(args, args["scores"], [&](const IdList &group) {
    long double peak = -INFINITY, sum = 0;
    for (int64_t i : group) peak = std::fmax(peak, scores[i]);
    for (int64_t i : group) sum += std::exp(scores[i] - peak);
    for (int64_t i : group) {
      out.values[i] = std::exp(scores[i] - peak) / sum;
      // The exponential magnifies the rounding of the difference.
      out.scales[i] = out.values[i] > 0 ? out.values[i] * (1 + (peak - scores[i]) / 16) : 0;
    }
  });
  return out;
}

Unrounded SoftmaxBackward(const Args &args) {
  const FloatList y = args["y"].floats(), grad = args["grad"].floats();
  Unrounded out = Zeros(args["y"].size());
  ForEachGroup(args, args["y"], [&](const IdList &group) {
    long double sum = 0, scale = 0;
    for (int64_t i : group) {
      const long double term = static_cast<long double>(y[i]) * grad[i];
      sum += term;
      scale += std::abs(term);
    }
    for (int64_t i : group) {
      out.values[i] = y[i] * (grad[i] - sum);
      out.scales[i] = std::abs(y[i]) * (std::abs(grad[i]) + scale);
    }
  });
  return out;
}

Unrounded MaxBackward(const Args &args) {
  const FloatList grad = args["grad"].floats();
  const IdList arg = args["arg"].ids();
  const int64_t width = Product(args["grad"].features());
  Unrounded out = Zeros(args.at("num_rows").integer * width);
  std::vector<long double> sums(out.values.size());
  for (size_t i = 0; i < arg.size(); i++) {
    if (arg[i] == -1) continue;
    const int64_t place = arg[i] * width + static_cast<int64_t>(i) % width;
    out.values[place] = sums[place] += grad[i];
    out.scales[place] += std::abs(grad[i]);
  }
  return out;
}

std::string Mismatch(const Array &actual, const Unrounded &expected, double ulps) {
  const FloatList values = actual.floats();
  if (values.size() != expected.values.size()) return "the shape is " + Name(actual.shape);
  const double ulp = actual.dtype == kFloat64 ? 0x1p-53 : 0x1p-24;
  for (size_t i = 0; i < values.size(); i++) {
    const double wanted = expected.values[i];
    const double slack = std::isfinite(wanted) ? ulps * ulp * expected.scales[i] : 0;
    if (std::isnan(wanted) ? std::isnan(values[i])
                           : RoundTo(actual.dtype, wanted - slack) <= values[i] &&
                                 values[i] <= RoundTo(actual.dtype, wanted + slack)) {
      continue;
    }
    std::ostringstream text;
    text.precision(17);
    text << "element " << i << " is " << values[i] << ", not " << wanted << " +- " << slack;
    return text.str();
  }
  return "";
}

}  // namespace hktest::reference
