// coarsen.match, one edge at a time. Each takes the op's arguments and gives its results.
#ifndef HOPKIT_TESTS_REFERENCE_MATCH_H
#define HOPKIT_TESTS_REFERENCE_MATCH_H

#include "tests/support/args.h"

namespace hktest::reference {

// Sorts the edges and takes them in turn. The graph and its weights must be symmetric.
Args GreedyMatching(const Args &args);
// The rounds of picks, for any graph without weights.
Args MaximalMatching(const Args &args);

// Empty if `labels`, not relabelled, are a maximal matching when directions are ignored. Otherwise
// what is wrong.
std::string FlawInMatching(const Args &args, const IdList &labels);

}  // namespace hktest::reference

#endif  // HOPKIT_TESTS_REFERENCE_MATCH_H
