#include "tests/reference/attention.h"

#include <algorithm>
#include <cmath>

#include "tests/reference/philox.h"

namespace hktest::reference {
namespace {

using Real = long double;

// A value, and the size that its rounding errors are relative to.
struct Sum {
  void Add(Real term, Real term_size) {
    value += term;
    size += std::abs(term_size);
  }
  Real value = 0, size = 0;
};

// Values of [nodes, heads] or [nodes, heads, width].
struct Heads {
  explicit Heads(const Array &array)
      : values(array.floats()),
        num_heads(array.shape[1]),
        width(array.shape.size() == 3 ? array.shape[2] : 1) {}
  int64_t At(int64_t node, int64_t head) const { return (node * num_heads + head) * width; }

  FloatList values;
  int64_t num_heads, width;
};

Sum Dot(const Heads &left, int64_t row, const Heads &right, int64_t source, int64_t head) {
  Sum sum;
  for (int64_t i = 0; i < left.width; i++) {
    const Real term =
        Real{left.values[left.At(row, head) + i]} * right.values[right.At(source, head) + i];
    sum.Add(term, term);
  }
  return sum;
}

double Setting(const Args &args, const std::string &name, double fallback) {
  return args.Has(name) ? args.at(name).real : fallback;
}

class Problem {
 public:
  Problem(const Args &args, const Array &grad)
      : is_gat_(args.Has("x")),
        indptr_(args["indptr"].ids()),
        indices_(args["indices"].ids()),
        edge_ids_(args.Has("edge_ids") ? args["edge_ids"].ids() : IdList()),
        queries_(args[is_gat_ ? "dst_scores" : "q"]),
        keys_(args[is_gat_ ? "src_scores" : "k"]),
        values_(args[is_gat_ ? "x" : "v"]),
        grad_(grad),
        factor_(is_gat_ ? Setting(args, "slope", 0.2)
                        : Setting(args, "scale", 1 / std::sqrt(std::max<int64_t>(keys_.width, 1)))),
        dropout_(Setting(args, "dropout", 0)),
        stream_(dropout_ > 0 ? Philox(KeyOf(args.at("key")), {0, 5})[0] : 0),
        out_(grad_.values.size()),
        tangent_(out_.size()),
        log_sum_(grad.shape[0] * grad_.num_heads),
        grad_queries_(queries_.values.size()),
        grad_keys_(keys_.values.size()),
        grad_values_(values_.values.size()) {}

  std::map<std::string, Unrounded> Solve() {
    for (size_t row = 0; row + 1 < indptr_.size(); row++) {
      for (int64_t head = 0; head < values_.num_heads; head++) {
        const std::vector<Edge> edges = Weigh(row, head);
        Forward(row, head, edges);
        Backward(row, head, edges);
      }
    }
    std::map<std::string, Unrounded> results;
    const auto give = [&](const std::string &name, const std::vector<Sum> &sums) {
      Unrounded &result = results[name];
      for (const Sum &sum : sums) {
        result.values.push_back(sum.value);
        result.scales.push_back(sum.size);
      }
    };
    give("out", out_);
    give("log_sum", log_sum_);
    if (is_gat_) give("tangent", tangent_);
    give(is_gat_ ? "grad_dst_scores" : "grad_q", grad_queries_);
    give(is_gat_ ? "grad_src_scores" : "grad_k", grad_keys_);
    give(is_gat_ ? "grad_x" : "grad_v", grad_values_);
    return results;
  }

 private:
  // `rate` is the score's derivative by the sum or the dot product that it comes from.
  struct Edge {
    int64_t source;
    Real score, rate, kept, weight, weight_size;
  };

  // What dropout multiplies a weight by.
  Real Kept(int64_t slot, uint64_t head) const {
    if (dropout_ == 0) return 1;
    const uint64_t edge = edge_ids_.empty() ? slot : edge_ids_[slot];
    const uint32_t word = Low(Philox(stream_, {edge, head / 4})[head / 2 % 2] >> head % 2 * 32);
    return word < std::floor(std::ldexp(dropout_, 32)) ? 0 : 1 / (1 - Real{dropout_});
  }

