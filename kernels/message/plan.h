// How work is divided, and the plan that stores the division.
//
// Lay a graph out as one path of items: each row's slots, and then an item that ends the row. Equal
// stretches of that path are equal work, whatever the degrees (Merrill and Garland, "Merge-based
// parallel sparse matrix-vector multiplication", 2016). The *cut* at an item is the number of rows
// that end before it, so that the first slot from there on is item - cut.
//
// A plan is 64-bit words: a stamp, and the cut at every multiple of HK_PLAN_STEP. Kernels verify
// each cut that they use against indptr, so damage to a plan is either refused or harmless.
#ifndef HOPKIT_KERNELS_MESSAGE_PLAN_H
#define HOPKIT_KERNELS_MESSAGE_PLAN_H

#include <string.h>

#include "kernels/common/csr.h"
#include "kernels/runtime/context.h"

// hk_plan_bytes of untrusted memory, at any alignment; absent if `bytes` is NULL.
typedef struct hk_plan {
  char *bytes;
  uint32_t parameter;
} hk_plan;

typedef struct hk_plan_job {
  hk_csr graph;
  hk_plan plan;  // to be written
} hk_plan_job;

HK_C_API hk_kernel_fn hk_make_plan_cpu;
HK_C_API hk_kernel_fn hk_make_plan_cuda;

enum { HK_PLAN_STEP = 256, HK_FINGERPRINT_SAMPLES = 128 };
// Every plan ends in a count, whose last byte is 0 unless the host is to cut it short (runs.h).
enum { HK_STAMP_FORMAT, HK_STAMP_FINGERPRINT, HK_STAMP_ROWS, HK_STAMP_SLOTS, HK_STAMP_WORDS };

// "hkplan02" in little-endian order. Change it with the layout or the fingerprint.
#define HK_PLAN_FORMAT INT64_C(0x32306e616c706b68)

HK_SHARED int64_t hk_num_items(const hk_csr *graph) { return graph->num_rows + graph->num_slots; }

HK_SHARED int64_t hk_plan_num_cuts(const hk_csr *graph) {
  return hk_ceil_div(hk_num_items(graph), HK_PLAN_STEP);
}

HK_SHARED int64_t hk_plan_bytes(const hk_csr *graph) {
  return (HK_STAMP_WORDS + hk_plan_num_cuts(graph)) * (int64_t)sizeof(int64_t);
}

// A tensor of bytes may start anywhere.
HK_SHARED int64_t hk_plan_word(const char *bytes, int64_t index) {
#ifdef __CUDA_ARCH__
  // nvcc would merge a plain load with the one below, and read every word a byte at a time.
  if ((uintptr_t)bytes % sizeof(int64_t) == 0) return __ldca((const long long *)bytes + index);
#endif
  int64_t word;
  memcpy(&word, bytes + index * (int64_t)sizeof word, sizeof word);
  return word;
}

HK_SHARED void hk_set_plan_word(char *bytes, int64_t index, int64_t word) {
  memcpy(bytes + index * (int64_t)sizeof word, &word, sizeof word);
}

HK_SHARED bool hk_row_ends_before(const hk_csr *graph, int64_t row, int64_t item) {
  return hk_id(&graph->indptr, row + 1) < item - row;
}

// The fingerprint is the sum of its samples, which are spread evenly over the offsets and the ids.
HK_SHARED uint64_t hk_fingerprint_sample(const hk_csr *graph, int64_t sample) {
  const int64_t num_edges = hk_num_edges(graph);
  const int64_t row = sample * (graph->num_rows + 1) / HK_FINGERPRINT_SAMPLES;
  const int64_t slot = sample * num_edges / HK_FINGERPRINT_SAMPLES;
  const uint64_t hash = hk_hash(hk_hash(0, sample), hk_id(&graph->indptr, row));
  return hk_hash(hash, num_edges > 0 ? hk_id(&graph->indices, slot) : 0);
}

HK_SHARED int64_t hk_stamp_word(const hk_csr *graph, uint64_t fingerprint, int index) {
  switch (index) {
    case HK_STAMP_FORMAT: return HK_PLAN_FORMAT;
    case HK_STAMP_ROWS: return graph->num_rows;
    case HK_STAMP_SLOTS: return graph->num_slots;
    default: return (int64_t)fingerprint;
  }
}

// Blames the plan for a cut or a stamp that does not fit, or the offsets where there is no plan.
HK_SHARED void hk_report_misfit(const hk_faults *faults, const hk_csr *graph, const hk_plan *plan) {
  if (plan->bytes) {
    hk_report(faults, HK_RULE_PLAN, plan->parameter, HK_NO_POSITION);
  } else {
    hk_report(faults, HK_RULE_OFFSETS_RISE, graph->indptr.parameter, HK_NO_POSITION);
  }
}

HK_SHARED void hk_check_stamp(const hk_faults *faults, const hk_csr *graph, const hk_plan *plan,
                              uint64_t fingerprint) {
  for (int index = 0; index < HK_STAMP_WORDS; index++) {
    if (hk_plan_word(plan->bytes, index) != hk_stamp_word(graph, fingerprint, index)) {
      hk_report_misfit(faults, graph, plan);
    }
  }
}

HK_SHARED void hk_write_stamp(const hk_plan_job *job, uint64_t fingerprint) {
  for (int index = 0; index < HK_STAMP_WORDS; index++) {
    hk_set_plan_word(job->plan.bytes, index, hk_stamp_word(&job->graph, fingerprint, index));
  }
}

#endif
