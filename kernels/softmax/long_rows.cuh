// Slots of one row, any number of them, which a block reads twice: to summarise, and to write.
// The second reading goes backwards, to find as much as it can in the caches.
#ifndef HOPKIT_KERNELS_SOFTMAX_LONG_ROWS_CUH
#define HOPKIT_KERNELS_SOFTMAX_LONG_ROWS_CUH

#include <cfloat>

#include "kernels/softmax/chunk.cuh"

namespace hk::softmax {

// Combines the values of the threads that share a column, for each of them.
template <typename Op, typename Real>
__device__ Real across_ranks(const Pass &pass, Real value) {
  __shared__ Real by_warp[kWarps][kMaxPitch];
#pragma unroll 1
  for (int distance = 16; distance >= pass.pitch(); distance /= 2) {
    value = Op::of(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  if (lane() < pass.pitch()) by_warp[threadIdx.x / 32][lane()] = value;
  __syncthreads();
  value = by_warp[0][pass.column_in_slab()];
#pragma unroll
  for (int warp = 1; warp < kWarps; warp++)
    value = Op::of(value, by_warp[warp][pass.column_in_slab()]);
  __syncthreads();
  return value;
}

// Of one column. Forward, `sum` is that of exp(value - peak); backward, of value * grad.
template <typename Form, typename Real = typename Form::Real>
struct alignas(2 * sizeof(Real)) Summary {
  // A finite peak keeps slots that are all -inf from giving a NaN before the whole row is known.
  Real peak = sizeof(Real) == sizeof(float) ? -FLT_MAX : -DBL_MAX;
  Real sum = 0;

  __device__ void raise_to(Real higher) {
    if constexpr (Form::kBackward) return;
    sum *= exp(peak - higher);
    peak = higher;
  }

  __device__ void merge(Summary other) {
    raise_to(Max::of(peak, other.peak));
    other.raise_to(peak);
    sum += other.sum;
  }

  __device__ void merge_across_ranks(const Pass &pass) {
    if constexpr (!Form::kBackward) raise_to(across_ranks<Max>(pass, peak));
    sum = across_ranks<Sum>(pass, sum);
  }
};

template <typename Form, typename Real = typename Form::Real>
__device__ Summary<Form> summarise(const Pass &pass, hk_range slots) {
  Summary<Form> summary;
#pragma unroll 1
  for (int64_t slot = slots.begin; slot < slots.end; slot += pass.chunk_slots()) {
    const Chunk<Form> chunk(pass, slot, slots.end);
    Real values[kItems], sum = 0;
    chunk.template load<false>(pass.job.values, values);
    if constexpr (Form::kBackward) {
      Real grads[kItems];
      chunk.template load<false>(pass.job.grad, grads);
#pragma unroll
      for (int i = 0; i < kItems; i++) sum = fma(values[i], grads[i], sum);
    } else {
      Real peak = summary.peak;
#pragma unroll
      for (Real value : values) peak = Max::of(peak, value);
      summary.raise_to(peak);
#pragma unroll
      for (Real value : values) sum += exp(value - peak);
    }
    summary.sum += sum;
  }
  summary.merge_across_ranks(pass);
  return summary;
}

// `row` summarises the whole row.
template <typename Form, typename Real = typename Form::Real>
__device__ void write_slots(const Pass &pass, hk_range slots, Summary<Form> row) {
  const Real scale = reciprocal(row.sum);
  const int64_t last = slots.begin + ((slots.end - slots.begin - 1) & -int64_t{pass.chunk_slots()});
#pragma unroll 1
  for (int64_t slot = last; slot >= slots.begin; slot -= pass.chunk_slots()) {
    const Chunk<Form> chunk(pass, slot, slots.end);
    Real values[kItems];
    chunk.template load<true>(pass.job.values, values);
    if constexpr (Form::kBackward) {
      Real grads[kItems];
      chunk.template load<true>(pass.job.grad, grads);
#pragma unroll
      for (int i = 0; i < kItems; i++) values[i] *= grads[i] - row.sum;
    } else {
#pragma unroll
      for (Real &value : values) value = exp(value - row.peak) * scale;
    }
    chunk.store(values);
  }
}

}  // namespace hk::softmax

#endif
