// The target for the demo's file readers. It writes a graph in one of the accepted forms, which
// must be read back exactly. It then damages the file, which must give a sound graph or a reason.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "tests/fuzz/target.h"

extern "C" {
#include "examples/pagerank/reader.h"
}

namespace hktest {
namespace {

using Edges = std::vector<std::pair<uint64_t, uint64_t>>;

struct File {
  std::string text;
  Edges edges;
};

// clang-format off
constexpr const char *kWords[] = {
    "\n", "\r", "\r\n", " ", "\t", ",", ";", "|", "\"", "\"\"", "#", " # ", "%", "#N/A", "-", "+", ".",
    "e", "E+", "0", "1", "7.0", "1.000", "2.5e+01", "1e19", "2147483647", "18446744073709551616", "nan",
    "source", "target", "from_id", "ToNodeId", "# dst src\n", "total", "weight", "index", "Unnamed: 0", ",0,1\n",
    "%%MatrixMarket matrix coordinate ", "array", "complex", "hermitian", "sep=;\n", "\xef\xbb\xbf",
    "\xff\xfe", "\xfe\xff", "\xc2\xa0", "\x1f\x8b", "PK\x03\x04"};
// clang-format on

File EdgeList(Choices &choose) {
  const std::string separator = choose.Among({" ", "\t", ",", ";", "|", ", ", "   "});
  const std::string quote = choose.Among({"", "\""}), decimals = choose.Among({"", "", ".0"});
  const bool has_header = choose.OneIn(2), has_weights = choose.OneIn(2);
  const bool is_reversed = has_header && choose.OneIn(2);
  const auto line = [&](const std::string &source, const std::string &target, const char *weight) {
    return quote + (is_reversed ? target : source) + quote + separator + quote +
           (is_reversed ? source : target) + quote + (has_weights ? separator + weight : "") + "\n";
  };
  File file{choose.Among({"", "# a comment\n", "\n\n", "Links\n", "Links of the year\n\n"}), {}};
  if (has_header) file.text += choose.Among({"", "", "# "}) + line("source", "target", "weight");
  // Enough distinct ids, at times, to make the table of ids grow.
  const uint64_t step = choose.OneIn(4) ? choose.Bytes(8) : 1;
  const int64_t num_edges = choose.OneIn(64) ? 600 : 1 + choose.Below(6);
  for (int64_t i = 0; i < num_edges; i++) {
    const uint64_t source = step * (i < 6 ? choose.Below(12) : i), target = step * (source + i);
    file.edges.emplace_back(source, target);
    file.text += line(std::to_string(source) + decimals, std::to_string(target) + decimals, "0.5");
    if (i < 6) file.text += choose.Among({"", "", "", "\n", "% a comment\n"});
  }
  return file;
}

File MatrixMarket(Choices &choose) {
  const int64_t num_values = choose.Below(3), order = 1 + choose.Below(20);
  const int64_t num_entries = choose.Below(6);
  const char *const fields[] = {"pattern", "real", "complex"};
  const char *const values[] = {"\n", " -1.5e3\n", " 0 inf\n"};
  const std::string symmetry = choose.Among({"general", "symmetric", "skew-symmetric"});
  File file{"%%MatrixMarket matrix coordinate ", {}};
  file.text += fields[num_values] + (" " + symmetry) + "\n% a comment\n" + std::to_string(order) +
               " " + std::to_string(order) + " " + std::to_string(num_entries) + "\n";
  for (int64_t i = 0; i < num_entries; i++) {
    const uint64_t row = 1 + choose.Below(order), column = 1 + choose.Below(order);
    file.text += std::to_string(row) + " " + std::to_string(column) + values[num_values];
    file.edges.emplace_back(row, column);
    if (symmetry != "general" && row != column) file.edges.emplace_back(column, row);
  }
  return file;
}

// The ASCII text with any line ending, in any encoding that is read.
std::string Saved(const std::string &text, Choices &choose) {
  enum { kUtf8, kMarkedUtf8, kLittleUtf16, kBigUtf16 };
  const char *const marks[] = {"", "\xef\xbb\xbf", "\xff\xfe", "\xfe\xff"};
  const std::string line_end = choose.Among({"\n", "\r\n", "\r"});
  const int encoding = choose.OneIn(4) ? choose.Below(4) : int64_t{kUtf8};
  std::string bytes = marks[encoding];
  for (const char original : text) {
    for (const char c : original == '\n' ? line_end : std::string(1, original)) {
      if (encoding == kBigUtf16) bytes += '\0';
      bytes += c;
      if (encoding == kLittleUtf16) bytes += '\0';
    }
  }
  return bytes;
}

void Damage(std::string &bytes, Choices &choose) {
  constexpr size_t kMaxPieceBytes = 40;
  const size_t at = choose.Below(bytes.size() + 1);
  switch (choose.Below(6)) {
    case 0: bytes.insert(at, 1, static_cast<char>(choose.Bytes(1))); break;
    case 1: bytes.erase(at, choose.OneIn(8) ? std::string::npos : choose.Below(8)); break;
    case 2: {
      const std::string piece = bytes.substr(at, choose.Below(kMaxPieceBytes));
      for (int64_t n = choose.Below(80); n > 0; n--) bytes.insert(at, piece);
      break;
    }
    default: bytes.insert(at, choose.Among(kWords));
  }
}

// Returns what the reader told the user.
std::string ReadGraph(const std::string &bytes, graph *out, bool *ok) {
  const int file = memfd_create("graph", 0);
  EXPECT_EQ(write(file, bytes.data(), bytes.size()), static_cast<ssize_t>(bytes.size()));
  char said[4096] = "";
  FILE *const terminal = std::exchange(stderr, fmemopen(said, sizeof said - 1, "w"));
  *ok = read_graph(("/proc/self/fd/" + std::to_string(file)).c_str(), out);
  std::fclose(std::exchange(stderr, terminal));
  close(file);
  return said;
}

// The edges by the names that the file gives their ends, unless it is refused.
std::optional<Edges> Read(const std::string &bytes) {
  graph read = {};
  bool ok = false;
  const std::string said = ReadGraph(bytes, &read, &ok);
  const auto is_text = [](char c) { return c == '\n' || c == '\t' || (c >= ' ' && c <= '~'); };
  EXPECT_TRUE(ok || !said.empty()) << "refused without a reason";
  EXPECT_TRUE(std::all_of(said.begin(), said.end(), is_text)) << said;
  const auto name = [&](int64_t node) {
    EXPECT_TRUE(node >= 0 && node < read.num_nodes) << node << " of " << read.num_nodes;
    return graph_node_id(&read, node);
  };
  Edges edges;
  std::set<uint64_t> names;
  for (int64_t i = 0; ok && i < read.num_edges; i++) {
    edges.emplace_back(name(read.sources[i]), name(read.targets[i]));
    names.insert({edges.back().first, edges.back().second});
  }
  EXPECT_TRUE(!ok || read.num_nodes > 0);
  EXPECT_TRUE(!ok || !read.ids || read.num_nodes == static_cast<int64_t>(names.size()));
  graph_free(&read);
  return ok ? std::optional(edges) : std::nullopt;
}

}  // namespace

const int kNumSeededTrials = 5000;

Trial Fuzz(Choices choose) {
  constexpr int kMaxDamages = 64;
  const bool is_matrix = choose.OneIn(3);
  const File file = is_matrix ? MatrixMarket(choose) : EdgeList(choose);
  std::string bytes = Saved(file.text, choose);
  EXPECT_EQ(Read(bytes), file.edges) << testing::PrintToString(bytes);

  const int64_t num_damages = choose.OneIn(8) ? choose.Below(kMaxDamages) : 1;
  for (int64_t i = 0; i < num_damages; i++) Damage(bytes, choose);
  return {is_matrix ? "matrix_market" : "edge_list", Read(bytes).has_value()};
}

}  // namespace hktest
