// Edge softmax on CUDA, in three launches: one cuts the merge path into *tiles*, one writes every
// row but the hubs (hubs.h) and summarises their pieces, and one writes those.
//
// A block takes a slab of the rows that end in a tile. A tile is a little shorter than a chunk, so
// they usually fit one although the first began earlier. If not, the first is a long row.
#include <cmath>

#include "kernels/message/cuts.cuh"
#include "kernels/softmax/long_rows.cuh"
#include "kernels/softmax/short_rows.cuh"

namespace hk::softmax {
namespace {

// Measured on an H100.
constexpr int kTileSixteenths = 15;  // of a chunk
// A stretch has the geometric mean of this many values and all of them. A shorter one would spread
// a hub wider, but take more blocks, and leave each piece more summaries to merge.
constexpr double kStretchValues = 32;
template <typename Form>
constexpr int kResidentBlocks = Form::kType == HK_F64 ? 1
                                : !Form::kMapped      ? 4
                                : Form::kBackward     ? 2
                                                      : 3;

template <typename Form>
__device__ Summary<Form> &summary_of(const Pass &pass, const hk_piece &piece, int64_t stretch) {
  const int64_t index = hk_summary_index(&piece, stretch) * pass.job.out.width + pass.column();
  return static_cast<Summary<Form> *>(pass.summaries)[index];
}

template <typename Visitor>
__device__ void for_each_piece(const Pass &pass, int64_t stretch, Visitor visitor) {
  const int64_t tile = stretch * pass.stretch_tiles;
  const hk_range cuts = {pass.cut(tile), pass.cut(tile + pass.stretch_tiles)};
#pragma unroll 1
  for (int end = 0; end < 2; end++) {
    hk_piece piece;
    if (hk_find_piece(&pass.job.graph, pass.stretch_items, stretch, cuts, end, &piece)) {
      visitor(piece);
    }
  }
}

// Offsets that do not fit have been reported with the cuts.
template <typename Form>
__device__ void write_tile(const Pass &pass, int64_t tile, Runs<typename Form::Real> &runs) {
  const hk_csr &graph = pass.job.graph;
  hk_range rows = {pass.cut(tile), pass.cut(tile + 1)};
  if (rows.end <= rows.begin || rows.end - rows.begin > pass.tile_items) return;
  const hk_range first = hk_row_slots(&graph, rows.begin);
  hk_range slots = {first.begin, hk_id(&graph.indptr, rows.end)};
  if (first.begin < 0 || first.end < first.begin || slots.end < first.end ||
      slots.end > graph.num_slots) {
    return;
  }
  if (slots.end - slots.begin > pass.chunk_slots()) {
    if (first.end - first.begin <= pass.stretch_items) {
      write_slots<Form>(pass, first, summarise<Form>(pass, first));
    }
    rows.begin++;
    slots.begin = first.end;
  }
  if (slots.begin < slots.end && slots.end - slots.begin <= pass.chunk_slots()) {
    write_short_rows<Form>(pass, rows, slots, runs);
  }
}

// Stretches come before tiles, since they may take longer.
template <typename Form>
__global__ void HK_RESIDENT(kThreads, kResidentBlocks<Form>)
    write_rows(const __grid_constant__ Pass pass) {
  __shared__ Runs<typename Form::Real> runs;
  runs.clear_ends();
  __syncthreads();
  await_previous_kernel();
  admit_next_kernel();
  if (pass.unit() >= pass.num_stretches) {
    write_tile<Form>(pass, pass.unit() - pass.num_stretches, runs);
    return;
  }
  for_each_piece(pass, pass.unit(), [&](const hk_piece &piece) {
    const Summary<Form> summary = summarise<Form>(pass, piece.slots);
    if (pass.rank() == 0 && pass.has_column()) {
      summary_of<Form>(pass, piece, pass.unit()) = summary;
    }
  });
}

// It starts only when the cuts are there, so it finds its pieces while write_rows ends.
template <typename Form>
__global__ void HK_RESIDENT(kThreads, kResidentBlocks<Form>)
    write_hubs_and_padding(const __grid_constant__ Pass pass) {
  const hk_range padding = hk_padding_in(&pass.job.graph, pass.stretch_items, pass.unit());
#pragma unroll 1
  for (int64_t slot = padding.begin; slot < padding.end; slot += pass.chunk_slots()) {
    Chunk<Form>(pass, slot, padding.end).store({});
  }
  for_each_piece(pass, pass.unit(), [&](const hk_piece &piece) {
    await_previous_kernel();
    Summary<Form> hub;
    for (int64_t stretch = piece.stretches.begin + pass.rank();
         pass.has_column() && stretch < piece.stretches.end; stretch += pass.num_ranks()) {
      hub.merge(summary_of<Form>(pass, piece, stretch));
    }
    hub.merge_across_ranks(pass);
    write_slots<Form>(pass, piece.slots, hub);
  });
  await_previous_kernel();  // the next kernel may wait for this one alone
}

// It may have a few units to spare, which find nothing to do.
Grid grid_of(const Pass &pass, int64_t num_units) {
  const int64_t num_layers = hk_ceil_div(num_units, UINT16_MAX);
  const int64_t num_slabs = hk_ceil_div(pass.job.out.width, pass.pitch());
  Grid grid = {dim3(num_slabs, hk_ceil_div(num_units, num_layers), num_layers), kThreads};
  grid.overlaps_previous = true;
  return grid;
}

template <typename Form>
hk_status run(hk_context *context, const Pass &pass) {
  HK_TRY(
      launch(context, grid_of(pass, pass.num_stretches + pass.num_tiles), write_rows<Form>, pass));
  return launch(context, grid_of(pass, pass.num_stretches), write_hubs_and_padding<Form>, pass);
}

template <hk_real kType, bool kMapped>
hk_status run_either_way(hk_context *context, const Pass &pass) {
  return pass.job.backward ? run<Form<kType, kMapped, true>>(context, pass)
                           : run<Form<kType, kMapped, false>>(context, pass);
}

template <hk_real kType>
hk_status run_best_form(hk_context *context, const Pass &pass) {
  return pass.job.graph.edge_ids.data ? run_either_way<kType, true>(context, pass)
                                      : run_either_way<kType, false>(context, pass);
}

// The division follows from the shapes alone.
void divide(Pass *pass) {
  const int64_t width = pass->job.out.width, num_items = hk_num_items(&pass->job.graph);
  while (pass->pitch() < hk_min(width, kMaxPitch)) pass->log2_pitch++;
  pass->tile_items = pass->chunk_slots() / 16 * kTileSixteenths;
  pass->num_tiles = hk_ceil_div(num_items, pass->tile_items);
  // At least a chunk, so that no hub is also a short row.
  const int64_t least_items =
      hk_max(std::sqrt(kStretchValues * num_items / pass->pitch()), pass->chunk_slots());
  pass->stretch_tiles = hk_ceil_div(least_items, pass->tile_items);
  pass->stretch_items = int64_t{pass->stretch_tiles} * pass->tile_items;
  pass->num_stretches = hk_ceil_div(num_items, pass->stretch_items);
}

}  // namespace
}  // namespace hk::softmax

