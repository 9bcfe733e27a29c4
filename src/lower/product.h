// Convolutions and matrix products, in the one form that tuned kernels see.
#pragma once

#include <array>
#include <functional>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "lower/view.h"

namespace trivet::lower {

// result[n, y, x, o] = epilogue(sum over the terms of their convolution, operands[n, y, x, o]...)
// A matrix product is a 1x1 convolution whose rows are the pixels. Images are FP32, FP16, BF16, Float8E4M3FN, Int8 or
// UInt8. Filters have the same type, but are Int8 for UInt8. Padding is 0: zero points are the epilogue's business.
struct Product {
  struct Term {
    graph::Value image;                       // [N, H, W, C]
    graph::Value filter;                      // [O, taps down, taps across, C / groups], static; mostly a constant
    std::array<graph::WindowAxis, 2> window;  // Down, across
  };

  graph::Value anchor = nullptr;  // The node that it is made from
  std::vector<Term> terms;        // One or two. Their images have one type, and their filters too.
  int64_t groups = 1;
  // Each line of pixels is a matrix with a filter of its own. The one term's filter is then [N or 1, H or 1, O, C], and
  // any size may vary.
  bool is_batched = false;
  Shape shape;                  // [N, H, W, O] of the result; O is constant.
  DType type = DType::Float32;  // Of the result: FP32, FP16, BF16, one that is_narrow_operand, or Int32

  // Scalar functions and constants only, with rank 0 and every index 0. Its operand 0 is the sum, which is Int32 for
  // integers and else FP32, operand i + 1 is operands[i], and its last operand, which it stores once, is the result.
  loop::Program epilogue;
  std::vector<graph::Value> operands;  // Of rank 4; their axes of size 1 broadcast.
};

inline DType filter_type(DType image) { return image == DType::UInt8 ? DType::Int8 : image; }

// A Product as one kernel finds it in memory.
struct StoredProduct {
  struct Term {
    View image;
    plan::BufferId filter;
    Placement filter_placement;  // Of [o, tap down, tap across, c], or in a batch of [n, y, o, c]
    std::array<graph::WindowAxis, 2> window;
  };

  std::vector<Term> terms;
  loop::Program epilogue;
  std::vector<View> operands;  // Of the result's shape, with stride 0 where they broadcast
  View result;
  bool is_batched = false;
  // Channels of each group but the last, which may have fewer; 0 without groups. The filter's c counts within a group.
  int64_t group_inputs = 0, group_outputs = 0;
};

// The same work as a plain loop over the same buffers: the oracle for a tuned kernel, and its fallback.
plan::LoopCall reference_loop(const StoredProduct& product);

}  // namespace trivet::lower
