#include "tests/memory/heap.h"

#include <gtest/gtest.h>
#include <malloc.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>

namespace {

thread_local const hktest::StarvedOp *running = nullptr;
thread_local int64_t num_requests = 0;

}  // namespace

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

namespace {

bool Grants() {
  if (!running) return true;
  const bool grants = num_requests++ < running->num_granted;
  ++(grants ? running->num_kept : running->num_refused);
  if (!grants) errno = ENOMEM;
  return grants;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-*): glibc's own names
extern "C" {

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *memory);

void *malloc(size_t size) noexcept { return Grants() ? __libc_malloc(size) : nullptr; }

void *calloc(size_t count, size_t size) noexcept {
  return Grants() ? __libc_calloc(count, size) : nullptr;
}

int posix_memalign(void **memory, size_t alignment, size_t size) noexcept {
  *memory = Grants() ? __libc_memalign(alignment, size) : nullptr;
  return *memory ? 0 : ENOMEM;
}

void free(void *memory) noexcept {
  if (running && memory) running->num_kept--;
  __libc_free(memory);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-*)

#endif

namespace hktest {

StarvedOp::StarvedOp(const hk_op &op) : hk_op(op), op_(op) { call = Starve; }

hk_status StarvedOp::Starve(const hk_op *self, const hk_call *call) {
  const auto &starved = *static_cast<const StarvedOp *>(self);
  num_requests = starved.num_refused = starved.num_kept = 0;
  running = &starved;
  const hk_status status = starved.op_.call(&starved.op_, call);
  running = nullptr;
  return status;
}

int64_t HeapBytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

int64_t ResidentBytes() {
  int64_t num_pages = 0, num_resident_pages = 0;
  EXPECT_TRUE(std::ifstream("/proc/self/statm") >> num_pages >> num_resident_pages);
  return num_resident_pages * sysconf(_SC_PAGESIZE);
}

}  // namespace hktest
