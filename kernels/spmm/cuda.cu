// g-SpMM on CUDA: chooses the tiles, the slabs and the kind of lane, and launches reduce.cuh.
#include "kernels/spmm/form.cuh"
#include "kernels/spmm/reduce.cuh"

namespace hk::spmm {
namespace {

// Measured on an H100.
constexpr int kEnoughBlocks = 3, kManyBlocks = 12;  // for each multiprocessor
constexpr int kMaxTileItems = 2048;
constexpr int kMaxGeneralTileItems = 1024;  // its slots take more shared memory
constexpr int kNearRows = 8;                // for each group of lanes
constexpr int kMinReuse = 8;                // slots per source
constexpr int kMaxSlabsPerPass = 4096;
constexpr int64_t kFreeScratchBytes = 64 << 10;  // not worth a second pass to save

// How a job is divided. It follows from the shapes and the device alone, since it decides the order
// of sums: whichever lane the alignment then allows, the bits are the same.
struct Schedule {
  int log2_lanes, tile_items;
  int64_t num_tiles;
  int32_t pass_columns;
};

int64_t value_bytes(const hk_spmm_job &job) { return job.out.type == HK_F64 ? 8 : 4; }
int64_t item_bytes(const hk_spmm_job &job) {
  return hk_is_extremum(job.reduce) ? sizeof(uint16_t) : 0;
}

// Each slab rereads the ids and the weights, so wide slabs are cheaper. But where sources are read
// often, a slab narrow enough for more of it to stay in L2 gains more than that.
int choose_log2_lanes(const hk_spmm_job &job, const hk_cuda_traits &device) {
  const hk_form form = form_of(job);
  const int64_t num_sources = hk_gathered(&job)->num_rows;
  const bool reused = job.graph.num_slots >= kMinReuse * num_sources;
  const auto overflows_l2 = [&](int log2_lanes) {
    return (num_sources * kLaneBytes << log2_lanes) > device.l2_bytes;
  };
  int widest = 4;
  if (form == HK_FORM_GENERAL || job.out.width % columns_per_lane(job) != 0) {
    widest = 5;  // rows that straddle sectors waste less of a wide slab
  } else if (form == HK_FORM_HEADS) {
    widest = reused && !overflows_l2(3) ? 4 : 5;  // its weights cost more to reread
  } else if (reused && overflows_l2(4)) {
    widest = 3;
  }
  return log2_lanes_for(job, widest);
}

// Large tiles spread a block's fixed costs, but there must be enough of them to fill the device.
int choose_tile_items(const hk_spmm_job &job, const hk_cuda_traits &device, int log2_lanes,
                      int most_items) {
  const int64_t num_items = hk_num_items(&job.graph);
  if (num_items <= HK_PLAN_STEP * 2) return HK_PLAN_STEP * 2;  // one launch, and no scratch
  const int64_t num_slabs = hk_ceil_div(job.out.width, columns_per_lane(job) << log2_lanes);
  const auto blocks_per_multiprocessor = [&](int items) {
    return num_items / items * num_slabs / device.num_multiprocessors;
  };
  // Few, wide groups take long over a tile, which lengthens the last wave of blocks.
  const bool slow =
      log2_lanes == 5 || (log2_lanes == 4 && blocks_per_multiprocessor(most_items) < kManyBlocks);
  int items = slow ? min(most_items, kMaxTileItems / 2) : most_items;
  // Nearby rows often share sources, which are cached only if the rows run at nearly the same time.
  const int64_t row_items = num_items / hk_max(job.graph.num_rows, 1) + 1;
  const bool needs_near = is_light(job) && job.out.width % columns_per_lane(job) == 0;
  const int64_t near_items =
      kNearRows * (needs_near ? 1 : 2) * (kThreads >> log2_lanes) * row_items;
  while (items > 2 * HK_PLAN_STEP && items > near_items) items /= 2;
  while (items > HK_PLAN_STEP && blocks_per_multiprocessor(items) < kEnoughBlocks) items /= 2;
  return items;
}

Schedule choose_schedule(const hk_spmm_job &job, const hk_cuda_traits &device) {
  const int64_t num_items = hk_num_items(&job.graph);
  const int most_items = form_of(job) == HK_FORM_GENERAL ? kMaxGeneralTileItems : kMaxTileItems;
  Schedule schedule = {choose_log2_lanes(job, device)};
  schedule.tile_items = choose_tile_items(job, device, schedule.log2_lanes, most_items);

  // Partial results must fit the budget: first by fewer slabs in a pass, then by larger tiles, and
  // last by narrower slabs.
  const int64_t budget = hk_max(hk_scratch_budget(&job), kFreeScratchBytes);
  for (;;) {
    schedule.num_tiles = job.graph.num_rows == 0 ? 0 : hk_ceil_div(num_items, schedule.tile_items);
    const int64_t slab_columns = columns_per_lane(job) << schedule.log2_lanes;
    const int64_t slab_bytes = 2 * slab_columns * (value_bytes(job) + item_bytes(job));
    const int64_t tile_budget =
        budget / hk_max(schedule.num_tiles, 1) - int64_t{sizeof(Span) + sizeof(int64_t)};
    if (tile_budget >= slab_bytes ||
        (schedule.log2_lanes == 0 && schedule.tile_items >= most_items)) {
      const int64_t num_slabs = hk_max(hk_ceil_div(job.out.width, slab_columns), 1);
      const int64_t num_passes =
          hk_ceil_div(num_slabs, hk_clamp(tile_budget / slab_bytes, 1, kMaxSlabsPerPass));
      schedule.pass_columns =
          static_cast<int32_t>(hk_ceil_div(num_slabs, num_passes) * slab_columns);
      return schedule;
    }
    if (schedule.tile_items < most_items) {
      schedule.tile_items = min(2 * schedule.tile_items, most_items);
    } else {
      schedule.log2_lanes--;
    }
  }
}

// Gives the pass its cuts and the memory for rows that cross tiles.
hk_status prepare(hk_context *context, const Schedule &schedule, Pass *pass) {
  const hk_spmm_job &job = pass->job;
  if (schedule.num_tiles <= 1) return HK_OK;
  const int64_t num_partials = 2 * schedule.num_tiles * schedule.pass_columns;
  int64_t bytes = 0;
  const int64_t spans_at = hk_reserve(&bytes, schedule.num_tiles * sizeof(Span));
  const int64_t values_at = hk_reserve(&bytes, num_partials * value_bytes(job));
  const int64_t items_at = hk_reserve(&bytes, num_partials * item_bytes(job));
  const int64_t cuts_at =
      hk_reserve(&bytes, job.plan.bytes ? 0 : schedule.num_tiles * sizeof(int64_t));
  char *memory = nullptr;
  HK_TRY(hk_scratch(context, bytes, &memory));
  pass->spans = reinterpret_cast<Span *>(memory + spans_at);
  pass->partial_values = memory + values_at;
  pass->partial_items = reinterpret_cast<uint16_t *>(memory + items_at);
  if (job.plan.bytes) {
    pass->cuts = job.plan.bytes + HK_STAMP_WORDS * sizeof(int64_t);
    pass->cut_stride = schedule.tile_items / HK_PLAN_STEP;
    return HK_OK;
  }
  pass->cuts = memory + cuts_at;
  pass->cut_stride = 1;
  return find_cuts(context, job.graph, schedule.tile_items, memory + cuts_at);
}

template <typename Lane, bool kExtremum>
hk_status run_passes(hk_context *context, const Schedule &schedule, Pass pass) {
  using Real = typename Lane::Real;
  const int64_t width = pass.job.out.width;
  const bool found_cuts = pass.spans && !pass.job.plan.bytes;
  const int slab_columns = Lane::kWidth << pass.log2_lanes;
  pass.num_columns = schedule.pass_columns;
  for (pass.first_column = 0; pass.first_column < hk_max(width, 1);
       pass.first_column += pass.num_columns) {
    const bool is_first = pass.first_column == 0;
    const bool checks_rest = is_first && (pass.job.plan.bytes || pass.num_tiles == 0);
    const int64_t num_columns = hk_clamp(width - pass.first_column, 1, pass.num_columns);
    const dim3 blocks(pass.num_tiles + checks_rest, hk_ceil_div(num_columns, slab_columns));
    const Grid tiles = {blocks, kThreads, Tile<Lane>::shared_bytes(pass.tile_items),
                        is_first && found_cuts};
    HK_TRY(launch(context, tiles, reduce_tiles<Lane, kExtremum>, pass));
    if (pass.num_tiles == 0) break;
    if (!pass.spans) continue;
    const int64_t num_threads = pass.num_tiles * pass.num_columns * sizeof(Real) / kLaneBytes;
    const Grid spans = {dim3(hk_ceil_div(num_threads, 128)), 128, 0, true};
    HK_TRY(launch(context, spans, join_spans<Real, kExtremum>, pass));
  }
  return HK_OK;
}

template <typename Lane>
hk_status run(hk_context *context, const Schedule &schedule, const Pass &pass) {
  return hk_is_extremum(pass.job.reduce) ? run_passes<Lane, true>(context, schedule, pass)
                                         : run_passes<Lane, false>(context, schedule, pass);
}

template <hk_real kType>
hk_status run_hot(hk_context *context, const Schedule &schedule, const Pass &pass, hk_form form) {
  const hk_spmm_job &job = pass.job;
  const bool packed = are_packed(job, *hk_gathered(&job), job.out, job.arg_u, job.arg_e);
  if (form == HK_FORM_GATHER && packed)
    return run<GatherLane<kType, true>>(context, schedule, pass);
  if (packed) return run_passes<HeadLane<kType>, false>(context, schedule, pass);
  if (form == HK_FORM_GATHER) return run<GatherLane<kType, false>>(context, schedule, pass);
  return run<GeneralLane<float>>(context, schedule, pass);
}

}  // namespace
}  // namespace hk::spmm

hk_status hk_spmm_cuda(hk_context *context, const void *data) {
  using namespace hk::spmm;
  const auto &job = *static_cast<const hk_spmm_job *>(data);
  const hk_cuda_traits device = hk_cuda_device_traits(context);
  if (suits_runs(job, device)) return reduce_by_runs(context, job);
  const Schedule schedule = choose_schedule(job, device);
  Pass pass = {job, context->faults};
  pass.num_tiles = schedule.num_tiles;
  pass.tile_items = schedule.tile_items;
  pass.log2_lanes = schedule.log2_lanes;
  HK_TRY(prepare(context, schedule, &pass));
  const hk_form form = form_of(job);
  if (job.out.type == HK_F64) return run<GeneralLane<double>>(context, schedule, pass);
  if (form == HK_FORM_GENERAL) return run<GeneralLane<float>>(context, schedule, pass);
  if (job.out.type == HK_BF16) return run_hot<HK_BF16>(context, schedule, pass, form);
  if (job.out.type == HK_F16) return run_hot<HK_F16>(context, schedule, pass, form);
  return run_hot<HK_F32>(context, schedule, pass, form);
}
