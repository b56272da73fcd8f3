// The kinds of message that the CUDA kernel can gather. A *lane* is one thread's view of the
// columns: which it owns, how it loads them for an edge, and how it stores them.
//
// Each kind has: Real, the accumulators' type; kWidth, its columns; Id and Extra, what is staged
// for a slot; and load(), which only starts an edge's loads, so that several edges can be in flight
// before factors() waits for the first. resident_blocks() caps its registers: on an H100 each
// further block on a multiprocessor gains about 6%, until a spill in the loop costs half the speed.
#ifndef HOPKIT_KERNELS_SPMM_LANES_CUH
#define HOPKIT_KERNELS_SPMM_LANES_CUH

#include "kernels/message/values.cuh"
#include "kernels/spmm/math.h"

namespace hk::spmm {

constexpr int kLaneBytes = 16;

// A message as a product, which a sum fuses into its addition.
template <typename Real>
struct Factors {
  Real left, right;
};

// Where a thread stands. A lane's store() counts rows from `first_row`.
struct Place {
  int64_t first_row;
  int32_t slab_begin;
  int lane, num_lanes;
};

// Which columns of a slab a lane owns. Packed, they are adjacent, for one 16-byte access. Otherwise
// they are interleaved with the other lanes', so that each narrow access is coalesced.
template <int kColumns, bool kIsPacked>
struct Columns {
  static constexpr int kWidth = kColumns;
  static constexpr bool kPacked = kIsPacked;
  int32_t first, step, end;

  __device__ Columns(const hk_spmm_job &job, const Place &place)
      : first(place.slab_begin + (kPacked ? place.lane * kWidth : place.lane)),
        step(place.num_lanes),
        end(static_cast<int32_t>(job.out.width)) {}
  __device__ int32_t column(int k) const { return first + (kPacked ? k : k * step); }
  __device__ bool has(int k) const { return column(kPacked ? 0 : k) < end; }
};

// The part that the hot kinds share: 16 bytes of a row, of a type known when compiling.
template <hk_real kType, bool kIsPacked>
struct RowLane : Columns<kLaneBytes / (kType == HK_F32 ? 4 : 2), kIsPacked> {
  using Base = Columns<kLaneBytes / (kType == HK_F32 ? 4 : 2), kIsPacked>;
  using Base::kWidth;
  using Real = float;
  using Id = uint32_t;
  struct Row {
    uint32_t words[kIsPacked ? 4 : kWidth];
  };
  const char *table;  // both at this lane's first column
  char *out;
  uint32_t row_bytes;

  __device__ RowLane(const hk_spmm_job &job, const Place &place)
      : Base(job, place),
        table(pinned(hk_gathered(&job)->data + this->first * hk_real_bytes(kType))),
        out(pinned(hk_row(&job.out, place.first_row) + this->first * hk_real_bytes(kType))),
        row_bytes(static_cast<uint32_t>(hk_gathered(&job)->row_bytes)) {}

  __device__ static hk_real weight_type(const hk_spmm_job &job) {
    return job.w.type == HK_F32 ? HK_F32 : kType;
  }

  __device__ Row load_row(Id id) const {
    const char *from = table + uint64_t{id} * row_bytes;
    Row row = {};
    if constexpr (kIsPacked) {
      const uint4 words = __ldg(reinterpret_cast<const uint4 *>(from));
      row = {{words.x, words.y, words.z, words.w}};
    } else {
#pragma unroll
      for (int k = 0; k < kWidth; k++) {
        if (this->has(k)) row.words[k] = load_bits<float>(kType, from, k * this->step);
      }
    }
    return row;
  }

  __device__ static float value(const Row &row, int k) {
    if (kType == HK_F32 || !kIsPacked) return widen(kType, row.words[k]);
    const uint32_t pair = row.words[k / 2];
    if (kType == HK_BF16) return __uint_as_float(k % 2 ? pair & 0xffff0000u : pair << 16);
    return widen(kType, k % 2 ? pair >> 16 : pair);
  }

  __device__ static uint4 pack(const float (&values)[kWidth]) {
    uint32_t words[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
      if constexpr (kType == HK_F32) {
        words[i] = __float_as_uint(values[i]);
      } else {
        words[i] = hk_narrow_half(kType, values[2 * i]) |
                   uint32_t{hk_narrow_half(kType, values[2 * i + 1])} << 16;
      }
    }
    return make_uint4(words[0], words[1], words[2], words[3]);
  }

