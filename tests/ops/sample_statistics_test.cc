// Samples over consecutive keys have the distribution that the papers give. Bounds are five
// standard errors. The GPU's samples are the CPU's, so only those are counted.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "tests/ops/sample_fixture.h"
#include "tests/reference/sample.h"

namespace hktest {
namespace {

constexpr int kNumKeys = 2000;
constexpr const char *kPoissonModes[] = {"LABOR-0",          "LABOR-1",          "LABOR-*",
                                         "weighted LABOR-0", "weighted LABOR-*", "blended LABOR-0"};

class Moments {
 public:
  void Add(double x) {
    count_++;
    sum_ += x;
    squares_ += x * x;
  }
  double mean() const { return sum_ / count_; }
  double variance() const { return squares_ / count_ - mean() * mean(); }
  double margin() const { return 5 * std::sqrt(variance() / count_); }

 private:
  double count_ = 0, sum_ = 0, squares_ = 0;
};

// The last term allows for the few draws of a very unlikely event.
double FrequencyMargin(double p, int num_keys = kNumKeys) {
  return 5 * std::sqrt(p * (1 - p) / num_keys) + (p > 0 && p < 1 ? 2.0 / num_keys : 0);
}

class SampleStatistics : public SampleFixture {
 protected:
  static void ForEachKey(const SampleCall &sample, int num_keys,
                         const std::function<void(const Outcome &)> &use) {
    Call call(FindOp(sample.op), sample.args, device());
    for (int key = 0; key < num_keys; key++) {
      call.raw_arg("key").value.as.i = key;
      if (sample.args.Has("key2")) call.raw_arg("key2").value.as.i = ~key;
      use(call.Run());
    }
  }

  // By edge id.
  static FloatList Frequencies(const SampleCall &call, int num_keys = kNumKeys) {
    FloatList frequencies(call.args["indices"].size());
    ForEachKey(call, num_keys, [&](const Outcome &outcome) {
      for (int64_t edge : outcome["out_edge_ids"].ids()) frequencies[edge]++;
    });
    for (double &frequency : frequencies) frequency /= num_keys;
    return frequencies;
  }

  static Moments Vertices(const SampleCall &call, int num_keys) {
    Moments vertices;
    ForEachKey(call, num_keys, [&](const Outcome &outcome) {
      const IdList cols = outcome["out_cols"].ids();
      vertices.Add(static_cast<double>(std::set<int64_t>(cols.begin(), cols.end()).size()));
    });
    return vertices;
  }

  // Overlapping rows of consecutive sources, without parallel edges.
  static Graph Overlapping() {
    std::vector<IdList> rows;
    for (int64_t degree : {2, 4, 5, 9, 16, 30, 64}) {
      rows.push_back(Iota(degree));
      for (int64_t &source : rows.back()) source = (source + 3 * degree) % 64;
    }
    return FromRows(rows, 64);
  }

