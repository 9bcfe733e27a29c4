#include "builder/batch_cutter.h"

#include <algorithm>
#include <cctype>
#include <limits>

#include "base/dtype.h"
#include "base/error.h"
#include "formats/weight_file.h"
#include "shape/shape.h"

namespace trivet::builder {
namespace {

using formats::StoredArray;

// A calibration holds many activations of a whole batch at once, so batches are small if the network allows.
constexpr int64_t kMostRows = 8;
constexpr int64_t kMostBatchBytes = 4 << 20;

bool mentions(std::string name, std::initializer_list<std::string_view> words) {
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return std::ranges::any_of(words, [&](std::string_view word) { return name.find(word) != std::string::npos; });
}

// The first axis is taken to count samples, unless the axes' names say otherwise.
bool starts_with_batch(const std::vector<network::Axis>& axes) {
  if (axes.empty()) return false;
  const auto is_batch = [](const network::Axis& axis) { return mentions(axis.name, {"batch"}); };
  if (std::ranges::any_of(axes, is_batch)) return is_batch(axes[0]);
  return axes.size() > 1 ? !mentions(axes[0].name, {"seq", "time", "len", "frame"}) : axes[0].size == 1;
}

// A size that is also a later axis of some input, as a product's depth is, cannot be cut.
bool names_a_later_axis(const network::Network& network, const std::string& name) {
  return !name.empty() && std::ranges::any_of(network.inputs, [&](network::TensorId id) {
    const auto& axes = network.tensors[id].shape;
    return axes && !axes->empty() && std::ranges::count(std::span(*axes).subspan(1), name, &network::Axis::name) > 0;
  });
}

Dims without_first(const Dims& shape) { return {shape.begin() + 1, shape.end()}; }

bool fits(const Dims& shape, const ShapeRange& range, size_t first_axis) {
  for (size_t axis = first_axis; axis < shape.size(); ++axis) {
    if (shape[axis] < range.min[axis] || shape[axis] > range.max[axis]) return false;
  }
  return true;
}

std::string spell(const ShapeRange& range) {
  Dims shape = range.min;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (range.min[axis] == range.max[axis]) continue;
    if (range.max[axis] < kLongestAxis) return formatted("{} to {}", to_string(range.min), to_string(range.max));
    shape[axis] = -1;
  }
  return "[" + join(shape, ", ", [](int64_t size) { return size < 0 ? "?" : std::to_string(size); }) + "]";
}

void check_finite(const TensorInfo& input, std::span<const std::byte> elements) {
  constexpr double kLargest = std::numeric_limits<double>::max(), kInfinity = std::numeric_limits<double>::infinity();
  if (!is_float(input.type) || all_within(input.type, elements, -kLargest, kLargest)) return;
  fail(R"(input "{}" holds {}. Samples must be finite: check how they were prepared.)", input.name,
       all_within(input.type, elements, -kInfinity, kInfinity) ? "infinity" : "NaN");
}

}  // namespace

BatchCutter::BatchCutter(const network::Network& network, std::span<const Profile> profiles, BatchVisitor visit)
    : profile_count_(profiles.size()), visit_(std::move(visit)) {
  for (const TensorInfo& info : network::input_infos(network)) {
    const network::Tensor& tensor = network.tensors[network.inputs[inputs_.size()]];
    Input& input = inputs_.emplace_back(Input{info});
    for (const Profile& profile : profiles) {
      const auto listed = profile.shapes.find(info.name);
      input.ranges.push_back(listed != profile.shapes.end() ? listed->second
                                                            : ShapeRange{info.shape, info.shape, info.shape});
    }
    if (!tensor.shape) input.shape.assign(input.ranges.front().min.size(), -1);
    const std::vector<network::Axis> axes = tensor.shape.value_or(std::vector<network::Axis>(input.shape.size()));
    input.has_batch_axis = starts_with_batch(axes) && !names_a_later_axis(network, axes[0].name);
  }
}

void BatchCutter::fail_as_misshapen(const Input& input, const Dims& shape) {
  fail(R"(input "{}" has the shape {}, but the model takes {})", input.name, to_string(shape),
       join(input.ranges, " or ", spell));
}

