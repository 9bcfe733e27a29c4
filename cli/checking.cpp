#include "checking.h"

#include <algorithm>

#include "base/file.h"
#include "check.h"
#include "console.h"
#include "engines.h"
#include "flags.h"
#include "inputs.h"
#include "trivet/checking.h"

namespace trivet::cli {
namespace {

namespace fs = std::filesystem;

std::string spell_step(std::span<const StepInfo> steps, int index) {
  const StepInfo& step = steps[index];
  return formatted(R"(step {}, "{}" (tactic {}, in {}))", index, step.name, step.tactic, step.precision);
}

std::string spell_tensor(const CheckedTensor& tensor) {
  return formatted(R"("{}" ({} {}))", tensor.name, name_of(tensor.stored_as), spell_shape(tensor.shape));
}

void print_report(const CheckReport& report, std::span<const StepInfo> steps, bool verbose) {
  info("Compared {} tensors with the reference. The tolerance is {:g}.", report.tensors.size(), report.tolerance);
  for (const CheckedTensor& tensor : report.tensors) {
    if (!verbose && !tensor.is_output) continue;
    info("{} {}: error {:.3g}{}", tensor.is_output ? "Output" : "Tensor", spell_tensor(tensor), tensor.error,
         tensor.steps.empty() || !verbose ? "" : ", from " + spell_step(steps, tensor.steps.back()));
  }
  const auto with_nan =
      std::ranges::find_if(report.tensors, [](const CheckedTensor& tensor) { return tensor.expected_nans > 0; });
  if (with_nan == report.tensors.end()) return;
  warn(R"(The reference has NaN itself, first in "{}". Such elements are not compared: try other inputs.)",
       with_nan->name);
}

std::string describe_difference(const CheckedTensor& tensor) {
  constexpr double kLargestHalf = 65504;
  if (tensor.shape != tensor.expected_shape) {
    return formatted("The reference's shape is {}.", spell_shape(tensor.expected_shape));
  }
  const int digits = formatted("{:g}", tensor.worst) == formatted("{:g}", tensor.worst_expected) ? 10 : 6;
  std::string text = formatted("Element [{}] is {:.{}g}, and should be {:.{}g}.", join(tensor.worst_index, ", "),
                               tensor.worst, digits, tensor.worst_expected, digits);
  if (tensor.lost_elements == 0) return text;
  text += formatted(" Infinite or NaN: {} of its elements.", tensor.lost_elements);
  if (tensor.largest_expected <= kLargestHalf) return text;
  return text +
         formatted(
             "\n  That is likely an overflow: the reference reaches {:g}, and FP16 ends at {:g}. Keep the layers that "
             "make and read it in FP32 or BF16; see --layerPrecisions.",
             tensor.largest_expected, kLargestHalf);
}

std::string describe_departure(const CheckReport& report, const CheckedTensor& first, std::span<const StepInfo> steps) {
  constexpr size_t kMostListed = 8;
  std::vector<std::string> lines{formatted("The first tensor that departs is {}: its error is {:.3g}, over {:g}.",
                                           spell_tensor(first), first.error, report.tolerance)};
  if (first.steps.empty()) {
    lines.emplace_back("It is right when the steps run one at a time, so steps that overlap disturb each other.");
  } else {
    lines.push_back(formatted("It is made by {}.", spell_step(steps, first.steps.back())));
    const std::span feeders(first.steps.data(), first.steps.size() - 1);
    for (const int step : feeders.last(std::min(feeders.size(), kMostListed))) {
      lines.push_back(formatted("That is fed by {}, whose result cannot be compared.", spell_step(steps, step)));
    }
    if (feeders.size() > kMostListed) lines.push_back(formatted("And by {} more.", feeders.size() - kMostListed));
  }
  lines.push_back(describe_difference(first));
  if (const std::span earlier(report.tensors.data(), &first); !earlier.empty()) {
    const CheckedTensor& worst = *std::ranges::max_element(earlier, {}, &CheckedTensor::error);
    lines.push_back(formatted(R"(Before it, the most error is {:.3g}, in "{}".)", worst.error, worst.name));
  }
  return join(lines, "\n  ");
}

// The model goes last, so that it is never there without its inputs.
void save_part(const std::optional<FailingPart>& part, const fs::path& file) {
  if (!part) {
    warn("No part of the model fails there when it is built by itself, so {} is not written.", file.string());
    return;
  }
  std::vector<std::string> entries;
  for (const Tensor& input : part->inputs) {
    const fs::path values = fs::path(file).replace_extension(formatted(".input{}.bin", entries.size()));
    write_file(values, input.data);
    entries.push_back(formatted("'{}':{}", input.name, values.string()));
  }
  write_file(file, part->onnx);
  info("Saved a failing subgraph of {} node{} to {}: {}", part->nodes.size(), part->nodes.size() == 1 ? "" : "s",
       file.string(), join(part->nodes, ", ", [](const std::string& name) { return '"' + name + '"'; }));
  if (!entries.empty()) info("Its inputs are: --loadInputs={}", join(entries, ","));
}

struct Prepared {
  Device device;
  Checker checker;
};

Prepared prepare_checker(const Options& options) {
  const BuildJob job = plan_build(options);
  if (!options.load_engine.empty()) {
    const auto [device, engine] = load_engine(options);
    return {device, check(Checker::for_engine(engine, job.network, job.options))};
  }
  const Device device = open_device(options);
  const Checker checker = check(Checker::build(job.network, device, job.options));
  if (!options.save_engine.empty()) {
    save_engine(checker.engine(), options.save_engine, {.strip_weights = options.strip_weights});
  }
  return {device, checker};
}

}  // namespace

void check_model(Arguments arguments) {
  const Options options = parse_arguments(arguments, {.command = Command::Check}, &Options::onnx);
  if (options.onnx.empty()) fail("check needs a model: trivet check MODEL.onnx");
  if (options.names_new_weights()) {
    fail("check holds an engine against the model's own weights, so it cannot take --weights or --refitFromOnnx");
  }
  prepare(options);
  const Prepared prepared = prepare_checker(options);
  const Checker& checker = prepared.checker;
  const Engine engine = checker.engine();

  const std::vector<RunInput> inputs = inputs_to_run(options, engine);
  const std::vector<Binding> bindings = [&] {
    Context context = check(engine.create_context());
    return bind_inputs(prepared.device, context, inputs, options.load_inputs);
  }();
  const std::vector<TensorView> views = host_views(bindings);
  CheckOptions how{.tolerance = options.tolerance};
  if (options.cpu_reference) {
    how.reference_device = check(Device::open({.name = "cpu", .cpu_threads = options.cpu_threads}));
  }

  info("Running the engine and the reference, which is far slower");
  CheckReport report;
  run_on_valid_integers(bindings, inputs, options.load_inputs, [&] { report = check(checker.compare(views, how)); });
  const std::vector<StepInfo> steps = engine.steps();
  print_report(report, steps, options.verbose);
  const CheckedTensor* first = report.first_departure();
  if (first == nullptr) {
    const auto worst = std::ranges::max_element(report.tensors, {}, &CheckedTensor::error);
    info(R"(No tensor departs. The most error is {:.3g}, in "{}".)", worst->error, worst->name);
    return;
  }
  if (!options.save_subgraph.empty()) {
    info(R"(Looking for the smallest subgraph in which "{}" departs)", first->name);
    try {
      save_part(check(checker.shrink(report, views, how)), options.save_subgraph);
    } catch (const Error& error) {
      warn("The subgraph is not saved: {}", error.what());
    }
  }
  throw Error(describe_departure(report, *first, steps));
}

}  // namespace trivet::cli
