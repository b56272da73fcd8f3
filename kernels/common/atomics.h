// Atomic accesses to ids, on either device. They order nothing else.
#ifndef HOPKIT_KERNELS_COMMON_ATOMICS_H
#define HOPKIT_KERNELS_COMMON_ATOMICS_H

#include "kernels/common/arrays.h"

HK_SHARED int64_t hk_atomic_load_id(const hk_ids *ids, int64_t i) {
#ifdef __CUDA_ARCH__
  return ids->wide ? __ldcg((const int64_t *)ids->data + i) : __ldcg((const int *)ids->data + i);
#else
  return ids->wide ? __atomic_load_n((int64_t *)ids->data + i, __ATOMIC_RELAXED)
                   : __atomic_load_n((int32_t *)ids->data + i, __ATOMIC_RELAXED);
#endif
}

// Stores `id` if the entry is `expected`. Returns what the entry was.
HK_SHARED int64_t hk_atomic_swap_id_if(const hk_ids *ids, int64_t i, int64_t expected, int64_t id) {
#ifdef __CUDA_ARCH__
  if (ids->wide) return atomicCAS((unsigned long long *)ids->data + i, expected, id);
  return atomicCAS((int *)ids->data + i, (int)expected, (int)id);
#else
  if (ids->wide) return __sync_val_compare_and_swap((int64_t *)ids->data + i, expected, id);
  return __sync_val_compare_and_swap((int32_t *)ids->data + i, (int32_t)expected, (int32_t)id);
#endif
}

// Stores `id` if that is less than the entry.
HK_SHARED void hk_atomic_lower_id(const hk_ids *ids, int64_t i, int64_t id) {
#ifdef __CUDA_ARCH__
  if (ids->wide) {
    atomicMin((long long *)ids->data + i, id);
  } else {
    atomicMin((int *)ids->data + i, (int)id);
  }
#else
  for (int64_t seen = hk_atomic_load_id(ids, i); id < seen;) {
    const int64_t expected = seen;
    seen = hk_atomic_swap_id_if(ids, i, expected, id);
    if (seen == expected) break;
  }
#endif
}

#endif
