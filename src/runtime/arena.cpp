#include "runtime/arena.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/aligned.h"
#include "base/error.h"
#include "cpu/runtime/product_call.h"
#include "plan/check.h"

namespace trivet::runtime {
namespace {

struct Extent {
  size_t begin = 0, end = 0;
};

// A buffer that meets more than this many larger ones goes at the end of the arena, which keeps the time near-linear.
constexpr size_t kMostNeighbours = 1024;

// The buffers placed so far. One meets a lifetime if it is alive at its first step, or is born later within it.
class Placed {
 public:
  explicit Placed(size_t steps) : steps_(steps), alive_(2 * steps) {}

  void add(const Lifetime& lifetime, Extent extent) {
    born_.emplace(lifetime.first_step, extent);
    size_t left = steps_ + lifetime.first_step;
    size_t right = steps_ + lifetime.last_step + 1;
    for (; left < right; left /= 2, right /= 2) {
      if (left % 2 == 1) alive_[left++].push_back(extent);
      if (right % 2 == 1) alive_[--right].push_back(extent);
    }
  }

  // False if there are too many.
  bool find_neighbours(const Lifetime& lifetime, std::vector<Extent>& neighbours) const {
    neighbours.clear();
    for (size_t node = steps_ + lifetime.first_step; node > 0; node /= 2) {
      if (neighbours.size() + alive_[node].size() > kMostNeighbours) return false;
      neighbours.insert(neighbours.end(), alive_[node].begin(), alive_[node].end());
    }
    const auto end = born_.upper_bound(lifetime.last_step);
    for (auto later = born_.upper_bound(lifetime.first_step); later != end; ++later) {
      if (neighbours.size() == kMostNeighbours) return false;
      neighbours.push_back(later->second);
    }
    return true;
  }

 private:
  size_t steps_;
  std::vector<std::vector<Extent>> alive_;  // A segment tree over the steps, with its leaves from `steps_` on
  std::multimap<size_t, Extent> born_;
};

size_t first_gap(std::vector<Extent>& taken, size_t bytes) {
  std::ranges::sort(taken, {}, &Extent::begin);
  size_t offset = 0;
  for (const Extent& extent : taken) {
    if (extent.begin >= offset + bytes) break;
    offset = std::max(offset, extent.end);
  }
  return offset;
}

std::optional<plan::InPlace> pair_to_share(const plan::Plan& plan, const plan::Action& action,
                                           std::span<const int64_t> symbols) {
  if (const auto* call = std::get_if<plan::CpuCall>(&action)) {
    return cpu::in_place_pair(*call, plan.buffers, symbols);
  }
  const auto* call = std::get_if<plan::CudaCall>(&action);
  return call != nullptr && !call->in_place.empty() ? std::optional(call->in_place.front()) : std::nullopt;
}

// Writing over an operand that nothing else needs halves what the step keeps in the cache.
void reuse_in_place(std::vector<Lifetime>& lifetimes, size_t from, size_t to, size_t step) {
  const Lifetime& operand = lifetimes[from];
  Lifetime& result = lifetimes[to];
  const size_t owner = operand.heir_of.value_or(from);
  const bool hands_over = operand.first_step < step && operand.last_step == step && result.first_step == step;
  if (!hands_over || result.bytes == 0 || result.bytes != lifetimes[owner].bytes) return;
  lifetimes[owner].last_step = result.last_step;
  result.bytes = 0;
  result.heir_of = owner;
}

}  // namespace

size_t bytes_at(const plan::Buffer& buffer, std::span<const int64_t> symbols) {
  const Dims shape = evaluate(buffer.shape, symbols);
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    fail("the inputs are too small for the model: they give a tensor the shape {}", to_string(shape));
  }
  if (std::ranges::count(shape, 0) > 0) return 0;
  int64_t bytes = size_of(buffer.type);
  for (const int64_t size : shape) {
    if (size > plan::kMostBufferBytes / bytes)
      fail("a tensor of shape {} is too large for any memory", to_string(shape));
    bytes *= size;
  }
  return bytes;
}

std::vector<Lifetime> lifetimes_of(const plan::Plan& plan, std::span<const plan::Action* const> actions,
                                   std::span<const plan::BufferId> buffers, std::span<const int64_t> symbols) {
  const auto position_of = [&](plan::BufferId id) {
    const auto found = std::ranges::lower_bound(buffers, id);
    return found != buffers.end() && *found == id ? std::optional<size_t>(found - buffers.begin()) : std::nullopt;
  };
  std::vector<Lifetime> lifetimes(buffers.size());
  const auto runs_with_neighbours = [&](size_t step) {
    const auto* call = step < actions.size() ? std::get_if<plan::CpuCall>(actions[step]) : nullptr;
    return call != nullptr && cpu::may_run_with_neighbours(*call);
  };
  for (size_t step = 0; step < actions.size(); ++step) {
    const size_t beside = runs_with_neighbours(step + 1) ? 2 : (runs_with_neighbours(step) ? 1 : 0);
    const size_t last = std::min(step + beside, actions.size() - 1);
    for (const plan::BufferId id : plan::buffers_of(*actions[step])) {
      const std::optional<size_t> position = position_of(id);
      if (!position) continue;
      Lifetime& lifetime = lifetimes[*position];
      if (lifetime.bytes == 0) lifetime = {.bytes = bytes_at(plan.buffers[id], symbols), .first_step = step};
      lifetime.last_step = std::max(lifetime.last_step, last);
    }
  }
  for (size_t step = 0; step < actions.size(); ++step) {
    const std::optional<plan::InPlace> pair = pair_to_share(plan, *actions[step], symbols);
    if (!pair) continue;
    const std::optional<size_t> from = position_of(pair->operand), to = position_of(pair->result);
    if (from && to) reuse_in_place(lifetimes, *from, *to, step);
  }
  return lifetimes;
}

ArenaLayout lay_out_arena(std::span<const Lifetime> lifetimes) {
  std::vector<size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return lifetimes[i].bytes; });

  size_t steps = 0;
  for (const Lifetime& lifetime : lifetimes) steps = std::max(steps, lifetime.last_step + 1);
  Placed placed(steps);

  ArenaLayout layout{.offsets = std::vector<size_t>(lifetimes.size())};
  std::vector<Extent> neighbours;
  for (const size_t i : order) {
    const size_t bytes = align_up(lifetimes[i].bytes);
    if (bytes == 0) break;
    const size_t offset =
        placed.find_neighbours(lifetimes[i], neighbours) ? first_gap(neighbours, bytes) : layout.bytes;
    placed.add(lifetimes[i], {offset, offset + bytes});
    layout.offsets[i] = offset;
    layout.bytes = std::max(layout.bytes, offset + bytes);
  }
  for (size_t i = 0; i < lifetimes.size(); ++i) layout.offsets[i] = layout.offsets[lifetimes[i].heir_of.value_or(i)];
  return layout;
}

}  // namespace trivet::runtime
