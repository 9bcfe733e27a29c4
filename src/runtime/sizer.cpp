#include "runtime/sizer.h"

#include "base/dtype.h"
#include "base/error.h"
#include "loop/interpreter.h"
#include "runtime/arena.h"
#include "runtime/confine.h"
#include "shape/optimum.h"

namespace trivet::runtime {

Sizer::Sizer(const plan::Plan& plan, ThreadPool& pool) : plan_(plan), pool_(pool), symbols_(optimum_of(plan.symbols)) {}

void Sizer::set_symbols(int first, std::span<const std::byte> elements) {
  for (int64_t i = 0; i < std::ssize(elements) / size_of(DType::Int64); ++i) {
    const Symbol& symbol = plan_.symbols[first + i];
    const int64_t value = read_integer(DType::Int64, elements.data(), i);
    if (value < symbol.min || value > symbol.max) {
      fail("the inputs make the size \"{}\" {}, but it must be from {} to {}", symbol.name, value, symbol.min,
           symbol.max);
    }
    symbols_[first + i] = value;
  }
}

std::span<std::byte> Sizer::host_memory(plan::BufferId id) {
  const size_t bytes = bytes_at(plan_.buffers[id], symbols_);
  std::vector<std::byte>& memory = host_memory_[id];
  // Never null, even for an empty tensor.
  if (memory.size() <= bytes) memory.resize(bytes + plan::kBufferAlignment);
  return {memory.data(), bytes};
}

void Sizer::run(const plan::Command& command) {
  if (const auto* requirement = std::get_if<Requirement>(&command)) return require(*requirement);
  if (const auto* sizes = std::get_if<plan::SetSizes>(&command)) return set(*sizes);
  compute(std::get<plan::ComputeSizes>(command));
}

void Sizer::require(const Requirement& requirement) const {
  if (requirement.holds(symbols_)) return;
  const std::string shapes = join(plan_.inputs, ", ", [&](plan::BufferId id) {
    const plan::Buffer& input = plan_.buffers[id];
    return formatted("\"{}\" {}", input.name, to_string(evaluate(input.shape, symbols_)));
  });
  fail("the model cannot run{}{}: {} ({} {} {})", shapes.empty() ? "" : " on inputs ", shapes, requirement.message,
       requirement.left.evaluate(symbols_), requirement.exact ? "is not" : "is more than",
       requirement.right.evaluate(symbols_));
}

void Sizer::set(const plan::SetSizes& sizes) {
  next_values_.clear();
  for (const Dim& value : sizes.values) next_values_.push_back(value.evaluate(symbols_));
  for (size_t i = 0; i < next_values_.size(); ++i) symbols_[sizes.symbols[i]] = next_values_[i];
}

void Sizer::compute(const plan::ComputeSizes& sizes) {
  std::vector<std::byte*> operands;
  for (const plan::LoopCall& call : sizes.calls) {
    operands.clear();
    for (const plan::BufferId id : call.operands) {
      const plan::Buffer& buffer = plan_.buffers[id];
      // Literals are only read.
      const bool literal = buffer.kind == plan::BufferKind::Literal;
      operands.push_back(literal ? const_cast<std::byte*>(buffer.data.data()) : host_memory(id).data());
    }
    const std::optional<plan::LoopCall> guarded = confined(call, plan_.buffers, symbols_);
    loop::Interpreter((guarded ? *guarded : call).program, symbols_, pool_).run(operands);
  }
  set_symbols(sizes.first_symbol, host_memory(sizes.buffer));
}

}  // namespace trivet::runtime
