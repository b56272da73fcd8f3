// Dot products on CUDA. A warp's lanes form *groups* that each take an edge, and within a group a
// few lanes share each head. The warp goes through its staged edges once for each *slab*: as many
// heads, or as much of one, as a group holds.
#ifndef HOPKIT_KERNELS_SDDMM_DOT_CUH
#define HOPKIT_KERNELS_SDDMM_DOT_CUH

#include "kernels/sddmm/access.cuh"
#include "kernels/sddmm/stage_runs.cuh"

namespace hk::sddmm {

// A sum is made of *strands* of four products, each a chain of fused multiply-adds. The strands of
// a slab are added by a balanced tree, neighbours first, and the slabs are added in order.
constexpr int kStrand = 4, kSlabColumns = 32 * kStrand;
constexpr int kQuad = 4;  // edges that a group has in flight

struct DotLanes {
  int32_t head_lanes, log2_group_lanes, num_groups;
  bool interleaved;  // a lane's columns are head_lanes apart, and not adjacent
};

// `value` or 0. The compiler would turn a plain choice into a branch, and move loads into it.
template <typename Real>
__device__ Real masked(Real value, bool keep) {
  if constexpr (std::is_same_v<Real, float>) asm volatile("" : "+f"(value));
  return keep ? value : 0;
}

// Two lanes that are `distance` apart each have a part of two sums. The lower completes the first.
template <typename Real>
__device__ Real trade(Real first, Real second, int distance) {
  const bool upper = threadIdx.x & distance;
  return (upper ? second : first) + __shfl_xor_sync(kWholeWarp, upper ? first : second, distance);
}

// What a lane does in one slab: its products of one head, from column `done` on.
template <typename Access, int kHeadLanes>
class DotSlab {
  using Id = typename Access::Id;
  using Real = typename Access::Real;
  using Loaded = typename Access::Loaded;
  static constexpr bool kMayContinue = kHeadLanes * Access::kWidth == kSlabColumns;

 public:
  __device__ DotSlab(const Pass &pass, const DotLanes &lanes, const Edges<Id> &edges, int32_t head,
                     int32_t done)
      : pass_(pass),
        lanes_(lanes),
        edges_(edges),
        head_(head),
        done_(done),
        num_results_(head < pass.job.out.width ? edges.count : 0),
        out_(View<Access>(pass.job.out, edges.ids(HK_EDGE)).from(head)) {}

  __device__ void run() const {
    const hk_sddmm_job &job = pass_.job;
    const bool interleaved = !Access::kIsPacked && lanes_.interleaved;
    const int32_t step = interleaved ? kHeadLanes : 1;
    const int32_t own = done_ + threadIdx.x % kHeadLanes * (interleaved ? 1 : Access::kWidth);
    // A lane with no columns loads the first, which spares a test for each load, and adds zeros.
    const bool has_columns = own < job.depth && num_results_ > 0;
    const int32_t column = has_columns ? own : 0, head = has_columns ? head_ : 0;
    const hk_columns heads =
        Access::kIsPacked ? hk_columns{head, head} : hk_broadcast_columns(&job.broadcast, head);
    const View<Access> lhs = view(job.lhs).from(heads.left * job.depth + column);
    const View<Access> rhs = view(job.rhs).from(heads.right * job.depth + column);
    const int group = threadIdx.x >> lanes_.log2_group_lanes;

    // The right operand is loaded only when its row changes, which a destination's seldom does.
    Loaded left[kQuad] = {}, right[kQuad] = {};
    Id held[kQuad] = {~Id{0}, ~Id{0}, ~Id{0}, ~Id{0}};
    const auto load = [&](int first) {
#pragma unroll
      for (int k = 0; k < kQuad; k++) {
        const int i = edge(first + group, k);
        const Id row = rhs.rows[i];
        Access::load(lhs.type, lhs.at(lhs.rows[i]), step, job.depth - column, left[k]);
        if (row != held[k]) Access::load(rhs.type, rhs.at(row), step, job.depth - column, right[k]);
        held[k] = row;
      }
    };
    // A quad is loaded a turn ahead, or the compiler saves registers by holding some loads back.
    load(0);
#pragma unroll 1
    for (int first = 0; first < edges_.count;) {
      Real sums[kQuad];
#pragma unroll
      for (int k = 0; k < kQuad; k++) {
        sums[k] = masked(sum_strands(lhs.type, left[k], rhs.type, right[k]), has_columns);
      }
      const int next = first + kQuad * lanes_.num_groups;
      if (next < edges_.count) load(next);
      finish(first + group, sums);
      first = next;
    }
  }