  __device__ void store(const hk_spmm_job &job, uint32_t row, const float (&values)[kWidth]) const {
    char *to = out + uint64_t{row} * static_cast<uint32_t>(job.out.row_bytes);
    if constexpr (kIsPacked) {
      // Streaming stores leave the L2 to the rows that are gathered again and again.
      __stcs(reinterpret_cast<uint4 *>(to), pack(values));
    } else {
#pragma unroll
      for (int k = 0; k < kWidth; k++) {
        if (this->has(k)) store_one(kType, to, k * this->step, values[k]);
      }
    }
  }
};

// HK_FORM_GATHER. The extra is the edge's factor: its weight or 1.
template <hk_real kType, bool kIsPacked>
struct GatherLane : RowLane<kType, kIsPacked> {
  using Base = RowLane<kType, kIsPacked>;
  using Base::Base;
  using Extra = float;
  using Loaded = typename Base::Row;
  static constexpr int resident_blocks(bool extremum) {
    if (kType == HK_F32) return extremum ? 4 : 5;
    return kIsPacked ? (extremum ? 3 : 5) : (extremum ? 2 : 3);
  }

  __device__ Loaded load(const hk_spmm_job &, uint32_t id, float) const {
    return this->load_row(id);
  }
  template <bool kExtremum>
  __device__ Factors<float> factors(const hk_spmm_job &job, const Loaded &row, float scale,
                                    int k) const {
    return {Base::value(row, k), kExtremum ? scale * hk_message_sign(&job) : scale};
  }
};

// HK_FORM_HEADS. The extra is the edge id, by which each lane loads the weight of its own head.
template <hk_real kType>
struct HeadLane : RowLane<kType, true> {
  using Base = RowLane<kType, true>;
  using Extra = uint32_t;
  struct Loaded {
    typename Base::Row row;
    uint32_t weight;
  };
  static constexpr int resident_blocks(bool) { return 4; }
  const char *weights;  // at this lane's head

  __device__ HeadLane(const hk_spmm_job &job, const Place &place)
      : Base(job, place),
        weights(
            pinned(job.w.data + this->first / hk_head_width(&job) * hk_real_bytes(job.w.type))) {}

  using Base::weight_type;

  __device__ Loaded load(const hk_spmm_job &job, uint32_t source, uint32_t edge) const {
    const char *weight = weights + uint64_t{edge} * static_cast<uint32_t>(job.w.row_bytes);
    // Streamed, since each is used once.
    return {this->load_row(source), weight_type(job) == HK_F32
                                        ? __ldcs(reinterpret_cast<const uint32_t *>(weight))
                                        : __ldcs(reinterpret_cast<const uint16_t *>(weight))};
  }
  template <bool kExtremum>
  __device__ Factors<float> factors(const hk_spmm_job &job, const Loaded &loaded, uint32_t,
                                    int k) const {
    return {Base::value(loaded.row, k), widen(weight_type(job), loaded.weight)};
  }
};

// Any op, broadcast, type and size of id. The extra is the edge id.
template <typename RealType>
struct GeneralLane : Columns<kLaneBytes / sizeof(RealType), false> {
  using Base = Columns<kLaneBytes / sizeof(RealType), false>;
  using Base::kWidth;
  using Real = RealType;
  using Id = uint64_t;
  using Extra = uint64_t;
  struct Loaded {
    Bits<Real> x[kWidth], w[kWidth];
  };
  static constexpr int resident_blocks(bool extremum) { return extremum ? 2 : 3; }
  hk_columns operands[kWidth];
  char *out;

  __device__ GeneralLane(const hk_spmm_job &job, const Place &place)
      : Base(job, place), out(hk_row(&job.out, place.first_row)) {
#pragma unroll
    for (int k = 0; k < kWidth; k++) {
      operands[k] =
          this->has(k) ? hk_broadcast_columns(&job.broadcast, this->column(k)) : hk_columns{};
    }
  }

  __device__ Loaded load(const hk_spmm_job &job, Id source, Extra edge) const {
    Loaded loaded = {};
#pragma unroll
    for (int k = 0; k < kWidth; k++) {
      if (this->has(k) && hk_reads_x(job.op)) {
        loaded.x[k] = load_bits<Real>(job.x.type, hk_row(&job.x, source), operands[k].left);
      }
      if (this->has(k) && hk_reads_w(job.op)) {
        loaded.w[k] = load_bits<Real>(job.w.type, hk_row(&job.w, edge), operands[k].right);
      }
    }
    return loaded;
  }

  template <bool kExtremum>
  __device__ Factors<Real> factors(const hk_spmm_job &job, const Loaded &loaded, Extra,
                                   int k) const {
    const Real x = widen(job.x.type, loaded.x[k]), w = widen(job.w.type, loaded.w[k]);
    const Real sign = kExtremum ? hk_message_sign(&job) : 1;
    if (job.op == HK_MUL) return {x, w * sign};
    if (job.op == HK_DIV) return {x / w, sign};
    if (job.op == HK_ADD || job.op == HK_SUB) return {job.op == HK_ADD ? x + w : x - w, sign};
    return {job.op == HK_COPY_LHS ? x : w, sign};
  }

  __device__ void store(const hk_spmm_job &job, uint32_t row, const Real (&values)[kWidth]) const {
#pragma unroll
    for (int k = 0; k < kWidth; k++) {
      if (this->has(k))
        store_one(job.out.type, out + row * job.out.row_bytes, this->column(k), values[k]);
    }
  }
};

}  // namespace hk::spmm

#endif