std::vector<StoredArray> BatchCutter::by_input(std::vector<StoredArray> arrays) const {
  const auto quoted = [](const auto& each) { return '"' + each.name + '"'; };
  // The second is what numpy.savez calls an array that it is given no name for.
  if (arrays.size() == 1 && (arrays[0].name.empty() || arrays[0].name == "arr_0")) {
    if (inputs_.size() != 1) {
      fail("it has one array, but the model takes {}. Give them by name, as in an .npz file.",
           join(inputs_, ", ", quoted));
    }
    arrays[0].name = inputs_[0].name;
  }
  std::vector<StoredArray> ordered;
  for (const Input& input : inputs_) {
    const auto array = std::ranges::find(arrays, input.name, &StoredArray::name);
    if (array == arrays.end()) {
      fail(R"(input "{}" is missing: it {})", input.name,
           arrays.empty() ? "is empty" : "has only " + join(arrays, ", ", quoted));
    }
    if (array->type != input.type) {
      fail(R"(input "{}" is {}, but the model takes {}. Convert it first.)", input.name,
           size_of(array->type) > 0 ? name_of(array->type) : array->type_name, name_of(input.type));
    }
    const auto extra_axes = std::ssize(array->shape) - std::ssize(input.shape);
    if (extra_axes > 1 || extra_axes < (input.has_batch_axis ? -1 : 0)) fail_as_misshapen(input, array->shape);
    ordered.push_back(*array);
    if (extra_axes < 0) ordered.back().shape.insert(ordered.back().shape.begin(), 1);
  }
  // One input among several may well be empty, as a decoder's past is at first.
  const auto is_empty = [](const StoredArray& array) { return formats::tensor_bytes(array.type, array.shape) == 0; };
  if (!ordered.empty() && std::ranges::all_of(ordered, is_empty)) {
    fail(R"(input "{}" is empty: its shape is {})", ordered[0].name, to_string(ordered[0].shape));
  }
  return ordered;
}

// How many whole batches there are, if arrays have an axis that counts them.
std::optional<int64_t> BatchCutter::stack_height(std::span<const StoredArray> arrays) const {
  const StoredArray* first = nullptr;
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (arrays[i].shape.size() == inputs_[i].shape.size()) continue;
    if (first == nullptr) first = &arrays[i];
    if (arrays[i].shape[0] == 0) fail(R"(input "{}" is empty: it has no samples)", arrays[i].name);
    if (arrays[i].shape[0] != first->shape[0]) {
      fail(R"(input "{}" has {} samples, but "{}" has {})", arrays[i].name, arrays[i].shape[0], first->name,
           first->shape[0]);
    }
  }
  return first != nullptr ? std::optional(first->shape[0]) : std::nullopt;
}

void BatchCutter::add(const std::string& source, std::vector<StoredArray> arrays, const Tally& tally) {
  arrays = within(source, [&] { return by_input(std::move(arrays)); });
  const std::optional<int64_t> height = within(source, [&] { return stack_height(arrays); });
  std::vector<Part> parts;
  std::vector<std::optional<Bytes>> repeated(arrays.size());
  for (size_t i = 0; i < arrays.size(); ++i) {
    const Input& input = inputs_[i];
    Part& part = parts.emplace_back(Part{arrays[i].shape, arrays[i].elements});
    if (part.shape.size() > input.shape.size()) {
      part.shape = without_first(part.shape);
    } else if (height && input.has_batch_axis && part.shape[0] == *height && input.shape[0] != *height) {
      part.shape[0] = 1;
    } else if (height) {
      repeated[i] = within(source, [&] { return part.elements(formats::tensor_bytes(input.type, part.shape)); });
    }
  }
  if (!height) return add_parts(source, std::move(parts), tally);
  for (int64_t done = 0; done < *height; ++done) {
    for (size_t i = 0; i < parts.size(); ++i) {
      if (const std::optional<Bytes>& bytes = repeated[i]) parts[i].elements = formats::stream_of(*bytes);
    }
    add_parts(source, parts, {});
    if (tally) tally(done + 1, *height);
  }
}

// Returns how many samples they hold, unless nothing may be cut.
std::optional<int64_t> BatchCutter::mark_parts_to_cut(std::span<Part> parts) const {
  std::optional<int64_t> rows;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!inputs_[i].has_batch_axis || parts[i].shape[0] == inputs_[i].shape[0]) continue;
    if (parts[i].shape[0] == 0 || rows.value_or(parts[i].shape[0]) != parts[i].shape[0]) return std::nullopt;
    rows = parts[i].shape[0];
  }
  for (size_t i = 0; i < parts.size(); ++i) parts[i].is_cut = inputs_[i].has_batch_axis && parts[i].shape[0] == rows;
  return rows;
}