 private:
  __device__ View<Access> view(const hk_operand &operand) const {
    return {operand.values, edges_.ids(operand.target)};
  }

  // A warp's groups take adjacent edges, so that their stores are adjacent too.
  __device__ int edge(int first, int k) const { return first + k * lanes_.num_groups; }

  __device__ static Real sum_strands(hk_real left_type, const Loaded &left, hk_real right_type,
                                     const Loaded &right) {
    Real strands[Access::kWidth / kStrand] = {};
#pragma unroll
    for (int k = 0; k < Access::kWidth; k++) {
      strands[k / kStrand] = fma(Access::value(left_type, left, k),
                                 Access::value(right_type, right, k), strands[k / kStrand]);
    }
    if constexpr (Access::kWidth > kStrand) strands[0] += strands[1];
    return strands[0];
  }

  __device__ void store(int i, Real total) const {
    if (i < num_results_) store_real(out_.type, out_.at(out_.rows[i]), total);
  }

  // Adds a quad's sums over a head's lanes, in such a way that each ends up in a lane of its own.
  __device__ void finish(int first, const Real (&sums)[kQuad]) const {
    if constexpr (kHeadLanes == 1) {
#pragma unroll
      for (int k = 0; k < kQuad; k++) store(edge(first, k), sums[k]);
    } else if constexpr (kHeadLanes == 2) {
      const Real low = trade(sums[0], sums[1], 1), high = trade(sums[2], sums[3], 1);
      store(edge(first, threadIdx.x % 2), low);
      store(edge(first, threadIdx.x % 2 + 2), high);
    } else {
      Real total = trade(trade(sums[0], sums[1], 1), trade(sums[2], sums[3], 1), 2);
#pragma unroll
      for (int distance = kQuad; distance < kHeadLanes; distance *= 2) {
        total += __shfl_xor_sync(kWholeWarp, total, distance);
      }
      if (threadIdx.x % kHeadLanes < kQuad) add_slab(edge(first, threadIdx.x % kQuad), total);
    }
  }

  // A head that takes several slabs has a group to itself, so one partial sum serves each edge.
  __device__ void add_slab(int i, Real total) const {
    Real *partials = static_cast<Real *>(edges_.spare());
    if (kMayContinue && done_ > 0) total += partials[i];
    if (kMayContinue && done_ + kSlabColumns < pass_.job.depth) {
      partials[i] = total;
    } else {
      store(i, total);
    }
  }

  const Pass &pass_;
  const DotLanes &lanes_;
  const Edges<Id> &edges_;
  const int32_t head_, done_;
  const int num_results_;
  const View<Access> out_;
};

template <typename Access, int kHeadLanes = kSlabColumns / Access::kWidth>
__device__ void dot_slabs(const Pass &pass, const DotLanes &lanes,
                          const Edges<typename Access::Id> &edges) {
  if constexpr (kHeadLanes > 1) {
    if (lanes.head_lanes < kHeadLanes) return dot_slabs<Access, kHeadLanes / 2>(pass, lanes, edges);
  }
  const int slab_heads = (1u << lanes.log2_group_lanes) / kHeadLanes;
  const int own_head = threadIdx.x / kHeadLanes & (slab_heads - 1);
#pragma unroll 1
  for (int32_t head = 0; head < pass.job.out.width; head += slab_heads) {
#pragma unroll 1
    for (int32_t done = 0; done < pass.job.depth; done += kSlabColumns) {
      DotSlab<Access, kHeadLanes>(pass, lanes, edges, head + own_head, done).run();
    }
  }
}

template <typename Access>
__global__ void HK_RESIDENT(32, kResidentBlocks<Access>)
    dot_edges(const Pass pass, const DotLanes lanes) {
  const auto edges = stage<typename Access::Id>(pass);
  if (edges.count > 0) dot_slabs<Access>(pass, lanes, edges);
}

template <typename Access>
__global__ void HK_RESIDENT(32, kResidentBlocks<Access>)
    dot_runs(const Pass pass, const DotLanes lanes) {
  const hk_csr &graph = pass.job.graph;
  Edges<uint32_t> edges = {HK_PLAN_STEP, 0};
#pragma unroll 1
  for (int first = 0; stage_runs(pass, first, edges); first += HK_PLAN_STEP) {
    if (edges.count > 0) dot_slabs<Access>(pass, lanes, edges);
  }
  if (graph.edge_ids.data) return;
  clear_rows(pass.job.out, {hk_num_edges(&graph), graph.num_slots},
             int64_t{blockIdx.x} * 32 + lane(), int64_t{gridDim.x} * 32);
}

}  // namespace hk::sddmm

#endif
