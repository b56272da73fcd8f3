// The phases of suitor.h on CUDA, in one kernel.
//
// A warp takes a share of up to 32 vertices, one to a lane, and each lane then carries on for
// whoever its bid displaces. A row is searched by its lane, by a few lanes or by the warp. A hub
// waits until all else has settled, so that it bids seldom, and is then searched by the grid.
#include "kernels/match/labels.cuh"
#include "kernels/match/search.cuh"
#include "kernels/match/turns.h"

namespace {

using namespace hk;
using namespace hk::match;

// Measured on an H100. The longest rows that a lane, a team and a warp search:
constexpr int kLaneSlots = 8, kTeamSlots = 64, kWarpSlots = 8192;
// A turn has too few bidders to fill the device, so the grid takes shorter rows too.
constexpr int kWarpSlotsInTurns = 1024;
constexpr int kTeamLanes = 8, kResidentBlocks = 4;
// The least work in a share, and the least slots in a piece of a hub. Both grow in a dense graph,
// which keeps scratch in proportion to the vertices.
constexpr int64_t kShareSlots = 2048, kPieceSlots = 1024;

// Without turns, each row may be searched this often on average. Lanes report in these amounts.
constexpr int kSearchesAllowed = 4, kSpendingGrain = 1 << 13, kNumTurns = 64, kAnyTurn = -1;

struct Piece {
  hk_bidder bidder;
  uint32_t number, count;
  hk_bid best;
};

struct Control {
  int broken;
  int num_phases;  // that are known to be needed after the first
  unsigned long long shares_taken, num_pieces[2];
  unsigned long long spent;  // slots that warps have searched without turns
  int64_t block_sums[kMostBlocks];
};

struct State {
  hk_auction auction;
  Control *control;
  uint8_t *turns;
  uint32_t *cuts;  // [num_shares + 1]
  Piece *pieces[2];
  int64_t row_slots, num_shares, piece_slots;  // a share is 32 * row_slots of work
};

__device__ bool leads_grid() { return blockIdx.x == 0 && threadIdx.x == 0; }
__device__ int64_t warp_index() { return int64_t{blockIdx.x} * kBlockWarps + threadIdx.x / 32; }
__device__ int64_t num_warps() { return int64_t{gridDim.x} * kBlockWarps; }

// Has teams of kLanes search the rows of the lanes that `want` it, and hands those their bids.
template <bool kExact, int kLanes>
__device__ void search_in_teams(const hk_auction &auction, hk_shuffle ties, bool wants,
                                const Search &own, hk_bid &bid) {
  constexpr int kTeams = 32 / kLanes;
  unsigned rest = __ballot_sync(kWholeWarp, wants);
  for (int place = __popc(rest & ((1u << lane()) - 1)); rest; place -= kTeams) {
    int owner = -1;
#pragma unroll
    for (int team = 0; team < kTeams; team++, rest &= rest - 1) {
      if (team == lane() / kLanes) owner = __ffs(rest) - 1;
    }
    const auto theirs = [&](auto value) { return __shfl_sync(kWholeWarp, value, owner); };
    Search search = {theirs(own.begin),
                     theirs(own.length),
                     theirs(own.floor),
                     {theirs(own.bidder.vertex), theirs(own.bidder.ceiling)}};
    if (owner < 0) search = {0, 0, HK_HIGHEST_GRADE};
    hk_bid found = find_bid<kExact, kLanes>(auction, ties, search);
    if (kTeams > 1) found = bid_of_lane<kExact>(found, place * kLanes);
    if (wants && place >= 0 && place < kTeams) bid = found;
  }
}

__device__ void park(const State &state, int side, hk_bidder bidder, int64_t length) {
  const uint32_t count = hk_ceil_div(length, state.piece_slots);
  Piece *pieces = state.pieces[side] + atomicAdd(&state.control->num_pieces[side], count);
  for (uint32_t i = 0; i < count; i++) pieces[i] = {bidder, i, count};
}

__device__ bool is_too_much(const State &state, unsigned long long spent) {
  return spent >
         kSearchesAllowed * static_cast<unsigned long long>(state.auction.job.graph.num_slots);
}

// Reports what a lane has searched. If that drops the bidding, no more shares are handed out.
__device__ bool overspend(const State &state, int *spent) {
  Control *control = state.control;
  const int amount = *spent;
  *spent = 0;
  if (!is_too_much(state, atomicAdd(&control->spent, amount) + amount)) return false;
  atomicMax(&control->shares_taken, state.num_shares);
  return true;
}

// Has the active lanes bid until nobody is displaced. Hubs are left among the pieces of `side`.
template <bool kExact>
__device__ void run_chains(const State &state, hk_shuffle ties, int side, bool in_turns,
                           bool active, hk_bidder bidder) {
  const hk_auction &auction = state.auction;
  for (int spent = 0; __any_sync(kWholeWarp, active);) {
    Search own = {};
    if (active) {
      const hk_range slots = hk_row_slots(&auction.job.graph, bidder.vertex);
      own = {slots.begin, int(slots.end - slots.begin), hk_floor(&auction, bidder), bidder};
      if (slots.end - slots.begin > (in_turns ? kWarpSlotsInTurns : kWarpSlots)) {
        park(state, side, bidder, slots.end - slots.begin);
        own = {};
      }
    }
    hk_bid bid = {HK_NO_OFFER};
    if (own.length <= kLaneSlots) bid = find_bid<kExact, 1>(auction, ties, own);
    if (__any_sync(kWholeWarp, own.length > kLaneSlots)) {
      spent += in_turns ? 0 : own.length;
      if (__any_sync(kWholeWarp, spent > kSpendingGrain && overspend(state, &spent))) return;
      const bool is_long = own.length > kTeamSlots;
      search_in_teams<kExact, kTeamLanes>(auction, ties, own.length > kLaneSlots && !is_long, own,
                                          bid);
      search_in_teams<kExact, 32>(auction, ties, is_long, own, bid);
    }
    bidder = {own.bidder.vertex, own.floor - 1};
    active = bid.offer == HK_NO_OFFER ? own.floor > HK_LOWEST_GRADE
                                      : hk_place_bid(&auction, {ties, kExact}, &bidder, bid);
  }
}

template <bool kExact>
__device__ void search_piece(const State &state, hk_shuffle ties, Piece *piece) {
  const hk_auction &auction = state.auction;
  const hk_range slots = hk_row_slots(&auction.job.graph, piece->bidder.vertex);
  const int64_t begin = slots.begin + piece->number * state.piece_slots;
  const Search search = {begin, int(hk_min(slots.end - begin, state.piece_slots)), HK_LOWEST_GRADE,
                         piece->bidder};
  const hk_bid best = find_bid<kExact, 32>(auction, ties, search);
  if (lane() == 0) piece->best = best;
}

// If this is a hub's first piece, has lane 0 place the hub's bid, and gives it the next bidder.
template <bool kExact>
__device__ bool place_hubs_bid(const hk_auction &auction, hk_shuffle ties, const Piece *piece,
                               hk_bidder *next) {
  if (piece->number != 0) return false;
  hk_bid best = {HK_NO_OFFER};
  for (uint32_t i = lane(); i < piece->count; i += 32) {
    if (hk_outbids({ties, kExact}, piece[i].best, best)) best = piece[i].best;
  }
  best = team_best<kExact, 32>(best);
  *next = piece->bidder;
  return lane() == 0 && best.offer != HK_NO_OFFER &&
         hk_place_bid(&auction, {ties, kExact}, next, best);
}

__device__ bool take_share(const State &state, int turn, int64_t share, hk_bidder *bidder) {
  const int64_t vertex = int64_t{state.cuts[share]} + lane();
  *bidder = {static_cast<uint32_t>(vertex), HK_HIGHEST_GRADE};
  return vertex < state.cuts[share + 1] && (turn == kAnyTurn || state.turns[vertex] == turn) &&
         hk_load_word(&state.auction.offers[vertex]) != HK_PAIRED;
}

// The first pass starts from the shares, and each later one from the hubs that the last one parked.
// False if the bidding is dropped.
template <bool kExact>
__device__ bool run_bids(const State &state, hk_shuffle ties, int turn) {
  const hk_auction &auction = state.auction;
  Control *control = state.control;
  int64_t num_tasks = state.num_shares, spent_on_hubs = 0;
  const Piece *pieces = nullptr;
  for (int side = 0;; side ^= 1) {
    for (int64_t task = warp_index(); task < num_tasks;) {
      hk_bidder bidder = {};
      const bool active = pieces ? place_hubs_bid<kExact>(auction, ties, pieces + task, &bidder)
                                 : take_share(state, turn, task, &bidder);
      if (!pieces && turn == kAnyTurn && lane() == 0) task = atomicAdd(&control->shares_taken, 1);
      run_chains<kExact>(state, ties, side, turn != kAnyTurn, active, bidder);
      task = __shfl_sync(kWholeWarp, task, 0) + num_warps();
    }
    meet();
    num_tasks = control->num_pieces[side];
    if (leads_grid()) control->shares_taken = control->num_pieces[!side] = 0;
    if (turn == kAnyTurn && is_too_much(state, control->spent + spent_on_hubs)) return false;
    if (num_tasks == 0) return true;
    spent_on_hubs += num_tasks * state.piece_slots;
    pieces = state.pieces[side];
    for (int64_t task = warp_index(); task < num_tasks; task += num_warps()) {
      search_piece<kExact>(state, ties, state.pieces[side] + task);
    }
    meet();
  }
}

__device__ void draw_turns(const State &state) {
  const hk_auction &auction = state.auction;
  const int64_t num_rows = auction.job.graph.num_rows;
  for (int64_t v = warp_index(); v < num_rows; v += num_warps()) {
    double standing = hk_standing(&auction, v, lane(), 32);
    for (int distance = 1; distance < 32; distance *= 2) {
      standing = min(standing, __shfl_xor_sync(kWholeWarp, standing, distance));
    }
    if (lane() == 0) auction.offers[v] = hk_bits_of_double(standing);
  }
  meet();
  __shared__ double marks[kNumTurns];
  if (threadIdx.x < kNumTurns) marks[threadIdx.x] = hk_turn_mark(&auction, kNumTurns, threadIdx.x);
  __syncthreads();
  HK_GRID_FOR(v, num_rows) state.turns[v] = hk_turn(&auction, marks, kNumTurns, v);
  meet();
}

// Has every single vertex bid, at once or else in turns.
template <bool kExact>
__device__ void run_auction(const State &state, hk_shuffle ties, int phase) {
  Control *control = state.control;
  for (int turn = kAnyTurn; turn < kNumTurns; turn++) {
    if (turn == 0) draw_turns(state);
    if (turn <= 0) {
      HK_GRID_FOR(v, state.auction.job.graph.num_rows) hk_open_bidding(&state.auction, phase, v);
      if (leads_grid()) control->spent = control->num_pieces[0] = control->num_pieces[1] = 0;
    }
    meet();
    if (control->broken) return;
    if (run_bids<kExact>(state, ties, turn) && turn == kAnyTurn) return;
  }
}

template <bool kExact>
__global__ void HK_RESIDENT(kBlockThreads, kResidentBlocks)
    match_greedily(const __grid_constant__ State state) {
  const hk_match_job &job = state.auction.job;
  Control *control = state.control;
  const hk_order order = {hk_draw_shuffle(&job.key, 0), kExact};
  check_offsets(state.auction.faults, job.graph, &control->broken);
  HK_GRID_FOR(i, state.num_shares + 1) {
    state.cuts[i] = hk_first_row_from(&job.graph, state.row_slots, i * 32 * state.row_slots);
  }
  // Each is written before it is read, but initcheck's records can lag behind the offers.
  if (kExact) HK_GRID_FOR(v, job.graph.num_rows) state.auction.exact_weights[v] = 0;
  for (int phase = 0; phase < HK_MAX_PHASES; phase++) {
    run_auction<kExact>(state, order.ties, phase);
    const hk_shuffle lots = hk_draw_shuffle(&job.key, phase + 1);
    bool settled = true;
    HK_GRID_FOR(v, job.graph.num_rows) settled &= hk_close_bidding(&state.auction, order, lots, v);
    if (!__syncthreads_and(settled) && threadIdx.x == 0) control->num_phases = phase + 1;
    meet();
    if (control->num_phases <= phase) break;
  }
  finish_labels(job, control->block_sums, reinterpret_cast<uint32_t *>(state.auction.offers));
}

template <bool kExact>
hk_status run(hk_context *context, const hk_match_job &job) {
  const int64_t num_rows = job.graph.num_rows, num_slots = job.graph.num_slots;
  const int64_t dense = num_slots / (num_rows + 4096);
  State state = {{job, context->faults}};
  state.row_slots = hk_max(kShareSlots, dense) / 32;
  state.num_shares = hk_ceil_div(num_slots + num_rows * state.row_slots, 32 * state.row_slots);
  state.piece_slots = hk_max(kPieceSlots, dense);
  const int64_t most_pieces =
      num_slots / state.piece_slots + hk_min(num_rows, num_slots / kWarpSlotsInTurns);

  int64_t bytes = 0;
  hk_reserve(&bytes, sizeof(Control));
  const int64_t offers = hk_reserve(&bytes, num_rows * sizeof(uint64_t));
  const int64_t weights = hk_reserve(&bytes, kExact ? num_rows * sizeof(double) : 0);
  const int64_t turns = hk_reserve(&bytes, num_rows);
  const int64_t cuts = hk_reserve(&bytes, (state.num_shares + 1) * sizeof(uint32_t));
  const int64_t pieces = hk_reserve(&bytes, 2 * most_pieces * sizeof(Piece));
  char *memory = nullptr;
  HK_TRY(hk_scratch(context, bytes, &memory));
  HK_TRY(hk_cuda_fill(context, memory, 0, offsetof(Control, block_sums)));
  state.control = reinterpret_cast<Control *>(memory);
  state.auction.offers = reinterpret_cast<uint64_t *>(memory + offers);
  state.auction.exact_weights = reinterpret_cast<double *>(memory + weights);
  state.turns = reinterpret_cast<uint8_t *>(memory + turns);
  state.cuts = reinterpret_cast<uint32_t *>(memory + cuts);
  state.pieces[0] = reinterpret_cast<Piece *>(memory + pieces);
  state.pieces[1] = state.pieces[0] + most_pieces;

  Grid grid;
  HK_TRY(grid_together<match_greedily<kExact>>(context, hk_ceil_div(state.num_shares, kBlockWarps),
                                               &grid));
  return launch(context, grid, match_greedily<kExact>, state);
}

}  // namespace

hk_status hk_match_greedy_cuda(hk_context *context, const void *data) {
  const auto &job = *static_cast<const hk_match_job *>(data);
  return job.w.values.type == HK_F64 ? run<true>(context, job) : run<false>(context, job);
}
