// A radix sort takes 16 bytes for each id, so the ids go through it in a few slabs. Every part is
// counted first and gets a cursor into the permutation, at which each slab appends its run.
#include "kernels/partition/by_sorting.cuh"
#include "kernels/partition/locate.cuh"
#include "kernels/runtime/sort.cuh"

namespace hk::partition {
namespace {

constexpr int kRows = 8, kTileIds = kRows * kBlockThreads;
// A slab's arrays take 4 / 5 of the size of int32 ids, or 2 / 3 of int64 ones, and the sort's own
// scratch fits in the rest.
constexpr int kNarrowSlabs = 5, kWideSlabs = 3;
constexpr int64_t kLeastSlabIds = 1 << 15, kMostSlabIds = INT32_MAX;

// Lanes add together, or one crowded part would take an atomic for each of its ids.
__device__ void count_part(int64_t *counts, uint32_t part, bool present) {
  const unsigned alike = __match_any_sync(kWholeWarp, present ? part : UINT32_MAX);
  if (present && alike >> lane() == 1) {
    atomicAdd(reinterpret_cast<unsigned long long *>(counts) + part, __popc(alike));
  }
}

// Counts the parts of the ids in `slab` or, if given `pairs`, lists each with its place in the
// slab.
template <typename Id>
__global__ void __launch_bounds__(kBlockThreads)
    find_parts(const __grid_constant__ hk_permutation_job job, const hk_faults faults,
               const Guide guide, hk_range slab, Pairs<uint32_t> pairs) {
  const hk_range stretch = own_stretch(slab, kTileIds);
  Locator<Id> locator(job.partition, job.ids, guide);
  for_each_tile<Id, kRows>(job.ids, stretch, [&](const Column &column, const auto &ids) {
    uint32_t parts[kRows];
    locator.find_parts(ids, parts);
#pragma unroll
    for (int row = 0; row < kRows; row++) {
      if (!pairs.keys) {
        count_part(job.counts, parts[row], column.has(row));
      } else if (column.has(row)) {
        const uint32_t place = column.position(row) - slab.begin;
        pairs.keys[place] = parts[row];
        pairs.values[place] = place;
      }
    }
  });
  if (!pairs.keys) locator.report(faults, stretch);
}

__global__ void __launch_bounds__(kBlockThreads)
    start_cursors(const hk_permutation_job job, int64_t *block_sums, int64_t *cursors) {
  const auto count_of = [&](int64_t part) { return job.counts[part]; };
  begin_scan(job.partition.num_parts, block_sums, count_of);
  meet();
  finish_scan(job.partition.num_parts, block_sums, count_of,
              [&](int64_t part, int64_t, int64_t before) { cursors[part] = before; });
}

// A part's shift leads from its slots in the sorted slab to its places in the permutation.
__global__ void find_shifts(const uint32_t *__restrict__ parts, int64_t count,
                            const int64_t *cursors, int64_t *shifts) {
  HK_GRID_FOR(slot, count) {
    const uint32_t part = parts[slot];
    if (slot == 0 || parts[slot - 1] != part) shifts[part] = cursors[part] - slot;
  }
}

__global__ void append_runs(const hk_ids perm, hk_range slab, const Pairs<uint32_t> sorted,
                            const int64_t *shifts, int64_t *cursors) {
  const int64_t count = slab.end - slab.begin;
  HK_GRID_FOR(slot, count) {
    const uint32_t part = sorted.keys[slot], place = sorted.values[slot];
    const bool ends_run = slot == count - 1 || sorted.keys[slot + 1] != part;
    const int64_t target = shifts[part] + slot;
    if (target >= perm.count) continue;  // only if the input changed under us
    hk_set_id(&perm, target, slab.begin + place);
    if (ends_run) cursors[part] = target + 1;
  }
}

}  // namespace

hk_status permute_by_sorting(hk_context *context, const hk_permutation_job &job) {
  const int64_t count = job.ids.count, num_parts = job.partition.num_parts;
  const int64_t share = hk_ceil_div(count, job.ids.wide ? kWideSlabs : kNarrowSlabs);
  const int64_t slab_ids = hk_min(hk_clamp(share, kLeastSlabIds, kMostSlabIds), count);
  const int64_t pitch = hk_round_up(slab_ids, HK_SCRATCH_ALIGNMENT / sizeof(uint32_t));
  int64_t bytes = 0;
  const int64_t words_at = hk_reserve(&bytes, 4 * pitch * sizeof(uint32_t));
  const int64_t cursors_at = hk_reserve(&bytes, (2 * num_parts + kMostBlocks) * sizeof(int64_t));
  char *memory = nullptr;
  HK_TRY(hk_scratch_for_arrays(context, bytes, &memory));
  uint32_t *words = reinterpret_cast<uint32_t *>(memory + words_at);
  int64_t *cursors = reinterpret_cast<int64_t *>(memory + cursors_at),
          *shifts = cursors + num_parts;

  Guide guide;
  HK_TRY(make_large_guide(context, job.partition, job.ids, &guide));
  const auto find_parts_of = [&](hk_range slab, Pairs<uint32_t> pairs) {
    return launch(context, grid_of_stretches(slab.end - slab.begin, kTileIds),
                  job.ids.wide ? find_parts<int64_t> : find_parts<int32_t>, job, context->faults,
                  guide, slab, pairs);
  };

  HK_TRY(hk_cuda_fill(context, job.counts, 0, num_parts * sizeof(int64_t)));
  HK_TRY(find_parts_of({0, count}, {}));
  Grid scanning;
  HK_TRY(grid_together<start_cursors>(context, hk_ceil_div(num_parts, kBlockThreads), &scanning));
  HK_TRY(launch(context, scanning, start_cursors, job, shifts + num_parts, cursors));
  for (int64_t begin = 0; begin < count; begin += slab_ids) {
    const hk_range slab = {begin, hk_min(begin + slab_ids, count)};
    const int64_t size = slab.end - begin;
    Pairs<uint32_t> pairs = {words, words + pitch};
    HK_TRY(find_parts_of(slab, pairs));
    HK_TRY(
        sort_pairs(context, size, num_parts - 1, &pairs, {words + 2 * pitch, words + 3 * pitch}));
    const Grid grid = grid_for(context, size);
    HK_TRY(launch(context, grid, find_shifts, pairs.keys, size, cursors, shifts));
    HK_TRY(launch(context, grid, append_runs, job.perm, slab, pairs, shifts, cursors));
  }
  return HK_OK;
}

}  // namespace hk::partition
