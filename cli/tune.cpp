#include "tune.h"

#include <algorithm>
#include <optional>

#include "check.h"
#include "console.h"
#include "flags.h"
#include "measure.h"
#include "precision.h"
#include "shapes.h"
#include "trivet/builder.h"

namespace trivet::cli {
namespace {

struct Trial {
  std::optional<Precision> precision;  // None if the model's types decide.
  int64_t batch = 1;
  int streams = 1;
  double latency = 0;
  double samples_per_second = 0;
  bool fits = false, lacks_calibration = false;
  std::string flags;  // That repeat it
};

struct Spelling {
  std::string_view name, flags;
};

Spelling spell(std::optional<Precision> precision) {
  constexpr Spelling kByPrecision[] = {{"fp32", " --noTF32"},      {"tf32", ""},
                                       {"fp16", " --fp16"},        {"bf16", " --bf16"},
                                       {"int8", " --int8 --fp16"}, {"fp8", " --fp8 --fp16"}};
  return precision ? kByPrecision[static_cast<size_t>(*precision)] : Spelling{"typed", " --stronglyTyped"};
}

// Layers that cannot be quantised are FP16.
void use_precision(Options& options, Precision precision) {
  using enum Precision;
  options.no_tf32 = precision == FP32;
  options.bf16 = precision == BF16;
  options.int8 = precision == INT8;
  options.fp8 = precision == FP8;
  options.fp16 = precision == FP16 || options.int8 || options.fp8;
  if (!options.int8 && !options.fp8 && !options.max_error) {
    options.calibration_data.clear();
    options.calibration_cache.clear();
    options.tensor_ranges.clear();
  }
}

class Search {
 public:
  explicit Search(const Options& options)
      : options_(options),
        inputs_(check(Network::from_onnx_file(options.onnx)).inputs()),
        device_(open_device(options)),
        percentile_(std::ranges::max(options.percentiles)) {
    within(options.onnx.string(), [&] { check_input_names(options, inputs_); });
    Options first = options;
    first.batch = 1;
    const Profile profile = profiles_to_build(first, inputs_).front();
    for (const auto* ranges : {&profile.shapes, &profile.values}) {
      for (const auto& [name, range] : *ranges) shapes_[name] = range.opt;
    }
  }

  void run() {
    const bool is_batched = std::ranges::any_of(inputs_, has_open_batch);
    if (!is_batched) warn("Only one batch size is tried: no input's first axis is dynamic");
    for (const std::optional<Precision> precision : precisions()) {
      try {
        is_batched ? try_batches(precision) : try_streams(precision, std::nullopt);
      } catch (const Error& error) {
        if (trials_.empty()) throw;
        warn("Nothing more is tried in {}: {}", spell(precision).name, error.what());
      }
    }
    print_table();
    if (!best_ && !options_.latency_limit_ms) fail("No engine is calibrated. Give samples with --calibData.");
    if (!best_) {
      const auto least = std::ranges::min(
          trials_, {}, [](const Trial& each) { return std::pair(each.lacks_calibration, each.latency); });
      fail("Nothing meets the limit of {:g} ms. The least latency is {:g} ms, with{}", *options_.latency_limit_ms,
           least.latency, least.flags);
    }
    info("Best: {:g} samples/s with a latency of {:g} ms, from{}", best_->samples_per_second, best_->latency,
         best_->flags);
    if (!options_.save_engine.empty()) save_engine(best_engine_, options_.save_engine);
  }

 private:
  std::vector<std::optional<Precision>> precisions() const {
    using enum Precision;
    if (options_.strongly_typed) return {std::nullopt};
    std::vector<Precision> list = options_.tried_precisions;
    if (list.empty()) {
      const bool on_gpu = device_.kind() == DeviceKind::Cuda;
      list = {on_gpu && !options_.no_tf32 ? TF32 : FP32};
      if (on_gpu) list.push_back(FP16);
      if (on_gpu && options_.bf16) list.push_back(BF16);
      list.push_back(options_.fp8 ? FP8 : INT8);
    }
    return {list.begin(), list.end()};
  }

  std::vector<int> batches() const {
    if (!options_.tried_batches.empty()) return options_.tried_batches;
    for (const TensorInfo& input : inputs_) {
      if (!has_open_batch(input) || !find_by_name(options_.load_inputs, input.name)) continue;
      return {static_cast<int>(shapes_.at(input.name).at(0))};  // The file fits no other.
    }
    return {1, 2, 4, 8, 16, 32, 64, 128, 256};
  }

