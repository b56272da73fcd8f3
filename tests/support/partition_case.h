// Partitions, and lists of ids for them.
#ifndef HOPKIT_TESTS_SUPPORT_PARTITION_CASE_H
#define HOPKIT_TESTS_SUPPORT_PARTITION_CASE_H

#include "tests/support/args.h"

namespace hktest {

constexpr char kPermutation[] = "partition.permutation", kToLocal[] = "partition.to_local",
               kToGlobal[] = "partition.to_global";

// Either side of each count at which a kernel changes its method.
constexpr int64_t kPartCounts[] = {1,   2,    3,    8,    9,    16,   17,    256,
                                   257, 1000, 1024, 1025, 4096, 4097, 65536, 70001};

enum class Spread {
  kUniform,
  kSorted,
  kCrowded,  // nine in ten are the last id
};

IdList SpreadIds(int64_t count, int64_t num_ids, Spread spread = Spread::kUniform);

// The arguments that divide [0, num_ids) in three ways: by remainder, by even ranges, and by ranges
// that crowd towards 0, many of them empty.
std::vector<Args> Partitions(int64_t num_parts, int64_t num_ids, DLDataType range_type = kInt64);

}  // namespace hktest

#endif  // HOPKIT_TESTS_SUPPORT_PARTITION_CASE_H
