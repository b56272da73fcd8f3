// Seeded arguments for the attention ops.
#ifndef HOPKIT_TESTS_SUPPORT_ATTENTION_CASE_H
#define HOPKIT_TESTS_SUPPORT_ATTENTION_CASE_H

#include <optional>

#include "tests/support/call.h"
#include "tests/support/graphs.h"

namespace hktest {

struct AttentionCase {
  int64_t num_heads = 2, width = 4;
  std::optional<int64_t> key_width;  // given one, the op is attention.dot, and else attention.gat
  DLDataType type = kFloat32;
  double dropout = 0;
  bool mapped = false;  // with edge ids
  DLDataType offset_type = kInt32, id_type = kInt32;
};

// "attention.gat" or "attention.dot", whichever these are the arguments of.
std::string AttentionOp(const Args &args);

// GAT's ask for the tangent.
Args AttentionArgs(const Graph &graph, const AttentionCase &spec);

// The arguments of the backward op for a forward call that gave `results`, with a seeded gradient.
// They have no plan.
Args AttentionBackwardArgs(const Args &forward, const Args &results);

Array UniformReals(Random &random, double limit, DLDataType type, const Shape &shape);

}  // namespace hktest

#endif  // HOPKIT_TESTS_SUPPORT_ATTENTION_CASE_H
