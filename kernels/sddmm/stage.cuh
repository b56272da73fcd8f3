// The unit of work on CUDA: one warp takes a part of one step of the merge path, with no help from
// the rest of its block. This file has how it *stages* that part: every offset and id is loaded
// once and checked, and each edge is left in shared memory as three row numbers. The kernels thus
// know nothing of the graph or the targets.
#ifndef HOPKIT_KERNELS_SDDMM_STAGE_CUH
#define HOPKIT_KERNELS_SDDMM_STAGE_CUH

#include "kernels/message/cuts.cuh"
#include "kernels/message/values.cuh"
#include "kernels/sddmm/math.h"

namespace hk {

constexpr int kMaxWarps = 4;  // in a block

// One launch. Its grid has the parts along x, and the *bands* along y: each band takes only the
// edges whose sources lie in one range, so that their rows stay in L2.
struct Pass {
  hk_sddmm_job job;
  hk_faults faults;
  const char *cuts;  // as in a plan
  int64_t num_steps;
  int32_t log2_parts;  // of a step
  int32_t warp_bytes;  // of shared memory
  int64_t band_sources;
  uint8_t *named;  // if not NULL, gets a 1 for each row of `out` that is written
  // A warp's lanes form groups that each take an edge; within one, a head's lanes sum one column.
  int32_t group_lanes, head_lanes;
  bool interleaved;  // a lane's columns are head_lanes apart, and not adjacent
};

// A warp's shared memory.
template <typename Id>
struct Edges {
  struct alignas(2 * sizeof(Id)) Operands {
    Id lhs, rhs;
  };
  Operands *operands;
  Id *outs;
  // While staging, the slots through each row; afterwards it is the kernel's.
  char *spare;
  int count = 0;

