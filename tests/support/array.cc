#include "tests/support/array.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <sstream>
#include <stdexcept>

namespace hktest {
namespace {

template <typename T>
T Load(const Array &array, int64_t index) {
  T value;
  std::memcpy(&value, &array.bytes[index * sizeof value], sizeof value);
  return value;
}

template <typename T>
void Store(Array &array, int64_t index, T value) {
  std::memcpy(&array.bytes[index * sizeof value], &value, sizeof value);
}

// The two 16-bit float types differ only in how they divide their bits.
struct HalfFormat {
  explicit HalfFormat(DLDataType dtype)
      : fraction_bits(dtype == kFloat16 ? 10 : 7),
        min_exponent(dtype == kFloat16 ? -14 : -126),
        infinity(0x7fff >> fraction_bits << fraction_bits) {}

  double Decode(uint16_t bits) const {
    const int magnitude = bits & 0x7fff;
    const int binade = std::max((magnitude >> fraction_bits) - 1, 0);
    const int steps = magnitude - (binade << fraction_bits);
    double value = std::ldexp(steps, min_exponent + binade - fraction_bits);
    if (magnitude >= infinity) value = magnitude == infinity ? INFINITY : NAN;
    return bits & 0x8000 ? -value : value;
  }

  uint16_t Encode(double value) const {
    const int sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isnan(value)) return 0x7fff;
    if (std::isinf(value)) return sign | infinity;
    const int exponent = value == 0 ? min_exponent : std::max(std::ilogb(value), min_exponent);
    const double steps = std::nearbyint(std::ldexp(std::fabs(value), fraction_bits - exponent));
    const int magnitude = ((exponent - min_exponent) << fraction_bits) + static_cast<int>(steps);
    return sign | std::min(magnitude, infinity);
  }

  int fraction_bits, min_exponent, infinity;
};

int64_t LoadId(const Array &array, int64_t index) {
  return array.dtype == kInt32 ? Load<int32_t>(array, index) : Load<int64_t>(array, index);
}

void StoreId(Array &array, int64_t index, int64_t id) {
  if (array.dtype == kInt32) return Store(array, index, static_cast<int32_t>(id));
  Store(array, index, id);
}

double LoadFloat(const Array &array, int64_t index) {
  if (array.dtype == kFloat64) return Load<double>(array, index);
  if (array.dtype == kFloat32) return Load<float>(array, index);
  return HalfFormat(array.dtype).Decode(Load<uint16_t>(array, index));
}

void StoreFloat(Array &array, int64_t index, double value) {
  if (array.dtype == kFloat64) return Store(array, index, value);
  if (array.dtype == kFloat32) return Store(array, index, static_cast<float>(value));
  Store(array, index, HalfFormat(array.dtype).Encode(value));
}

std::string Element(const Array &array, int64_t index) {
  if (array.holds_ids()) return std::to_string(LoadId(array, index));
  if (!array.holds_floats()) return std::to_string(array.bytes[index * array.item_bytes()]);
  std::ostringstream text;
  text.precision(17);
  text << LoadFloat(array, index);
  return text.str();
}

}  // namespace

std::string Name(DLDataType dtype) {
  const char *const families[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  return families[dtype.code] + std::to_string(dtype.bits);
}

std::string Name(const Shape &shape) {
  std::string text;
  for (int64_t extent : shape) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return "[" + text + "]";
}

int64_t Product(const Shape &shape) {
  int64_t product = 1;
  for (int64_t extent : shape) product *= extent;
  return product;
}

double RoundTo(DLDataType dtype, double value) {
  if (dtype == kFloat64) return value;
  if (dtype == kFloat32) return static_cast<float>(value);
  const HalfFormat format(dtype);
  return format.Decode(format.Encode(value));
}

Array::Array(DLDataType type, Shape extents, uint8_t fill)
    : dtype(type), shape(std::move(extents)), bytes(size() * item_bytes(), fill) {}

IdList Array::ids() const {
  if (!holds_ids()) throw std::logic_error("expected ids, not " + Name(dtype));
  IdList list(size());
  for (size_t i = 0; i < list.size(); i++) list[i] = LoadId(*this, i);
  return list;
}

FloatList Array::floats() const {
  if (!holds_floats()) throw std::logic_error("expected floats, not " + Name(dtype));
  FloatList list(size());
  for (size_t i = 0; i < list.size(); i++) list[i] = LoadFloat(*this, i);
  return list;
}

Array Array::WithId(int64_t index, int64_t id) const {
  Array copy = *this;
  StoreId(copy, index, id);
  return copy;
}

Array Array::WithFloat(int64_t index, double value) const {
  Array copy = *this;
  StoreFloat(copy, index, value);
  return copy;
}

Array Ids(const IdList &ids, DLDataType dtype) {
  Array array(dtype, {static_cast<int64_t>(ids.size())});
  for (size_t i = 0; i < ids.size(); i++) StoreId(array, i, ids[i]);
  return array;
}

Array Floats(const FloatList &values, DLDataType dtype, Shape shape) {
  const auto size = static_cast<int64_t>(values.size());
  Array array(dtype, shape.empty() ? Shape{size} : std::move(shape));
  if (array.size() != size) throw std::logic_error("the values do not fill " + Name(array.shape));
  for (int64_t i = 0; i < size; i++) StoreFloat(array, i, values[i]);
  return array;
}

std::string Difference(const Array &actual, const Array &expected) {
  if (!(actual.dtype == expected.dtype) || actual.shape != expected.shape) {
    return "is " + Name(actual.dtype) + Name(actual.shape) + "; expected " + Name(expected.dtype) +
           Name(expected.shape);
  }
  if (actual.bytes == expected.bytes) return "";
  const auto first =
      std::mismatch(actual.bytes.begin(), actual.bytes.end(), expected.bytes.begin());
  const int64_t index = (first.first - actual.bytes.begin()) / actual.item_bytes();
  return "has " + Element(actual, index) + " at element " + std::to_string(index) + " of " +
         Name(actual.shape) + "; expected " + Element(expected, index);
}

uint64_t Random::Bits() {
  uint64_t z = state_ += 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
}

IdList Random::Permutation(int64_t size) {
  IdList order(size);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = size - 1; i > 0; i--) std::swap(order[i], order[Below(i + 1)]);
  return order;
}

Array Random::Garbage(DLDataType dtype, const Shape &shape) {
  Array array(dtype, shape);
  for (uint8_t &byte : array.bytes) byte = static_cast<uint8_t>(Bits());
  return array;
}

IdList Join(std::initializer_list<IdList> parts) {
  IdList joined;
  for (const IdList &part : parts) joined.insert(joined.end(), part.begin(), part.end());
  return joined;
}

IdList Take(const IdList &values, const IdList &positions) {
  IdList taken;
  taken.reserve(positions.size());
  for (int64_t position : positions) taken.push_back(values.at(position));
  return taken;
}

}  // namespace hktest
