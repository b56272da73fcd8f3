// The CUDA kernel of g-SpMM by runs (kernels/runs/runs.h).
//
// A block takes a window of the plan's list, or every few of its runs, and a slab of the columns.
// It has a multiprocessor to itself where it can, and little shared memory, so that the L1 keeps
// the sources that the window reads again and again. Its warps draw *tasks*, longest first: one
// long run for the whole warp, or a short one for each group of lanes. A task goes in *batches* of
// a slot for each lane, and the ids and weights of the next batch travel while this one is
// gathered.
#ifndef HOPKIT_KERNELS_SPMM_WINDOW_CUH
#define HOPKIT_KERNELS_SPMM_WINDOW_CUH

#include "kernels/runs/audit.cuh"
#include "kernels/runtime/warp.cuh"
#include "kernels/spmm/accumulator.cuh"

namespace hk::spmm {

constexpr int kMostWindowThreads = 1024;
constexpr int kSharedLength = 64;  // from which a run is shared by a warp
constexpr int kSlabHeads = 4;  // the most heads, each with its own weights, that a slab may touch

constexpr uint32_t kAbsent = ~0u;  // the scale of a slot with no edge: a NaN that no product gives

// One launch, over the columns [first_column, first_column + num_columns). Slots fit an int.
struct Sweep {
  hk_spmm_job job;
  hk_faults faults;
  const char *table;  // the rows of x from first_column on, in aligned pieces of 16 bytes
  uint32_t table_row_bytes;
  int32_t first_column, num_columns;  // the latter a multiple of a lane's
  int32_t log2_lanes, log2_parts;     // of a group; of a window
  int32_t num_blocks;                 // that have runs. The rest verify the plan
  uint32_t absent;                    // kAbsent, where the compiler cannot see it
  float sign;
  bool stores_packed, has_f32_weights;
  float *partial_values;  // both [hk_partial_index][num_columns]
  int32_t *partial_slots;
  uint64_t *balances;
  int64_t num_balances;
  int *is_unsound;  // the verdict on the plan

  __device__ int64_t partial_at(int64_t index, int32_t column) const {
    return index * num_columns + (column - first_column);
  }
  __host__ __device__ hk_runs_job plan() const { return {job.graph, job.plan, job.runs}; }
};

struct alignas(16) StagedRun {
  int32_t row, begin, length;
  int32_t partial;  // -1 for a whole row
};

// A warp's batch, by lane.
template <int kHeads>
struct alignas(16) StagedBatch {
  uint32_t ids[32];
  uint32_t scales[kHeads][32 + kQuad * (kHeads > 1)];  // padded against bank conflicts
};

template <int kHeads>
size_t window_shared_bytes(const Sweep &sweep, int num_threads) {
  return (HK_WINDOW_RUNS >> sweep.log2_parts) * sizeof(StagedRun) +
         num_threads / 32 * sizeof(StagedBatch<kHeads>);
}

// Writes a lane's columns of a finished row.
template <hk_real kType, bool kExtremum, typename Sum>
__device__ void store_run_row(const Sweep &sweep, Sum sum, StagedRun run, int32_t column) {
  using Lane = RowLane<kType, true>;
  const hk_spmm_job &job = sweep.job;
  if (run.length == 0 || kExtremum || job.reduce == HK_MEAN) {
#pragma unroll
    for (float &value : sum.values) {
      value = run.length == 0 ? job.empty_value
              : kExtremum     ? value * hk_message_sign(&job)
                              : value / static_cast<float>(run.length);
    }
  }
  char *row = hk_row(&job.out, run.row);
  if (sweep.stores_packed) {
    __stcs(reinterpret_cast<uint4 *>(row + column * hk_real_bytes(kType)), Lane::pack(sum.values));
  } else {
#pragma unroll
    for (int k = 0; k < Lane::kWidth; k++) {
      if (column + k < job.out.width) store_one(kType, row, column + k, sum.values[k]);
    }
  }
  if constexpr (kExtremum) {
    const auto store = [&](const hk_arg_matrix &args, const hk_ids &ids) {
      if (!args.data) return;
#pragma unroll
      for (int first = 0; first < Lane::kWidth; first += kQuad) {
        int64_t winners[kQuad];
#pragma unroll
        for (int k = 0; k < kQuad; k++)
          winners[k] = run.length > 0 ? hk_edge_id(&ids, sum.slots[first + k]) : -1;
        if (sweep.stores_packed) {
          store_packed_args(args, run.row, column + first, winners);
          continue;
        }
#pragma unroll
        for (int k = 0; k < kQuad; k++) {
          if (column + first + k < job.out.width)
            hk_set_arg(&args, run.row, column + first + k, winners[k]);
        }
      }
    };
    store(job.arg_u, job.graph.indices);
    store(job.arg_e, job.graph.edge_ids);
  }
}

// One thread's share of a warp's work. A *plain* job has int32 ids and no edge ids.
template <hk_real kType, bool kExtremum, int kHeads, bool kIsPlain>
class Gatherer {
  using Lane = RowLane<kType, true>;
  using Batch = StagedBatch<kHeads>;
  using Sum = Accumulator<float, Lane::kWidth, kExtremum>;
  // In flight: as many as the registers have room for.
  static constexpr int kQuads = kType == HK_F32 && !kExtremum && kHeads == 1 ? 2 : 1;

