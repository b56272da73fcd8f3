#include "tests/fuzz/contents.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace hktest {

bool AreOffsets(const IdList &ids) {
  return !ids.empty() && ids[0] == 0 && std::is_sorted(ids.begin(), ids.end());
}

bool IsPermutation(const IdList &ids) {
  std::vector<bool> seen(ids.size());
  for (const uint64_t id : ids) {
    if (id >= seen.size() || seen[id]) return false;
    seen[id] = true;
  }
  return true;
}

int64_t Bound(const IdList &ids) {
  int64_t largest = -1;
  for (const int64_t id : ids) largest = std::max(largest, id);
  return std::min(largest, INT64_MAX - 1) + 1;
}

Array IdsIn(const Shape &shape, const IdList &ids, DLDataType dtype) {
  Array array = Ids(ids, dtype);
  array.shape = shape;
  return array;
}

Array Tiled(const Array &array, const Shape &shape) {
  Array tiled(array.dtype, shape);
  const size_t period = array.bytes.size(), size = tiled.bytes.size();
  for (size_t at = 0; period > 0 && at < size; at += period) {
    std::memcpy(&tiled.bytes[at], array.bytes.data(), std::min(period, size - at));
  }
  return tiled;
}

// Each row ends at a random slot. Few places to end make hubs, and long runs of empty rows.
IdList NewOffsets(int64_t num_rows, int64_t num_slots, Choices &choose) {
  Random random(choose.Bytes(1));
  const int64_t num_places = choose.Among<int64_t>({num_slots + 1, num_rows + 1, 1, 2, 5, 30});
  const double skew = choose.Among({1.0, 1.0, 6.0});
  const int64_t grain = choose.Among({1, 1, 1, 32, 128, 1024});
  IdList places(num_places), offsets(num_rows + 1);
  for (int64_t &place : places) {
    place = static_cast<int64_t>(std::pow(random.Uniform(), skew) * (num_slots + 1));
    place -= place % grain;
  }
  for (int64_t &offset : offsets) offset = places[random.Below(num_places)];
  std::sort(offsets.begin(), offsets.end());
  offsets.back() = num_slots;
  offsets.front() = 0;
  return offsets;
}

IdList NewIds(int64_t count, int64_t bound, Choices &choose) {
  enum { kAnywhere, kFew, kNearby, kInTurn, kNumKinds };
  Random random(choose.Bytes(1));
  const int kind = choose.Below(kNumKinds);
  const int64_t spread = 1 + choose.Below(16);
  IdList ids(count);
  for (int64_t i = 0; i < count && bound > 0; i++) {
    const int64_t near = kind == kNearby ? i * std::min(bound, count) / count : 0;
    const int64_t id = kind == kAnywhere ? random.Below(bound)
                       : kind == kInTurn ? i / spread
                                         : near + random.Below(spread);
    ids[i] = bound - 1 - id % bound;
  }
  return ids;
}

double ExtremeFloat(Choices &choose) {
  return choose.Among<double>({0, -0.0, 1, -1, INFINITY, -INFINITY, NAN, 65504, 6e-8, 3.4e38,
                               -3.4e38, 1e-45, 1.7e308, 5e-324, 1 - 0x1p-53, 0x1p63});
}

FloatList NewFloats(int64_t count, Choices &choose) {
  Random random(choose.Bytes(1));
  const int64_t num_binades = choose.Among({1, 1, 20, 250, 2040});
  const double lowest = choose.Among({0.0, 0.0, -0.5}), extreme = ExtremeFloat(choose);
  const double share_of_extremes = choose.Among({0.0, 0.0, 0.01, 0.5, 0.99, 1.0});
  FloatList values(count);
  for (double &value : values) {
    value = std::ldexp(lowest + random.Uniform(), random.Below(num_binades) - num_binades / 2);
    if (random.Uniform() < share_of_extremes) value = extreme;
  }
  return values;
}

}  // namespace hktest
