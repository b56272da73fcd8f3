// One block's share of the counting sort. It ranks a tile's ids within their parts, groups their
// positions by part in shared memory, and writes each part's run to its place in the permutation.
#ifndef HOPKIT_KERNELS_PARTITION_TILE_CUH
#define HOPKIT_KERNELS_PARTITION_TILE_CUH

#include "kernels/partition/locate.cuh"

namespace hk::partition {

// A tile whose parts have `kPartBits` bits. Places in it, and counts of its ids, have 16.
template <int kPartBits, int kTileRows>
struct Shape {
  static constexpr int kBits = kPartBits, kParts = 1 << kBits;
  static constexpr int kRows = kTileRows, kIds = kRows * kBlockThreads;
  // A thread sees to this many adjacent parts: pairs, whose counts share a word.
  static constexpr int kOwnParts = kParts > 2 * kBlockThreads ? kParts / kBlockThreads : 2;
  // The last lets a list of two or more tiles lend its `perm` for a count of each part in each
  // tile.
  static_assert(kIds < 1 << 16 && (kIds & (kIds - 1)) == 0 && kParts <= kIds / 2);
};

// How many of a part's ids there are in this tile, in those before it, and in all.
struct Standing {
  int here;
  int64_t before, total;
};

// The lanes whose part is this lane's. For each digit of five bits, lane d works out from ballots
// which lanes have the digit d, and each lane then asks for its own.
template <int kBits>
__device__ unsigned lanes_alike(uint32_t part) {
  // It is 1. The compiler tests a bit in three instructions if it knows the mask, and else in one.
  const uint32_t one = gridDim.y;
  unsigned alike = kWholeWarp;
#pragma unroll
  for (int low = 0; low < kBits; low += 5) {
    unsigned differing = 0;
#pragma unroll
    for (int bit = low; bit < low + 5 && bit < kBits; bit++) {
      differing |= __ballot_sync(kWholeWarp, part & one << bit) ^ -(lane() >> (bit - low) & 1);
    }
    alike &= ~__shfl_sync(kWholeWarp, differing, part >> low);
  }
  return alike;
}

__device__ inline uint32_t with_high_half(uint32_t word, uint32_t high) {
  return __byte_perm(word, high, 0x5410);
}

// The whole block calls each step, in order. A short tile is padded with the last part, so that its
// padding sorts after all its ids.
template <typename S>
class TileSort {
  using Scan = cub::BlockScan<int64_t, kBlockThreads, cub::BLOCK_SCAN_WARP_SCANS>;

 public:
  struct Storage {
    union {
      uint16_t counts[kBlockWarps][S::kParts];  // of each warp's ids; later, their first slots
      uint32_t count_pairs[kBlockWarps][S::kParts / 2];
      uint32_t slots[S::kIds];  // an id's place in the tile, above its part
    };
    void *origins[S::kParts];  // slot s, if it is the part's, goes to entry s from here
    typename Scan::TempStorage scan;
  };

  __device__ explicit TileSort(Storage &storage) : storage_(storage) {}

  // Calls visit(part, its Standing) for each of the thread's own parts.
  template <typename Visit>
  __device__ void for_own_parts(uint32_t num_parts, Visit visit) {
#pragma unroll
    for (int i = 0; i < S::kOwnParts; i++) {
      if (first_own_part() + i < num_parts) visit(first_own_part() + i, standings_[i]);
    }
  }

