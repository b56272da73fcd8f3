// Checks a CSR graph: its offsets, then its slots, then the balance of each vertex (see math.h).
#include <stdatomic.h>
#include <string.h>

#include "kernels/graph/math.h"
#include "kernels/runtime/cpu.h"
#include "kernels/runtime/offsets.h"

enum { GRAIN = 1 << 16 };

typedef struct check_state {
  const hk_check_job *job;
  const hk_faults *faults;
  _Atomic uint64_t *balances;
} check_state;

static void check_slots(void *data, hk_range slots) {
  const check_state *state = data;
  const hk_check_job job = *state->job;
  const bool needs_rows = job.sorted || job.symmetric;
  if (!needs_rows && job.w.width == 0 && hk_all_in_range(&job.graph.indices, slots)) return;
  int64_t row = hk_row_of_slot(&job.graph, slots.begin);
  for (int64_t slot = slots.begin; slot < slots.end; slot++) {
    if (needs_rows) row = hk_advance_row(&job.graph, row, slot);
    const int64_t source = hk_check_slot(state->faults, &job, row, slot);
    if (source < 0) return;
    if (!job.symmetric) continue;
    state->balances[row] += hk_edge_hash(&job, slot, source);
    state->balances[source] -= hk_edge_hash(&job, slot, row);
  }
}

hk_status hk_graph_check_cpu(hk_context *context, const void *data) {
  const hk_check_job *job = data;
  const hk_csr *graph = &job->graph;
  const int64_t num_balances = job->symmetric ? graph->num_rows : 0;
  char *memory = NULL;
  HK_TRY(hk_scratch(context, num_balances * (int64_t)sizeof(uint64_t), &memory));
  if (memory) memset(memory, 0, num_balances * sizeof(uint64_t));
  check_state state = {job, &context->faults, (_Atomic uint64_t *)memory};

  if (!hk_check_offsets(context, graph)) return HK_OK;
  hk_parallel_ranges(context, hk_num_edges(graph), GRAIN, check_slots, &state);
  for (int64_t row = 0; memory && row < num_balances; row++) {
    if (state.balances[row] == 0) continue;
    hk_report(&context->faults, HK_RULE_SYMMETRIC, graph->indices.parameter, row);
    break;
  }
  return HK_OK;
}
