#include "builder/tuning_points.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "plan/commands.h"

namespace trivet::builder {
namespace {

// Bytes alone bound no time: attention's grows with their square.
struct Budget {
  double bytes, microseconds;
};
// Past the first a problem fills any GPU, and a smaller one has the same best tactic. Past the second, timing it would
// take too much time and memory.
constexpr Budget kEnough{256e6, 2e3}, kMost{2e9, 5e4};
// Within this a problem is a wave or two of tiles, so the best tile changes with each doubling.
constexpr Budget kSmall{256e6, 50};

int64_t least_not_empty(const Knob& knob) { return std::clamp<int64_t>(1, knob.min, knob.max); }

// What a size might have to be: the sides of a broken requirement, common sizes, and its neighbours.
Dims alternatives_to(int64_t size, const Point& point) {
  constexpr int64_t kLargestTried = 1 << 14, kFarthest = 16;
  Dims sizes = point.broken_sides;
  sizes.insert(sizes.end(), {256, 128, 64, 32, 384, 512, 640, 1024, 16, 8, 4, 3, 2, 1});
  for (int64_t step = 1; step <= kFarthest && size <= kLargestTried; ++step) {
    sizes.insert(sizes.end(), {size + step, size - step});
  }
  std::erase_if(sizes, [](int64_t each) { return each < 1 || each > kLargestTried; });
  return sizes;
}

// Moves the knobs, one alone or all of one size together, for as long as that satisfies more of the sizing.
Point nearest_accepted(const PointMaker& maker, Dims& values) {
  int tries_left = 1000;
  Point best = maker.at(values);
  const auto improves = [&](size_t knob, int64_t size, bool together) {
    Dims moved = values;
    for (size_t i = 0; i < moved.size(); ++i) {
      const Knob& limits = maker.knobs()[i];
      if (i == knob || (together && values[i] == values[knob])) moved[i] = std::clamp(size, limits.min, limits.max);
    }
    if (moved == values || tries_left-- <= 0) return false;
    Point point = maker.at(moved);
    if (point.commands_passed <= best.commands_passed) return false;
    best = std::move(point);
    values = std::move(moved);
    return true;
  };
  // From the last, since a batch comes first and is seldom at fault.
  const auto improve = [&] {
    for (size_t knob = values.size(); knob-- > 0;) {
      for (const int64_t size : alternatives_to(values[knob], best)) {
        if (improves(knob, size, true) || improves(knob, size, false)) return true;
      }
    }
    return false;
  };
  while (!best.is_accepted && !best.lacks_shape_tensors && improve()) continue;
  return best;
}

// Each halves, or doubles, the knob that is farthest from that end of its range, along with its equals.
void add_rungs(const PointMaker& maker, Dims values, bool upwards, std::vector<Point>& points) {
  constexpr int kRungs = 3;
  const std::vector<Knob>& knobs = maker.knobs();
  const auto room = [&](size_t i) -> int64_t {
    if (!knobs[i].symbol || knobs[i].max == kLongestAxis || values[i] <= 0) return 0;
    return upwards ? knobs[i].max / values[i] : values[i] / std::max<int64_t>(knobs[i].min, 1);
  };
  for (int rung = 0; rung < kRungs && !knobs.empty(); ++rung) {
    size_t farthest = 0;
    for (size_t i = 0; i < knobs.size(); ++i) farthest = room(i) > room(farthest) ? i : farthest;
    const int64_t most_room = room(farthest), size = values[farthest];
    if (most_room < 2) return;
    for (size_t i = 0; i < knobs.size(); ++i) {
      if (values[i] == size && room(i) == most_room) values[i] = upwards ? 2 * size : size / 2;
    }
    points.push_back(maker.at(values));
  }
}

void record_optimum(plan::Plan& plan, Profile& profile, const Point& optimum) {
  for (const plan::BufferId id : plan.inputs) {
    const plan::Buffer& input = plan.buffers[id];
    if (is_static(input.shape)) continue;
    ShapeRange& range = profile.shapes.at(input.name);
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      if (range.max[axis] == kLongestAxis) range.opt[axis] = input.shape[axis].evaluate(optimum.symbols);
    }
  }
}

// 0 if the step cannot be timed at the point, or needs more than the budget there.
int64_t work_at(const plan::Plan& plan, const lower::OpenStep& open, const Point& point, const Budget& budget) {
  const plan::LoopCall& reference = open.choice.reference;
  if (!point.is_accepted || !point.can_run[open.step]) return 0;
  if (total_bytes(plan, reference.operands, point.symbols) > budget.bytes) return 0;
  std::vector<int> symbols;
  plan::list_symbols(reference, symbols);
  for (const plan::BufferId id : reference.operands) {
    for (const Dim& size : plan.buffers[id].shape) size.list_symbols(symbols);
  }
  if (std::ranges::any_of(symbols, [&](int id) { return point.is_stray[id]; })) return 0;
  const int64_t work = open.choice.work.evaluate(point.symbols);
  const auto is_quick = [&](const lower::Candidate& each) {
    return each.estimate(point.symbols) <= budget.microseconds;
  };
  return work > 0 && std::ranges::any_of(open.choice.candidates, is_quick) ? work : 0;
}

}  // namespace

