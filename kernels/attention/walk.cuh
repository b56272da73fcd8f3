// The kernels of a pass: one walks the runs, and the next joins those of long rows.
#ifndef HOPKIT_KERNELS_ATTENTION_WALK_CUH
#define HOPKIT_KERNELS_ATTENTION_WALK_CUH

#include "kernels/attention/walkers.cuh"
#include "kernels/message/cuts.cuh"
#include "kernels/runtime/warp.cuh"

namespace hk::attention {

// The resident warps are the most at which the f32 kernels for sm_90 spill little or nothing.
constexpr int kWarps = 4;
constexpr int kResidentGatWarps = 28, kResidentDotWarps = 20, kResidentOtherWarps = 16;

template <typename Walker>
constexpr int resident_warps() {
  if (sizeof(typename Walker::Real) == 8) return kWarps;
  if (!Walker::Access::kIsPacked || Walker::kKind > HK_GAT_BY_SOURCE) return kResidentOtherWarps;
  return Walker::kKind == HK_DOT_FORWARD ? kResidentDotWarps : kResidentGatWarps;
}

// A warp's shared memory. In a *round*, each lane stages up to four slots of its team's run.
template <typename Id>
struct Stage {
  Four<Id> ids[32];
  alignas(Four<uint32_t>) uint32_t kept[32 * 4];
  hk_run_of_slots runs[32];
  uint64_t dropout_stream;
};

// Reports what is out of range among `count` ids.
__device__ inline void report_ids(const hk_faults &faults, const hk_ids &ids, int64_t first,
                                  int count) {
#pragma unroll 1
  for (int64_t i = first; i < first + count; i++) hk_check_id(&faults, &ids, i, hk_id(&ids, i));
}

__device__ inline hk_run_of_slots find_run(const Pass &pass, int64_t index) {
  const hk_runs_job &work = pass.work;
  if (index >= work.runs.count) return hk_void_run();
  const hk_run_of_slots run = hk_run_at(&pass.faults, &work.graph, &work.runs, index);
  if (run.row < 0 && !work.runs.list && index >= work.runs.num_stretches) *pass.is_unsound = 1;
  return run;
}

// The ids of a step, from the first four of `count` slots.
template <typename Given, typename Id>
__device__ Four<Id> load_step(const Pass &pass, int64_t first, int count, bool &is_bad) {
  using Unsigned = std::make_unsigned_t<Given>;
  const hk_ids &indices = pass.work.graph.indices;
  const Given *from = static_cast<const Given *>(indices.data) + first;
  const auto bound = static_cast<Unsigned>(sizeof(Given) == 4 ? pass.narrow_bound : indices.bound);
  Four<Id> ids;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const Unsigned id = i < count ? __ldg(from + i) : -1;
    ids[i] = id < bound ? static_cast<Id>(id) : ~Id{0};
    is_bad |= i < count && id >= bound;
  }
  return ids;
}

// Draws for every `stride`th of `count` slots, up to four. Bit 0 is for the multiple of 4 at or
// before the slab's first head.
__device__ inline void stage_kept(const Pass &pass, uint64_t stream, int32_t first_head,
                                  int64_t first, int count, int stride, uint32_t *staged) {
  const hk_ids &edge_ids = pass.work.graph.edge_ids;
  const int32_t end_head = min(first_head + (1 << pass.geometry.log2_slab_heads()), pass.num_heads);
#pragma unroll 1
  for (int at = 0; at < min(count, 4 * stride); at += stride) {
    const int64_t edge = hk_edge_id(&edge_ids, first + at);
    if (!hk_in_range(edge, edge_ids.bound)) report_ids(pass.faults, edge_ids, first + at, 1);
    uint32_t kept = 0;
#pragma unroll 1
    for (int32_t quad = (end_head - 1) / 4; quad >= first_head / 4; quad--) {
      kept = kept << 4 | hk_kept_quad(stream, pass.dropout.drop_below, edge, quad);
    }
    staged[at] = kept;
  }
}

