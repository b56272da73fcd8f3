// Attention on CUDA: chooses each pass's geometry and kind of access, and launches walk.cuh.
#include "kernels/attention/walk.cuh"
#include "kernels/runs/audit.cuh"

namespace hk::attention {
namespace {

// Measured on an H200.
constexpr int kSplitSlots = 16;  // of a row of the mean length, for each split
constexpr int kTurnItems = 32;   // rows and slots that make a team worth launching
constexpr int kMaxGridHeight = 65535;

Geometry choose_geometry(const hk_attention_pass &pass) {
  const hk_csr &graph = pass.work.graph;
  const int32_t width = max(max(pass.key_width, pass.value_width), 1);
  Geometry geometry = {hk_log2_from(hk_ceil_div(width, kColumns), 5)};
  geometry.num_chunks = static_cast<int32_t>(hk_ceil_div(width, kChunkColumns));
  geometry.log2_slab_lanes = hk_log2_from(int64_t{pass.num_heads} << geometry.log2_head_lanes, 5);
  geometry.log2_slab_lanes = max(geometry.log2_slab_lanes, geometry.log2_head_lanes);
  // Teams wait for the longest of their runs, and splits idle on a short one.
  const int64_t degree = graph.num_slots / hk_max(graph.num_rows, 1);
  const int log2_splits = hk_log2_from(degree / kSplitSlots, 5 - geometry.log2_slab_lanes);
  geometry.log2_team_lanes = geometry.log2_slab_lanes + log2_splits;
  const int log2_turns = hk_log2_from(kTurnItems / (degree + 1), geometry.log2_team_lanes);
  geometry.runs_per_warp = 32 >> geometry.log2_team_lanes << log2_turns;
  return geometry;
}

bool is_narrow(const hk_matrix &matrix) {
  return hk_max(matrix.num_rows, matrix.row_bytes) <= INT32_MAX;
}

bool is_packed(const hk_attention_job &job) {
  const hk_attention_pass &pass = job.passes[0];
  bool all = pass.key_width % kColumns == 0 && pass.value_width % kColumns == 0;
  const auto require = [&](std::initializer_list<hk_matrix> matrices, bool are_vectors) {
    for (const hk_matrix &matrix : matrices) {
      const uintptr_t bits = reinterpret_cast<uintptr_t>(matrix.data) | matrix.row_bytes;
      all &= is_narrow(matrix) &&
             (!are_vectors || bits % (kColumns * hk_real_bytes(matrix.type)) == 0);
    }
  };
  require({job.notes.out, job.notes.tangent}, true);
  require({job.notes.dst_scores}, false);
  for (const hk_attention_pass &each : job.passes) {
    require({each.own_values, each.values, each.first, each.second}, true);
    require({each.own_keys, each.keys}, !hk_is_gat(pass.kind));
  }
  return all;
}

using PassKernel = void (*)(Pass);

struct Kernels {
  PassKernel walk[5];  // by hk_attention_kind
  void (*take_notes)(NoteTaking);
};

using AnyFloats = Loose<float, true>;

template <typename Access, typename GatAccess = Access>
constexpr Kernels kKernels = {
    {walk_runs<GatForward<GatAccess>>, walk_runs<DotForward<Access>>,
     walk_runs<GatBySource<GatAccess>>, walk_runs<DotBackward<Access, HK_DOT_BY_DESTINATION>>,
     walk_runs<DotBackward<Access, HK_DOT_BY_SOURCE>>},
    take_notes<Access>};

const Kernels &choose_kernels(const hk_attention_job &job) {
  const hk_real type = job.passes[0].values.type;
  if (type == HK_F64) return kKernels<Loose<double>>;
  if (!is_packed(job)) {
    return type == HK_F32 ? kKernels<AnyFloats, Loose<float>> : kKernels<AnyFloats>;
  }
  if (type == HK_F32) return kKernels<Packed<HK_F32>>;
  return type == HK_F16 ? kKernels<Packed<HK_F16>> : kKernels<Packed<HK_BF16>>;
}

PassKernel choose_join(hk_real type) {
  return type == HK_F64 ? join_long_rows<Loose<double>> : join_long_rows<AnyFloats>;
}

int64_t num_slabs(const Pass &pass) {
  return hk_ceil_div(pass.num_heads, 1 << pass.geometry.log2_slab_heads());
}

hk_status run_pass(hk_context *context, PassKernel walk, Pass pass) {
  const hk_runs &runs = pass.work.runs;
  HK_TRY(runs.list ? check_runs(context, pass.work, pass.is_unsound)
                   : hk_cuda_fill(context, pass.is_unsound, 0, sizeof(int)));
  const int64_t num_blocks = hk_ceil_div(runs.count, kWarps * pass.geometry.runs_per_warp);
  bool has_walked = false;
  for (; num_blocks > 0 && pass.first_slab < num_slabs(pass); pass.first_slab += kMaxGridHeight) {
    const dim3 blocks(num_blocks, hk_min(num_slabs(pass) - pass.first_slab, kMaxGridHeight));
    HK_TRY(launch(context, {blocks, 32 * kWarps}, walk, pass));
    has_walked = true;
  }
  const int64_t num_pieces = int64_t{pass.num_heads} * pass.geometry.num_chunks;
  const dim3 blocks(hk_ceil_div(runs.num_stretches, kJoinStretches) + 1,
                    hk_clamp(num_pieces, 1, kMaxGridHeight));
  return launch(context, {blocks, 32, 0, has_walked}, choose_join(pass.values.type), pass);
}

hk_status run(hk_context *context, const hk_attention_job &job) {
  const int64_t four_bytes = job.passes[0].values.type == HK_F64 ? 32 : 16;
  Pass passes[2] = {};
  int64_t partial_bytes = 0;
  for (int i = 0; i < job.num_passes; i++) {
    const hk_attention_pass &given = job.passes[i];
    Pass &pass = passes[i] = {given, context->faults, choose_geometry(given), given.factor,
                              given.dropout.scale};
    pass.narrow_bound = hk_min(given.work.graph.indices.bound, int64_t{1} << 31);
    const int64_t num_records = 2 * pass.work.runs.num_stretches * pass.num_heads;
    partial_bytes = hk_max(partial_bytes, num_records * pass.record_fours() * four_bytes);
  }

  const Pass &last = passes[job.num_passes - 1];
  Notes notes = {nullptr, job.notes.grad.num_rows, last.geometry.log2_slab_heads()};
  notes.row_bytes = four_bytes << notes.log2_slab_heads;
  const int64_t num_notes = num_slabs(last) * notes.num_rows << notes.log2_slab_heads;
  int64_t bytes = 0;
  hk_reserve(&bytes, num_notes * four_bytes);
  const int64_t partials_at = hk_reserve(&bytes, partial_bytes);
  const int64_t verdicts_at = hk_reserve(&bytes, job.num_passes * sizeof(int));
  HK_TRY(hk_scratch_for_arrays(context, bytes, &notes.memory));

  const Kernels &kernels = choose_kernels(job);
  if (num_notes > 0) {
    const NoteTaking taking = {
        job.notes, notes, last.geometry, last.num_heads, last.value_width, hk_is_gat(last.kind)};
    const int64_t num_lanes = notes.num_rows * last.num_heads << last.geometry.log2_head_lanes;
    HK_TRY(launch(context, grid_for(context, num_lanes), kernels.take_notes, taking));
  }
  for (int i = 0; i < job.num_passes; i++) {
    passes[i].notes = notes;
    passes[i].partials = notes.memory + partials_at;
    passes[i].is_unsound = reinterpret_cast<int *>(notes.memory + verdicts_at) + i;
    HK_TRY(run_pass(context, kernels.walk[passes[i].kind], passes[i]));
  }
  return HK_OK;
}

}  // namespace
}  // namespace hk::attention

hk_status hk_attention_cuda(hk_context *context, const void *data) {
  return hk::attention::run(context, *static_cast<const hk_attention_job *>(data));
}
