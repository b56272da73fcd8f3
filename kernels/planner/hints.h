// The steps that give each slot its hint, from how often its window of runs reads its source.
#ifndef HOPKIT_KERNELS_PLANNER_HINTS_H
#define HOPKIT_KERNELS_PLANNER_HINTS_H

#include "kernels/planner/state.h"

enum {
  HK_HOT_SOURCES = 1400,  // lines of 128 bytes that an H100's L1 keeps beside those in flight
  HK_LEAST_HOT_READS = 3,
  HK_MOST_COUNTED_READS = 127,
  HK_NEAR_ROWS = 1 << 16,
  HK_HINTS_PER_WORD = 32,
};

// Sources that share a counter are only taken for hotter than they are.
HK_SHARED uint32_t *hk_reads_of(const hk_planner *p, int64_t index, int64_t source) {
  const uint32_t hash = (uint32_t)source * 0x9e3779b1U;
  return p->reads + index / HK_WINDOW_RUNS * p->window_counters +
         hk_scale_bits(hash, p->window_counters);
}

// The CPU gives a whole window to one task, and so needs no atomics.
HK_SHARED void hk_count_reads(const hk_planner *p, int64_t index) {
  const hk_run_of_slots run = hk_planned_run(&p->graph, &p->runs, index);
  for (int64_t slot = run.begin; slot < run.begin + run.length; slot++) {
    uint32_t *reads = hk_reads_of(p, index, hk_id(&p->graph.indices, slot));
#ifdef __CUDA_ARCH__
    atomicAdd(reads, 1);
#else
    ++*reads;
#endif
  }
}

HK_SHARED void hk_find_hot_reads(const hk_planner *p, int64_t window) {
  uint32_t sources_by_reads[HK_MOST_COUNTED_READS + 1] = {0};
  const uint32_t *reads = p->reads + window * p->window_counters;
  for (int64_t i = 0; i < p->window_counters; i++) {
    if (reads[i] >= HK_LEAST_HOT_READS) sources_by_reads[hk_min(reads[i], HK_MOST_COUNTED_READS)]++;
  }
  uint32_t least = HK_MOST_COUNTED_READS;
  for (int64_t hot = sources_by_reads[least]; least > HK_LEAST_HOT_READS; least--) {
    hot += sources_by_reads[least - 1];
    if (hot > HK_HOT_SOURCES) break;
  }
  p->hot_reads[window] = least;
}

HK_SHARED hk_hint hk_hint_for(const hk_planner *p, int64_t index, int64_t row, int64_t source) {
  if (*hk_reads_of(p, index, source) >= p->hot_reads[index / HK_WINDOW_RUNS]) return HK_HINT_HOT;
  if (!hk_is_square(&p->graph) || !hk_in_range(source, p->graph.num_rows)) return HK_HINT_NEAR;
  const int64_t gap = (int64_t)p->place[row] - p->place[source];
  return hk_max(gap, -gap) <= HK_NEAR_ROWS || hk_is_hub(&p->graph, source) ? HK_HINT_NEAR
                                                                           : HK_HINT_FAR;
}

// Runs share words, so they add their bits to words that start as 0.
HK_SHARED void hk_find_hints(const hk_planner *p, int64_t index) {
  const hk_run_of_slots run = hk_planned_run(&p->graph, &p->runs, index);
  const int64_t end = run.begin + run.length;
  uint64_t word = 0;
  for (int64_t slot = run.begin; slot < end; slot++) {
    const uint64_t hint = hk_hint_for(p, index, run.row, hk_id(&p->graph.indices, slot));
    word |= hint << slot % HK_HINTS_PER_WORD * 2;
    if (slot + 1 < end && (slot + 1) % HK_HINTS_PER_WORD != 0) continue;
    hk_add_to_total(&p->hint_words[slot / HK_HINTS_PER_WORD], word);
    word = 0;
  }
}

HK_SHARED void hk_write_hints(const hk_planner *p, int64_t byte) {
  p->runs.hints[byte] = ((const uint8_t *)p->hint_words)[byte];
}

#endif
