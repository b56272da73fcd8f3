// Contraction on CUDA: the entries are sorted by (row, column), and their runs are summed. With few
// clusters, whose rows are long, both fit in one short key for a radix sort. With many, the entries
// are put straight into their rows, and each row is sorted on its own.
#include "kernels/contract/rows.cuh"
#include "kernels/contract/runs.cuh"
#include "kernels/runtime/sort.cuh"

namespace {

using namespace hk;
using namespace hk::contract;

// Places the arrays in the notes. Before there are any, it only adds up their size.
Contraction lay_out(const hk_context *context, const hk_contract_job &job, int64_t *bytes) {
  const int64_t num_slots = job.graph.num_slots, num_clusters = job.labels.bound;
  const int column_bits = hk_bit_length(num_clusters | 1);
  Contraction state = {job, context->faults, column_bits, 2 * column_bits > 31};
  *bytes = 0;
  const auto place = [&](auto *&array, int64_t count) {
    const int64_t offset = hk_reserve(bytes, count * sizeof(*array));
    if (*job.notes) array = reinterpret_cast<std::decay_t<decltype(array)>>(*job.notes + offset);
  };
  const auto slot_array = [&](bool wide) {
    char *data = nullptr;
    place(data, num_slots * hk_id_bytes(wide));
    return hk_ids{data, num_slots, 0, 0, wide};
  };
  // The spare keys come to hold positions, and the radix sort takes keys and values of one size.
  const bool wide_weights = num_slots > INT32_MAX || job.w.values.type == HK_F64;
  const bool wide_keys = state.by_row ? num_slots > INT32_MAX : wide_weights;
  state.entries = {slot_array(wide_keys), slot_array(wide_weights)};
  state.spare = {slot_array(wide_keys), slot_array(wide_weights)};
  if (*job.swapped) std::swap(state.entries, state.spare);
  place(state.row_starts, num_clusters + 1);
  place(state.board, 1);
  if (job.w.given) place(state.tree, num_slots / (kFan - 1));
  if (state.by_row) {
    place(state.shifts, job.graph.num_rows);
    place(state.tile_rows, hk_ceil_div(num_slots, kTile) + 1);
    place(state.chunks, 2 * num_slots / kTile);
  }
  return state;
}

template <auto kKernel>
hk_status launch_together(hk_context *context, int64_t num_threads, const Contraction &state) {
  Grid grid;
  HK_TRY(grid_together<kKernel>(context, hk_ceil_div(num_threads, kBlockThreads), &grid));
  return launch(context, grid, kKernel, state);
}

hk_status launch_make_entries(hk_context *context, const Contraction &state) {
  const hk_csr &graph = state.job.graph;
  const int64_t num_threads = hk_max(graph.num_slots / kSlotsPerLane, graph.num_rows);
  return launch(context, grid_for(context, num_threads), make_entries, state);
}

hk_status sort_each_row(hk_context *context, const Contraction &state) {
  const int64_t num_tiles = hk_max(hk_ceil_div(state.job.graph.num_slots, kTile), 1);
  const int64_t num_clusters = state.job.labels.bound;
  HK_TRY(launch_together<place_vertices>(context, hk_max(state.job.graph.num_rows, num_clusters),
                                         state));
  HK_TRY(launch_make_entries(context, state));
  HK_TRY(launch(context, {dim3(num_tiles), kBlockThreads}, sort_tiles, state));
  return launch_together<merge_tiles>(context, hk_max(num_tiles * kBlockThreads, num_clusters),
                                      state);
}

__global__ void find_rows(const __grid_constant__ Contraction state) {
  HK_GRID_FOR(row, state.num_clusters() + 1) {
    state.row_starts[row] = first_not({0, state.entries.keys.count}, [&](int64_t i) {
      return key_at(state, i) >> state.column_bits < row;
    });
  }
}

template <typename Word>
hk_status sort_at_once(hk_context *context, Contraction *state) {
  const auto pairs_of = [](const Entries &entries) {
    return Pairs<Word>{static_cast<Word *>(entries.keys.data),
                       static_cast<Word *>(entries.weights.data)};
  };
  const int64_t num_clusters = state->job.labels.bound;
  Pairs<Word> pairs = pairs_of(state->entries);
  HK_TRY(launch_make_entries(context, *state));
  HK_TRY(sort_pairs<Word>(context, state->entries.keys.count, num_clusters << state->column_bits,
                          &pairs, pairs_of(state->spare)));
  *state->job.swapped = pairs.keys != state->entries.keys.data;
  if (*state->job.swapped) std::swap(state->entries, state->spare);
  return launch(context, grid_for(context, num_clusters + 1), find_rows, *state);
}

}  // namespace

hk_status hk_contract_count_cuda(hk_context *context, const void *data) {
  const auto &job = *static_cast<const hk_contract_job *>(data);
  int64_t bytes;
  lay_out(context, job, &bytes);
  HK_TRY(hk_scratch(context, bytes, job.notes));
  Contraction state = lay_out(context, job, &bytes);
  HK_TRY(state.by_row              ? sort_each_row(context, state)
         : state.entries.keys.wide ? sort_at_once<uint64_t>(context, &state)
                                   : sort_at_once<uint32_t>(context, &state));
  return launch_together<find_runs>(context, job.graph.num_slots / kScanEntries, state);
}

hk_status hk_contract_write_cuda(hk_context *context, const void *data) {
  const auto &job = *static_cast<const hk_contract_job *>(data);
  if (!*job.notes) HK_TRY(hk_contract_count_cuda(context, data));
  int64_t bytes;
  return launch(context, grid_for(context, hk_max(job.size.length, job.labels.bound + 1)),
                write_results, lay_out(context, job, &bytes));
}
