// The passes that make a build's precision explicit in the graph, and what they share.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "trivet/precision.h"

namespace trivet::passes {

// The device's kernels for products of 8-bit operands.
struct NarrowKernels {
  bool int8 = false;
  bool grouped_int8 = false;
  bool fp8 = false;
};

struct Precisions {
  Precision products = Precision::FP32;
  Precision fallback = Precision::FP32;  // For products that cannot be INT8 or FP8; never one of those.
  // Both by a node's exact name.
  std::map<std::string, Precision> layers;
  std::map<std::string, std::vector<DType>> layer_outputs;
  std::map<std::string, float> ranges;  // By the names of calibration_points(), or of any other tensors
  NarrowKernels kernels;
};

// The highest that is asked for any of the model's nodes that this one came from.
std::optional<Precision> layer_precision(graph::Value node, const Precisions& precisions);

// Whether the node may become part of the product, and so take its precision.
bool may_join(graph::Value node, graph::Value product, const Precisions& precisions);

// Whether two products may become one. One that is raised takes along another for which nothing is asked.
bool may_merge(graph::Value a, graph::Value b, const Precisions& precisions);

// Whether quantize() could give this node 8-bit operands, given a range: an ungrouped convolution of one or two axes,
// a grouped one if the device has a kernel for that, or a product with one constant matrix, outside branches and loops.
bool can_quantize(graph::Value node, Precision precision, const NarrowKernels& kernels);

// The values that quantize() may want a range for on any device, each under the name that it looks for: that of a
// tensor of the model if it is one. It is for the graph as it stands before quantize().
std::vector<graph::Output> calibration_points(const graph::Graph& graph);

// Gives INT8 or FP8 operands to each product that is to have them, can, and has a range for its input. Weights get a
// scale for each output channel, by recipe.
void quantize(graph::Graph& graph, const Precisions& precisions, const Logger& logger);

// Gives the other products FP16 or BF16 operands where those are asked for, and layers their types.
void narrow_floats(graph::Graph& graph, const Precisions& precisions, const Logger& logger);

// Whether a product that was left with FP32 operands may round them to TF32.
bool allows_tf32(graph::Value product, const Precisions& precisions);

// Makes products of 8-bit operands from those of dequantised or centred ones, and keeps pools and movement in 8 bits.
void use_narrow_products(graph::Graph& graph, const NarrowKernels& kernels);

// Moves the scale that quantises a narrow product's result into the constants before it.
void fold_requantization(graph::Graph& graph);

}  // namespace trivet::passes
