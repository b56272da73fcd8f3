// The samplers on CUDA: chooses the two kernels, and gives them their scratch.
#include "kernels/sample/write.cuh"

namespace {

using namespace hk;
using namespace hk::sample;

// Room is made for the words of a batch whose rows are this many times the graph's mean: deeper
// layers favour long rows.
constexpr int kMeanRowsPerTarget = 4;
constexpr int64_t kLeastWords = 1 << 14;

struct Kernels {
  void (*count)(Batch), (*write)(Batch);
  Grid grid;
};

template <auto kCount, auto kWrite>
hk_status choose(hk_context *context, int64_t num_blocks, Kernels *kernels) {
  *kernels = {kCount, kWrite};
  return grid_together<kCount, kWrite>(context, num_blocks, &kernels->grid);
}

hk_status choose_kernels(hk_context *context, const hk_sample_job &job, Kernels *kernels) {
  // One target can be a hub, so only picks have work that follows from the shapes.
  const int all = kResidentBlocks * hk_cuda_device_traits(context).num_multiprocessors;
  switch (job.keep) {
    case HK_BY_CHANCE:
      return choose<count_edges<HK_BY_CHANCE, false>, write_edges<HK_BY_CHANCE>>(context, all,
                                                                                 kernels);
    case HK_BY_RANK:
      return choose<count_edges<HK_BY_RANK, false>, write_edges<HK_BY_RANK>>(context, all, kernels);
    case HK_BY_SCALE:
      return job.w.given ? choose<count_edges<HK_BY_SCALE, true>, write_edges<HK_BY_SCALE>>(
                               context, all, kernels)
                         : choose<count_edges<HK_BY_SCALE, false>, write_edges<HK_BY_SCALE>>(
                               context, all, kernels);
    default:
      return choose<count_edges<HK_BY_PICKS, false>, write_picks>(
          context, hk_min(hk_ceil_div(job.targets.count + 1, kBlockThreads), all), kernels);
  }
}

// A generous guess, for sizing arrays that only save time.
int64_t likely_items(const hk_sample_job &job) {
  if (job.keep == HK_BY_PICKS) return 0;
  const hk_csr &graph = job.graph;
  const double mean = static_cast<double>(graph.num_slots) / hk_max(graph.num_rows, 1);
  return fmin(job.targets.count * kMeanRowsPerTarget * mean, graph.num_slots) + job.targets.count;
}

// Places the arrays in the notes. Before there are any, it only adds up their size.
Batch lay_out(const hk_context *context, const hk_sample_job &job, const Grid &grid,
              int64_t *bytes) {
  Batch batch = {job, context->faults};
  *bytes = 0;
  const auto place = [&](auto *&array, int64_t count, bool needed = true) {
    const int64_t offset = hk_reserve(bytes, needed ? count * sizeof(*array) : 0);
    if (needed && *job.notes)
      array = reinterpret_cast<std::decay_t<decltype(array)>>(*job.notes + offset);
  };
  const int64_t num_rows = job.targets.count;
  const bool by_scale = job.keep == HK_BY_SCALE, by_rank = job.keep == HK_BY_RANK;
  int64_t *offsets = nullptr;
  batch.most_words = likely_items(job) / 32 + kLeastWords;
  const bool sieves = sieve_pays(job, likely_items(job));
  const int64_t sieve_columns = hk_round_up(job.graph.indices.bound, kSieveGrain);
  place(batch.board, 1);
  place(batch.starts, num_rows + kExtraStarts);
  place(batch.rows, num_rows + 1);
  place(batch.warp_kept, grid.blocks.x * kBlockWarps);
  place(batch.words, batch.most_words);
  place(batch.table, sieve_columns, sieves);
  place(batch.sieve, sieve_columns / 32, sieves);
  place(batch.long_rows, num_rows, by_scale || by_rank);
  place(batch.last_ties, num_rows, by_rank);
  place(batch.heaviest, num_rows, by_scale && job.w.given);
  place(batch.slacks, num_rows, by_scale && job.w.given);
  place(offsets, num_rows + 1, by_scale);
  place(batch.vertices, job.graph.indices.bound, job.num_rounds > 0);
  batch.offsets = job.out_indptr.data ? job.out_indptr : hk_ids{offsets, num_rows + 1, 0, 0, true};
  return batch;
}

}  // namespace

hk_status hk_sample_count_cuda(hk_context *context, const void *data) {
  const auto &job = *static_cast<const hk_sample_job *>(data);
  Kernels kernels;
  int64_t bytes;
  HK_TRY(choose_kernels(context, job, &kernels));
  lay_out(context, job, kernels.grid, &bytes);
  HK_TRY(hk_scratch(context, bytes, job.notes));
  return launch(context, kernels.grid, kernels.count, lay_out(context, job, kernels.grid, &bytes));
}

hk_status hk_sample_write_cuda(hk_context *context, const void *data) {
  const auto &job = *static_cast<const hk_sample_job *>(data);
  if (!*job.notes) HK_TRY(hk_sample_count_cuda(context, data));
  Kernels kernels;
  int64_t bytes;
  HK_TRY(choose_kernels(context, job, &kernels));
  kernels.grid.together = job.keep == HK_BY_SCALE;
  return launch(context, kernels.grid, kernels.write, lay_out(context, job, kernels.grid, &bytes));
}
