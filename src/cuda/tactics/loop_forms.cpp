#include "cuda/tactics/loop_forms.h"

#include <algorithm>
#include <map>

#include "base/dtype.h"
#include "base/text.h"
#include "cuda/tactics/hopper.h"
#include "cuda/tactics/scalar_source.h"
#include "cuda/tactics/tuned_source.h"

namespace trivet::cuda {
namespace {

using loop::Op;

constexpr size_t kMostVectors = 4;
// An FP32 sum of more would lose digits, which a generated loop keeps.
constexpr int64_t kMostPixels = 16384;

// What an index visits, with an axis for each parallel loop that is longer than 1, after one that is not.
std::optional<lower::View> view_of(const plan::LoopCall& call, int64_t operand, const Dim& index) {
  const loop::Program& program = call.program;
  lower::View view{call.operands[operand], program.operands[operand], {1}, {0}, index};
  for (int variable = 0; variable < program.rank; ++variable) {
    if (program.extents[variable] == 1) continue;
    const std::optional<Dim> stride = index.stride_of(variable);
    if (!stride || stride->uses_variables()) return std::nullopt;
    view.shape.push_back(program.extents[variable]);
    view.strides.push_back(*stride);
    view.offset += -*stride * Dim::variable(variable, program.extents[variable]);
  }
  return view.offset.uses_variables() || view.shape.size() < 2 ? std::nullopt : std::optional(view);
}

std::optional<Rows> stored_rows(const plan::LoopCall& call) {
  if (call.program.stores.size() != 1) return std::nullopt;
  const loop::Store& store = call.program.stores.front();
  const std::optional<lower::View> view = view_of(call, store.operand, store.index);
  return view && is_plain_float(view->type) ? as_rows(*view) : std::nullopt;
}

// Drops the axes before the last along which the view repeats, from the innermost on. Returns how often it did.
Dim drop_repeats(lower::View& view) {
  Dim repeats = 1;
  for (size_t axis = view.shape.size() - 1; axis-- > 0 && view.strides[axis] == 0;) {
    repeats = repeats * std::exchange(view.shape[axis], 1);
  }
  return repeats;
}

class PrologueReader {
 public:
  PrologueReader(const plan::LoopCall& call, std::span<const plan::Buffer> buffers, const Rows& result)
      : call_(call), buffers_(buffers), prologue_{.result = result, .image_rows = result.count} {}

  std::optional<Prologue> read() {
    const loop::Program& program = call_.program;
    const auto fits = [&](const loop::Node& node) {
      return node.op == Op::Load ? add_load(node) : node.op == Op::Constant || is_scalar_function(node.op);
    };
    if (!std::ranges::all_of(program.nodes, fits) || !has_image_) return std::nullopt;
    const loop::ValueId last = before_rounding(program.stores.front().value);
    const std::optional<loop::ValueId> rectified = rectified_by(program, last);
    prologue_.source.definition = formatted(
        R"(struct Prologue {{
  using Constant = {};
  using Gate = {};
  static constexpr bool kIsPresent = true, kHasGate = {}, kIsProduct = {}, kRectifies = {};
  static constexpr int kVectors = {};
{}  __forceinline__ float operator()(float x, const float* constants, float gate) const {{
{}    return v{};
  }}
}};
)",
        element_type(vector_type_), element_type(prologue_.gate.value_or(prologue_.image).type),
        prologue_.gate.has_value(), is_product(program.nodes[last]), rectified.has_value(), prologue_.vectors.size(),
        members_, scalar_statements(program, [&](const loop::Node& load) { return names_.at(&load); }),
        rectified.value_or(last));
    return prologue_;
  }

 private:
  const loop::Node& node(loop::ValueId id) const { return call_.program.nodes[id]; }

  loop::ValueId before_rounding(loop::ValueId id) const {
    const loop::Node& cast = node(id);
    const bool rounds = cast.op == Op::Cast && cast.type == prologue_.result.type;
    return rounds && is_plain_float(node(cast.args[0]).type) ? cast.args[0] : id;
  }

  // Of the image and the gate, both FP16.
  bool is_product(const loop::Node& last) const {
    const auto is_half = [&](loop::ValueId id) { return node(id).op == Op::Load && node(id).type == DType::Float16; };
    return last.op == Op::Mul && prologue_.gate && names_.size() == 2 && last.args[0] != last.args[1] &&
           std::ranges::all_of(arguments(last), is_half);
  }

  bool add_load(const loop::Node& load) {
    std::optional<lower::View> view = view_of(call_, load.integer, load.index);
    if (!view || !load.bounds.empty() || !is_plain_float(view->type)) return false;
    std::string& name = names_[&load];
    const bool is_constant = buffers_[view->buffer].kind == plan::BufferKind::Packed;
    if (is_constant && !load.index.uses_variables()) return add_scalar(*view, name);
    const Dim repeats = drop_repeats(*view);
    const std::optional<Rows> rows = as_rows(*view);
    if (!rows || !rows->pitch.is_constant()) return false;
    if (is_constant && rows->count == 1) return add_vector(*rows, name);
    if (repeats == 1 && !has_image_ && rows->type == prologue_.result.type) {
      name = "x", prologue_.image = *rows;
      return has_image_ = true;
    }
    if (repeats == 1 || prologue_.gate) return false;
    name = "gate", prologue_.gate = rows, prologue_.image_rows = repeats;
    return true;
  }

  bool add_scalar(const lower::View& view, std::string& name) {
    name = formatted("scalar{}", prologue_.scalars.size());
    prologue_.scalars.push_back(view.address());
    members_ += formatted("  float {};\n", name);
    prologue_.source.parameters += formatted(", const {}* {}", element_type(view.type), name);
    prologue_.source.arguments += formatted("widen(*{}), ", name);
    return true;
  }

  bool add_vector(const Rows& vector, std::string& name) {
    std::vector<plan::Address>& vectors = prologue_.vectors;
    if (vectors.size() == kMostVectors || (!vectors.empty() && vector.type != vector_type_)) return false;
    name = formatted("constants[{}]", vectors.size());
    vector_type_ = vector.type;
    vectors.push_back(vector.address);
    return true;
  }

  const plan::LoopCall& call_;
  std::span<const plan::Buffer> buffers_;
  Prologue prologue_;
  bool has_image_ = false;
  DType vector_type_ = DType::Float32;
  std::string members_;
  std::map<const loop::Node*, std::string> names_;  // Of the loads
};

