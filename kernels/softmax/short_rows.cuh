// Consecutive rows that fit one chunk, which are read once.
//
// The chunk is turned in shared memory so that each thread has a *run* of consecutive slots of its
// column. A segmented scan over the runs then finds every row's total, at a cost that does not
// depend on the rows' lengths.
#ifndef HOPKIT_KERNELS_SOFTMAX_SHORT_ROWS_CUH
#define HOPKIT_KERNELS_SOFTMAX_SHORT_ROWS_CUH

#include "kernels/softmax/chunk.cuh"

namespace hk::softmax {

// Lives in shared memory. Every thread of the block must call each method.
template <typename Real>
class Runs {
 public:
  // A barrier must come between this and mark_ends().
  __device__ void clear_ends() {
    if (threadIdx.x < kChunkValues / 32) last_slots_[threadIdx.x] = 0;
  }

  // And another between this and spread().
  __device__ void mark_ends(const hk_csr &graph, hk_range rows, hk_range slots) {
#pragma unroll 1
    for (int64_t row = rows.begin + threadIdx.x; row < rows.end; row += kThreads) {
      const uint64_t last = static_cast<uint64_t>(hk_id(&graph.indptr, row + 1)) - slots.begin - 1;
      if (last < slots.end - slots.begin) atomicOr(&last_slots_[last / 32], 1u << last % 32);
    }
  }

  __device__ void to_runs(const Pass &pass, const Real (&chunk)[kItems], Real (&run)[kItems]) {
#pragma unroll
    for (int i = 0; i < kItems; i++) in_chunk(pass, i) = chunk[i];
    __syncthreads();
    get_run(run);
  }

  __device__ void to_chunk(const Pass &pass, const Real (&run)[kItems], Real (&chunk)[kItems]) {
    put_run(run);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kItems; i++) chunk[i] = in_chunk(pass, i);
  }

  // Gives each value of a run its row's total. Slots after the last row get anything.
  template <typename Op>
  __device__ void spread(const Pass &pass, const Real (&run)[kItems], Real (&totals)[kItems]) {
    constexpr Real kNothing = Op::template kNothing<Real>;
    uint32_t ends = ends_of_run(pass);
    const uint32_t ending_lanes = __ballot_sync(kWholeWarp, ends != 0);
    Real total = kNothing;
#pragma unroll
    for (int i = 0; i < kItems; i++) {
      totals[i] = Op::of(total, run[i]);
      total = ends & 1u << i ? kNothing : totals[i];
    }
    // Only the first row to end here lacks anything, and registers cannot be indexed.
    put_run(totals);
    total = from_earlier_runs<Op>(pass, ending_lanes, total);
    if (ends != 0) {
      Real &first = runs_[threadIdx.x][__ffs(ends) - 1];
      first_totals_[threadIdx.x] = first = Op::of(total, first);
    }
    const uint32_t next = next_to_end(pass, ending_lanes);
    __syncthreads();
    get_run(totals);
    total = first_totals_[next];
    ends = ends_of_run(pass);
#pragma unroll
    for (int i = kItems - 1; i >= 0; i--) totals[i] = total = ends & 1u << i ? totals[i] : total;
  }

 private:
  // Read afresh for each use, which takes fewer instructions than keeping sixteen predicates.
  __device__ uint32_t ends_of_run(const Pass &pass) const {
    static_assert(kItems == 16);
    return reinterpret_cast<const volatile uint16_t *>(last_slots_)[pass.rank()];
  }

  __device__ Real &in_chunk(const Pass &pass, int i) {
    const uint32_t owner = (pass.rank() / kItems << pass.log2_pitch) + pass.column_in_slab();
    return runs_[owner + i * (kThreads / kItems)][pass.rank() % kItems];
  }

  __device__ void put_run(const Real (&run)[kItems]) {
#pragma unroll
    for (int i = 0; i < kItems; i++) runs_[threadIdx.x][i] = run[i];
  }

