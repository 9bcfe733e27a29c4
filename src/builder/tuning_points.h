// The sizes at which the tuner times a plan's steps.
#pragma once

#include <vector>

#include "base/thread_pool.h"
#include "builder/point.h"
#include "lower/lower.h"

namespace trivet::builder {

class TuningPoints {
 public:
  // An optimum that the network does not accept is moved within its range. Where that was a guess, for an axis of any
  // size, the plan's profile gets the new one.
  TuningPoints(plan::Plan& plan, ThreadPool& pool);

  // One for each profile.
  std::vector<const Point*> optima() const;

  // Those, each profile's smallest and largest shapes, and some between, where they differ enough; the least work
  // first. Only points at which the step can run and is neither empty nor huge, so there may be none.
  std::vector<const Point*> of_step(const lower::OpenStep& open);

 private:
  struct OfProfile {
    PointMaker maker;
    Dims knobs;  // The optimum's
    Point optimum;
    Point least;
    std::vector<Point> larger;  // From the largest shapes down by halves
    std::vector<Point> near;    // A few halvings and doublings from the optimum
  };

  void add_extremes();

  const plan::Plan& plan_;
  std::vector<OfProfile> profiles_;
  bool has_extremes_ = false;
};

// Infinite if a size is impossible.
double total_bytes(const plan::Plan& plan, std::span<const plan::BufferId> buffers, const Symbols& symbols);

}  // namespace trivet::builder
