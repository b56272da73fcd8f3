// Edge softmax and the backward pass of max, by their definitions, in long double.
#ifndef HOPKIT_TESTS_REFERENCE_SOFTMAX_H
#define HOPKIT_TESTS_REFERENCE_SOFTMAX_H

#include "tests/support/args.h"

namespace hktest::reference {

// Each element before rounding, and the size that its rounding errors are relative to.
struct Unrounded {
  FloatList values, scales;
};

// These take the arguments of softmax.edges, softmax.edges.backward and spmm.csr.backward.
Unrounded Softmax(const Args &args);
Unrounded SoftmaxBackward(const Args &args);
Unrounded MaxBackward(const Args &args);

// Empty if each element is within `ulps` of its scale in the type of the arithmetic, and then
// rounded to its own; otherwise the first that is not. NaNs and infinities must match.
std::string Mismatch(const Array &actual, const Unrounded &expected, double ulps);

}  // namespace hktest::reference

#endif  // HOPKIT_TESTS_REFERENCE_SOFTMAX_H
