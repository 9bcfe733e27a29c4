#include "builder/guard/accuracy_guard.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "builder/compile.h"
#include "builder/guard/repair.h"
#include "builder/samples.h"
#include "runtime/refit.h"

namespace trivet::builder {
namespace {

// Tuned kernels sum in another order than the trials' did. If that breaks the limit, the search aims lower.
constexpr int kMostAttempts = 3;
constexpr double kTightening = 0.7;

std::string_view flag_of(Precision precision) {
  constexpr std::string_view kFlags[] = {"fp32", "tf32", "fp16", "bf16", "int8", "fp8"};
  return kFlags[static_cast<int>(precision)];
}

std::string_view flag_of(CalibrationMethod method) {
  constexpr std::string_view kFlags[] = {"entropy", "minmax", "percentile"};
  return kFlags[static_cast<int>(method)];
}

std::string for_shell(std::string_view word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-./:,").find(c) != std::string_view::npos;
  };
  if (std::ranges::all_of(word, is_plain)) return std::string(word);
  return "'" + join(word, "", [](char c) { return c == '\'' ? std::string("'\\''") : std::string(1, c); }) + "'";
}

std::string describe(double error) { return std::isfinite(error) ? formatted("{:.3g}", error) : "infinite"; }

plan::Plan exact_plan(const network::Network& network, runtime::Device& device, const BuildOptions& options) {
  const double limit = options.max_error.value();
  if (!(limit > 0) || !std::isfinite(limit)) fail("the maximum error is {}, but must be a positive number", limit);
  if (!has_samples(options.calibration)) {
    fail("a maximum error needs sample inputs to measure it on: give calibration data (--calibData, or calibration=)");
  }
  if (!device.is_present()) {
    fail(
        "a maximum error cannot be checked for {}, which is only a target: the accuracy guard runs the engines that it "
        "tries. Build once with the GPU, or for INT8 on the CPU, and then give this build the calibration cache and "
        "the --layerPrecisions that the guard prints, in place of the maximum error.",
        device.description());
  }
  return compile(network, device, in_exact_fp32(options), {}, {.is_trial = true});
}

bool has_plain_formats(const BuildOptions& options) {
  const auto is_plain = [](const auto& entry) {
    return entry.second.format == TensorFormat::Linear && entry.second.type != DType::Int8;
  };
  return std::ranges::all_of(options.input_formats, is_plain) && std::ranges::all_of(options.output_formats, is_plain);
}

[[noreturn]] void fail_as_unreachable(const Repair& repair, const BuildOptions& options, const Verdict& verdict,
                                      const Judge& judge) {
  const auto is_held = [&](const Layer& layer) {
    return layer.precision != Precision::FP32 && !repair.may_raise(layer);
  };
  const auto held = std::ranges::count_if(repair.layers(), is_held);
  const std::string why =
      held > 0 ? formatted("The precision constraints keep {} of the layers from rising: set them to prefer.", held)
               : "Every product is then in FP32, so the rest comes from the types of inputs, outputs or other layers.";
  fail("the maximum error of {} cannot be met: the least that can be reached is {}, in the output \"{}\". {}",
       options.max_error.value(), describe(verdict.error()), judge.output_name(verdict.worst_output()), why);
}

void report_changes(const Repair& repair, const Choice& choice, const Logger& logger) {
  const std::vector<Layer>& layers = repair.layers();
  size_t raised = 0;
  size_t narrow = 0;
  for (size_t i = 0; i < layers.size(); ++i) {
    narrow += choice[i] >= Precision::INT8 ? 1 : 0;
    if (choice[i] == layers[i].precision) continue;
    ++raised;
    log(logger, Severity::Info, "Accuracy guard: raised \"{}\" from {} to {}", layers[i].name,
        flag_of(layers[i].precision), flag_of(choice[i]));
  }
  log(logger, Severity::Info, "Accuracy guard: raised {} of {} layers, in {} trial builds{}", raised, layers.size(),
      repair.trials(), narrow > 0 ? formatted("; {} keep their 8 bits", narrow) : "");
  const auto entry = [](const auto& layer) { return formatted("{}:{}", layer.first, flag_of(layer.second)); };
  log(logger, Severity::Info, "Accuracy guard: to build the same without it, give --layerPrecisions={}",
      for_shell(join(repair.options_for(choice).layer_precisions, ",", entry)));
}

void report_cost(Repair& repair, const Choice& choice, const Judge& judge, const Logger& logger) {
  if (!logger) return;
  std::vector<plan::Plan> plans;
  plans.push_back(repair.trial(repair.asked()));
  plans.push_back(repair.trial(choice));
  try {
    const std::vector<double> times = judge.milliseconds(std::move(plans));
    log(logger, Severity::Info,
        "Accuracy guard: the first sample takes {:.3g} ms in place of {:.3g} ms ({:+.0f}%), both before tuning",
        times[1], times[0], 100 * (times[1] / times[0] - 1));
  } catch (const Error& error) {
    log(logger, Severity::Info, "Accuracy guard: the cost in speed could not be measured: {}", error.what());
  }
}

}  // namespace

