// The samplers on CUDA, in two launches. The first lays the batch out, finds each row's bar, tests
// every candidate and counts. The second visits only the kept ones, and writes them in order.
#include "kernels/sample/ranks.cuh"
#include "kernels/sample/scales.cuh"
#include "kernels/sample/sieve.cuh"

namespace {

using namespace hk;

constexpr int kResidentBlocks = 4;

// Room is made for the words of a batch whose rows are this many times the graph's mean: deeper
// layers favour long rows.
constexpr int kMeanRowsPerTarget = 4;
constexpr int64_t kLeastWords = 1 << 14;

// ---- Testing

template <hk_keep kKeep>
__device__ Flight<bool> keeps(const Batch &batch, const hk_dice &dice, const Candidates &own,
                              const Flight<uint64_t> &bars) {
  Flight<bool> kept;
  if constexpr (kKeep == HK_BY_RANK) {
    const Flight<uint64_t> scores = scores_of(batch, dice, own);
    HK_IN_FLIGHT(i) kept[i] = is_within_cut(batch, own.rows[i], own.slots[i], scores[i], bars[i]);
  } else if constexpr (kKeep == HK_BY_SCALE) {
    const Flight<double> weights = load_weights(batch, own.slots);
    const Flight<float> rarities = final_rarities(batch, own, weights);
    const Flight<int64_t> vertices = vertices_of(batch, own);
    HK_IN_FLIGHT(i) kept[i] = vertices[i] >= 0 && weights[i] > 0;
    const Flight<uint32_t> words = vertex_words(dice, vertices);
    HK_IN_FLIGHT(i) kept[i] &= hk_scale_keeps(words[i], scale_of(bars[i]), rarities[i]);
  } else {
    const Flight<int64_t> vertices = vertices_of(batch, own);
    const Flight<uint32_t> words = vertex_words(dice, vertices);
    HK_IN_FLIGHT(i) kept[i] = vertices[i] >= 0 && words[i] <= static_cast<uint32_t>(bars[i]);
  }
  return kept;
}

// Tests up to 32 words, and gives the i-th to lane i. The other lanes get empty ones.
template <hk_keep kKeep, bool kSieved = false>
__device__ Word test_words(const Batch &batch, const hk_dice &dice, Cursor &cursor, int count) {
  Word word = {};
#pragma unroll 1
  for (int ahead = lane(); lane() - ahead < count; ahead -= kInFlight) {
    Flight<uint64_t> bars;
    const Candidates own = cursor.step(batch, bars, [&](int i, uint32_t heads, int64_t row) {
      if (i == ahead) word = {0, heads, row};
    });
    const Flight<bool> kept =
        kSieved ? keeps_by_sieve(batch, own, bars) : keeps<kKeep>(batch, dice, own, bars);
    HK_IN_FLIGHT(i) {
      const uint32_t mask = __ballot_sync(kWholeWarp, kept[i]);
      if (i == ahead) word.kept = mask;
    }
  }
  return word;
}

__device__ bool stores_words(const Batch &batch) {
  return num_steps(batch) * kInFlight <= batch.most_words;
}

template <hk_keep kKeep, bool kSieved = false>
__device__ void count_kept(const Batch &batch, const hk_dice &dice) {
  const hk_range words = warp_words(batch);
  const bool stores = stores_words(batch);
  int64_t count = 0;
  if (words.begin < words.end) {
    Cursor cursor(batch, words.begin);
    for (int64_t first = words.begin; first < words.end; first += 32) {
      const Word word =
          test_words<kKeep, kSieved>(batch, dice, cursor, hk_min(words.end - first, 32));
      if (stores && first + lane() < words.end) batch.words[first + lane()] = word;
      count += __popc(word.kept);
    }
  }
  const int64_t of_warp = Sum::of_warp(count), of_block = block_sum(count);
  if (lane() == 0) batch.warp_kept[warp_index()] = of_warp;
  if (threadIdx.x == 0) batch.board->block_kept[blockIdx.x] = of_block;
}

template <hk_keep kKeep, bool kWeighted>
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks)
    count_edges(const __grid_constant__ Batch batch) {
  lay_out_items(batch);
  if constexpr (kKeep != HK_BY_PICKS) {
    const hk_dice &dice = shared_dice(batch);
    if constexpr (kKeep == HK_BY_SCALE) find_scales<kWeighted>(batch);
    if constexpr (kKeep == HK_BY_RANK) find_cuts(batch, dice);
    if (kKeep == HK_BY_CHANCE && batch.sieve && sieve_pays(batch.job, batch.num_items())) {
      build_sieve(batch, dice);
      count_kept<HK_BY_CHANCE, true>(batch, dice);
    } else {
      count_kept<kKeep>(batch, dice);
    }
    meet();
  }
  if (blockIdx.x > 0) return;
  const int64_t count = kKeep == HK_BY_PICKS ? batch.num_items() - batch.num_rows()
                                             : sum_of_first(batch.board->block_kept, gridDim.x);
  if (threadIdx.x == 0) hk_set_count(&batch.faults, &batch.job.size, count);
}

// ---- Writing. Nothing is written past the results' length, and offsets stop there too.

__device__ void write_offset(const Batch &batch, int64_t row, int64_t at) {
  hk_set_id(&batch.offsets, row, hk_min(at, batch.job.size.length));
}

__device__ void pad(const Batch &batch, int64_t count) {
  HK_GRID_FOR(i, batch.job.size.length - count) hk_write_padding(&batch.job, count + i);
}

