#include "measure.h"

#include <algorithm>

#include "check.h"
#include "stopwatch.h"

namespace trivet::cli {
namespace {

// A query from its launch until its times are read.
class Query {
 public:
  explicit Query(const Device& device)
      : started_(check(device.create_event())),
        copied_in_(check(device.create_event())),
        computed_(check(device.create_event())),
        finished_(check(device.create_event())) {}

  void launch(Stream& stream, Context& context, const Bindings& bindings, const Stopwatch& clock) {
    check(stream.record(started_));
    for (const Binding& input : bindings.inputs) check(stream.copy(input.device.get(), input.host.get(), input.bytes));
    check(stream.record(copied_in_));
    enqueue_.start = clock.milliseconds();
    check(context.enqueue(stream.handle()));
    enqueue_.length = clock.milliseconds() - enqueue_.start;
    check(stream.record(computed_));
    for (const Binding& output : bindings.outputs) {
      check(stream.copy(output.host.get(), output.device.get(), output.bytes));
    }
    check(stream.record(finished_));
  }

  QueryTimes wait(const Event& origin) const {
    check(finished_.synchronize());
    const auto between = [&](const Event& start, const Event& end) {
      return Interval{check(start.milliseconds_since(origin)), check(end.milliseconds_since(start))};
    };
    return {0, enqueue_, between(started_, copied_in_), between(copied_in_, computed_), between(computed_, finished_)};
  }

 private:
  Event started_, copied_in_, computed_, finished_;
  Interval enqueue_;
};

class Runner {
 public:
  Runner(const Device& device, Context& context, const Bindings& bindings)
      : context_(context),
        bindings_(bindings),
        stream_(check(device.create_stream())),
        origin_(check(device.create_event())),
        queries_{Query(device), Query(device)} {}

  // Runs at least `count` queries for at least `seconds`, and hands each one's times to `take`. The next query is
  // queued before the last is awaited, so that a GPU's times do not include waiting for the host.
  template <class Take>
  void run(size_t count, double seconds, Take take) {
    check(stream_.record(origin_));
    const Stopwatch stopwatch;
    size_t launched = 0;
    for (; launched < count || stopwatch.seconds() < seconds; ++launched) {
      queries_[launched % 2].launch(stream_, context_, bindings_, stopwatch);
      if (launched > 0) take(queries_[(launched - 1) % 2].wait(origin_));
    }
    if (launched > 0) take(queries_[(launched - 1) % 2].wait(origin_));
  }

 private:
  Context& context_;
  const Bindings& bindings_;
  Stream stream_;
  Event origin_;
  Query queries_[2];
};

}  // namespace

Measurement measure(const Device& device, Context& context, const Bindings& bindings, const Options& options) {
  Runner runner(device, context, bindings);
  Measurement measurement;
  const auto discard = [&](const QueryTimes& /*times*/) { ++measurement.warm_up_queries; };
  runner.run(0, options.warm_up_ms / 1000, discard);
  // A run without end never reports, so it keeps nothing.
  if (options.duration_seconds < 0) runner.run(SIZE_MAX, 0, discard);

  const Stopwatch stopwatch;
  runner.run(std::max(options.iterations, 1), options.duration_seconds,
             [&](const QueryTimes& times) { measurement.queries.push_back(times); });
  measurement.wall_seconds = stopwatch.seconds();
  return measurement;
}

StepProfile profile_steps(const LoadedEngine& loaded, Context& context, const Options& options) {
  const Stream stream = check(loaded.device.create_stream());
  const std::vector<StepInfo> steps = loaded.engine.steps();
  std::vector<std::vector<double>> times(steps.size());
  StepProfile profile;
  check(context.time_steps(true));
  for (const Stopwatch clock;
       profile.runs < std::max(options.iterations, 1) || clock.seconds() < options.duration_seconds; ++profile.runs) {
    check(context.enqueue(stream.handle()));
    const std::vector<double> run = check(context.step_milliseconds());
    for (size_t i = 0; i < steps.size(); ++i) times[i].push_back(run[i]);
  }
  check(context.time_steps(false));
  for (size_t i = 0; i < steps.size(); ++i) {
    const Statistics statistics(std::move(times[i]));
    profile.steps.push_back({steps[i], statistics.total(), statistics.mean(), statistics.median()});
  }
  return profile;
}

}  // namespace trivet::cli
