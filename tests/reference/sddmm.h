// g-SDDMM in double precision, one edge and one feature at a time.
#ifndef HOPKIT_TESTS_REFERENCE_SDDMM_H
#define HOPKIT_TESTS_REFERENCE_SDDMM_H

#include "tests/support/args.h"

namespace hktest::reference {

struct SddmmAnswer {
  DLDataType dtype;
  Shape shape;
  FloatList out;  // rounded to the type of the arithmetic, but not yet to `dtype`
  // How far from `out` a dot product may be before its final rounding, in whatever order it adds.
  FloatList slack;
};

// Takes the arguments of a valid call to sddmm.csr that names its op and its operands' targets.
SddmmAnswer Sddmm(const Args &args);

}  // namespace hktest::reference

#endif  // HOPKIT_TESTS_REFERENCE_SDDMM_H
