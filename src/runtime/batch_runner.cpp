#include "runtime/batch_runner.h"

#include <algorithm>
#include <numeric>

#include "base/aligned.h"
#include "formats/weight_file.h"
#include "plan/commands.h"

namespace trivet::runtime {
namespace {

constexpr int64_t kMostPreparedBatches = 256;
// For each context. A model that takes longer is too slow for the preparation of a batch to matter.
constexpr std::chrono::milliseconds kWarmUpTime{500};

}  // namespace

BatchRunner::BatchRunner(std::shared_ptr<const Engine> engine)
    : engine_(std::move(engine)),
      device_(engine_->device()),
      stream_(device_.create_stream()),
      context_(engine_),
      inputs_(engine_->inputs().size()),
      outputs_(engine_->outputs().size()) {
  for (size_t index = 0; index < outputs_.size(); ++index) {
    context_.set_output(index, nullptr, [this, &port = outputs_[index]](const Dims& shape, size_t bytes) {
      port.shape = shape;
      port.bytes = bytes;
      return port.memory.reserve(device_, bytes, stream_.get());
    });
  }
}

void BatchRunner::warm_up(int64_t max_batch) {
  context_.executor().keep_prepared(Executor::kMostPrepared + std::min(max_batch, kMostPreparedBatches) - 1);
  // Zeros would be no guide to these, and a loop might never end on them.
  if (device_.target().kind == DeviceKind::Cpu || !plan::has_plain_script(engine_->plan()) ||
      std::ranges::any_of(engine_->inputs(), &TensorInfo::is_shape_tensor)) {
    return;
  }
  const auto set_shapes = [&](int64_t rows) {
    try {
      for (size_t index = 0; index < inputs_.size(); ++index) {
        Dims& shape = inputs_[index].shape = engine_->input_range(index, 0).opt;
        if (max_batch > 1) shape[0] = rows;
        context_.set_input_shape(engine_->inputs()[index].name, shape);
      }
      context_.settle_shapes();
      return true;
    } catch (const Error&) {
      return false;  // No request will have these shapes either.
    }
  };

  const auto deadline = std::chrono::steady_clock::now() + kWarmUpTime;
  // The largest first, so that memory grows once and the graphs' addresses stay.
  for (int64_t rows = std::min(max_batch, kMostPreparedBatches); rows > 0; --rows) {
    if (!set_shapes(rows)) continue;
    for (size_t index = 0; index < inputs_.size(); ++index) {
      Scratch& memory = inputs_[index].memory;
      const size_t bytes = formats::tensor_bytes(engine_->inputs()[index].type, inputs_[index].shape);
      if (bytes <= memory.capacity()) continue;
      const std::shared_ptr<std::byte> zeros = allocate_zeroed(bytes);
      device_.copy(memory.reserve(device_, bytes, stream_.get()), zeros.get(), bytes, stream_.get());
      device_.synchronize(stream_.get());
    }
    const auto weights = engine_->hold_weights();
    // The second run records the graph.
    for (int turn = 0; turn < 2; ++turn) launch(/*checks_data=*/false);
    fetch_outputs();
    if (std::chrono::steady_clock::now() > deadline) return;
  }
}

void BatchRunner::add(const Request& request) {
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const auto& [shape, data] = request.inputs[index];
    const TensorInfo& info = engine_->inputs()[index];
    Port& port = inputs_[index];
    if (rows_.empty()) {
      port.shape = shape;
      port.bytes = 0;
    } else {
      port.shape[0] += shape[0];
    }
    if (info.is_shape_tensor) {
      context_.set_input_values(info.name, data);
      continue;
    }
    std::byte* const memory = port.memory.extend(device_, port.bytes + data.size(), port.bytes, stream_.get());
    device_.copy(memory + port.bytes, data.data(), data.size(), stream_.get());
    port.bytes += data.size();
  }
  rows_.push_back(request.rows);
}

std::vector<std::vector<Tensor>> BatchRunner::run() {
  auto weights = engine_->hold_weights();
  launch(/*checks_data=*/true);
  const std::vector<const std::byte*> outputs = fetch_outputs();
  weights.unlock();
  std::vector<std::vector<Tensor>> answers = parted(outputs);
  rows_.clear();
  return answers;
}

void BatchRunner::discard() noexcept {
  rows_.clear();
  try {
    device_.synchronize(stream_.get());
  } catch (const std::exception&) {  // The failure that led here is the one to report.
  }
}

void BatchRunner::launch(bool checks_data) {
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const TensorInfo& info = engine_->inputs()[index];
    if (info.is_shape_tensor) continue;
    context_.set_input_shape(info.name, inputs_[index].shape);
    context_.set_input_address(index, inputs_[index].memory.reserve(device_, 0, stream_.get()));
  }
  context_.enqueue(stream_.get(), checks_data);
}

std::vector<const std::byte*> BatchRunner::fetch_outputs() {
  std::vector<const std::byte*> places;
  size_t bytes = 0;
  for (Port& port : outputs_) {
    places.push_back(port.memory.reserve(device_, 0, stream_.get()));
    bytes += align_up(port.bytes);
  }
  if (device_.target().kind == DeviceKind::Cpu) return places;

  if (bytes > fetched_bytes_) {
    bytes = std::max(bytes, fetched_bytes_ + fetched_bytes_ / 2);
    fetched_ = device_.allocate(bytes, MemoryKind::PinnedHost);
    fetched_bytes_ = bytes;
  }
  std::byte* next = fetched_.get();
  for (size_t index = 0; index < outputs_.size(); ++index) {
    device_.copy(next, places[index], outputs_[index].bytes, stream_.get());
    places[index] = next;
    next += align_up(outputs_[index].bytes);
  }
  device_.synchronize(stream_.get());
  return places;
}

std::vector<std::vector<Tensor>> BatchRunner::parted(std::span<const std::byte* const> outputs) const {
  const bool is_joined = rows_.size() > 1;
  const int64_t total = std::reduce(rows_.begin(), rows_.end());
  std::vector<std::vector<Tensor>> answers(rows_.size());
  for (size_t index = 0; index < outputs_.size(); ++index) {
    const Port& port = outputs_[index];
    const TensorInfo& info = engine_->outputs()[index];
    if (is_joined && port.shape[0] != total) fail("output \"{}\" does not have a row for each input row", info.name);
    const std::byte* next = outputs[index];
    for (size_t request = 0; request < rows_.size(); ++request) {
      const size_t bytes = is_joined ? port.bytes / total * rows_[request] : port.bytes;
      Tensor& tensor = answers[request].emplace_back(Tensor{info, {next, next + bytes}});
      tensor.shape = port.shape;
      if (is_joined) tensor.shape[0] = rows_[request];
      next += bytes;
    }
  }
  return answers;
}

}  // namespace trivet::runtime
