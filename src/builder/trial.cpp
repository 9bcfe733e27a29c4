#include "builder/trial.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <random>
#include <set>

#include "base/dtype.h"
#include "base/error.h"
#include "runtime/arena.h"

namespace trivet::builder {
namespace {

// Floats are multiples of a step within 1, which the tensor cores hold exactly, and 8-bit integers are small, so that
// few results saturate. A right kernel then differs from the reference only by the order of its sums and the rounding
// of its result.
double element_for(DType type, int64_t draw) {
  if (type == DType::Int8) return static_cast<double>(draw % 5 - 2);
  if (!is_float(type)) return static_cast<double>(draw % (type == DType::UInt8 ? 4 : 2));
  const int64_t steps = size_of(type) == 1 ? 2 : type == DType::BFloat16 ? 128 : 1024;
  return static_cast<double>(draw % (2 * steps + 1) - steps) / static_cast<double>(steps);
}

std::vector<std::byte> random_elements(DType type, size_t count, unsigned seed) {
  std::minstd_rand random(seed);
  std::vector<std::byte> bytes(count * size_of(type));
  for (int64_t i = 0; i < static_cast<int64_t>(count); ++i) {
    write_real(type, bytes.data(), i, element_for(type, static_cast<int64_t>(random() >> 8)));
  }
  return bytes;
}

size_t count_misses(std::span<const float> wanted, std::span<const float> found, double tolerance) {
  double squares = 0;
  for (const float value : wanted) squares += std::isfinite(value) ? static_cast<double>(value) * value : 0;
  const double typical = std::sqrt(squares / static_cast<double>(wanted.size()));
  size_t misses = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] == found[i] || (std::isnan(wanted[i]) && std::isnan(found[i]))) continue;
    misses += std::abs(wanted[i] - found[i]) <= tolerance * (std::abs(wanted[i]) + typical) ? 0 : 1;
  }
  return misses;
}

bool agree(std::span<const float> wanted, std::span<const float> found, const loop::Program& reference) {
  // The last bit of a sum may decide a tie between two levels.
  constexpr size_t kMostTies = 4;
  const bool quantizes = std::ranges::count(reference.nodes, loop::Op::Saturate, &loop::Node::op) > 0;
  const bool coarse = std::ranges::count(reference.operands, DType::BFloat16) > 0;
  return count_misses(wanted, found, coarse ? 1e-2 : 2e-3) <= (quantizes ? kMostTies : 0);
}

// A user's code may not survive random data.
Actions without_plugins(Actions actions) {
  std::erase_if(actions, [](const plan::Action* action) { return std::holds_alternative<plan::PluginCall>(*action); });
  return actions;
}

}  // namespace

plan::BufferId result_of(const plan::LoopCall& call) { return call.operands[call.program.stores.front().operand]; }

plan::BufferId add_samples(plan::Plan& trials) {
  trials.buffers.push_back({plan::BufferKind::Activation, DType::Float32, {2 * kSampledOutputs}});
  return static_cast<plan::BufferId>(trials.buffers.size()) - 1;
}

