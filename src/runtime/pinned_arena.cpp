#include "runtime/pinned_arena.h"

#include <algorithm>

#include "base/aligned.h"

namespace trivet::runtime {

PinnedArena::PinnedArena(Device& device, size_t bytes) {
  if (bytes == 0) return;
  memory_ = device.allocate(bytes, MemoryKind::PinnedHost);
  free_.emplace(memory_.get(), bytes);
}

Memory PinnedArena::borrow(size_t bytes) {
  bytes = align_up(std::max<size_t>(bytes, 1));
  if (std::byte* const piece = take(bytes)) return {piece, [this, bytes](std::byte* own) { give_back(own, bytes); }};
  return {new std::byte[bytes], std::default_delete<std::byte[]>()};
}

// The first piece that fits, which keeps the memory in use small enough for the caches.
std::byte* PinnedArena::take(size_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto piece = std::ranges::find_if(free_, [&](const auto& each) { return each.second >= bytes; });
  if (piece == free_.end()) return nullptr;
  std::byte* const start = piece->first + (piece->second -= bytes);
  if (piece->second == 0) free_.erase(piece);
  return start;
}

void PinnedArena::give_back(std::byte* start, size_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto piece = free_.emplace(start, bytes).first;
  const auto absorb_next = [&](auto first) {
    const auto next = std::next(first);
    if (next == free_.end() || first->first + first->second != next->first) return;
    first->second += next->second;
    free_.erase(next);
  };
  absorb_next(piece);
  if (piece != free_.begin()) absorb_next(std::prev(piece));
}

}  // namespace trivet::runtime