 public:
  // The first `num_shared` of the runs are each shared by a warp.
  __device__ Gatherer(const Sweep &sweep, const StagedRun *runs, int num_shared, Batch &batch)
      : sweep_(sweep), runs_(runs), num_shared_(num_shared), batch_(batch) {
    // A lane with no columns loads the slab's first, which spares a test for each load.
    const int32_t own = has_columns() ? column() : slab_begin();
    table_ = pinned(sweep.table + (own - sweep.first_column) * hk_real_bytes(kType));
    if constexpr (kHeads > 1) {
      first_head_ = slab_begin() / hk_head_width(&sweep.job);
      own_head_ = own / hk_head_width(&sweep.job) - first_head_;
    }
  }

  __device__ void work(int *next_task) {
    const int log2_groups = 5 - sweep_.log2_lanes;
    const int num_tasks = num_shared_ + ((num_runs() - num_shared_ - 1) >> log2_groups) + 1;
    int task = threadIdx.x / 32;
    if (task >= num_tasks) return;
    open(task);
    fetch();
    Sum sum;
    sum.start(slot_ - place_in_team(task));
    for (;;) {
      stage();
      const int current = task, first_slot = slot_ - own_lane();
      const int team = task < num_shared_ ? 32 : num_lanes();
      const int most = warp_fold<Fold::kMax>(left_);
      slot_ += team;
      left_ -= team;
      if (most <= team) {
        if (lane() == 0) task = atomicAdd(next_task, 1);
        task = __shfl_sync(kWholeWarp, task, 0);
        open(task);
      }
      fetch();
      gather(min(most, num_lanes()), first_slot, sum);
      if (most > team) continue;
      finish(current, sum);
      if (task >= num_tasks) return;
      sum.start(slot_ - place_in_team(task));
    }
  }

 private:
  __device__ int num_lanes() const { return 1 << sweep_.log2_lanes; }
  __device__ int own_lane() const { return threadIdx.x & (num_lanes() - 1); }
  __device__ int num_runs() const { return HK_WINDOW_RUNS >> sweep_.log2_parts; }
  __device__ int32_t slab_begin() const {
    return sweep_.first_column + (blockIdx.y * Lane::kWidth << sweep_.log2_lanes);
  }
  __device__ int32_t column() const { return slab_begin() + own_lane() * Lane::kWidth; }
  __device__ bool has_columns() const {
    return column() < sweep_.first_column + sweep_.num_columns;
  }
  __device__ bool has_f32_weights() const { return kType == HK_F32 || sweep_.has_f32_weights; }
  __device__ int place_in_team(int task) const { return task < num_shared_ ? lane() : own_lane(); }

  __device__ StagedRun run_of(int task) const {
    const int index =
        task < num_shared_
            ? task
            : num_shared_ + (((task - num_shared_) * 32 + lane()) >> sweep_.log2_lanes);
    return index < num_runs() ? runs_[index] : StagedRun{-1, 0, 0, -1};
  }

  __device__ void open(int task) {
    const StagedRun run = run_of(task);
    slot_ = run.begin + place_in_team(task);
    left_ = run.length - place_in_team(task);
  }

