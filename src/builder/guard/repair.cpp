#include "builder/guard/repair.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/log.h"
#include "builder/compile.h"
#include "builder/guard/blame.h"

namespace trivet::builder {
namespace {

// Else the names that the guard adds would be ignored too.
BuildOptions without_ignored_requests(BuildOptions options) {
  if (options.precision_constraints != PrecisionConstraints::None) return options;
  options.layer_precisions.clear();
  options.layer_output_types.clear();
  options.precision_constraints = PrecisionConstraints::Prefer;
  return options;
}

}  // namespace

BuildOptions with_plain_formats(BuildOptions options) {
  for (auto* formats : {&options.input_formats, &options.output_formats}) {
    for (auto& [name, format] : *formats) {
      format.format = TensorFormat::Linear;
      if (format.type && !is_float(*format.type)) format.type.reset();
    }
  }
  return options;
}

BuildOptions in_exact_fp32(const BuildOptions& options) {
  // By name, so that the products of a model in FP16 are widened too.
  return {.precision = Precision::FP32,
          .fallback = Precision::FP32,
          .layer_precisions = {{"*", Precision::FP32}},
          .shapes = options.shapes,
          .profiles = options.profiles,
          .optimization_level = options.optimization_level};
}

Repair::Repair(const network::Network& network, runtime::Device& device, const Judge& judge, BuildOptions options,
               std::optional<Verdict> as_asked, Logger logger)
    : network_(network),
      device_(device),
      judge_(judge),
      options_(without_ignored_requests(std::move(options))),
      logger_(std::move(logger)),
      layers_(
          find_layers(*graph_before_precision(network, options_), precisions_for(network, device.target(), options_))) {
  for (const Layer& layer : layers_) asked_.push_back(layer.precision);
  if (as_asked) verdicts_.emplace(asked_, *std::move(as_asked));
}

bool Repair::may_raise(const Layer& layer) const {
  return !layer.is_pinned || options_.precision_constraints != PrecisionConstraints::Obey;
}

BuildOptions Repair::options_for(const Choice& choice) const {
  BuildOptions options = options_;
  for (size_t i = 0; i < layers_.size(); ++i) {
    if (choice[i] == asked_[i]) continue;
    options.layer_precisions[layers_[i].name] = choice[i];
    for (const std::string& name : layers_[i].joined_pins) options.layer_precisions[name] = choice[i];
  }
  return options;
}

void Repair::count_trial() {
  ++trials_;
  if (options_.progress) options_.progress("Guarding accuracy", trials_, 0);
}

plan::Plan Repair::trial(const Choice& choice) {
  count_trial();
  BuildOptions options = with_plain_formats(options_for(choice));
  // A trial may name a layer that cannot rise, such as one that the model quantises itself.
  if (choice != asked_) options.precision_constraints = PrecisionConstraints::Prefer;
  return compile(network_, device_, options, {}, {.is_trial = true});
}

const Verdict& Repair::verdict(const Choice& choice) {
  if (const auto known = verdicts_.find(choice); known != verdicts_.end()) return known->second;
  const Verdict& verdict = verdicts_[choice] = judge_.judge(trial(choice), judge_.all_samples());
  size_t raised = 0;
  for (size_t i = 0; i < layers_.size(); ++i) raised += choice[i] != asked_[i] ? 1 : 0;
  log(logger_, Severity::Verbose, "Trial {}: with {} layers raised the error is {:.3g}, or {:.3g} with its margin",
      trials_, raised, verdict.error(), verdict.bound());
  return verdict;
}

// From what was asked to the highest, with every layer that may move.
std::vector<Choice> Repair::ladder() const {
  std::vector<Choice> rungs{asked_};
  const auto add_rung = [&](Precision to, Precision lowest_to_stay) {
    if (!has_precision(device_.target(), to)) return;
    Choice next = rungs.back();
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (may_raise(layers_[i]) && next[i] > lowest_to_stay) next[i] = to;
    }
    if (next != rungs.back()) rungs.push_back(std::move(next));
  };
  if (options_.fallback > Precision::TF32) add_rung(options_.fallback, Precision::BF16);
  if (options_.precision != Precision::FP32 && options_.fallback != Precision::FP32) {
    add_rung(Precision::TF32, Precision::TF32);
  }
  add_rung(Precision::FP32, Precision::FP32);
  return rungs;
}

std::vector<double> Repair::own_errors(const Choice& choice, const SampleIds& samples) {
  std::vector<Layer> layers = layers_;
  for (size_t i = 0; i < layers.size(); ++i) layers[i].precision = choice[i];
  OwnErrors errors(layers);
  const passes::Precisions precisions = precisions_for(network_, device_.target(), options_for(choice));
  BuildOptions wide = in_exact_fp32(options_);
  wide.precision = wide.layer_precisions["*"] = Precision::TF32;  // Which is near enough, and has tuned kernels
  count_trial();
  const auto instrument = [&](graph::Graph& graph) { errors.instrument(graph, precisions); };
  judge_.run(compile(network_, device_, wide, {}, {.before_precision = instrument, .is_trial = true}), samples,
             [&](std::span<const Tensor> outputs) { errors.add(outputs); });
  return errors.by_layer();
}

// `high` meets the limit and `low` does not.
Choice Repair::lower_from(const Choice& high, const Choice& low, double limit) {
  const SampleIds few = verdict(low).telling_samples();
  const std::vector<double> own = own_errors(low, few);
  std::vector<size_t> positions;
  std::vector<Suspect> suspects;
  for (size_t i = 0; i < layers_.size(); ++i) {
    if (low[i] == high[i]) continue;
    positions.push_back(i);
    suspects.push_back({layers_[i].cost, own[i]});
  }
  const auto moved = [&](Choice choice, const Group& group, const Choice& to) {
    for (const size_t suspect : group) choice[positions[suspect]] = to[positions[suspect]];
    return choice;
  };
  const auto scaled = [&](double error) { return (error / limit) * (error / limit); };
  const Measure exact = [&](const Group& group) { return scaled(verdict(moved(high, group, low)).bound()); };
  const Measure rough = [&](const Group& group) {
    const Choice choice = moved(high, group, low);
    if (verdicts_.contains(choice) || few == judge_.all_samples()) return scaled(verdict(choice).on(few).error());
    const double error = judge_.judge(trial(choice), few).error();
    log(logger_, Severity::Verbose, "Trial {}: the error from {} alone is {:.3g}", trials_,
        join(group, ", ", [&](size_t suspect) { return layers_[positions[suspect]].name; }), error);
    return scaled(error);
  };
  return moved(low, choose_raised(suspects, rough, exact), high);
}

// Climbs with all the layers until that suffices, and then takes down again those that can bear each rung.
Choice Repair::meet(double limit) {
  const auto passes = [&](const Choice& choice) { return verdict(choice).bound() <= limit; };
  const std::vector<Choice> rungs = ladder();
  const auto first_to_pass = std::ranges::find_if(rungs, passes);
  if (first_to_pass == rungs.end()) return rungs.back();
  Choice best = *first_to_pass;
  for (size_t rung = first_to_pass - rungs.begin(); rung > 0; --rung) {
    Choice low = best;
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (rungs[rung - 1][i] != rungs[rung][i]) low[i] = rungs[rung - 1][i];
    }
    best = passes(low) ? low : lower_from(best, low, limit);
  }
  return best;
}

}  // namespace trivet::builder
