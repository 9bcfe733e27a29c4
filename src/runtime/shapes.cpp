#include "runtime/shapes.h"

#include <algorithm>
#include <map>

#include "base/dtype.h"
#include "base/error.h"
#include "runtime/arena.h"

namespace trivet::runtime {
namespace {

const plan::Buffer& buffer_of(const Engine& engine, size_t input) {
  return engine.plan().buffers[engine.plan().inputs[input]];
}

// Null if `name` has no range, or if the numbers are within it.
const ShapeRange* broken_range(const std::map<std::string, ShapeRange>& ranges, const std::string& name,
                               const Dims& numbers) {
  const auto listed = ranges.find(name);
  if (listed == ranges.end()) return nullptr;
  const ShapeRange& range = listed->second;
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (numbers[i] < range.min[i] || numbers[i] > range.max[i]) return &range;
  }
  return nullptr;
}

std::string spell(const ShapeRange& range) { return to_string(range.min) + " to " + to_string(range.max); }

Dims integers_of(DType type, std::span<const std::byte> bytes) {
  Dims integers(bytes.size() / size_of(type));
  for (int64_t i = 0; i < std::ssize(integers); ++i) integers[i] = read_integer(type, bytes.data(), i);
  return integers;
}

}  // namespace

InputShapes::InputShapes(const Engine& engine)
    : engine_(engine), sizer_(engine.plan(), engine.device().pool()), values_(engine.inputs().size()) {
  for (size_t input = 0; input < engine.inputs().size(); ++input) {
    const bool fixed = is_static(buffer_of(engine, input).shape);
    shapes_.push_back(fixed ? std::optional(engine.inputs()[input].shape) : std::nullopt);
  }
}

std::span<const Profile> InputShapes::allowed_profiles() const {
  return selected_ ? std::span(&engine_.profile(*selected_), 1) : std::span(engine_.profiles());
}

void InputShapes::select_profile(std::optional<size_t> profile) {
  if (profile == selected_) return;
  if (profile) engine_.profile(*profile);
  selected_ = profile;
  settled_ = false;
}

void InputShapes::check_shape(size_t input, const Dims& shape) const {
  const std::string& name = engine_.inputs()[input].name;
  const Shape& declared = buffer_of(engine_, input).shape;
  bool fits = shape.size() == declared.size();
  for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
    fits = shape[axis] >= 0 && (!declared[axis].is_constant() || declared[axis].value() == shape[axis]);
  }
  if (!fits) fail("input \"{}\" has shape {}, but the engine takes {}", name, to_string(shape), to_string(declared));

  std::vector<std::string> ranges;
  for (const Profile& profile : allowed_profiles()) {
    const ShapeRange* range = broken_range(profile.shapes, name, shape);
    if (range == nullptr) return;
    ranges.push_back(spell(*range));
  }
  if (ranges.size() < engine_.profiles().size()) {
    fail("input \"{}\" has shape {}, which is outside the selected profile {} of {}. Select another one.", name,
         to_string(shape), selected_.value_or(0), ranges.front());
  }
  fail("input \"{}\" has shape {}, which is outside the engine's profile{} of {}. Build it with a wider one.", name,
       to_string(shape), ranges.size() == 1 ? "" : "s", join(ranges, " and "));
}

void InputShapes::set_shape(size_t input, const Dims& shape) {
  if (shapes_[input] == shape) return;
  check_shape(input, shape);
  shapes_[input] = shape;
  settled_ = false;
}

bool InputShapes::set_values(size_t input, std::span<const std::byte> values) {
  if (values_[input].data() != nullptr && std::ranges::equal(values, values_[input])) return false;
  const TensorInfo& info = engine_.inputs()[input];
  if (!info.is_shape_tensor) fail("input \"{}\" is not a shape tensor: give it an address instead", info.name);
  const std::span<std::byte> memory = sizer_.host_memory(engine_.plan().inputs[input]);
  if (values.size() != memory.size()) {
    fail("input \"{}\" is {} {}, which takes {} bytes, not {}", info.name, name_of(info.type), to_string(info.shape),
         memory.size(), values.size());
  }
  std::ranges::copy(values, memory.begin());
  values_[input] = memory;
  settled_ = false;
  return true;
}

