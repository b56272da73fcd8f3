// A block to a segment, in shared memory. Short segments get blocks of one warp.
//
// 1. The visits are loaded, or walked.
// 2. A hash table of positions elects one visit of each id, which collects the id's count. Its
//    atomics are thus 32 bits wide whatever the ids are.
// 3. Each thread finds its best id. The k-th best of these bounds the k-th best of all from below,
//    and few more than k ids reach that bound.
// 4. These finalists are ranked by comparing all pairs, which hides the order of the atomics.
#include "kernels/runtime/warp.cuh"
#include "kernels/walk/select.cuh"
#include "kernels/walk/walk.cuh"

namespace hk::walk {
namespace {

// Measured on an H100.
constexpr int kVisitsPerThread = 8, kMostThreads = kMostOnChip / kVisitsPerThread;
constexpr int kBlocksPerMultiprocessor = 128;

constexpr unsigned kVacant = ~0u;
constexpr int kGradeIdBits = 20;
static_assert(kMostOnChip < 1 << (32 - kGradeIdBits));

enum class Visits { kGiven, kWalked, kWalkedByWeight };

struct Totals {
  unsigned id_bits;  // of the largest id
  unsigned bound;    // on the grade of a finalist
  unsigned num_finalists;
};

template <typename Id>
struct Tables {
  static int bytes(int length, int table_bits) {
    return (4 << table_bits) + length * (sizeof(Id) + 4 + 2);
  }

  __device__ Tables(void *memory, int segment_length, int bits)
      : length(segment_length),
        table_bits(bits),
        table(static_cast<unsigned *>(memory)),
        visits(reinterpret_cast<Id *>(table + (1 << bits))),
        counts(reinterpret_cast<unsigned *>(visits + length)),
        finalists(static_cast<Id *>(memory)),
        finalist_counts(reinterpret_cast<uint16_t *>(counts + length)) {}

