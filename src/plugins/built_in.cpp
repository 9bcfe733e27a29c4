#include "plugins/built_in.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/error.h"
#include "base/overloaded.h"
#include "ops/axes.h"

namespace trivet::plugins {
namespace {

using network::NodeContext;

template <Results (*Compose)(NodeContext&)>
Value expand(NodeContext& node) {
  set_results(node, Compose(node));
  return nullptr;
}

// Its count is a scalar for each member of the batch.
Results static_batched_nms(NodeContext& node) {
  Results results = batched_nms(node);
  results[0] = ops::squeeze(results[0], {1});
  return results;
}

}  // namespace

std::span<const BuiltIn> built_ins() {
  const auto batched_fields = [] {
    return std::vector<FieldInfo>{
        {"shareLocation"},        {"backgroundLabelId"},  {"numClasses"},   {"topK"},      {"keepTopK"},
        {"scoreThreshold", true}, {"iouThreshold", true}, {"isNormalized"}, {"clipBoxes"}, {"scoreBits"},
        {"caffeSemantics"}};
  };
  // clang-format off
  static const BuiltIn kAll[] = {
      {"EfficientNMS_TRT", 1, 4,
       {{"score_threshold", true}, {"iou_threshold", true}, {"max_output_boxes"}, {"background_class"},
        {"score_activation"}, {"class_agnostic"}, {"box_coding"}},
       expand<efficient_nms>},
      {"BatchedNMSDynamic_TRT", 1, 4, batched_fields(), expand<batched_nms>},
      {"BatchedNMS_TRT", 1, 4, batched_fields(), expand<static_batched_nms>},
      {"InstanceNormalization_TRT", 3, 1,
       {{"epsilon", true}, {"scales", true}, {"bias", true}, {"relu"}, {"alpha", true}},
       expand<instance_normalization>},
      {"ROIAlign_TRT", 2, 1,
       {{"coordinate_transformation_mode"}, {"mode"}, {"output_height"}, {"output_width"}, {"sampling_ratio"},
        {"spatial_scale", true}},
       expand<roi_align>},
      {"ModulatedDeformConv2d", 2, 1,
       {{"stride"}, {"padding"}, {"dilation"}, {"group"}, {"deformable_group"}},
       expand<modulated_deformable_convolution>},
      {"MultiscaleDeformableAttnPlugin_TRT", 2, 1, {}, expand<multiscale_deformable_attention>},
  };
  // clang-format on
  return kAll;
}

const BuiltIn* find_built_in(std::string_view kind) {
  const auto found = std::ranges::find(built_ins(), kind.substr(kind.rfind('.') + 1), &BuiltIn::name);
  return found == built_ins().end() ? nullptr : &*found;
}

std::vector<double> numbers_field(NodeContext& node, const std::string& name) {
  using Numbers = std::vector<double>;
  const auto found = node.record().attributes.find(name);
  if (found == node.record().attributes.end()) return {};
  const Overloaded convert{[](int64_t value) { return Numbers{static_cast<double>(value)}; },
                           [](float value) { return Numbers{value}; },
                           [](const std::vector<int64_t>& values) { return Numbers(values.begin(), values.end()); },
                           [](const std::vector<float>& values) { return Numbers(values.begin(), values.end()); },
                           [](const network::Array& array) {
                             Numbers values(element_count(to_shape(array.shape)).value());
                             for (int64_t i = 0; i < std::ssize(values); ++i)
                               values[i] = read_real(array.type, array.data.data(), i);
                             return values;
                           },
                           [&](const auto&) -> Numbers { fail(R"(the field "{}" must hold numbers)", name); }};
  return std::visit(convert, found->second);
}

double number_field(NodeContext& node, const std::string& name, std::optional<double> otherwise) {
  const std::vector<double> values = numbers_field(node, name);
  if (values.size() > 1) fail(R"(the field "{}" has {} numbers, but must have one)", name, values.size());
  if (!values.empty()) return values.front();
  if (!otherwise) fail(R"(the field "{}" is missing)", name);
  return *otherwise;
}

int64_t integer_field(NodeContext& node, const std::string& name, Range range, std::optional<double> otherwise) {
  const double value = number_field(node, name, otherwise);
  if (value != std::floor(value) || value < static_cast<double>(range.min) || value > static_cast<double>(range.max)) {
    fail(R"(the field "{}" is {}, but must be an integer from {} to {})", name, value, range.min, range.max);
  }
  return static_cast<int64_t>(value);
}

bool flag_field(NodeContext& node, const std::string& name, bool otherwise) {
  return number_field(node, name, otherwise ? 1 : 0) != 0;
}

}  // namespace trivet::plugins