  std::vector<Edge> Weigh(int64_t row, int64_t head) {
    std::vector<Edge> edges;
    Real peak = -INFINITY, total = 0, score_size = 0;
    for (int64_t slot = indptr_[row]; slot < indptr_[row + 1]; slot++) {
      const int64_t source = indices_[slot];
      Sum raw;
      if (is_gat_) {
        const Real sum =
            Real{queries_.values[queries_.At(row, head)]} + keys_.values[keys_.At(source, head)];
        raw.Add(sum, sum);
      } else {
        raw = Dot(queries_, row, keys_, source, head);
      }
      const Real rate = is_gat_ && raw.value > 0 ? 1 : factor_;
      edges.push_back({source, raw.value * rate, rate, Kept(slot, head)});
      peak = std::max(peak, edges.back().score);
      if (std::isfinite(raw.size)) score_size = std::max(score_size, raw.size * std::abs(rate));
    }
    if (peak == -INFINITY) peak = 0;
    for (const Edge &edge : edges) total += std::exp(edge.score - peak);
    for (Edge &edge : edges) {
      edge.weight = std::exp(edge.score - peak) / total;
      // A score's absolute error is its weight's relative one.
      edge.weight_size = edge.weight * (1 + score_size / 4);
    }
    log_sum_[row * values_.num_heads + head] = {peak + std::log(total), 1 + score_size};
    return edges;
  }

  void Forward(int64_t row, int64_t head, const std::vector<Edge> &edges) {
    Real mean_rate = 0;
    for (const Edge &edge : edges) mean_rate += edge.weight * edge.rate;
    for (const Edge &edge : edges) {
      for (int64_t i = 0; i < values_.width; i++) {
        const Real value = edge.kept * values_.values[values_.At(edge.source, head) + i];
        out_[grad_.At(row, head) + i].Add(edge.weight * value, edge.weight_size * value);
        tangent_[grad_.At(row, head) + i].Add(edge.weight * (edge.rate - mean_rate) * value,
                                              edge.weight_size * (1 + std::abs(factor_)) * value);
      }
    }
  }

  void Backward(int64_t row, int64_t head, const std::vector<Edge> &edges) {
    Sum mean;
    for (const Edge &edge : edges) {
      const Sum product = Dot(grad_, row, values_, edge.source, head);
      mean.Add(edge.weight * edge.kept * product.value, edge.weight * edge.kept * product.size);
    }
    for (const Edge &edge : edges) {
      for (int64_t i = 0; i < values_.width; i++) {
        const Real grad = edge.kept * grad_.values[grad_.At(row, head) + i];
        grad_values_[values_.At(edge.source, head) + i].Add(edge.weight * grad,
                                                            edge.weight_size * grad);
      }
      const Sum product = Dot(grad_, row, values_, edge.source, head);
      const Real grad = edge.weight * (edge.kept * product.value - mean.value) * edge.rate;
      const Real size = edge.weight_size * (edge.kept * product.size + mean.size) *
                        (is_gat_ ? 1 + std::abs(factor_) : factor_);
      for (int64_t i = 0; i < keys_.width; i++) {
        const int64_t query = queries_.At(row, head) + i, key = keys_.At(edge.source, head) + i;
        const Real by_query = is_gat_ ? 1 : keys_.values[key];
        const Real by_key = is_gat_ ? 1 : queries_.values[query];
        grad_queries_[query].Add(grad * by_query, size * by_query);
        grad_keys_[key].Add(grad * by_key, size * by_key);
      }
    }
  }

  const bool is_gat_;
  const IdList indptr_, indices_, edge_ids_;
  const Heads queries_, keys_, values_, grad_;
  const double factor_, dropout_;
  const uint64_t stream_;
  std::vector<Sum> out_, tangent_, log_sum_, grad_queries_, grad_keys_, grad_values_;
};

}  // namespace

std::map<std::string, Unrounded> Attention(const Args &args, const Array &grad) {
  return Problem(args, grad).Solve();
}

}  // namespace hktest::reference
