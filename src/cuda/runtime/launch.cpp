#include "cuda/runtime/launch.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/overloaded.h"

namespace trivet::cuda {
namespace {

int32_t to_int32(int64_t value) {
  if (!std::in_range<int32_t>(value))
    fail("a size of {} is more than a GPU kernel can index; use a smaller shape", value);
  return static_cast<int32_t>(value);
}

size_t slots_for(const plan::CudaArgument& argument) {
  const auto* integers = std::get_if<plan::Int32s>(&argument);
  return integers == nullptr ? 1 : 1 + integers->values.size() * sizeof(int32_t) / sizeof(EncodedTensorMap);
}

// A tensor with no elements is never read, but its map must still be one that the driver accepts.
std::vector<uint64_t> at_least(int64_t least, std::span<const Dim> dims, std::span<const int64_t> symbols) {
  std::vector<uint64_t> values;
  for (const Dim& dim : dims) values.push_back(std::max(least, dim.evaluate(symbols)));
  return values;
}

// A stride of 0 stays so where it matters: there, a size that has turned out to be 1 is broadcast.
std::vector<uint64_t> strides_of(const plan::TensorMap& map, std::span<const int64_t> symbols) {
  const bool is_empty = std::ranges::any_of(map.sizes, [&](const Dim& size) { return size.evaluate(symbols) <= 0; });
  std::vector<uint64_t> strides = at_least(16, map.strides, symbols);
  for (size_t i = 0; i < strides.size() && !is_empty; ++i) {
    if (map.sizes[i + 1].evaluate(symbols) > 1 && map.strides[i].evaluate(symbols) == 0) strides[i] = 0;
  }
  return strides;
}

// The copy engine converts only to TF32, so one type of each size serves for all.
int map_type(const plan::TensorMap& map, int element_size) {
  if (element_size < 4) return element_size == 1 ? kMapByte : kMapFloat16;
  return map.round_to_tf32 ? kMapTf32 : kMapFloat32;
}

}  // namespace

Launch::Launch(const plan::CudaCall& call, const plan::Plan& plan, Handle function, std::span<const int64_t> symbols)
    : function_(function),
      blocks_(to_int32(call.blocks.evaluate(symbols))),
      threads_(call.threads),
      cluster_(call.cluster),
      shared_bytes_(call.shared_bytes) {
  size_t slots = 0;
  for (const plan::CudaArgument& argument : call.arguments) slots += slots_for(argument);
  storage_.resize(slots);

  EncodedTensorMap* slot = storage_.data();
  const auto refer = [&](const plan::Address& address, std::optional<MapShape> shape) {
    const Dim bytes = address.offset * size_of(plan.buffers[address.buffer].type);
    references_.push_back({arguments_.size(), address.buffer, bytes.evaluate(symbols), std::move(shape)});
  };
  const Overloaded fill{
      [&](const plan::Address& address) { refer(address, std::nullopt); },
      [&](const plan::Int64& integer) { slot->words[0] = integer.value.evaluate(symbols); },
      [&](const plan::Int32s& integers) {
        auto* next = reinterpret_cast<std::byte*>(slot);
        for (const Dim& dim : integers.values) {
          const int32_t value = to_int32(dim.evaluate(symbols));
          std::memcpy(std::exchange(next, next + sizeof value), &value, sizeof value);
        }
      },
      [&](const plan::TensorMap& map) {
        const int size = size_of(plan.buffers[map.address.buffer].type);
        refer(map.address,
              MapShape{&map, map_type(map, size), at_least(1, map.sizes, symbols), strides_of(map, symbols)});
      },
  };
  for (const plan::CudaArgument& argument : call.arguments) {
    std::visit(fill, argument);
    arguments_.push_back(slot);
    slot += slots_for(argument);
  }
}

void Launch::encode(const Driver& driver, const MapShape& shape, std::byte* address, EncodedTensorMap& encoded) {
  const plan::TensorMap& map = *shape.map;
  const auto rank = static_cast<uint32_t>(shape.sizes.size());
  // Not vectors, since a change of address must not allocate. plan::check has held the map to CUDA's five axes.
  std::array<uint32_t, 5> box{}, steps{1, 1, 1, 1, 1};
  std::copy(map.box.begin(), map.box.end(), box.begin());
  std::copy(map.steps.begin(), map.steps.end(), steps.begin() + 1);
  const int swizzle = std::countr_zero(static_cast<unsigned>(map.swizzle_bytes)) - 4;

  const ResultCode result =
      map.steps.empty()
          ? driver.encode_tiled(&encoded, shape.type, rank, address, shape.sizes.data(), shape.strides.data(),
                                box.data(), steps.data(), 0, swizzle, kPromote128Bytes, 0)
          : driver.encode_im2col(&encoded, shape.type, rank, address, shape.sizes.data(), shape.strides.data(),
                                 map.lower_corner.data(), map.upper_corner.data(), box[0], box[1], steps.data(), 0,
                                 swizzle, kPromote128Bytes, 0);
  driver.check(result, "describe a tensor to the copy engine");

  // Drivers up to 13.1 set a bit that is wrong for tensors under 128 KiB.
  uint64_t bytes = shape.sizes[0] * (shape.type == kMapByte ? 1 : shape.type == kMapFloat16 ? 2 : 4);
  for (uint32_t axis = 1; axis < rank; ++axis) bytes += (shape.sizes[axis] - 1) * shape.strides[axis - 1];
  if (driver.version <= 13010 && bytes < 131072) encoded.words[1] &= ~(uint64_t{1} << 21);
}

bool Launch::bind(const Driver& driver, std::span<std::byte* const> buffers) {
  bool moved = false;
  for (Reference& reference : references_) {
    std::byte* const buffer = buffers[reference.buffer];
    if (reference.bound == buffer) continue;
    std::byte* const address = buffer + reference.byte_offset;
    auto* const argument = static_cast<EncodedTensorMap*>(arguments_[reference.argument]);
    if (reference.shape) {
      reference.bound.reset();  // A failure may leave the map half written.
      encode(driver, *reference.shape, address, *argument);
    } else {
      argument->words[0] = reinterpret_cast<uintptr_t>(address);
    }
    reference.bound = buffer;
    moved = true;
  }
  return moved;
}

void Launch::start(const Driver& driver, Handle stream, bool overlap) {
  std::array<LaunchAttribute, 2> attributes;
  unsigned count = 0;
  if (overlap) attributes[count++] = {kProgrammaticSerialization, {1}};
  if (cluster_ > 1) attributes[count++] = {kClusterDimension, {cluster_, 1, 1}};
  const LaunchConfig config{{blocks_, 1, 1}, {threads_, 1, 1}, shared_bytes_, stream, attributes.data(), count};
  driver.check(driver.launch(&config, function_, arguments_.data(), nullptr), "launch a kernel");
}

KernelNodeParams Launch::node_params() {
  return {function_, {blocks_, 1, 1}, {threads_, 1, 1}, shared_bytes_, arguments_.data()};
}

}  // namespace trivet::cuda
