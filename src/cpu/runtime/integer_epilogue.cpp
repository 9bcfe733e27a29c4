#include "cpu/runtime/integer_epilogue.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/dtype.h"
#include "cpu/runtime/blend.h"

namespace trivet::cpu {
namespace {

using loop::Node;
using loop::Op;
using loop::ValueId;
using Kind = Stage::Kind;

// Seeking a blend takes as long as a few results of this size do.
constexpr int64_t kFewestBlended = 64 * 1024;
constexpr int64_t kMostSearches = 4;  // In runs that follow each other

bool is_level(DType type) { return type == DType::Int8 || type == DType::UInt8; }
bool is_word(DType type) { return type == DType::Float32 || type == DType::Int32; }

Element element_of(DType type) {
  return is_level(type) ? (type == DType::Int8 ? Element::Int8 : Element::UInt8) : Element::Word;
}

std::optional<Kind> binary_kind(const Node& node) {
  if (node.type == DType::Int32 && node.op == Op::Add) return Kind::AddInteger;
  if (node.type == DType::Int32 && node.op == Op::Sub) return Kind::SubtractInteger;
  if (node.type != DType::Float32) return std::nullopt;
  switch (node.op) {
    case Op::Add: return Kind::Add;
    case Op::Sub: return Kind::Subtract;
    case Op::Mul: return Kind::Multiply;
    case Op::Div: return Kind::Divide;
    case Op::Min: return Kind::Min;
    case Op::Max: return Kind::Max;
    default: return std::nullopt;
  }
}

// -1 unless the value is read just once, and by a node.
ValueId sole_reader(const loop::Program& program, ValueId value) {
  ValueId reader = -1;
  int64_t reads = program.stores[0].value == value ? 1 : 0;
  for (ValueId id = value + 1; id < std::ssize(program.nodes); ++id) {
    const int64_t count = std::ranges::count(arguments(program.nodes[id]), value);
    if (count > 0) reader = id;
    reads += count;
  }
  return reads == 1 ? reader : -1;
}

// The program whose sum is this value.
loop::Program program_after(loop::Program program, ValueId value) {
  program.operands[0] = program.nodes[value].type;
  program.nodes[value] = {.op = Op::Load, .type = program.operands[0]};
  drop_unused_nodes(program);
  return program;
}

// A value that is quantised and at once dequantised is rounded, moved by a zero point, saturated and moved back.
void join_requantizations(std::vector<Stage>& stages) {
  const auto level_of = [](const Stage& stage, Kind kind) -> std::optional<float> {
    if (stage.kind != kind || stage.operand.step != 0) return std::nullopt;
    float value = 0;
    std::memcpy(&value, stage.operand.values, sizeof(value));
    return value >= 0 && value <= 255 && value == std::floor(value) ? std::optional(value) : std::nullopt;
  };
  for (auto stage = stages.begin(); stages.end() - stage > 3; ++stage) {
    const std::optional<float> zero = level_of(stage[1], Kind::Add);
    if (stage[0].kind == Kind::Round && zero && stage[2].kind == Kind::Saturate && stage[2].element == Element::UInt8 &&
        level_of(stage[3], Kind::Subtract)) {
      stage[0] = {.kind = Kind::Requantize, .operand = stage[3].operand, .zero = *zero};
      stages.erase(stage + 1, stage + 4);
    }
  }
}

}  // namespace

IntegerEpilogue::IntegerEpilogue(const loop::Program& program, const Problem& problem,
                                 const IntegerInstructionSet& kernels, Isa isa)
    : problem_(problem), kernels_(kernels), program_(program), values_(program.nodes.size()) {
  find_uniform_nodes(isa);
  const ValueId last = follow_sum();
  // A formula is no slower than the stages, which could not store its result.
  if (last < 0 || (program.operands[0] == DType::Float32 && program.operands.back() == DType::BFloat16)) {
    links_.clear();
    rest_.emplace(program, problem, isa, /*has_registers=*/false);
  } else if (last != program.stores[0].value || program.nodes[last].type != program.operands.back()) {
    rest_.emplace(program_after(program, last), problem, isa, /*has_registers=*/false);
  } else if (program.nodes[last].op == Op::Saturate) {
    element_ = links_.back().element;
    links_.pop_back();
  }
  repeated_.resize(links_.size());
  stages_.resize(links_.size());
  blended_values_ = values_;
}

void IntegerEpilogue::find_uniform_nodes(Isa isa) {
  for (ValueId id = 0; id < std::ssize(program_.nodes); ++id) {
    const Node& node = program_.nodes[id];
    const auto* strides = strides_of(id);
    uniform_.push_back(node.op == Op::Load
                           ? strides != nullptr && row_pitch(problem_, *strides) == 0 && (*strides)[3] == 0
                           : std::ranges::all_of(arguments(node), [&](ValueId from) { return uniform_[from]; }));
    const bool applies = uniform_.back() && loop::is_scalar_function(node.op);
    functions_.push_back(
        applies ? loop::lane_function(node.op, node.type, program_.nodes[arguments(node).back()].type, isa) : nullptr);
  }
}

// Null unless the node loads an operand.
const std::array<int64_t, 4>* IntegerEpilogue::strides_of(ValueId id) const {
  const Node& node = program_.nodes[id];
  return node.op == Op::Load && node.integer > 0 ? &problem_.operand_strides[node.integer - 1] : nullptr;
}

bool IntegerEpilogue::is_per_column(ValueId id) const {
  const auto* strides = strides_of(id);
  return is_word(program_.nodes[id].type) &&
         (uniform_[id] || (strides != nullptr && row_pitch(problem_, *strides) == 0 && (*strides)[3] == 1));
}

// Peels (float(rows) - zero) * scale from the outside. Any part may be missing.
std::optional<IntegerEpilogue::Link> IntegerEpilogue::match_rows(ValueId id) const {
  Link link{Kind::AddRows};
  const auto is = [&](Op op) { return program_.nodes[id].op == op && program_.nodes[id].type == DType::Float32; };
  const auto argument = [&](int i) { return program_.nodes[id].args[i]; };
  if (is(Op::Mul) && is_per_column(argument(1))) link.operand = argument(1), id = argument(0);
  if (is(Op::Sub) && uniform_[argument(1)]) link.zero = argument(1), id = argument(0);
  if (is(Op::Cast) && is_level(program_.nodes[argument(0)].type)) {
    id = argument(0);
  } else if (!is(Op::Load)) {
    return std::nullopt;
  }
  const auto* strides = strides_of(id);
  if (strides == nullptr || !row_pitch(problem_, *strides) || (*strides)[3] != 1) return std::nullopt;
  link.rows = id;
  link.element = element_of(program_.nodes[id].type);
  return link;
}

std::optional<IntegerEpilogue::Link> IntegerEpilogue::match_link(ValueId value, const Node& reader) const {
  const DType type = program_.nodes[value].type;
  if (reader.op == Op::Cast && reader.type == DType::Float32 && type == DType::Int32) return Link{Kind::ToFloat};
  if (reader.op == Op::Saturate && is_level(reader.type)) return Link{Kind::Saturate, -1, element_of(reader.type)};
  if (reader.type != type) return std::nullopt;
  if (reader.op == Op::Round) return Link{Kind::Round};

  const std::optional<Kind> kind = binary_kind(reader);
  const bool on_the_left = reader.args[0] == value;
  if (!kind || (!on_the_left && reader.op != Op::Add && reader.op != Op::Mul)) return std::nullopt;
  const ValueId other = reader.args[on_the_left ? 1 : 0];
  if (is_per_column(other)) return Link{*kind, other};
  return kind == Kind::Add ? match_rows(other) : std::nullopt;
}

// Fills links_, and returns the value that they give: a word, or the result. It is -1 if the sum is not loaded once.
ValueId IntegerEpilogue::follow_sum() {
  const std::vector<Node>& nodes = program_.nodes;
  if (std::ranges::count_if(nodes, is_sum) != 1) return -1;
  auto value = static_cast<ValueId>(std::ranges::find_if(nodes, is_sum) - nodes.begin());
  ValueId last = value;
  size_t links = 0;
  for (ValueId next = sole_reader(program_, value); next >= 0; value = next, next = sole_reader(program_, value)) {
    const Node& reader = nodes[next];
    // Sums wrap already, and levels are held as floats.
    const bool is_free =
        reader.op == Op::Cast && reader.type == (nodes[value].type == DType::Int32 ? DType::Int32 : DType::Float32);
    if (!is_free) {
      const std::optional<Link> link = match_link(value, reader);
      if (!link) break;
      links_.push_back(*link);
    }
    if (is_word(reader.type) || (next == program_.stores[0].value && reader.type == program_.operands.back())) {
      last = next;
      links = links_.size();
    }
  }
  links_.resize(links);
  return last;
}

const std::byte* IntegerEpilogue::address_of(ValueId load, std::span<std::byte* const> buffers) const {
  return problem_.address(problem_.first_epilogue_operand() + static_cast<int>(program_.nodes[load].integer) - 1,
                          buffers);
}

void IntegerEpilogue::evaluate_uniform_nodes(std::span<std::byte* const> buffers) {
  for (ValueId id = 0; id < std::ssize(program_.nodes); ++id) {
    if (!uniform_[id]) continue;
    const Node& node = program_.nodes[id];
    void* own = values_[id].data();
    const auto argument = [&](int i) { return i < arity(node.op) ? values_[node.args[i]].data() : nullptr; };
    if (node.op == Op::Constant) {
      loop::fill_lanes(own, node.type, node.real, node.integer, 1);
    } else if (node.op == Op::Load) {
      loop::load_function(node.type, Isa::Baseline)(own, address_of(id, buffers), 0, 1);
    } else {
      functions_[id](own, argument(0), argument(1), argument(2), 1);
    }
  }
}

uint32_t IntegerEpilogue::word_of(ValueId uniform) const {
  if (!is_float(program_.nodes[uniform].type)) return static_cast<uint32_t>(std::bit_cast<uint64_t>(values_[uniform]));
  return std::bit_cast<std::array<uint32_t, 2>>(values_[uniform])[0];
}

void IntegerEpilogue::bind(std::span<std::byte* const> buffers) {
  result_ = problem_.address(kResultOperand, buffers);
  if (rest_) rest_->bind(buffers);
  evaluate_uniform_nodes(buffers);
  stages_.resize(links_.size());
  for (size_t i = 0; i < links_.size(); ++i) {
    const Link& link = links_[i];
    Stage& stage = stages_[i] = {.kind = link.kind, .element = link.element};
    if (link.operand >= 0 && !uniform_[link.operand]) {
      stage.operand = {address_of(link.operand, buffers), 1};
    } else if (link.operand >= 0 || link.kind == Kind::AddRows) {
      repeated_[i].words.fill(link.operand >= 0 ? word_of(link.operand) : std::bit_cast<uint32_t>(1.0F));
      stage.operand = {reinterpret_cast<const std::byte*>(repeated_[i].words.data()), 0};
    }
    if (link.zero >= 0) stage.zero = std::bit_cast<float>(word_of(link.zero));
    if (link.kind != Kind::AddRows) continue;
    stage.rows = address_of(link.rows, buffers);
    stage.pitch = row_pitch(problem_, *strides_of(link.rows)).value_or(0) * size_of(program_.nodes[link.rows].type);
  }
  join_requantizations(stages_);
  blend_last_stages();
}

void IntegerEpilogue::blend_last_stages() {
  const auto first = std::ranges::find(stages_, Kind::Requantize, &Stage::kind);
  if (stages_.end() - first < 4 || problem_.pixels() * problem_.channels < kFewestBlended) return;
  // Scales change at a refit, or with each run if they are computed.
  if (searches_ == 0 || values_ != blended_values_) {
    blend_ = searches_++ < kMostSearches ? find_blend({first, stages_.end()}, element_, kernels_) : std::nullopt;
    blended_values_ = values_;
  } else {
    searches_ = searches_ > kMostSearches ? 0 : 1;
  }
  if (!blend_) return;
  blend_->rows = first[2].rows;
  *first = *blend_;
  stages_.erase(first + 1, stages_.end());
}

size_t IntegerEpilogue::scratch_size(int64_t rows) const {
  return rest_ ? rest_->scratch_size() + rows * kStripColumns : 0;
}

void IntegerEpilogue::apply(const int32_t* sums, const Block& strip, float* scratch) const {
  Finish finish{.sums = sums,
                .row = strip.row,
                .height = strip.rows,
                .column = strip.column,
                .columns = static_cast<int>(strip.columns),
                .stages = stages_.data(),
                .stages_end = stages_.data() + stages_.size(),
                .element = element_};
  if (!rest_) {
    const int64_t bytes = element_ == Element::Word ? 4 : 1;
    finish.pitch = problem_.result_pitch * bytes;
    finish.result = result_ + strip.row * finish.pitch + strip.column * bytes;
    kernels_.finish(finish);
    return;
  }
  if (stages_.empty() && strip.columns == kStripColumns) {
    return rest_->finish({reinterpret_cast<float*>(const_cast<int32_t*>(sums)), kStripColumns}, strip, scratch);
  }
  float* words = scratch + rest_->scratch_size();
  finish.pitch = strip.columns * int64_t{sizeof(float)};
  finish.result = reinterpret_cast<std::byte*>(words);
  kernels_.finish(finish);
  rest_->finish({words, strip.columns}, strip, scratch);
}

}  // namespace trivet::cpu
