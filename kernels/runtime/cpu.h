// The CPU's side of the runtime: instruction sets, threads and memory.
#ifndef HOPKIT_KERNELS_RUNTIME_CPU_H
#define HOPKIT_KERNELS_RUNTIME_CPU_H

#include "kernels/common/arrays.h"
#include "kernels/runtime/context.h"

typedef enum hk_isa { HK_ISA_PORTABLE, HK_ISA_AVX2, HK_ISA_AVX512, HK_NUM_ISAS } hk_isa;

// The best instruction set of this processor, capped by $HOPKIT_ISA.
hk_isa hk_cpu_isa(void);
const char *hk_isa_name(hk_isa isa);

// The build of an isa_library's symbol that suits this processor.
#ifdef __x86_64__
#define HK_BEST_ISA(name)                         \
  (hk_cpu_isa() == HK_ISA_AVX512 ? &name##_avx512 \
   : hk_cpu_isa() == HK_ISA_AVX2 ? &name##_avx2   \
                                 : &name##_portable)
#else
#define HK_BEST_ISA(name) (&name##_portable)
#endif

enum { HK_MAX_THREADS = 512 };

// $HOPKIT_NUM_THREADS, else what the CPU affinity and the cgroup's quota allow. 1 after a fork.
int hk_default_num_threads(void);

// The most threads that this call may use.
int hk_num_threads(const hk_context *context);

// Runs fn(data, task) once for each task in [0, num_tasks), on the host's threads if it lends any
// and else on ours. Tasks run in any order, with IEEE rounding and subnormals whatever
// the thread's mode, and must neither wait for each other nor ask for scratch.
void hk_parallel_for(const hk_context *context, int64_t num_tasks, hk_task_fn *fn, void *data);

// The same over [0, count) in ranges of `grain`.
typedef void hk_range_fn(void *data, hk_range range);
void hk_parallel_ranges(const hk_context *context, int64_t count, int64_t grain, hk_range_fn *fn,
                        void *data);

// Turns counts[1..count] into the offsets that end them, from counts[0] = `first`. Returns the
// last.
static inline int64_t hk_accumulate(int64_t *counts, int64_t count, int64_t first) {
  int64_t sum = counts[0] = first;
  for (int64_t i = 1; i <= count; i++) counts[i] = sum += counts[i];
  return sum;
}

// Whether those ids are all within their bound. At -O3 this vectorises.
static inline bool hk_all_in_range(const hk_ids *ids, hk_range slots) {
  uint64_t outside = 0;
  const uint64_t last = (uint64_t)ids->bound - 1;
  if (ids->wide) {
    const uint64_t *words = ids->data;
    for (int64_t i = slots.begin; i < slots.end; i++) outside |= words[i] | (last - words[i]);
  } else {
    const uint32_t *words = ids->data;
    const uint32_t narrow_last = (uint32_t)hk_min(ids->bound - 1, INT32_MAX);
    uint32_t signs = 0;
    for (int64_t i = slots.begin; i < slots.end; i++) signs |= words[i] | (narrow_last - words[i]);
    outside = (uint64_t)signs << 32;
  }
  return outside >> 63 == 0;
}

// GCC drops a call to a function that only prefetches, unless it is inlined.
HK_ALWAYS_INLINE void hk_prefetch_id(const hk_ids *ids, int64_t i) {
  __builtin_prefetch((const char *)ids->data + i * hk_id_bytes(ids->wide));
}

// Memory for free(), aligned like scratch, and on huge pages if it is large. NULL on failure.
void *hk_cpu_allocate(int64_t bytes);

#endif
