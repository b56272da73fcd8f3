// Contraction on CUDA. Every entry gets the key (row, column), the keys are sorted, a prefix sum
// numbers the runs of equal keys, and one thread sums each run. A long run costs that thread
// little, since most of it is covered by a tree of partial sums that the whole grid has built.
#include "kernels/contract/contract.h"
#include "kernels/contract/sum.h"
#include "kernels/runtime/sort.cuh"
#include "kernels/runtime/together.cuh"

namespace {

using namespace hk;

constexpr int kSlotsPerLane = 8;
// A node of the tree sums this many of the level below. Level 0 is the entries.
constexpr int kFan = 32;

struct Contraction {
  hk_contract_job job;
  hk_faults faults;
  int column_bits;  // a column of labels.bound marks padding or an offender
  // [slots] Narrow weights are floats, and wide ones doubles.
  hk_ids keys, weights;
  hk_ids begins, ends;   // [slots] of each result's run; the sort's spare arrays
  hk_range *inner_runs;  // [clusters]
  hk_sum *tree;          // its levels from 1 up; only nodes within one run are written
  int64_t *block_sums;
};

__device__ int64_t row_of(const Contraction &state, int64_t key) {
  return key >> state.column_bits;
}

__device__ int64_t column_of(const Contraction &state, int64_t key) {
  return key & ((int64_t{1} << state.column_bits) - 1);
}

__device__ double weight_at(const Contraction &state, int64_t i) {
  const int64_t bits = hk_id(&state.weights, i);
  return state.weights.wide ? hk_double_of_bits(bits) : hk_float_of_bits(bits);
}

// ---- Keys

__device__ void make_key(const Contraction &state, int64_t slot, int64_t vertex) {
  const hk_ids &labels = state.job.labels;
  double weight = 0;
  const int64_t row = vertex < 0 ? -1 : hk_id(&labels, vertex);
  const int64_t column = vertex < 0 ? -1 : hk_load_entry(&state.faults, &state.job, slot, &weight);
  const bool valid = hk_in_range(row, labels.bound) && column >= 0;
  hk_set_id(
      &state.keys, slot,
      valid ? row << state.column_bits | column : labels.bound << state.column_bits | labels.bound);
  hk_set_id(&state.weights, slot,
            state.weights.wide ? hk_bits_of_double(weight) : hk_bits_of_float(weight));
}

__global__ void make_keys(const __grid_constant__ Contraction state) {
  const hk_contract_job &job = state.job;
  const hk_csr &graph = job.graph;
  HK_GRID_FOR(i, graph.num_rows + 1) hk_check_offset(&state.faults, &graph, i);
  HK_GRID_FOR(i, graph.num_rows) hk_check_id(&state.faults, &job.labels, i, hk_id(&job.labels, i));
  const int64_t num_edges = hk_num_edges(&graph);
  constexpr int kStretch = 32 * kSlotsPerLane;
  HK_GRID_FOR(thread, hk_ceil_div(graph.num_slots, kStretch) * 32) {
    // The rows at the two ends of a warp's stretch leave little to search for each slot.
    const int64_t first = thread / 32 * kStretch;
    const int64_t found = hk_row_of_slot(&graph, first + lane() % 2 * (kStretch - 1));
    const int64_t first_row = __shfl_sync(kWholeWarp, found, 0);
    hk_csr rows = {graph.indptr};
    rows.indptr.data =
        static_cast<char *>(rows.indptr.data) + first_row * hk_id_bytes(rows.indptr.wide);
    rows.num_rows = __shfl_sync(kWholeWarp, found, 1) - first_row + 1;
    for (int64_t slot = first + lane(); slot < hk_min(first + kStretch, graph.num_slots);
         slot += 32) {
      make_key(state, slot, slot < num_edges ? first_row + hk_row_of_slot(&rows, slot) : -1);
    }
  }
}

// ---- Runs

__device__ bool is_edge(const Contraction &state, int64_t key) {
  const int64_t column = column_of(state, key);
  return column != row_of(state, key) && column != state.job.labels.bound;
}

__device__ bool begins_run(const Contraction &state, int64_t i) {
  return i == 0 || hk_id(&state.keys, i - 1) != hk_id(&state.keys, i);
}

__device__ bool begins_result(const Contraction &state, int64_t i) {
  return is_edge(state, hk_id(&state.keys, i)) & begins_run(state, i);
}

__device__ void build_tree(const Contraction &state) {
  const hk_sum *below = nullptr;
  hk_sum *level = state.tree;
  for (int64_t span = kFan; span <= state.keys.count; span *= kFan) {
    const int64_t num_nodes = state.keys.count / span;
    HK_GRID_FOR(node, num_nodes) {
      if (hk_id(&state.keys, node * span) != hk_id(&state.keys, (node + 1) * span - 1)) continue;
      hk_sum sum = {};
      for (int64_t i = node * kFan; i < (node + 1) * kFan; i++) {
        hk_add_sum(&sum, below ? below[i] : hk_sum_of(weight_at(state, i)));
      }
      level[node] = sum;
    }
    below = level;
    level += num_nodes;
    meet();
  }
}

__device__ __noinline__ double sum_by_tree(const Contraction &state, hk_range run) {
  hk_sum sum = {};
  const hk_sum *level = nullptr;
  for (int64_t num_nodes = state.keys.count; run.begin < run.end; num_nodes /= kFan) {
    while (run.begin < run.end && (run.begin % kFan != 0 || run.end % kFan != 0)) {
      const int64_t i = run.begin % kFan != 0 ? run.begin++ : --run.end;
      hk_add_sum(&sum, level ? level[i] : hk_sum_of(weight_at(state, i)));
    }
    run = {run.begin / kFan, run.end / kFan};
    level = level ? level + num_nodes : state.tree;
  }
  return hk_sum_value(state.job.w.values.type, sum);
}

__device__ double sum_run(const Contraction &state, hk_range run) {
  const int64_t length = run.end - run.begin;
  if (!state.job.w.given || length == 0) return length;
  if (state.job.w.values.type == HK_F64) {
    const double first = weight_at(state, run.begin) + 0.0;  // no sum is -0
    if (length == 1 && first == first) return first;
  } else if (length < 2 * kFan) {
    hk_quick_sum quick = {};
    for (int64_t i = run.begin; i < run.end; i++) hk_add_quickly(&quick, weight_at(state, i));
    if (hk_is_exact(&quick, length)) return quick.value;
  }
  return sum_by_tree(state, run);
}

__global__ void __launch_bounds__(kBlockThreads, 6)
    find_runs(const __grid_constant__ Contraction state) {
  const int64_t count = state.keys.count, num_clusters = state.job.labels.bound;
  const auto counts = [&](int64_t i) { return begins_result(state, i); };
  HK_GRID_FOR(row, num_clusters) state.inner_runs[row] = {0, 0};
  begin_scan(count, state.block_sums, counts);
  meet();
  if (blockIdx.x == 0) {
    const int64_t num_results = sum_of_first(state.block_sums, gridDim.x);
    if (threadIdx.x == 0) hk_set_count(&state.faults, &state.job.size, num_results);
  }
  finish_scan(count, state.block_sums, counts, [&](int64_t i, int64_t begins, int64_t before) {
    const int64_t key = hk_id(&state.keys, i);
    const bool ends = i + 1 == count || begins_run(state, i + 1);
    if (is_edge(state, key)) {
      if (begins) hk_set_id(&state.begins, before, i);
      if (ends) hk_set_id(&state.ends, before + begins - 1, i + 1);
    } else if (column_of(state, key) != num_clusters) {
      if (begins_run(state, i)) state.inner_runs[row_of(state, key)].begin = i;
      if (ends) state.inner_runs[row_of(state, key)].end = i + 1;
    }
  });
  if (state.job.w.given) build_tree(state);
}

// ---- Results

__global__ void __launch_bounds__(kBlockThreads)
    write_results(const __grid_constant__ Contraction state) {
  const hk_contract_job &job = state.job;
  // What overflows the capacity is cut off, so that a call queued after this one stays in bounds.
  const int64_t num_results = hk_min(hk_id(&job.size.count, 0), job.size.length);
  HK_GRID_FOR(row, job.labels.bound + 1) {
    int64_t low = 0, high = num_results;
    while (low < high) {
      const int64_t middle = low + (high - low) / 2;
      if (row_of(state, hk_id(&state.keys, hk_id(&state.begins, middle))) < row) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    hk_set_id(&job.out_indptr, row, low);
    if (row < job.labels.bound)
      hk_store_sum(&job.inner_w, row, sum_run(state, state.inner_runs[row]));
  }
  HK_GRID_FOR(slot, job.size.length) {
    const bool pads = slot >= num_results;
    const hk_range run =
        pads ? hk_range{0, 0} : hk_range{hk_id(&state.begins, slot), hk_id(&state.ends, slot)};
    hk_set_id(&job.out_indices, slot, pads ? -1 : column_of(state, hk_id(&state.keys, run.begin)));
    hk_store_sum(&job.out_w, slot, sum_run(state, run));
  }
}

// ---- Launching

// Places the arrays in the notes. Before there are any, it only adds up their size.
Contraction lay_out(const hk_context *context, const hk_contract_job &job, int64_t *bytes) {
  const int64_t num_slots = job.graph.num_slots, num_clusters = job.labels.bound;
  Contraction state = {job, context->faults, hk_bit_length(num_clusters | 1)};
  const bool wide =
      2 * state.column_bits > 31 || num_slots > INT32_MAX || job.w.values.type == HK_F64;
  *bytes = 0;
  const auto place = [&](int64_t size) -> void * {
    const int64_t offset = hk_reserve(bytes, size);
    return *job.notes ? *job.notes + offset : nullptr;
  };
  for (hk_ids *ids : {&state.keys, &state.weights, &state.begins, &state.ends}) {
    *ids = {place(num_slots * hk_id_bytes(wide)), num_slots, 0, 0, wide};
  }
  if (*job.swapped) {
    std::swap(state.keys, state.begins);
    std::swap(state.weights, state.ends);
  }
  const int64_t num_nodes = job.w.given ? num_slots / (kFan - 1) : 0;
  state.tree = static_cast<hk_sum *>(place(num_nodes * sizeof(hk_sum)));
  state.inner_runs = static_cast<hk_range *>(place(num_clusters * sizeof(hk_range)));
  state.block_sums = static_cast<int64_t *>(place(kMostBlocks * sizeof(int64_t)));
  return state;
}

template <typename Word>
hk_status sort_keys(hk_context *context, const Contraction &state) {
  const auto words = [](const hk_ids &ids) { return static_cast<Word *>(ids.data); };
  const uint64_t last = state.job.labels.bound;
  Pairs<Word> pairs = {words(state.keys), words(state.weights)};
  HK_TRY(sort_pairs<Word>(context, state.keys.count, last << state.column_bits | last, &pairs,
                          {words(state.begins), words(state.ends)}));
  *state.job.swapped = pairs.keys != state.keys.data;
  return HK_OK;
}

}  // namespace

hk_status hk_contract_count_cuda(hk_context *context, const void *data) {
  const auto &job = *static_cast<const hk_contract_job *>(data);
  const hk_csr &graph = job.graph;
  int64_t bytes;
  lay_out(context, job, &bytes);
  HK_TRY(hk_scratch(context, bytes, job.notes));
  const Contraction state = lay_out(context, job, &bytes);
  HK_TRY(launch(context, grid_for(context, hk_max(graph.num_slots / kSlotsPerLane, graph.num_rows)),
                make_keys, state));
  HK_TRY(state.keys.wide ? sort_keys<uint64_t>(context, state)
                         : sort_keys<uint32_t>(context, state));
  Grid grid;
  HK_TRY(grid_together<find_runs>(
      context, hk_ceil_div(hk_max(graph.num_slots, job.labels.bound), kBlockThreads), &grid));
  return launch(context, grid, find_runs, lay_out(context, job, &bytes));
}

hk_status hk_contract_write_cuda(hk_context *context, const void *data) {
  const auto &job = *static_cast<const hk_contract_job *>(data);
  if (!*job.notes) HK_TRY(hk_contract_count_cuda(context, data));
  int64_t bytes;
  return launch(context, grid_for(context, hk_max(job.size.length, job.labels.bound)),
                write_results, lay_out(context, job, &bytes));
}
