// What a lane (lanes.cuh) keeps while it reduces, in both CUDA kernels.
#ifndef HOPKIT_KERNELS_SPMM_ACCUMULATOR_CUH
#define HOPKIT_KERNELS_SPMM_ACCUMULATOR_CUH

#include <cmath>

#include "kernels/runtime/launch.cuh"
#include "kernels/spmm/lanes.cuh"

namespace hk::spmm {

constexpr int kQuad = 4;  // slots that a lane reads from shared memory at once

// A lane's running sum, or its maxima and the slots that hold them.
template <typename Real, int kWidth, bool kExtremum>
struct alignas(16) Accumulator {
  Real values[kWidth];

  __device__ void start(int) {
#pragma unroll
    for (int k = 0; k < kWidth; k++) values[k] = 0;
  }
  __device__ void add(int k, Factors<Real> message, int) {
    values[k] = fma(message.left, message.right, values[k]);
  }
  __device__ void add_if(bool present, int k, Factors<Real> message, int slot) {
    if (present) add(k, message, slot);
  }
  __device__ Accumulator from_lane_above(int distance) const {
    Accumulator other;
#pragma unroll
    for (int k = 0; k < kWidth; k++)
      other.values[k] = __shfl_down_sync(kWholeWarp, values[k], distance);
    return other;
  }
  __device__ void merge(const Accumulator &later) {
#pragma unroll
    for (int k = 0; k < kWidth; k++) values[k] += later.values[k];
  }
  __device__ void merge_interleaved(const Accumulator &other) { merge(other); }
};

template <typename Real, int kWidth>
struct alignas(16) Accumulator<Real, kWidth, true> {
  Real values[kWidth];
  int slots[kWidth];

  // The first slot is the winner until another beats it, which covers a row of -inf.
  __device__ void start(int first_slot) {
#pragma unroll
    for (int k = 0; k < kWidth; k++) values[k] = -INFINITY, slots[k] = first_slot;
  }
  __device__ void keep(int k, Real value, int slot) {
    const bool wins = HK_BEATS(value, values[k]);
    values[k] = wins ? value : values[k];
    slots[k] = wins ? slot : slots[k];
  }
  __device__ void add(int k, Factors<Real> message, int slot) { add_if(true, k, message, slot); }
  __device__ void add_if(bool present, int k, Factors<Real> message, int slot) {
    if constexpr (sizeof(Real) == 8) {
      if (present) keep(k, message.left * message.right, slot);
    } else {
      // The same. Selects would share the half-rate unit of the comparisons, which sets the pace.
      asm("{.reg .pred wins; .reg .f32 value;\n"
          "mul.rn.f32 value, %2, %3;\n"
          "setp.ne.s32 wins, %5, 0;\n"
          "setp.num.and.f32 wins, %0, %0, wins;\n"
          "setp.gtu.and.f32 wins, value, %0, wins;\n"
          "@wins fma.rn.f32 %0, %2, %3, 0f80000000;\n"
          "@wins mov.s32 %1, %4;}"
          : "+f"(values[k]), "+r"(slots[k])
          : "f"(message.left), "f"(message.right), "r"(slot), "r"(int{present}));
    }
  }
  __device__ Accumulator from_lane_above(int distance) const {
    Accumulator other;
#pragma unroll
    for (int k = 0; k < kWidth; k++) {
      other.values[k] = __shfl_down_sync(kWholeWarp, values[k], distance);
      other.slots[k] = __shfl_down_sync(kWholeWarp, slots[k], distance);
    }
    return other;
  }
  __device__ void merge(const Accumulator &later) {
#pragma unroll
    for (int k = 0; k < kWidth; k++) keep(k, later.values[k], later.slots[k]);
  }
  // Here either may have the earlier slot.
  __device__ void merge_interleaved(const Accumulator &other) {
#pragma unroll
    for (int k = 0; k < kWidth; k++) {
      const bool wins = other.slots[k] < slots[k] ? !HK_BEATS(values[k], other.values[k])
                                                  : HK_BEATS(other.values[k], values[k]);
      values[k] = wins ? other.values[k] : values[k];
      slots[k] = wins ? other.slots[k] : slots[k];
    }
  }
};

template <typename T>
struct alignas(kQuad * sizeof(T) < 16 ? kQuad * sizeof(T) : 16) Quad {
  T at[kQuad];
};

template <typename T>
__device__ Quad<T> quad_at(const T *array, int i) {
  return *reinterpret_cast<const Quad<T> *>(array + i);
}

// Stores a quad of winners at an aligned column.
template <typename Id>
__device__ void store_packed_args(const hk_arg_matrix &args, int64_t row, int32_t column,
                                  const Id *ids) {
  char *to = args.data + row * args.row_bytes + column * hk_id_bytes(args.wide);
  if (args.wide) {
    __stcs(reinterpret_cast<longlong2 *>(to), make_longlong2(ids[0], ids[1]));
    __stcs(reinterpret_cast<longlong2 *>(to) + 1, make_longlong2(ids[2], ids[3]));
  } else {
    __stcs(reinterpret_cast<int4 *>(to), make_int4(ids[0], ids[1], ids[2], ids[3]));
  }
}

}  // namespace hk::spmm

#endif
