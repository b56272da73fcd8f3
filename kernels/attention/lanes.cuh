// How a warp is laid over heads and columns, and how a lane reaches its columns.
//
// A lane has four adjacent columns of one head. A head has a power of two of lanes, and if a warp
// is too few, its columns go in *chunks*, one after another. The heads that lie side by side are a
// *slab*. A *team* takes one run, and is one or more *splits*: copies of the slab's lanes, which
// share out the run's slots.
#ifndef HOPKIT_KERNELS_ATTENTION_LANES_CUH
#define HOPKIT_KERNELS_ATTENTION_LANES_CUH

#include "kernels/attention/attention.h"
#include "kernels/message/values.cuh"
#include "kernels/runtime/launch.cuh"

namespace hk::attention {

constexpr int kColumns = 4;
constexpr int kChunkColumns = 32 * kColumns;

// It follows from the shapes and the device alone, since it decides the order of sums.
struct Geometry {
  int log2_head_lanes, log2_slab_lanes, log2_team_lanes;
  int32_t num_chunks;
  int runs_per_warp;

  __host__ __device__ int log2_slab_heads() const { return log2_slab_lanes - log2_head_lanes; }
};

// For columns, and for the edges of a step.
template <typename T>
struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) Four {
  T of[4];
  __device__ T &operator[](int i) { return of[i]; }
  __device__ const T &operator[](int i) const { return of[i]; }
};

// A lane beyond the last head stands on that head, with no columns.
struct Place {
  int32_t head, column;
  bool has_head, has_scalars;

  __device__ int count(int32_t width) const {
    return has_head ? min(width - column, kColumns) : 0;  // or less than 0
  }
};

// Every lane of a head gets the same bits.
template <typename Real>
__device__ Real add_across_head(const Geometry &geometry, Real term) {
#pragma unroll 1
  for (int distance = 1; distance < 1 << geometry.log2_head_lanes; distance *= 2) {
    term += __shfl_xor_sync(kWholeWarp, term, distance);
  }
  return term;
}

template <typename Real>
__device__ void add_across_head(const Geometry &geometry, Four<Real> &terms) {
#pragma unroll 1
  for (int distance = 1; distance < 1 << geometry.log2_head_lanes; distance *= 2) {
#pragma unroll
    for (int i = 0; i < 4; i++) terms[i] += __shfl_xor_sync(kWholeWarp, terms[i], distance);
  }
}

template <typename Real>
__device__ Real dot(const Four<Real> &a, const Four<Real> &b) {
  return fma(a[3], b[3], fma(a[2], b[2], fma(a[1], b[1], a[0] * b[0])));
}

// The two kinds of access do the same arithmetic. A Raw holds columns as they were loaded, since
// widening them at once would wait for the load.

// For rows of whole, aligned Raws, whose number and pitch fit 32 bits.
template <hk_real kType>
struct Packed {
  using Real = float;
  using Id = uint32_t;
  using Raw = std::conditional_t<kType == HK_F32, uint4, uint2>;
  static constexpr bool kIsPacked = true;

  __device__ static hk_real type(const hk_matrix &) { return kType; }
  __device__ static hk_real score_type(const hk_matrix &scores) {
    return kType == HK_F32 || scores.type == HK_F32 ? HK_F32 : kType;
  }

  __device__ static Raw load(hk_real, const char *from, int count) {
    return count > 0 ? __ldg(reinterpret_cast<const Raw *>(from)) : Raw{};
  }

  __device__ static Four<float> values(hk_real, const Raw &raw) {
    if constexpr (kType == HK_F32) {
      return {widen(kType, raw.x), widen(kType, raw.y), widen(kType, raw.z), widen(kType, raw.w)};
    } else {
      const auto high = [](uint32_t pair) {
        return kType == HK_BF16 ? __uint_as_float(pair & 0xffff0000u) : widen(kType, pair >> 16);
      };
      return {widen(kType, raw.x), high(raw.x), widen(kType, raw.y), high(raw.y)};
    }
  }