plan::LoopCall sampling_loop(const plan::LoopCall& reference, std::span<const int64_t> symbols,
                             plan::BufferId samples) {
  constexpr int64_t kRuns = 4;
  constexpr int64_t kRunLength = kSampledOutputs / kRuns;
  constexpr int64_t kScatter = 2654435761;  // A prime, so its multiples visit every position.

  // Run 0 walks back from the end, run 1 on from the start, and the others leap.
  const Dim run = Dim::variable(0, kRuns);
  const Dim turn = Dim::variable(1, kRunLength);
  const Dim step = 2 * min(run, 1) - 1 + max(run - 1, 0) * (kScatter - 1);
  const loop::Program& original = reference.program;
  const Shape shape = to_shape(evaluate(std::span(original.extents).first(original.rank), symbols));
  const std::vector<Dim> point = unflatten(mod(turn * step, element_count(shape)), shape);

  plan::LoopCall call = reference;
  loop::Program& program = call.program;
  program.rank = 2;
  program.extents = {kRuns, kRunLength};
  for (const Dim& extent : std::span(original.extents).subspan(original.rank)) {
    program.extents.push_back(extent.bind(symbols));
  }
  const int shift = program.rank - original.rank;
  transform_indices(program, [&](const Dim& index) {
    return index.bind(symbols).substitute([&](const Atom& variable) {
      return variable.id < original.rank ? point[variable.id] : Dim::variable(variable.id + shift, variable.a);
    });
  });
  for (loop::Node& node : program.nodes) node.integer += node.op == loop::Op::Loop ? shift : 0;

  const loop::Store result = program.stores.front();
  const DType type = program.operands[result.operand];
  const auto wanted = static_cast<loop::ValueId>(program.nodes.size());
  program.nodes.push_back({.op = loop::Op::Cast, .type = type, .args = {result.value, -1, -1}});
  program.nodes.push_back({.op = loop::Op::Load, .type = type, .integer = result.operand, .index = result.index});
  const auto operand = static_cast<int>(call.operands.size());
  program.operands.push_back(DType::Float32);
  call.operands.push_back(samples);
  const Dim position = run * kRunLength + turn;
  program.stores = {{operand, position, wanted}, {operand, position + kSampledOutputs, wanted + 1}};
  return call;
}

std::string spell_out(const plan::LoopCall& reference, std::span<const int64_t> symbols) {
  loop::Program program = reference.program;
  transform_indices(program, [&](const Dim& index) { return index.bind(symbols); });
  for (Dim& extent : program.extents) extent = extent.bind(symbols);
  return to_string(program);
}

bool checks_every_tactic() {
  const char* setting = std::getenv("TRIVET_CHECK_TACTICS");
  return setting != nullptr && std::string_view(setting) == "all";
}

int runs_in_a_row(double microseconds) {
  constexpr double kMost = 10, kEnoughMicroseconds = 5000;
  return static_cast<int>(std::clamp(kEnoughMicroseconds / microseconds, 1.0, kMost));
}

Trial::Trial(runtime::Device& device, const plan::Plan& plan)
    : device_(device),
      plan_(plan),
      module_(device.load(plan)),
      stream_(device.create_stream()),
      start_(device.create_event()),
      stop_(device.create_event()),
      addresses_(plan.buffers.size()) {}

std::vector<std::byte> Trial::pattern_for(plan::BufferId buffer) const {
  constexpr size_t kPeriod = 65521;  // A prime, so that no stride of a tensor meets the same values again.
  const DType type = plan_.buffers[buffer].type;
  const size_t elements = runtime::bytes_at(plan_.buffers[buffer], symbols_) / size_of(type);
  return random_elements(type, std::min(kPeriod, elements), buffer + 1);
}

void Trial::fill(plan::BufferId buffer, std::span<const std::byte> pattern) {
  if (pattern.empty()) return;
  std::byte* const to = addresses_[buffer];
  const size_t bytes = runtime::bytes_at(plan_.buffers[buffer], symbols_);
  device_.copy(to, pattern.data(), pattern.size(), stream_.get());
  for (size_t done = pattern.size(); done < bytes; done *= 2) {
    device_.copy(to + done, to, std::min(done, bytes - done), stream_.get());
  }
  device_.synchronize(stream_.get());
}

void Trial::set_up(const Actions& actions, std::span<const int64_t> symbols) { lay_out(actions, true, symbols); }

void Trial::set_up_apart(const Actions& actions, std::span<const int64_t> symbols) { lay_out(actions, false, symbols); }

