// coarsen.contract with a map of every pair of clusters. Input is trusted.
#ifndef HOPKIT_TESTS_REFERENCE_CONTRACT_H
#define HOPKIT_TESTS_REFERENCE_CONTRACT_H

#include "tests/support/args.h"

namespace hktest::reference {

// Sums are taken in long double, so they are the op's wherever that is exact.
Args Contract(const Args &args);

}  // namespace hktest::reference

#endif  // HOPKIT_TESTS_REFERENCE_CONTRACT_H