// Every team of the warp keeps step with the one whose run is `longest`.
template <typename Walker>
__device__ void walk_run(const Pass &pass, Stage<typename Walker::Id> &stage, int32_t first_head,
                         const hk_run_of_slots &run, int longest, Walker &walker) {
  using Id = typename Walker::Id;
  const Geometry &geometry = pass.geometry;
  const int team_lanes = 1 << geometry.log2_team_lanes, member = lane() & (team_lanes - 1);
  const int first_lane = lane() - member, num_splits = team_lanes >> geometry.log2_slab_lanes;
  const uint32_t head_bit = 1u << (walker.place.head - (first_head & ~3));
#pragma unroll 1
  for (int done = 0; done < longest; done += 4 * team_lanes) {
    const int64_t first = run.begin + done;
    const int count = run.length - done;
    __syncwarp();
    const hk_ids &indices = pass.work.graph.indices;
    const int64_t own_first = first + 4 * member;
    const int own_count = count - 4 * member;
    bool is_bad = false;
    stage.ids[lane()] = indices.wide ? load_step<int64_t, Id>(pass, own_first, own_count, is_bad)
                                     : load_step<int32_t, Id>(pass, own_first, own_count, is_bad);
    if (is_bad) report_ids(pass.faults, indices, own_first, min(own_count, 4));
    if (pass.dropout.is_on) {
      stage_kept(pass, stage.dropout_stream, first_head, first + member, count - member, team_lanes,
                 stage.kept + 4 * first_lane + member);
    }
    __syncwarp();
    const int own_step = first_lane + (member >> geometry.log2_slab_lanes);
    const int num_steps = min((longest - done + 3) / 4, team_lanes);
#pragma unroll 1
    for (int step = 0; step < num_steps; step += num_splits) {
      walker.add({stage.ids[own_step + step], stage.kept + 4 * (own_step + step), head_bit});
    }
  }
}

// A warp takes consecutive runs and one slab, and deals the runs out to its teams.
template <typename Walker>
__global__ void HK_RESIDENT(32 * kWarps, resident_warps<Walker>() / kWarps)
    walk_runs(const __grid_constant__ Pass pass) {
  using Id = typename Walker::Id;
  __shared__ Stage<Id> stages[kWarps];
  admit_next_kernel();
  const Geometry &geometry = pass.geometry;
  const int warp = threadIdx.x / 32;
  Stage<Id> &stage = stages[warp];
  if (lane() < geometry.runs_per_warp) {
    const int64_t first_run = (int64_t{blockIdx.x} * kWarps + warp) * geometry.runs_per_warp;
    stage.runs[lane()] = find_run(pass, first_run + lane());
  }
  if (pass.dropout.is_on && lane() == 0) stage.dropout_stream = hk_dropout_stream(&pass.dropout);
  __syncwarp();

  const int32_t first_head = (pass.first_slab + blockIdx.y) << geometry.log2_slab_heads();
  const int in_team = lane() & ((1 << geometry.log2_team_lanes) - 1);
  const int in_slab = lane() & ((1 << geometry.log2_slab_lanes) - 1);
  const int in_head = lane() & ((1 << geometry.log2_head_lanes) - 1);
  const int32_t head = first_head + (in_slab >> geometry.log2_head_lanes);
  const bool has_head = head < pass.num_heads;
#pragma unroll 1
  for (int dealt = 0; dealt < geometry.runs_per_warp; dealt += 32 >> geometry.log2_team_lanes) {
    const hk_run_of_slots &run = stage.runs[dealt + (lane() >> geometry.log2_team_lanes)];
    const int longest = warp_fold<Fold::kMax>(run.length);
    typename Walker::Real scalar = 0;
#pragma unroll 1
    for (int32_t chunk = 0; chunk < geometry.num_chunks; chunk++) {
      const Place place = {min(head, pass.num_heads - 1), (chunk * 32 + in_head) * kColumns,
                           has_head, has_head && in_head == 0};
      Walker walker(pass, place, static_cast<Id>(hk_max(run.row, 0)));
      walk_run(pass, stage, first_head, run, longest, walker);
      walker.close(run.length == 0, scalar);
      walker.sums.merge_lanes(geometry.log2_slab_lanes, geometry.log2_team_lanes);
      const bool writes = run.row >= 0 && in_team == in_slab;
      if (writes && run.is_whole) {
        finish<typename Walker::Access>(pass, Walker::kKind, place, run.row, run.length == 0,
                                        walker.sums);
      } else if (writes) {
        walker.sums.save(pass, place, hk_partial_index(&pass.work.runs, run));
      }
      __syncwarp();
    }
  }
}

