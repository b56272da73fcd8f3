// Arrays as plain values in the test's own memory, and seeded random numbers to fill them.
#ifndef HOPKIT_TESTS_SUPPORT_ARRAY_H
#define HOPKIT_TESTS_SUPPORT_ARRAY_H

#include <dlpack/dlpack.h>

#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

inline bool operator==(DLDataType a, DLDataType b) {
  return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

namespace hktest {

using Shape = std::vector<int64_t>;
using IdList = std::vector<int64_t>;
using FloatList = std::vector<double>;

constexpr DLDataType kInt16{kDLInt, 16, 1}, kInt32{kDLInt, 32, 1}, kInt64{kDLInt, 64, 1};
constexpr DLDataType kUint8{kDLUInt, 8, 1}, kUint32{kDLUInt, 32, 1}, kUint64{kDLUInt, 64, 1};
constexpr DLDataType kFloat16{kDLFloat, 16, 1}, kBfloat16{kDLBfloat, 16, 1};
constexpr DLDataType kFloat32{kDLFloat, 32, 1}, kFloat64{kDLFloat, 64, 1};
constexpr DLDataType kIdTypes[] = {kInt32, kInt64};
constexpr DLDataType kFloatTypes[] = {kFloat16, kBfloat16, kFloat32, kFloat64};

// Fills memory that must not be read or must be overwritten. Repeated, it is far too large for an
// id and, in every float type, large enough to spoil any sum or maximum.
constexpr uint8_t kPoison = 0x7b;

std::string Name(DLDataType dtype);  // as the schemas spell it
std::string Name(const Shape &shape);
int64_t Product(const Shape &shape);

// The nearest value of a float type, ties to even.
double RoundTo(DLDataType dtype, double value);

// A compact, row-major array.
struct Array {
  Array() = default;
  Array(DLDataType type, Shape extents, uint8_t fill = 0);

  int64_t size() const { return Product(shape); }
  int64_t item_bytes() const { return dtype.bits / 8; }
  Shape features() const { return {shape.begin() + 1, shape.end()}; }
  bool holds_ids() const { return dtype == kInt32 || dtype == kInt64; }
  bool holds_floats() const { return dtype.code == kDLFloat || dtype.code == kDLBfloat; }

  IdList ids() const;
  FloatList floats() const;
  // Copies with one element replaced.
  Array WithId(int64_t index, int64_t id) const;
  Array WithFloat(int64_t index, double value) const;

  DLDataType dtype = kUint8;
  Shape shape;
  std::vector<uint8_t> bytes;
};

Array Ids(const IdList &ids, DLDataType dtype = kInt32);
// Rounds each value to `dtype`. With no shape the array is 1-D.
Array Floats(const FloatList &values, DLDataType dtype = kFloat32, Shape shape = {});

// Empty if the arrays have the same type, shape and bits; otherwise the first difference.
std::string Difference(const Array &actual, const Array &expected);

// SplitMix64, so that a seed means the same case with every standard library.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}
  uint64_t Bits();
  int64_t Below(int64_t bound) { return static_cast<int64_t>(Bits() % bound); }
  double Uniform() { return static_cast<double>(Bits() >> 11) * 0x1p-53; }
  IdList Permutation(int64_t size);
  Array Garbage(DLDataType dtype, const Shape &shape);

 private:
  uint64_t state_;
};

IdList Join(std::initializer_list<IdList> parts);
// values[positions[0]], values[positions[1]], ...
IdList Take(const IdList &values, const IdList &positions);

}  // namespace hktest

#endif  // HOPKIT_TESTS_SUPPORT_ARRAY_H
