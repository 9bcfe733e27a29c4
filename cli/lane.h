#pragma once

#include <array>
#include <optional>
#include <vector>

#include "contexts.h"
#include "stopwatch.h"
#include "timings.h"
#include "trivet/streams.h"

namespace trivet::cli {

// The moment that times count from, on the device and on the host.
struct Origin {
  explicit Origin(const Device& device);

  Event event;
  Stopwatch clock;
};

// One context's queries. Two are under way at once, so that one's copies overlap the other's run, and a GPU never waits
// for the host. They share their memory: the inputs never change, and only the last outputs are kept.
class Lane {
 public:
  Lane(const Device& device, BoundContext& bound, int number, const Options& options);

  // Gets a GPU's first runs out of the way, which allocate and record graphs.
  void prime();
  // Returns why it cannot, if so.
  Status capture_run();

  // Queues a query, after waiting for the older of the two that are under way.
  void launch(const Origin& origin, std::vector<QueryTimes>& finished);
  void drain(const Origin& origin, std::vector<QueryTimes>& finished);

  // For queries that leave out their copies.
  void copy_in_now();
  void copy_out_now();

 private:
  struct Span {
    Event start, end;
  };
  struct Query {
    Span copy_in, compute, copy_out;
    std::optional<Interval> enqueue;  // While it is under way
  };

  void create_events(bool sleeps);
  void copy_in();
  void copy_out();
  void finish(Query& query, const Origin& origin, std::vector<QueryTimes>& finished) const;

  const Device& device_;
  BoundContext& bound_;
  int number_;
  bool copies_, may_sleep_;
  Stream compute_, in_, out_;
  Replay replay_;
  std::array<Query, 2> queries_;
  size_t launched_ = 0;
};

}  // namespace trivet::cli
