// The ways in which a lane can reach its columns of a row. Each has: Real, the type of arithmetic;
// Id, a row number; kWidth, its columns; load(), which only starts the loads, so that several edges
// can be in flight before value() waits for the first; and store(), which streams, to leave the
// L2 to the rows that are gathered again and again.
#ifndef HOPKIT_KERNELS_SDDMM_ACCESS_CUH
#define HOPKIT_KERNELS_SDDMM_ACCESS_CUH

#include "kernels/message/values.cuh"

namespace hk::sddmm {

constexpr int kPackedBytes = 16;

// One aligned access of 16 bytes.
template <hk_real kType>
struct Packed {
  using Real = float;
  using Id = uint32_t;
  using Loaded = uint4;
  static constexpr int kWidth = kPackedBytes / (kType == HK_F32 ? 4 : 2);
  static constexpr bool kIsPacked = true;

  __device__ static hk_real type_of(const hk_matrix &) { return kType; }

  __device__ static void load(hk_real, const char *from, int32_t, int32_t, Loaded &loaded) {
    loaded = __ldg(reinterpret_cast<const uint4 *>(from));
  }

  __device__ static float value(hk_real, const Loaded &loaded, int k) {
    const uint32_t words[] = {loaded.x, loaded.y, loaded.z, loaded.w};
    if (kType == HK_F32) return widen(kType, words[k % 4]);
    const uint32_t pair = words[k / 2];
    if (kType == HK_BF16) return __uint_as_float(k % 2 ? pair & 0xffff0000u : pair << 16);
    return widen(kType, k % 2 ? pair >> 16 : pair);
  }

  __device__ static void store(hk_real, char *to, const float (&values)[kWidth]) {
    const auto word = [&](int i) -> uint32_t {
      if constexpr (kType == HK_F32) {
        return __float_as_uint(values[i]);
      } else {
        return hk_narrow_half(kType, values[2 * i]) |
               uint32_t{hk_narrow_half(kType, values[2 * i + 1])} << 16;
      }
    };
    __stcs(reinterpret_cast<uint4 *>(to), make_uint4(word(0), word(1), word(2), word(3)));
  }
};

__device__ inline void store_real(hk_real, char *to, double value) {
  __stcs(reinterpret_cast<double *>(to), value);
}
__device__ inline void store_real(hk_real type, char *to, float value) {
  if (type == HK_F32) {
    __stcs(reinterpret_cast<float *>(to), value);
  } else {
    __stcs(reinterpret_cast<uint16_t *>(to), hk_narrow_half(type, value));
  }
}

// As a type: each operand has its own, other than f64, which is learnt when the kernel runs.
constexpr int kAnyFloat = -1;

// One access for each of kColumns columns. It serves any alignment, and with kAnyFloat or f64 any
// size.
template <int kType, int kColumns>
struct Loose {
  using Real = std::conditional_t<kType == HK_F64, double, float>;
  using Id =
      std::conditional_t<kType == HK_F64 || kType == kAnyFloat, unsigned long long, uint32_t>;
  struct Loaded {
    Bits<Real> bits[kColumns];
  };
  static constexpr int kWidth = kColumns;
  static constexpr bool kIsPacked = false;

  __device__ static hk_real type_of(const hk_matrix &matrix) {
    return kType == kAnyFloat ? matrix.type : static_cast<hk_real>(kType);
  }

  // The columns are `step` apart. Those beyond the `num_left` of the row are left as they were.
  __device__ static void load(hk_real type, const char *from, int32_t step, int32_t num_left,
                              Loaded &loaded) {
#pragma unroll
    for (int k = 0; k < kWidth; k++) {
      if (k == 0 || k * step < num_left) loaded.bits[k] = load_bits<Real>(type, from, k * step);
    }
  }

  __device__ static Real value(hk_real type, const Loaded &loaded, int k) {
    return widen(type, loaded.bits[k]);
  }

  __device__ static void store(hk_real type, char *to, const Real (&values)[1]) {
    store_real(type, to, values[0]);
  }
};

// Whether the access serves every size, at some cost in speed.
template <typename Access>
constexpr bool kIsGeneral = sizeof(typename Access::Id) == 8;

// The blocks that a multiprocessor should hold, which caps their registers. On an H100, 24 packed
// ones are up to 18% slower than 32, but with 32 the loose dot product spills.
template <typename Access>
constexpr int kResidentBlocks = kIsGeneral<Access>                         ? 16
                                : Access::kIsPacked || Access::kWidth == 1 ? 32
                                                                           : 28;

// A matrix from some column on, with the row of each staged edge.
template <typename Access>
struct View {
  using Id = typename Access::Id;
  const Id *rows;
  hk_real type;
  char *first;
  Id row_bytes;

  __device__ View(const hk_matrix &matrix, const Id *staged_rows)
      : rows(staged_rows),
        type(Access::type_of(matrix)),
        first(matrix.data),
        row_bytes(static_cast<Id>(matrix.row_bytes)) {}
  __device__ View from(int32_t column) const {
    View view = *this;
    view.first = pinned(first + column * hk_real_bytes(type));
    return view;
  }
  __device__ char *at(Id row, uint32_t column = 0) const {
    return first + uint64_t{row} * row_bytes + column * static_cast<uint64_t>(hk_real_bytes(type));
  }
};

}  // namespace hk::sddmm

#endif
