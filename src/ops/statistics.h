// Sums, means and the normalisations made of them. Each widens floats to work on them, and gives the type of `x`.
#pragma once

#include <vector>

#include "graph/build.h"

namespace trivet::ops {

using graph::Value;

// In both, the axes stay with size 1.
Value reduce_axes(loop::Op function, Value x, const std::vector<int>& axes);
Value mean(Value x, const std::vector<int>& axes);

// Lets the last window of an axis overhang its end, as long as it does not start in the padding there.
std::vector<graph::WindowAxis> with_partial_windows(std::vector<graph::WindowAxis> axes);
// Each window's mean. Of the padding, only what `counted` has on that axis counts towards the divisor.
Value average_pool(Value x, const std::vector<graph::WindowAxis>& axes, const std::vector<graph::WindowAxis>& counted);

Value log_softmax(Value x, int axis);

// The root of the sum of |x| ^ p, over some axes that stay with size 1, or over each window.
Value lp_norm(Value x, const std::vector<int>& axes, double p);
Value lp_pool(Value x, const std::vector<graph::WindowAxis>& axes, double p);

// Where in its channel, counted in row-major order, each window of `x` first has its element of `largest`.
Value max_pool_positions(Value x, const std::vector<graph::WindowAxis>& axes, Value largest);

// `x` with a mean of 0 and a variance of 1 over some axes, and the statistics that made it so. All are widened.
struct Standardized {
  Value x, mean, variance, inverse_deviation;
};
Standardized standardize(Value x, const std::vector<int>& axes, float epsilon);
// The same for a mean that is taken to be 0, which leaves a root mean square of 1.
Standardized standardize_about_zero(Value x, const std::vector<int>& axes, float epsilon);

// Over each group of neighbouring channels of [N, C, spatial...]. The result is widened.
Value standardize_groups(Value x, int64_t groups, float epsilon);
Value standardize_channels(Value x, float epsilon);

// The four tensors broadcast to `x`.
struct BatchNorm {
  Value scale, bias, mean, variance;
  float epsilon;
};
Value batch_norm(Value x, const BatchNorm& norm);

// x / (bias + alpha * m) ^ beta, where m is the mean square over `size` neighbouring channels.
struct ResponseNorm {
  int64_t size;
  float alpha, beta, bias;
};
Value local_response_norm(Value x, const ResponseNorm& norm);

}  // namespace trivet::ops
