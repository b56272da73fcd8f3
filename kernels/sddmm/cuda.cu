// g-SDDMM on CUDA: chooses the kind of access, the lanes, the parts and the bands, and launches
// dot.cuh or apply.cuh.
#include <utility>

#include "kernels/runs/audit.cuh"
#include "kernels/sddmm/apply.cuh"
#include "kernels/sddmm/dot.cuh"

namespace hk::sddmm {
namespace {

// Measured on an H100.
constexpr int kMaxLog2Parts = 3;
constexpr int kHalvedDotBytes = 256;   // rows this wide take steps in two parts
constexpr int kApplyPartBytes = 8192;  // of `out`
constexpr int kEnoughBlocks = 16;      // for each multiprocessor
constexpr int kCachedPercent = 125;    // of the L2: sources up to this size need no bands
constexpr int kMinBandBytes = 128;     // gathered for each slot that a band stages
// Slots for each source and for each destination: in all, and in a band.
constexpr int kMinReuse = 32, kMinBandReuse = 8;
constexpr int kMinRunReuse = 20;
constexpr int kMaxBands = 64;
constexpr int kMinMarkedBytes = 256;  // in a row of `out`

int64_t used_bytes(const hk_matrix &matrix) { return matrix.width * hk_real_bytes(matrix.type); }

// A plan at an odd address still has its stamp checked, but its cuts are found again.
bool finds_cuts(const hk_sddmm_job &job) {
  const bool has_cuts =
      job.plan.bytes && reinterpret_cast<uintptr_t>(job.plan.bytes) % sizeof(int64_t) == 0;
  return !has_cuts && hk_plan_num_cuts(&job.graph) > 1;
}

// The job as the kernels want it.
hk_sddmm_job normalised(hk_sddmm_job job) {
  for (hk_ids *ids : {&job.graph.indices, &job.graph.edge_ids}) {
    if (!ids->wide) ids->bound = hk_min(ids->bound, int64_t{INT32_MAX} + 1);
  }
  // The dot kernel keeps its right operand in registers, so that should be the destination's.
  if (hk_is_dot(&job) && job.lhs.target == HK_DESTINATION) {
    std::swap(job.lhs, job.rhs);
    for (auto &axis : job.broadcast.axes) std::swap(axis.left_runs, axis.right_runs);
  }
  return job;
}

// Whether the shapes and types suit packed accesses. Unlike alignment, this may decide the order
// of a sum.
bool could_pack(const hk_sddmm_job &job) {
  const int64_t run_columns = hk_is_dot(&job) ? job.depth : job.out.width;
  return hk_is_plain(&job) && job.out.type != HK_F64 && job.op != HK_DIV &&
         run_columns * hk_real_bytes(job.out.type) % kPackedBytes == 0;
}

bool is_aligned(const hk_matrix &matrix) {
  return (reinterpret_cast<uintptr_t>(matrix.data) | matrix.row_bytes) % kPackedBytes == 0;
}

// Whether the kernels for one type can take the job. They keep rows and pitches in 32 bits.
bool is_hot(const hk_sddmm_job &job) {
  const auto fits = [](const hk_matrix &matrix) {
    return hk_max(matrix.num_rows, matrix.row_bytes) < UINT32_MAX;
  };
  const bool stretches_simply = job.broadcast.num_axes < 2 || (job.broadcast.num_axes == 2 &&
                                                               job.out.width <= kMaxStretchedWidth);
  return job.lhs.values.type == job.rhs.values.type && fits(job.lhs.values) &&
         fits(job.rhs.values) && fits(job.out) && (hk_is_dot(&job) || stretches_simply);
}

DotLanes choose_dot_lanes(const hk_sddmm_job &job, int lane_columns) {
  const int64_t slab_columns =
      hk_clamp(hk_power_of_two_from(job.depth), lane_columns, kSlabColumns);
  const int64_t heads = slab_columns < job.depth ? 1 : job.out.width;
  DotLanes lanes = {static_cast<int32_t>(slab_columns / lane_columns)};
  while (1 << lanes.log2_group_lanes < hk_min(lanes.head_lanes * heads, 32)) {
    lanes.log2_group_lanes++;
  }
  lanes.num_groups = 32 >> lanes.log2_group_lanes;
  lanes.interleaved = !could_pack(job);
  return lanes;
}

Stretching stretching_of(const hk_broadcast &map) {
  const uint32_t extent = map.num_axes == 2 ? map.axes[0].extent : 0;
  const auto factors = [&](bool inner_runs, bool outer_runs) -> Stretching::Factors {
    const uint32_t run_columns = inner_runs ? extent : 1;
    return {inner_runs, outer_runs * run_columns - inner_runs * extent};
  };
  return {extent > 0 ? UINT32_MAX / extent + 1 : 0,
          factors(map.axes[0].left_runs, map.axes[1].left_runs),
          factors(map.axes[0].right_runs, map.axes[1].right_runs)};
}

// Bands pay where the sources outgrow the L2 and are read often, but each stages every slot again.
int choose_bands(const hk_sddmm_job &job, const hk_cuda_traits &device) {
  const hk_csr &graph = job.graph;
  if (!hk_reads_sources(&job)) return 1;
  const int64_t source_bytes = used_bytes(*hk_by_source(&job));
  const int64_t table_bytes = graph.indices.bound * source_bytes;
  const int64_t reuse = graph.num_slots / hk_max(hk_max(graph.num_rows, graph.indices.bound), 1);
  if (reuse < kMinReuse || table_bytes <= int64_t{device.l2_bytes} * kCachedPercent / 100) return 1;
  const int64_t most = hk_min(source_bytes / kMinBandBytes, reuse / kMinBandReuse);
  return static_cast<int>(
      hk_clamp(hk_min(hk_ceil_div(table_bytes, device.l2_bytes), most), 1, kMaxBands));
}

// Smaller parts repeat the work on a step's rows, but fill the device, and keep the edges in flight
// close together, where they often share sources.
int choose_log2_parts(const Pass &pass, const hk_cuda_traits &device, int num_bands) {
  const hk_sddmm_job &job = pass.job;
  const int64_t step_bytes = HK_PLAN_STEP * used_bytes(job.out) / num_bands;
  int log2_parts = hk_is_dot(&job) && used_bytes(job.lhs.values) / num_bands >= kHalvedDotBytes;
  while (log2_parts < kMaxLog2Parts &&
         ((!hk_is_dot(&job) && step_bytes >> log2_parts > kApplyPartBytes) ||
          int64_t{pass.num_steps} << log2_parts < kEnoughBlocks * device.num_multiprocessors)) {
    log2_parts++;
  }
  return log2_parts;
}

// Divides the work, for a kernel that may look at `in_flight` edges at once.
template <typename Id>
Grid divide(hk_context *context, int in_flight, bool with_spare, Pass *pass) {
  const hk_cuda_traits device = hk_cuda_device_traits(context);
  const int num_bands = choose_bands(pass->job, device);
  if (num_bands > 1) pass->band_sources = hk_ceil_div(pass->job.graph.indices.bound, num_bands);
  pass->log2_parts = choose_log2_parts(*pass, device, num_bands);
  pass->capacity = max(HK_PLAN_STEP >> pass->log2_parts, in_flight);
  const uint32_t num_parts = (pass->num_steps << pass->log2_parts) + 1;  // one checks the rest
  return {dim3(num_parts, num_bands), 32, Edges<Id>::bytes(pass->capacity, with_spare),
          finds_cuts(pass->job)};
}

template <typename Access>
hk_status run_dot(hk_context *context, Pass pass) {
  const DotLanes lanes = choose_dot_lanes(pass.job, Access::kWidth);
  const Grid grid = divide<typename Access::Id>(context, kQuad * lanes.num_groups,
                                                pass.job.depth > kSlabColumns, &pass);
  return launch(context, grid, dot_edges<Access>, pass, lanes);
}

// The plan's order pays where the sources outgrow the L2 and are read often.
bool suits_runs(const hk_sddmm_job &job, const hk_cuda_traits &device) {
  const hk_csr &graph = job.graph;
  if (!job.runs.list || !hk_reads_sources(&job) || graph.num_slots >= UINT32_MAX ||
      job.runs.count == 0 || job.runs.count >= INT32_MAX - HK_WINDOW_RUNS)
    return false;
  return job.runs.locality != HK_NO_GAIN && graph.num_slots >= kMinRunReuse * graph.indices.bound &&
         graph.indices.bound * used_bytes(job.lhs.values) > device.l2_bytes / 2;
}

template <typename Access>
hk_status run_dot_by_runs(hk_context *context, Pass pass) {
  const hk_sddmm_job &job = pass.job;
  HK_TRY(check_runs(context, {job.graph, job.plan, job.runs}));
  // As many runs for each block as fill a batch, of a window's 512.
  const int64_t window_slots = job.graph.num_slots * HK_WINDOW_RUNS / job.runs.count;
  pass.log2_parts = 4;
  while (HK_WINDOW_RUNS >> pass.log2_parts > 1 && window_slots >> pass.log2_parts > HK_PLAN_STEP)
    pass.log2_parts++;
  const Grid grid = {dim3(hk_ceil_div(job.runs.count, HK_WINDOW_RUNS) << pass.log2_parts), 32,
                     Edges<uint32_t>::bytes(HK_PLAN_STEP, job.depth > kSlabColumns)};
  return launch(context, grid, dot_runs<Access>, pass, choose_dot_lanes(job, Access::kWidth));
}

template <typename Access>
hk_status run_apply(hk_context *context, Pass pass) {
  const auto row_units = static_cast<int32_t>(pass.job.out.width / Access::kWidth);
  const ApplyUnits units = {row_units, 32 / max(row_units, 1), 32 % max(row_units, 1),
                            stretching_of(pass.job.broadcast)};
  const Grid grid = divide<typename Access::Id>(context, 0, false, &pass);
  return launch(context, grid, apply_edges<Access>, pass, units);
}

template <int kType>
hk_status run_loose(hk_context *context, const Pass &pass) {
  return hk_is_dot(&pass.job) ? run_dot<Loose<kType, kStrand>>(context, pass)
                              : run_apply<Loose<kType, 1>>(context, pass);
}

template <hk_real kType>
hk_status run_hot(hk_context *context, const Pass &pass) {
  const hk_sddmm_job &job = pass.job;
  const bool is_dot = hk_is_dot(&job);
  if (!could_pack(job) || !is_aligned(job.lhs.values) || !is_aligned(job.rhs.values) ||
      !(is_dot || is_aligned(job.out))) {
    return run_loose<kType>(context, pass);
  }
  if (is_dot && suits_runs(job, hk_cuda_device_traits(context)))
    return run_dot_by_runs<Packed<kType>>(context, pass);
  return is_dot ? run_dot<Packed<kType>>(context, pass) : run_apply<Packed<kType>>(context, pass);
}

hk_status run_by_type(hk_context *context, const Pass &pass) {
  const hk_real type = pass.job.out.type;
  if (type == HK_F64) return run_loose<HK_F64>(context, pass);
  if (!is_hot(pass.job)) return run_loose<kAnyFloat>(context, pass);
  if (type == HK_F16) return run_hot<HK_F16>(context, pass);
  if (type == HK_BF16) return run_hot<HK_BF16>(context, pass);
  return run_hot<HK_F32>(context, pass);
}

// Zeroes the rows of `out` that are not marked, or all of them. A warp takes 32 rows at a time.
__global__ void clear_unnamed(const hk_matrix out, const uint8_t *named) {
  HK_GRID_FOR(row, hk_round_up(out.num_rows, 32)) {
    const bool unnamed = row < out.num_rows && !(named && named[row]);
    for (unsigned left = __ballot_sync(kWholeWarp, unnamed); left != 0; left &= left - 1) {
      const int64_t next = row - lane() + __ffs(left) - 1;
      clear_rows(out, {next, next + 1}, lane(), 32);
    }
  }
}

hk_status clear(hk_context *context, const hk_matrix &out, const uint8_t *named) {
  if (!out.data) return HK_OK;
  if (!named && out.row_bytes == used_bytes(out)) {
    return hk_cuda_fill(context, out.data, 0, out.num_rows * out.row_bytes);
  }
  return launch(context, grid_for(context, out.num_rows), clear_unnamed, out, named);
}

}  // namespace
}  // namespace hk::sddmm

