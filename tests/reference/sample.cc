#include "tests/reference/sample.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "tests/reference/graph.h"
#include "tests/reference/sample_draws.h"

namespace hktest::reference {
namespace {

using Row = std::vector<Candidate>;
using Rows = std::map<int64_t, Row>;

// How near a variate must be to its threshold, relatively, for rounding to decide.
constexpr double kSolverMargin = 1e-4, kBlendMargin = 1e-5;

int64_t Integer(const Args &args, const std::string &name) {
  return args.Has(name) ? args.at(name).integer : 0;
}

bool HasImportance(const SampleCall &call) {
  return !call.independent() && !Integer(call.args, "fixed_fanout") &&
         (call.args.Has("w") || Integer(call.args, "importance_rounds"));
}

Rows GatherRows(const Args &args) {
  Rows rows;
  for (int64_t target : args["targets"].ids()) rows[target];
  const FloatList w = args.Has("w") ? args["w"].floats() : FloatList();
  for (const Edge &edge : ReadGraph(args).edges) {
    const auto row = rows.find(edge.row);
    if (row != rows.end()) row->second.push_back({edge.col, edge.id, w.empty() ? 1 : w[edge.id]});
  }
  return rows;
}

// Keeps the `fanout` least scores, and of equal ones the first.
void KeepLeast(Row &row, int64_t fanout, bool exponential, double margin) {
  std::vector<std::pair<long double, Candidate *>> order;
  for (Candidate &c : row) {
    const long double draw = exponential ? -std::log(c.variate) : c.variate;
    if (c.weight > 0) order.emplace_back(draw / c.weight, &c);
  }
  std::sort(order.begin(), order.end());
  const size_t num_kept = std::min<size_t>(fanout, order.size());
  for (size_t i = 0; i < order.size(); i++) {
    const auto [score, candidate] = order[i];
    candidate->kept = i < num_kept;
    if (num_kept == order.size()) continue;
    const long double rival = order[candidate->kept ? num_kept : num_kept - 1].first;
    candidate->marginal = std::abs(score - rival) < margin * score;
  }
}

void KeepIndependently(const SampleDraws &draws, int64_t fanout, bool weighted, Rows &rows) {
  for (auto &[id, row] : rows) {
    const auto degree = static_cast<int64_t>(row.size());
    if (!weighted && fanout <= 64 && fanout < degree) {
      for (int64_t pick : draws.Picks(id, degree, fanout)) row[pick].kept = true;
      continue;
    }
    for (int64_t j = 0; j < degree; j++) row[j].variate = draws.OfSlot(id, j);
    KeepLeast(row, fanout, weighted, 0);
  }
}

// One row of LABOR's problem, in the paper's terms: p = min(1, c q).
class Equation {
 public:
  struct Term {
    Candidate *candidate;
    double w, q;
  };

  Equation(Row &row, double fanout) {
    double heaviest = 0, total = 0;
    for (const Candidate &candidate : row) heaviest = std::max(heaviest, candidate.weight);
    for (Candidate &candidate : row) {
      if (candidate.weight == 0) continue;
      // A lighter edge has no chance either, and its square would underflow.
      const double w = std::max(candidate.weight / heaviest, 1e-100);
      terms.push_back({&candidate, w, w});
      total += w;
    }
    const auto degree = static_cast<double>(row.size());
    slack_ = fanout < degree ? total * total * (1 / fanout - 1 / degree) : 0;
    c = fanout / total;
  }

  // Sets c so that sum w^2 / p = sum w^2 + slack, by trying each number of edges with p < 1.
  void Solve() {
    std::sort(terms.begin(), terms.end(), [](const Term &a, const Term &b) { return a.q < b.q; });
    if (slack_ == 0) {
      if (!terms.empty()) c = std::max(c, 1 / terms[0].q);
      return;
    }
    double numerator = 0, denominator = slack_;
    for (size_t i = 0; i < terms.size() && (i == 0 || c * terms[i].q < 1); i++) {
      numerator += terms[i].w * terms[i].w / terms[i].q;
      denominator += terms[i].w * terms[i].w;
      c = numerator / denominator;
    }
  }

  void SetProbabilities() const {
    for (const Term &term : terms) {
      term.candidate->probability = slack_ == 0 ? 1 : std::min(1.0, c * term.q);
    }
  }

  std::vector<Term> terms;
  double c;

