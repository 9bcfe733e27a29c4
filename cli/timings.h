// What running an engine measured, as plain data. Times are in milliseconds.
#pragma once

#include <cstddef>
#include <vector>

#include "trivet/engine.h"

namespace trivet::cli {

struct Interval {
  double start = 0;  // From the end of the warm-up
  double length = 0;

  double end() const { return start + length; }
};

// Inputs in, one run, outputs out. Enqueueing is timed on the host, the rest by the device's events.
struct QueryTimes {
  int stream = 0;
  Interval enqueue, copy_in, compute, copy_out;

  double latency() const { return copy_in.length + compute.length + copy_out.length; }
  // With its waits behind other queries.
  double end_to_end() const { return copy_out.end() - copy_in.start; }
};

struct Measurement {
  size_t warm_up_queries = 0;
  std::vector<QueryTimes> queries;  // At least one, in the order in which they began to compute
  double wall_seconds = 0;

  double queries_per_second() const { return static_cast<double>(queries.size()) / wall_seconds; }
};

struct StepTimes {
  StepInfo step;
  double total = 0, mean = 0, median = 0;  // Over the runs
};

struct StepProfile {
  size_t runs = 0;
  std::vector<StepTimes> steps;  // One for each of Engine::steps()

  double total() const;
};

// Of at least one time.
class Statistics {
 public:
  explicit Statistics(std::vector<double> times);

  double min() const { return sorted_.front(); }
  double max() const { return sorted_.back(); }
  double total() const;
  double mean() const { return total() / static_cast<double>(sorted_.size()); }
  double median() const { return (sorted_[(sorted_.size() - 1) / 2] + sorted_[sorted_.size() / 2]) / 2; }
  // The least time that this percentage of them do not exceed.
  double percentile(double percent) const;

 private:
  std::vector<double> sorted_;
};

Statistics statistics_of(const Measurement& measurement, Interval QueryTimes::*part);
Statistics latencies_of(const Measurement& measurement);
Statistics end_to_end_times_of(const Measurement& measurement);

}  // namespace trivet::cli
