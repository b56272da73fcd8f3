#include <algorithm>
#include <map>

#include "tests/fuzz/arguments.h"
#include "tests/fuzz/contents.h"
#include "tests/support/graphs.h"

namespace hktest {
namespace {

constexpr int64_t kMaxElements = 1 << 18;
// A shorter first axis is taken to be fixed, as a key's is.
constexpr int64_t kLeastCount = 3;

// Decides each new size when the old one is first met.
class Sizes {
 public:
  explicit Sizes(Choices &choose) : choose_(choose) {}

  int64_t Count(int64_t old) {
    if (old < kLeastCount) return old;
    if (!counts_.count(old)) counts_[old] = NewCount(old);
    return counts_[old];
  }

  int64_t Width(int64_t old) {
    if (old == 1) return old;  // it may broadcast
    if (!widths_.count(old)) {
      widths_[old] = choose_.OneIn(2) ? choose_.Below(choose_.Among({10, 10, 40, 300})) : old;
    }
    return widths_[old];
  }

  bool IsCount(int64_t old) const { return counts_.count(old); }

 private:
  int64_t NewCount(int64_t old) {
    switch (choose_.Below(16)) {
      case 0: return old;
      case 1: return choose_.Below(3);
      case 2:
      case 3: return choose_.Among(kTileSizes) + choose_.Below(3) - 1;
      case 4: return choose_.Below(choose_.OneIn(8) ? 70000 : 5000);
      case 5:
      case 6:
      case 7: return old / 8;
      default: return 1 + choose_.Below(old / 32 + 8);
    }
  }

  Choices &choose_;
  std::map<int64_t, int64_t> counts_, widths_;
};

Array ResizedIds(const Array &array, const Shape &shape, Sizes &sizes, Choices &choose) {
  IdList ids = array.ids();
  const int64_t old_bound = Bound(ids), bound = sizes.Count(old_bound);
  if (shape == array.shape && bound == old_bound) return array;
  if (IsPermutation(ids) && Product(shape) == bound) {
    return IdsIn(shape, Random(choose.Bytes(1)).Permutation(bound), array.dtype);
  }
  // Distinct ids, such as a batch's targets, stay so where there is room.
  const bool are_distinct = std::set(ids.begin(), ids.end()).size() == ids.size();
  if (are_distinct && Product(shape) <= bound && bound <= kMaxElements) {
    ids = Random(choose.Bytes(1)).Permutation(bound);
    ids.resize(Product(shape));
    return IdsIn(shape, ids, array.dtype);
  }
  return IdsIn(shape, NewIds(Product(shape), bound, choose), array.dtype);
}

Array ResizedArray(const Array &array, Sizes &sizes, Choices &choose) {
  if (array.holds_ids() && AreOffsets(array.ids())) {
    const int64_t old_rows = array.size() - 1, old_slots = array.ids().back();
    const int64_t num_rows = sizes.Count(old_rows), num_slots = sizes.Count(old_slots);
    if (num_rows == old_rows && num_slots == old_slots) return array;
    return Ids(NewOffsets(num_rows, num_slots, choose), array.dtype);
  }
  Shape shape = array.shape;
  for (size_t axis = 0; axis < shape.size(); axis++) {
    shape[axis] = axis == 0 ? sizes.Count(shape[axis]) : sizes.Width(shape[axis]);
  }
  if (Product(shape) > kMaxElements) shape = array.shape;
  return array.holds_ids() ? ResizedIds(array, shape, sizes, choose) : Tiled(array, shape);
}

}  // namespace

Args Resized(const Sample &sample, Choices &choose) {
  Sizes sizes(choose);
  Args args = sample.args;
  const auto is_fixed = [&](const std::string &name) {
    return name == sample.derived || FindParam(sample.op(), name)->flags & HK_PARAM_BITS;
  };
  for (const auto &[name, value] : sample.args) {
    if (value.kind != HK_TENSOR || is_fixed(name)) continue;
    args.Set(name, ResizedArray(value.array, sizes, choose));
  }
  for (const auto &[name, value] : sample.args) {
    if (value.kind != HK_INT || is_fixed(name) || !sizes.IsCount(value.integer)) continue;
    args.Set(name, sizes.Count(value.integer));
  }
  return args;
}

}  // namespace hktest
