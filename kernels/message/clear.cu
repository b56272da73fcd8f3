#include "kernels/message/clear.h"
#include "kernels/runtime/launch.cuh"

namespace hk {
namespace {

// Every type is a whole number of halves.
__global__ void clear_strided(const hk_matrix matrix, int64_t row_halves) {
  HK_GRID_FOR(i, matrix.num_rows * row_halves) {
    reinterpret_cast<uint16_t *>(hk_row(&matrix, i / row_halves))[i % row_halves] = 0;
  }
}

}  // namespace
}  // namespace hk

hk_status hk_clear_cuda(hk_context *context, const void *data) {
  const auto &matrix = *static_cast<const hk_matrix *>(data);
  const int64_t row_bytes = matrix.width * hk_real_bytes(matrix.type);
  const int64_t bytes = matrix.num_rows * row_bytes;
  if (bytes == 0) return HK_OK;
  if (matrix.row_bytes == row_bytes) return hk_cuda_fill(context, matrix.data, 0, bytes);
  return hk::launch(context, hk::grid_for(context, bytes / 2), hk::clear_strided, matrix,
                    row_bytes / 2);
}
