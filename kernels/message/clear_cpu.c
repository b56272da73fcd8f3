#include <string.h>

#include "kernels/message/clear.h"
#include "kernels/runtime/cpu.h"

enum { TASK_VALUES = 1 << 16 };

void hk_clear_rows(const hk_matrix *matrix, hk_range rows) {
  const int64_t bytes = matrix->width * hk_real_bytes(matrix->type);
  if (bytes == 0 || rows.begin >= rows.end) return;
  if (matrix->row_bytes == bytes) {
    memset(hk_row(matrix, rows.begin), 0, (rows.end - rows.begin) * bytes);
    return;
  }
  for (int64_t row = rows.begin; row < rows.end; row++) memset(hk_row(matrix, row), 0, bytes);
}

static void clear_range(void *matrix, hk_range rows) { hk_clear_rows(matrix, rows); }

hk_status hk_clear_cpu(hk_context *context, const void *data) {
  hk_matrix matrix = *(const hk_matrix *)data;
  if (matrix.width == 0) return HK_OK;
  hk_parallel_ranges(context, matrix.num_rows, hk_ceil_div(TASK_VALUES, matrix.width), clear_range,
                     &matrix);
  return HK_OK;
}