hk_status hk_sddmm_cuda(hk_context *context, const void *data) {
  using namespace hk::sddmm;
  Pass pass = {normalised(*static_cast<const hk_sddmm_job *>(data)), context->faults};
  const hk_sddmm_job &job = pass.job;
  pass.num_steps = static_cast<uint32_t>(hk_plan_num_cuts(&job.graph));
  // Edge ids usually name every row, so wide rows are cleared afterwards, and only where needed.
  const bool marks = hk_maps_edges(&job) && job.depth > 0 && job.out.num_rows > 0 &&
                     used_bytes(job.out) >= kMinMarkedBytes;
  int64_t bytes = 0;
  hk_reserve(&bytes, finds_cuts(job) ? pass.num_steps * sizeof(int64_t) : 0);
  const int64_t named_at = hk_reserve(&bytes, marks ? job.out.num_rows : 0);
  char *memory = nullptr;
  HK_TRY(hk_scratch(context, bytes, &memory));
  if (marks) {
    pass.named = reinterpret_cast<uint8_t *>(memory + named_at);
    HK_TRY(hk_cuda_fill(context, pass.named, 0, job.out.num_rows));
  } else if (hk_maps_edges(&job) || job.depth == 0) {
    HK_TRY(clear(context, job.out, nullptr));
  }
  if (finds_cuts(job)) {
    HK_TRY(hk::find_cuts(context, job.graph, HK_PLAN_STEP, memory));
    pass.cuts = reinterpret_cast<const int64_t *>(memory);
  } else if (job.plan.bytes) {
    pass.cuts = reinterpret_cast<const int64_t *>(job.plan.bytes) + HK_STAMP_WORDS;
  }
  HK_TRY(run_by_type(context, pass));
  return marks ? clear(context, job.out, pass.named) : HK_OK;
}