  // Starts the loads for the lane's slot. Only an edge id is waited for.
  __device__ void fetch() {
    const hk_spmm_job &job = sweep_.job;
    const hk_csr &graph = job.graph;
    if (left_ <= 0) return;
    const uint32_t slot = slot_;
    const auto *words = static_cast<const uint32_t *>(graph.indices.data);
    if constexpr (kIsPlain) {
      id_.x = __ldcs(words + slot);
      if (job.w.data) fetch_weights(slot);
    } else {
      id_ = graph.indices.wide ? __ldcs(reinterpret_cast<const uint2 *>(words) + slot)
                               : uint2{__ldcs(words + slot), 0};
      if (!job.w.data) return;
      const int64_t edge = hk_edge_id(&graph.edge_ids, slot);
      has_edge_ = !graph.edge_ids.data || hk_check_id(&sweep_.faults, &graph.edge_ids, slot, edge);
      if (has_edge_) fetch_weights(static_cast<uint32_t>(edge));
    }
  }

  __device__ void fetch_weights(uint32_t edge) {
    const hk_matrix &w = sweep_.job.w;
    const char *row = w.data + uint64_t{edge} * static_cast<uint32_t>(w.row_bytes);
#pragma unroll
    for (int h = 0; h < kHeads; h++) {
      const int32_t head = first_head_ + h;
      if (h > 0 && head >= static_cast<int32_t>(w.width)) break;
      weights_[h] = has_f32_weights() ? __ldcs(reinterpret_cast<const uint32_t *>(row) + head)
                                      : __ldcs(reinterpret_cast<const uint16_t *>(row) + head);
    }
  }

  // Checks what was fetched and hands it to the lane's group. A slot with no edge reads source 0.
  __device__ void stage() {
    const hk_ids &indices = sweep_.job.graph.indices;
    const bool in_range = id_.x < static_cast<uint32_t>(indices.bound) && id_.y == 0;
    if (left_ > 0 && !in_range)
      hk_report(&sweep_.faults, HK_RULE_ID_RANGE, indices.parameter, slot_);
    const bool present = left_ > 0 && in_range && has_edge_;
    __syncwarp();
    batch_.ids[lane()] = present ? id_.x : 0;
#pragma unroll
    for (int h = 0; h < kHeads; h++) {
      const float weight =
          has_f32_weights() ? __uint_as_float(weights_[h]) : widen(kType, weights_[h]);
      batch_.scales[h][lane()] =
          present ? __float_as_uint(__fmul_rn(weight, sweep_.sign)) : kAbsent;
    }
    __syncwarp();
  }

  // Adds kCount slots of the group's share of the batch, from `step` on.
  template <int kCount>
  __device__ void add(int step, int first_slot, Sum &sum) const {
    const int first = lane() - own_lane() + step;
    typename Lane::Row rows[kCount];
#pragma unroll
    for (int i = 0; i < kCount; i += kQuad) {
      const Quad<uint32_t> ids = quad_at(batch_.ids, first + i);
#pragma unroll
      for (int j = 0; j < kQuad; j++) {
        const char *from = table_ + uint64_t{ids.at[j]} * sweep_.table_row_bytes;
        const uint4 words = __ldg(reinterpret_cast<const uint4 *>(from));
        rows[i + j] = {{words.x, words.y, words.z, words.w}};
      }
    }
    // Depending on every row keeps the compiler from waiting for one before it asks for the rest.
    uint32_t absent = sweep_.absent;
#pragma unroll
    for (int i = 0; i < kCount; i++) absent |= rows[i].words[0];
#pragma unroll
    for (int i = 0; i < kCount; i += kQuad) {
      const Quad<uint32_t> scales = quad_at(batch_.scales[own_head_], first + i);
#pragma unroll
      for (int j = 0; j < kQuad; j++) {
        const bool present = scales.at[j] != absent;
#pragma unroll
        for (int k = 0; k < Lane::kWidth; k++) {
          sum.add_if(present, k, {Lane::value(rows[i + j], k), __uint_as_float(scales.at[j])},
                     first_slot + step + i + j);
        }
      }
    }
  }