double total_bytes(const plan::Plan& plan, std::span<const plan::BufferId> buffers, const Symbols& symbols) {
  double total = 0;
  try {
    for (const plan::BufferId id : buffers) {
      double bytes = size_of(plan.buffers[id].type);
      for (const int64_t size : evaluate(plan.buffers[id].shape, symbols)) {
        if (size < 0) return HUGE_VAL;
        bytes *= static_cast<double>(size);
      }
      total += bytes;
    }
  } catch (const Error&) {
    return HUGE_VAL;
  }
  return total;
}

TuningPoints::TuningPoints(plan::Plan& plan, ThreadPool& pool) : plan_(plan) {
  for (const Profile& profile : plan::profiles_of(plan)) {
    const PointMaker maker(plan, profile, pool);
    Dims values;
    for (const Knob& knob : maker.knobs()) {
      values.push_back(knob.symbol ? std::max(knob.opt, least_not_empty(knob)) : knob.opt);
    }
    Point optimum = nearest_accepted(maker, values);
    if (optimum.is_accepted && !plan.profiles.empty()) record_optimum(plan, plan.profiles[profiles_.size()], optimum);
    profiles_.push_back({maker, values, std::move(optimum)});
  }
}

void TuningPoints::add_extremes() {
  for (OfProfile& profile : profiles_) {
    Dims least, most;
    for (const Knob& knob : profile.maker.knobs()) {
      least.push_back(least_not_empty(knob));
      most.push_back(knob.max);
    }
    profile.least = profile.maker.at(least);
    for (const bool upwards : {false, true}) add_rungs(profile.maker, profile.knobs, upwards, profile.near);
    while (most != profile.knobs) {
      if (Point point = profile.maker.at(most); point.is_accepted) profile.larger.push_back(std::move(point));
      for (size_t i = 0; i < most.size(); ++i) {
        most[i] = most[i] > 0 ? std::max(profile.knobs[i], most[i] / 2) : profile.knobs[i];
      }
    }
  }
  has_extremes_ = true;
}

std::vector<const Point*> TuningPoints::optima() const {
  std::vector<const Point*> points;
  for (const OfProfile& profile : profiles_) points.push_back(&profile.optimum);
  return points;
}

std::vector<const Point*> TuningPoints::of_step(const lower::OpenStep& open) {
  if (!has_extremes_) add_extremes();
  std::map<int64_t, const Point*> by_work;
  for (const Point* optimum : optima()) {
    if (const int64_t work = work_at(plan_, open, *optimum, kMost)) by_work.emplace(work, optimum);
  }
  const auto add_if_distinct = [&](const Point& point, const Budget& budget) {
    const int64_t work = work_at(plan_, open, point, budget);
    const auto near = by_work.upper_bound(work / 2);
    if (work > 0 && (near == by_work.end() || near->first / 2 >= work)) by_work.emplace(work, &point);
    return work > 0;
  };
  for (const OfProfile& profile : profiles_) {
    add_if_distinct(profile.least, kEnough);
    for (const Point& point : profile.larger) {
      if (add_if_distinct(point, kEnough)) break;
    }
    for (const Point& point : profile.near) add_if_distinct(point, kSmall);
  }
  std::vector<const Point*> points;
  for (const auto& [work, point] : by_work) points.push_back(point);
  return points;
}

}  // namespace trivet::builder
