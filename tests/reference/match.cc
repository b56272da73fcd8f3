#include "tests/reference/match.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "tests/reference/philox.h"

namespace hktest::reference {
namespace {

// The key's n-th permutation of the 32-bit numbers.
class Shuffle {
 public:
  Shuffle(const Args &args, uint64_t n)
      : bits_(Philox(Philox(KeyOf(args.at("key")), {0, 4})[0], {n, 0})[0]) {}

  uint32_t operator()(int64_t number) const {
    uint32_t x = (Low(number) ^ Low(bits_)) * 0x85ebca6b;
    x ^= x >> 16;
    return (x + High(bits_)) * 0xc2b2ae35;
  }

 private:
  uint64_t bits_;
};

// `partners` has each single as its own.
Args ResultsOf(const Args &args, const IdList &partners) {
  const bool relabel = args.Has("relabel") && args.at("relabel").integer;
  IdList labels(partners.size());
  int64_t num_clusters = 0;
  for (int64_t v = 0; v < static_cast<int64_t>(partners.size()); v++) {
    if (partners[v] < v) continue;
    labels[v] = labels[partners[v]] = relabel ? num_clusters : v;
    num_clusters++;
  }
  const DLDataType type = args["indices"].dtype;
  return {{"labels", Ids(labels, type)}, {"num_clusters", Ids({num_clusters}, type)}};
}

IdList Singles(const IdList &indptr) {
  IdList partners(indptr.size() - 1);
  std::iota(partners.begin(), partners.end(), 0);
  return partners;
}

// Four classes to each doubling, equally wide.
int LengthClass(int64_t length) {
  int exponent = 0;
  const double fraction = std::frexp(static_cast<float>(length), &exponent);
  return 4 * exponent + static_cast<int>(8 * fraction);
}

}  // namespace

Args GreedyMatching(const Args &args) {
  const IdList indptr = args["indptr"].ids(), indices = args["indices"].ids();
  const IdList edge_ids = args.Has("edge_ids") ? args["edge_ids"].ids() : IdList();
  const FloatList w = args["w"].floats();
  const Shuffle ties(args, 0);
  IdList partners = Singles(indptr);
  std::vector<std::tuple<double, uint32_t, int64_t, int64_t>> edges;
  for (int64_t u = 0; u < static_cast<int64_t>(partners.size()); u++) {
    for (int64_t slot = indptr[u]; slot < indptr[u + 1]; slot++) {
      const int64_t v = indices[slot];
      if (u < v) edges.emplace_back(w[edge_ids.empty() ? slot : edge_ids[slot]], ties(u + v), u, v);
    }
  }
  std::sort(edges.rbegin(), edges.rend());
  for (const auto &[weight, tie, u, v] : edges) {
    if (partners[u] == u && partners[v] == v) std::swap(partners[u], partners[v]);
  }
  return ResultsOf(args, partners);
}

Args MaximalMatching(const Args &args) {
  using Rank = std::pair<int, uint32_t>;
  const IdList indptr = args["indptr"].ids(), indices = args["indices"].ids();
  const Shuffle starts(args, 0);
  IdList partners = Singles(indptr);
  for (uint64_t round = 1;; round++) {
    const Shuffle lots(args, round);
    std::vector<std::tuple<Rank, int64_t, int64_t>> picks;
    for (int64_t u = 0; u < static_cast<int64_t>(partners.size()); u++) {
      const int64_t length = indptr[u + 1] - indptr[u], start = starts(u) * length >> 32;
      for (int64_t step = 0; step < length && partners[u] == u; step++) {
        const int64_t v = indices[indptr[u] + (start + step) % length];
        if (v == u || partners[v] != v) continue;
        picks.emplace_back(Rank{-LengthClass(length), lots(u)}, u, v);
        break;
      }
    }
    if (picks.empty()) return ResultsOf(args, partners);
    std::sort(picks.rbegin(), picks.rend());
    std::vector<bool> outranked(partners.size());
    for (const auto &[rank, u, v] : picks) {
      if (!outranked[u] && !outranked[v]) std::swap(partners[u], partners[v]);
      outranked[u] = outranked[v] = true;
    }
  }
}

std::string FlawInMatching(const Args &args, const IdList &labels) {
  const IdList indptr = args["indptr"].ids(), indices = args["indices"].ids();
  const auto n = static_cast<int64_t>(labels.size());
  if (n + 1 != args["indptr"].size()) return "there is not one label for each row";
  IdList sizes(n);
  for (int64_t v = 0; v < n; v++) {
    const int64_t label = labels[v];
    if (label < 0 || label > v || labels[label] != label || ++sizes[label] > 2) {
      return std::to_string(v) + " has the label " + std::to_string(label);
    }
  }
  std::vector<bool> joined(n);
  for (int64_t u = 0; u < n; u++) {
    for (int64_t slot = indptr[u]; slot < indptr[u + 1]; slot++) {
      const int64_t v = indices[slot];
      if (u == v) continue;
      if (labels[u] == labels[v]) joined[labels[u]] = true;
      if (sizes[labels[u]] + sizes[labels[v]] > 2) continue;
      return "the singles " + std::to_string(u) + " and " + std::to_string(v) + " are neighbours";
    }
  }
  for (int64_t v = 0; v < n; v++) {
    if (sizes[v] == 2 && !joined[v]) return "no edge joins the pair " + std::to_string(v);
  }
  return "";
}

}  // namespace hktest::reference