AccuracyGuard::AccuracyGuard(const network::Network& network, runtime::Device& device, const BuildOptions& options,
                             Logger logger)
    : network_(network),
      device_(device),
      logger_(std::move(logger)),
      judge_(device, exact_plan(network, device, options)) {}

CalibrationMethod AccuracyGuard::choose_method(const BuildOptions& options, const ActivationRanges& ranges) {
  judge_.close();
  std::vector methods{CalibrationMethod::Entropy, CalibrationMethod::MinMax, CalibrationMethod::Percentile};
  std::iter_swap(methods.begin(), std::ranges::find(methods, ranges.default_method()));  // So that it wins a tie
  CalibrationMethod best = methods.front();
  BuildOptions tried = with_plain_formats(options);
  std::vector<std::string> errors;
  for (const CalibrationMethod method : methods) {
    tried.tensor_ranges = ranges.by(method);
    Verdict verdict = judge_.judge(compile(network_, device_, tried, {}, {.is_trial = true}), judge_.all_samples());
    errors.push_back(formatted("{} with {}", describe(verdict.bound()), flag_of(method)));
    if (options.progress) options.progress("Comparing calibration methods", errors.size(), methods.size());
    if (!as_asked_ || verdict.bound() < as_asked_->bound()) {
      as_asked_ = std::move(verdict);
      best = method;
    }
  }
  log(logger_, Severity::Info, "Accuracy guard: the error plus its margin is {}. It goes on as with --calibMethod={}.",
      join(errors, ", "), flag_of(best));
  return best;
}

plan::Plan AccuracyGuard::build(const BuildOptions& options, const CompileExtras& extras) {
  judge_.close();
  const SampleIds samples = judge_.all_samples();
  if (samples.size() < judge_.offered()) {
    log(logger_, Severity::Info, "Accuracy guard: to bound its memory, it uses the first {} of the {} batches",
        samples.size(), judge_.offered());
  }
  const double limit = options.max_error.value();
  Repair repair(network_, device_, judge_, options, as_asked_, logger_);
  const Verdict& before = repair.verdict(repair.asked());
  log(logger_, Severity::Info, "Accuracy guard: as asked, the error is {}, in the output \"{}\"; the limit is {}",
      describe(before.error()), judge_.output_name(before.worst_output()), limit);

  double aim = limit;
  for (int attempt = 1;; ++attempt) {
    const Choice choice = repair.meet(aim);
    Verdict verdict = repair.verdict(choice);
    if (verdict.error() > limit) fail_as_unreachable(repair, options, verdict, judge_);

    BuildOptions chosen = repair.options_for(choice);
    chosen.strip_weights = false;
    plan::Plan plan = compile(network_, device_, chosen, logger_, extras);
    if (has_plain_formats(options)) {
      const double untuned = verdict.bound();
      verdict = judge_.judge(plan, samples);
      if (verdict.error() > limit) {
        if (attempt == kMostAttempts) {
          fail("the maximum error of {} cannot be met: the tuned engine has {}, though its trial met it", limit,
               describe(verdict.error()));
        }
        aim = kTightening * std::min(aim, untuned);
        continue;
      }
    } else {
      log(logger_, Severity::Warning,
          "Accuracy guard: it measured engines with plain inputs and outputs, so what INT8 ones lose is not counted.");
    }

    if (choice != repair.asked()) {
      report_changes(repair, choice, logger_);
      report_cost(repair, choice, judge_, logger_);
    }
    if (options.progress) options.progress("Guarding accuracy", repair.trials(), repair.trials());
    const bool is_exact = std::ranges::count(choice, Precision::FP32) == std::ssize(choice);
    const double unnoticed = is_exact ? 0 : verdict.unnoticed();
    const bool lacks_margin = std::max(repair.verdict(choice).bound(), unnoticed) > limit;
    log(logger_, lacks_margin ? Severity::Warning : Severity::Info,
        "Accuracy guard: the error left is {} on the samples, and likely under {} on others like them{}",
        describe(verdict.error()), describe(std::max(verdict.bound(), unnoticed)),
        unnoticed > limit ? ". They are too few to show the limit: give more." : "");
    return options.strip_weights ? runtime::without_weights(std::move(plan)) : std::move(plan);
  }
}

}  // namespace trivet::builder
