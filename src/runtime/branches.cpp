#include "runtime/branches.h"

#include <algorithm>
#include <bitset>
#include <map>

namespace trivet::runtime {
namespace {

using plan::BufferId;

// Of activations. With more, each kernel fills the GPU by itself, and the memory is better saved.
constexpr size_t kMostBytes = size_t{48} << 20;
// The work below grows with its square.
constexpr size_t kMostKernels = 1024;
using KernelSet = std::bitset<kMostKernels>;

// Of some bytes of each row. Buffers that take over one another's memory have one `memory`.
struct Access {
  BufferId buffer = 0, memory = 0;
  bool writes = true;
  int64_t first = 0, end = INT64_MAX;
};

bool conflict(const Access& a, const Access& b) {
  return (a.writes || b.writes) && (a.buffer != b.buffer || (a.first < b.end && b.first < a.end));
}

struct Kernel {
  size_t action = 0;
  std::vector<Access> accesses;
  KernelSet ancestors;  // Those that end before it
};

class Scheduler {
 public:
  Scheduler(const plan::Plan& plan, const Segment& segment, std::vector<Lifetime> lifetimes)
      : plan_(plan), segment_(segment), lifetimes_(std::move(lifetimes)) {}

  // False unless they are all Trivet's own kernels, and not too many.
  bool list_kernels(const plan::WriteLimits& limits, std::span<const plan::Action* const> actions,
                    std::span<const int64_t> symbols) {
    for (size_t i = 0; i < actions.size(); ++i) {
      const auto* call = std::get_if<plan::CudaCall>(actions[i]);
      if (call == nullptr) return false;
      if (call->blocks.evaluate(symbols) > 0) kernels_.push_back({.action = i});
      // The work of a step with no blocks may be done by the kernel before it.
      if (!kernels_.empty()) add_accesses(kernels_.back(), *actions[i], limits[segment_.steps.first + i]);
      if (kernels_.size() > kMostKernels) return false;
    }
    return true;
  }

  Parents find_parents() {
    Parents parents(kernels_.size());
    for (size_t i = 0; i < kernels_.size(); ++i) {
      const KernelSet needs = note_accesses(i);
      KernelSet& ancestors = kernels_[i].ancestors;
      for (size_t other = i; other-- > 0;) {
        if (ancestors[other] || (other > 0 && !needs[other])) continue;
        parents[i].push_back(other);
        ancestors |= kernels_[other].ancestors;
        ancestors.set(other);
      }
    }
    return parents;
  }

  // Each buffer lives on until every later kernel descends from all its users.
  ArenaLayout keep_apart() {
    for (size_t i = 0; i < kernels_.size(); ++i) {
      size_t beside = kernels_.size() - 1;
      while (kernels_[beside].ancestors[i]) --beside;
      const size_t last_step = (beside + 1 < kernels_.size() ? kernels_[beside + 1].action : steps()) - 1;
      for (const Access& access : kernels_[i].accesses) {
        const std::optional<size_t> local = position_of(access.memory);
        if (!local) continue;
        Lifetime& lifetime = lifetimes_[*local];
        lifetime.first_step = std::min(lifetime.first_step, kernels_[i].action);
        lifetime.last_step = std::max(lifetime.last_step, last_step);
      }
    }
    return lay_out_arena(lifetimes_);
  }

 private:
  size_t steps() const { return segment_.steps.end - segment_.steps.first; }

  std::optional<size_t> position_of(BufferId id) const {
    const auto found = std::ranges::lower_bound(segment_.local, id);
    if (found == segment_.local.end() || *found != id) return std::nullopt;
    return found - segment_.local.begin();
  }

  // Gives the kernels so far whose accesses conflict with this one's.
  KernelSet note_accesses(size_t kernel) {
    KernelSet needs;
    for (const Access& access : kernels_[kernel].accesses) {
      auto& users = users_[access.memory];
      for (const auto& [user, theirs] : users) needs[user] = needs[user] || conflict(access, theirs);
      users.emplace_back(kernel, access);
      // Whatever its limits say, the first must have made it.
      users.front().second.writes = true;
    }
    return needs;
  }

  // The limits may have buffers that the action lacks: those that the kernel before it reads on its behalf.
  void add_accesses(Kernel& kernel, const plan::Action& action, std::span<const plan::WriteLimit> limits) const {
    const auto add = [&](Access access) {
      const std::optional<size_t> local = position_of(access.buffer);
      access.memory = local ? segment_.local[lifetimes_[*local].heir_of.value_or(*local)] : access.buffer;
      kernel.accesses.push_back(access);
    };
    for (const auto& [buffer, first, end] : limits) {
      add(first < end ? Access{.buffer = buffer, .first = first, .end = end}
                      : Access{.buffer = buffer, .writes = false});
    }
    for (const BufferId id : plan::buffers_of(action)) {
      const plan::BufferKind kind = plan_.buffers[id].kind;
      const bool is_constant = kind == plan::BufferKind::Packed || kind == plan::BufferKind::Input;
      if (!is_constant && std::ranges::count(limits, id, &plan::WriteLimit::buffer) == 0) add({.buffer = id});
    }
  }

  const plan::Plan& plan_;
  const Segment& segment_;
  std::vector<Lifetime> lifetimes_;
  std::vector<Kernel> kernels_;
  std::map<BufferId, std::vector<std::pair<size_t, Access>>> users_;  // By memory: kernels, and their accesses
};

// A fork must shorten the longest chain by a tenth. A kernel with several parents counts twice: it cannot start early.
bool is_worth_forking(const Parents& parents) {
  std::vector<size_t> depths(parents.size());
  for (size_t i = 0; i < parents.size(); ++i) {
    for (const size_t parent : parents[i]) depths[i] = std::max(depths[i], depths[parent]);
    depths[i] += parents[i].size() > 1 ? 2 : 1;
  }
  return !depths.empty() && 10 * std::ranges::max(depths) <= 9 * parents.size();
}

}  // namespace

std::vector<const plan::Action*> actions_of(const plan::Plan& plan, const Segment& segment,
                                            std::span<const int64_t> symbols) {
  std::vector<const plan::Action*> actions;
  for (int step = segment.steps.first; step < segment.steps.end; ++step) {
    actions.push_back(&plan::select_variant(plan.steps[step], symbols).action);
  }
  return actions;
}

Schedule schedule_of(const plan::Plan& plan, const plan::WriteLimits& limits, const Segment& segment,
                     std::span<const plan::Action* const> actions, std::span<const int64_t> symbols, size_t room) {
  std::vector<Lifetime> lifetimes = lifetimes_of(plan, actions, segment.local, symbols);
  Schedule in_turn{lay_out_arena(lifetimes)};
  if (limits.empty() || in_turn.arena.bytes > kMostBytes) return in_turn;
  Scheduler scheduler(plan, segment, std::move(lifetimes));
  if (!scheduler.list_kernels(limits, actions, symbols)) return in_turn;
  Parents parents = scheduler.find_parents();
  if (!is_worth_forking(parents)) return in_turn;
  ArenaLayout apart = scheduler.keep_apart();
  if (apart.bytes > kMostBytes || (in_turn.arena.bytes <= room && room < apart.bytes)) return in_turn;
  return {std::move(apart), std::move(parents)};
}

}  // namespace trivet::runtime
