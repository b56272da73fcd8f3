// Philox4x32-10, written apart from the kernels' so as to pin it.
#ifndef HOPKIT_TESTS_REFERENCE_PHILOX_H
#define HOPKIT_TESTS_REFERENCE_PHILOX_H

#include <array>
#include <cstring>

#include "tests/support/args.h"

namespace hktest::reference {

// 128 bits, the low half first.
using Bits = std::array<uint64_t, 2>;

inline uint32_t Low(uint64_t bits) { return static_cast<uint32_t>(bits); }
inline uint32_t High(uint64_t bits) { return static_cast<uint32_t>(bits >> 32); }

inline Bits Philox(uint64_t key, Bits counter) {
  for (uint32_t round = 0; round < 10; round++) {
    const uint32_t keys[] = {Low(key) + round * 0x9e3779b9, High(key) + round * 0xbb67ae85};
    const uint64_t products[] = {uint64_t{0xcd9e8d57} * Low(counter[1]),
                                 uint64_t{0xd2511f53} * Low(counter[0])};
    for (int i : {0, 1}) {
      counter[i] = products[i] << 32 | (High(products[i]) ^ High(counter[i]) ^ keys[i]);
    }
  }
  return counter;
}

inline uint64_t KeyOf(const Value &value) {
  uint64_t key = value.integer;
  if (value.kind == HK_TENSOR) std::memcpy(&key, value.array.bytes.data(), sizeof key);
  return key;
}

}  // namespace hktest::reference

#endif  // HOPKIT_TESTS_REFERENCE_PHILOX_H
