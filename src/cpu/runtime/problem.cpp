#include "cpu/runtime/problem.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/error.h"
#include "cpu/runtime/integer_instruction_set.h"

namespace trivet::cpu {
namespace {

// Kernels work out the addresses of padding, of empty operands and of the next row too, though they read none of them.
constexpr double kFarthestElement = 0x1p43;

double magnitude(int64_t size) { return std::abs(static_cast<double>(size)); }

void check_window(const Problem::Axis& axis, int64_t places) {
  const double reach = magnitude(places) * magnitude(axis.stride) + magnitude(axis.taps) * magnitude(axis.dilation) +
                       magnitude(axis.pad_before);
  if (reach * std::max(magnitude(axis.pitch), 1.0) <= kFarthestElement) return;
  fail("a window of {} taps, stride {}, dilation {} and padding {} reaches too far beyond its image", axis.taps,
       axis.stride, axis.dilation, axis.pad_before);
}

// With room for the call's parameters.
Problem empty_problem(const plan::CpuCall& call) {
  if (call.kernel < 1 || call.kernel > static_cast<int>(kLastKernel)) {
    fail("there is no CPU kernel {}: the engine is damaged or comes from a newer Trivet", call.kernel);
  }
  Problem problem{};
  problem.kernel = static_cast<Kernel>(call.kernel);
  problem.is_batched = problem.kernel == Kernel::BatchedDirect;
  const bool pools = is_pool(problem.kernel);
  const int64_t epilogue_operands = pools ? 0 : std::ssize(call.epilogue.operands) - 2;
  const int64_t terms = std::ssize(call.operands) - problem.first_image_operand() - epilogue_operands;
  const int64_t most_terms = pools || winograd_side(problem.kernel) > 0 ? 1 : 2;
  check_well_formed(epilogue_operands >= 0 && terms >= 1 && terms <= most_terms, "it has the wrong number of operands");
  problem.terms.resize(terms);
  problem.operand_strides.resize(epilogue_operands);
  check_well_formed(problem.fields().size() == call.parameters.size(), "it has the wrong number of parameters");
  return problem;
}

void check_epilogue(const loop::Program& epilogue, Kernel kernel) {
  if (is_pool(kernel)) return check_well_formed(epilogue.operands.empty(), "a pool has an epilogue");
  check_function_of_sum(epilogue, takes_integers(kernel) ? DType::Int32 : DType::Float32);
}

void check_sizes(const Problem& problem) {
  check_well_formed(std::min({problem.batch, problem.height, problem.width}) >= 0 &&
                        problem.channels >= (problem.is_batched ? 0 : 1) && problem.groups > 0 &&
                        problem.channels % problem.groups == 0,
                    "a size of its result is wrong");
  check_well_formed(problem.kernel == Kernel::Direct || depth_run(problem.kernel) > 1 || problem.groups == 1,
                    "it has groups");
  for (const Problem::Term& term : problem.terms) {
    check_well_formed(is_depthwise(problem.kernel) ? term.channels == problem.channels : term.channels > 0,
                      "an image has the wrong channels");
    for (const Problem::Axis& axis : {term.down, term.across}) {
      check_well_formed(axis.extent >= 0 && std::min({axis.taps, axis.stride, axis.dilation}) > 0, "a window is empty");
      check_well_formed(
          winograd_side(problem.kernel) == 0 || (axis.taps == 3 && axis.stride == 1 && axis.dilation == 1),
          "its window is not a dense 3x3");
    }
    check_window(term.down, problem.height);
    check_window(term.across, problem.width);
  }
}

// Sizes are multiplied as Dims, which throw if they overflow.
Dim filter_elements(const Problem& problem) {
  const Dim columns = round_up(problem.channels / problem.groups, kPanel) * problem.groups;
  if (const int side = winograd_side(problem.kernel))
    return columns * problem.terms[0].channels * (side + 2) * (side + 2);
  Dim depth;
  for (const Problem::Term& term : problem.terms) {
    depth += Dim(is_depthwise(problem.kernel) ? 1 : term.channels) * term.down.taps * term.across.taps;
  }
  return columns * round_up(depth, depth_run(problem.kernel));
}

// What all images must be, given the first.
DType image_type(Kernel kernel, plan::BufferId first, std::span<const plan::Buffer> buffers) {
  if (!takes_integers(kernel)) return kernel == Kernel::BFloat16Direct ? DType::BFloat16 : DType::Float32;
  const bool is_signed = first >= 0 && first < std::ssize(buffers) && buffers[first].type == DType::Int8;
  return is_signed ? DType::Int8 : DType::UInt8;
}

std::vector<Access> accesses(const Problem& p, const loop::Program& epilogue) {
  const bool pools = is_pool(p.kernel);
  std::vector<Access> all = {{pools ? p.image_type : epilogue.operands.back(),
                              {Dim(p.batch) * p.height * p.width, p.channels},
                              {p.result_pitch, 1}}};
  if (!pools) {
    all.push_back({takes_integers(p.kernel) ? DType::Int8 : p.image_type,
                   {p.is_batched ? p.batch : 1, p.is_batched ? p.height : 1, filter_elements(p)},
                   {p.filter_pitches[0], p.filter_pitches[1], 1}});
  }
  for (const Problem::Term& term : p.terms) {
    all.push_back({p.image_type,
                   {p.batch, term.down.extent, term.across.extent, Dim(term.channels) * p.groups},
                   {term.image_pitch, term.down.pitch, term.across.pitch, 1}});
  }
  for (size_t i = 0; i < p.operand_strides.size(); ++i) {
    const auto& strides = p.operand_strides[i];
    all.push_back(
        {epilogue.operands[i + 1], {p.batch, p.height, p.width, p.channels}, {strides.begin(), strides.end()}});
  }
  return all;
}

bool stays_inside(const Access& access, int64_t offset, int64_t elements) {
  double span = magnitude(offset);
  for (size_t axis = 0; axis < access.extents.size(); ++axis) {
    span += std::max(magnitude(access.extents[axis].value()), 1.0) * magnitude(access.strides[axis]);
  }
  if (span > kFarthestElement) return false;
  Dim lowest = offset;
  Dim highest = offset;
  for (size_t axis = 0; axis < access.extents.size(); ++axis) {
    if (access.extents[axis] == 0) return true;
    (access.strides[axis] < 0 ? lowest : highest) += (access.extents[axis] - 1) * access.strides[axis];
  }
  return lowest.value() >= 0 && highest.value() < elements;
}

}  // namespace

std::optional<int64_t> row_pitch(const Problem& problem, const std::array<int64_t, 4>& strides) {
  const std::array extents = {problem.batch, problem.height, problem.width};
  std::optional<int64_t> pitch;
  int64_t rows = 1;
  for (int axis = 2; axis >= 0; rows *= extents[axis--]) {
    if (extents[axis] <= 1) continue;
    if (!pitch) pitch = strides[axis];
    if (strides[axis] != *pitch * rows) return std::nullopt;
  }
  return pitch.value_or(0);
}

Taps taps_at(const Problem::Axis& axis, int64_t place) {
  const int64_t start = place * axis.stride - axis.pad_before;
  const auto taps_before = [&](int64_t limit) {
    if (limit <= start) return int64_t{0};
    return start + (axis.taps - 1) * axis.dilation < limit ? axis.taps : divide_up(limit - start, axis.dilation);
  };
  const int64_t skipped = taps_before(0);
  return {(start + skipped * axis.dilation) * axis.pitch, taps_before(axis.extent) - skipped,
          axis.dilation * axis.pitch, skipped};
}

void check_well_formed(bool holds, std::string_view what) {
  if (!holds) fail("a call of a CPU kernel is malformed: {}; build the engine again", what);
}

void check_function_of_sum(const loop::Program& epilogue, DType sum) {
  loop::verify(epilogue);
  const auto is_pointwise = [](const loop::Node& node) {
    return (loop::is_scalar_function(node.op) && node.op != loop::Op::Reinterpret) || node.op == loop::Op::Constant ||
           (node.op == loop::Op::Load && node.index == 0 && node.bounds.empty());
  };
  check_well_formed(epilogue.operands.front() == sum && std::ranges::all_of(epilogue.nodes, is_pointwise) &&
                        epilogue.stores.size() == 1 && epilogue.stores[0].operand == std::ssize(epilogue.operands) - 1,
                    "its epilogue is not a function of the sum");
}

std::vector<Problem::Operand> locate_operands(const plan::CpuCall& call, std::span<const Access> all,
                                              std::span<const plan::Buffer> buffers, std::span<const int64_t> symbols) {
  std::vector<Problem::Operand> operands;
  for (size_t i = 0; i < all.size(); ++i) {
    const plan::BufferId id = call.operands[i].buffer;
    const int64_t offset = call.operands[i].offset.evaluate(symbols);
    check_well_formed(id >= 0 && id < std::ssize(buffers) && buffers[id].type == all[i].type,
                      "an operand has the wrong type");
    check_well_formed(stays_inside(all[i], offset, element_count(buffers[id].shape).evaluate(symbols)),
                      "it reaches outside a buffer");
    const plan::BufferKind kind = buffers[id].kind;
    check_well_formed(i != kResultOperand || kind == plan::BufferKind::Activation || kind == plan::BufferKind::Output,
                      "it writes to a read-only buffer");
    operands.push_back({id, offset * size_of(all[i].type)});
  }
  return operands;
}

void check_call(const plan::CpuCall& call) { check_epilogue(call.epilogue, empty_problem(call).kernel); }

Problem make_problem(const plan::CpuCall& call, std::span<const plan::Buffer> buffers,
                     std::span<const int64_t> symbols) {
  Problem problem = empty_problem(call);
  const std::vector<int64_t*> fields = problem.fields();
  for (size_t i = 0; i < fields.size(); ++i) *fields[i] = call.parameters[i].evaluate(symbols);
  check_sizes(problem);
  problem.image_type = image_type(problem.kernel, call.operands[problem.first_image_operand()].buffer, buffers);

  problem.operands = locate_operands(call, accesses(problem, call.epilogue), buffers, symbols);
  return problem;
}

std::optional<plan::InPlace> in_place_pair(const plan::CpuCall& call, std::span<const plan::Buffer> buffers,
                                           std::span<const int64_t> symbols) {
  if (call.kernel != static_cast<int>(Kernel::IntegerDirect)) return std::nullopt;
  check_call(call);
  const Problem p = make_problem(call, buffers, symbols);
  if (p.pixels() == 0 || p.channels == 0) return std::nullopt;
  const Problem::Operand result = p.operands[kResultOperand];
  for (int i = 0; i < std::ssize(p.operand_strides); ++i) {
    const Problem::Operand operand = p.operands[p.first_epilogue_operand() + i];
    const bool is_alike = buffers[operand.buffer].type == buffers[result.buffer].type &&
                          operand.byte_offset == result.byte_offset && p.operand_strides[i][3] == 1 &&
                          row_pitch(p, p.operand_strides[i]) == p.result_pitch;
    if (is_alike && std::ranges::count(p.operands, operand.buffer, &Problem::Operand::buffer) == 1) {
      return plan::InPlace{.operand = operand.buffer, .result = result.buffer};
    }
  }
  return std::nullopt;
}

}  // namespace trivet::cpu
