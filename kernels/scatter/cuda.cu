// The scatter on CUDA, a *slab* of columns at a time. Scratch holds a fixed-point sum (fixed.cuh)
// for each of the slab's elements of `out`: two kernels offer it the terms, and a third writes it.
//
// Where `out` has far more rows than `grad`, most sums are never used. Then `out` is cleared, and
// sums are cleared and written only where a term names them.
#include "kernels/message/clear.h"
#include "kernels/message/values.cuh"
#include "kernels/runtime/launch.cuh"
#include "kernels/scatter/fixed.cuh"
#include "kernels/scatter/scatter.h"

namespace hk::scatter {
namespace {

// Measured on an H100.
constexpr int kThreads = 256, kBlocksPerMultiprocessor = 8;
constexpr int kInFlight = 4;  // terms that a thread loads at once
// A slab is as wide as keeps its sums in L2, within these. Narrower ones read rows in scraps, and
// crowd the atomics of popular sources onto few lines.
constexpr int kMinSlab = 32, kMinSparseSlab = 16, kMaxSlab = 128;
constexpr int kSparseRatio = 12;  // of the rows of `out` to those of `grad`

template <typename Real>
struct Slab {
  hk_scatter_job job;
  hk_faults faults;
  FixedSum<Real> *sums;  // [rows of out][num_columns]
  int64_t first_column;
  int num_columns, log2_pitch;  // of a full slab; of the threads across it
  int headroom;
  bool is_last;

  // Threads go across the slab and then down the rows, so each keeps to one column.
  __device__ int column_in_slab() const { return threadIdx.x & ((1 << log2_pitch) - 1); }
  __device__ int64_t column() const { return first_column + column_in_slab(); }
  __device__ int64_t first_row() const {
    return (blockIdx.x * kThreads + threadIdx.x) >> log2_pitch;
  }
  __device__ int64_t row_step() const { return gridDim.x * kThreads >> log2_pitch; }

  __device__ FixedSum<Real> &sum(int64_t id) const {
    return sums[id * num_columns + column_in_slab()];
  }

  __device__ void write(int64_t id, const FixedSum<Real> &sum) const {
    char *at = hk_row(&job.out, id) + column() * hk_real_bytes(job.out.type);
    store_one(job.out.type, at, 0, sum.value(headroom));
  }
};

// Calls visit(id, term, fetch(id)) for this thread's terms that have a row and are not 0.
template <typename Real, typename Fetch, typename Visit>
__device__ void for_each_term(const Slab<Real> &slab, Fetch fetch, Visit visit) {
  const hk_scatter_job &job = slab.job;
  const int64_t column = slab.column(), step = slab.row_step();
  const char *grads = job.grad.data + column * hk_real_bytes(job.grad.type);
  admit_next_kernel();
  await_previous_kernel();
  if (column >= job.grad.width) return;
  for (int64_t first = slab.first_row(); first < job.grad.num_rows; first += kInFlight * step) {
    int64_t ids[kInFlight];
    Bits<Real> bits[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; i++) {
      const int64_t row = hk_min(first + i * step, job.grad.num_rows - 1);
      ids[i] = hk_id(&job.arg, row * job.arg_stride + column);
      bits[i] = load_bits<Real>(job.grad.type, grads + row * job.grad.row_bytes, 0);
    }
    decltype(fetch(0)) fetched[kInFlight];
    bool counts[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; i++) {
      const int64_t row = first + i * step;
      counts[i] = row < job.grad.num_rows &&
                  hk_check_arg(&slab.faults, &job, row, column, ids[i]) &&
                  widen(job.grad.type, bits[i]) != 0;
      if (counts[i]) fetched[i] = fetch(ids[i]);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; i++) {
      if (counts[i]) visit(ids[i], widen(job.grad.type, bits[i]), fetched[i]);
    }
  }
}

// Atomics on one address take turns, so a thread keeps what goes to its commonest id in a register.
// It finds that id by Boyer and Moore's majority vote.
template <typename Value>
struct Favourite {
  int64_t id = -1;
  int votes = 0;
  Value value = {};

  template <typename Merge, typename Send>
  __device__ void offer(int64_t other_id, Value other, Merge merge, Send send) {
    if (other_id == id) {
      merge(value, other);
      votes++;
    } else if (votes > 0) {
      send(other_id, other);
      votes--;
    } else {
      flush(send);
      *this = {other_id, 0, other};
    }
  }

