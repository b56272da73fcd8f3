// Every op but dot on CUDA. A warp takes its staged edges' results as one array of *units*, an
// access each, and its lanes take adjacent units. So no width idles a lane or splits a store.
#ifndef HOPKIT_KERNELS_SDDMM_APPLY_CUH
#define HOPKIT_KERNELS_SDDMM_APPLY_CUH

#include "kernels/sddmm/access.cuh"
#include "kernels/sddmm/stage.cuh"

namespace hk::sddmm {

// A broadcast of up to two axes, without division: an operand's column for column c of the result
// is c * inner + (c * reciprocal >> 32) * outer, where the shifted product is c over the inner
// axis's extent.
struct Stretching {
  struct Factors {
    uint32_t inner, outer;
  };
  uint32_t reciprocal;
  Factors lhs, rhs;
};

// Up to this width, the reciprocal is exact.
constexpr int64_t kMaxStretchedWidth = 1 << 16;

struct ApplyUnits {
  int32_t row_units;
  int32_t edges_ahead, units_ahead;  // 32 units, as whole rows and the rest
  Stretching stretching;
};

template <typename Access>
class Applier {
  using Id = typename Access::Id;
  using Loaded = typename Access::Loaded;
  static constexpr int kInFlight = Access::kIsPacked || kIsGeneral<Access> ? 4 : 8;

 public:
  __device__ Applier(const Pass &pass, const ApplyUnits &units, const Edges<Id> &edges)
      : pass_(pass),
        units_(units),
        count_(edges.count),
        lhs_(pass.job.lhs.values, edges.ids(pass.job.lhs.target)),
        rhs_(pass.job.rhs.values, edges.ids(pass.job.rhs.target)),
        out_(pass.job.out, edges.ids(HK_EDGE)) {}

  // With kIsSingle, each row is one unit.
  template <hk_binary kOp, bool kIsSingle>
  __device__ void run() const {
    Place next = {static_cast<int>(threadIdx.x), 0};
    if (!kIsSingle) next = {next.edge / units_.row_units, next.edge % units_.row_units};
#pragma unroll 1
    while (next.edge < count_) {
      Place places[kInFlight];
      Loaded left[kInFlight], right[kInFlight];
#pragma unroll
      for (int k = 0; k < kInFlight; k++) {
        places[k] = next;
        load<kOp>(next, left[k], right[k]);
        next = kIsSingle ? Place{next.edge + 32, 0} : advance(next);
      }
#pragma unroll
      for (int k = 0; k < kInFlight; k++) store<kOp>(places[k], left[k], right[k]);
    }
  }

 private:
  struct Place {
    int edge, unit;
  };

  __device__ Place advance(Place place) const {
    const int unit = place.unit + units_.units_ahead;
    const bool wraps = unit >= units_.row_units;
    return {place.edge + units_.edges_ahead + wraps, wraps ? unit - units_.row_units : unit};
  }

  __device__ hk_columns operand_columns(int32_t column) const {
    if (Access::kIsPacked) return {column, column};
    if (kIsGeneral<Access>) return hk_broadcast_columns(&pass_.job.broadcast, column);
    const Stretching &map = units_.stretching;
    const uint32_t run = __umulhi(column, map.reciprocal);
    return {static_cast<int32_t>(column * map.lhs.inner + run * map.lhs.outer),
            static_cast<int32_t>(column * map.rhs.inner + run * map.rhs.outer)};
  }

  template <hk_binary kOp>
  __device__ void load(Place place, Loaded &left, Loaded &right) const {
    const int i = min(place.edge, count_ - 1);
    const hk_columns columns = operand_columns(place.unit * Access::kWidth);
    Access::load(lhs_.type, lhs_.at(lhs_.rows[i], columns.left), 1, 1, left);
    if (kOp != HK_COPY_LHS)
      Access::load(rhs_.type, rhs_.at(rhs_.rows[i], columns.right), 1, 1, right);
  }

  template <hk_binary kOp>
  __device__ void store(Place place, const Loaded &left, const Loaded &right) const {
    typename Access::Real values[Access::kWidth];
#pragma unroll
    for (int c = 0; c < Access::kWidth; c++) {
      values[c] =
          HK_APPLY(kOp, Access::value(lhs_.type, left, c), Access::value(rhs_.type, right, c));
    }
    if (place.edge >= count_) return;
    Access::store(out_.type, out_.at(out_.rows[place.edge], place.unit * Access::kWidth), values);
  }

  const Pass &pass_;
  const ApplyUnits &units_;
  const int count_;
  const View<Access> lhs_, rhs_, out_;
};

template <typename Access, bool kIsSingle>
__device__ void apply_op(hk_binary op, const Applier<Access> &applier) {
  if (op == HK_ADD) return applier.template run<HK_ADD, kIsSingle>();
  if (op == HK_MUL) return applier.template run<HK_MUL, kIsSingle>();
  if (op == HK_SUB) return applier.template run<HK_SUB, kIsSingle>();
  if (op != HK_DIV) return applier.template run<HK_COPY_LHS, kIsSingle>();
  if constexpr (!Access::kIsPacked) applier.template run<HK_DIV, kIsSingle>();
}

template <typename Access>
__global__ void HK_RESIDENT(32, kResidentBlocks<Access>)
    apply_edges(const Pass pass, const ApplyUnits units) {
  const Applier<Access> applier(pass, units, stage<typename Access::Id>(pass));
  if (!kIsGeneral<Access> && units.row_units == 1) {
    apply_op<Access, true>(pass.job.op, applier);
  } else if (units.row_units > 0) {
    apply_op<Access, false>(pass.job.op, applier);
  }
}

}  // namespace hk::sddmm

#endif
