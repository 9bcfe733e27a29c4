#include "timings.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace trivet::cli {
namespace {

template <class Time>
Statistics over_queries(const Measurement& measurement, Time time) {
  std::vector<double> times(measurement.queries.size());
  std::ranges::transform(measurement.queries, times.begin(), time);
  return Statistics(std::move(times));
}

}  // namespace

double StepProfile::total() const {
  double sum = 0;
  for (const StepTimes& times : steps) sum += times.total;
  return sum;
}

Statistics::Statistics(std::vector<double> times) : sorted_(std::move(times)) { std::ranges::sort(sorted_); }

double Statistics::total() const { return std::accumulate(sorted_.begin(), sorted_.end(), 0.0); }

double Statistics::percentile(double percent) const {
  const auto count = static_cast<double>(sorted_.size());
  // Less a little, since 99.9% of 1000 comes to just over 999.
  const double rank = std::ceil(count * percent / 100 - 1e-6);
  return sorted_[static_cast<size_t>(std::clamp(rank, 1.0, count)) - 1];
}

Statistics statistics_of(const Measurement& measurement, Interval QueryTimes::*part) {
  return over_queries(measurement, [&](const QueryTimes& query) { return (query.*part).length; });
}

Statistics latencies_of(const Measurement& measurement) { return over_queries(measurement, &QueryTimes::latency); }

Statistics end_to_end_times_of(const Measurement& measurement) {
  return over_queries(measurement, &QueryTimes::end_to_end);
}

}  // namespace trivet::cli
