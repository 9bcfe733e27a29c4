#include "measure.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <future>
#include <thread>

#include "check.h"
#include "console.h"
#include "lane.h"
#include "trivet/layers.h"

namespace trivet::cli {
namespace {

void sleep_for(double milliseconds) {
  if (milliseconds > 0) std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(milliseconds));
}

// Each stream runs at least this many queries, for at least this long.
struct Goal {
  size_t queries = 0;
  double seconds = 0;

  // Such a run never reports, so it keeps nothing.
  bool is_endless() const { return seconds < 0; }
};

class Runner {
 public:
  Runner(const Device& device, std::span<BoundContext> contexts, const Options& options)
      : device_(device), options_(options), captures_(options.cuda_graph) {
    lanes_.reserve(contexts.size());
    for (BoundContext& bound : contexts) lanes_.emplace_back(device, bound, static_cast<int>(lanes_.size()), options);
  }

  Measurement measure() {
    const bool on_gpu = device_.kind() == DeviceKind::Cuda;
    if (on_gpu) prime();
    if (!on_gpu && options_.no_data_transfers) std::ranges::for_each(lanes_, &Lane::copy_in_now);
    sleep_for(options_.sleep_ms);
    const size_t warm_up_queries = run({.seconds = options_.warm_up_ms / 1000}).queries.size();

    Measurement measurement = run({static_cast<size_t>(std::max(options_.iterations, 1)), options_.duration_seconds});
    measurement.warm_up_queries = warm_up_queries;
    std::ranges::stable_sort(measurement.queries, {}, [](const QueryTimes& query) { return query.compute.start; });
    if (options_.no_data_transfers) lanes_.front().copy_out_now();
    return measurement;
  }

 private:
  void prime() {
    for (Lane& lane : lanes_) {
      lane.prime();
      if (const Status captured = captures_ ? lane.capture_run() : Status(); !captured) {
        warn("--useCudaGraph has no effect: {}", captured.message());
        captures_ = false;
      }
    }
  }

  Measurement run(const Goal& goal) {
    const Origin origin(device_);
    Measurement result;
    if (!options_.threads) {
      result.queries = drive(lanes_, goal, origin);
      result.wall_seconds = origin.clock.seconds();
      return result;
    }
    std::vector<std::future<std::vector<QueryTimes>>> threads;
    for (Lane& lane : lanes_) {
      threads.push_back(std::async(std::launch::async, [&, own = &lane] { return drive({own, 1}, goal, origin); }));
    }
    for (const auto& thread : threads) thread.wait();
    result.wall_seconds = origin.clock.seconds();
    for (auto& thread : threads) std::ranges::copy(thread.get(), std::back_inserter(result.queries));
    return result;
  }

  std::vector<QueryTimes> drive(std::span<Lane> lanes, const Goal& goal, const Origin& origin) {
    const auto is_met = [&](size_t rounds) {
      return !goal.is_endless() && rounds >= goal.queries && origin.clock.seconds() >= goal.seconds;
    };
    std::vector<QueryTimes> finished;
    try {
      for (size_t rounds = 0; !has_failed_ && !is_met(rounds); ++rounds) {
        if (rounds > 0 && options_.idle_ms > 0) {
          for (Lane& lane : lanes) lane.drain(origin, finished);
          sleep_for(options_.idle_ms);
        }
        for (Lane& lane : lanes) lane.launch(origin, finished);
        if (goal.is_endless()) finished.clear();
      }
      for (Lane& lane : lanes) lane.drain(origin, finished);
    } catch (...) {
      has_failed_ = true;
      throw;
    }
    return finished;
  }

  const Device& device_;
  const Options& options_;
  bool captures_;
  std::vector<Lane> lanes_;
  std::atomic<bool> has_failed_ = false;  // Stops the other threads.
};

}  // namespace

// A lane has three streams. By default CUDA spreads all streams over 8 queues, and those that share one hold each other
// up.
void reserve_queues(int streams) {
  if (streams > 2) setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*replace=*/0);
}

Measurement measure(const Device& device, std::span<BoundContext> contexts, const Options& options) {
  return Runner(device, contexts, options).measure();
}

StepProfile profile_steps(const LoadedEngine& loaded, Context& context, const Options& options) {
  const Stream stream = check(loaded.device.create_stream());
  const auto run = [&] {
    check(context.enqueue(stream.handle()));
    return check(context.step_milliseconds());
  };
  check(context.time_steps(true));
  // The first run prepares each step, and on a GPU the second records it.
  run();
  if (loaded.device.kind() == DeviceKind::Cuda) run();

  std::vector<StepInfo> steps = loaded.engine.steps();
  std::vector<std::vector<double>> times(steps.size());
  StepProfile profile;
  for (const Stopwatch clock;
       profile.runs < std::max(options.iterations, 1) || clock.seconds() < options.duration_seconds; ++profile.runs) {
    const std::vector<double> milliseconds = run();
    for (size_t i = 0; i < steps.size(); ++i) times[i].push_back(milliseconds[i]);
  }
  check(context.time_steps(false));
  const std::vector<std::string> names = check(layer_names(loaded.engine));
  for (size_t i = 0; i < steps.size(); ++i) {
    const Statistics statistics(std::move(times[i]));
    steps[i].name = names[i];
    profile.steps.push_back({steps[i], statistics.total(), statistics.mean(), statistics.median()});
  }
  return profile;
}

}  // namespace trivet::cli
