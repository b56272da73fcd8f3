// spmm.csr.backward: the gradient of max and min, which goes to the winners alone.
#include "kernels/scatter/scatter.h"

#include "plugin/ops/graph_params.h"

enum { GRAD, ARG, NUM_ROWS };
static const hk_param params[] = {
    HK_TENSOR_PARAM("grad", HK_REAL_TYPES, 0, "[rows, ...] The gradient of each winning value."),
    HK_TENSOR_PARAM("arg", HK_ID_TYPES, 0,
                    "Shaped like grad: spmm.csr's arg_u or arg_e. -1 skips the element."),
    HK_INT_PARAM("num_rows", "The rows of out, one for each source or edge; it bounds arg."),
};
static const hk_param results[] = {
    HK_TENSOR_PARAM("out", HK_REAL_TYPES, 0, "[num_rows, ...] Of grad's type."),
};

static hk_status spmm_csr_backward(hk_frame *frame) {
  const hk_view *grad = hk_input(frame, GRAD);
  const hk_view *arg = hk_input(frame, ARG);
  hk_scatter_job job = {
      .arg = {arg->data, arg->num_rows * arg->width, .parameter = ARG, arg->type.bits == 64},
      .arg_stride = arg->row_bytes / hk_element_bytes(arg)};
  HK_TRY(hk_input_matrix(frame, GRAD, &job.grad));
  HK_TRY(hk_require_same_shape(frame, ARG, GRAD));
  if (grad->num_rows > HK_MAX_SCATTER_ROWS) {
    return hk_fail(frame, HK_ERR_UNSUPPORTED, "grad has %" PRId64 " rows; must have at most 2^30",
                   grad->num_rows);
  }
  hk_shape shape = grad->shape;
  HK_TRY(hk_input_count(frame, NUM_ROWS, &shape.extents[0]));
  hk_bound_ids(frame, &job.arg, shape.extents[0], "num_rows, or be -1");
  HK_TRY(hk_result_matrix(frame, 0, grad->type, &shape, &job.out));
  return hk_run(frame, HK_KERNELS(hk_scatter), &job);
}
HK_REGISTER_OP(spmm_csr_backward, .name = "spmm.csr.backward", .flags = HK_OP_EVERYWHERE,
               .doc =
                   "The backward pass of max and min: out[i, c] is the sum of grad[v, c] over the "
                   "v with arg[v, c] == i.",
               HK_PARAMS(params), HK_RESULTS(results))
