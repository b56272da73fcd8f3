// Edge softmax on the CPU. A task is a stretch (hubs.h), and takes the rows that end in it.
#include "kernels/runtime/cpu.h"

#include <stdatomic.h>

#include "kernels/message/clear.h"
#include "kernels/message/plan_cpu.h"
#include "kernels/runtime/offsets.h"
#include "kernels/softmax/rows.h"

enum {
  MIN_TASK_VALUES = 1 << 15,  // some tens of microseconds
  MAX_TASKS = 2048,           // so that merging stays cheap beside the rest
};

typedef struct softmax_state {
  hk_softmax_pass pass;
  const hk_softmax_kernels *kernels;
  atomic_bool has_hubs;
} softmax_state;

static hk_range cuts_of(const hk_softmax_pass *pass, int64_t stretch) {
  const hk_plan none = {0};
  return (hk_range){hk_cut_at(&pass->job->graph, &none, stretch * pass->stretch_items),
                    hk_cut_at(&pass->job->graph, &none, (stretch + 1) * pass->stretch_items)};
}

static void first_pass(void *data, int64_t stretch) {
  softmax_state *state = data;
  const hk_softmax_pass *pass = &state->pass;
  const hk_csr *graph = &pass->job->graph;
  const hk_range cuts = cuts_of(pass, stretch);
  state->kernels->write_rows(pass, cuts);
  for (int end = 0; end < 2; end++) {
    hk_piece piece;
    if (!hk_find_piece(graph, pass->stretch_items, stretch, cuts, end, &piece)) continue;
    state->kernels->summarise_piece(pass, &piece, stretch);
    state->has_hubs = true;
  }
  hk_clear_rows(&pass->job->out, hk_padding_in(graph, pass->stretch_items, stretch));
}

static void second_pass(void *data, int64_t stretch) {
  const softmax_state *state = data;
  const hk_softmax_pass *pass = &state->pass;
  const hk_range cuts = cuts_of(pass, stretch);
  for (int end = 0; end < 2; end++) {
    hk_piece piece;
    if (hk_find_piece(&pass->job->graph, pass->stretch_items, stretch, cuts, end, &piece)) {
      state->kernels->write_piece(pass, &piece);
    }
  }
}

hk_status hk_softmax_cpu(hk_context *context, const void *data) {
  const hk_softmax_job *job = data;
  const int64_t width = job->out.width;
  const int64_t num_items = hk_num_items(&job->graph);
  // Broken offsets could give two tasks the same slots.
  if (!hk_check_offsets(context, &job->graph) || width == 0) return HK_OK;

  softmax_state state = {{job, &context->faults}};
  hk_softmax_pass *pass = &state.pass;
  state.kernels = &(*HK_BEST_ISA(hk_softmax_rows))[job->out.type == HK_F64];
  const int64_t least_items = hk_max(HK_MAX_BATCH_SLOTS, MIN_TASK_VALUES / width);
  pass->stretch_items =
      hk_round_up(hk_max(least_items, hk_ceil_div(num_items, MAX_TASKS)), HK_PLAN_STEP);
  const int64_t num_stretches = hk_ceil_div(num_items, pass->stretch_items);
  if (job->graph.num_slots > pass->stretch_items) {
    pass->summary_bytes = hk_summary_bytes(width);
    HK_TRY(hk_scratch(context, 2 * num_stretches * pass->summary_bytes, &pass->summaries));
  }
  hk_parallel_for(context, num_stretches, first_pass, &state);
  if (state.has_hubs) hk_parallel_for(context, num_stretches, second_pass, &state);
  return HK_OK;
}