std::vector<const TensorView*> InputShapes::set_all(std::span<const TensorView> inputs) {
  std::vector<const TensorView*> ordered(shapes_.size());
  for (const TensorView& input : inputs) {
    const size_t index = engine_.input_index(input.name);
    if (ordered[index] != nullptr) fail("input \"{}\" is given twice", input.name);
    ordered[index] = &input;
    const TensorInfo& info = engine_.inputs()[index];
    if (input.type != info.type) {
      fail("input \"{}\" is {}, but the engine takes {}", input.name, name_of(input.type), name_of(info.type));
    }
    set_shape(index, input.shape);
    if (!input.data && std::ranges::count(input.shape, 0) == 0) fail("input \"{}\" has no data", input.name);
    if (info.is_shape_tensor) {
      set_values(index, {static_cast<const std::byte*>(input.data), bytes_at(buffer_of(engine_, index), {})});
    }
  }
  for (size_t index = 0; index < ordered.size(); ++index) {
    if (ordered[index] != nullptr) continue;
    fail("input \"{}\" is missing. The inputs are: {}.", engine_.inputs()[index].name, quoted_names(engine_.inputs()));
  }
  return ordered;
}

void InputShapes::bind_symbols() {
  std::map<int, const std::string*> bound_by;
  for (size_t input = 0; input < shapes_.size(); ++input) {
    const std::string& name = engine_.inputs()[input].name;
    const Shape& declared = buffer_of(engine_, input).shape;
    const std::optional<Dims>& shape = shapes_[input];
    if (!shape) fail("the shape of input \"{}\" {} has not been set", name, to_string(declared));
    if (engine_.inputs()[input].is_shape_tensor && values_[input].data() == nullptr) {
      fail("input \"{}\" is a shape tensor, and its values have not been set: call set_input_values first", name);
    }
    for (size_t axis = 0; axis < declared.size(); ++axis) {
      if (declared[axis].is_constant()) continue;
      const int id = declared[axis].as_atom()->id;
      const auto [first, is_new] = bound_by.emplace(id, &name);
      if (!is_new && sizer_.symbols()[id] != (*shape)[axis]) {
        fail("size \"{}\" is {} in input \"{}\", but {} on axis {} of input \"{}\"", engine_.plan().symbols[id].name,
             sizer_.symbols()[id], *first->second, (*shape)[axis], axis, name);
      }
      sizer_.set_symbol(id, (*shape)[axis]);
    }
  }
}

std::optional<std::string> InputShapes::misfit(const Profile& profile) const {
  for (size_t input = 0; input < shapes_.size(); ++input) {
    const TensorInfo& info = engine_.inputs()[input];
    const Dims shape = shapes_[input].value_or(Dims());
    if (const ShapeRange* range = broken_range(profile.shapes, info.name, shape)) {
      return formatted("input \"{}\" has shape {}, outside {}", info.name, to_string(shape), spell(*range));
    }
    if (!info.is_shape_tensor || !profile.values.contains(info.name)) continue;
    const Dims values = integers_of(info.type, values_[input]);
    if (const ShapeRange* range = broken_range(profile.values, info.name, values)) {
      return formatted("input \"{}\" has the values {}, outside {}", info.name, to_string(values), spell(*range));
    }
  }
  return std::nullopt;
}

void InputShapes::check_profiles() const {
  std::vector<std::string> reasons;
  for (const Profile& profile : allowed_profiles()) {
    const std::optional<std::string> reason = misfit(profile);
    if (!reason) return;
    reasons.push_back(formatted("in profile {}, {}", &profile - engine_.profiles().data(), *reason));
  }
  fail("the inputs do not fit {}: {}", selected_ ? "the selected profile" : "any of the engine's profiles",
       join(reasons, "; "));
}

void InputShapes::settle() {
  bind_symbols();
  check_profiles();
  for (const plan::Command& command : engine_.plan().sizing) sizer_.run(command);
  settled_ = true;
}

}  // namespace trivet::runtime