  // Fills in each Standing's `here`. The caller fills in the rest before group().
  __device__ void rank(const uint32_t (&parts)[S::kRows]) {
    for (int i = lane(); i < S::kParts / 2; i += 32) storage_.count_pairs[warp()][i] = 0;
    __syncwarp();
    const unsigned lower_lanes = (1u << lane()) - 1, higher_lanes = ~1u << lane();
#pragma unroll
    for (int row = 0; row < S::kRows; row++) {
      const unsigned alike = lanes_alike<S::kBits>(parts[row]);
      uint16_t &count = storage_.counts[warp()][parts[row]];
      const uint32_t rank = count + __popc(alike & lower_lanes);
      __syncwarp();
      if ((alike & higher_lanes) == 0) count = rank + 1;
      __syncwarp();
      items_[row] = with_high_half(parts[row], rank);
    }
    __syncthreads();
    if (first_own_part() >= S::kParts) return;
#pragma unroll
    for (int i = 0; i < S::kOwnParts; i += 2) {
      uint32_t sums = 0;
      for (auto &pairs : storage_.count_pairs) sums += pairs[(first_own_part() + i) / 2];
      standings_[i].here = sums & 0xffff;
      standings_[i + 1].here = sums >> 16;
    }
  }

  // A barrier must follow.
  __device__ void group(const hk_ids &perm) {
    lay_out_parts(perm);
    __syncthreads();
#pragma unroll
    for (uint32_t &item : items_) item += storage_.counts[warp()][item & 0xffff] << 16;
    __syncthreads();
    const int place = place_in_tile<S::kRows>();
#pragma unroll
    for (int row = 0; row < S::kRows; row++) {
      storage_.slots[items_[row] >> 16] = with_high_half(items_[row], place + 32 * row);
    }
  }

  __device__ void write(const hk_ids &perm, int64_t tile) const {
    const int64_t first = tile * S::kIds;
    const int count = hk_clamp(perm.count - first, 0, S::kIds);
    perm.wide ? write_as<int64_t>(first, count) : write_as<int32_t>(first, count);
  }

 private:
  static __device__ int warp() { return threadIdx.x / 32; }
  static __device__ uint32_t first_own_part() { return threadIdx.x * S::kOwnParts; }

  // One scan finds where the parts start, both in the permutation and, in 16 low bits, in the tile.
  __device__ void lay_out_parts(const hk_ids &perm) {
    int64_t starts[S::kOwnParts];
#pragma unroll
    for (int i = 0; i < S::kOwnParts; i++) {
      starts[i] = standings_[i].total << 16 | standings_[i].here;
    }
    Scan(storage_.scan).ExclusiveSum(starts, starts);
    if (first_own_part() >= S::kParts) return;
#pragma unroll
    for (int i = 0; i < S::kOwnParts; i++) {
      const int64_t origin = (starts[i] >> 16) + standings_[i].before - (starts[i] & 0xffff);
      storage_.origins[first_own_part() + i] =
          static_cast<char *>(perm.data) + origin * hk_id_bytes(perm.wide);
    }
#pragma unroll
    for (int i = 0; i < S::kOwnParts; i += 2) {
      uint32_t slots = (starts[i] & 0xffff) | starts[i + 1] << 16;
      for (auto &pairs : storage_.count_pairs) {
        const uint32_t counts = pairs[(first_own_part() + i) / 2];
        pairs[(first_own_part() + i) / 2] = slots;
        slots += counts;
      }
    }
  }

  template <typename Id>
  __device__ void write_as(Id first, int count) const {
    const auto write_row = [&](int row) {
      const uint32_t item = storage_.slots[row * kBlockThreads + threadIdx.x];
      Id *target = static_cast<Id *>(storage_.origins[item & 0xffff]) + threadIdx.x;
      __builtin_assume(__isGlobal(target));
      target[row * kBlockThreads] = first | item >> 16;
    };
    if (count == S::kIds) {
#pragma unroll
      for (int row = 0; row < S::kRows; row++) write_row(row);
    } else {
#pragma unroll 1
      for (int row = 0; row * kBlockThreads + threadIdx.x < count; row++) write_row(row);
    }
  }

  Storage &storage_;
  uint32_t items_[S::kRows];  // an id's rank in its warp and later its slot, above its part
  Standing standings_[S::kOwnParts] = {};
};

}  // namespace hk::partition

#endif