// Writes kept candidates, whose sources are yet to be loaded, `stride` apart from position `at` on.
template <hk_keep kKeep>
__device__ void write_flight(const Batch &batch, Candidates own, int64_t at, int stride) {
  const hk_sample_job &job = batch.job;
  Flight<int64_t> rows;
  HK_IN_FLIGHT(i) {
    if (at + i * stride >= job.size.length) own.slots[i] = -1;
    rows[i] = own.slots[i] < 0 || !job.out_rows.data ? -1 : own.rows[i];
  }
  const Flight<int64_t> targets = load_ids(job.labels, rows);
  own.sources = load_ids(job.graph.indices, own.slots);
  const Flight<int64_t> edges = edges_of(batch, own.slots);
  HK_IN_FLIGHT(i) {
    if (own.slots[i] < 0) continue;
    hk_write_edge(&batch.faults, &job, at + i * stride,
                  {targets[i], own.slots[i], own.sources[i], edges[i]});
  }
  if constexpr (kKeep == HK_BY_SCALE) {
    const Flight<double> weights = load_weights(batch, own.slots);
    const Flight<float> rarities = final_rarities(batch, own, weights);
    HK_IN_FLIGHT(i) {
      if (own.slots[i] < 0) continue;
      const double heaviest = job.w.given ? batch.heaviest[own.rows[i]] : 1;
      const float scale = scale_of(batch.rows[own.rows[i]].bar);
      hk_store_importance(&job.importance, at + i * stride,
                          hk_raw_importance(weights[i], heaviest, scale, rarities[i]));
    }
  }
}

// Finds the n-th kept item of the words that the lanes hold, `before` of which are in earlier
// lanes. Returns its place among their items.
__device__ int find_kept(const Word &word, int before, int n, int64_t *row) {
  int owner = 0;
#pragma unroll
  for (int step = 16; step > 0; step /= 2) {
    if (__shfl_sync(kWholeWarp, before, owner + step) <= n) owner += step;
  }
  const int bit = find_bit(__shfl_sync(kWholeWarp, word.kept, owner),
                           n - __shfl_sync(kWholeWarp, before, owner));
  *row = __shfl_sync(kWholeWarp, word.row, owner) +
         count_through(__shfl_sync(kWholeWarp, word.heads, owner), bit);
  return owner * 32 + bit;
}

// Writes what the lanes' words keep, from position `at` on. Returns their number.
template <hk_keep kKeep>
__device__ int write_words(const Batch &batch, int64_t first_item, const Word &word, int64_t at) {
  using Scan = cub::WarpScan<int>;
  Scan::TempStorage unused;  // a whole warp scans by shuffles
  int before, count;
  Scan(unused).ExclusiveSum(__popc(word.kept), before, count);
  int64_t row = word.row;
  for (uint32_t heads = batch.offsets.data ? word.heads : 0; heads; heads &= heads - 1) {
    write_offset(batch, ++row, at + before + count_through(word.kept, __ffs(heads) - 1));
  }
  for (int first = 0; first < count; first += kStepItems) {
    Candidates own = {};
    Flight<int> places = {};
    HK_IN_FLIGHT(i) {
      if (first + 32 * i < count)
        places[i] = find_kept(word, before, first + 32 * i + lane(), &own.rows[i]);
    }
    HK_IN_FLIGHT(i) {
      const int64_t shift = batch.rows[own.rows[i]].shift;
      own.slots[i] = first + 32 * i + lane() < count ? first_item + places[i] + shift : -1;
    }
    write_flight<kKeep>(batch, own, at + first + lane(), 32);
  }
  return count;
}

template <hk_keep kKeep>
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks)
    write_edges(const __grid_constant__ Batch batch) {
  const bool stored = stores_words(batch);
  const hk_dice *dice = stored ? nullptr : &shared_dice(batch);
  const hk_range words = warp_words(batch);
  const int64_t *warps = batch.warp_kept + blockIdx.x * kBlockWarps;
  int64_t at = Sum::of_warp(lane() < threadIdx.x / 32 ? warps[lane()] : 0);
  at += sum_of_first(batch.board->block_kept, blockIdx.x);
  pad(batch, sum_of_first(batch.board->block_kept, gridDim.x));
  Cursor cursor = stored ? Cursor() : Cursor(batch, words.begin);
  for (int64_t first = words.begin; first < words.end; first += 32) {
    const int count = hk_min(words.end - first, 32);
    const Word word = !stored          ? test_words<kKeep>(batch, *dice, cursor, count)
                      : lane() < count ? batch.words[first + lane()]
                                       : Word{};
    at += write_words<kKeep>(batch, first * 32, word, at);
  }
  if constexpr (kKeep == HK_BY_SCALE) {
    meet();
    normalise_importances(batch);
  }
}

// A thread to a row.
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks)
    write_picks(const __grid_constant__ Batch batch) {
  const hk_sample_job &job = batch.job;
  const hk_dice &dice = shared_dice(batch);
  pad(batch, batch.num_items() - batch.num_rows());
  HK_GRID_FOR(i, batch.num_rows() + 1) {
    const int64_t at = batch.starts[i] - i, degree = batch.rows[i].bar;
    if (batch.offsets.data) write_offset(batch, i, at);
    if (degree == 0) continue;
    int64_t picks[HK_MOST_PICKS];
    const int count = hk_pick(&dice, hk_id(&job.targets, i), degree, job.fanout, picks);
    for (int first = 0; first < count; first += kInFlight) {
      Candidates own;
      HK_IN_FLIGHT(n) {
        own.rows[n] = i;
        own.slots[n] = first + n < count ? batch.first_slot(i) + picks[first + n] : -1;
      }
      write_flight<HK_BY_PICKS>(batch, own, at + first, 1);
    }
  }
}

// ---- Launching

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
