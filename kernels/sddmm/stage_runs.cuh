// Stages edges as stage.cuh does, but from the runs of a thorough plan. A block takes every few
// runs of a window, which evens out their lengths, and stages their slots a batch at a time.
#ifndef HOPKIT_KERNELS_SDDMM_STAGE_RUNS_CUH
#define HOPKIT_KERNELS_SDDMM_STAGE_RUNS_CUH

#include "kernels/sddmm/stage.cuh"

namespace hk::sddmm {

// The lane's run, of at most 32 for the block. Here a Pass's parts are those of a window.
__device__ inline hk_run_of_slots own_run(const Pass &pass) {
  const int64_t window = blockIdx.x >> pass.log2_parts;
  const int within = (blockIdx.x - (window << pass.log2_parts)) + (lane() << pass.log2_parts);
  const int64_t index = window * HK_WINDOW_RUNS + within;
  if (within >= HK_WINDOW_RUNS || index >= pass.job.runs.count) return hk_void_run();
  return hk_planned_run(&pass.job.graph, &pass.job.runs, index);
}

// Leaves each edge's destination, and its slot in place of its id. Returns the block's slots.
__device__ inline int locate_slots(const Pass &pass, int first, const Edges<uint32_t> &edges) {
  const hk_run_of_slots run = own_run(pass);
  int end = run.length;
  for (int distance = 1; distance < 32; distance *= 2) {
    const int below = __shfl_up_sync(kWholeWarp, end, distance);
    if (lane() >= distance) end += below;
  }
  const int total = __shfl_sync(kWholeWarp, end, 31);
  if (first >= total) return total;
  const uint32_t shift = static_cast<uint32_t>(run.begin) - (end - run.length);
#pragma unroll
  for (int k = 0; k < kLaneSlots; k++) {
    const int place = min(first + 32 * k + lane(), total - 1);
    int owner = 0;
#pragma unroll
    for (int step = 16; step > 0; step /= 2)
      owner += __shfl_sync(kWholeWarp, end, owner + step - 1) <= place ? step : 0;
    edges.ids(HK_DESTINATION)[32 * k + lane()] =
        __shfl_sync(kWholeWarp, static_cast<uint32_t>(run.row), owner);
    edges.ids(HK_EDGE)[32 * k + lane()] = __shfl_sync(kWholeWarp, shift, owner) + place;
  }
  return total;
}

// An id that does not fit stays out of range.
__device__ inline uint32_t narrowed(uint64_t id) {
  return id < UINT32_MAX ? static_cast<uint32_t>(id) : UINT32_MAX;
}

// Looks `ids` up by the staged slots. False if the lane saw a bad one.
__device__ inline bool look_up(const hk_ids &ids, const uint32_t *slots, uint32_t *to) {
  uint64_t words[kLaneSlots], largest = 0;
#pragma unroll
  for (int k = 0; k < kLaneSlots; k++) {
    const uint32_t slot = slots[32 * k + lane()];
    words[k] = ids.wide ? __ldcs(static_cast<const unsigned long long *>(ids.data) + slot)
                        : __ldcs(static_cast<const uint32_t *>(ids.data) + slot);
  }
#pragma unroll
  for (int k = 0; k < kLaneSlots; k++) {
    largest = words[k] > largest ? words[k] : largest;
    to[32 * k + lane()] = narrowed(words[k]);
  }
  return largest < static_cast<uint64_t>(ids.bound);
}

// Every lane must call it. False if the block has no slots from `first` on.
__device__ inline bool stage_runs(const Pass &pass, int first, Edges<uint32_t> &edges) {
  const hk_csr &graph = pass.job.graph;
  __syncwarp();
  edges.count = min(locate_slots(pass, first, edges) - first, HK_PLAN_STEP);
  if (edges.count <= 0) return false;
  uint32_t *edge_ids = edges.ids(HK_EDGE);
  bool valid = look_up(graph.indices, edge_ids, edges.ids(HK_SOURCE));
  if (graph.edge_ids.data) valid &= look_up(graph.edge_ids, edge_ids, edge_ids);
  __syncwarp();
  if (!__all_sync(kWholeWarp, valid)) {
    locate_slots(pass, first, edges);
    __syncwarp();
    drop_offenders(pass, edges, [&](int i) {
      const int64_t slot = edge_ids[i];
      if (graph.edge_ids.data) edge_ids[i] = narrowed(hk_id(&graph.edge_ids, slot));
      return slot;
    });
  }
  mark_named(pass, edges);
  return true;
}

}  // namespace hk::sddmm

#endif
