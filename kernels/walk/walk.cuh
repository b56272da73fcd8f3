// Walks on CUDA: a lane to a walk. A warp reads each weighted row together, so its lanes must all
// call these functions at once.
#ifndef HOPKIT_KERNELS_WALK_WALK_CUH
#define HOPKIT_KERNELS_WALK_WALK_CUH

#include <cub/warp/warp_scan.cuh>
#include <cuda/atomic>

#include "kernels/runtime/launch.cuh"
#include "kernels/walk/math.h"

namespace hk::walk {

// Walks that are ready to be taken.
struct Prepared {
  hk_walks walks;
  uint64_t *flaw;  // a fault word; the legs' sums hold only while it is HK_NO_FAULT
};

// Enqueues the running sums of the legs that want them, and makes room for memos.
hk_status prepare(hk_context *context, const hk_walks &walks, Prepared *prepared);

inline bool is_weighted(const hk_walks &walks) {
  return walks.legs[0].w.given || walks.legs[1].w.given;
}

__device__ inline int64_t from_lane(int64_t value, int source) {
  return __shfl_sync(kWholeWarp, value, source);
}

// The sum of the values of this lane and the lower ones.
__device__ inline int64_t running_sum(int64_t value) {
  using Scan = cub::WarpScan<int64_t>;
  Scan::TempStorage unused;  // a whole warp scans by shuffles
  Scan(unused).InclusiveSum(value, value);
  return value;
}

__device__ inline hk_ticket_rate row_rate(const hk_faults &faults, const hk_leg &leg,
                                          hk_range slots) {
  double heaviest = 0;
  for (int64_t slot = slots.begin + lane(); slot < slots.end; slot += 32) {
    heaviest = fmax(heaviest, hk_leg_weight(&faults, &leg, slot));
  }
  for (int distance = 1; distance < 32; distance *= 2) {
    heaviest = fmax(heaviest, __shfl_xor_sync(kWholeWarp, heaviest, distance));
  }
  return hk_row_rate(slots, heaviest);
}

// Calls visit(slot, its running sum of tickets) on 32 slots at a time, of which the last may be
// past the row's end, for as long as that returns true.
template <typename Visit>
__device__ void for_each_sum(const hk_faults &faults, const hk_leg &leg, hk_range slots,
                             hk_ticket_rate rate, Visit visit) {
  int64_t carried = 0;
  for (int64_t slot = slots.begin + lane(); slot - lane() < slots.end; slot += 32) {
    const int64_t sum =
        carried + running_sum(slot < slots.end ? hk_tickets(&faults, &leg, rate, slot) : 0);
    if (!visit(slot, sum)) return;
    carried = from_lane(sum, 31);
  }
}

__device__ inline int64_t count_tickets(const hk_faults &faults, const hk_leg &leg,
                                        hk_ticket_rate rate, hk_range slots) {
  int64_t own = 0;
  for (int64_t slot = slots.begin + lane(); slot < slots.end; slot += 32) {
    own += hk_tickets(&faults, &leg, rate, slot);
  }
  return from_lane(running_sum(own), 31);
}

// The row's finished memo, written now if it has none and there is a place; or NULL.
__device__ inline const hk_memo *find_memo(const hk_faults &faults, const hk_leg &leg, int64_t row,
                                           hk_range slots) {
  if (!leg.memos || slots.end - slots.begin < HK_LEAST_MEMO_ROW) return nullptr;
  const int64_t claim = hk_memo_claim(row);
  for (int probe = 0; probe < HK_MEMO_PROBES; probe++) {
    const int64_t place = hk_memo_place(&leg, row, probe);
    const cuda::atomic_ref<int64_t, cuda::thread_scope_device> entry(leg.memo_rows[place]);
    hk_memo *memo = &leg.memos[place];
    int64_t seen = 0;
    if (lane() == 0) entry.compare_exchange_strong(seen, claim, cuda::memory_order_acquire);
    seen = from_lane(seen, 0);
    if (seen == 0) {
      const hk_ticket_rate rate = row_rate(faults, leg, slots);
      for (int64_t piece = 0, sum = 0; piece < hk_num_pieces(slots); piece++) {
        sum += count_tickets(faults, leg, rate, hk_piece(slots, piece));
        if (lane() == 0) memo->sums[piece] = sum;
      }
      seen = -claim;
      if (lane() == 0) memo->rate = rate, entry.store(seen, cuda::memory_order_release);
    }
    __syncwarp();  // orders the other lanes' reads after the first one's accesses
    if (seen == claim || seen == -claim) return seen < 0 ? memo : nullptr;
  }
  return nullptr;
}

// Every lane passes the same row, which is not empty, and the same word.
__device__ inline int64_t scan_row(const hk_faults &faults, const hk_leg &leg, int64_t row,
                                   hk_range slots, uint64_t word) {
  const hk_memo *memo = find_memo(faults, leg, row, slots);
  const hk_ticket_rate rate = memo ? memo->rate : row_rate(faults, leg, slots);
  int64_t ticket = 0;
  if (memo) {
    slots = hk_draw_piece(memo, slots, word, &ticket);
  } else {
    ticket = hk_choose(word, count_tickets(faults, leg, rate, slots));
  }
  int64_t chosen = -1;
  for_each_sum(faults, leg, slots, rate, [&](int64_t slot, int64_t sum) {
    const unsigned past = __ballot_sync(kWholeWarp, sum > ticket);
    if (past) chosen = slot - lane() + __ffs(past) - 1;
    return !past;
  });
  return chosen;
}

// Every lane passes a row and a word of its own.
__device__ inline int64_t scan_weights(const hk_faults &faults, const hk_leg &leg, int64_t row,
                                       hk_range slots, uint64_t word) {
  int64_t chosen = -1;
  for (unsigned rest = __ballot_sync(kWholeWarp, slots.begin < slots.end); rest; rest &= rest - 1) {
    const int turn = __ffs(rest) - 1;
    const hk_range exits = {from_lane(slots.begin, turn), from_lane(slots.end, turn)};
    const int64_t slot = scan_row(faults, leg, from_lane(row, turn), exits, from_lane(word, turn));
    if (lane() == turn) chosen = slot;
  }
  return chosen;
}

__device__ inline int64_t search_sums(const int64_t *sums, hk_range slots, uint64_t word) {
  const int64_t ticket = hk_draw_ticket(sums, slots, word);
  if (ticket < 0) return -1;
  while (slots.end - slots.begin > 1) slots = hk_halve(sums, slots, ticket);
  return slots.begin;
}

// Takes walk `number` from `vertex`, and fills `row` of the traces. A lane with no walk to take
// passes -1 for both of these.
template <bool kWeighted>
__device__ void take_walk(const hk_faults &faults, const Prepared &prepared, uint64_t stream,
                          int64_t number, int64_t vertex, const hk_traces &traces, int64_t row) {
  const hk_walks &walks = prepared.walks;
  const bool sums_hold = kWeighted && prepared.flaw && *prepared.flaw == HK_NO_FAULT;
  if (row >= 0) hk_record(&walks, &traces, row, -1, vertex);
  for (int64_t step = 0; step < walks.num_steps; step++) {
    const hk_leg &leg = walks.legs[hk_leg_of_step(&walks, step)];
    hk_range exits = {0, 0};
    uint64_t word = 0;
    if (vertex >= 0) {
      const hk_block drawn = hk_draw(stream, number, step);
      word = hk_long_word(drawn, 0);
      if (!hk_stops_before(&walks, step, drawn)) exits = hk_exits(&faults, &leg.graph, vertex);
    }
    const int64_t slot = !kWeighted || !leg.w.given ? hk_uniform_slot(exits, word)
                         : sums_hold && leg.sums    ? search_sums(leg.sums, exits, word)
                                                 : scan_weights(faults, leg, vertex, exits, word);
    vertex = slot < 0 ? -1 : hk_follow(&faults, &leg.graph, slot);
    if (row >= 0) hk_record(&walks, &traces, row, step, vertex);
  }
}

}  // namespace hk::walk

#endif
