// How a block of CUDA threads holds per-edge values. A *chunk* is consecutive slots of a *slab* of
// the columns, whose width is padded to a power of two, the *pitch*. Threads go across the slab and
// then down the slots, so each keeps to one column, and a warp's accesses are adjacent.
#ifndef HOPKIT_KERNELS_SOFTMAX_CHUNK_CUH
#define HOPKIT_KERNELS_SOFTMAX_CHUNK_CUH

#include <cmath>

#include "kernels/message/values.cuh"
#include "kernels/runtime/launch.cuh"
#include "kernels/softmax/hubs.h"

namespace hk::softmax {

// Measured on an H100.
constexpr int kThreads = 256, kWarps = kThreads / 32;
constexpr int kItems = 16;  // of a chunk, for each thread
constexpr int kChunkValues = kThreads * kItems, kMaxPitch = kThreads / kItems;

struct Pass {
  hk_softmax_job job;
  hk_faults faults;
  const int64_t *cuts;  // where each tile starts
  void *summaries;      // [hk_summary_index][width]
  int64_t num_tiles, num_stretches, stretch_items;
  int tile_items, stretch_tiles, log2_pitch;

  __host__ __device__ int pitch() const { return 1 << log2_pitch; }
  __host__ __device__ int chunk_slots() const { return kChunkValues >> log2_pitch; }

  // The grid's first axis is the slab, and the others count tiles or stretches.
  __device__ uint32_t unit() const { return blockIdx.z * gridDim.y + blockIdx.y; }
  __device__ uint32_t column_in_slab() const { return threadIdx.x & (pitch() - 1); }
  __device__ int64_t column() const {
    return (int64_t{blockIdx.x} << log2_pitch) + column_in_slab();
  }
  __device__ bool has_column() const { return column() < job.out.width; }
  // A thread's first slot in a chunk, and the step to its next.
  __device__ uint32_t rank() const { return threadIdx.x >> log2_pitch; }
  __device__ uint32_t num_ranks() const { return kThreads >> log2_pitch; }