// One warp checks what walking the runs does not: a quick plan, and offsets that belong to no run.
__device__ __noinline__ inline void check_rest(const Pass &pass) {
  const hk_runs_job &work = pass.work;
  const int64_t num_offsets = pass.num_heads == 0 ? work.graph.num_rows + 1 : 1;
#pragma unroll 1
  for (int64_t i = lane(); i < num_offsets; i += 32) hk_check_offset(&pass.faults, &work.graph, i);
  if (!work.plan.bytes || work.runs.list) return;
  const uint64_t print = fingerprint(work.graph);
  if (lane() == 0) hk_check_stamp(&pass.faults, &work.graph, &work.plan, print);
}

// The warp's lanes, in groups as wide as a head, share out the row's runs.
template <typename Access>
__device__ void join_row(const Pass &pass, const Place &place, const hk_long_row &row) {
  using Part = Sums<typename Access::Real>;
  const int log2_lanes = pass.geometry.log2_head_lanes, num_groups = 32 >> log2_lanes;
  Part sums;
#pragma unroll 1
  for (int64_t run = lane() >> log2_lanes; run < row.num_runs; run += 4 * num_groups) {
    Part parts[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const int64_t later = run + i * num_groups;
      if (later < row.num_runs) parts[i] = Part::saved(pass, place, hk_partial_of(&row, later));
    }
    parts[0].merge(parts[1]);
    parts[2].merge(parts[3]);
    parts[0].merge(parts[2]);
    sums.merge(parts[0]);
  }
  sums.merge_lanes(log2_lanes, 5);
  if (lane() >> log2_lanes == 0) finish<Access>(pass, pass.kind, place, row.row, false, sums);
}

constexpr int kJoinStretches = 32;

// A block is one warp, and takes some stretches and every gridDim.y-th chunk of a head. The last
// block of the first axis has no stretches.
template <typename Access>
__global__ void __launch_bounds__(32) join_long_rows(const __grid_constant__ Pass pass) {
  const hk_runs_job &work = pass.work;
  const int64_t first_stretch = int64_t{blockIdx.x} * kJoinStretches;
  hk_long_row own = {};
  if (lane() < kJoinStretches && first_stretch + lane() < work.runs.num_stretches) {
    own = hk_long_row_at(&work.graph, &work.runs, first_stretch + lane());
  }
  await_previous_kernel();
  if (blockIdx.x == gridDim.x - 1 && blockIdx.y == 0) check_rest(pass);
  if (own.num_runs > 0 && *pass.is_unsound) own.num_runs = 0;
  const int in_head = lane() & ((1 << pass.geometry.log2_head_lanes) - 1);
  const int32_t num_chunks = pass.geometry.num_chunks;
  for (unsigned found = __ballot_sync(kWholeWarp, own.num_runs > 0); found; found &= found - 1) {
    const int finder = __ffs(found) - 1;
    const hk_long_row row = {__shfl_sync(kWholeWarp, own.row, finder), 0, first_stretch + finder,
                             __shfl_sync(kWholeWarp, own.num_runs, finder)};
    for (int32_t piece = blockIdx.y; piece < pass.num_heads * num_chunks; piece += gridDim.y) {
      const int32_t column = (piece % num_chunks * 32 + in_head) * kColumns;
      join_row<Access>(pass, {piece / num_chunks, column, true, column == 0}, row);
    }
  }
}

}  // namespace hk::attention

#endif
