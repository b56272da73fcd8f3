// Turns sorted entries into results. A prefix sum numbers the runs of equal keys, and one thread
// sums each. A long run costs that thread little, since most of it is covered by a tree of partial
// sums that the whole grid has built. Only nodes that lie within one run are ever used.
#ifndef HOPKIT_KERNELS_CONTRACT_RUNS_CUH
#define HOPKIT_KERNELS_CONTRACT_RUNS_CUH

#include "kernels/contract/entries.cuh"

namespace hk::contract {

// A node sums this many of the level below it, or of the entries.
constexpr int kFan = 32;
// The entries that a thread takes in one step of the prefix sum.
constexpr int kScanEntries = 4;

__device__ inline int64_t unmarked(int64_t key) { return key < 0 ? ~key : key; }

__device__ inline int64_t key_at(const Contraction &state, int64_t i) {
  return unmarked(hk_id(&state.entries.keys, i));
}

__device__ inline int64_t column_of(const Contraction &state, int64_t key) {
  return unmarked(key) & ((int64_t{1} << state.column_bits) - 1);
}

__device__ inline double weight_at(const Contraction &state, int64_t i) {
  const int64_t bits = hk_id(&state.entries.weights, i);
  return state.entries.weights.wide ? hk_double_of_bits(bits) : hk_float_of_bits(bits);
}

// ---- Sums

__device__ inline void build_tree(const Contraction &state) {
  const int64_t num_entries = state.num_entries();
  const hk_sum *below = nullptr;
  hk_sum *level = state.tree;
  for (int64_t span = kFan, num_nodes = num_entries / kFan; num_nodes > 0;
       span *= kFan, num_nodes /= kFan) {
    if (below) meet();
    HK_GRID_FOR(node, num_nodes) {
      const bool usable = key_at(state, node * span) == key_at(state, (node + 1) * span - 1);
      hk_sum sum = {};
      for (int64_t i = node * kFan; usable && i < (node + 1) * kFan; i++) {
        hk_add_sum(&sum, below ? below[i] : hk_sum_of(weight_at(state, i)));
      }
      level[node] = sum;
    }
    below = level;
    level += num_nodes;
  }
}

static __device__ __noinline__ double sum_by_tree(const Contraction &state, hk_range run) {
  hk_sum sum = {};
  const hk_sum *level = nullptr;
  for (int64_t num_nodes = state.num_entries(); run.begin < run.end; num_nodes /= kFan) {
    while (run.begin < run.end && (run.begin % kFan != 0 || run.end % kFan != 0)) {
      const int64_t i = run.begin % kFan != 0 ? run.begin++ : --run.end;
      hk_add_sum(&sum, level ? level[i] : hk_sum_of(weight_at(state, i)));
    }
    run = {run.begin / kFan, run.end / kFan};
    level = level ? level + num_nodes : state.tree;
  }
  return hk_sum_value(state.job.w.values.type, sum);
}

__device__ inline double sum_run(const Contraction &state, hk_range run) {
  const int64_t length = run.end - run.begin;
  if (!state.job.w.given || length == 0) return length;
  if (length == 1) {
    const double weight = weight_at(state, run.begin);
    if (hk_is_own_sum(weight)) return weight;
  } else if (length < 2 * kFan && state.job.w.values.type != HK_F64) {
    hk_quick_sum quick = {};
    for (int64_t i = run.begin; i < run.end; i++) hk_add_quickly(&quick, weight_at(state, i));
    if (hk_is_exact(&quick, length)) return quick.value;
  }
  return sum_by_tree(state, run);
}

// ---- Runs

// A bit for each entry from `first` that begins an edge's run.
__device__ inline unsigned find_beginnings(const Contraction &state, int64_t first, int64_t end) {
  int64_t previous = first > 0 ? key_at(state, first - 1) : -1;
  unsigned bits = 0;
#pragma unroll
  for (int j = 0; j < kScanEntries; j++) {
    const int64_t key = hk_id(&state.entries.keys, hk_min(first + j, end - 1));
    const bool is_edge = first + j < end && column_of(state, key) != state.num_clusters();
    bits |= (is_edge && (key < 0 || key != previous)) << j;
    previous = unmarked(key);
  }
  return bits;
}

// Leaves the first entry of each result in the spare keys.
static __global__ void HK_RESIDENT(kBlockThreads, 5)
    find_runs(const __grid_constant__ Contraction state) {
  const int64_t num_entries = state.num_entries(), count = hk_ceil_div(num_entries, kScanEntries);
  int64_t *block_sums = state.board->block_sums;
  unsigned bits = 0;
  const auto count_beginnings = [&](int64_t i) {
    return __popc(bits = find_beginnings(state, i * kScanEntries, num_entries));
  };
  begin_scan(count, block_sums, count_beginnings);
  meet();
  if (blockIdx.x == 0) {
    const int64_t num_results = sum_of_first(block_sums, gridDim.x);
    if (threadIdx.x == 0) hk_set_count(&state.faults, &state.job.size, num_results);
  }
  finish_scan(count, block_sums, count_beginnings, [&](int64_t i, int64_t, int64_t before) {
    for (; bits; bits &= bits - 1) {
      hk_set_id(&state.spare.keys, before++, i * kScanEntries + __ffs(bits) - 1);
    }
  });
  if (state.job.w.given) build_tree(state);
}

// Where the inner entries that end the range begin.
__device__ inline int64_t first_inner(const Contraction &state, hk_range range) {
  const auto is_edge = [&](int64_t i) {
    return column_of(state, key_at(state, i)) != state.num_clusters();
  };
  return range.begin == range.end || is_edge(range.end - 1) ? range.end : first_not(range, is_edge);
}

static __global__ void __launch_bounds__(kBlockThreads)
    write_results(const __grid_constant__ Contraction state) {
  const hk_contract_job &job = state.job;
  const int64_t num_runs = hk_id(&job.size.count, 0);
  const auto beginning = [&](int64_t run) {
    return run < num_runs ? hk_id(&state.spare.keys, run) : state.num_entries();
  };
  HK_GRID_FOR(row, state.num_clusters() + 1) {
    const int64_t start = state.row_starts[row];
    // What overflows the capacity is cut off, so that a call queued after this one stays in bounds.
    hk_set_id(&job.out_indptr, row,
              first_not({0, hk_min(num_runs, job.size.length)},
                        [&](int64_t run) { return beginning(run) < start; }));
    if (row == state.num_clusters()) continue;
    const int64_t end = state.row_starts[row + 1];
    hk_store_sum(&job.inner_w, row, sum_run(state, {first_inner(state, {start, end}), end}));
  }
  HK_GRID_FOR(slot, job.size.length) {
    const int64_t begin = beginning(slot), next = beginning(slot + 1);
    hk_set_id(&job.out_indices, slot,
              slot < num_runs ? column_of(state, key_at(state, begin)) : -1);
    hk_store_sum(&job.out_w, slot, sum_run(state, {begin, first_inner(state, {begin, next})}));
  }
}

}  // namespace hk::contract

#endif
