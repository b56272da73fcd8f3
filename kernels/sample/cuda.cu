// The samplers on CUDA, in two launches. The first lays the batch out, finds each row's bar, tests
// every candidate and counts. The second visits only the kept ones, and writes them in order.
#include "kernels/sample/ranks.cuh"
#include "kernels/sample/scales.cuh"

namespace {

using namespace hk;

constexpr int kResidentBlocks = 4;

// Room is made for the words of a batch whose rows are this many times the graph's mean: deeper
// layers favour long rows.
constexpr int kMeanRowsPerTarget = 4;
constexpr int64_t kLeastWords = 1 << 14;

__device__ const hk_dice &shared_dice(const Batch &batch) {
  __shared__ hk_dice dice;
  if (threadIdx.x == 0) dice = hk_load_dice(&batch.faults, &batch.job);
  __syncthreads();
  return dice;
}

// ---- Testing

template <hk_keep kKeep>
__device__ bool keeps(const Batch &batch, const hk_dice &dice, const Item &item, int64_t source) {
  if (item.slot < 0) return false;
  if (kKeep == HK_BY_RANK) return keeps_by_rank(batch, dice, item, source);
  const int64_t vertex = hk_vertex_of(&batch.faults, &batch.job, item.slot, source);
  if (vertex < 0) return false;
  const uint32_t word = word_of(dice, vertex);
  if (kKeep == HK_BY_CHANCE) return word <= static_cast<uint32_t>(item.bar);
  const double weight = load_weight(batch, item.slot);
  return weight > 0 &&
         hk_scale_keeps(word, scale_of(item.bar), final_rarity(batch, item.row, source, weight));
}

// Tests up to 32 words, and gives the i-th to lane i. The other lanes get empty ones.
template <hk_keep kKeep>
__device__ Word test_words(const Batch &batch, const hk_dice &dice, Cursor &cursor, int count) {
  Word own = {};
#pragma unroll 1
  for (int first = 0; first < count; first += kInFlight) {
    Item items[kInFlight];
    int64_t slots[kInFlight], sources[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; i++) {
      Word word = {};
      items[i] = cursor.next(batch, &word);
      slots[i] = items[i].slot;
      if (lane() == first + i) own = word;
    }
    load_sources(batch.job.graph.indices, slots, sources);
#pragma unroll
    for (int i = 0; i < kInFlight; i++) {
      const uint32_t kept =
          __ballot_sync(kWholeWarp, keeps<kKeep>(batch, dice, items[i], sources[i]));
      if (lane() == first + i) own.kept = kept;
    }
  }
  return own;
}

__device__ bool stores_words(const Batch &batch) { return num_words(batch) <= batch.most_words; }

template <hk_keep kKeep>
__device__ void count_kept(const Batch &batch, const hk_dice &dice) {
  const hk_range words = warp_words(batch);
  const bool stores = stores_words(batch);
  int64_t count = 0;
  if (words.begin < words.end) {
    Cursor cursor(batch, words.begin);
    for (int64_t first = words.begin; first < words.end; first += 32) {
      const Word word = test_words<kKeep>(batch, dice, cursor, hk_min(words.end - first, 32));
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
    count_kept<kKeep>(batch, dice);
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

// The position of the n-th set bit, counting from 0.
__device__ int find_bit(uint32_t mask, int n) {
  int bit = 0;
#pragma unroll
  for (int step = 16; step > 0; step /= 2) {
    if (count_through(mask, bit + step - 1) <= n) bit += step;
  }
  return bit;
}

template <hk_keep kKeep>
__device__ void write_edge(const Batch &batch, int64_t at, int64_t row, int64_t item) {
  const hk_sample_job &job = batch.job;
  const Row state = batch.rows[row];
  const int64_t slot = item + state.shift;
  const int64_t source = hk_write_edge(&batch.faults, &job, at, hk_id(&job.targets, row), slot);
  if constexpr (kKeep == HK_BY_SCALE) {
    const double weight = load_weight(batch, slot);
    const float rarity = source < 0 ? 0 : final_rarity(batch, row, source, weight);
    const double heaviest = job.w.given ? batch.heaviest[row] : 1;
    hk_store_importance(&job.importance, at,
                        hk_raw_importance(weight, heaviest, scale_of(state.bar), rarity));
  }
}

// Writes what 32 words keep, one edge to a lane, from position `at` on. Returns their number.
template <hk_keep kKeep>
__device__ int write_words(const Batch &batch, int64_t first, const Word &own, int64_t at) {
  using Scan = cub::WarpScan<int>;
  Scan::TempStorage unused;  // a whole warp scans by shuffles
  int before, count;
  Scan(unused).ExclusiveSum(__popc(own.kept), before, count);
  int64_t row = own.row;
  for (uint32_t heads = batch.offsets.data ? own.heads : 0; heads; heads &= heads - 1) {
    write_offset(batch, ++row, at + before + count_through(own.kept, __ffs(heads) - 1));
  }
  for (int n = lane(); n - lane() < count; n += 32) {
    int owner = 0;
#pragma unroll
    for (int step = 16; step > 0; step /= 2) {
      if (__shfl_sync(kWholeWarp, before, owner + step) <= n) owner += step;
    }
    const int bit = find_bit(__shfl_sync(kWholeWarp, own.kept, owner),
                             n - __shfl_sync(kWholeWarp, before, owner));
    row = __shfl_sync(kWholeWarp, own.row, owner) +
          count_through(__shfl_sync(kWholeWarp, own.heads, owner), bit);
    if (n < count && at + n < batch.job.size.length) {
      write_edge<kKeep>(batch, at + n, row, (first + owner) * 32 + bit);
    }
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
    at += write_words<kKeep>(batch, first, word, at);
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
    const int64_t row = hk_id(&job.targets, i);
    const int64_t first_slot = batch.starts[i] + 1 + batch.rows[i].shift;
    int64_t picks[HK_MOST_PICKS];
    const int count = hk_pick(&dice, row, degree, job.fanout, picks);
    for (int n = 0; n < hk_min(count, job.size.length - at); n++) {
      hk_write_edge(&batch.faults, &job, at + n, row, first_slot + picks[n]);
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

int64_t most_words(const hk_sample_job &job) {
  if (job.keep == HK_BY_PICKS) return 0;
  const double mean = static_cast<double>(job.graph.num_slots) / hk_max(job.graph.num_rows, 1);
  const double candidates =
      fmin(job.targets.count * kMeanRowsPerTarget * mean, job.graph.num_slots);
  return (static_cast<int64_t>(candidates) + job.targets.count) / 32 + kLeastWords;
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
  batch.most_words = most_words(job);
  place(batch.board, 1);
  place(batch.starts, num_rows + kExtraStarts);
  place(batch.rows, num_rows + 1);
  place(batch.warp_kept, grid.blocks.x * kBlockWarps);
  place(batch.words, batch.most_words);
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
