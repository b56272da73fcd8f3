// The ways in which a lane can reach its columns of a row. Each has: Real, the type of arithmetic;
// Id, a row number; kWidth, its columns; load(), which only starts the loads, so that several edges
// can be in flight before value() waits for the first; and store().
#ifndef HOPKIT_KERNELS_SDDMM_ACCESS_CUH
#define HOPKIT_KERNELS_SDDMM_ACCESS_CUH

#include "kernels/common/broadcast.h"
#include "kernels/message/values.cuh"

namespace hk {

constexpr int kPackedBytes = 16;

// One aligned access of 16 bytes. A lane has all of its columns or none.
template <hk_real kType>
struct Packed {
  using Real = float;
  using Id = uint32_t;
  using Loaded = uint4;
  static constexpr int kWidth = kPackedBytes / (kType == HK_F32 ? 4 : 2);
  static constexpr bool kBroadcasts = false;
  char *first;
  uint32_t row_bytes;
  bool active;

  __device__ Packed(const hk_matrix &matrix, int32_t column, int32_t, int32_t num_left)
      : first(pinned(matrix.data + column * hk_real_bytes(kType))),
        row_bytes(static_cast<uint32_t>(matrix.row_bytes)),
        active(num_left > 0) {}
  __device__ static hk_real type_of(const hk_matrix &) { return kType; }

  // What the lane does not have is left as it was.
  __device__ void load(Id row, Loaded &loaded) const {
    if (active) loaded = __ldg(reinterpret_cast<const uint4 *>(first + uint64_t{row} * row_bytes));
  }

  __device__ float value(const Loaded &loaded, int k) const {
    const uint32_t words[] = {loaded.x, loaded.y, loaded.z, loaded.w};
    if (kType == HK_F32) return widen(kType, words[k % 4]);
    const uint32_t pair = words[k / 2];
    if (kType == HK_BF16) return __uint_as_float(k % 2 ? pair & 0xffff0000u : pair << 16);
    return widen(kType, k % 2 ? pair >> 16 : pair);
  }

  __device__ void store(Id row, const float (&values)[kWidth]) const {
    const auto word = [&](int i) -> uint32_t {
      if constexpr (kType == HK_F32) {
        return __float_as_uint(values[i]);
      } else {
        return hk_narrow_half(kType, values[2 * i]) |
               uint32_t{hk_narrow_half(kType, values[2 * i + 1])} << 16;
      }
    };
    __stcs(reinterpret_cast<uint4 *>(first + uint64_t{row} * row_bytes),
           make_uint4(word(0), word(1), word(2), word(3)));
  }
};

// Streaming stores leave the L2 to the rows that are gathered again and again.
__device__ inline void stream_one(hk_real, char *row, int32_t column, double value) {
  __stcs(reinterpret_cast<double *>(row) + column, value);
}
__device__ inline void stream_one(hk_real type, char *row, int32_t column, float value) {
  if (type == HK_F32) {
    __stcs(reinterpret_cast<float *>(row) + column, value);
  } else {
    __stcs(reinterpret_cast<uint16_t *>(row) + column, hk_narrow_half(type, value));
  }
}

// As a type: each operand has its own, other than f64, which is learnt when the kernel runs.
constexpr int kAnyFloat = -1;

// One access for each of kColumns columns, which are `step` apart. It serves any alignment, and
// with kAnyFloat or f64 any size.
template <int kType, int kColumns>
struct Loose {
  using Real = std::conditional_t<kType == HK_F64, double, float>;
  using Id = std::conditional_t<kType == HK_F64 || kType == kAnyFloat, uint64_t, uint32_t>;
  struct Loaded {
    Bits<Real> bits[kColumns];
  };
  static constexpr int kWidth = kColumns;
  static constexpr bool kBroadcasts = true;
  hk_real type;
  char *first;
  Id row_bytes;
  int32_t step, num_left;

  // The row has `num_left` columns from `column` on.
  __device__ Loose(const hk_matrix &matrix, int32_t column, int32_t step, int32_t num_left)
      : type(type_of(matrix)),
        first(pinned(matrix.data + column * hk_real_bytes(type))),
        row_bytes(static_cast<Id>(matrix.row_bytes)),
        step(step),
        num_left(num_left) {}
  __device__ static hk_real type_of(const hk_matrix &matrix) {
    return kType == kAnyFloat ? matrix.type : static_cast<hk_real>(kType);
  }

  __device__ void load(Id row, Loaded &loaded) const {
    const char *from = first + uint64_t{row} * row_bytes;
#pragma unroll
    for (int k = 0; k < kWidth; k++) {
      if (k * step < num_left) loaded.bits[k] = load_bits<Real>(type, from, k * step);
    }
  }

  __device__ Real value(const Loaded &loaded, int k) const { return widen(type, loaded.bits[k]); }

  __device__ void store(Id row, const Real (&values)[1]) const {
    stream_one(type, first + uint64_t{row} * row_bytes, 0, values[0]);
  }
};

// The operands' columns, in units of the depth, for a column of the result.
template <typename Access>
__device__ hk_columns operand_columns(const hk_broadcast &map, int32_t column) {
  const bool plain = map.num_axes == 1 && map.axes[0].left_runs && map.axes[0].right_runs;
  if (!Access::kBroadcasts || plain) return {column, column};
  return hk_broadcast_columns(&map, column);
}

}  // namespace hk

#endif