  template <typename Send>
  __device__ void flush(Send send) const {
    if (id >= 0) send(id, value);
  }
};

template <typename Real>
__global__ void __launch_bounds__(kThreads) find_exponents(const Slab<Real> slab) {
  const auto merge = [](uint32_t &held, uint32_t other) { held = max(held, other); };
  const auto send = [&](int64_t id, uint32_t exponent) { slab.sum(id).raise_exponent(exponent); };
  Favourite<uint32_t> favourite;
  // A load is cheaper than an atomic, and most terms raise nothing.
  for_each_term(
      slab, [&](int64_t id) { return slab.sum(id).exponent(); },
      [&](int64_t id, Real term, uint32_t seen) {
        if (biased_exponent(term) > seen) favourite.offer(id, biased_exponent(term), merge, send);
      });
  favourite.flush(send);
}

template <typename Real>
__global__ void __launch_bounds__(kThreads) add_terms(const Slab<Real> slab) {
  using Sum = FixedSum<Real>;
  const auto merge = [](Sum &held, const Sum &other) { held.add(other); };
  const auto send = [&](int64_t id, const Sum &part) { slab.sum(id).add_atomically(part); };
  Favourite<Sum> favourite;
  for_each_term(
      slab, [&](int64_t id) { return slab.sum(id).exponent(); },
      [&](int64_t id, Real term, uint32_t exponent) {
        if (exponent == Sum::kNotFinite) {
          slab.sum(id).note_atomically(term);
        } else {
          favourite.offer(id, Sum::of(term, exponent, slab.headroom), merge, send);
        }
      });
  favourite.flush(send);
}

// Leaves the sums clear for the next slab.
template <typename Real>
__global__ void __launch_bounds__(kThreads) write_all(const Slab<Real> slab) {
  const int64_t num_rows = slab.job.out.num_rows, step = slab.row_step();
  admit_next_kernel();
  await_previous_kernel();
  if (slab.column() >= slab.job.out.width) return;
  for (int64_t first = slab.first_row(); first < num_rows; first += kInFlight * step) {
    FixedSum<Real> sums[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; i++) {
      if (first + i * step < num_rows) sums[i] = slab.sum(first + i * step);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; i++) {
      if (first + i * step >= num_rows) break;
      slab.write(first + i * step, sums[i]);
      if (!slab.is_last && !sums[i].is_clear()) slab.sum(first + i * step) = {};
    }
  }
}

template <typename Real>
__global__ void __launch_bounds__(kThreads) clear_named(const Slab<Real> slab) {
  for_each_term(slab, [](int64_t) { return 0; }, [&](int64_t id, Real, int) { slab.sum(id) = {}; });
}

// Terms of one sum all write the same bits.
template <typename Real>
__global__ void __launch_bounds__(kThreads) write_named(const Slab<Real> slab) {
  for_each_term(
      slab, [&](int64_t id) { return slab.sum(id); },
      [&](int64_t id, Real, const FixedSum<Real> &sum) { slab.write(id, sum); });
}

template <typename Real>
hk_status launch_over(hk_context *context, int64_t num_rows, void (*kernel)(Slab<Real>),
                      const Slab<Real> &slab) {
  const int most = hk_cuda_device_traits(context).num_multiprocessors * kBlocksPerMultiprocessor;
  const int64_t wanted = hk_ceil_div(num_rows << slab.log2_pitch, kThreads * kInFlight);
  Grid grid = {dim3(hk_clamp(wanted, 1, most)), kThreads};
  grid.overlaps_previous = true;
  return launch(context, grid, kernel, slab);
}

template <typename Real>
hk_status run(hk_context *context, const hk_scatter_job &job) {
  const int64_t num_terms = job.grad.num_rows, num_sums = job.out.num_rows, width = job.out.width;
  const bool sparse = num_sums > kSparseRatio * num_terms;
  Slab<Real> slab = {job, context->faults};
  while (int64_t{1} << slab.headroom < num_terms) slab.headroom++;
  const int64_t column_bytes = num_sums * sizeof(FixedSum<Real>);
  const int64_t fitting = hk_cuda_device_traits(context).l2_bytes / 2 / hk_max(column_bytes, 1);
  const int64_t most_columns =
      hk_min(hk_clamp(fitting, sparse ? kMinSparseSlab : kMinSlab, kMaxSlab), 2 * width - 1);
  while (2 << slab.log2_pitch <= most_columns) slab.log2_pitch++;
  slab.num_columns = hk_min(1 << slab.log2_pitch, width);
  char *scratch = nullptr;
  HK_TRY(hk_scratch(context, column_bytes * slab.num_columns, &scratch));
  slab.sums = reinterpret_cast<FixedSum<Real> *>(scratch);
  if (sparse) {
    HK_TRY(hk_clear_cuda(context, &job.out));
  } else if (scratch) {
    HK_TRY(hk_cuda_fill(context, scratch, 0, column_bytes * slab.num_columns));
  }
  for (; slab.first_column < width; slab.first_column += slab.num_columns) {
    slab.is_last = slab.first_column + slab.num_columns >= width;
    if (sparse) HK_TRY(launch_over(context, num_terms, clear_named<Real>, slab));
    HK_TRY(launch_over(context, num_terms, find_exponents<Real>, slab));
    HK_TRY(launch_over(context, num_terms, add_terms<Real>, slab));
    HK_TRY(sparse ? launch_over(context, num_terms, write_named<Real>, slab)
                  : launch_over(context, num_sums, write_all<Real>, slab));
  }
  return HK_OK;
}

}  // namespace
}  // namespace hk::scatter

hk_status hk_scatter_cuda(hk_context *context, const void *data) {
  const auto &job = *static_cast<const hk_scatter_job *>(data);
  if (job.out.width == 0) return HK_OK;
  return job.out.type == HK_F64 ? hk::scatter::run<double>(context, job)
                                : hk::scatter::run<float>(context, job);
}
