// A lane's sums over some of a row's slots: how they grow, merge, and become results.
#ifndef HOPKIT_KERNELS_ATTENTION_SUMS_CUH
#define HOPKIT_KERNELS_ATTENTION_SUMS_CUH

#include <cfloat>

#include "kernels/attention/notes.cuh"

namespace hk::attention {

// A setting that arithmetic of either type can take straight from the kernel's arguments.
struct Constant {
  Constant(double value = 0) : single(static_cast<float>(value)), wide(value) {}
  __device__ operator float() const { return single; }
  __device__ operator double() const { return wide; }

  float single;
  double wide;
};

struct Pass : hk_attention_pass {
  hk_faults faults;
  Geometry geometry;
  Constant slope_or_scale, kept_scale;
  uint32_t narrow_bound;  // of int32 indices, taken as unsigned
  Notes notes;
  char *partials;   // a record for each hk_partial_index and head
  int *is_unsound;  // whether the plan or the offsets are such that a record may be missing
  int32_t first_slab;

  // A record is Fours: the scalars, the first vector and the second.
  __host__ __device__ int32_t second_at() const { return 1 + (first_width + 3) / 4; }
  __host__ __device__ int32_t record_fours() const { return second_at() + (second_width + 3) / 4; }
};

// Within 2 ulps, but for the rounding of its argument. What would be subnormal is 0.
__device__ inline float exponential(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * 1.44269504f));
  return power;
}
__device__ __noinline__ inline double exponential(double x) { return exp(x); }
__device__ inline float logarithm(float x) { return __logf(x); }
__device__ inline double logarithm(double x) { return log(x); }

// Forward, the sums are of exp(score - peak): `total` over all slots, and `extra` and `second` over
// those on the sloped side of GAT's ReLU. Backward the peak stays put, and `extra` is the scalar.
template <typename Real>
struct Sums {
  // A finite peak keeps slots that are all -inf from giving a NaN before the whole row is known.
  Real peak = sizeof(Real) == 4 ? -FLT_MAX : -DBL_MAX;
  Real total = 0, extra = 0;
  Four<Real> first = {}, second = {};

  // A maximum may drop a NaN, which spoils the sums anyway.
  __device__ void merge(const Sums &more) {
    const Real highest = fmax(peak, more.peak);
    const Real decay = exponential(peak - highest), weight = exponential(more.peak - highest);
    const auto blend = [&](Real &sum, Real term) { sum = fma(sum, decay, term * weight); };
    peak = highest;
    blend(total, more.total);
    blend(extra, more.extra);
#pragma unroll
    for (int i = 0; i < kColumns; i++) {
      blend(first[i], more.first[i]);
      blend(second[i], more.second[i]);
    }
  }

  // Merges the lanes whose numbers differ only in the bits from `first_bit` up to `end_bit`.
  __device__ void merge_lanes(int first_bit, int end_bit) {
#pragma unroll 1
    for (int bit = first_bit; bit < end_bit; bit++) {
      const auto other = [&](Real own) { return __shfl_xor_sync(kWholeWarp, own, 1 << bit); };
      Sums more = {other(peak), other(total), other(extra)};
#pragma unroll
      for (int i = 0; i < kColumns; i++) {
        more.first[i] = other(first[i]);
        more.second[i] = other(second[i]);
      }
      merge(more);
    }
  }

  __device__ static Four<Real> *record(const Pass &pass, const Place &place, int64_t partial) {
    return reinterpret_cast<Four<Real> *>(pass.partials) +
           (partial * pass.num_heads + place.head) * pass.record_fours();
  }

  __device__ void save(const Pass &pass, const Place &place, int64_t partial) const {
    Four<Real> *fours = record(pass, place, partial);
    if (place.has_scalars) fours[0] = {peak, total, extra};
    if (place.count(pass.first_width) > 0) fours[1 + place.column / 4] = first;
    if (place.count(pass.second_width) > 0) fours[pass.second_at() + place.column / 4] = second;
  }

  __device__ static Sums saved(const Pass &pass, const Place &place, int64_t partial) {
    const Four<Real> *fours = record(pass, place, partial);
    const Four<Real> scalars = fours[0];
    Sums sums = {scalars[0], scalars[1], scalars[2]};
    if (place.count(pass.first_width) > 0) sums.first = fours[1 + place.column / 4];
    if (place.count(pass.second_width) > 0)
      sums.second = fours[pass.second_at() + place.column / 4];
    return sums;
  }

  __device__ void normalise(const Pass &pass, bool is_empty) {
    const Real inverse = is_empty ? 0 : 1 / total;
    const Real share = extra * inverse, bend = static_cast<Real>(pass.slope_or_scale) - 1;
#pragma unroll
    for (int i = 0; i < kColumns; i++) {
      first[i] *= inverse;
      second[i] = (second[i] * inverse - first[i] * share) * bend;
    }
    extra = peak + logarithm(total);
  }
};

// Writes the results of a row that `sums` cover.
template <typename Access>
__device__ void finish(const Pass &pass, hk_attention_kind kind, const Place &place, int64_t row,
                       bool is_empty, Sums<typename Access::Real> sums) {
  const auto id = static_cast<typename Access::Id>(row);
  if (hk_is_forward(kind)) sums.normalise(pass, is_empty);
  if (kind != HK_DOT_BY_DESTINATION) {
    Columns<Access>(pass.first, pass.first_width, place).write(id, sums.first);
  }
  if (kind != HK_DOT_FORWARD && kind != HK_GAT_BY_SOURCE) {
    Columns<Access>(pass.second, pass.second_width, place).write(id, sums.second);
  }
  if (place.has_scalars && (hk_is_forward(kind) || hk_is_gat(kind))) {
    store_one(Access::score_type(pass.scalars), hk_row(&pass.scalars, row), place.head, sums.extra);
  }
}

}  // namespace hk::attention

#endif