// Those of a profile that takes the parts; if possible, of one that needs no more samples than there are.
BatchCutter::BatchSizes BatchCutter::batch_sizes(std::span<const Part> parts, int64_t rows) const {
  std::optional<BatchSizes> best;
  size_t misfit = 0;
  for (size_t profile = 0; profile < profile_count_; ++profile) {
    BatchSizes sizes{1, kLongestAxis};
    size_t i = 0;
    for (; i < parts.size(); ++i) {
      const ShapeRange& range = inputs_[i].ranges[profile];
      if (parts[i].is_cut) sizes = {std::max(sizes.least, range.min[0]), std::min(sizes.most, range.max[0])};
      if (sizes.least > sizes.most || !fits(parts[i].shape, range, parts[i].is_cut ? 1 : 0)) break;
    }
    misfit = std::max(misfit, i);
    if (i == parts.size() && (!best || (best->least > rows && sizes.least < best->least))) best = sizes;
  }
  if (!best) fail_as_misshapen(inputs_[misfit], parts[misfit].shape);
  return *best;
}

void BatchCutter::add_parts(const std::string& source, std::vector<Part> parts, const Tally& tally) {
  const int64_t rows = mark_parts_to_cut(parts).value_or(1);
  const BatchSizes sizes = within(source, [&] { return batch_sizes(parts, rows); });
  const bool all_are_cut = std::ranges::all_of(parts, &Part::is_cut);
  bool joins = all_are_cut && sizes.least == least_rows_;
  int64_t row_bytes = 1;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!parts[i].is_cut) continue;
    const Dims row = without_first(parts[i].shape);
    row_bytes += static_cast<int64_t>(formats::tensor_bytes(inputs_[i].type, row));
    joins = joins && !waiting_.empty() && without_first(waiting_[i].shape) == row;
  }
  if (!joins) flush();
  least_rows_ = sizes.least;
  const int64_t full = std::clamp(std::min(kMostRows, kMostBatchBytes / row_bytes), sizes.least, sizes.most);

  for (int64_t done = 0; done < rows;) {
    const int64_t count = std::min(full - waiting_rows_, rows - done);
    if (waiting_rows_ == 0) first_source_ = source;
    last_source_ = source;
    waiting_.resize(parts.size());
    for (size_t i = 0; i < parts.size(); ++i) take(source, i, parts[i], count);
    waiting_rows_ += count;
    done += count;
    if (waiting_rows_ >= sizes.least || !all_are_cut) flush();
    if (tally) tally(done, rows);
  }
}

void BatchCutter::take(const std::string& source, size_t input, Part& part, int64_t rows) {
  Waiting& tensor = waiting_[input];
  tensor.is_cut = part.is_cut;
  tensor.shape = part.shape;
  if (part.is_cut) tensor.shape[0] = rows;
  const Bytes elements = within(source, [&] {
    Bytes bytes = part.elements(formats::tensor_bytes(inputs_[input].type, tensor.shape));
    check_finite(inputs_[input], bytes.span());
    return bytes;
  });
  tensor.data.insert(tensor.data.end(), elements.data(), elements.data() + elements.size());
  if (part.is_cut) {
    tensor.shape[0] += waiting_rows_;
  } else {
    part.elements = formats::stream_of(elements);
  }
}

void BatchCutter::flush() {
  if (waiting_rows_ == 0) return;
  Batch batch{first_source_ == last_source_ ? first_source_ : formatted("{} to {}", first_source_, last_source_)};
  for (size_t i = 0; i < waiting_.size(); ++i) {
    Waiting& tensor = waiting_[i];
    if (tensor.is_cut && waiting_rows_ < least_rows_) {
      const size_t had = tensor.data.size();
      tensor.data.resize(had / waiting_rows_ * least_rows_);
      for (size_t at = had; at < tensor.data.size(); ++at) tensor.data[at] = tensor.data[at - had];
      tensor.shape[0] = least_rows_;
    }
    batch.inputs.push_back({inputs_[i].name, inputs_[i].type, tensor.shape, tensor.data.data()});
  }
  visit_(batch);
  waiting_.clear();
  waiting_rows_ = 0;
}

}  // namespace trivet::builder
