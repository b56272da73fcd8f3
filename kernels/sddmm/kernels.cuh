// The two CUDA kernels. A warp goes through its staged edges once for each *slab* of the columns:
// as many as a group of lanes holds.
#ifndef HOPKIT_KERNELS_SDDMM_KERNELS_CUH
#define HOPKIT_KERNELS_SDDMM_KERNELS_CUH

#include "kernels/sddmm/access.cuh"
#include "kernels/sddmm/stage.cuh"

namespace hk {

// A dot product is summed in *strands* of four products, each a chain of fused multiply-adds. Up to
// 32 strands are added by a balanced tree, neighbours first, and those sums are added in order.
constexpr int kStrand = 4, kMaxStrands = 32;
constexpr int kQuad = 4;  // edges that a group has in flight

template <typename Access>
__device__ auto sum_strands(const Access &lhs, const typename Access::Loaded &left,
                            const Access &rhs, const typename Access::Loaded &right) {
  typename Access::Real strands[Access::kWidth / kStrand] = {};
#pragma unroll
  for (int k = 0; k < Access::kWidth; k++) {
    strands[k / kStrand] = fma(lhs.value(left, k), rhs.value(right, k), strands[k / kStrand]);
  }
  if constexpr (Access::kWidth > kStrand) strands[0] += strands[1];
  return strands[0];
}

// Two lanes that are `distance` apart each have a part of two sums. The lower completes the first.
template <typename Real>
__device__ Real trade(Real first, Real second, int distance) {
  const bool upper = lane() & distance;
  return (upper ? second : first) + __shfl_xor_sync(kWholeWarp, upper ? first : second, distance);
}

// Adds a quad's sums over a head's lanes, and calls finish(k, total) in one lane for each.
template <typename Real, typename Finish>
__device__ void sum_lanes(const Real (&sums)[kQuad], int head_lanes, const Finish &finish) {
  if (head_lanes == 1) {
#pragma unroll
    for (int k = 0; k < kQuad; k++) finish(k, sums[k]);
    return;
  }
  const Real low = trade(sums[0], sums[1], 1), high = trade(sums[2], sums[3], 1);
  if (head_lanes == 2) {
    finish(lane() % 2, low);
    finish(lane() % 2 + 2, high);
    return;
  }
  Real total = trade(low, high, 2);
#pragma unroll
  for (int distance = kQuad; distance < 32; distance *= 2) {
    if (distance < head_lanes) total += __shfl_xor_sync(kWholeWarp, total, distance);
  }
  if ((lane() & (head_lanes - 1)) < kQuad) finish(lane() % kQuad, total);
}

// One slab of one head for each lane: its products from `done` on.
template <typename Access>
__device__ void dot_slab(const Pass &pass, const Edges<typename Access::Id> &edges, int32_t head,
                         int32_t done) {
  using Id = typename Access::Id;
  using Real = typename Access::Real;
  const hk_sddmm_job &job = pass.job;
  const int log2_lanes = 31 - __clz(pass.group_lanes), num_groups = 32 >> log2_lanes;
  const int group = lane() >> log2_lanes;
  const bool has_head = head < job.out.width;
  const int32_t step = pass.interleaved ? pass.head_lanes : 1;
  const int32_t at =
      done + (lane() & (pass.head_lanes - 1)) * (pass.interleaved ? 1 : Access::kWidth);
  const int32_t num_left = has_head ? job.depth - at : 0;
  const hk_columns heads = operand_columns<Access>(job.broadcast, has_head ? head : 0);
  const Access lhs(job.lhs.values, heads.left * job.depth + at, step, num_left);
  const Access rhs(job.rhs.values, heads.right * job.depth + at, step, num_left);
  const bool is_last = done + pass.head_lanes * Access::kWidth >= job.depth;
  Real *partials = reinterpret_cast<Real *>(edges.spare);

  // The right operand is loaded only when its row changes, which a destination's seldom does.
  typename Access::Loaded left[kQuad] = {}, right[kQuad] = {};
  Id held[kQuad] = {~Id{0}, ~Id{0}, ~Id{0}, ~Id{0}};
#pragma unroll 1
  for (int first = group; first - group < edges.count; first += kQuad * num_groups) {
#pragma unroll
    for (int k = 0; k < kQuad; k++) {
      const auto rows = edges.operands[min(first + k * num_groups, edges.count - 1)];
      lhs.load(rows.lhs, left[k]);
      if (rows.rhs != held[k]) rhs.load(rows.rhs, right[k]);
      held[k] = rows.rhs;
    }
    Real sums[kQuad];
#pragma unroll
    for (int k = 0; k < kQuad; k++) sums[k] = sum_strands(lhs, left[k], rhs, right[k]);
    sum_lanes(sums, pass.head_lanes, [&](int k, Real total) {
      const int i = first + k * num_groups;
      if (i >= edges.count || !has_head) return;
      if (done > 0) total += partials[i];
      if (!is_last) {
        partials[i] = total;
        return;
      }
      char *row = job.out.data + uint64_t{edges.outs[i]} * static_cast<Id>(job.out.row_bytes);
      stream_one(Access::type_of(job.out), row, head, total);
    });
  }
}

// A head that takes several slabs has a group to itself, so one partial sum serves each edge.
template <typename Access>
__global__ void __launch_bounds__(32 * kMaxWarps, sizeof(typename Access::Id) == 4 ? 6 : 4)
    dot_edges(const __grid_constant__ Pass pass) {
  const auto edges = stage<typename Access::Id>(pass);
  if (edges.count == 0) return;
  const int log2_head_lanes = 31 - __clz(pass.head_lanes);
  const int slab_heads = pass.group_lanes >> log2_head_lanes;
  const int own_head = lane() >> log2_head_lanes & (slab_heads - 1);
#pragma unroll 1
  for (int32_t head = 0; head < pass.job.out.width; head += slab_heads) {
    int32_t done = 0;
    do {
      dot_slab<Access>(pass, edges, head + own_head, done);
      done += pass.head_lanes * Access::kWidth;
    } while (done < pass.job.depth);
  }
}

template <typename Access>
__device__ void apply_slab(const Pass &pass, const Edges<typename Access::Id> &edges, int group,
                           int num_groups, int32_t column) {
  using Real = typename Access::Real;
  constexpr int kEdges =
      Access::kWidth == 1 && sizeof(typename Access::Id) == 4 ? 2 * kQuad : kQuad;
  const hk_sddmm_job &job = pass.job;
  const hk_columns columns = operand_columns<Access>(job.broadcast, column);
  const Access lhs(job.lhs.values, columns.left, 1, 1), rhs(job.rhs.values, columns.right, 1, 1);
  const Access out(job.out, column, 1, 1);
#pragma unroll 1
  for (int first = group; first < edges.count; first += kEdges * num_groups) {
    typename Access::Loaded left[kEdges], right[kEdges];
#pragma unroll
    for (int k = 0; k < kEdges; k++) {
      const auto rows = edges.operands[min(first + k * num_groups, edges.count - 1)];
      lhs.load(rows.lhs, left[k]);
      if (job.op < HK_COPY_LHS) rhs.load(rows.rhs, right[k]);
    }
    // The operator is chosen once for all the edges in flight.
    const auto finish = [&](auto op) {
#pragma unroll
      for (int k = 0; k < kEdges; k++) {
        Real values[Access::kWidth];
#pragma unroll
        for (int c = 0; c < Access::kWidth; c++) {
          values[c] = HK_APPLY(decltype(op)::value, lhs.value(left[k], c), rhs.value(right[k], c));
        }
        const int i = first + k * num_groups;
        if (i < edges.count) out.store(edges.outs[i], values);
      }
    };
    if (job.op == HK_ADD) {
      finish(std::integral_constant<hk_binary, HK_ADD>());
    } else if (job.op == HK_MUL) {
      finish(std::integral_constant<hk_binary, HK_MUL>());
    } else if (job.op == HK_SUB) {
      finish(std::integral_constant<hk_binary, HK_SUB>());
    } else if (job.op != HK_DIV) {
      finish(std::integral_constant<hk_binary, HK_COPY_LHS>());
    } else if constexpr (Access::kWidth == 1) {
      finish(std::integral_constant<hk_binary, HK_DIV>());
    }
  }
}

// Every op but dot. Nothing passes between lanes, so a group may have any number of them.
template <typename Access>
__global__ void __launch_bounds__(32 * kMaxWarps, sizeof(typename Access::Id) == 4 ? 7 : 4)
    apply_edges(const __grid_constant__ Pass pass) {
  const auto edges = stage<typename Access::Id>(pass);
  const int num_groups = 32 / pass.group_lanes, group = lane() / pass.group_lanes;
  if (group >= num_groups) return;
#pragma unroll 1
  for (int32_t column = lane() % pass.group_lanes * Access::kWidth; column < pass.job.out.width;
       column += pass.group_lanes * Access::kWidth) {
    apply_slab<Access>(pass, edges, group, num_groups, column);
  }
}

}  // namespace hk

#endif