  // A larger batch only adds latency, so the first that misses the limit is the last.
  void try_batches(std::optional<Precision> precision) {
    constexpr double kLeastGain = 1.02;
    const bool is_given = !options_.tried_batches.empty();
    int without_gain = 0;
    double most = 0;
    for (const int batch : batches()) {
      const size_t first = trials_.size();
      try_streams(precision, batch);
      if (!trials_[first].fits) return;
      const double rate =
          std::ranges::max(std::span(trials_).subspan(first), {}, &Trial::samples_per_second).samples_per_second;
      without_gain = rate > kLeastGain * most ? 0 : without_gain + 1;
      most = std::max(most, rate);
      if (!is_given && without_gain == 2) return;
    }
  }

  void try_streams(std::optional<Precision> precision, std::optional<int> batch) {
    Options options = options_;
    options.profiles.clear();
    options.save_engine.clear();
    options.shapes = shapes_;
    for (const TensorInfo& input : inputs_) {
      if (batch && has_open_batch(input)) options.shapes.at(input.name).at(0) = *batch;
    }
    if (precision) use_precision(options, *precision);
    std::string flags(spell(precision).flags);
    if (!options.shapes.empty()) {
      flags += " --shapes=" + join(options.shapes, ",", [](const auto& entry) {
                 return formatted("{}:{}", entry.first, spell_shape(entry.second));
               });
    }
    // A CPU's streams overlap only on threads of their own.
    options.threads = options.threads || device_.kind() == DeviceKind::Cpu;
    const LoadedEngine loaded{device_, timed_build(plan_build(options), device_)};
    const bool has_fixed_batch = !inputs_.empty() && inputs_.front().shape.size() > 1;

    for (const int streams : options_.tried_streams) {
      options.streams = streams;
      std::vector<BoundContext> contexts = bind_contexts(loaded, options);
      const Measurement measurement = measure(device_, contexts, options);
      Trial trial{precision, batch.value_or(has_fixed_batch ? inputs_.front().shape.front() : 1), streams};
      trial.latency = latencies_of(measurement).percentile(percentile_);
      trial.samples_per_second = measurement.queries_per_second() * static_cast<double>(trial.batch);
      trial.fits = !options.latency_limit_ms || trial.latency <= *options.latency_limit_ms;
      trial.lacks_calibration = loaded.engine.has_placeholder_scales();
      trial.flags = formatted("{} --streams={}{}", flags, streams, options.threads && streams > 1 ? " --threads" : "");
      take(trial, loaded.engine);
      if (!trial.fits) return;
    }
  }

  // An engine whose answers mean nothing wins only if its precision was asked for.
  void take(const Trial& trial, const Engine& engine) {
    trials_.push_back(trial);
    const bool may_win = trial.fits && (!trial.lacks_calibration || !options_.tried_precisions.empty());
    if (!may_win || (best_ && best_->samples_per_second >= trial.samples_per_second)) return;
    best_ = trial;
    best_engine_ = engine;
  }

  void print_table() const {
    info("=== Tuning summary ===");
    info("Precision  Batch  Streams  {:>18}  {:>12}", formatted("Latency {:g}% (ms)", percentile_), "Samples/s");
    for (const Trial& trial : trials_) {
      info("{:<9}  {:>5}  {:>7}  {:>18.4f}  {:>12.1f}{}{}{}", spell(trial.precision).name, trial.batch, trial.streams,
           trial.latency, trial.samples_per_second, best_ && best_->flags == trial.flags ? "  best" : "",
           trial.fits ? "" : "  over the limit", trial.lacks_calibration ? "  not calibrated" : "");
    }
  }

  const Options& options_;
  std::vector<TensorInfo> inputs_;
  Device device_;
  double percentile_;
  ByName<Dims> shapes_;  // Of the dynamic inputs
  std::vector<Trial> trials_;
  std::optional<Trial> best_;
  Engine best_engine_;
};

}  // namespace

void tune(Arguments arguments) {
  const Options options = parse_arguments(
      arguments, {.command = Command::Tune, .duration_seconds = 0.3, .warm_up_ms = 100}, &Options::onnx);
  if (options.onnx.empty() || !options.load_engine.empty())
    fail("tune needs a model: trivet tune MODEL.onnx --latency=2ms");
  if (!options.runs_engine() || options.strip_weights || options.duration_seconds < 0) {
    fail("tune times each engine, so it cannot take --skipInference, --stripWeights, --target or --duration=-1");
  }
  if (options.names_new_weights()) {
    fail("tune builds with the model's own weights, so it cannot take --weights or --refitFromOnnx");
  }
  if (options.strongly_typed && !options.tried_precisions.empty()) {
    fail("--stronglyTyped takes every type from the model: it cannot be used with --precisions");
  }
  prepare(options);
  reserve_queues(options.tried_streams.back());
  Search(options).run();
}

}  // namespace trivet::cli
