// spmm.plan: divides a graph's work once, for every op that passes messages.
#include "kernels/planner/planner.h"
#include "plugin/ops/graph_params.h"

enum { EFFORT = HK_AFTER_CSR + 1 };
enum { QUICK, THOROUGH };
static const hk_param params[] = {
    HK_CSR_PARAMS,
    HK_NUM_COLS_PARAM,
    HK_CHOICE_PARAM("effort", "quick|thorough", "quick",
                    "How hard to look for a good schedule: thorough orders the work by the "
                    "graph's communities."),
};
static const hk_param results[] = {
    HK_TENSOR_PARAM("plan", "uint8", 0,
                    "Bytes with no pointers in them, valid on every device. The last says how many "
                    "to cut off the end, for the best choice of kernels."),
};

static hk_status spmm_plan(hk_frame *frame) {
  hk_check_job check = {0};
  const hk_csr *graph = &check.graph;
  HK_TRY(hk_input_sized_csr(frame, &check.graph));
  const bool thorough = hk_choice(frame, EFFORT) == THOROUGH && hk_suits_thorough_plan(graph);
  const int64_t num_bytes = thorough ? hk_thorough_plan_bytes(graph) : hk_plan_bytes(graph);
  void *bytes = NULL;
  HK_TRY(hk_result_vector(frame, 0, (DLDataType){kDLUInt, 8, 1}, num_bytes, &bytes));
  const hk_plan plan = {bytes, 0};
  HK_TRY(hk_run(frame, HK_KERNELS(hk_graph_check), &check));
  HK_TRY(hk_run(frame, HK_KERNELS(hk_make_plan), &(hk_plan_job){*graph, plan}));
  if (!thorough || !bytes) return HK_OK;
  return hk_run(frame, HK_KERNELS(hk_plan_runs),
                &(hk_runs_job){*graph, plan, hk_planned_runs(graph, &plan)});
}
HK_REGISTER_OP(spmm_plan, .name = "spmm.plan", .flags = HK_OP_EVERYWHERE,
               .doc =
                   "Checks a graph and divides its work once, for any number of spmm.csr calls "
                   "of any width and type.",
               HK_PARAMS(params), HK_RESULTS(results))
