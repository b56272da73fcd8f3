// The words and the weights of a flight of candidates.
#ifndef HOPKIT_KERNELS_SAMPLE_DRAWS_CUH
#define HOPKIT_KERNELS_SAMPLE_DRAWS_CUH

#include "kernels/sample/batch.cuh"

namespace hk::sample {

// For the whole block.
__device__ inline const hk_dice &shared_dice(const Batch &batch) {
  __shared__ hk_dice dice;
  if (threadIdx.x == 0) dice = hk_load_dice(&batch.faults, &batch.job);
  __syncthreads();
  return dice;
}

// The rare paths are out of line, so that their code and registers are not every loop's.

__device__ __noinline__ inline int64_t checked_vertex(const Batch &batch, int64_t slot,
                                                      int64_t source) {
  return hk_vertex_of(&batch.faults, &batch.job, slot, source);
}

__device__ __noinline__ inline double checked_weight(const Batch &batch, int64_t slot) {
  return hk_slot_weight(&batch.faults, &batch.job, slot);
}

__device__ __noinline__ inline uint32_t blended_word(const hk_dice &dice, uint64_t vertex,
                                                     uint32_t word) {
  return hk_blend_words(&dice, word, hk_vertex_word(dice.stream2, vertex));
}

// hk_vertex_of, and -1 for no candidate.
__device__ inline Flight<int64_t> vertices_of(const Batch &batch, const Candidates &own) {
  const hk_sample_job &job = batch.job;
  Flight<int64_t> vertices = own.sources;
  bool suspect = false;
  HK_IN_FLIGHT(i)
  suspect |= own.slots[i] >= 0 && !hk_in_range(vertices[i], job.graph.indices.bound);
  if (job.node_ids.data && !suspect) {
    vertices = load_ids(job.node_ids, own.sources);
    HK_IN_FLIGHT(i) suspect |= own.slots[i] >= 0 && !hk_in_range(vertices[i], job.node_ids.bound);
  }
  if (!suspect) return vertices;
  HK_IN_FLIGHT(i)
  vertices[i] = own.slots[i] < 0 ? -1 : checked_vertex(batch, own.slots[i], own.sources[i]);
  return vertices;
}

// Unchecked.
__device__ inline Flight<int64_t> edges_of(const Batch &batch, const Flight<int64_t> &slots) {
  const hk_ids &edge_ids = batch.job.graph.edge_ids;
  return edge_ids.data ? load_ids(edge_ids, slots) : slots;
}

// hk_slot_weight, and 0 for no candidate.
__device__ inline Flight<double> load_weights(const Batch &batch, const Flight<int64_t> &slots) {
  const hk_sample_job &job = batch.job;
  Flight<double> weights;
  if (!job.w.given) {
    HK_IN_FLIGHT(i) weights[i] = slots[i] >= 0;
    return weights;
  }
  // Good f32 weights are loaded together; anything else is left as NaN, for hk_slot_weight.
  const hk_matrix &values = job.w.values;
  const Flight<int64_t> edges = edges_of(batch, slots);
  Flight<float> loaded;
  HK_IN_FLIGHT(i) {
    const bool is_plain = values.type == HK_F32 && hk_in_range(edges[i], values.num_rows);
    loaded[i] = is_plain ? __ldg(reinterpret_cast<const float *>(hk_row(&values, edges[i]))) : NAN;
  }
  HK_IN_FLIGHT(i) {
    weights[i] = loaded[i] >= 0 && loaded[i] <= FLT_MAX ? loaded[i]
                 : slots[i] < 0                         ? 0
                                                        : checked_weight(batch, slots[i]);
  }
  return weights;
}

__device__ inline Flight<uint32_t> vertex_words(const hk_dice &dice,
                                                const Flight<int64_t> &vertices) {
  Flight<uint32_t> words;
  HK_IN_FLIGHT(i) words[i] = hk_vertex_word(dice.stream, vertices[i]);
  if (dice.sine == 0) return words;
  HK_IN_FLIGHT(i) words[i] = blended_word(dice, vertices[i], words[i]);
  return words;
}

__device__ inline Flight<uint32_t> slot_words(const Batch &batch, const hk_dice &dice,
                                              const Candidates &own) {
  Flight<int64_t> rows;
  HK_IN_FLIGHT(i) rows[i] = own.slots[i] < 0 ? -1 : own.rows[i];
  const Flight<int64_t> targets = load_ids(batch.job.targets, rows);
  Flight<uint32_t> words;
  HK_IN_FLIGHT(i) {
    words[i] = hk_slot_word(&dice, targets[i], own.slots[i] - batch.first_slot(own.rows[i]));
  }
  return words;
}

}  // namespace hk::sample

#endif
