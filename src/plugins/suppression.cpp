// Non-maximum suppression with results of a fixed shape, so that no run waits for the device.
#include <cmath>

#include "graph/irregular.h"
#include "onnx/arguments.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/elementwise.h"
#include "ops/ordering.h"
#include "plugins/built_in.h"

namespace trivet::plugins {
namespace {

using loop::Op;
using network::NodeContext;
using ops::flatten;
using ops::unsqueeze;

// Of an image's pairs of a box and a class, only this many of the best take part, as in TensorRT.
constexpr int64_t kMostCandidates = 5000;
constexpr Range kCounts{1, INT32_MAX};
constexpr Range kClasses{INT32_MIN, INT32_MAX};

Value whole(Value like, const Dim& value) { return size_value(*like->graph, value); }
Value along_rows(Value x, Value positions) { return gather(x, {1}, {positions}); }
Value count_of(Value truths, int axis) { return reduce(Op::Add, cast(truths, DType::Int64), {axis}); }
Value first_half(Value boxes) { return slice_axis(boxes, boxes->rank() - 1, 0, 2); }
Value second_half(Value boxes) { return slice_axis(boxes, boxes->rank() - 1, 2, 2); }
Value joined(Value first, Value second) { return graph::concat({first, second}, first->rank() - 1); }

// The two lower bounds, and then the two upper ones.
Value ordered(Value boxes, double margin = 0) {
  const Value first = first_half(boxes), second = second_half(boxes);
  return joined(minimum(first, second), add(maximum(first, second), scalar_like(boxes, margin)));
}

struct Detections {
  Value boxes;   // [batch, count, 1 or classes, 4]
  Value scores;  // [batch, count, classes]
};

Detections read_detections(NodeContext& node) {
  onnx::float_input(node, 0);
  onnx::float_input(node, 1);
  Value scores = node.input(1);
  if (scores->rank() == 4 && scores->shape[3] == 1) {
    scores = ops::squeeze(scores, {3});
  } else {
    onnx::input_of_rank(node, 1, 3);
  }
  const Shape& sizes = scores->shape;
  if (node.input(0)->rank() == 3)
    return {unsqueeze(onnx::input_of_shape(node, 0, {sizes[0], sizes[1], 4}), {2}), scores};
  const bool is_shared = onnx::input_of_rank(node, 0, 4)->shape[2] == 1;
  return {onnx::input_of_shape(node, 0, {sizes[0], sizes[1], is_shared ? 1 : sizes[2], 4}), scores};
}

Value without_background(Value passes, int64_t background) {
  if (background < 0) return passes;
  return both(passes, is_zero(equal(iota(*passes->graph, passes->shape[2], 2, 3), whole(passes, background))));
}

// Keys that put the best scores first, and those that do not pass last.
Value ranking(Value scores, Value passes) {
  return where(passes, ops::sort_keys(scores, true), whole(scores, INT64_MAX));
}

// [batch, chosen, 4], for the positions and classes [batch, chosen].
Value boxes_at(Value boxes, Value positions, Value classes) {
  return ops::squeeze(gather(boxes, {1, 2}, {unsqueeze(positions, {2, 3}), unsqueeze(classes, {2, 3})}), {2});
}

// The boxes are [batch, groups, length, 4], and the candidates [batch, groups].
Value suppress_groups(Value boxes, Value candidates, int64_t most, float threshold) {
  const Shape& sizes = boxes->shape;
  const Value kept = suppress(reshape(cast(boxes, DType::Float32), {sizes[0] * sizes[1], sizes[2], 4}),
                              reshape(candidates, {sizes[0] * sizes[1]}), whole(boxes, most),
                              scalar(*boxes->graph, DType::Float32, threshold));
  return reshape(kept, {sizes[0], sizes[1], sizes[2]});
}

// Where the `most` smallest keys of each row are, of those that are `kept`.
struct Choice {
  Value positions, is_real;  // [batch, most]
  Value count;               // Int32 [batch, 1]

  Choice(Value keys, Value kept, int64_t most) {
    const Value places = iota(*keys->graph, most, 1, 2);
    const Value total = minimum(count_of(kept, 1), whole(keys, most));
    positions = along_rows(graph::sort(where(kept, keys, whole(keys, INT64_MAX)), min(most, keys->shape[1])), places);
    is_real = less(places, total);
    count = cast(total, DType::Int32);
  }

