// Runs tactics on random data, to time them and to check them.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "plan/plan.h"
#include "runtime/device.h"

namespace trivet::builder {

// How many outputs a check looks at.
inline constexpr int64_t kSampledOutputs = 8192;

// What a step's reference, or a recipe, stores to.
plan::BufferId result_of(const plan::LoopCall& call);

// Gives a plan of trials the buffer that its sampling loops store to.
plan::BufferId add_samples(plan::Plan& trials);

// Turns a step's reference into a loop that stores, for the first outputs, the last and some scattered ones, what
// they should be and then what they are: 2 * kSampledOutputs FP32 values in `samples`.
plan::LoopCall sampling_loop(const plan::LoopCall& reference, std::span<const int64_t> symbols, plan::BufferId samples);

// Every size, stride, type and epilogue of a step, for a timing cache's key.
std::string spell_out(const plan::LoopCall& reference, std::span<const int64_t> symbols);

// Tests set TRIVET_CHECK_TACTICS=all to have every candidate checked, and a wrong one fail the build.
bool checks_every_tactic();

// Runs in a row overlap as an engine's steps do, and outlast the clock's own noise.
int runs_in_a_row(double microseconds);

using Actions = std::vector<const plan::Action*>;

// A plan's code on the device, and random data to run it on.
class Trial {
 public:
  Trial(runtime::Device& device, const plan::Plan& plan);

  // Lays out and fills the buffers that these actions use, as an engine that ran them in order would.
  void set_up(const Actions& actions, std::span<const int64_t> symbols);
  // The same for actions that run in any order, so that no two buffers share memory.
  void set_up_apart(const Actions& actions, std::span<const int64_t> symbols);

  // A library may have no algorithm for a problem. If so, this is what it said.
  std::optional<std::string> refusal_of(const plan::Action& action) const;

  // In milliseconds, roughly.
  double time_once(const Actions& actions);

  // The milliseconds that each rival takes, in samples of `runs` runs. They take turns, so that a drifting clock
  // favours none, and one that is far behind drops out early.
  std::vector<double> race(std::span<const Actions> rivals, int runs);

  // Whether what the action writes to `result` agrees with its reference, whose sampling_loop `sampler` runs.
  bool is_right(const plan::Action& action, const plan::LoopCall& reference, const plan::Action& sampler,
                plan::BufferId samples);

 private:
  void lay_out(const Actions& actions, bool in_order, std::span<const int64_t> symbols);
  // Random values for the buffer to repeat, which are the same each time.
  std::vector<std::byte> pattern_for(plan::BufferId buffer) const;
  void fill(plan::BufferId buffer, std::span<const std::byte> pattern);
  std::unique_ptr<runtime::Sequence> warm_up(const Actions& actions);
  double time(runtime::Sequence& sequence, int runs);

  runtime::Device& device_;
  const plan::Plan& plan_;
  std::unique_ptr<runtime::Module> module_;
  std::shared_ptr<void> stream_;
  std::unique_ptr<runtime::Event> start_, stop_;
  Memory memory_;
  size_t capacity_ = 0;
  std::vector<std::byte*> addresses_;
  std::vector<int64_t> symbols_;
  std::map<plan::BufferId, std::vector<std::byte>> result_patterns_;  // Of the checks in this layout
};

}  // namespace trivet::builder
