// Long segments, by three stable radix sorts of all the visits: by id, by segment, and by segment
// and count. Each segment then ends with its best ids, and the whole device works on even one.
#include <utility>

#include "kernels/runtime/launch.cuh"
#include "kernels/runtime/sort.cuh"
#include "kernels/walk/select.cuh"

namespace hk::walk {
namespace {

// The first position in `range` whose word is above `word`. The words there must not fall.
template <typename Word>
__device__ int64_t first_above(const Word *words, hk_range range, Word word) {
  while (range.begin < range.end) {
    const int64_t middle = range.begin + (range.end - range.begin) / 2;
    if (words[middle] > word) {
      range.end = middle;
    } else {
      range.begin = middle + 1;
    }
  }
  return range.begin;
}

// Pairs a name, which is an id plus one and so 0 for no visit, with its segment.
template <typename Word>
__global__ void name_visits(const hk_ids visits, int64_t length, const hk_faults faults,
                            Word *names, Word *segments) {
  HK_GRID_FOR(i, visits.count) {
    names[i] = static_cast<Word>(hk_checked_visit(&faults, &visits, i, hk_id(&visits, i))) + 1;
    segments[i] = i / length;
  }
}

// Turns each segment number into a standing: segment * (length + 1), plus the name's count if this
// is the first of its run.
template <typename Word>
__global__ void count_runs(int64_t num_visits, int64_t length, const Word *names, Word *segments) {
  HK_GRID_FOR(i, num_visits) {
    const int64_t segment = segments[i], first = segment * length;
    const bool leads = names[i] != 0 && (i == first || names[i - 1] != names[i]);
    const int64_t count = leads ? first_above(names, {i + 1, first + length}, names[i]) - i : 0;
    segments[i] = segment * (length + 1) + count;
  }
}

template <typename Word>
__global__ void gather_picks(const hk_pinsage_job job, const hk_picks picks, const hk_faults faults,
                             const Word *standings, const Word *names) {
  const int64_t length = job.segment_length;
  HK_GRID_FOR(segment, job.num_segments) {
    const hk_range visits = {segment * length, (segment + 1) * length};
    const int64_t num_ids =
        visits.end - first_above<Word>(standings, visits, segment * (length + 1));
    hk_close_segment(&job, &picks, segment, hk_segment_owner(&faults, &job, segment), num_ids);
  }
  HK_GRID_FOR(i, job.num_segments * job.k) {
    const int64_t segment = i / job.k, rank = i % job.k, at = (segment + 1) * length - 1 - rank;
    hk_set_pick(&job, &picks, segment, rank, names[at] - 1, standings[at] - segment * (length + 1));
  }
}

template <typename Word>
hk_status sort_and_select(hk_context *context, const hk_pinsage_job &job, const hk_picks &picks) {
  const int64_t length = job.segment_length, count = job.num_segments * length;
  const int64_t pitch = hk_round_up(count, HK_SCRATCH_ALIGNMENT / sizeof(Word));
  char *memory = nullptr;
  HK_TRY(hk_scratch(context, 4 * pitch * sizeof(Word), &memory));
  Word *words = reinterpret_cast<Word *>(memory);
  Pairs<Word> pairs = {words, words + pitch}, spare = {words + 2 * pitch, words + 3 * pitch};
  const auto sort = [&](uint64_t largest_key) {
    const Pairs<Word> unsorted = pairs;
    HK_TRY(sort_pairs<Word>(context, count, largest_key, &pairs, spare));
    if (pairs.keys != unsorted.keys) spare.keys = unsorted.keys;
    if (pairs.values != unsorted.values) spare.values = unsorted.values;
    return hk_status{HK_OK};
  };

  hk_ids visits = job.src;
  uint64_t largest_name = uint64_t{1} << (picks.ids.wide ? 63 : 31);
  if (job.walking) {
    const hk_walk_job walk = {job.walks, hk_visit_traces(&job.walks, spare.keys, picks.ids.wide)};
    HK_TRY(hk_walk_cuda(context, &walk));
    visits = walk.traces.ids;
    visits.count = count;
    const uint64_t bound = job.walks.legs[job.walks.num_legs - 1].graph.indices.bound;
    if (bound < largest_name) largest_name = bound;
  }
  const Grid grid = grid_for(context, count);
  HK_TRY(launch(context, grid, name_visits<Word>, visits, length, context->faults, pairs.keys,
                pairs.values));
  HK_TRY(sort(largest_name));
  std::swap(pairs.keys, pairs.values);
  HK_TRY(sort(job.num_segments - 1));
  HK_TRY(launch(context, grid, count_runs<Word>, count, length, pairs.values, pairs.keys));
  HK_TRY(sort(job.num_segments * (length + 1) - 1));
  return launch(context, grid_for(context, job.num_segments * hk_max(job.k, 1)), gather_picks<Word>,
                job, picks, context->faults, pairs.keys, pairs.values);
}

}  // namespace

hk_status select_by_sorting(hk_context *context, const hk_pinsage_job &job, const hk_picks &picks) {
  return picks.ids.wide || job.num_segments * job.segment_length > INT32_MAX
             ? sort_and_select<uint64_t>(context, job, picks)
             : sort_and_select<uint32_t>(context, job, picks);
}

}  // namespace hk::walk
