// The C library's heap, which this program replaces so that a test can make it fail. Under a
// sanitizer, which has a heap of its own, nothing fails and nothing is counted.
#ifndef HOPKIT_TESTS_MEMORY_HEAP_H
#define HOPKIT_TESTS_MEMORY_HEAP_H

#include <cstdint>

#include "hopkit/hopkit.h"

namespace hktest {

// That op, in whose calls the calling thread's allocations fail after the first `num_granted`.
class StarvedOp : public hk_op {
 public:
  explicit StarvedOp(const hk_op &op);

  int64_t num_granted = 0;
  // Of the last call: requests that failed, and blocks that it took and did not free.
  mutable int64_t num_refused = 0, num_kept = 0;

 private:
  static hk_status Starve(const hk_op *self, const hk_call *call);

  const hk_op &op_;
};

int64_t HeapBytes();
int64_t ResidentBytes();

}  // namespace hktest

#endif  // HOPKIT_TESTS_MEMORY_HEAP_H