  // Streaming stores leave the L2 to the rows that are gathered again and again.
  __device__ static void store(hk_real, char *to, int count, const Four<float> &four) {
    if (count <= 0) return;
    if constexpr (kType == HK_F32) {
      __stcs(reinterpret_cast<float4 *>(to), make_float4(four[0], four[1], four[2], four[3]));
    } else {
      const auto pair = [&](int i) {
        return hk_narrow_half(kType, four[i]) | uint32_t{hk_narrow_half(kType, four[i + 1])} << 16;
      };
      __stcs(reinterpret_cast<uint2 *>(to), make_uint2(pair(0), pair(2)));
    }
  }
};

// For any rows of the type of the arithmetic; or, a little more slowly, of halves as well.
template <typename Computed, bool kTakesHalves = false>
struct Loose {
  using Real = Computed;
  using Id = uint64_t;
  using Raw = Four<Bits<Real>>;
  static constexpr bool kIsPacked = false;

  __device__ static hk_real type(const hk_matrix &matrix) {
    if (sizeof(Real) == 8) return HK_F64;
    if (!kTakesHalves || matrix.type == HK_F32) return HK_F32;
    return matrix.type == HK_F16 ? HK_F16 : HK_BF16;
  }
  __device__ static hk_real score_type(const hk_matrix &scores) { return type(scores); }

  __device__ static Raw load(hk_real type, const char *from, int count) {
    Raw raw;
#pragma unroll
    for (int i = 0; i < kColumns; i++) raw[i] = i < count ? load_bits<Real>(type, from, i) : 0;
    return raw;
  }

  __device__ static Four<Real> values(hk_real type, const Raw &raw) {
    return {widen(type, raw[0]), widen(type, raw[1]), widen(type, raw[2]), widen(type, raw[3])};
  }

  __device__ static void store(hk_real type, char *to, int count, const Four<Real> &four) {
#pragma unroll
    for (int i = 0; i < kColumns; i++) {
      if (i < count) store_one(type, to, i, four[i]);
    }
  }
};

// Where ids are narrow so is the pitch, and the address takes one instruction.
template <typename T, typename Id>
__device__ T *row_at(T *first, Id row, int64_t row_bytes) {
  return reinterpret_cast<T *>(reinterpret_cast<char *>(first) +
                               uint64_t{row} * static_cast<Id>(row_bytes));
}

// A lane's columns in any row of a matrix.
template <typename Access>
class Columns {
 public:
  using Real = typename Access::Real;
  using Id = typename Access::Id;
  using Raw = typename Access::Raw;

  __device__ Columns(const hk_matrix &matrix, int32_t width, const Place &place)
      : matrix_(matrix),
        first_(pinned(matrix.data + (place.head * width + place.column) * hk_real_bytes(type()))),
        count_(place.count(width)) {}

  // Gives zeros unless `is_there`.
  __device__ Raw load(Id row, bool is_there) const {
    return Access::load(type(), at(row), is_there ? count_ : 0);
  }
  __device__ Four<Real> values(const Raw &raw) const { return Access::values(type(), raw); }
  __device__ Four<Real> read(Id row, bool is_there) const { return values(load(row, is_there)); }
  __device__ void prefetch(Id row) const {
    if (count_ > 0) asm volatile("prefetch.global.L2 [%0];" ::"l"(at(row)));
  }
  __device__ void write(Id row, const Four<Real> &four) const {
    Access::store(type(), at(row), count_, four);
  }

 private:
  __device__ hk_real type() const { return Access::type(matrix_); }
  __device__ char *at(Id row) const { return row_at(first_, row, matrix_.row_bytes); }

  const hk_matrix &matrix_;
  char *const first_;
  const int count_;
};

template <typename Access>
__device__ typename Access::Real read_score(const hk_matrix &scores, typename Access::Id row,
                                            int32_t head) {
  const hk_real type = Access::score_type(scores);
  return widen(type, load_bits<typename Access::Real>(
                         type, row_at(scores.data, row, scores.row_bytes), head));
}

}  // namespace hk::attention

#endif
