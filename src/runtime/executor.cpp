#include "runtime/executor.h"

#include <algorithm>

#include "base/aligned.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/overloaded.h"
#include "plan/check.h"
#include "plan/commands.h"
#include "runtime/branches.h"

namespace trivet::runtime {

using plan::BufferId;

Executor::Executor(const Engine& engine)
    : engine_(engine),
      plan_(engine.plan()),
      layout_(engine.script_layout()),
      device_(engine.device()),
      plugins_(engine.plugins()),
      slots_(layout_.slots),
      recent_(plan_.script.size()),
      addresses_(plan_.buffers.size()),
      held_bytes_(plan_.buffers.size()) {
  place_state();
}

void Executor::place_state() {
  std::vector<std::pair<size_t, size_t>> offsets;
  size_t bytes = 0;
  for (size_t id = 0; id < plan_.buffers.size(); ++id) {
    if (plan_.buffers[id].kind != plan::BufferKind::State) continue;
    offsets.emplace_back(id, bytes);
    bytes += align_up(bytes_at(plan_.buffers[id], {}));
  }
  if (offsets.empty()) return;
  state_ = device_.allocate(bytes, MemoryKind::Device);
  for (const auto& [id, offset] : offsets) addresses_[id] = state_.get() + offset;
  const std::shared_ptr<std::byte> zeros = allocate_zeroed(bytes);
  const std::shared_ptr<void> stream = device_.create_stream();
  device_.copy(state_.get(), zeros.get(), bytes, stream.get());
  device_.synchronize(stream.get());
}

void Executor::place_weights() {
  for (size_t id = 0; id < addresses_.size(); ++id) {
    if (plan_.buffers[id].kind == plan::BufferKind::Packed) addresses_[id] = engine_.weight_addresses()[id];
  }
  weights_version_ = engine_.weights_version();
}

void Executor::run(Sizer& sizer, const PlaceOutput& place_output, bool checks_data, StreamHandle stream) {
  if (weights_version_ != engine_.weights_version()) place_weights();
  times_this_run_ = timer_ && !device_.is_capturing(stream);
  if (times_this_run_) {
    timer_->start_run();
    work_.assign(plan_.steps.size(), {});
  }
  const std::span<const int64_t> symbols = sizer.symbols();
  for (size_t next = 0; next < plan_.script.size();) {
    const size_t at = next++;
    const Overloaded obey{
        [&](const plan::RunSteps& /*steps*/) { run_steps(at, symbols, place_output, stream); },
        [&](const plan::ReadSizes& read) { sizer.set_symbols(read.first_symbol, fetch(read.buffer, stream)); },
        [&](const plan::Copy& command) { copy(command, symbols, stream); },
        [&](const plan::JumpUnless& jump) {
          if (jump.condition.evaluate(symbols) <= 0) next = jump.target;
          if (next <= at) stop_if_interrupted();  // A build runs its samples, and the loop may never end.
        },
        [&](const plan::CheckData& command) {
          if (!checks_data) return;
          run_steps(at, symbols, place_output, stream);
          check(command, stream);
        },
        [&](const auto& /*on_the_host*/) { sizer.run(plan_.script[at]); },
    };
    std::visit(obey, plan_.script[at]);
  }
  for (size_t output = 0; output < plan_.outputs.size(); ++output) {
    if (!layout_.is_named[plan_.outputs[output]]) place_output(output);
  }
}

void Executor::warm_up(Sizer& sizer, const PlaceOutput& place_output, StreamHandle stream) {
  // A GPU records its graph in the second run.
  for (int turn = 0; turn < 2; ++turn) {
    run(sizer, place_output, /*checks_data=*/false, stream);
    for (size_t at = 0; at < plan_.script.size(); ++at) {
      const auto* command = std::get_if<plan::CheckData>(&plan_.script[at]);
      if (command == nullptr) continue;
      run_steps(at, sizer.symbols(), place_output, stream);
      fetch(command->buffer, stream);
    }
  }
  device_.synchronize(stream);
}

size_t Executor::activation_bytes(std::span<const int64_t> symbols) {
  size_t bytes = arena_.capacity();
  if (plan::has_plain_script(plan_)) {
    bytes = 0;
    for (size_t at = 0; at < plan_.script.size(); ++at) bytes = std::max(bytes, prepared(at, symbols).arena.bytes);
  }
  for (const Scratch& slot : slots_) bytes += slot.capacity();
  return bytes;
}

void Executor::lend_arena(std::span<std::byte> memory) {
  if (!is_aligned(memory.data(), plan::kBufferAlignment)) {
    fail("the address of the memory for activations must be a multiple of {}", plan::kBufferAlignment);
  }
  lent_arena_ = memory.data() != nullptr ? memory : std::span<std::byte>();
}

void Executor::note_capture() {
  arena_.note_capture();
  for (Scratch& slot : slots_) slot.note_capture();
}

void Executor::time_steps(bool on) {
  if (!on) timer_.reset();
  if (on && !timer_) timer_.emplace(device_, plan_.steps.size());
}

std::vector<double> Executor::step_milliseconds() {
  if (!timer_ || !timer_->has_run()) fail("no run has been timed. One in a CUDA graph cannot be.");
  return timer_->milliseconds();
}

std::vector<StepWork> Executor::step_work() const {
  if (work_.empty() && !plan_.steps.empty()) fail("no run has been timed. One in a CUDA graph cannot be.");
  std::vector<StepWork> work;
  for (size_t step = 0; step < work_.size(); ++step) work.push_back(work_[step].described(plan_, plan_.steps[step]));
  return work;
}

Executor::Prepared& Executor::prepared(size_t command, std::span<const int64_t> symbols) {
  const Segment& segment = layout_.segments[command];
  std::list<Prepared>& recent = recent_[command];
  const auto known = std::ranges::find_if(recent, [&](const Prepared& candidate) {
    return std::ranges::equal(candidate.values, segment.symbols, {}, {}, [&](int id) { return symbols[id]; });
  });
  if (known != recent.end()) {
    recent.splice(recent.begin(), recent, known);
  } else {
    recent.push_front(prepare(segment, symbols));
    if (recent.size() > most_prepared_) recent.pop_back();
  }
  return recent.front();
}

Executor::Prepared Executor::prepare(const Segment& segment, std::span<const int64_t> symbols) const {
  const std::vector<const plan::Action*> actions = actions_of(plan_, segment, symbols);
  Prepared result;
  for (const int id : segment.symbols) result.values.push_back(symbols[id]);
  for (const BufferId id : segment.made) result.made_bytes.push_back(bytes_at(plan_.buffers[id], symbols));
  for (const BufferId id : segment.taken) result.taken_bytes.push_back(bytes_at(plan_.buffers[id], symbols));
  Schedule schedule = schedule_of(plan_, layout_.write_limits, segment, actions, symbols, lent_arena_.size());
  result.arena = std::move(schedule.arena);
  result.sequence = plugins_.prepare(engine_.module(), actions, symbols);
  if (auto* kernels = dynamic_cast<BranchingSequence*>(result.sequence.get()))
    kernels->follow(std::move(schedule.parents));
  return result;
}

void Executor::run_steps(size_t command, std::span<const int64_t> symbols, const PlaceOutput& place_output,
                         StreamHandle stream) {
  const Segment& segment = layout_.segments[command];
  Prepared& current = prepared(command, symbols);
  const bool borrows = lent_arena_.data() != nullptr && current.arena.bytes <= lent_arena_.size();
  std::byte* const arena = borrows ? lent_arena_.data() : arena_.reserve(device_, current.arena.bytes, stream);
  for (size_t i = 0; i < segment.local.size(); ++i) addresses_[segment.local[i]] = arena + current.arena.offsets[i];
  for (size_t i = 0; i < segment.made.size(); ++i) {
    const BufferId id = segment.made[i];
    addresses_[id] = slot_of(id).reserve(device_, current.made_bytes[i], stream);
    held_bytes_[id] = current.made_bytes[i];
  }
  // Steps trust a buffer's shape, which in a damaged engine may have grown since it was written.
  for (size_t i = 0; i < segment.taken.size(); ++i) {
    Scratch& slot = slot_of(segment.taken[i]);
    addresses_[segment.taken[i]] = slot.extend(device_, current.taken_bytes[i], slot.capacity(), stream);
  }
  for (const size_t output : segment.outputs) addresses_[plan_.outputs[output]] = place_output(output);
  if (times_this_run_ || watcher_) return run_singly(segment, current, symbols, stream);
  current.sequence->run(addresses_, stream);
}

void Executor::run_singly(const Segment& segment, Prepared& current, std::span<const int64_t> symbols,
                          StreamHandle stream) {
  const auto [first, end] = segment.steps;
  for (int step = first + static_cast<int>(current.single_steps.size()); step < end; ++step) {
    const plan::Action* action = &plan::select_variant(plan_.steps[step], symbols).action;
    current.single_steps.push_back(plugins_.prepare(engine_.module(), {&action, 1}, symbols));
  }
  if (times_this_run_) timer_->mark(StepTimer::kNoStep, stream);
  for (int step = first; step < end; ++step) {
    current.single_steps[step - first]->run(addresses_, stream);
    if (times_this_run_) timer_->mark(step, stream);
    if (!watcher_) continue;
    device_.synchronize(stream);
    watcher_(step, addresses_, symbols, stream);
  }
  if (!times_this_run_) return;
  for (int step = first; step < end; ++step) work_[step].add_turn(plan_, plan_.steps[step], symbols);
}

void Executor::copy(const plan::Copy& copy, std::span<const int64_t> symbols, StreamHandle stream) {
  // What a loop of no turns stacked was never written, and may seem to be as large as in an earlier run.
  Scratch& source = slot_of(copy.from);
  const size_t bytes = std::min(held_bytes_[copy.from], source.capacity());
  const int64_t offset = copy.offset.evaluate(symbols);
  const int element_bytes = size_of(plan_.buffers[copy.to].type);
  if (offset < 0 || offset > plan::kMostBufferBytes / element_bytes) fail("cannot copy to element {}", offset);
  const size_t kept = offset * element_bytes;
  std::byte* const to = slot_of(copy.to).extend(device_, kept + bytes, kept, stream);
  device_.copy(to + kept, source.reserve(device_, 0, stream), bytes, stream);
  held_bytes_[copy.to] = kept + bytes;
}

std::span<const std::byte> Executor::fetch(BufferId id, StreamHandle stream) {
  require_waiting(device_, stream, "learn a size or a condition that depends on data");
  const plan::Buffer& buffer = plan_.buffers[id];
  fetched_.resize(byte_size(buffer).value());
  device_.copy(fetched_.data(), slot_of(id).reserve(device_, fetched_.size(), stream), fetched_.size(), stream);
  device_.synchronize(stream);
  return fetched_;
}

void Executor::check(const plan::CheckData& check, StreamHandle stream) {
  const std::span<const std::byte> holds = fetch(check.buffer, stream);
  const auto broken = std::ranges::find(holds, std::byte{0});
  if (broken != holds.end()) fail("the model cannot run on these inputs: {}", check.messages[broken - holds.begin()]);
}

}  // namespace trivet::runtime
