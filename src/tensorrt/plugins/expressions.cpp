#include "tensorrt/plugins/expressions.h"

#include <algorithm>

#include "base/error.h"

namespace trivet::tensorrt {
namespace {

using nvinfer1::DimensionOperation;
using nvinfer1::IDimensionExpr;

Dim divided(const Dim& a, const Dim& b) {
  if (b == 0) fail("a size is divided by 0");
  return provably_less(b, 0) ? floor_div(-a, -b) : floor_div(a, max(b, 1));
}

Dim apply(DimensionOperation op, const Dim& a, const Dim& b) {
  switch (op) {
    case DimensionOperation::kSUM: return a + b;
    case DimensionOperation::kPROD: return a * b;
    case DimensionOperation::kMAX: return max(a, b);
    case DimensionOperation::kMIN: return min(a, b);
    case DimensionOperation::kSUB: return a - b;
    case DimensionOperation::kEQUAL: return if_equal(a, b);
    case DimensionOperation::kLESS: return if_less(a, b);
    case DimensionOperation::kFLOOR_DIV: return divided(a, b);
    case DimensionOperation::kCEIL_DIV: return -divided(-a, b);
  }
  fail("{} is not a DimensionOperation", static_cast<int>(op));
}

}  // namespace

const Expressions::Expression* Expressions::make(const std::function<void(Expression&)>& fill) noexcept {
  Expression& made = made_.emplace_back();
  try {
    fill(made);
  } catch (const Error& error) {
    if (failure_.empty()) failure_ = error.what();
  }
  return &made;
}

const Expressions::Expression& Expressions::own(const IDimensionExpr* expression) const {
  const auto found = std::ranges::find_if(made_, [&](const Expression& each) { return &each == expression; });
  if (found == made_.end()) fail("a size is null, or is not from this call's IExprBuilder");
  return *found;
}

const IDimensionExpr* Expressions::constant(int64_t value) noexcept {
  return make([&](Expression& made) { made.bound = value; });
}

const IDimensionExpr* Expressions::operation(DimensionOperation op, const IDimensionExpr& first,
                                             const IDimensionExpr& second) noexcept {
  return make([&](Expression& made) {
    const Expression &a = own(&first), &b = own(&second);
    made.bound = apply(op, a.bound, b.bound);
    if (!a.from_sizes && !b.from_sizes) return;
    made.from_sizes = [op, &a, &b](const Sizes& sizes) { return apply(op, a.at(sizes), b.at(sizes)); };
  });
}

const IDimensionExpr* Expressions::declareSizeTensor(int32_t output, const IDimensionExpr& /*opt*/,
                                                     const IDimensionExpr& upper) noexcept {
  return make([&](Expression& made) {
    made.bound = upper_bounds_[output] = own(&upper).bound;
    made.from_sizes = [output](const Sizes& sizes) { return sizes.at(output); };
    made.is_size = true;
  });
}

nvinfer1::DimsExprs Expressions::of(const Shape& shape) {
  if (shape.size() > nvinfer1::Dims::MAX_DIMS) fail("a plugin takes 8 sizes at most, not {}", to_string(shape));
  nvinfer1::DimsExprs expressions{};
  for (const Dim& size : shape) {
    expressions.d[expressions.nbDims++] = make([&](Expression& made) { made.bound = size; });
  }
  return expressions;
}

Shape Expressions::shape_of(const nvinfer1::DimsExprs& expressions, const Sizes& sizes) const {
  if (!failure_.empty()) throw Error(failure_);
  if (expressions.nbDims < 0 || expressions.nbDims > nvinfer1::Dims::MAX_DIMS) fail("nbDims is {}", expressions.nbDims);
  Shape shape;
  for (const IDimensionExpr* size : std::span(expressions.d, expressions.nbDims)) shape.push_back(own(size).at(sizes));
  return shape;
}

}  // namespace trivet::tensorrt