  __device__ int64_t cut(int64_t tile) const {
    return tile < num_tiles ? __ldcg(cuts + tile) : job.graph.num_rows;
  }
};

// What a kernel is compiled for.
template <hk_real kStored, bool kHasEdgeIds, bool kIsBackward>
struct Form {
  using Real = std::conditional_t<kStored == HK_F64, double, float>;
  static constexpr hk_real kType = kStored;
  static constexpr bool kMapped = kHasEdgeIds, kBackward = kIsBackward;
};

// Hides where a value came from. These kernels are bound by instructions, and the compiler spends
// more on keeping sixteen predicates, or on branching round work, than it saves.
template <typename T>
__device__ T opaque(T value) {
  if constexpr (std::is_same_v<T, double>) {
    asm volatile("" : "+d"(value));
  } else if constexpr (std::is_same_v<T, float>) {
    asm volatile("" : "+f"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
  return value;
}

// A thread's places in a chunk. Edge ids are loaded once, and checked.
template <typename Form>
class Chunk {
 public:
  using Real = typename Form::Real;

  // Takes as many of the slots as fit.
  __device__ Chunk(const Pass &pass, int64_t begin, int64_t end)
      : pass_(pass), first_(begin + pass.rank()) {
    const uint32_t num_values = hk_min(end - begin, pass.chunk_slots()) << pass.log2_pitch;
    const uint32_t count = (num_values + kThreads - 1 - threadIdx.x) / kThreads;
    held_ = pass.has_column() ? (1u << count) - 1 : 0;
    if constexpr (Form::kMapped) resolve_edges();
  }

  // What the chunk does not hold counts for nothing: it is -inf forward, and 0 backward. Last uses
  // and stores leave the caches to long rows, unless another block may want the rest of a line.
  template <bool kLastUse>
  __device__ void load(const hk_matrix &matrix, Real (&values)[kItems]) const {
    Stored bits[kItems];
#pragma unroll
    for (Stored &item : bits) item = Form::kBackward ? 0 : kMinusInfinity;
    visit(matrix, [&](int i, const Stored *at) {
      bits[i] = kLastUse && !Form::kMapped ? __ldcs(at) : __ldg(at);
    });
#pragma unroll
    for (int i = 0; i < kItems; i++) {
      if constexpr (kIsHalf) {
        values[i] = hk_widen_half(Form::kType, bits[i]);
      } else {
        values[i] = bits[i];
      }
    }
  }

  __device__ void store(const Real (&values)[kItems]) const {
    Stored bits[kItems];
#pragma unroll
    for (int i = 0; i < kItems; i++) {
      if constexpr (kIsHalf) {
        bits[i] = hk_narrow_half(Form::kType, opaque(values[i]));
      } else {
        bits[i] = opaque(values[i]);
      }
    }
    visit(pass_.job.out, [&](int i, Stored *at) {
      if constexpr (Form::kMapped) {
        *at = bits[i];
      } else {
        __stcs(at, bits[i]);
      }
    });
  }

 private:
  static constexpr bool kIsHalf = Form::kType < HK_F32;
  using Stored = std::conditional_t<kIsHalf, uint16_t, Real>;
  static constexpr Stored kMinusInfinity = !kIsHalf                ? -INFINITY
                                           : Form::kType == HK_F16 ? 0xfc00
                                                                   : 0xff80;

  template <typename Visitor>
  __device__ void for_each_held(Visitor visitor) const {
    const uint32_t held = opaque(held_);
#pragma unroll
    for (int i = 0; i < kItems; i++) {
      if (held & 1u << i) visitor(i);
    }
  }

  template <typename Id>
  __device__ void load_edges(const Id *ids) {
    const Id *first = pinned(ids + first_);
    Id loaded[kItems] = {};
    for_each_held([&](int i) { loaded[i] = __ldg(first + i * pass_.num_ranks()); });
#pragma unroll
    for (int i = 0; i < kItems; i++) edges_[i] = loaded[i];
  }

  __device__ void resolve_edges() {
    const hk_ids &ids = pass_.job.graph.edge_ids;
    ids.wide ? load_edges(static_cast<const int64_t *>(ids.data))
             : load_edges(static_cast<const int32_t *>(ids.data));
    uint32_t bad = 0;
#pragma unroll
    for (int i = 0; i < kItems; i++) bad |= !hk_in_range(edges_[i], ids.bound) << i;
    bad &= held_;
    if (bad == 0) return;
    const int64_t slot = first_ + (__ffs(bad) - 1) * pass_.num_ranks();
    hk_report(&pass_.faults, HK_RULE_ID_RANGE, ids.parameter, slot);
    held_ &= ~bad;
  }

  template <typename Visitor>
  __device__ void visit(const hk_matrix &matrix, Visitor visitor) const {
    Stored *const column = reinterpret_cast<Stored *>(matrix.data) + pass_.column();
    const int64_t stride = static_cast<uint64_t>(matrix.row_bytes) / sizeof(Stored);
    if constexpr (Form::kMapped) {
      for_each_held([&](int i) { visitor(i, pinned(column) + edges_[i] * stride); });
      return;
    }
    Stored *const first = pinned(column + first_ * stride);
    if (stride == pass_.pitch()) {  // constant offsets cost no instructions
      for_each_held([&](int i) { visitor(i, first + i * kThreads); });
    } else {
      const int64_t step = stride * pass_.num_ranks();
      for_each_held([&](int i) { visitor(i, first + i * step); });
    }
  }

  const Pass &pass_;
  const int64_t first_;
  uint32_t held_;
  int64_t edges_[kItems];
};

struct Max {
  template <typename Real>
  static constexpr Real kNothing = -INFINITY;
  // It drops a NaN, which then spoils the sum anyway.
  template <typename Real>
  static __device__ Real of(Real a, Real b) {
    return fmax(a, b);
  }
};

struct Sum {
  template <typename Real>
  static constexpr Real kNothing = 0;
  template <typename Real>
  static __device__ Real of(Real a, Real b) {
    return a + b;
  }
};

// A row's sum is 0, NaN, or from 1 to its length, so this needs none of a division's scaling.
__device__ inline float reciprocal(float sum) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(sum));
  return sum;
}
__device__ inline double reciprocal(double sum) { return 1 / sum; }

}  // namespace hk::softmax

#endif
