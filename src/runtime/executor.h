#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/arena.h"
#include "runtime/engine.h"
#include "runtime/scratch.h"
#include "runtime/sizer.h"
#include "runtime/step_timer.h"
#include "runtime/work_done.h"

namespace trivet::runtime {

// Runs an engine's script, and owns the activations and the state. Steps that meet new sizes are prepared for them,
// and memory may then grow. Otherwise nothing is allocated, and only reading from the device waits.
class Executor {
 public:
  // How many choices of its sizes each segment keeps prepared, unless it is told otherwise.
  static constexpr size_t kMostPrepared = 16;

  // Called once in a run for each output, by its position, when its symbols have their values. Returns where steps are
  // to write it.
  using PlaceOutput = std::function<std::byte*(size_t output)>;

  // Called when a step has finished, with the address of each buffer that it names, by BufferId.
  using StepWatcher = std::function<void(int step, std::span<std::byte* const> buffers,
                                         std::span<const int64_t> symbols, StreamHandle stream)>;

  explicit Executor(const Engine& engine);

  void place_input(plan::BufferId id, std::byte* address) { addresses_[id] = address; }
  // `sizer` has run the plan's sizing.
  void run(Sizer& sizer, const PlaceOutput& place_output, bool checks_data, StreamHandle stream);

  // Runs a plain script until a run has nothing left to prepare, whatever its checks of data say, and waits.
  void warm_up(Sizer& sizer, const PlaceOutput& place_output, StreamHandle stream);

  // What a plain script needs at these symbols. For any other, what its runs so far have needed.
  size_t activation_bytes(std::span<const int64_t> symbols);
  void keep_prepared(size_t count) { most_prepared_ = count; }
  void lend_arena(std::span<std::byte> memory);
  // The last run went into a CUDA graph of the caller's.
  void note_capture();

  void time_steps(bool on);
  std::vector<double> step_milliseconds();
  std::vector<StepWork> step_work() const;
  // While there is a watcher, steps run one at a time, in the memory that they always have.
  void watch_steps(StepWatcher watcher) { watcher_ = std::move(watcher); }

 private:
  struct Prepared {
    std::vector<int64_t> values;      // Of Segment::symbols
    std::vector<size_t> made_bytes;   // Of Segment::made
    std::vector<size_t> taken_bytes;  // Of Segment::taken
    ArenaLayout arena;                // Of Segment::local
    std::unique_ptr<Sequence> sequence;
    std::vector<std::unique_ptr<Sequence>> single_steps;  // Made when steps are first timed or watched
  };

  void place_state();
  void place_weights();
  Scratch& slot_of(plan::BufferId id) { return slots_[layout_.slot_of[id]]; }

  Prepared& prepared(size_t command, std::span<const int64_t> symbols);
  Prepared prepare(const Segment& segment, std::span<const int64_t> symbols) const;
  void run_steps(size_t command, std::span<const int64_t> symbols, const PlaceOutput& place_output,
                 StreamHandle stream);
  void run_singly(const Segment& segment, Prepared& current, std::span<const int64_t> symbols, StreamHandle stream);
  void copy(const plan::Copy& copy, std::span<const int64_t> symbols, StreamHandle stream);
  std::span<const std::byte> fetch(plan::BufferId id, StreamHandle stream);
  void check(const plan::CheckData& check, StreamHandle stream);

  const Engine& engine_;
  const plan::Plan& plan_;
  const ScriptLayout& layout_;
  Device& device_;

  ContextPlugins plugins_;
  Memory state_;
  Scratch arena_;
  std::span<std::byte> lent_arena_;
  std::optional<StepTimer> timer_;
  bool times_this_run_ = false;
  std::vector<WorkDone> work_;  // By step, in the last run that was timed
  StepWatcher watcher_;
  size_t most_prepared_ = kMostPrepared;
  std::vector<Scratch> slots_;
  std::vector<std::list<Prepared>> recent_;  // By command, the latest first
  std::vector<std::byte*> addresses_;        // By BufferId
  std::vector<size_t> held_bytes_;           // By BufferId: what was last written to one that has a slot
  std::optional<uint64_t> weights_version_;  // Of those in addresses_
  std::vector<std::byte> fetched_;
};

}  // namespace trivet::runtime