  int length, table_bits;
  unsigned *table;  // at least two slots for each visit
  Id *visits;
  unsigned *counts;  // by visit; 0 unless it was elected
  Id *finalists;     // in the table's memory
  uint16_t *finalist_counts;
};

template <typename Id>
__device__ void clear(const Tables<Id> &tables, Totals *totals) {
  uint4 *quads = reinterpret_cast<uint4 *>(tables.table);
  for (int i = threadIdx.x; i < 1 << (tables.table_bits - 2); i += blockDim.x) {
    quads[i] = {kVacant, kVacant, kVacant, kVacant};
  }
  for (int i = threadIdx.x; i < tables.length; i += blockDim.x) tables.counts[i] = 0;
  if (threadIdx.x == 0) *totals = {0, ~0u, 0};
}

template <typename Id>
__device__ void load_visits(const hk_faults &faults, const hk_ids &src, int64_t first,
                            const Tables<Id> &tables) {
  const Id *given = static_cast<const Id *>(src.data) + first;
  Id own[kVisitsPerThread];  // so that all of a thread's loads are in flight at once
#pragma unroll
  for (int j = 0; j < kVisitsPerThread; j++) {
    const int i = j * blockDim.x + threadIdx.x;
    own[j] = i < tables.length ? given[i] : -1;
  }
#pragma unroll
  for (int j = 0; j < kVisitsPerThread; j++) {
    const int i = j * blockDim.x + threadIdx.x;
    if (i < tables.length) tables.visits[i] = hk_checked_visit(&faults, &src, first + i, own[j]);
  }
}

template <bool kWeighted, typename Id>
__device__ void walk_visits(const hk_faults &faults, const Prepared &prepared, uint64_t stream,
                            int64_t segment, int64_t start, const Tables<Id> &tables) {
  const hk_traces traces = hk_visit_traces(&prepared.walks, tables.visits, sizeof(Id) == 8);
  const int num_walks = prepared.walks.walks_per_start;
  for (int j = threadIdx.x; j - lane() < num_walks; j += blockDim.x) {
    const bool walking = j < num_walks;
    take_walk<kWeighted>(faults, prepared, stream, segment * num_walks + j, walking ? start : -1,
                         traces, walking ? j : -1);
  }
}

// One multiplication alone would crowd ids of certain strides together.
__device__ unsigned mix(uint64_t id) {
  const unsigned folded =
      static_cast<unsigned>(id) * 0x9e3779b1u ^ static_cast<unsigned>(id >> 32) * 0x85ebca6bu;
  return (folded ^ folded >> 15) * 0xc2b2ae35u;
}

template <typename Id>
__device__ void count_visits(const Tables<Id> &tables, Totals *totals) {
  const unsigned mask = (1 << tables.table_bits) - 1;
  Id all_bits = 0;
  for (int i = threadIdx.x; i < tables.length; i += blockDim.x) {
    const Id id = tables.visits[i];
    if (id < 0) continue;
    all_bits |= id;
    unsigned elected;
    for (unsigned at = mix(id) >> (32 - tables.table_bits);; at = (at + 1) & mask) {
      elected = atomicCAS(&tables.table[at], kVacant, i);
      if (elected == kVacant || tables.visits[elected] == id) break;
    }
    atomicAdd(&tables.counts[elected == kVacant ? i : elected], 1);
  }
  const unsigned id_bits = warp_fold<Fold::kMax>(64u - __clzll(all_bits));
  if (lane() == 0) atomicMax(&totals->id_bits, id_bits);
}

// An id's count and leading bits, so that a better id never has a lower grade. Only a visit that
// was not elected has the grade 0.
template <typename Id>
__device__ unsigned grade(const Tables<Id> &tables, int dropped_bits, int i) {
  const unsigned count = tables.counts[i];
  return count ? count << kGradeIdBits | static_cast<unsigned>(tables.visits[i] >> dropped_bits)
               : 0;
}

// A grade that `wanted` of the warp's lanes reach, or 0 if too few of them have one.
__device__ unsigned grade_reached_by(int wanted, unsigned own) {
  unsigned bound = ~0u;
  while (wanted > 0 && bound > 0) {
    bound = warp_fold<Fold::kMax>(own);
    wanted -= __popc(__ballot_sync(kWholeWarp, own == bound));
    if (own == bound) own = 0;
  }
  return bound;
}

template <typename Id>
__device__ void find_finalists(const Tables<Id> &tables, int share_of_k, Totals *totals) {
  const int dropped_bits = max(static_cast<int>(totals->id_bits) - kGradeIdBits, 0);
  unsigned grades[kVisitsPerThread], best = 0;
#pragma unroll
  for (int j = 0; j < kVisitsPerThread; j++) {
    const int i = j * blockDim.x + threadIdx.x;
    grades[j] = i < tables.length ? grade(tables, dropped_bits, i) : 0;
    best = max(best, grades[j]);
  }
  const unsigned warps_bound = grade_reached_by(share_of_k, best);
  if (lane() == 0) atomicMin(&totals->bound, warps_bound);
  __syncthreads();
  const unsigned bound = max(totals->bound, 1u);
  unsigned chosen = 0;
#pragma unroll
  for (int j = 0; j < kVisitsPerThread; j++) chosen |= (grades[j] >= bound) << j;
  unsigned place = chosen ? atomicAdd(&totals->num_finalists, __popc(chosen)) : 0;
  for (; chosen; chosen &= chosen - 1, place++) {
    const int i = (__ffs(chosen) - 1) * blockDim.x + threadIdx.x;
    tables.finalists[place] = tables.visits[i];
    tables.finalist_counts[place] = tables.counts[i];
  }
}

template <typename Id>
__device__ void rank_finalists(const hk_pinsage_job &job, const hk_picks &picks, int64_t segment,
                               const Tables<Id> &tables, int num_finalists) {
  for (int i = threadIdx.x; i < num_finalists; i += blockDim.x) {
    const Id id = tables.finalists[i];
    const int count = tables.finalist_counts[i];
    int rank = 0;
    for (int j = 0; j < num_finalists; j++) {
      rank += tables.finalist_counts[j] + (tables.finalists[j] > id) > count;
    }
    if (rank < job.k) hk_set_pick(&job, &picks, segment, rank, id, count);
  }
}

template <typename Id, Visits kVisits>
__global__ void __launch_bounds__(kMostThreads)
    select_segments(const __grid_constant__ hk_pinsage_job job,
                    const __grid_constant__ Prepared prepared, const hk_picks picks,
                    const hk_faults faults, int table_bits) {
  extern __shared__ uint4 memory[];
  __shared__ Totals totals;
  const Tables<Id> tables(memory, job.segment_length, table_bits);
  const int num_warps = blockDim.x / 32;
  const int share_of_k = (static_cast<int>(job.k) + num_warps - 1) / num_warps;
  const uint64_t stream = kVisits == Visits::kGiven ? 0 : hk_walk_stream(&prepared.walks);
  for (int64_t segment = blockIdx.x; segment < job.num_segments; segment += gridDim.x) {
    const int64_t owner = hk_segment_owner(&faults, &job, segment);
    clear(tables, &totals);
    if constexpr (kVisits == Visits::kGiven) {
      load_visits(faults, job.src, segment * tables.length, tables);
    } else {
      walk_visits<kVisits == Visits::kWalkedByWeight>(faults, prepared, stream, segment, owner,
                                                      tables);
    }
    __syncthreads();
    count_visits(tables, &totals);
    __syncthreads();
    find_finalists(tables, share_of_k, &totals);
    __syncthreads();
    rank_finalists(job, picks, segment, tables, totals.num_finalists);
    if (threadIdx.x == 0) hk_close_segment(&job, &picks, segment, owner, totals.num_finalists);
    __syncthreads();
  }
}

template <typename Id>
hk_status select_ids(hk_context *context, const hk_pinsage_job &job, const hk_picks &picks) {
  const int length = job.segment_length;
  const int table_bits = hk_max(32 - __builtin_clz(2 * length - 1), 2);
  int threads = hk_ceil_div(length, kVisitsPerThread);
  auto kernel = select_segments<Id, Visits::kGiven>;
  Prepared prepared = {};
  if (job.walking) {
    HK_TRY(prepare(context, job.walks, &prepared));
    threads = hk_clamp(job.walks.walks_per_start / 2, threads, kMostThreads);
    kernel = is_weighted(job.walks) ? select_segments<Id, Visits::kWalkedByWeight>
                                    : select_segments<Id, Visits::kWalked>;
  }
  const int most = hk_cuda_device_traits(context).num_multiprocessors * kBlocksPerMultiprocessor;
  const Grid grid = {dim3(hk_min(job.num_segments, most)),
                     static_cast<unsigned>(hk_round_up(threads, 32)),
                     static_cast<size_t>(Tables<Id>::bytes(length, table_bits))};
  return launch(context, grid, kernel, job, prepared, picks, context->faults, table_bits);
}

}  // namespace

hk_status select_on_chip(hk_context *context, const hk_pinsage_job &job, const hk_picks &picks) {
  return picks.ids.wide ? select_ids<int64_t>(context, job, picks)
                        : select_ids<int32_t>(context, job, picks);
}

}  // namespace hk::walk
