#include <cub/device/device_radix_sort.cuh>

#include "kernels/runtime/cuda.h"
#include "kernels/runtime/sort.cuh"

namespace hk {

template <typename Word>
hk_status sort_pairs(hk_context *context, int64_t count, uint64_t largest_key, Pairs<Word> *pairs,
                     Pairs<Word> spare) {
  if (count < 2 || largest_key == 0) return HK_OK;
  // CUB's kernels are admitted together, under this function's name.
  HK_TRY(hk_cuda_admit(context, reinterpret_cast<const void *>(sort_pairs<Word>)));
  cub::DoubleBuffer<Word> keys(pairs->keys, spare.keys), values(pairs->values, spare.values);
  char *scratch = nullptr;
  size_t scratch_bytes = 0;
  const auto sort = [&] {
    return hk_cuda_status(
        context, cub::DeviceRadixSort::SortPairs(scratch, scratch_bytes, keys, values,
                                                 static_cast<Word>(count), 0,
                                                 64 - __builtin_clzll(largest_key),
                                                 static_cast<cudaStream_t>(context->stream)));
  };
  HK_TRY(sort());  // with no scratch, it only says how much it needs
  HK_TRY(hk_scratch(context, hk_max(scratch_bytes, 1), &scratch));
  HK_TRY(sort());
  *pairs = {keys.Current(), values.Current()};
  return HK_OK;
}

template hk_status sort_pairs(hk_context *, int64_t, uint64_t, Pairs<uint32_t> *, Pairs<uint32_t>);
template hk_status sort_pairs(hk_context *, int64_t, uint64_t, Pairs<uint64_t> *, Pairs<uint64_t>);

}  // namespace hk
