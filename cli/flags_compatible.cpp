// The flags of trtexec that Trivet has no use for, and those that it cannot honour.
#include "base/error.h"
#include "flag_table.h"

namespace trivet::cli {
namespace {

void check_pools(Options& /*options*/, std::string_view value) {
  for (const auto& [pool, size] : parse_list(value)) {
    check_choice(pool, {"workspace", "dlaSRAM", "dlaLocalDRAM", "dlaGlobalDRAM", "tacticSharedMem"});
    check_size(size);
  }
}

void check_sparsity(Options& /*options*/, std::string_view value) {
  if (value == "force") fail("Trivet does not prune weights, which would change the model's answers. Use enable.");
  check_choice(value, {"disable", "enable"});
}

void check_platform(Options& /*options*/, std::string_view value) {
  if (value != "SameAsBuild") fail("Trivet runs only on Linux, so this must be SameAsBuild");
}

void check_strategy(Options& /*options*/, std::string_view value) {
  check_choice(value, {"static", "profile", "runtime"});
}

void check_runtime(Options& /*options*/, std::string_view value) { check_choice(value, {"full", "lean", "dispatch"}); }

void check_number(Options& /*options*/, std::string_view value) { parse_real(value); }

constexpr Flag hint(std::string_view name, std::string_view why) { return {Group::Hint, name, "", why, ignore}; }

constexpr Flag hint(std::string_view name, std::string_view value, std::string_view why,
                    decltype(Flag::apply) check = ignore) {
  return {Group::Hint, name, value, why, check};
}

constexpr Flag refused(std::string_view name, std::string_view why) { return {Group::Refused, name, "", why, ignore}; }

constexpr std::string_view kMemory = "an engine takes only the memory that its shapes need";
constexpr std::string_view kTactics = "Trivet has its own tactics, and times them in its own way";
constexpr std::string_view kCalibration = "the samples of --calibData have shapes of their own";
constexpr std::string_view kRuntime = "one runtime loads every engine, and an engine holds no library";
constexpr std::string_view kStreaming = "weights always stay on the device";
constexpr std::string_view kDla = "there is no DLA";
constexpr std::string_view kNorm = "InstanceNormalization needs no plugin";
constexpr std::string_view kDebug = "trivet check looks at tensors without marks";
constexpr std::string_view kSaveDebug = "use trivet check, which names the first tensor that is wrong";

constexpr Flag kFlags[] = {
    hint("memPoolSize", "POOL:SIZE,...", kMemory, check_pools),
    hint("workspace", "MIB", kMemory, check_number),
    hint("allocationStrategy", "STRATEGY", kMemory, check_strategy),
    hint("monitorMemory", "the memory for activations is always printed"),
    hint("useManagedMemory", "inputs and outputs are copied through pinned memory"),
    hint("persistentCacheRatio", "RATIO", "no part of the L2 cache is set aside", check_number),
    hint("allowWeightStreaming", kStreaming),
    hint("weightStreamingBudget", "SIZE", kStreaming),

    hint("avgTiming", "N", kTactics, check_number),
    hint("minTiming", "N", kTactics, check_number),
    hint("maxTactics", "N", kTactics, check_number),
    hint("heuristic", kTactics),
    hint("tilingOptimizationLevel", "N", kTactics, check_number),
    hint("l2LimitForTiling", "SIZE", kTactics),
    hint("noCompilationCache", "cached kernels are the same as new ones"),
    hint("maxAuxStreams", "N", "a run uses one stream", check_number),
    hint("sparsity", "disable|enable", "sparse weights are multiplied as dense ones", check_sparsity),
    hint("preview", "+FEATURE", "Trivet has no preview features"),
    hint("decomposableAttentions", "LAYERS", "every attention may be decomposed"),
    hint("directIO", "inputs and outputs always have the formats that are asked for"),
    hint("int4", "the model's own quantisation decides which weights have 4 bits"),
    hint("explicitBatch", "an ONNX model's batch is always explicit"),
    hint("refit", "every engine can be refitted"),

    hint("minShapesCalib", "SHAPES", kCalibration),
    hint("optShapesCalib", "SHAPES", kCalibration),
    hint("maxShapesCalib", "SHAPES", kCalibration),
    hint("calibProfile", "N", kCalibration, check_number),

    hint("versionCompatible", kRuntime),
    hint("vc", kRuntime),
    hint("excludeLeanRuntime", kRuntime),
    hint("useRuntime", "RUNTIME", kRuntime, check_runtime),
    hint("leanDLLPath", "FILE", kRuntime),
    hint("ignoreParsedPluginLibs", kRuntime),
    hint("tempdir", "DIR", kRuntime),
    hint("tempfileControls", "CONTROLS", kRuntime),
    hint("runtimePlatform", "SameAsBuild", "that is the default", check_platform),
    hint("asyncFileReader", "an engine's file is mapped"),
    hint("consistency", "every engine is checked as it is loaded"),
    hint("pluginInstanceNorm", kNorm),
    hint("pi", kNorm),
    hint("markDebug", "NAMES", kDebug),
    hint("markUnfusedTensorsAsDebugTensors", kDebug),
    hint("adjustForDLA", kDla),
    hint("reportCapabilityDLA", kDla),
    hint("uint8AsymmetricQuantizationDLA", kDla),

    refused("buildDLAStandalone", "only NVIDIA's closed compiler can build for a DLA"),
    refused("setPluginsToSerialize", "an engine holds no library. Give it with --plugins when the engine is loaded"),
    refused("safetyPlugins", "a safe engine has no plugins"),
    refused("enablePluginOverride", "a plugin cannot replace a standard operator. Give the node another op_type"),
    refused("distributiveIndependence", "Trivet does not promise that equal rows of a tensor are rounded alike"),
    refused("saveDebugTensors", kSaveDebug),
    refused("saveAllDebugTensors", kSaveDebug),
    refused("dumpKernelText", "use --dumpKernels=DIR, which writes the generated CUDA"),
    refused("cpuOnly", "to build without a GPU, name its architecture, as in --target=sm_90"),
    refused("remoteAutoTuningConfig", "tactics are timed only here. Bring the other machine's with --timingCacheFile"),
};

}  // namespace

std::span<const Flag> compatible_flags() { return kFlags; }

}  // namespace trivet::cli