  Value padded(Value x, DType type, double filler = 0) const {
    return cast(where(x->rank() == 3 ? unsqueeze(is_real, {2}) : is_real, x, scalar_like(x, filler)), type);
  }
};

// As corners. With `anchors`, the boxes are changes to those.
Value decoded(Value boxes, Value anchors, bool centred) {
  boxes = ops::promote(boxes);
  if (!centred) return anchors != nullptr ? add(ordered(boxes), ordered(ops::promote(anchors))) : boxes;
  Value centre = first_half(boxes), size = second_half(boxes);
  if (anchors != nullptr) {
    centre = add(multiply(centre, second_half(anchors)), first_half(anchors));
    size = multiply(graph::map(Op::Exp, {size}), second_half(anchors));
  }
  const Value reach = ops::affine(size, 0.5);
  return joined(subtract(centre, reach), add(centre, reach));
}

Value anchors_at(NodeContext& node, const Shape& scores, Value positions) {
  if (!node.has_input(2)) return nullptr;
  onnx::float_input(node, 2);
  const bool is_shared = onnx::input_of_rank(node, 2, 3)->shape[0] == 1;
  return along_rows(onnx::input_of_shape(node, 2, {is_shared ? 1 : scores[0], scores[1], 4}),
                    unsqueeze(positions, {2}));
}

// A score of this or more has a sigmoid of `probability` or more.
double logit(double probability) {
  if (probability <= 0 || probability >= 1) return probability <= 0 ? -HUGE_VAL : HUGE_VAL;
  return std::log(probability / (1 - probability));
}

}  // namespace

Results efficient_nms(NodeContext& node) {
  graph::Graph& graph = node.graph();
  const auto [all_boxes, all_scores] = read_detections(node);
  const Dim &count = all_scores->shape[1], &class_count = all_scores->shape[2];
  const int64_t most = integer_field(node, "max_output_boxes", kCounts);
  const bool activates = flag_field(node, "score_activation");
  const double least = number_field(node, "score_threshold");
  const Value passes =
      without_background(ops::at_most(scalar_like(all_scores, activates ? logit(least) : least), all_scores),
                         integer_field(node, "background_class", kClasses, -1));

  // The candidates of each image, best first.
  const Dim length = min(count * class_count, kMostCandidates);
  const Value keys = flatten(ranking(all_scores, passes), 1);
  const Value best = graph::sort(keys, length);
  const Value positions = divide(best, whole(best, max(class_count, 1)));
  const Value classes = graph::map(Op::Rem, {best, whole(best, max(class_count, 1))});
  const Value boxes = decoded(boxes_at(all_boxes, positions, classes), anchors_at(node, all_scores->shape, positions),
                              integer_field(node, "box_coding", {0, 1}, 0) == 1);

  // Boxes compete within a group, each of which becomes a row. Those that do not pass come after the last.
  const bool agnostic = flag_field(node, "class_agnostic");
  const Dim group_count = agnostic ? 1 : class_count;
  const Value has_passed = less(along_rows(keys, best), whole(best, INT64_MAX));
  const Value groups = where(has_passed, agnostic ? whole(best, 0) : classes, whole(best, group_count));
  const Value by_group = graph::sort(groups, length);
  const Value each_group = iota(graph, group_count, 1, 3);
  const Value starts = count_of(less(unsqueeze(groups, {1}), each_group), 2);
  const Value places = add(starts, iota(graph, agnostic ? length : min(length, count), 2, 3));
  const Value members = gather(unsqueeze(by_group, {1}), {2}, {places});
  // An overlap that equals the threshold suppresses too.
  const Value rows = suppress_groups(gather(unsqueeze(ordered(boxes), {1}), {2}, {unsqueeze(members, {3})}),
                                     count_of(equal(unsqueeze(groups, {1}), each_group), 2), most,
                                     std::nextafter(static_cast<float>(number_field(node, "iou_threshold")), -1.0F));

  const Value own_group = unsqueeze(along_rows(groups, by_group), {2});
  const Value own_place = subtract(iota(graph, length, 1, 3), along_rows(starts, own_group));
  const Value kept =
      both(ops::squeeze(gather(rows, {1, 2}, {own_group, own_place}), {2}), along_rows(has_passed, by_group));
  const Choice choice(by_group, kept, most);
  const Value chosen = along_rows(by_group, choice.positions);
  const Value scores = along_rows(flatten(all_scores, 1), along_rows(best, chosen));
  return {choice.count, choice.padded(along_rows(boxes, unsqueeze(chosen, {2})), all_boxes->type),
          choice.padded(activates ? ops::sigmoid(scores) : scores, all_boxes->type),
          choice.padded(along_rows(classes, chosen), DType::Int32)};
}

Results batched_nms(NodeContext& node) {
  const auto [all_boxes, all_scores] = read_detections(node);
  const Dim &batch = all_scores->shape[0], &class_count = all_scores->shape[2];
  node.graph().require_equal(class_count, integer_field(node, "numClasses", kCounts),
                             formatted("input {} must have numClasses scores for each box", node.describe_input(1)));
  node.graph().require_equal(all_boxes->shape[2], flag_field(node, "shareLocation") ? 1 : class_count,
                             formatted("input {} must have one box for all classes with shareLocation, and one for "
                                       "each without",
                                       node.describe_input(0)));
  const int64_t most = integer_field(node, "keepTopK", kCounts);
  const Value passes =
      without_background(less(scalar_like(all_scores, number_field(node, "scoreThreshold")), all_scores),
                         integer_field(node, "backgroundLabelId", kClasses, -1));

  // The candidates of each class, best first.
  const Dim length = min(all_scores->shape[1], integer_field(node, "topK", kCounts));
  const Value keys = permute(ranking(all_scores, passes), {0, 2, 1});
  const Value best = reshape(graph::sort(flatten(keys, 2), length), {batch, class_count, length});
  // Caffe's boxes include their last pixel.
  const bool counts_pixels = !flag_field(node, "isNormalized", true) && flag_field(node, "caffeSemantics", true);
  const Value rows = gather(permute(all_boxes, {0, 2, 1, 3}), {2}, {unsqueeze(best, {3})});
  const Value kept = suppress_groups(ordered(ops::promote(rows), counts_pixels ? 1 : 0), count_of(passes, 1), most,
                                     static_cast<float>(number_field(node, "iouThreshold")));

  const Choice choice(flatten(gather(keys, {2}, {best}), 1), flatten(kept, 1), most);
  const Value positions = along_rows(flatten(best, 1), choice.positions);
  const Value classes = divide(choice.positions, whole(best, max(length, 1)));
  Value boxes = boxes_at(all_boxes, positions, classes);
  if (flag_field(node, "clipBoxes", true)) boxes = minimum(ops::relu(boxes), scalar_like(boxes, 1));
  const Value scores = gather(all_scores, {1, 2}, {unsqueeze(positions, {2}), unsqueeze(classes, {2})});
  return {choice.count, choice.padded(boxes, all_boxes->type),
          choice.padded(ops::squeeze(scores, {2}), all_boxes->type), choice.padded(classes, all_boxes->type, -1)};
}

}  // namespace trivet::plugins
