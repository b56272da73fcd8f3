// Turns a sample call into another. Nothing here knows an op: it goes by the schema, by what the
// sample's tensors hold, and by the names `indptr`, `indices` and `plan`, with any prefix.
#ifndef HOPKIT_TESTS_FUZZ_ARGUMENTS_H
#define HOPKIT_TESTS_FUZZ_ARGUMENTS_H

#include "tests/abi/samples.h"
#include "tests/fuzz/choices.h"

namespace hktest {

// The sample at other sizes. Sizes that were equal stay so, and ids keep within their bounds.
Args Resized(const Sample &sample, Choices &choose);

// One change that an op is likely to accept: of contents, a type, a layout or an option.
void Vary(const hk_op &op, Args &args, Choices &choose);

// Makes each plan, and at times an absent one, for the graph as it now is.
void Replan(const hk_op &op, Args &args, Choices &choose);

// One change that is likely to break a rule.
void Spoil(const hk_op &op, Args &args, Choices &choose);

// A number at the limit of some type.
int64_t ExtremeInteger(Choices &choose);

}  // namespace hktest

#endif  // HOPKIT_TESTS_FUZZ_ARGUMENTS_H
