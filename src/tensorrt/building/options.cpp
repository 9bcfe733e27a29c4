#include "tensorrt/building/options.h"

#include <algorithm>

#include "shape/shape.h"
#include "tensorrt/annotations.h"
#include "tensorrt/network/definition.h"
#include "tensorrt/objects.h"
#include "trivet/tensorrt/NvInferNetwork.h"

namespace trivet::tensorrt {
namespace {

namespace nv = nvinfer1;
using enum nv::BuilderFlag;

void check_settings(const Settings& settings, const Reporter& reporter) {
  const auto has = [&](nv::BuilderFlag flag) { return has_flag(settings.flags, flag); };
  if (settings.flags >> nv::EnumMax<nv::BuilderFlag>() != 0)
    fail("the flags {:#x} have an unknown one", settings.flags);
  if (settings.capability != nv::EngineCapability::kSTANDARD && settings.capability != nv::EngineCapability::kSAFETY) {
    fail("there is no DLA to build a standalone engine for");
  }
  if (has(kDISTRIBUTIVE_INDEPENDENCE)) fail("Trivet cannot promise kDISTRIBUTIVE_INDEPENDENCE: clear that flag");
  if (has(kREFIT) && has(kREFIT_IDENTICAL)) fail("set only one of kREFIT and kREFIT_IDENTICAL");
  if (has(kREFIT_INDIVIDUAL) && (has(kREFIT) || has(kREFIT_IDENTICAL))) {
    fail("kREFIT_INDIVIDUAL cannot be set with kREFIT or kREFIT_IDENTICAL");
  }
  if (has(kREFIT_INDIVIDUAL) && has(kSTRIP_PLAN)) {
    reporter.log(Severity::Warning, "Trivet strips all weights or none, so with kREFIT_INDIVIDUAL it keeps them all.");
  }

  const auto is_dla = [](const auto& layer) { return layer.second == nv::DeviceType::kDLA; };
  if (settings.default_device != nv::DeviceType::kDLA && std::ranges::none_of(settings.layer_devices, is_dla)) return;
  if (!has(kGPU_FALLBACK)) fail("there is no DLA. To run its layers on the GPU, set BuilderFlag::kGPU_FALLBACK.");
  reporter.log(Severity::Warning, "There is no DLA, so every layer falls back to the GPU.");
}

// The flags for FP8, INT4 and FP4 only allow what a model's own quantisation asks for.
BuildOptions options_for(const Settings& settings) {
  const auto has = [&](nv::BuilderFlag flag) { return has_flag(settings.flags, flag); };
  BuildOptions options;
  options.fallback = has(kTF32) ? Precision::TF32 : Precision::FP32;
  if (has(kBF16)) options.fallback = Precision::BF16;
  if (has(kFP16)) options.fallback = Precision::FP16;
  options.precision = has(kINT8) ? Precision::INT8 : options.fallback;
  options.precision_constraints = PrecisionConstraints::None;
  if (has(kPREFER_PRECISION_CONSTRAINTS)) options.precision_constraints = PrecisionConstraints::Prefer;
  if (has(kOBEY_PRECISION_CONSTRAINTS)) options.precision_constraints = PrecisionConstraints::Obey;
  options.optimization_level = std::min(settings.optimization_level, 5);
  options.strip_weights = has(kSTRIP_PLAN) && !has(kREFIT_INDIVIDUAL);
  options.portable = settings.compatibility == nv::HardwareCompatibilityLevel::kAMPERE_PLUS;
  options.safe = settings.capability == nv::EngineCapability::kSAFETY;
  if (!has(kDISABLE_TIMING_CACHE)) options.timing_cache = settings.timing_cache;
  options.error_on_timing_cache_miss = has(kERROR_ON_TIMING_CACHE_MISS);
  options.cublas_lt = has_flag(settings.tactic_sources, nv::TacticSource::kCUBLAS_LT);
  options.cudnn = has_flag(settings.tactic_sources, nv::TacticSource::kCUDNN);
  return options;
}

Profile profile_of_batches(const std::vector<TensorInfo>& inputs, int32_t max_batch) {
  Profile profile;
  for (const TensorInfo& input : inputs) {
    if (input.shape.empty() || input.shape[0] != -1) continue;
    ShapeRange& range = profile.shapes[input.name] = {input.shape, input.shape, input.shape};
    range.min[0] = 1;
    range.opt[0] = range.max[0] = max_batch;
  }
  return profile;
}

// Programs size their memory by a profile's largest shapes, so no axis may be left without a range.
std::vector<Profile> profiles_for(const std::vector<TensorInfo>& inputs, const Settings& settings,
                                  const Reporter& reporter) {
  std::vector<Profile> profiles;
  for (const auto& profile : settings.profiles) profiles.push_back(profile->native());
  if (profiles.empty()) profiles.emplace_back();
  const auto is_stray = [&](const auto& range) {
    if (std::ranges::count(inputs, range.first, &TensorInfo::name) > 0) return false;
    reporter.log(Severity::Warning, formatted("A profile names \"{}\", which is not an input.", range.first));
    return true;
  };
  for (Profile& profile : profiles) {
    std::erase_if(profile.shapes, is_stray);
    std::erase_if(profile.values, is_stray);
    for (const TensorInfo& input : inputs) {
      if (std::ranges::count(input.shape, -1) == 0 || profile.shapes.contains(input.name)) continue;
      fail(
          "input \"{}\" has the dynamic shape {}, so the config needs an optimization profile, and each must give it "
          "a range",
          input.name, to_string(input.shape));
    }
  }
  return profiles;
}

Annotations annotations_for(const nv::INetworkDefinition& network, const DefinedNetwork& defined,
                            const Settings& settings, int32_t max_batch) {
  Annotations notes = {{keys::kName, network.getName()},
                       {keys::kImplicitBatch, network.hasImplicitBatchDimension() ? "1" : "0"},
                       {keys::kMaxBatch, std::to_string(max_batch)},
                       {keys::kFlags, std::to_string(settings.flags)},
                       {keys::kVerbosity, std::to_string(index_of(settings.verbosity))},
                       {keys::kCompatibility, std::to_string(index_of(settings.compatibility))},
                       {keys::kTacticSources, std::to_string(settings.tactic_sources)}};
  if (std::ranges::any_of(std::array{kREFIT, kREFIT_IDENTICAL, kREFIT_INDIVIDUAL, kSTRIP_PLAN},
                          [&](auto flag) { return has_flag(settings.flags, flag); })) {
    for (const WeightsUse& use : defined.weights) {
      notes[formatted("{}{}/{}", keys::kWeights, index_of(use.role), use.layer)] = use.name;
    }
    for (const std::string& name : defined.marked_refittable) notes[keys::kRefittable + name];
  }
  if (settings.verbosity == nv::ProfilingVerbosity::kDETAILED) {
    for (const auto& [layer, text] : defined.metadata) notes[keys::kMetadata + layer] = text;
  }
  return notes;
}

}  // namespace

Job job_for(const nv::INetworkDefinition& network, const Settings& settings, int32_t max_batch,
            const Reporter& reporter) {
  check_settings(settings, reporter);
  BuildOptions options = options_for(settings);
  const bool implicit_batch = network.hasImplicitBatchDimension();
  const bool calibrates = settings.calibrator != nullptr && has_flag(settings.flags, kINT8);
  DefinedNetwork defined = define(network, implicit_batch, calibrates, options);
  const std::vector<TensorInfo> inputs = defined.network.inputs();
  options.profiles =
      implicit_batch ? std::vector{profile_of_batches(inputs, max_batch)} : profiles_for(inputs, settings, reporter);
  options.annotations = annotations_for(network, defined, settings, max_batch);
  if (has_flag(settings.flags, kSAFETY_SCOPE)) checked(check_safe_subset(defined.network, options));
  return {std::move(defined.network), std::move(options), implicit_batch && max_batch > 1 && defined.is_parsed};
}

}  // namespace trivet::tensorrt
