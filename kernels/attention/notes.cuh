// The notes of a backward job on CUDA. One load takes all that is noted of a destination's head,
// and each slab of heads has a table of its own, so that a pass caches no other's.
#ifndef HOPKIT_KERNELS_ATTENTION_NOTES_CUH
#define HOPKIT_KERNELS_ATTENTION_NOTES_CUH

#include "kernels/attention/lanes.cuh"

namespace hk::attention {

template <typename Real>
struct alignas(16) Note {
  Real log_sum, product, score, unused;
};

struct Notes {
  char *memory;
  int64_t num_rows;
  int log2_slab_heads;
  uint32_t row_bytes;  // of a slab's table

  template <typename Real>
  __device__ Note<Real> *of_head(int32_t head) const {
    const int32_t slab = head >> log2_slab_heads;
    return reinterpret_cast<Note<Real> *>(memory) + ((slab * (num_rows - 1)) << log2_slab_heads) +
           head;
  }

  template <typename Real, typename Id>
  __device__ Note<Real> *at(Note<Real> *of_head, Id row) const {
    return row_at(of_head, row, row_bytes);
  }
};

struct NoteTaking {
  hk_attention_notes of;
  Notes notes;
  Geometry geometry;
  int32_t num_heads, width;
  bool is_gat;
};

template <typename Access>
__global__ void take_notes(const __grid_constant__ NoteTaking job) {
  using Real = typename Access::Real;
  using Id = typename Access::Id;
  const int log2_lanes = job.geometry.log2_head_lanes;
  const int64_t count = job.notes.num_rows * job.num_heads;
  HK_GRID_FOR(thread, hk_round_up(count << log2_lanes, 32)) {
    const int64_t item = thread >> log2_lanes, row = item / job.num_heads;
    const int32_t column = (lane() & ((1 << log2_lanes) - 1)) * kColumns;
    const Place place = {static_cast<int32_t>(item - row * job.num_heads), column, item < count};
    Note<Real> note = {};
    const bool writes = place.has_head && column == 0;
    if (writes)
      note.log_sum = reinterpret_cast<const Real *>(hk_row(&job.of.log_sum, row))[place.head];
    if (writes && job.is_gat) note.score = read_score<Access>(job.of.dst_scores, row, place.head);
    Real product = 0, rate = 0;
#pragma unroll 1
    for (Place chunk = place; chunk.column < job.width; chunk.column += kChunkColumns) {
      const auto read = [&](const hk_matrix &matrix, bool is_there) {
        return Columns<Access>(matrix, job.width, chunk).read(static_cast<Id>(row), is_there);
      };
      const Four<Real> grad = read(job.of.grad, true);
      product += dot(grad, read(job.of.out, true));
      rate += dot(grad, read(job.of.tangent, job.is_gat));
    }
    note.product = add_across_head(job.geometry, product);
    rate = add_across_head(job.geometry, rate);
    if (!writes) continue;
    *job.notes.at(job.notes.template of_head<Real>(place.head), static_cast<Id>(row)) = note;
    if (!job.is_gat) continue;
    const hk_matrix &rates = job.of.grad_dst_scores;
    store_one(Access::score_type(rates), hk_row(&rates, row), place.head, rate);
  }
}

}  // namespace hk::attention

#endif