  __device__ void gather(int num_steps, int first_slot, Sum &sum) const {
    int step = 0;
    if constexpr (kQuads > 1) {
#pragma unroll 1
      for (; step + kQuad < num_steps; step += 2 * kQuad) add<2 * kQuad>(step, first_slot, sum);
    }
#pragma unroll 1
    for (; step < num_steps; step += kQuad) add<kQuad>(step, first_slot, sum);
  }

  __device__ void finish(int task, Sum sum) const {
    if (task < num_shared_) {
#pragma unroll 1
      for (int distance = 16; distance >= num_lanes(); distance /= 2)
        sum.merge_interleaved(sum.from_lane_above(distance));
    }
    const StagedRun run = run_of(task);
    if (run.row < 0 || !has_columns() || place_in_team(task) >= num_lanes()) return;
    if (run.partial < 0) return store_run_row<kType, kExtremum>(sweep_, sum, run, column());
    const int64_t at = sweep_.partial_at(run.partial, column());
#pragma unroll
    for (int k = 0; k < Lane::kWidth; k += kQuad) {
      *reinterpret_cast<Quad<float> *>(sweep_.partial_values + at + k) = quad_at(sum.values, k);
      if constexpr (kExtremum)
        *reinterpret_cast<Quad<int> *>(sweep_.partial_slots + at + k) = quad_at(sum.slots, k);
    }
  }

  const Sweep &sweep_;
  const StagedRun *runs_;
  const int num_shared_;
  Batch &batch_;
  const char *table_;                      // at the lane's first column
  int32_t first_head_ = 0, own_head_ = 0;  // of the slab; counted from that
  // The lane's slot in the batch that is being fetched, and the run's slots from that one on.
  int slot_ = 0, left_ = 0;
  uint2 id_ = {};
  uint32_t weights_[kHeads] = {0x3f800000};  // 1, for a job with none
  bool has_edge_ = true;
};

// A grid of parts of windows by slabs, and in the last slab of the first pass some blocks more.
template <hk_real kType, bool kExtremum, int kHeads, bool kIsPlain>
__global__ void HK_RESIDENT(kMostWindowThreads, 1)
    gather_windows(const __grid_constant__ Sweep sweep) {
  extern __shared__ __align__(16) char shared[];
  __shared__ int next_task;
  const hk_spmm_job &job = sweep.job;
  const int num_warps = blockDim.x / 32, warp = threadIdx.x / 32;
  if (blockIdx.x >= sweep.num_blocks) {
    admit_next_kernel();
    if (blockIdx.y + 1 < gridDim.y) return;
    return add_balance(sweep.faults, sweep.plan(),
                       int64_t{blockIdx.x - sweep.num_blocks} * num_warps + warp,
                       sweep.num_balances, sweep.balances);
  }
  auto *runs = reinterpret_cast<StagedRun *>(shared);
  const int num_runs = HK_WINDOW_RUNS >> sweep.log2_parts;
  const int64_t window = blockIdx.x >> sweep.log2_parts;
  const int64_t first_run = window * HK_WINDOW_RUNS + (blockIdx.x - (window << sweep.log2_parts));
  if (threadIdx.x == 0) next_task = num_warps;
  int num_shared = 0;
#pragma unroll 1
  for (int first = 0; first < num_runs; first += blockDim.x) {
    const int i = first + threadIdx.x;
    const int64_t index = first_run + (i << sweep.log2_parts);
    hk_run_of_slots run = hk_void_run();
    if (i < num_runs && index < job.runs.count) run = hk_planned_run(&job.graph, &job.runs, index);
    if (i < num_runs) {
      runs[i] = {static_cast<int32_t>(run.row), static_cast<int32_t>(run.begin), run.length,
                 run.is_whole ? -1 : static_cast<int32_t>(hk_partial_index(&job.runs, run))};
    }
    num_shared += __syncthreads_count(run.length >= kSharedLength);
  }
  admit_next_kernel();
  auto &batch = reinterpret_cast<StagedBatch<kHeads> *>(runs + num_runs)[warp];
  Gatherer<kType, kExtremum, kHeads, kIsPlain>(sweep, runs, num_shared, batch).work(&next_task);
}

}  // namespace hk::spmm

#endif
