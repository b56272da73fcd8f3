#include "tests/reference/walk.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>

namespace hktest::reference {
namespace {

using Words = std::array<uint32_t, 4>;

Words Philox(uint64_t key, uint64_t first, uint64_t second) {
  Words c = {uint32_t(first), uint32_t(first >> 32), uint32_t(second), uint32_t(second >> 32)};
  for (uint32_t round = 0; round < 10; round++) {
    const uint64_t a = uint64_t{0xd2511f53} * c[0], b = uint64_t{0xcd9e8d57} * c[2];
    c = {uint32_t(b >> 32) ^ c[1] ^ (uint32_t(key) + round * 0x9e3779b9), uint32_t(b),
         uint32_t(a >> 32) ^ c[3] ^ (uint32_t(key >> 32) + round * 0xbb67ae85), uint32_t(a)};
  }
  return c;
}

uint64_t FirstHalf(const Words &words) { return words[0] | uint64_t{words[1]} << 32; }

// Each row's neighbours, and the running sums of their tickets.
struct Row {
  IdList neighbors, sums;
};

IdList Tickets(const FloatList &weights) {
  IdList tickets;
  if (weights.empty()) return tickets;
  const double heaviest = *std::max_element(weights.begin(), weights.end());
  const int bits = 61 - std::ilogb(static_cast<double>(weights.size()));
  for (double weight : weights) {
    tickets.push_back(weight > 0 ? static_cast<int64_t>(std::ldexp(weight / heaviest, bits)) + 1
                                 : 0);
  }
  return tickets;
}

std::vector<Row> ReadRows(const Args &args, const std::string &prefix) {
  const IdList indptr = args[prefix + "indptr"].ids(), indices = args[prefix + "indices"].ids();
  const bool weighted = args.Has(prefix + "w"), mapped = args.Has(prefix + "edge_ids");
  const FloatList w = weighted ? args[prefix + "w"].floats() : FloatList();
  const IdList edge_ids = mapped ? args[prefix + "edge_ids"].ids() : IdList();
  std::vector<Row> rows(indptr.size() - 1);
  for (size_t v = 0; v < rows.size(); v++) {
    FloatList weights;
    for (int64_t slot = indptr[v]; slot < indptr[v + 1]; slot++) {
      rows[v].neighbors.push_back(indices[slot]);
      if (weighted) weights.push_back(w[mapped ? edge_ids[slot] : slot]);
    }
    rows[v].sums = weighted ? Tickets(weights) : IdList(rows[v].neighbors.size(), 1);
    std::partial_sum(rows[v].sums.begin(), rows[v].sums.end(), rows[v].sums.begin());
  }
  return rows;
}

int64_t Step(const std::vector<Row> &rows, int64_t vertex, uint64_t word) {
  if (vertex < 0 || vertex >= static_cast<int64_t>(rows.size())) return -1;
  const Row &row = rows[vertex];
  if (row.sums.empty()) return -1;
  const auto ticket = static_cast<int64_t>(static_cast<__uint128_t>(word) * row.sums.back() >> 64);
  const auto past = std::upper_bound(row.sums.begin(), row.sums.end(), ticket);
  return past == row.sums.end() ? -1 : row.neighbors[past - row.sums.begin()];
}

int64_t StepsPerTraversal(const Args &args) { return args.Has("back_indptr") ? 2 : 1; }

IdList Repeat(const IdList &ids, int64_t times) {
  IdList repeated;
  for (int64_t id : ids) repeated.insert(repeated.end(), times, id);
  return repeated;
}

}  // namespace

Args WalkRandom(const Args &args) {
  std::vector<std::vector<Row>> graphs = {ReadRows(args, "")};
  if (args.Has("back_indptr")) graphs.push_back(ReadRows(args, "back_"));
  const IdList starts = args["starts"].ids();
  const int64_t length = args.at("length").integer;
  const double stop = args.Has("stop_probability") ? args.at("stop_probability").real : 0;
  const uint64_t stream = FirstHalf(Philox(args.at("key").integer, 0, 3));
  IdList visited;
  for (size_t walk = 0; walk < starts.size(); walk++) {
    visited.push_back(starts[walk]);
    for (int64_t step = 0; step < length; step++) {
      const Words words = Philox(stream, walk, step);
      const size_t graph = step % graphs.size();
      const bool stops = step > 0 && graph == 0 && words[2] < std::floor(std::ldexp(stop, 32));
      visited.push_back(stops ? -1 : Step(graphs[graph], visited.back(), FirstHalf(words)));
    }
  }
  Array traces = Ids(visited, args["indices"].dtype);
  traces.shape = {args["starts"].size(), length + 1};
  return {{"traces", traces}};
}

Args PinsageSelect(const Args &args) {
  const IdList src = args["src"].ids(), dst = args["dst"].ids();
  const size_t length = args.at("visits_per_node").integer, k = args.at("k").integer;
  IdList out_src, out_dst, out_count;
  for (size_t first = 0; first < src.size(); first += length) {
    if (dst[first] == -1) continue;
    std::map<int64_t, int64_t> counts;
    for (size_t i = first; i < first + length; i++) counts[src[i]]++;
    counts.erase(-1);
    std::vector<std::pair<int64_t, int64_t>> ranked;
    ranked.reserve(counts.size());
    for (const auto &[id, count] : counts) ranked.emplace_back(count, id);
    std::sort(ranked.rbegin(), ranked.rend());
    ranked.resize(std::min(ranked.size(), k));
    for (const auto &[count, id] : ranked) {
      out_src.push_back(id);
      out_dst.push_back(dst[first]);
      out_count.push_back(count);
    }
  }
  const auto needed = static_cast<int64_t>(out_src.size());
  const int64_t capacity = args.Has("capacity") ? args.at("capacity").integer : needed;
  out_src.resize(capacity, -1);
  out_dst.resize(capacity, -1);
  out_count.resize(capacity, 0);
  const DLDataType type = args["src"].dtype;
  return {{"out_src", Ids(out_src, type)},
          {"out_dst", Ids(out_dst, type)},
          {"out_count", Ids(out_count, type)},
          {"count", Ids({needed}, type)}};
}

Args WalksOfNeighbors(const Args &args) {
  const IdList starts = Repeat(args["starts"].ids(), args.at("num_walks").integer);
  Args walks = args.With({{"starts", Ids(starts, args["starts"].dtype)},
                          {"length", args.at("num_traversals").integer * StepsPerTraversal(args)}});
  for (const char *name : {"num_walks", "num_traversals", "k", "capacity"}) {
    if (walks.Has(name)) walks = walks.Without(name);
  }
  return walks;
}

Args SelectionOfNeighbors(const Args &args, const Array &traces) {
  const IdList visited = traces.ids();
  const int64_t width = traces.shape[1], steps = StepsPerTraversal(args);
  IdList src;
  for (int64_t walk = 0; walk < traces.shape[0]; walk++) {
    for (int64_t i = steps; i < width; i += steps) src.push_back(visited[walk * width + i]);
  }
  const int64_t length = args.at("num_walks").integer * args.at("num_traversals").integer;
  const Args selection = {{"src", Ids(src, traces.dtype)},
                          {"dst", Ids(Repeat(args["starts"].ids(), length), traces.dtype)},
                          {"visits_per_node", length},
                          {"k", args.at("k")}};
  return args.Has("capacity") ? selection.With("capacity", args.at("capacity")) : selection;
}

Args PinsageNeighbors(const Args &args) {
  return PinsageSelect(SelectionOfNeighbors(args, WalkRandom(WalksOfNeighbors(args))["traces"]));
}

}  // namespace hktest::reference
