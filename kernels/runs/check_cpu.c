#include "kernels/message/plan_cpu.h"
#include "kernels/runs/balance.h"
#include "kernels/runtime/cpu.h"

enum { TERMS_PER_TASK = 1 << 14 };

typedef struct audit {
  const hk_runs_job *job;
  const hk_faults *faults;
  uint64_t balance;
} audit;

static void add_terms(void *data, hk_range terms) {
  audit *self = data;
  uint64_t sum = 0;
  for (int64_t i = terms.begin; i < terms.end; i++) {
    sum += hk_balance_term(self->faults, self->job, i);
  }
  __atomic_fetch_add(&self->balance, sum, __ATOMIC_RELAXED);
}

hk_status hk_check_runs_cpu(hk_context *context, const void *data) {
  const hk_runs_job *job = data;
  if (!job->runs.list) return HK_OK;
  audit self = {job, &context->faults, 0};
  hk_parallel_ranges(context, job->runs.count, TERMS_PER_TASK, add_terms, &self);
  hk_check_balance(&context->faults, job, self.balance, hk_fingerprint(&job->graph));
  return HK_OK;
}
