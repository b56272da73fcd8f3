// The unit of work on CUDA: a block of one warp takes a *part* of one step of the merge path. This
// file has how it stages that part: every offset and id is loaded once and checked, and each edge's
// source, destination and id are left in shared memory. The kernels know nothing else of the graph.
#ifndef HOPKIT_KERNELS_SDDMM_STAGE_CUH
#define HOPKIT_KERNELS_SDDMM_STAGE_CUH

#include "kernels/message/cuts.cuh"
#include "kernels/message/values.cuh"
#include "kernels/sddmm/math.h"

namespace hk::sddmm {

// One launch. Its grid has the parts along x, and the *bands* along y: each band takes only the
// edges whose sources lie in one range, so that their rows stay in L2.
struct Pass {
  hk_sddmm_job job;  // the bounds of int32 ids are at most 2^31
  hk_faults faults;
  const int64_t *cuts;
  uint32_t num_steps;
  int32_t log2_parts;  // of a step
  int32_t capacity;    // of a part, in edges: a multiple of 32, up to HK_PLAN_STEP
  int64_t band_sources;
  uint8_t *named;  // if not NULL, gets a 1 for each row of `out` that is written
};

// A block's shared memory. Entries from `count` to the capacity are valid rows too, so that loads
// need no test.
template <typename Id>
struct Edges {
  int capacity, count;