// The one Load that a Reduce adds up, if its Loop has nothing else but a widening of that.
const loop::Node* summed_load(const loop::Program& program, loop::ValueId sum) {
  const loop::Node& reduce = program.nodes[sum];
  const loop::ValueId first = reduce.args[1] + 1;
  const loop::Node& term = program.nodes[reduce.args[0]];
  const bool widens = term.op == Op::Cast && term.type == DType::Float32 && term.args[0] == first;
  const loop::Node& load = program.nodes[first];
  const bool is_plain = static_cast<Op>(reduce.integer) == Op::Add && reduce.args[0] == sum - 1 &&
                        sum == first + (widens ? 2 : 1) && load.op == Op::Load && load.bounds.empty();
  return is_plain && is_plain_float(load.type) ? &load : nullptr;
}

// What the loop makes of the sum. False if that takes more than arithmetic and one FP32 scalar.
bool read_function(const plan::LoopCall& call, loop::ValueId sum, Mean& mean) {
  constexpr Op kArithmetic[] = {Op::Constant, Op::Cast, Op::Add, Op::Sub, Op::Mul, Op::Div};
  loop::Program program = call.program;
  const loop::ValueId start = program.nodes[sum].args[1];
  for (loop::ValueId id = 0; id < std::ssize(program.nodes); ++id) {
    loop::Node& node = program.nodes[id];
    const bool is_scalar =
        node.op == Op::Load && node.type == DType::Float32 && !node.index.uses_variables() && node.bounds.empty();
    if (id >= start && id <= sum) {
      node = {.op = Op::Load, .type = DType::Float32, .integer = -1};
    } else if (is_scalar && !mean.scalar) {
      mean.scalar = {call.operands[node.integer], node.index};
    } else if (std::ranges::count(kArithmetic, node.op) == 0) {
      return false;
    }
  }
  const auto name = [](const loop::Node& load) { return load.integer < 0 ? "sum" : "*scalar"; };
  mean.source = {
      formatted(R"(struct Mean {{
  using Result = {};
  static constexpr bool kIsPresent = true;
  const float* scalar;
  __forceinline__ float operator()(float sum) const {{
{}    return v{};
  }}
}};
)",
                element_type(mean.result.type), scalar_statements(program, name), program.stores.front().value),
      mean.scalar ? ", const float* scalar" : "", mean.scalar ? "scalar" : ""};
  return true;
}

}  // namespace

std::optional<Rows> as_rows(const lower::View& view) {
  const Dim& length = view.shape.back();
  if (!length.is_constant() || length == 0 || !provably_multiple(length, 8) || !has_aligned_rows(view, kRowAlignment))
    return std::nullopt;
  const Dim count = element_count(std::span(view.shape).first(view.shape.size() - 1));
  const std::optional<Dim> pitch = count == 1 ? length : row_pitch(view);
  if (!pitch) return std::nullopt;
  return Rows{view.address(), view.type, count, *pitch, length.value()};
}

bool is_same(const Rows& rows, const lower::View& view) {
  const std::optional<Rows> other = as_rows(view);
  return other && rows.address.buffer == view.buffer && rows.address.offset == view.offset &&
         rows.count == other->count && rows.pitch == other->pitch && rows.length == other->length;
}

std::optional<Prologue> as_prologue(const plan::LoopCall& call, std::span<const plan::Buffer> buffers) {
  const std::optional<Rows> result = stored_rows(call);
  return result && is_short_float(result->type) ? PrologueReader(call, buffers, *result).read() : std::nullopt;
}

std::optional<Mean> as_mean(const plan::LoopCall& call) {
  const loop::Program& program = call.program;
  const std::optional<Rows> result = stored_rows(call);
  const auto reduce = std::ranges::find(program.nodes, Op::Reduce, &loop::Node::op);
  if (!result || reduce == program.nodes.end()) return std::nullopt;
  const auto sum = static_cast<loop::ValueId>(reduce - program.nodes.begin());
  const loop::Node* load = summed_load(program, sum);
  if (load == nullptr) return std::nullopt;

  const auto variable = static_cast<int>(program.nodes[reduce->args[1]].integer);
  const Dim& pixels = program.extents[variable];
  const std::optional<Dim> pitch = load->index.stride_of(variable);
  if (!pitch || !pitch->is_constant() || pitch->value() <= 0 || !provably_multiple(*pitch, 8) ||
      pixels.range().max > kMostPixels) {
    return std::nullopt;
  }
  const std::optional<lower::View> view =
      view_of(call, load->integer, load->index - *pitch * Dim::variable(variable, pixels));
  const std::optional<Rows> first_pixels = view ? as_rows(*view) : std::nullopt;
  if (!first_pixels || !provably_multiple(first_pixels->pitch, 8)) return std::nullopt;
  Mean mean{*first_pixels, *result, pixels, *pitch};
  return read_function(call, sum, mean) ? std::optional(mean) : std::nullopt;
}

}  // namespace trivet::cuda
