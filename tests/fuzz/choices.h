// A fuzzer's input, read as a sequence of decisions. Once it is used up every decision is 0, which
// always stands for the plainest case.
#ifndef HOPKIT_TESTS_FUZZ_CHOICES_H
#define HOPKIT_TESTS_FUZZ_CHOICES_H

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <string_view>

namespace hktest {

class Choices {
 public:
  explicit Choices(std::string_view input) : rest_(input) {}

  uint64_t Bytes(int count) {
    uint64_t bits = 0;
    for (int i = 0; i < count && !rest_.empty(); i++) {
      bits |= uint64_t{static_cast<uint8_t>(rest_.front())} << 8 * i;
      rest_.remove_prefix(1);
    }
    return bits;
  }

  // `bound` is at most 2^32. A bound of 0 gives 0.
  int64_t Below(uint64_t bound) {
    return bound <= 1 ? 0 : Bytes(bound <= 1 << 8 ? 1 : bound <= 1 << 16 ? 2 : 4) % bound;
  }

  bool OneIn(int count) { return Below(count) == count - 1; }

  template <typename List>
  const auto &Among(const List &list) {
    return *std::next(std::begin(list), Below(std::size(list)));
  }

  template <typename T>
  T Among(std::initializer_list<T> list) {
    return list.begin()[Below(list.size())];
  }

 private:
  std::string_view rest_;
};

}  // namespace hktest

#endif  // HOPKIT_TESTS_FUZZ_CHOICES_H
