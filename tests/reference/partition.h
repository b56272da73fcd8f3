// The partition maps by their definitions. Each takes an op's valid arguments and gives its
// results.
#ifndef HOPKIT_TESTS_REFERENCE_PARTITION_H
#define HOPKIT_TESTS_REFERENCE_PARTITION_H

#include "tests/support/args.h"

namespace hktest::reference {

Args Permutation(const Args &args);
Args ToLocal(const Args &args);
Args ToGlobal(const Args &args);

}  // namespace hktest::reference

#endif  // HOPKIT_TESTS_REFERENCE_PARTITION_H
