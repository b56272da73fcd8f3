#include "tests/support/host.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "tests/support/tensor.h"

namespace hktest {

struct Host::Allocation {
  Host *host;
  Shape shape, strides;
  Buffer buffer;
  size_t scratch_bytes;
  DLManagedTensorVersioned tensor;
};

Host::Host() {
  raw_.size = sizeof raw_;
  raw_.self = this;
  raw_.alloc = Alloc;
}

Host::~Host() { EXPECT_EQ(num_live_, 0) << "allocations from the host were never freed"; }

void Host::LendThreads(Schedule schedule) {
  schedule_ = schedule;
  raw_.parallel_for = ParallelFor;
}

void Host::Reserve(size_t bytes) {
  reserve_ = Allocate(kDLCUDA, bytes);
  reserve_left_ = bytes;
}

Buffer Host::Take(Device memory, size_t bytes) {
  if (!reserve_ || bytes == 0) return Allocate(memory, bytes);
  if (bytes > reserve_left_) throw std::bad_alloc();
  reserve_left_ = (reserve_left_ - bytes) / 256 * 256;
  return {reserve_, reserve_.get() + reserve_left_};
}

DLManagedTensorVersioned *Host::Alloc(void *self, const DLTensor *like, int32_t result_or_scratch,
                                      void *stream) {
  Host &host = *static_cast<Host *>(self);
  EXPECT_EQ(std::this_thread::get_id(), host.thread_) << "alloc was called from another thread";
  host.requests_.push_back({result_or_scratch, like->device, stream});
  if (host.requests_.size() - 1 == host.failing_request_) return nullptr;

  const Shape shape(like->shape, like->shape + like->ndim);
  const size_t item_bytes = like->dtype.bits / 8, bytes = Product(shape) * item_bytes;
  const size_t shift = host.misaligned_ ? item_bytes : 0;
  Buffer buffer;
  try {
    buffer = host.Take(like->device.device_type, shift + bytes);
    Fill(like->device.device_type, buffer.get(), kPoison, shift + bytes, stream);
  } catch (const std::exception &error) {  // it must not unwind through the plugin
    ADD_FAILURE() << "allocating " << bytes << " bytes: " << error.what();
    return nullptr;
  }
  const size_t scratch_bytes = result_or_scratch == HK_SCRATCH ? bytes : 0;
  auto *made = new Allocation{&host, shape, CompactStrides(shape), buffer, scratch_bytes, {}};
  made->tensor = {{DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION}, made, Delete, 0, *like};
  made->tensor.dl_tensor.data = buffer.get();
  made->tensor.dl_tensor.byte_offset = shift;
  made->tensor.dl_tensor.shape = made->shape.data();
  made->tensor.dl_tensor.strides = made->strides.data();
  host.num_live_++;
  host.live_scratch_bytes_ += scratch_bytes;
  host.peak_scratch_bytes_ = std::max(host.peak_scratch_bytes_, host.live_scratch_bytes_);
  if (host.spoil_) host.spoil_(made->tensor);
  return &made->tensor;
}

void Host::Delete(DLManagedTensorVersioned *tensor) {
  const std::unique_ptr<Allocation> allocation(static_cast<Allocation *>(tensor->manager_ctx));
  Host &host = *allocation->host;
  host.num_live_--;
  host.live_scratch_bytes_ -= allocation->scratch_bytes;
  if (tensor->dl_tensor.device.device_type != kDLCPU) host.retired_.push_back(allocation->buffer);
}

void Host::ParallelFor(void *self, int64_t num_tasks, hk_task_fn *fn, void *data) {
  Host &host = *static_cast<Host *>(self);
  EXPECT_EQ(std::this_thread::get_id(), host.thread_) << "parallel_for came from another thread";
  host.num_tasks_run_ += num_tasks;
  if (host.schedule_ != kOnThreads) {
    for (int64_t i = 0; i < num_tasks; i++) {
      fn(data, host.schedule_ == kInOrder ? i : num_tasks - 1 - i);
    }
    return;
  }
  constexpr int kNumThreads = 3;
  std::vector<std::thread> threads;
  threads.reserve(kNumThreads);
  for (int first = 0; first < kNumThreads; first++) {
    threads.emplace_back([=] {
      for (int64_t task = first; task < num_tasks; task += kNumThreads) fn(data, task);
    });
  }
  for (std::thread &thread : threads) thread.join();
}

}  // namespace hktest
