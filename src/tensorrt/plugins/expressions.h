// IExprBuilder over Dim.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>

#include "shape/shape.h"
#include "trivet/tensorrt/NvInferRuntimePlugin.h"

namespace trivet::tensorrt {

// A size that a plugin writes to an output has two meanings: its upper bound decides the memory that the plugin is
// given, and its value the shape that later layers see. So an expression is a function of those sizes.
class Expressions final : public nvinfer1::IExprBuilder {
 public:
  using Sizes = std::map<int, Dim>;  // By the output that holds each

  ~Expressions() override = default;

  const nvinfer1::IDimensionExpr* constant(int64_t value) noexcept override;
  const nvinfer1::IDimensionExpr* operation(nvinfer1::DimensionOperation op, const nvinfer1::IDimensionExpr& first,
                                            const nvinfer1::IDimensionExpr& second) noexcept override;
  const nvinfer1::IDimensionExpr* declareSizeTensor(int32_t output, const nvinfer1::IDimensionExpr& opt,
                                                    const nvinfer1::IDimensionExpr& upper) noexcept override;

  nvinfer1::DimsExprs of(const Shape& shape);
  const Sizes& upper_bounds() const { return upper_bounds_; }
  // Throws if an expression is not one of this builder's, or if any that it was asked for could not be made.
  Shape shape_of(const nvinfer1::DimsExprs& expressions, const Sizes& sizes) const;

 private:
  struct Expression final : nvinfer1::IDimensionExpr {
    ~Expression() override = default;
    bool isConstant() const noexcept override { return !from_sizes && bound.is_constant(); }
    int64_t getConstantValue() const noexcept override { return isConstant() ? bound.constant_term() : INT64_MIN; }
    bool isSizeTensor() const noexcept override { return is_size; }
    Dim at(const Sizes& sizes) const { return from_sizes ? from_sizes(sizes) : bound; }

    Dim bound;
    std::function<Dim(const Sizes&)> from_sizes;  // Null if it uses none.
    bool is_size = false;
  };

  const Expression& own(const nvinfer1::IDimensionExpr* expression) const;
  // A plugin dereferences what it gets, so a failure is kept for later.
  const Expression* make(const std::function<void(Expression&)>& fill) noexcept;

  std::deque<Expression> made_;
  Sizes upper_bounds_;
  std::string failure_;
};

}  // namespace trivet::tensorrt