hk_status hk_softmax_cuda(hk_context *context, const void *data) {
  using namespace hk::softmax;
  const auto &job = *static_cast<const hk_softmax_job *>(data);
  Pass pass = {job, context->faults};
  divide(&pass);
  const int64_t num_summaries =
      job.graph.num_slots > pass.stretch_items ? 2 * pass.num_stretches : 0;
  const int64_t summary_bytes = 2 * (job.out.type == HK_F64 ? sizeof(double) : sizeof(float));
  int64_t bytes = 0;
  hk_reserve(&bytes, pass.num_tiles * sizeof(int64_t));
  const int64_t summaries_at = hk_reserve(&bytes, num_summaries * job.out.width * summary_bytes);
  char *scratch = nullptr;
  HK_TRY(hk_scratch_for_arrays(context, bytes, &scratch));
  pass.cuts = reinterpret_cast<const int64_t *>(scratch);
  pass.summaries = scratch + summaries_at;
  HK_TRY(hk::find_cuts(context, job.graph, pass.tile_items, scratch));
  if (job.graph.num_slots == 0 || job.out.width == 0) return HK_OK;
  switch (job.out.type) {
    case HK_F16: return run_best_form<HK_F16>(context, pass);
    case HK_BF16: return run_best_form<HK_BF16>(context, pass);
    case HK_F32: return run_best_form<HK_F32>(context, pass);
    default: return run_best_form<HK_F64>(context, pass);
  }
}
