// g-SDDMM on CUDA: chooses the kind of access, the lanes, the parts and the bands, and launches
// kernels.cuh.
#include <utility>

#include "kernels/sddmm/kernels.cuh"

namespace hk {
namespace {

// Measured on an H100.
constexpr int kMaxLog2Parts = 3;
constexpr int kWarpBytes = 32 << 10;  // gathered by one warp
constexpr int kEnoughWarps = 64;      // for each multiprocessor
constexpr int kMinBandBytes = 128;    // gathered for each slot that a band stages
constexpr int kMinBandReuse = 16;     // slots of a band for each source, and for each destination
constexpr int kMaxBands = 64;
constexpr int kMinMarkedBytes = 128;  // in a row of `out`

int64_t used_bytes(const hk_matrix &matrix) { return matrix.width * hk_real_bytes(matrix.type); }

// The dot kernel keeps its right operand in registers, so that should be the destination's.
hk_sddmm_job with_destination_on_the_right(hk_sddmm_job job) {
  if (!hk_is_dot(&job) || job.lhs.target != HK_DESTINATION) return job;
  std::swap(job.lhs, job.rhs);
  for (auto &axis : job.broadcast.axes) std::swap(axis.left_runs, axis.right_runs);
  return job;
}

// Whether the shapes and types suit packed accesses. Unlike alignment, this may decide the order
// of a sum.
bool could_pack(const hk_sddmm_job &job) {
  const hk_matrix &lhs = job.lhs.values, &rhs = job.rhs.values;
  const int64_t run_bytes = (hk_is_dot(&job) ? job.depth : job.out.width) * hk_real_bytes(lhs.type);
  return lhs.type == rhs.type && lhs.type != HK_F64 && job.op != HK_DIV &&
         lhs.width == job.out.width * job.depth && rhs.width == lhs.width &&
         run_bytes % kPackedBytes == 0;
}

bool is_aligned(const hk_matrix &matrix) {
  return (reinterpret_cast<uintptr_t>(matrix.data) | matrix.row_bytes) % kPackedBytes == 0;
}

bool fits_32_bits(const hk_matrix &matrix) {
  return hk_max(matrix.num_rows, matrix.row_bytes) < UINT32_MAX;
}

void choose_lanes(int lane_columns, Pass *pass) {
  const hk_sddmm_job &job = pass->job;
  if (hk_is_dot(&job)) {
    const int64_t strands = hk_power_of_two_from(hk_ceil_div(job.depth, kStrand));
    const int64_t slab_columns = hk_min(strands, kMaxStrands) * kStrand;
    const int64_t heads = slab_columns < job.depth ? 1 : hk_power_of_two_from(job.out.width);
    pass->head_lanes = static_cast<int32_t>(hk_max(slab_columns / lane_columns, 1));
    pass->group_lanes = static_cast<int32_t>(hk_min(pass->head_lanes * heads, 32));
    pass->interleaved = !could_pack(job);
  } else {
    const int64_t lanes = hk_max(job.out.width / lane_columns, 1);
    pass->group_lanes = static_cast<int32_t>(hk_ceil_div(lanes, hk_ceil_div(lanes, 32)));
  }
}

// Bands pay where the sources outgrow the L2 and are read often, but each stages every slot again.
int choose_bands(const hk_sddmm_job &job, const hk_cuda_traits &device) {
  const hk_csr &graph = job.graph;
  if (!hk_reads_sources(&job)) return 1;
  const int64_t source_bytes = used_bytes((job.lhs.target == HK_SOURCE ? job.lhs : job.rhs).values);
  const int64_t wanted =
      hk_ceil_div(graph.indices.bound * source_bytes, int64_t{device.l2_bytes} * 62 / 100);
  const int64_t reuse = graph.num_slots / hk_max(hk_max(graph.num_rows, graph.indices.bound), 1);
  const int64_t most =
      hk_min(hk_min(source_bytes / kMinBandBytes, reuse / kMinBandReuse), kMaxBands);
  return wanted > 2 * most ? 1 : static_cast<int>(hk_clamp(wanted, 1, most));
}

// Smaller parts repeat the work on a step's rows, but fill the device, and keep the edges in flight
// close together, where they often share sources.
int choose_log2_parts(const Pass &pass, const hk_cuda_traits &device, int num_bands) {
  const int64_t edge_bytes = hk_max(used_bytes(pass.job.lhs.values), used_bytes(pass.job.out));
  int log2_parts = 0;
  while (log2_parts < kMaxLog2Parts &&
         ((HK_PLAN_STEP >> log2_parts) * edge_bytes / num_bands > kWarpBytes ||
          pass.num_steps << log2_parts < kEnoughWarps * device.num_multiprocessors)) {
    log2_parts++;
  }
  return log2_parts;
}

template <typename Access>
hk_status run(hk_context *context, Pass pass, void (*kernel)(Pass)) {
  const hk_sddmm_job &job = pass.job;
  const hk_cuda_traits device = hk_cuda_device_traits(context);
  const int num_bands = choose_bands(job, device);
  choose_lanes(Access::kWidth, &pass);
  pass.band_sources = num_bands > 1 ? hk_ceil_div(job.graph.indices.bound, num_bands) : INT64_MAX;
  pass.log2_parts = choose_log2_parts(pass, device, num_bands);
  const bool has_partials = job.depth > pass.head_lanes * Access::kWidth && hk_is_dot(&job);
  pass.warp_bytes = Edges<typename Access::Id>::bytes(
      pass.log2_parts, has_partials ? sizeof(typename Access::Real) : 0);
  const int warps = kMaxWarps;
  const int64_t num_warps = (pass.num_steps << pass.log2_parts) + 1;  // one checks the rest
  const Grid grid = {dim3(hk_ceil_div(num_warps, warps), num_bands), 32u * warps,
                     static_cast<size_t>(warps * pass.warp_bytes),
                     !job.plan.bytes && pass.num_steps > 1};
  return launch(context, grid, kernel, pass);
}

template <int kType>
hk_status run_loose(hk_context *context, const Pass &pass) {
  using Strand = Loose<kType, kStrand>;
  using Single = Loose<kType, 1>;
  return hk_is_dot(&pass.job) ? run<Strand>(context, pass, dot_edges<Strand>)
                              : run<Single>(context, pass, apply_edges<Single>);
}

template <hk_real kType>
hk_status run_hot(hk_context *context, const Pass &pass) {
  const hk_sddmm_job &job = pass.job;
  const bool is_dot = hk_is_dot(&job);
  if (!could_pack(job) || !is_aligned(job.lhs.values) || !is_aligned(job.rhs.values) ||
      !(is_dot || is_aligned(job.out))) {
    return run_loose<kType>(context, pass);
  }
  using Access = Packed<kType>;
  return run<Access>(context, pass, is_dot ? dot_edges<Access> : apply_edges<Access>);
}

hk_status run_by_type(hk_context *context, const Pass &pass) {
  const hk_matrix &lhs = pass.job.lhs.values, &rhs = pass.job.rhs.values;
  if (lhs.type == HK_F64) return run_loose<HK_F64>(context, pass);
  if (lhs.type != rhs.type || !fits_32_bits(lhs) || !fits_32_bits(rhs) ||
      !fits_32_bits(pass.job.out)) {
    return run_loose<kAnyFloat>(context, pass);
  }
  if (lhs.type == HK_F16) return run_hot<HK_F16>(context, pass);
  if (lhs.type == HK_BF16) return run_hot<HK_BF16>(context, pass);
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
}  // namespace hk

hk_status hk_sddmm_cuda(hk_context *context, const void *data) {
  using namespace hk;
  Pass pass = {with_destination_on_the_right(*static_cast<const hk_sddmm_job *>(data)),
               context->faults};
  const hk_sddmm_job &job = pass.job;
  pass.num_steps = hk_plan_num_cuts(&job.graph);
  const bool finds_cuts = !job.plan.bytes && pass.num_steps > 1;
  // Edge ids usually name every row, so wide rows are cleared afterwards, and only where needed.
  const bool marks =
      hk_maps_edges(&job) && job.out.num_rows > 0 && used_bytes(job.out) >= kMinMarkedBytes;
  int64_t bytes = 0;
  hk_reserve(&bytes, finds_cuts ? pass.num_steps * sizeof(int64_t) : 0);
  const int64_t named_at = hk_reserve(&bytes, marks ? job.out.num_rows : 0);
  char *memory = nullptr;
  HK_TRY(hk_scratch(context, bytes, &memory));
  if (marks) {
    pass.named = reinterpret_cast<uint8_t *>(memory + named_at);
    HK_TRY(hk_cuda_fill(context, pass.named, 0, job.out.num_rows));
  } else if (hk_maps_edges(&job)) {
    HK_TRY(clear(context, job.out, nullptr));
  }
  if (finds_cuts) HK_TRY(find_cuts(context, job.graph, HK_PLAN_STEP, memory));
  pass.cuts = job.plan.bytes ? job.plan.bytes + HK_STAMP_WORDS * sizeof(int64_t) : memory;
  HK_TRY(run_by_type(context, pass));
  return marks ? clear(context, job.out, pass.named) : HK_OK;
}