  static SampleCall In(const char *mode) { return FindMode(mode).On(Overlapping(), Iota(7), 4); }
};

TEST_P(SampleStatistics, EachEdgeIsKeptWithItsProbability) {
  for (const char *mode : kPoissonModes) {
    const FloatList frequencies = Frequencies(In(mode));
    for (const auto &[id, row] : reference::Candidates(In(mode))) {
      for (const reference::Candidate &c : row) {
        EXPECT_NEAR(frequencies[c.edge_id], c.probability, FrequencyMargin(c.probability)) << mode;
      }
    }
  }
}

TEST_P(SampleStatistics, AVertexIsKeptWithItsEdgesLargestProbability) {
  for (const char *mode : kPoissonModes) {
    FloatList largest(64);
    for (const auto &[id, row] : reference::Candidates(In(mode))) {
      for (const auto &c : row) largest[c.source] = std::max(largest[c.source], c.probability);
    }
    const Moments vertices = Vertices(In(mode), kNumKeys / 4);
    EXPECT_NEAR(vertices.mean(), std::accumulate(largest.begin(), largest.end(), 0.0),
                vertices.margin())
        << mode;
  }
}

// This is the equation that each row's scale solves, so it also checks the reference's solver.
TEST_P(SampleStatistics, ProbabilitiesGiveTheVarianceOfAUniformSample) {
  for (const char *mode : kPoissonModes) {
    for (const auto &[id, row] : reference::Candidates(In(mode))) {
      double variance = 0, total = 0;
      for (const reference::Candidate &c : row) {
        if (c.weight > 0) variance += c.weight * c.weight * (1 / c.probability - 1);
        total += c.weight;
      }
      const double degree = row.size();
      EXPECT_NEAR(variance / (total * total), 1 / std::min(4.0, degree) - 1 / degree, 1e-12)
          << mode;
    }
  }
}

TEST_P(SampleStatistics, RawImportancesEstimateAWeightedSumWithoutBias) {
  for (const char *mode : kPoissonModes) {
    std::map<int64_t, double> terms;
    double sum = 0;
    for (const auto &[id, row] : reference::Candidates(In(mode))) {
      for (const reference::Candidate &c : row) {
        const double message = c.weight * static_cast<double>(c.source % 7);
        sum += message;
        if (c.weight > 0) terms[c.edge_id] = message / c.probability;
      }
    }
    Moments estimates;
    ForEachKey(In(mode), kNumKeys, [&](const Outcome &outcome) {
      double estimate = 0;
      for (int64_t edge : outcome["out_edge_ids"].ids()) estimate += terms.at(edge);
      estimates.Add(estimate);
    });
    EXPECT_NEAR(estimates.mean(), sum, estimates.margin()) << mode;
  }
}

// A correlation of 0.01 between consecutive ids' variates would show in the variance.
TEST_P(SampleStatistics, ARowKeepsFanoutEdgesOnAverageAndEachIndependently) {
  const Graph graph = FromRows({Iota(64)}, 64);
  for (const char *mode : {"LABOR-0", "blended LABOR-0"}) {
    const SampleCall call = FindMode(mode).On(graph, {0}, 16);
    Moments counts;
    ForEachKey({call.op, call.args.Without("node_ids")}, kNumKeys, [&](const Outcome &outcome) {
      counts.Add(static_cast<double>(outcome["count"].ids()[0]));
    });
    const double variance = 64 * 0.25 * 0.75;
    EXPECT_NEAR(counts.mean(), 16, counts.margin()) << mode;
    EXPECT_NEAR(counts.variance(), variance, 5 * variance * std::sqrt(2.0 / kNumKeys)) << mode;
  }
}

TEST_P(SampleStatistics, EachRefinementTouchesFewerVertices) {
  const Graph graph = FromDegrees("dense", RandomIds(100, 80), 800);
  double previous = INFINITY;
  for (const char *mode : {"neighbors", "LABOR-0", "LABOR-1", "LABOR-*"}) {
    const Moments vertices = Vertices(FindMode(mode).On(graph, Iota(100), 5), 100);
    EXPECT_LT(vertices.mean() + vertices.margin(), previous) << mode;
    previous = vertices.mean();
  }
}

// dgl#1928, where the first could never be drawn.
TEST_P(SampleStatistics, EachOfFourNeighboursIsDrawnAQuarterOfTheTime) {
  for (const char *mode : {"LABOR-0", "fixed", "neighbors"}) {
    const SampleCall call = FindMode(mode).On(FromRows({Iota(4)}, 4), {0}, 1);
    for (double frequency : Frequencies(call, 40000)) EXPECT_NEAR(frequency, 0.25, 0.01) << mode;
  }
}

TEST_P(SampleStatistics, AFixedFanoutIsAUniformSubset) {
  for (const char *mode : {"fixed", "blended fixed", "neighbors"}) {
    std::map<IdList, double> subsets;
    ForEachKey(FindMode(mode).On(FromRows({Iota(6)}, 6), {0}, 3), kNumKeys,
               [&](const Outcome &outcome) { subsets[outcome["out_cols"].ids()]++; });
    EXPECT_EQ(subsets.size(), 20u) << mode;
    for (const auto &[subset, count] : subsets) {
      EXPECT_NEAR(count / kNumKeys, 0.05, FrequencyMargin(0.05)) << mode;
    }
  }
  for (int64_t fanout : {64, 65}) {
    const double p = static_cast<double>(fanout) / 100;
    const SampleCall call = FindMode("neighbors").On(FromRows({Iota(100)}, 100), {0}, fanout);
    for (double frequency : Frequencies(call)) EXPECT_NEAR(frequency, p, FrequencyMargin(p));
  }
}

TEST_P(SampleStatistics, WeightedNeighborsAreDrawnOneAfterAnother) {
  const FloatList shares = {0.05, 0.15, 0, 0.3, 0.5};
  const Graph graph = FromRows({Iota(5)}, 5);
  const FloatList frequencies =
      Frequencies(FindMode("neighbors").On(graph, {0}, 2, Floats(shares)));
  for (size_t edge = 0; edge < shares.size(); edge++) {
    double p = shares[edge];
    for (size_t first = 0; first < shares.size(); first++) {
      if (first != edge) p += shares[first] * shares[edge] / (1 - shares[first]);
    }
    EXPECT_NEAR(frequencies[edge], p, FrequencyMargin(p)) << edge;
  }
}

TEST_P(SampleStatistics, NeighborsOfEqualRowsAgreeOnlyByChance) {
  const Graph graph = FromRows({Iota(4), Iota(4)}, 4);
  const SampleCall picks = FindMode("neighbors").On(graph, {0, 1}, 1);
  for (const SampleCall &call : {picks, picks.With("w", Floats(FloatList(8, 1)))}) {
    EXPECT_NEAR(Vertices(call, kNumKeys).mean(), 1.75, FrequencyMargin(0.75));
  }
}

HK_TEST_ON(SampleStatistics, kDLCPU);

}  // namespace
}  // namespace hktest
