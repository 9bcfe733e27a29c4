#include "runtime/request.h"

#include <algorithm>
#include <cstring>

#include "base/aligned.h"
#include "plan/rows.h"
#include "runtime/arena.h"
#include "runtime/shapes.h"

namespace trivet::runtime {
namespace {

constexpr int64_t kUnboundedBatch = 32;

// Whether every input and output has the batch as its first axis, and as no other.
bool has_batch_axis(const Engine& engine) {
  const plan::Plan& plan = engine.plan();
  if (plan.inputs.empty() || std::ranges::any_of(engine.inputs(), &TensorInfo::is_shape_tensor) ||
      std::ranges::any_of(engine.outputs(), &TensorInfo::depends_on_data)) {
    return false;
  }
  std::vector<int> first, others;
  for (const auto* ports : {&plan.inputs, &plan.outputs}) {
    for (const plan::BufferId id : *ports) {
      const Shape& shape = plan.buffers[id].shape;
      if (shape.empty() || shape[0].is_constant()) return false;
      for (const Dim& size : shape) size.list_symbols(&size == shape.data() ? first : others);
    }
  }
  return std::ranges::find_first_of(first, others) == first.end();
}

// The most rows that the profile allows inputs like these, or 0 if it does not take them.
int64_t most_rows_in(const Profile& profile, const Engine& engine, const Request& request) {
  int64_t most = kLongestAxis;
  for (size_t input = 0; input < request.inputs.size(); ++input) {
    const ShapeRange& range = profile.shapes.at(engine.inputs()[input].name);
    const Dims& shape = request.inputs[input].shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] < range.min[axis] || shape[axis] > range.max[axis]) return 0;
    }
    most = std::min(most, range.max[0]);
  }
  return most;
}

void count_rows(Request& request, const Engine& engine, int64_t max_batch) {
  const int64_t rows = request.inputs[0].shape[0];
  const auto is_odd = [&](const Request::Input& input) { return input.data.empty() || input.shape[0] != rows; };
  if (std::ranges::any_of(request.inputs, is_odd)) return;
  int64_t most = 0;
  for (const Profile& profile : engine.profiles()) most = std::max(most, most_rows_in(profile, engine, request));
  most = std::min(most, max_batch);
  if (rows >= most) return;
  request.rows = rows;
  request.most_rows = most;
}

}  // namespace

Request checked_request(const Engine& engine, std::span<const TensorView> inputs, int64_t max_batch) {
  InputShapes shapes(engine);
  const std::vector<const TensorView*> ordered = shapes.set_all(inputs);
  shapes.settle();
  Request request;
  for (size_t input = 0; input < ordered.size(); ++input) {
    const size_t bytes = bytes_at(engine.plan().buffers[engine.plan().inputs[input]], shapes.sizer().symbols());
    request.inputs.push_back({ordered[input]->shape, {static_cast<const std::byte*>(ordered[input]->data), bytes}});
  }
  if (max_batch > 1) count_rows(request, engine, max_batch);
  return request;
}

void copy_data(Request& request, PinnedArena& arena) {
  size_t bytes = 0;
  for (const Request::Input& input : request.inputs) bytes += align_up(input.data.size());
  request.memory = arena.borrow(bytes);
  std::byte* next = request.memory.get();
  for (Request::Input& input : request.inputs) {
    if (!input.data.empty()) std::memcpy(next, input.data.data(), input.data.size());
    input.data = {next, input.data.size()};
    next += align_up(input.data.size());
  }
}

bool are_alike(const Request& a, const Request& b) {
  const auto row_shape = [](const Request::Input& input) { return std::span(input.shape).subspan(1); };
  return a.rows > 0 && b.rows > 0 && std::ranges::equal(a.inputs, b.inputs, std::ranges::equal, row_shape, row_shape);
}

int64_t settled_max_batch(const Engine& engine, const PoolOptions& options) {
  const bool are_independent =
      options.assume_independent_rows || engine.plan().annotations.contains(plan::kIndependentRowsKey);
  if (!are_independent || !has_batch_axis(engine)) return 1;
  int64_t most = 1;
  for (const Profile& profile : engine.profiles()) {
    int64_t allowed = kLongestAxis;
    for (const TensorInfo& input : engine.inputs()) allowed = std::min(allowed, profile.shapes.at(input.name).max[0]);
    most = std::max(most, allowed);
  }
  if (options.max_batch > 0) return std::min(most, options.max_batch);
  return most < kLongestAxis ? most : kUnboundedBatch;
}

}  // namespace trivet::runtime
