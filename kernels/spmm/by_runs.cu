// g-SpMM on CUDA in the order of a thorough plan: chooses the slabs, the blocks and the passes, and
// launches window.cuh between a copy of misaligned sources and the join of long rows.
#include "kernels/spmm/form.cuh"
#include "kernels/spmm/window.cuh"

namespace hk::spmm {
namespace {

// Measured on an H100 and an H200.
constexpr int kMinReuse = 20, kMinOddHalvesReuse = 8;  // slots per source
constexpr int kSparseDegree = 32, kDenseDegree = 128;
constexpr int kNarrowRowBytes = 64;
constexpr int kManyWindows = 16;  // for each multiprocessor
constexpr int kScratchBudgets = 10;
constexpr int kMaxLog2Parts = 5;
constexpr int kLineBytes = 128;
constexpr int kMaxSlabsPerPass = 4096;
constexpr int kJoinThreads = 256, kLog2JoinLanes = 3;
constexpr int kBalanceTerms = 4;  // for each thread that verifies the plan, at least

// How a job is divided. It follows from the shapes and the device alone, since it decides the order
// of sums.
struct Schedule {
  int log2_lanes, log2_parts, num_threads;
};

// A thread for each 16 bytes of the copy. Columns past the last are 0.
template <typename Word>
__global__ void copy_columns(const hk_matrix x, int32_t first_column, uint32_t row_pieces,
                             uint4 *copy) {
  constexpr int kWidth = kLaneBytes / sizeof(Word);
  HK_GRID_FOR(piece, x.num_rows * row_pieces) {
    const int64_t row = piece / row_pieces;
    const int32_t column = first_column + static_cast<int32_t>(piece - row * row_pieces) * kWidth;
    const Word *from = reinterpret_cast<const Word *>(hk_row(&x, row)) + column;
    Word words[kWidth];
#pragma unroll
    for (int k = 0; k < kWidth; k++) words[k] = column + k < x.width ? __ldg(from + k) : 0;
    uint4 packed;
    memcpy(&packed, words, sizeof packed);
    copy[piece] = packed;
  }
}

// A warp for each stretch and each few quads of columns, whose groups of lanes take turns with the
// runs.
template <bool kExtremum>
__global__ void join_runs(const __grid_constant__ Sweep sweep, int log2_lanes) {
  constexpr int kInFlight = 4;
  using Sum = Accumulator<float, kQuad, kExtremum>;
  const hk_spmm_job &job = sweep.job;
  if (blockIdx.x == 0) await_previous_kernel();  // or what follows could start before that ends
  const int64_t warp = (int64_t{blockIdx.x} * kJoinThreads + threadIdx.x) / 32;
  const int64_t num_chunks = hk_ceil_div(sweep.num_columns, kQuad << log2_lanes);
  const int64_t stretch = warp / num_chunks;
  if (stretch >= job.runs.num_stretches) return;
  const hk_long_row row = hk_long_row_at(&job.graph, &job.runs, stretch);
  if (row.num_runs == 0) return;
  const int group = lane() >> log2_lanes, num_groups = 32 >> log2_lanes;
  const auto quad =
      static_cast<int32_t>((warp - stretch * num_chunks - group << log2_lanes) + lane());
  const int32_t column = sweep.first_column + quad * kQuad;
  const bool has_columns = quad * kQuad < sweep.num_columns;
  await_previous_kernel();
  if (*sweep.is_unsound) return;
  Sum sum;
  sum.start(INT32_MAX);
  for (int64_t first = group; has_columns && first < row.num_runs;
       first += kInFlight * num_groups) {
    Sum partials[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; i++) {
      partials[i].start(INT32_MAX);
      if (first + i * num_groups >= row.num_runs) continue;
      const int64_t at = sweep.partial_at(hk_partial_of(&row, first + i * num_groups), column);
      *reinterpret_cast<Quad<float> *>(partials[i].values) = quad_at(sweep.partial_values + at, 0);
      if constexpr (kExtremum)
        *reinterpret_cast<Quad<int> *>(partials[i].slots) = quad_at(sweep.partial_slots + at, 0);
    }
#pragma unroll
    for (const Sum &partial : partials) sum.merge_interleaved(partial);
  }
  for (int distance = 16; distance >= 1 << log2_lanes; distance /= 2)
    sum.merge_interleaved(sum.from_lane_above(distance));
  if (group > 0 || !has_columns) return;
#pragma unroll
  for (int k = 0; k < kQuad; k++) {
    if (column + k >= job.out.width) break;
    float value = sum.values[k];
    if constexpr (kExtremum) {
      hk_set_winner(&job, row.row, column + k, sum.slots[k]);
      value *= hk_message_sign(&job);
    } else if (job.reduce == HK_MEAN) {
      value /= static_cast<float>(row.degree);
    }
    store_one(job.out.type, hk_row(&job.out, row.row), column + k, value);
  }
}

// The most heads that a slab of these lanes touches.
int heads_per_slab(const hk_spmm_job &job, int log2_lanes) {
  const int head_lanes = hk_head_width(&job) / columns_per_lane(job), num_lanes = 1 << log2_lanes;
  return num_lanes % head_lanes == 0 ? num_lanes / head_lanes : (num_lanes - 2) / head_lanes + 2;
}

// Large blocks share more of their sources through the L1. A dense graph's windows are halved, so
// that the last blocks end sooner, and a sparse graph's have too little work for a large block.
// Plain sums on a dense graph are bound by the L2, so narrow slabs pay: the L1 holds more of them.
Schedule choose_schedule(const hk_spmm_job &job, const hk_cuda_traits &device) {
  const int64_t degree = job.graph.num_slots / job.graph.num_rows;
  const bool is_bound_by_l2 = degree >= kDenseDegree && is_light(job) &&
                              form_of(job) == HK_FORM_GATHER &&
                              job.out.width * hk_real_bytes(job.out.type) >= 2 * kLineBytes;
  int widest = is_bound_by_l2 ? 3 : 4;
  while (form_of(job) == HK_FORM_HEADS && heads_per_slab(job, widest) > kSlabHeads) widest--;
  const int log2_lanes = max(log2_lanes_for(job, widest), 2);
  const int64_t num_slabs = hk_ceil_div(job.out.width, columns_per_lane(job) << log2_lanes);
  const int64_t num_windows = hk_ceil_div(job.runs.count, HK_WINDOW_RUNS) * num_slabs;
  Schedule schedule = {log2_lanes, 0, kMostWindowThreads};
  if (degree < kSparseDegree || num_windows < device.num_multiprocessors) {
    const bool has_many = num_windows >= kManyWindows * device.num_multiprocessors;
    schedule = {log2_lanes, has_many ? 1 : 3, kMostWindowThreads / 4};
  } else if (degree >= kDenseDegree) {
    schedule.log2_parts = 1;
  } else if (job.out.type != HK_F32 || hk_is_extremum(job.reduce)) {
    schedule = {log2_lanes, 2, kMostWindowThreads / 4};
  }
  // A block of the longest runs may have twice its share of the work, and no more.
  const int64_t num_resident =
      device.num_multiprocessors * kMostWindowThreads / schedule.num_threads;
  while (schedule.log2_parts < kMaxLog2Parts &&
         HK_WINDOW_RUNS >> schedule.log2_parts << job.runs.log2_limit >
             2 * job.graph.num_slots * num_slabs / num_resident) {
    schedule.log2_parts++;
  }
  return schedule;
}

template <hk_real kType, bool kExtremum, int kHeads>
hk_status gather_kind(hk_context *context, Grid grid, const Sweep &sweep) {
  grid.shared_bytes = window_shared_bytes<kHeads>(sweep, grid.threads);
  if constexpr (!kExtremum && kHeads == 1) {
    const hk_csr &graph = sweep.job.graph;
    if (!graph.indices.wide && !graph.edge_ids.data)
      return launch(context, grid, gather_windows<kType, false, 1, true>, sweep);
  }
  return launch(context, grid, gather_windows<kType, kExtremum, kHeads, false>, sweep);
}

template <hk_real kType>
hk_status gather_type(hk_context *context, const Grid &grid, const Sweep &sweep) {
  if (hk_is_extremum(sweep.job.reduce)) return gather_kind<kType, true, 1>(context, grid, sweep);
  return form_of(sweep.job) == HK_FORM_HEADS
             ? gather_kind<kType, false, kSlabHeads>(context, grid, sweep)
             : gather_kind<kType, false, 1>(context, grid, sweep);
}

hk_status gather(hk_context *context, const Sweep &sweep, int num_threads) {
  const hk_real type = sweep.job.out.type;
  const Grid grid = {
      dim3(sweep.num_blocks + sweep.num_balances / (num_threads / 32),
           hk_ceil_div(sweep.num_columns, columns_per_lane(sweep.job) << sweep.log2_lanes)),
      static_cast<unsigned>(num_threads)};
  if (type == HK_BF16) return gather_type<HK_BF16>(context, grid, sweep);
  if (type == HK_F16) return gather_type<HK_F16>(context, grid, sweep);
  return gather_type<HK_F32>(context, grid, sweep);
}

hk_status join(hk_context *context, const Sweep &sweep) {
  const int log2_lanes = hk_log2_from(hk_ceil_div(sweep.job.out.width, kQuad), kLog2JoinLanes);
  const int64_t num_warps =
      sweep.job.runs.num_stretches * hk_ceil_div(sweep.num_columns, kQuad << log2_lanes);
  const dim3 blocks(hk_ceil_div(num_warps, kJoinThreads / 32));
  return launch(context, {blocks, kJoinThreads, 0, true},
                hk_is_extremum(sweep.job.reduce) ? join_runs<true> : join_runs<false>, sweep,
                log2_lanes);
}

// Points the sweep at its columns of x, or at a copy of them with rows that start on a line.
hk_status find_table(hk_context *context, char *copy, Sweep *sweep) {
  const hk_matrix &x = sweep->job.x;
  if (!copy) {
    sweep->table = x.data + sweep->first_column * hk_real_bytes(x.type);
    sweep->table_row_bytes = static_cast<uint32_t>(x.row_bytes);
    return HK_OK;
  }
  const int64_t bytes = sweep->num_columns * hk_real_bytes(x.type);
  sweep->table = copy;
  sweep->table_row_bytes = hk_round_up(bytes, hk_min(hk_power_of_two_from(bytes), kLineBytes));
  const uint32_t row_pieces = sweep->table_row_bytes / kLaneBytes;
  return launch(context, grid_for(context, x.num_rows * row_pieces),
                x.type == HK_F32 ? copy_columns<uint32_t> : copy_columns<uint16_t>, x,
                sweep->first_column, row_pieces, reinterpret_cast<uint4 *>(copy));
}

}  // namespace

// Tiles read ids and write results in sequence, which wins unless there is much to gather. They
// gather rows of odd widths an element at a time, so there the copy pays even with no locality.
bool suits_runs(const hk_spmm_job &job, const hk_cuda_traits &device) {
  if (!job.runs.list || !hk_reads_x(job.op) || form_of(job) == HK_FORM_GENERAL) return false;
  if (job.x.num_rows == 0 || job.graph.num_rows == 0) return false;
  if (job.runs.count >= INT32_MAX || job.graph.num_slots >= INT32_MAX - 64) return false;
  const int64_t reuse = job.graph.num_slots / job.x.num_rows;
  const int64_t row_bytes = job.out.width * hk_real_bytes(job.out.type);
  if (row_bytes <= kNarrowRowBytes) {
    return job.runs.locality == HK_LOCAL && reuse >= kMinReuse &&
           row_bytes >= kNarrowRowBytes / 2 && job.x.num_rows * row_bytes > device.l2_bytes;
  }
  const bool is_odd = row_bytes % kLaneBytes != 0;
  if (job.runs.locality == HK_NO_GAIN && (!is_odd || job.graph.num_slots < HK_FEW_SLOTS))
    return false;
  return reuse >= (is_odd && job.out.type != HK_F32 ? kMinOddHalvesReuse : kMinReuse);
}

hk_status reduce_by_runs(hk_context *context, const hk_spmm_job &job) {
  const hk_cuda_traits device = hk_cuda_device_traits(context);
  const Schedule schedule = choose_schedule(job, device);
  Sweep sweep = {job, context->faults};
  sweep.log2_lanes = schedule.log2_lanes;
  sweep.log2_parts = schedule.log2_parts;
  sweep.num_blocks = hk_ceil_div(job.runs.count, HK_WINDOW_RUNS) << schedule.log2_parts;
  sweep.absent = kAbsent;
  sweep.sign = hk_message_sign(&job);
  sweep.has_f32_weights = job.op != HK_MUL || job.w.type == HK_F32;
  sweep.stores_packed = are_packed(job, job.out, job.arg_u, job.arg_e);
  sweep.num_balances =
      hk_clamp(job.runs.count / (kBalanceTerms * schedule.num_threads), 1,
               device.num_multiprocessors * kMostWindowThreads / schedule.num_threads) *
      (schedule.num_threads / 32);

  // As many slabs in a pass as the budget has room for, but one at least.
  const bool copies = !are_packed(job, job.x);
  const bool extremum = hk_is_extremum(job.reduce);
  const int64_t width = hk_round_up(job.out.width, columns_per_lane(job));
  const int64_t slab_columns = columns_per_lane(job) << schedule.log2_lanes;
  const int64_t column_partial_bytes = 2 * job.runs.num_stretches * sizeof(float);
  const int64_t column_copy_bytes = copies * job.x.num_rows * hk_real_bytes(job.x.type);
  const int64_t slab_bytes =
      slab_columns * ((1 + extremum) * column_partial_bytes + column_copy_bytes);
  const int64_t num_slabs = hk_ceil_div(width, slab_columns);
  const int64_t num_passes = hk_ceil_div(
      num_slabs,
      hk_clamp(kScratchBudgets * hk_scratch_budget(&job) / slab_bytes, 1, kMaxSlabsPerPass));
  const int64_t pass_columns = hk_ceil_div(num_slabs, num_passes) * slab_columns;

  int64_t bytes = 0;
  hk_reserve(&bytes, sweep.num_balances * sizeof(uint64_t));
  const int64_t verdict_at = hk_reserve(&bytes, sizeof(int));
  const int64_t values_at = hk_reserve(&bytes, pass_columns * column_partial_bytes);
  const int64_t slots_at = hk_reserve(&bytes, extremum * pass_columns * column_partial_bytes);
  const int64_t padded_columns =
      pass_columns == slab_columns
          ? slab_columns
          : hk_round_up(pass_columns, kLineBytes / hk_real_bytes(job.x.type));
  const int64_t copy_at = hk_reserve(&bytes, padded_columns * column_copy_bytes);
  char *memory = nullptr;
  HK_TRY(hk_scratch(context, bytes, &memory));
  sweep.balances = reinterpret_cast<uint64_t *>(memory);
  sweep.is_unsound = reinterpret_cast<int *>(memory + verdict_at);
  sweep.partial_values = reinterpret_cast<float *>(memory + values_at);
  sweep.partial_slots = reinterpret_cast<int32_t *>(memory + slots_at);

  for (; sweep.first_column < width; sweep.first_column += pass_columns) {
    sweep.num_columns = hk_min(pass_columns, width - sweep.first_column);
    HK_TRY(find_table(context, copies ? memory + copy_at : nullptr, &sweep));
    HK_TRY(gather(context, sweep, schedule.num_threads));
    if (sweep.num_balances > 0) {
      HK_TRY(settle_balance(context, sweep.plan(), sweep.num_balances, sweep.balances,
                            sweep.is_unsound));
    }
    HK_TRY(join(context, sweep));
    sweep.num_balances = 0;
  }
  return HK_OK;
}

}  // namespace hk::spmm
