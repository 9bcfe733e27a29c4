// What the mutators share. Most changes of a byte only break a format's framing, so they change its fields.
#pragma once

#include <algorithm>
#include <cstdint>
#include <random>
#include <span>
#include <vector>

// libFuzzer's own mutator
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most_bytes);

namespace trivet::fuzz {

class Dice {
 public:
  explicit Dice(unsigned seed) : random_(seed) {}

  size_t below(size_t count) { return random_() % count; }
  bool one_in(size_t count) { return below(count) == 0; }

  // Near the old number, small, or at an edge of some type.
  int64_t another(int64_t number) {
    constexpr int kEdges[] = {4, 5, 6, 7, 8, 16, 20, 31, 32, 40, 62, 63};
    const uint64_t nudge = below(3) - 1;
    switch (below(8)) {
      case 0: return static_cast<int64_t>(static_cast<uint64_t>(number) + (one_in(2) ? 1 : -1));
      case 1: return static_cast<int64_t>(static_cast<uint64_t>(number) * (one_in(2) ? 2 : -1));
      case 2: return static_cast<int64_t>(below(28));
      case 3:
      case 4: return static_cast<int64_t>(below(8)) - 2;
      case 5: return 0;
      default:
        return static_cast<int64_t>((uint64_t{1} << kEdges[below(std::size(kEdges))]) * (one_in(4) ? -1 : 1) + nudge);
    }
  }

  // Drops, repeats or swaps items. There must be one.
  template <class T>
  void rearrange(std::vector<T>& items) {
    const size_t one = below(items.size()), other = below(items.size());
    const T item = items[one];
    switch (below(3)) {
      case 0: items.erase(items.begin() + one); break;
      case 1: items.insert(items.begin() + other, item); break;
      default: std::swap(items[one], items[other]);
    }
  }

 private:
  std::mt19937 random_;
};

// With libFuzzer's changes, which may add up to `spare` bytes.
inline std::vector<std::byte> mutated(std::span<const std::byte> bytes, size_t spare) {
  std::vector<std::byte> result(bytes.begin(), bytes.end());
  result.resize(bytes.size() + spare);
  if (!result.empty())
    result.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(result.data()), bytes.size(), result.size()));
  return result;
}

// The size of the input after `bytes` has replaced it; or after a plain mutation, if that is empty or too long.
inline size_t replace_input(std::span<const std::byte> bytes, uint8_t* data, size_t size, size_t most_bytes) {
  if (bytes.empty() || bytes.size() > most_bytes) return LLVMFuzzerMutate(data, size, most_bytes);
  std::ranges::copy(bytes, reinterpret_cast<std::byte*>(data));
  return bytes.size();
}

}  // namespace trivet::fuzz