  static int bytes(int log2_parts, int spare_bytes_per_edge) {
    const int capacity = HK_PLAN_STEP >> log2_parts;
    return capacity * 3 * sizeof(Id) + max(capacity * spare_bytes_per_edge, 2 * HK_PLAN_STEP + 16);
  }
  __device__ explicit Edges(const Pass &pass) {
    extern __shared__ __align__(16) char shared[];
    const int capacity = HK_PLAN_STEP >> pass.log2_parts;
    operands = reinterpret_cast<Operands *>(shared + threadIdx.x / 32 * pass.warp_bytes);
    outs = reinterpret_cast<Id *>(operands + capacity);
    spare = reinterpret_cast<char *>(outs + capacity);
  }
  __device__ int16_t *row_ends() const { return reinterpret_cast<int16_t *>(spare); }
};

// Zeroes the values from `first` on, `stride` apart, of `out`'s rows taken as one array.
__device__ inline void clear_rows(const hk_matrix &out, hk_range rows, int64_t first,
                                  int64_t stride) {
#pragma unroll 1
  for (int64_t i = first; i < (rows.end - rows.begin) * out.width; i += stride) {
    char *row = hk_row(&out, rows.begin + i / out.width);
    const auto column = static_cast<int32_t>(i % out.width);
    out.type == HK_F64 ? store_one(HK_F64, row, column, 0.0)
                       : store_one(out.type, row, column, 0.f);
  }
}

// The rare work is kept out of line, where it is compiled once for all the kernels.
static __device__ __noinline__ void clear_padding(const Pass &pass, hk_range slots) {
  if (!pass.job.graph.edge_ids.data && blockIdx.y == 0) clear_rows(pass.job.out, slots, lane(), 32);
}

static __device__ __noinline__ void refuse_slot(const Pass &pass, const hk_ids &ids, int64_t slot) {
  hk_report(&pass.faults, HK_RULE_ID_RANGE, ids.parameter, slot);
  if (!pass.job.graph.edge_ids.data) clear_rows(pass.job.out, {slot, slot + 1}, 0, 1);
}

// What no step checks: the plan's stamp, and the one offset of a graph with no rows.
static __device__ __noinline__ void check_the_rest(const Pass &pass) {
  const hk_sddmm_job &job = pass.job;
  const uint64_t sum = job.plan.bytes ? fingerprint(job.graph) : 0;
  if (lane() > 0) return;
  hk_check_offset(&pass.faults, &job.graph, 0);
  if (job.plan.bytes) hk_check_stamp(&pass.faults, &job.graph, &job.plan, sum);
}

__device__ inline bool bound_step(const Pass &pass, int64_t step, hk_stretch *stretch) {
  const hk_csr &graph = pass.job.graph;
  const hk_range items = {step * HK_PLAN_STEP,
                          hk_min((step + 1) * HK_PLAN_STEP, hk_num_items(&graph))};
  const hk_range cuts = {
      step == 0 ? 0 : hk_plan_word(pass.cuts, step),
      step + 1 == pass.num_steps ? graph.num_rows : hk_plan_word(pass.cuts, step + 1)};
  return hk_bound_stretch(&pass.faults, &pass.job, items, cuts, stretch);
}

// So that the ids travel while the offsets do.
__device__ inline void prefetch_ids(const hk_ids &ids, int64_t first_slot, int num_slots) {
  const int slot = min(lane() * 8, num_slots - 1);
  const char *at =
      static_cast<const char *>(ids.data) + (first_slot + slot) * hk_id_bytes(ids.wide);
  if (ids.data && num_slots > 0) asm volatile("prefetch.global.L2 [%0];" ::"l"(at));
}

// Returns how many of the stretch's slots are not padding, or -1 if a row is wrong.
__device__ inline int stage_rows(const Pass &pass, const hk_stretch &stretch, int num_rows,
                                 int16_t *row_ends) {
  bool valid = true;
#pragma unroll 1
  for (int r = lane(); r < num_rows; r += 32) {
    const int end = hk_slots_through_row(&pass.faults, &pass.job, &stretch, r);
    row_ends[r] = static_cast<int16_t>(end);
    valid &= end >= 0;
  }
  __syncwarp();
  if (!__all_sync(kWholeWarp, valid)) return -1;
  return num_rows > 0 ? row_ends[num_rows - 1] : 0;
}

constexpr int kStagedAtOnce = 4;  // by each lane, so that its loads overlap

// A lane's ids, 32 slots apart, of which the first `count` exist. An offender becomes all ones.
template <typename Id>
__device__ void load_ids(const hk_ids &ids, int64_t first_slot, int count,
                         Id (&loaded)[kStagedAtOnce]) {
  if (ids.wide) {
    const long long *from = static_cast<const long long *>(ids.data) + first_slot;
#pragma unroll
    for (int k = 0; k < kStagedAtOnce; k++) {
      const int64_t id = 32 * k < count ? __ldcs(from + 32 * k) : 0;
      loaded[k] = static_cast<Id>(hk_in_range(id, ids.bound) ? id : -1);
    }
  } else {
    const uint32_t *from = static_cast<const uint32_t *>(ids.data) + first_slot;
    const auto bound = static_cast<uint32_t>(hk_min(ids.bound, int64_t{1} << 31));
#pragma unroll
    for (int k = 0; k < kStagedAtOnce; k++) {
      const uint32_t id = 32 * k < count ? __ldcs(from + 32 * k) : 0;
      loaded[k] = id < bound ? id : ~Id{0};
    }
  }
}

// Appends the edges of this band among up to 32 * kStagedAtOnce slots, counted from the stretch's
// first.
template <typename Id>
__device__ void stage_slots(const Pass &pass, const hk_stretch &stretch, int num_rows, int begin,
                            int end, Edges<Id> &edges) {
  const hk_sddmm_job &job = pass.job;
  const int first = begin + lane();
  const int64_t first_slot = stretch.slots.begin + first;
  Id sources[kStagedAtOnce] = {}, outs[kStagedAtOnce];
#pragma unroll
  for (int k = 0; k < kStagedAtOnce; k++) outs[k] = static_cast<Id>(first_slot) + 32 * k;
  if (hk_reads_sources(&job)) load_ids(job.graph.indices, first_slot, end - first, sources);
  if (job.graph.edge_ids.data) load_ids(job.graph.edge_ids, first_slot, end - first, outs);

  // The last row's end bounds every slot, so a probe that is clamped to it is never taken.
  int rows[kStagedAtOnce] = {};
#pragma unroll 1
  for (int stride = (1 << (32 - __clz(num_rows - 1))) / 2; stride > 0; stride /= 2) {
#pragma unroll
    for (int k = 0; k < kStagedAtOnce; k++) {
      if (edges.row_ends()[min(rows[k] + stride, num_rows) - 1] <= first + 32 * k)
        rows[k] += stride;
    }
  }

  const auto band_begin = static_cast<Id>(blockIdx.y * pass.band_sources);
#pragma unroll
  for (int k = 0; k < kStagedAtOnce; k++) {
    if (begin + 32 * k >= end) break;
    bool kept = first + 32 * k < end;
    if (kept && max(sources[k], outs[k]) == ~Id{0}) {
      refuse_slot(pass, ~sources[k] ? job.graph.edge_ids : job.graph.indices, first_slot + 32 * k);
      kept = false;
    }
    kept &= sources[k] - band_begin < static_cast<Id>(pass.band_sources);
    const unsigned keepers = __ballot_sync(kWholeWarp, kept);
    const int at = edges.count + __popc(keepers & ((1u << lane()) - 1));
    edges.count += __popc(keepers);
    if (!kept) continue;
    const Id row = static_cast<Id>(stretch.rows.begin) + rows[k];
    const auto row_for = [&](hk_target target) {
      return target == HK_SOURCE ? sources[k] : target == HK_DESTINATION ? row : outs[k];
    };
    edges.operands[at] = {row_for(job.lhs.target), row_for(job.rhs.target)};
    edges.outs[at] = outs[k];
    if (pass.named) pass.named[outs[k]] = 1;
  }
}

// Every lane of the warp must call it.
template <typename Id>
__device__ Edges<Id> stage(const Pass &pass) {
  const hk_csr &graph = pass.job.graph;
  Edges<Id> edges(pass);
  const int64_t warp = int64_t{blockIdx.x} * (blockDim.x / 32) + threadIdx.x / 32;
  const int64_t step = warp >> pass.log2_parts;
  const int part = static_cast<int>(warp) & ((1 << pass.log2_parts) - 1);
  await_previous_kernel();
  if (step == pass.num_steps && part == 0 && blockIdx.y == 0) check_the_rest(pass);
  hk_stretch stretch;
  if (step >= pass.num_steps || !bound_step(pass, step, &stretch)) return edges;

  const auto num_slots = static_cast<int>(stretch.slots.end - stretch.slots.begin);
  const int begin = num_slots * part >> pass.log2_parts;
  const int end = num_slots * (part + 1) >> pass.log2_parts;
  const int64_t first_slot = stretch.slots.begin;
  if (hk_reads_sources(&pass.job)) prefetch_ids(graph.indices, first_slot + begin, end - begin);
  prefetch_ids(graph.edge_ids, first_slot + begin, end - begin);
  const int num_rows = hk_num_touched_rows(&graph, &stretch);
  const int num_edges = stage_rows(pass, stretch, num_rows, edges.row_ends());
  if (num_edges < 0) return edges;
  if (num_edges < end) clear_padding(pass, {first_slot + max(begin, num_edges), first_slot + end});
#pragma unroll 1
  for (int slot = begin; slot < min(end, num_edges); slot += 32 * kStagedAtOnce) {
    stage_slots(pass, stretch, num_rows, slot, min(end, num_edges), edges);
  }
  __syncwarp();
  return edges;
}

}  // namespace hk

#endif
