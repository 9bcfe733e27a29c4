// How far an engine's output is from FP32's. docs/precision.md defines it.
#pragma once

#include "trivet/engine.h"

namespace trivet::builder {

// That of one output, pooled over any number of samples.
class OutputError {
 public:
  OutputError() = default;
  OutputError(const Tensor& actual, const Tensor& expected);
  static OutputError infinite();

  OutputError& operator+=(const OutputError& other);

  double value() const;
  // With a margin, so that as many other inputs of the same kind are unlikely to have more.
  double bound() const;
  // The most that may well escape this many samples altogether. It is 0 unless elements are right or wrong.
  double unnoticed() const;

 private:
  void add_row(double difference, double norm);
  double from_ratio(double ratio) const;
  double divisor() const { return norm_ > 0 ? norm_ : elements_; }

  bool counts_mismatches_ = false;
  double elements_ = 0, rows_ = 0;
  // Sums over rows: of their squared distances from FP32's, of FP32's squared norms, and of the products of those two.
  double difference_ = 0, norm_ = 0;
  double difference_squared_ = 0, norm_squared_ = 0, difference_by_norm_ = 0;
};

}  // namespace trivet::builder
