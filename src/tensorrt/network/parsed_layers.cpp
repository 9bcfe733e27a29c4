#include "tensorrt/network/parsed_layers.h"

namespace trivet::tensorrt {

Value get_parsed(const Layer& layer, const std::string&, network::Attribute&) {
  fail("it was parsed from ONNX's {}, which has no such setting", layer.node.kind);
}

void set_parsed(Layer& layer, const std::string&, const Value&) {
  fail("it was parsed from ONNX's {}, which has no such setting", layer.node.kind);
}

void check_parsed_input(const Layer&, int) {}

bool convert_parsed_output(Layer&, DType) { return false; }

std::optional<nvinfer1::WeightsRole> parsed_role(const Layer&, int) { return std::nullopt; }

}  // namespace trivet::tensorrt
