// What the arrays of a call hold, and new contents of the same kind.
#ifndef HOPKIT_TESTS_FUZZ_CONTENTS_H
#define HOPKIT_TESTS_FUZZ_CONTENTS_H

#include "tests/fuzz/choices.h"
#include "tests/support/array.h"

namespace hktest {

// Whether the ids rise from 0, as those of a CSR's rows do.
bool AreOffsets(const IdList &ids);
bool IsPermutation(const IdList &ids);
// One more than the largest.
int64_t Bound(const IdList &ids);

Array IdsIn(const Shape &shape, const IdList &ids, DLDataType dtype);
// The elements, cut short or repeated to fill `shape`.
Array Tiled(const Array &array, const Shape &shape);

IdList NewOffsets(int64_t num_rows, int64_t num_slots, Choices &choose);
IdList NewIds(int64_t count, int64_t bound, Choices &choose);
FloatList NewFloats(int64_t count, Choices &choose);
// Zero, infinite, not a number, or at the limit of some type.
double ExtremeFloat(Choices &choose);

}  // namespace hktest

#endif  // HOPKIT_TESTS_FUZZ_CONTENTS_H
