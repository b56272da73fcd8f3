// A host that lends the plugin an allocator and threads, and keeps count of how they are used.
#ifndef HOPKIT_TESTS_SUPPORT_HOST_H
#define HOPKIT_TESTS_SUPPORT_HOST_H

#include <functional>
#include <thread>
#include <utility>
#include <vector>

#include "hopkit/hopkit.h"
#include "tests/support/device.h"

namespace hktest {

// It must outlive the results that it allocates. Its memory is handed out full of kPoison, and
// device memory is not reused while it lives, which keeps it in any stream's order.
class Host {
 public:
  enum Schedule { kInOrder, kInReverse, kOnThreads };

  struct Request {
    int32_t result_or_scratch;
    DLDevice device;
    void *stream;
  };

  // Starts with an allocator and no parallel_for.
  Host();
  Host(const Host &) = delete;
  Host &operator=(const Host &) = delete;
  // Fails the running test if an allocation was never freed.
  ~Host();

  hk_host *raw() { return &raw_; }
  void LendThreads(Schedule schedule);
  // The request with this index into requests() gets NULL.
  void FailRequest(size_t index) { failing_request_ = index; }
  // Allocations are then aligned to their element type and no further.
  void Misalign() { misaligned_ = true; }
  // Allocations are then cut from one block of device memory, which is taken now.
  void Reserve(size_t bytes);
  // `spoil` edits each tensor before the plugin gets it.
  void Spoil(std::function<void(DLManagedTensorVersioned &)> spoil) { spoil_ = std::move(spoil); }

  const std::vector<Request> &requests() const { return requests_; }
  int num_live() const { return num_live_; }
  size_t live_scratch_bytes() const { return live_scratch_bytes_; }
  size_t peak_scratch_bytes() const { return peak_scratch_bytes_; }
  int64_t num_tasks_run() const { return num_tasks_run_; }

 private:
  struct Allocation;
  Buffer Take(Device memory, size_t bytes);
  static DLManagedTensorVersioned *Alloc(void *self, const DLTensor *like,
                                         int32_t result_or_scratch, void *stream);
  static void Delete(DLManagedTensorVersioned *tensor);
  static void ParallelFor(void *self, int64_t num_tasks, hk_task_fn *fn, void *data);

  hk_host raw_{};
  const std::thread::id thread_ = std::this_thread::get_id();
  Schedule schedule_ = kInOrder;
  size_t failing_request_ = SIZE_MAX;
  bool misaligned_ = false;
  std::function<void(DLManagedTensorVersioned &)> spoil_;
  std::vector<Request> requests_;
  std::vector<Buffer> retired_;
  Buffer reserve_;
  size_t reserve_left_ = 0;
  int num_live_ = 0;
  size_t live_scratch_bytes_ = 0, peak_scratch_bytes_ = 0;
  int64_t num_tasks_run_ = 0;
};

}  // namespace hktest

#endif  // HOPKIT_TESTS_SUPPORT_HOST_H
