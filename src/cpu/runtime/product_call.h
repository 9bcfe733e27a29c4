// The CPU's kernels that compute a lower::Product, and how a plan::CpuCall describes their work.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "plan/plan.h"

namespace trivet::cpu {

// Engines store these numbers: append only. Each kernel reads its filter as [groups][panels][depth][kPanel].
enum class Kernel : uint8_t {
  Direct = 1,     // The depth runs over each term's [tap down][tap across][channel].
  Depthwise = 2,  // Output channel c reads channel c alone. It counts as one group, and the depth runs over the taps.
  Winograd2 = 3,  // One 3x3 term without strides, dilation or groups. Each position of the patch stands for a group.
  Winograd4 = 4,
  // Those above work in FP32. These take Int8 or UInt8 images and an Int8 filter, and sum in Int32.
  IntegerDirect = 5,  // The depth is padded to whole quads, and a panel is [depth / kQuad][kPanel][kQuad].
  IntegerDepthwise = 6,
  IntegerMaxPool = 7,  // It has the sizes of a depthwise product of one term, but no filter and no epilogue.
  // The same in FP32.
  MaxPool = 8,
  SumPool = 9,
  BFloat16Direct = 10,  // It sums in FP32. A panel is [depth / 2][kPanel][2], with the depth padded to whole pairs.
  BatchedDirect = 11,   // In FP32. Each line of pixels has a filter of its own.
};
inline constexpr Kernel kLastKernel = Kernel::BatchedDirect;

inline bool takes_integers(Kernel kernel) {
  return kernel == Kernel::IntegerDirect || kernel == Kernel::IntegerDepthwise || kernel == Kernel::IntegerMaxPool;
}
// The others work on FP32 copies.
inline bool keeps_types(Kernel kernel) { return takes_integers(kernel) || kernel == Kernel::BFloat16Direct; }
// The steps of the depth that a column of a panel keeps together.
inline int depth_run(Kernel kernel) {
  return kernel == Kernel::IntegerDirect ? 4 : (kernel == Kernel::BFloat16Direct ? 2 : 1);
}
inline bool is_pool(Kernel kernel) {
  return kernel == Kernel::IntegerMaxPool || kernel == Kernel::MaxPool || kernel == Kernel::SumPool;
}
inline bool is_depthwise(Kernel kernel) {
  return kernel == Kernel::Depthwise || kernel == Kernel::IntegerDepthwise || is_pool(kernel);
}

// Whether the call may run at the same time as the steps on either side, so that no two of the three can share memory.
inline bool may_run_with_neighbours(const plan::CpuCall& call) {
  return call.kernel == static_cast<int>(Kernel::Depthwise) || call.kernel == static_cast<int>(Kernel::MaxPool) ||
         call.kernel == static_cast<int>(Kernel::SumPool);
}

// A residual whose memory the call's result may take over, because each element is read only to make the one in its
// place. Only IntegerDirect offers one; kernels for FP32 keep partial sums in the result.
std::optional<plan::InPlace> in_place_pair(const plan::CpuCall& call, std::span<const plan::Buffer> buffers,
                                           std::span<const int64_t> symbols);

// The side of a Winograd kernel's output tile, or 0.
inline int winograd_side(Kernel kernel) {
  return kernel == Kernel::Winograd2 ? 2 : (kernel == Kernel::Winograd4 ? 4 : 0);
}

// A call's operands are these two, an image for each term, and the operands of the epilogue.
inline constexpr int kResultOperand = 0;
inline constexpr int kFilterOperand = 1;
inline constexpr int kFirstImageOperand = 2;
// A pool has just its result and this.
inline constexpr int kPooledOperand = 1;

// A call's parameters: Dims in a plan, and numbers once the symbols are known. Strides count elements.
template <class Size>
struct ProductSizes {
  struct Axis {
    Size extent, pitch;  // Of the image
    Size taps, stride, dilation, pad_before;
  };
  struct Term {
    Size channels;  // That each group reads
    Size image_pitch;
    Axis down, across;
  };

  Size batch, height, width, channels;  // Of the result
  Size result_pitch;
  Size groups;
  std::vector<Term> terms;
  std::vector<std::array<Size, 4>> operand_strides;
  bool is_batched = false;               // Its kernel says so.
  std::array<Size, 2> filter_pitches{};  // From image to image, and from line to line

  // In the order in which a call stores them.
  std::vector<Size*> fields() {
    std::vector<Size*> all = {&batch, &height, &width, &channels, &result_pitch, &groups};
    for (Term& term : terms) {
      all.insert(all.end(), {&term.channels, &term.image_pitch});
      for (Axis* a : {&term.down, &term.across}) {
        all.insert(all.end(), {&a->extent, &a->pitch, &a->taps, &a->stride, &a->dilation, &a->pad_before});
      }
    }
    for (auto& strides : operand_strides) {
      for (Size& stride : strides) all.push_back(&stride);
    }
    if (is_batched) all.insert(all.end(), {filter_pitches.data(), filter_pitches.data() + 1});
    return all;
  }
};

}  // namespace trivet::cpu
