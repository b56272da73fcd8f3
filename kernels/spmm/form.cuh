// What both of CUDA's ways through a graph ask of a job.
#ifndef HOPKIT_KERNELS_SPMM_FORM_CUH
#define HOPKIT_KERNELS_SPMM_FORM_CUH

#include "kernels/runtime/cuda.h"
#include "kernels/spmm/lanes.cuh"

namespace hk::spmm {

inline int columns_per_lane(const hk_spmm_job &job) {
  return kLaneBytes / hk_real_bytes(job.out.type);
}

// Enough lanes for a whole row, up to `most`.
inline int log2_lanes_for(const hk_spmm_job &job, int most) {
  return hk_log2_from(hk_ceil_div(job.out.width, columns_per_lane(job)), most);
}

// The hot lanes keep ids and row pitches in 32 bits.
inline hk_form form_of(const hk_spmm_job &job) {
  const int64_t largest =
      hk_max(hk_max(job.x.num_rows, job.out.row_bytes), hk_max(job.x.row_bytes, job.w.row_bytes));
  if (job.out.type == HK_F64 || largest > INT32_MAX) return HK_FORM_GENERAL;
  const hk_form form = hk_spmm_form(&job, columns_per_lane(job));
  const bool stages_edges =
      form == HK_FORM_HEADS || job.op == HK_COPY_RHS || job.graph.edge_ids.data;
  return stages_edges && job.w.num_rows >= UINT32_MAX ? HK_FORM_GENERAL : form;
}

// Whether it has little arithmetic for each byte, and so depends most on the caches.
inline bool is_light(const hk_spmm_job &job) {
  return job.out.type == HK_F32 && !hk_is_extremum(job.reduce);
}

// Whether every row of these matrices, of the job's width, is made of aligned 16-byte pieces.
template <typename... Matrices>
bool are_packed(const hk_spmm_job &job, const Matrices &...matrices) {
  const uintptr_t all = (... | (reinterpret_cast<uintptr_t>(matrices.data) | matrices.row_bytes));
  return all % kLaneBytes == 0 && job.out.width % columns_per_lane(job) == 0;
}

// Whether the job has a thorough plan, and shapes that gain from it.
bool suits_runs(const hk_spmm_job &job, const hk_cuda_traits &device);
hk_status reduce_by_runs(hk_context *context, const hk_spmm_job &job);

}  // namespace hk::spmm

#endif
