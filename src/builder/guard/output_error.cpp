#include "builder/guard/output_error.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/dtype.h"
#include "builder/tensor_elements.h"

namespace trivet::builder {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// With 4, random halves of DistilBERT's sentences bound the other half's error 89 to 98% of the time. But a search
// keeps whichever of its many trials was lucky on the samples, and that takes more.
constexpr double kStandardErrors = 6;
// The ranges and the raised layers were fitted to the samples, which no scatter among them shows.
constexpr double kLeastMargin = 1.1;

// Classes, positions and flags are right or wrong. Narrower integers are usually levels, such as an image's.
bool is_discrete(DType type) { return type == DType::Bool || (!is_float(type) && size_of(type) >= 4); }

double element(const Tensor& tensor, int64_t index) { return read_real(tensor.type, tensor.data.data(), index); }

struct Squares {
  double difference = 0, norm = 0;
};

Squares compare_discrete(const Tensor& actual, const Tensor& expected, int64_t begin, int64_t end) {
  Squares sums{.norm = static_cast<double>(end - begin)};
  for (int64_t i = begin; i < end; ++i) {
    const int64_t wanted = read_integer(expected.type, expected.data.data(), i);
    if (read_integer(actual.type, actual.data.data(), i) != wanted) ++sums.difference;
  }
  return sums;
}

Squares compare_real(const Tensor& actual, const Tensor& expected, int64_t begin, int64_t end) {
  Squares sums;
  for (int64_t i = begin; i < end; ++i) {
    const double wanted = element(expected, i);
    const double got = element(actual, i);
    if (std::isfinite(wanted)) {
      sums.difference += std::isfinite(got) ? (got - wanted) * (got - wanted) : kInfinity;
      sums.norm += wanted * wanted;
    } else if (std::isnan(got) && !std::isnan(wanted)) {
      sums.difference = kInfinity;
    }
  }
  return sums;
}

double squared_norm(const Tensor& tensor) {
  if (is_discrete(tensor.type)) return static_cast<double>(length_of(tensor));
  return compare_real(tensor, tensor, 0, length_of(tensor)).norm;
}

}  // namespace

OutputError::OutputError(const Tensor& actual, const Tensor& expected)
    : counts_mismatches_(is_discrete(expected.type)),
      elements_(static_cast<double>(std::max(length_of(actual), length_of(expected)))) {
  // No element can be paired with another, so all are wrong.
  if (actual.shape != expected.shape) {
    add_row(std::max(squared_norm(actual), squared_norm(expected)), squared_norm(expected));
    return;
  }
  // A batch's rows are samples too, and show how much the error varies.
  const int64_t length = length_of(expected);
  const int64_t row = length > 0 && expected.shape.size() > 1 ? length / expected.shape[0] : length;
  for (int64_t begin = 0; begin < length; begin += row) {
    const Squares sums = (counts_mismatches_ ? compare_discrete : compare_real)(actual, expected, begin, begin + row);
    add_row(sums.difference, sums.norm);
  }
}

OutputError OutputError::infinite() {
  OutputError error;
  error.difference_ = kInfinity;
  return error;
}

void OutputError::add_row(double difference, double norm) {
  ++rows_;
  difference_ += difference;
  norm_ += norm;
  difference_squared_ += difference * difference;
  norm_squared_ += norm * norm;
  difference_by_norm_ += difference * norm;
}

OutputError& OutputError::operator+=(const OutputError& other) {
  counts_mismatches_ |= other.counts_mismatches_;
  elements_ += other.elements_;
  rows_ += other.rows_;
  difference_ += other.difference_;
  norm_ += other.norm_;
  difference_squared_ += other.difference_squared_;
  norm_squared_ += other.norm_squared_;
  difference_by_norm_ += other.difference_by_norm_;
  return *this;
}

double OutputError::from_ratio(double ratio) const { return counts_mismatches_ ? ratio : std::sqrt(ratio); }

double OutputError::value() const {
  if (difference_ == 0) return 0;
  return std::isfinite(difference_) ? from_ratio(difference_ / divisor()) : kInfinity;
}

// One that is wrong this often is right in all of them one time in twenty.
double OutputError::unnoticed() const { return counts_mismatches_ && elements_ > 0 ? std::min(3 / elements_, 1.0) : 0; }

double OutputError::bound() const {
  const double least = kLeastMargin * value();
  if (least == 0 || rows_ < 2 || norm_ == 0) return least;
  // The standard error of a ratio of sums, from each row's residual: its difference less the ratio times its norm.
  const double ratio = difference_ / norm_;
  const double residuals = difference_squared_ - 2 * ratio * difference_by_norm_ + ratio * ratio * norm_squared_;
  if (!std::isfinite(residuals) || residuals <= 0) return least;
  const double standard_error = std::sqrt(residuals * rows_ / (rows_ - 1)) / norm_;
  const double margin = kStandardErrors * standard_error / ratio;
  // Squared errors have a long tail: where a few samples have most of the sum, the next few may have far more.
  return std::max(least, from_ratio(ratio * (counts_mismatches_ ? 1 + margin : std::exp(margin))));
}

}  // namespace trivet::builder
