// Attention and its gradients by their definitions, edge by edge, in long double.
#ifndef HOPKIT_TESTS_REFERENCE_ATTENTION_H
#define HOPKIT_TESTS_REFERENCE_ATTENTION_H

#include <map>

#include "tests/reference/softmax.h"

namespace hktest::reference {

// From the arguments of attention.gat or attention.dot and the gradient of `out`: every result of
// that op and of its backward op, by name.
std::map<std::string, Unrounded> Attention(const Args &args, const Array &grad);

}  // namespace hktest::reference

#endif  // HOPKIT_TESTS_REFERENCE_ATTENTION_H
