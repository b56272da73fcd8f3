#include "tests/reference/sample_draws.h"

#include <cmath>

#include "tests/reference/philox.h"

namespace hktest::reference {
namespace {

// The middle of the interval that word i mod 4 stands for.
double Uniform(const Bits &bits, uint64_t i) {
  return std::ldexp(Low(bits[i / 2 % 2] >> i % 2 * 32) + 0.5, -32);
}

double NormalCdf(double z) { return std::erfc(-z / std::sqrt(2.0)) / 2; }

// Newton's method on the logarithm of the tail, which is concave, so that any start will do.
double NormalQuantile(double p) {
  if (p > 0.5) return -NormalQuantile(1 - p);
  double z = -std::sqrt(-2 * std::log(2 * p));
  for (int step = 0; step < 5; step++) {
    const double tail = NormalCdf(z), density = std::exp(-z * z / 2) / std::sqrt(2 * M_PI);
    z -= std::log(tail / p) * tail / density;
  }
  return z;
}

}  // namespace

SampleDraws::SampleDraws(const Args &args) {
  const uint64_t key = KeyOf(args.at("key"));
  const uint64_t key2 = args.Has("key2") ? KeyOf(args.at("key2")) : key;
  const uint64_t layer = args.Has("layer") ? args.at("layer").integer : 0;
  vertex_stream_ = Philox(key, {layer, 1})[0];
  second_vertex_stream_ = Philox(key2, {layer, 1})[0];
  row_stream_ = Philox(key, {layer, 2})[0];
  if (key2 == key || !args.Has("blend")) return;
  const Value &blend = args.at("blend");
  angle_ = M_PI / 2 * (blend.kind == HK_TENSOR ? blend.array.floats()[0] : blend.real);
}

double SampleDraws::OfVertex(uint64_t vertex) const {
  const double first = Uniform(Philox(vertex_stream_, {vertex / 4, 0}), vertex);
  if (!blended()) return first;
  const double second = Uniform(Philox(second_vertex_stream_, {vertex / 4, 0}), vertex);
  return NormalCdf(std::cos(angle_) * NormalQuantile(first) +
                   std::sin(angle_) * NormalQuantile(second));
}

double SampleDraws::OfSlot(uint64_t row, uint64_t j) const {
  return Uniform(Philox(row_stream_, {row, j / 4}), j);
}

std::set<int64_t> SampleDraws::Picks(uint64_t row, int64_t degree, int64_t count) const {
  std::set<int64_t> picks;
  for (int64_t bound = degree - count + 1; bound <= degree; bound++) {
    const uint64_t n = picks.size(), bits = Philox(row_stream_, {row, n / 2})[n % 2];
    const auto pick = static_cast<int64_t>(__extension__(unsigned __int128) bits * bound >> 64);
    picks.insert(picks.count(pick) ? bound - 1 : pick);
  }
  return picks;
}

}  // namespace hktest::reference
