// The rounds of picks.h on CUDA, in one kernel with a thread for each vertex. A thread that has
// passed a few paired neighbours gets its warp's help.
#include "kernels/match/labels.cuh"
#include "kernels/match/picks.h"
#include "kernels/runtime/warp.cuh"

namespace {

using namespace hk;
using namespace hk::match;

constexpr int kLoneSteps = 8, kStepsAtOnce = 4;

struct Control {
  int broken;
  int last_round;  // in which somebody picked
  int64_t block_sums[kMostBlocks];
};

// The first of kLanes * kStepsAtOnce steps from `first` at which u has to stop, as a distance from
// `first`, or else their number. It stops at a free neighbour, a bad id and the end.
template <int kLanes>
__device__ int find_stop(const hk_picking &picking, uint32_t u, const hk_tour &tour,
                         int64_t first) {
  const hk_ids &indices = picking.job.graph.indices;
  const int own = kLanes == 1 ? 0 : lane();
  int64_t ids[kStepsAtOnce];
#pragma unroll
  for (int j = 0; j < kStepsAtOnce; j++) {
    const int64_t step = first + j * kLanes + own;
    ids[j] = step < tour.length ? hk_id(&indices, hk_tour_slot(tour, step)) : -1;
  }
  int stop = kLanes * kStepsAtOnce;
#pragma unroll
  for (int j = kStepsAtOnce - 1; j >= 0; j--) {
    const bool valid = hk_in_range(ids[j], indices.bound);
    if (!valid | hk_is_free(&picking, u, valid ? ids[j] : u)) stop = j * kLanes + own;
  }
  return kLanes == 1 ? stop : warp_fold<Fold::kMin>(stop);
}

// The step at which u stops. The whole warp must call it.
__device__ int64_t move_on(const hk_picking &picking, bool moving, uint32_t u,
                           const hk_tour &tour) {
  int64_t step = moving ? hk_id(&picking.passed, u) : 0;
  for (int taken = 0; moving && taken < kLoneSteps; taken += kStepsAtOnce) {
    const int distance = find_stop<1>(picking, u, tour, step);
    step += distance;
    moving = distance == kStepsAtOnce;
  }
  for (unsigned rest = __ballot_sync(kWholeWarp, moving); rest; rest &= rest - 1) {
    const int owner = __ffs(rest) - 1;
    const auto theirs = [&](auto value) { return __shfl_sync(kWholeWarp, value, owner); };
    const hk_tour their_tour = {theirs(tour.begin), theirs(tour.length), theirs(tour.start)};
    const uint32_t vertex = theirs(u);
    int64_t reached = theirs(step);
    for (int distance = 32 * kStepsAtOnce; distance == 32 * kStepsAtOnce; reached += distance) {
      distance = find_stop<32>(picking, vertex, their_tour, reached);
    }
    if (lane() == owner) step = reached;
  }
  return step;
}

// Returns whether this thread made a pick.
__device__ bool pick(const hk_picking &picking, int round, hk_shuffle starts, hk_shuffle lots) {
  const hk_csr &graph = picking.job.graph;
  bool picked = false;
  HK_GRID_FOR(u, hk_round_up(graph.num_rows, 32)) {
    const bool had_pick = u < graph.num_rows && picking.picks[u] != HK_NO_PICK;
    const bool moving = had_pick && !picking.paired[u];
    const hk_tour tour = moving ? hk_tour_of(&picking, starts, u) : hk_tour{};
    const int64_t step = move_on(picking, moving, u, tour);
    if (had_pick) picking.picks[u] = HK_NO_PICK;
    if (step >= tour.length) continue;
    const int64_t slot = hk_tour_slot(tour, step), v = hk_id(&graph.indices, slot);
    if (!hk_check_id(&picking.faults, &graph.indices, slot, v)) continue;
    hk_set_id(&picking.passed, u, step);
    picking.picks[u] = v;
    hk_place_pick(&picking, u, hk_pick_offer(round, lots, u, tour.length));
    picked = true;
  }
  return picked;
}

__global__ void HK_RESIDENT(kBlockThreads, 4)
    match_maximally(const __grid_constant__ hk_picking picking, Control *control) {
  const hk_match_job &job = picking.job;
  check_offsets(picking.faults, job.graph, &control->broken);
  HK_GRID_FOR(v, job.graph.num_rows) hk_start_picking(&picking, v);
  const hk_shuffle starts = hk_draw_shuffle(&job.key, 0);
  meet();
  for (int round = 1; round < HK_MAX_ROUNDS && !control->broken; round++) {
    const hk_shuffle lots = hk_draw_shuffle(&job.key, round);
    const bool picked = __syncthreads_or(pick(picking, round, starts, lots));
    if (picked && threadIdx.x == 0) control->last_round = round;
    meet();
    if (control->last_round < round) break;
    HK_GRID_FOR(u, job.graph.num_rows) {
      if (picking.picks[u] != HK_NO_PICK && hk_leads_at_home(&picking, lots, u)) {
        hk_take_pick(&picking, u);
      }
    }
    meet();
  }
  finish_labels(job, control->block_sums, picking.picks);
}

}  // namespace

hk_status hk_match_maximal_cuda(hk_context *context, const void *data) {
  const auto *job = static_cast<const hk_match_job *>(data);
  int64_t bytes = 0;
  hk_reserve(&bytes, sizeof(Control));
  int64_t total_bytes = bytes;
  hk_plan_picking(context, job, nullptr, &total_bytes);
  char *memory = nullptr;
  HK_TRY(hk_scratch(context, total_bytes, &memory));
  HK_TRY(hk_cuda_fill(context, memory, 0, offsetof(Control, block_sums)));
  Grid grid;
  HK_TRY(grid_together<match_maximally>(context, hk_ceil_div(job->graph.num_rows, kBlockThreads),
                                        &grid));
  return launch(context, grid, match_maximally, hk_plan_picking(context, job, memory, &bytes),
                reinterpret_cast<Control *>(memory));
}
