// The rules that the driver's documentation gives for tensor maps without interleaving.
#include "fake_driver/machine.h"

namespace fake {
namespace {

namespace cuda = trivet::cuda;

constexpr uint64_t kMapMark = 0x70616d20656b6166;

struct Tensor {
  int type;
  uint32_t rank;
  const void* address;
  const uint64_t *sizes, *strides;
  const uint32_t* steps;
};

struct Layout {
  int interleave, swizzle, promotion, fill;
};

uint64_t element_bytes(int type) {
  if (type == cuda::kMapByte) return 1;
  require(type == cuda::kMapFloat16 || type == cuda::kMapFloat32 || type == cuda::kMapTf32, "the type is unknown");
  return type == cuda::kMapFloat16 ? 2 : 4;
}

// `row` is how many elements the box takes along the innermost axis.
void encode(EncodedTensorMap* map, const Tensor& tensor, uint32_t row, const Layout& layout) {
  const auto address = reinterpret_cast<uintptr_t>(tensor.address);
  require(machine.settings["architecture"] >= 90, "tensor maps need sm_90");
  require(reinterpret_cast<uintptr_t>(map) % 64 == 0, "the map is not aligned to 64 bytes");
  require(address != 0 && address % 16 == 0, "the tensor is not aligned to 16 bytes");

  uint64_t bytes = element_bytes(tensor.type);
  for (uint32_t axis = 0; axis < tensor.rank; ++axis) {
    const uint64_t stride = axis == 0 ? element_bytes(tensor.type) : tensor.strides[axis - 1];
    require(axis == 0 || (stride % 16 == 0 && stride < uint64_t{1} << 40), "a stride is not allowed");
    require(tensor.sizes[axis] >= 1 && tensor.sizes[axis] <= uint64_t{1} << 32, "a size is out of range");
    require(tensor.steps[axis] >= 1 && tensor.steps[axis] <= 8, "a step is out of range");
    bytes += (tensor.sizes[axis] - 1) * stride;
  }

  const uint64_t row_bytes = row * element_bytes(tensor.type);
  require(row >= 1 && row <= 256 && row_bytes % 16 == 0, "the box's rows have a size that is not allowed");
  require(layout.interleave == 0, "the fake knows no interleaving");
  require(layout.swizzle >= 0 && layout.swizzle <= 3, "sm_90 has no such swizzle");
  require(layout.swizzle == 0 || row_bytes <= 16U << layout.swizzle, "the box's rows are wider than the swizzle");
  require(layout.promotion >= 0 && layout.promotion <= 3, "the L2 promotion is unknown");
  require(layout.fill == 0 || layout.fill == 1, "the fill is unknown");
  // The runtime adjusts word 1 for some drivers.
  *map = {{kMapMark, 0, address, bytes}};
}

}  // namespace

Region region_of(const EncodedTensorMap& map) {
  require(map.words[0] == kMapMark, "a tensor map was not made by the driver");
  return {map.words[2], map.words[3]};
}

extern "C" {

ResultCode cuTensorMapEncodeTiled(EncodedTensorMap* map, int type, uint32_t rank, void* address, const uint64_t* sizes,
                                  const uint64_t* strides, const uint32_t* box, const uint32_t* steps, int interleave,
                                  int swizzle, int promotion, int fill) {
  return call(__func__, Needs::Context, [&] {
    require(rank >= 1 && rank <= 5, "the rank is out of range");
    for (uint32_t axis = 0; axis < rank; ++axis) require(box[axis] >= 1 && box[axis] <= 256, "the box is out of range");
    encode(map, {type, rank, address, sizes, strides, steps}, box[0], {interleave, swizzle, promotion, fill});
  });
}

ResultCode cuTensorMapEncodeIm2col(EncodedTensorMap* map, int type, uint32_t rank, void* address, const uint64_t* sizes,
                                   const uint64_t* strides, const int* lower, const int* upper, uint32_t channels,
                                   uint32_t pixels, const uint32_t* steps, int interleave, int swizzle, int promotion,
                                   int fill) {
  return call(__func__, Needs::Context, [&] {
    require(rank >= 3 && rank <= 5, "the rank is out of range");
    const int limit = 1 << (16 / (rank - 2) - 1);  // A corner's coordinates share 16 bits.
    for (uint32_t axis = 0; axis < rank - 2; ++axis) {
      for (const int corner : {lower[axis], upper[axis]}) {
        require(corner >= -limit && corner < limit, "a corner is out of range");
      }
      require(static_cast<int64_t>(sizes[axis + 1]) + upper[axis] > lower[axis], "the corners enclose nothing");
    }
    require(pixels >= 1 && pixels <= 1024, "the number of pixels is out of range");
    encode(map, {type, rank, address, sizes, strides, steps}, channels, {interleave, swizzle, promotion, fill});
  });
}

}  // extern "C"

}  // namespace fake