 private:
  double slack_;
};

// Negative `rounds` go on until the expected number of vertices stops falling.
void RunRounds(std::vector<Equation> &equations, int64_t rounds) {
  std::unordered_map<int64_t, double> pi;
  double previous = INFINITY;
  for (int64_t round = 0; round != rounds; round++) {
    std::unordered_map<int64_t, double> largest;
    for (const Equation &equation : equations) {
      for (const Equation::Term &term : equation.terms) {
        double &best = largest[term.candidate->source];
        best = std::max(best, round == 0 ? equation.c * term.w : equation.c);
      }
    }
    double num_vertices = 0;
    for (const auto &[source, best] : largest) {
      num_vertices += std::min(1.0, pi[source] = round == 0 ? best : pi[source] * best);
    }
    for (Equation &equation : equations) {
      for (Equation::Term &term : equation.terms) term.q = pi[term.candidate->source];
      equation.Solve();
    }
    if (num_vertices >= (1 - 1e-4) * previous) return;
    previous = num_vertices;
  }
}

void SetProbabilities(const Args &args, int64_t fanout, Rows &rows) {
  std::vector<Equation> equations;
  for (auto &[id, row] : rows) {
    equations.emplace_back(row, fanout);
    if (args.Has("w")) equations.back().Solve();
  }
  RunRounds(equations, Integer(args, "importance_rounds"));
  for (const Equation &equation : equations) equation.SetProbabilities();
}

// A 32-bit word stands for an interval, and keeps an edge if any of that lies below p.
void KeepByProbability(Row &row, double margin) {
  for (Candidate &c : row) {
    c.kept = c.probability > 0 && c.variate - 0x1p-33 < c.probability;
    c.marginal = margin > 0 && c.probability > 0 && c.probability < 1 &&
                 std::abs(c.variate - c.probability) < margin * c.probability + 0x1p-30;
  }
}

// w / p, scaled to a mean of 1.
void AppendImportances(const std::vector<const Candidate *> &kept, FloatList &importance) {
  const auto raw = [](const Candidate *c) {
    return static_cast<long double>(c->weight) / c->probability;
  };
  long double sum = 0;
  for (const Candidate *c : kept) sum += raw(c);
  for (const Candidate *c : kept) {
    importance.push_back(static_cast<double>(raw(c) / sum * kept.size()));
  }
}

}  // namespace

Rows Candidates(const SampleCall &call) {
  const Args &args = call.args;
  const int64_t fanout = Integer(args, "fanout") < 0 ? INT64_MAX : Integer(args, "fanout");
  const SampleDraws draws(args);
  Rows rows = GatherRows(args);
  if (fanout == 0) return rows;
  if (call.independent()) {
    KeepIndependently(draws, fanout, args.Has("w"), rows);
    return rows;
  }
  const bool fixed = Integer(args, "fixed_fanout");
  if (!fixed) SetProbabilities(args, fanout, rows);
  const IdList node_ids = args.Has("node_ids") ? args["node_ids"].ids() : IdList();
  const double margin = HasImportance(call) ? kSolverMargin : draws.blended() ? kBlendMargin : 0;
  for (auto &[id, row] : rows) {
    for (Candidate &c : row) {
      c.variate = draws.OfVertex(node_ids.empty() ? c.source : node_ids[c.source]);
    }
    fixed ? KeepLeast(row, fanout, false, margin) : KeepByProbability(row, margin);
  }
  return rows;
}

Args Sample(const SampleCall &call, const IdList &witness) {
  const Args &args = call.args;
  const Rows rows = Candidates(call);
  IdList indptr = {0}, out_rows, cols, edge_ids;
  FloatList importance;
  for (int64_t target : args["targets"].ids()) {
    std::vector<const Candidate *> kept;
    for (const Candidate &c : rows.at(target)) {
      const size_t next = edge_ids.size();
      if (!(c.marginal ? next < witness.size() && witness[next] == c.edge_id : c.kept)) continue;
      kept.push_back(&c);
      out_rows.push_back(target);
      cols.push_back(c.source);
      edge_ids.push_back(c.edge_id);
    }
    if (HasImportance(call)) AppendImportances(kept, importance);
    indptr.push_back(static_cast<int64_t>(edge_ids.size()));
  }

  const bool csr = args.Has("indptr"), wide = args.Has("w") && args["w"].dtype == kFloat64;
  const DLDataType edge_type = args[csr ? "indptr" : "rows"].dtype;
  const DLDataType vertex_type = args[csr ? "indices" : "cols"].dtype;
  const Array sources = Ids(cols, vertex_type), count = Ids({indptr.back()}, edge_type);
  Args results = {{"out_edge_ids", Ids(edge_ids, edge_type)}};
  if (HasImportance(call))
    results.Set("importance", Floats(importance, wide ? kFloat64 : kFloat32));
  if (call.op != "sample.block") {
    return results.With(
        {{"out_rows", Ids(out_rows, vertex_type)}, {"out_cols", sources}, {"count", count}});
  }
  const Args compact = Compact({{"targets", args["targets"]}, {"ids", sources}});
  return results.With({{"nodes", compact["nodes"]},
                       {"out_indptr", Ids(indptr, edge_type)},
                       {"out_indices", compact["local_ids"]},
                       {"num_nodes", compact["count"]},
                       {"num_edges", count}});
}

Args Compact(const Args &args) {
  IdList nodes = args["targets"].ids(), local_ids;
  while (!nodes.empty() && nodes.back() == -1) nodes.pop_back();
  std::unordered_map<int64_t, int64_t> places = {{-1, -1}};
  for (size_t i = 0; i < nodes.size(); i++) places.emplace(nodes[i], i);
  for (int64_t id : args["ids"].ids()) {
    const auto [place, is_new] = places.emplace(id, nodes.size());
    if (is_new) nodes.push_back(id);
    local_ids.push_back(place->second);
  }
  const DLDataType type = args["ids"].dtype;
  return {{"nodes", Ids(nodes, type)},
          {"local_ids", Ids(local_ids, type)},
          {"count", Ids({static_cast<int64_t>(nodes.size())}, type)}};
}

}  // namespace hktest::reference