void Trial::lay_out(const Actions& actions, bool in_order, std::span<const int64_t> symbols) {
  symbols_.assign(symbols.begin(), symbols.end());
  result_patterns_.clear();
  std::set<plan::BufferId> named;
  for (const plan::Action* action : actions) {
    for (const plan::BufferId id : buffers_of(*action)) named.insert(id);
  }
  std::vector<plan::BufferId> ids(named.begin(), named.end());
  const auto others = std::stable_partition(ids.begin(), ids.end(), [&](plan::BufferId id) {
    return in_order && plan_.buffers[id].kind == plan::BufferKind::Activation;
  });
  std::vector<runtime::Lifetime> lifetimes = runtime::lifetimes_of(plan_, actions, {ids.begin(), others}, symbols);
  for (const plan::BufferId id : std::span(others, ids.end())) {
    lifetimes.push_back({runtime::bytes_at(plan_.buffers[id], symbols), 0, actions.size() - 1});
  }
  const runtime::ArenaLayout layout = runtime::lay_out_arena(lifetimes);
  if (!memory_ || layout.bytes > capacity_) {
    memory_.reset();
    memory_ = device_.allocate(layout.bytes, MemoryKind::Device);
    capacity_ = layout.bytes;
  }
  for (size_t i = 0; i < ids.size(); ++i) {
    addresses_[ids[i]] = memory_.get() + layout.offsets[i];
    if (lifetimes[i].bytes > 0) fill(ids[i], pattern_for(ids[i]));
  }
}

double Trial::time(runtime::Sequence& sequence, int runs) {
  // The device is still busy with this run when the timed ones are queued, so no launch delay is counted.
  sequence.run(addresses_, stream_.get());
  start_->record(stream_.get());
  for (int run = 0; run < runs; ++run) sequence.run(addresses_, stream_.get());
  stop_->record(stream_.get());
  stop_->synchronize();
  return stop_->milliseconds_since(*start_) / runs;
}

std::unique_ptr<runtime::Sequence> Trial::warm_up(const Actions& actions) {
  std::unique_ptr<runtime::Sequence> sequence = module_->prepare(without_plugins(actions), symbols_);
  sequence->run(addresses_, stream_.get());
  return sequence;
}

std::optional<std::string> Trial::refusal_of(const plan::Action& action) const {
  try {
    if (plan::is_library_call(action)) module_->prepare(Actions{&action}, symbols_);
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

double Trial::time_once(const Actions& actions) { return time(*warm_up(actions), 1); }

std::vector<double> Trial::race(std::span<const Actions> rivals, int runs) {
  constexpr int kRounds = 5;
  constexpr double kFarBehind = 1.15;
  std::vector<std::unique_ptr<runtime::Sequence>> sequences;
  for (const Actions& actions : rivals) sequences.push_back(warm_up(actions));
  std::vector<std::vector<double>> samples(rivals.size());
  std::vector<double> medians(rivals.size());
  for (int round = 0; round < kRounds; ++round) {
    const double best = *std::min_element(medians.begin(), medians.end());
    for (size_t i = 0; i < rivals.size(); ++i) {
      if (round >= 2 && medians[i] > kFarBehind * best) continue;
      samples[i].push_back(time(*sequences[i], runs));
      std::sort(samples[i].begin(), samples[i].end());
      medians[i] = samples[i][(samples[i].size() - 1) / 2];
    }
  }
  return medians;
}

bool Trial::is_right(const plan::Action& action, const plan::LoopCall& reference, const plan::Action& sampler,
                     plan::BufferId samples) {
  const plan::BufferId result = result_of(reference);
  std::vector<std::byte>& pattern = result_patterns_[result];
  if (pattern.empty()) pattern = pattern_for(result);
  // So that an output which is never written is found. NaN would spoil the inputs that are parts of the same buffer.
  fill(result, pattern);
  const std::unique_ptr<runtime::Sequence> sequence = warm_up({&action, &sampler});
  std::vector<float> values(2 * kSampledOutputs);
  device_.copy(values.data(), addresses_[samples], values.size() * sizeof(float), stream_.get());
  device_.synchronize(stream_.get());
  return agree(std::span(values).first(kSampledOutputs), std::span(values).last(kSampledOutputs), reference.program);
}

}  // namespace trivet::builder