  __device__ void get_run(Real (&run)[kItems]) const {
#pragma unroll
    for (int i = 0; i < kItems; i++) run[i] = runs_[threadIdx.x][i];
  }

  // Takes the total of the slots after a run's last end, and returns what earlier runs hold of its
  // first row.
  template <typename Op>
  __device__ Real from_earlier_runs(const Pass &pass, uint32_t ending_lanes, Real total) {
    const int warp = threadIdx.x / 32, column = pass.column_in_slab();
    const uint32_t ending_so_far = ending_lanes & (~0u >> (31 - lane()));
    const int reach = lane() - (max(31 - __clz(ending_so_far), 0) & -pass.pitch());
#pragma unroll 1
    for (int distance = pass.pitch(); distance < 32; distance *= 2) {
      const Real earlier = __shfl_up_sync(kWholeWarp, total, distance);
      if (distance <= reach) total = Op::of(earlier, total);
    }
    if (lane() >= 32 - pass.pitch()) warp_tails_[warp][column] = total;
    if (lane() == 0) ending_lanes_[warp] = ending_lanes;
    total = __shfl_up_sync(kWholeWarp, total, pass.pitch());
    if (lane() < pass.pitch()) total = Op::template kNothing<Real>;
    __syncthreads();
    uint32_t ending = ending_lanes & ((1u << (lane() - column)) - 1);
#pragma unroll 1
    for (int other = warp - 1; other >= 0 && ending == 0; other--) {
      total = Op::of(warp_tails_[other][column], total);
      ending = ending_lanes_[other];
    }
    return total;
  }

  // The thread with the next run of this column in which a row ends; any, if there is none.
  __device__ uint32_t next_to_end(const Pass &pass, uint32_t ending_lanes) const {
    const int column = pass.column_in_slab();
    uint32_t warp = threadIdx.x / 32;
    uint32_t ending = ending_lanes & (~0u << (lane() - column) << pass.pitch());
#pragma unroll 1
    while (ending == 0 && ++warp < kWarps) ending = ending_lanes_[warp];
    return (32 * warp + __ffs(ending) - 1 + column) % kThreads;
  }

  // The padding lets a thread move its run 16 bytes at a time, in banks of its own.
  alignas(16) Real runs_[kThreads][kItems + 16 / sizeof(Real)];
  uint32_t last_slots_[kChunkValues / 32];  // a bit for each slot that ends a row
  Real warp_tails_[kWarps][kMaxPitch];
  Real first_totals_[kThreads];
  uint32_t ending_lanes_[kWarps];
};

template <typename Form, typename Real = typename Form::Real>
__device__ void write_short_rows(const Pass &pass, hk_range rows, hk_range slots,
                                 Runs<Real> &runs) {
  const Chunk<Form> chunk(pass, slots.begin, slots.end);
  Real values[kItems], run[kItems], totals[kItems];
  chunk.template load<true>(pass.job.values, values);
  if constexpr (Form::kBackward) {
    Real grads[kItems], terms[kItems];
    chunk.template load<true>(pass.job.grad, grads);
    runs.mark_ends(pass.job.graph, rows, slots);
#pragma unroll
    for (int i = 0; i < kItems; i++) terms[i] = values[i] * grads[i];
    runs.to_runs(pass, terms, run);
    runs.template spread<Sum>(pass, run, totals);
    runs.to_chunk(pass, totals, terms);
#pragma unroll
    for (int i = 0; i < kItems; i++) values[i] *= grads[i] - terms[i];
  } else {
    runs.mark_ends(pass.job.graph, rows, slots);
    runs.to_runs(pass, values, run);
    runs.template spread<Max>(pass, run, totals);
#pragma unroll
    for (int i = 0; i < kItems; i++) run[i] = exp(run[i] - totals[i]);
    runs.template spread<Sum>(pass, run, totals);
#pragma unroll
    for (int i = 0; i < kItems; i++) run[i] *= reciprocal(totals[i]);
    runs.to_chunk(pass, run, values);
  }
  chunk.store(values);
}

}  // namespace hk::softmax

#endif