  static size_t bytes(int capacity, bool with_spare) {
    return capacity * sizeof(Id) * (HK_EDGE + 1 + with_spare);
  }
  __device__ Id *ids(int target) const {
    extern __shared__ __align__(16) char shared[];
    return reinterpret_cast<Id *>(shared) + target * capacity;
  }
  __device__ void *spare() const { return ids(HK_EDGE + 1); }
};

// Zeroes the values from `first` on, `stride` apart, of `out`'s rows taken as one array.
__device__ inline void clear_rows(const hk_matrix &out, hk_range rows, int64_t first,
                                  int64_t stride) {
#pragma unroll 1
  for (int64_t i = first; i < (rows.end - rows.begin) * out.width; i += stride) {
    char *row = hk_row(&out, rows.begin + i / out.width);
    const auto column = static_cast<int32_t>(i % out.width);
    if (out.type == HK_F64) {
      store_one(out.type, row, column, 0.0);
    } else {
      store_one(out.type, row, column, 0.0f);
    }
  }
}

// What no step checks: the plan's stamp, and the one offset of a graph with no rows.
__device__ inline void check_the_rest(const Pass &pass) {
  const hk_sddmm_job &job = pass.job;
  const uint64_t sum = job.plan.bytes ? fingerprint(job.graph) : 0;
  if (threadIdx.x > 0) return;
  hk_check_offset(&pass.faults, &job.graph, 0);
  if (job.plan.bytes) hk_check_stamp(&pass.faults, &job.graph, &job.plan, sum);
}

__device__ inline bool bound_step(const Pass &pass, uint32_t step, hk_stretch *stretch) {
  const hk_csr &graph = pass.job.graph;
  const bool is_last = step + 1 == pass.num_steps;
  const int64_t first_item = int64_t{step} * HK_PLAN_STEP;
  const hk_range items = {first_item, is_last ? hk_num_items(&graph) : first_item + HK_PLAN_STEP};
  const hk_range cuts = {step == 0 ? 0 : pass.cuts[step],
                         is_last ? graph.num_rows : pass.cuts[step + 1]};
  return hk_bound_stretch(&pass.faults, &pass.job, items, cuts, stretch);
}

// So that these ids travel while others are waited for.
__device__ inline void prefetch(const hk_ids &ids, int64_t first, int count) {
  const int i = threadIdx.x * (HK_PLAN_STEP / 32);
  const char *at = static_cast<const char *>(ids.data) + (first + i << (ids.wide ? 3 : 2));
  if (i < count) asm volatile("prefetch.global.L2 [%0];" ::"l"(at));
}

constexpr int kLaneSlots = HK_PLAN_STEP / 32;

// Returns the largest id that the lane saw, taking them as unsigned.
template <typename Word, typename Id>
__device__ Word copy_ids(const Word *from, const Edges<Id> &edges, Id *to) {
  const int first = threadIdx.x;
  Word words[kLaneSlots], largest = 0;
#pragma unroll
  for (int k = 0; k < kLaneSlots; k++) {
    words[k] = first + 32 * k < edges.count ? __ldcs(from + first + 32 * k) : 0;
  }
#pragma unroll
  for (int k = 0; k < kLaneSlots; k++) {
    largest = max(largest, words[k]);
    constexpr auto kMost = static_cast<Word>(~Id{0});
    if (32 * k < edges.capacity) to[first + 32 * k] = static_cast<Id>(min(words[k], kMost));
  }
  return largest;
}

// False if the lane saw a bad id.
template <typename Id>
__device__ bool stage_ids(const hk_ids &ids, int64_t first_slot, const Edges<Id> &edges, Id *to) {
  const uint64_t largest =
      ids.wide ? copy_ids(static_cast<const unsigned long long *>(ids.data) + first_slot, edges, to)
               : copy_ids(static_cast<const uint32_t *>(ids.data) + first_slot, edges, to);
  return largest < static_cast<uint64_t>(ids.bound);
}

template <typename Id>
__device__ void stage_slots(int64_t first_slot, const Edges<Id> &edges) {
  Id *to = edges.ids(HK_EDGE) + threadIdx.x;
  const auto first = static_cast<Id>(first_slot + threadIdx.x);
  const auto last = static_cast<Id>(first_slot + edges.count - 1);
#pragma unroll
  for (int k = 0; k < kLaneSlots; k++) {
    if (32 * k < edges.capacity) to[32 * k] = min(first + 32 * k, last);
  }
}

// Each row marks its first slot in the part, which starts at slot `first` of the stretch, and a
// running maximum spreads the marks. False if a row is wrong.
template <typename Id>
__device__ bool stage_rows(const Pass &pass, const hk_stretch &stretch, int first,
                           const Edges<Id> &edges) {
  struct alignas(16) Run {
    Id rows[kLaneSlots];
  };
  Id *rows = edges.ids(HK_DESTINATION);
  Run &own = reinterpret_cast<Run *>(rows)[threadIdx.x];
  const bool has_run = threadIdx.x * kLaneSlots < edges.capacity;
  if (has_run) own = {};
  __syncwarp();
  bool valid = true;
#pragma unroll 1
  for (int r = threadIdx.x; r < hk_num_touched_rows(&pass.job.graph, &stretch); r += 32) {
    int32_t begin = 0, end = 0;
    valid &= hk_share_of_row(&pass.faults, &pass.job, &stretch, r, &begin, &end);
    begin = max(begin - first, 0);
    if (begin < min(end - first, edges.count))
      rows[begin] = static_cast<Id>(stretch.rows.begin) + r;
  }
  __syncwarp();
  Run run = has_run ? own : Run{};
#pragma unroll
  for (int k = 1; k < kLaneSlots; k++) run.rows[k] = max(run.rows[k], run.rows[k - 1]);
  const unsigned marked = __ballot_sync(kWholeWarp, run.rows[kLaneSlots - 1] > 0);
  const unsigned earlier = marked & ((1u << threadIdx.x) - 1);
  const Id carried = __shfl_sync(kWholeWarp, run.rows[kLaneSlots - 1], 31 - __clz(earlier));
#pragma unroll
  for (int k = 0; k < kLaneSlots; k++) run.rows[k] = max(run.rows[k], earlier ? carried : 0);
  if (has_run) own = run;
  return __all_sync(kWholeWarp, valid);
}

// Keeps the edges for which keep(i) holds, in order.
template <typename Id, typename Keep>
__device__ void filter(Edges<Id> &edges, const Keep &keep) {
  Id *sources = edges.ids(HK_SOURCE), *rows = edges.ids(HK_DESTINATION), *ids = edges.ids(HK_EDGE);
  int count = 0;
#pragma unroll 1
  for (int first = 0; first < edges.count; first += 32) {
    const int i = first + threadIdx.x;
    const bool kept = i < edges.count && keep(i);
    const Id source = sources[i], row = rows[i], id = ids[i];
    const unsigned keepers = __ballot_sync(kWholeWarp, kept);
    const int at = count + __popc(keepers & ((1u << threadIdx.x) - 1));
    __syncwarp();
    if (kept) {
      sources[at] = source;
      rows[at] = row;
      ids[at] = id;
    }
    count += __popc(keepers);
  }
  edges.count = count;
  __syncwarp();
}

// Reports and drops the edges with bad ids. Where errors are deferred, their results are 0.
template <typename Id, typename SlotOf>
__device__ void drop_offenders(const Pass &pass, Edges<Id> &edges, const SlotOf &slot_of) {
  const hk_csr &graph = pass.job.graph;
  filter(edges, [&](int i) {
    const int64_t slot = slot_of(i);
    const bool valid = !hk_reads_sources(&pass.job) ||
                       hk_check_id(&pass.faults, &graph.indices, slot, edges.ids(HK_SOURCE)[i]);
    if (graph.edge_ids.data) {
      return hk_check_id(&pass.faults, &graph.edge_ids, slot, edges.ids(HK_EDGE)[i]) && valid;
    }
    if (!valid) clear_rows(pass.job.out, {slot, slot + 1}, 0, 1);
    return valid;
  });
#pragma unroll 1
  for (int i = edges.count + threadIdx.x; i < edges.capacity; i += 32) {
    edges.ids(HK_SOURCE)[i] = edges.ids(HK_EDGE)[i] = 0;
  }
  __syncwarp();
}

// Zeroes the results of the padding among `slots`, and returns where it begins.
__device__ inline int64_t clear_padding(const Pass &pass, hk_range slots) {
  const hk_csr &graph = pass.job.graph;
  slots.begin = hk_clamp(hk_num_edges(&graph), slots.begin, slots.end);
  if (!graph.edge_ids.data && blockIdx.y == 0) clear_rows(pass.job.out, slots, threadIdx.x, 32);
  return slots.begin;
}

template <typename Id>
__device__ void stage_part(const Pass &pass, const hk_stretch &stretch, int part,
                           Edges<Id> &edges) {
  const hk_csr &graph = pass.job.graph;
  const auto num_slots = static_cast<int>(stretch.slots.end - stretch.slots.begin);
  const int first = num_slots * part >> pass.log2_parts;
  const int64_t first_slot = stretch.slots.begin + first;
  edges.count = (num_slots * (part + 1) >> pass.log2_parts) - first;
  if (stretch.rows.end == graph.num_rows) {
    edges.count = clear_padding(pass, {first_slot, first_slot + edges.count}) - first_slot;
  }
  prefetch(graph.indptr, stretch.rows.begin, hk_num_touched_rows(&graph, &stretch) + 1);
  if (graph.edge_ids.data) prefetch(graph.edge_ids, first_slot, edges.count);

  bool valid = !hk_reads_sources(&pass.job) ||
               stage_ids(graph.indices, first_slot, edges, edges.ids(HK_SOURCE));
  if (graph.edge_ids.data) {
    valid &= stage_ids(graph.edge_ids, first_slot, edges, edges.ids(HK_EDGE));
  } else {
    stage_slots(first_slot, edges);
  }
  if (!stage_rows(pass, stretch, first, edges)) edges.count = 0;
  __syncwarp();
  if (!__all_sync(kWholeWarp, valid))
    drop_offenders(pass, edges, [&](int i) { return first_slot + i; });
}

template <typename Id>
__device__ void mark_named(const Pass &pass, const Edges<Id> &edges) {
  if (!pass.named) return;
#pragma unroll 1
  for (int i = threadIdx.x; i < edges.count; i += 32) pass.named[edges.ids(HK_EDGE)[i]] = 1;
}

// Every lane must call it.
template <typename Id>
__device__ Edges<Id> stage(const Pass &pass) {
  Edges<Id> edges = {pass.capacity, 0};
  const uint32_t step = blockIdx.x >> pass.log2_parts;
  await_previous_kernel();
  hk_stretch stretch;
  if (step == pass.num_steps) {
    check_the_rest(pass);
  } else if (bound_step(pass, step, &stretch)) {
    stage_part(pass, stretch, blockIdx.x - (step << pass.log2_parts), edges);
  }
  if (gridDim.y > 1) {
    const auto size = static_cast<Id>(pass.band_sources), begin = blockIdx.y * size;
    filter(edges, [&](int i) { return edges.ids(HK_SOURCE)[i] - begin < size; });
    const int past = edges.count + threadIdx.x;  // whose loads should not leave the band either
    if (past < edges.capacity) edges.ids(HK_SOURCE)[past] = begin;
    __syncwarp();
  }
  mark_named(pass, edges);
  return edges;
}

}  // namespace hk::sddmm

#endif
