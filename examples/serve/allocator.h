// The host's allocator, in the form of hk_host.alloc. It keeps freed blocks for later requests.
#ifndef HOPKIT_EXAMPLES_SERVE_ALLOCATOR_H
#define HOPKIT_EXAMPLES_SERVE_ALLOCATOR_H

#include <hopkit/hopkit.h>

#include <memory>
#include <mutex>
#include <vector>

namespace serve {

// For the CPU. It must outlive its tensors.
class Allocator {
 public:
  struct Counts {
    int64_t lent = 0, reused = 0, returned = 0;
  };

  // No exception may pass through the plugin, so running out of memory gives NULL.
  DLManagedTensorVersioned *Allocate(const DLTensor &like) noexcept try {
    uint64_t bytes = like.dtype.bits / 8;
    for (int axis = 0; axis < like.ndim; axis++) bytes *= like.shape[axis];
    int size_class = kLeastClass;
    while (size_class < kNumClasses && uint64_t{1} << size_class < bytes) size_class++;
    if (size_class == kNumClasses) return nullptr;

    const std::lock_guard lock(mutex_);
    const bool reused = free_[size_class] != nullptr;
    Block *block = reused ? free_[size_class] : NewBlock(size_class);
    block->shape.assign(like.shape, like.shape + like.ndim);  // `like` dies when we return
    const DLTensor tensor = {block->memory.get(), like.device, like.ndim, like.dtype,
                             block->shape.data()};
    block->managed = {{1, 0}, block, Delete, 0, tensor};
    free_[size_class] = block->next_free;
    counts_.lent++;
    counts_.reused += reused;
    return &block->managed;
  } catch (const std::bad_alloc &) {
    return nullptr;
  }

  Counts counts() {
    const std::lock_guard lock(mutex_);
    return counts_;
  }

 private:
  // A block of class c has 2^c bytes.
  static constexpr int kLeastClass = 6, kNumClasses = 48;

  struct Block {
    Allocator *owner;
    int size_class;
    std::unique_ptr<char[]> memory;
    std::vector<int64_t> shape;
    DLManagedTensorVersioned managed;
    Block *next_free;
  };

  Block *NewBlock(int size_class) {
    auto block = std::make_unique<Block>();
    block->owner = this;
    block->size_class = size_class;
    block->memory.reset(new char[uint64_t{1} << size_class]);
    return blocks_.emplace_back(std::move(block)).get();
  }

  // It runs on whichever thread drops the tensor.
  static void Delete(DLManagedTensorVersioned *managed) {
    auto *block = static_cast<Block *>(managed->manager_ctx);
    Allocator &self = *block->owner;
    const std::lock_guard lock(self.mutex_);
    block->next_free = self.free_[block->size_class];
    self.free_[block->size_class] = block;
    self.counts_.returned++;
  }

  std::mutex mutex_;
  std::vector<std::unique_ptr<Block>> blocks_;
  Block *free_[kNumClasses] = {};
  Counts counts_;
};

}  // namespace serve

#endif
