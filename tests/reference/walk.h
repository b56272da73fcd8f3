// Walks and PinSAGE's selection as docs/walks.md defines them, one step and one visit at a time.
// Input is trusted.
#ifndef HOPKIT_TESTS_REFERENCE_WALK_H
#define HOPKIT_TESTS_REFERENCE_WALK_H

#include "tests/support/args.h"

namespace hktest::reference {

// The results of walk.random, pinsage.select and pinsage.neighbors. A key must be an integer.
Args WalkRandom(const Args &args);
Args PinsageSelect(const Args &args);
Args PinsageNeighbors(const Args &args);

// The calls of walk.random and pinsage.select that one of pinsage.neighbors stands for.
Args WalksOfNeighbors(const Args &args);
Args SelectionOfNeighbors(const Args &args, const Array &traces);

}  // namespace hktest::reference

#endif  // HOPKIT_TESTS_REFERENCE_WALK_H
