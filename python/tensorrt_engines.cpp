// The objects that build, load, refit and run engines.
#include <algorithm>
#include <vector>

#include "tensorrt_conversions.h"
#include "trivet/interrupt.h"
#include "trivet/tensorrt/NvInferBuilder.h"
#include "trivet/tensorrt/NvInferNetwork.h"
#include "trivet/tensorrt/NvInferRuntime.h"

#define TRIVET_PROPERTY(Class, name) TRIVET_METHOD(Class, get##name).TRIVET_METHOD(Class, set##name)

namespace trivet::tensorrt {
namespace {

using namespace nvinfer1;

// Python handles a signal only when it is asked to, or runs code of its own. One that came while a logger ran has
// become a pending call.
bool a_signal_raises() {
  const GilHeld acquire;
  try {
    if (Py_MakePendingCalls() != 0) throw nb::python_error();
    return false;
  } catch (...) {
    Callback::report_current_exception();
    return true;
  }
}

struct StoppedBySignals : InterruptCheck {
  StoppedBySignals() : InterruptCheck(a_signal_raises) {}
};
using AsABuild = nb::call_guard<GilReleased, StoppedBySignals>;

// Runs `call` on the addresses, without the GIL. Those that a short list lacks are null, which the library reports.
template <class Call>
bool with_bindings(IExecutionContext& context, nb::handle list, Call call) {
  std::vector<void*> bindings;
  for (const nb::handle item : list) {
    Address address;
    if (!nb::try_cast(item, address)) throw nb::type_error("bindings must be addresses, as ints");
    bindings.push_back(address);
  }
  bindings.resize(std::max<size_t>(bindings.size(), context.getEngine().getNbBindings()));
  const GilReleased release;
  return call(bindings.data());
}

// For the calls that return a total and fill in at most `size` names. None after a failure.
template <class Class, int32_t (Class::*list)(int32_t, const char**) noexcept>
nb::object names_from(Class& self) {
  const int32_t count = (self.*list)(0, nullptr);
  if (count < 0) return nb::none();
  std::vector<const char*> names(count);
  if (count > 0) (self.*list)(count, names.data());
  nb::list result;
  for (const char* name : names) result.append(Text(name));
  return std::move(result);
}

template <int32_t (IRefitter::*list)(int32_t, const char**, WeightsRole*) noexcept>
nb::list names_and_roles_from(IRefitter& refitter) {
  const int32_t count = std::max((refitter.*list)(0, nullptr, nullptr), 0);
  std::vector<const char*> names(count);
  std::vector<WeightsRole> roles(count);
  if (count > 0) (refitter.*list)(count, names.data(), roles.data());
  nb::list result;
  for (int32_t i = 0; i < count; ++i) result.append(nb::make_tuple(Text(names[i]), roles[i]));
  return result;
}

void bind_config(nb::module_& module) {
  Interface<IOptimizationProfile>(module, "IOptimizationProfile")
      .TRIVET_PROPERTY(IOptimizationProfile, Dimensions)
      .TRIVET_PROPERTY(IOptimizationProfile, ShapeValuesV2)
      .TRIVET_METHOD(IOptimizationProfile, getNbShapeValues)
      .TRIVET_METHOD(IOptimizationProfile, isValid)
      .TRIVET_PROPERTY(IOptimizationProfile, ExtraMemoryTarget);
  Interface<ITimingCache>(module, "ITimingCache")
      .TRIVET_METHOD(ITimingCache, serialize, kOwned)
      .TRIVET_METHOD(ITimingCache, combine)
      .TRIVET_METHOD(ITimingCache, reset);
  Interface<IBuilderConfig>(module, "IBuilderConfig")
      .TRIVET_METHOD(IBuilderConfig, reset)
      .TRIVET_PROPERTY(IBuilderConfig, Flags)
      .TRIVET_METHOD(IBuilderConfig, setFlag)
      .TRIVET_METHOD(IBuilderConfig, clearFlag)
      .TRIVET_METHOD(IBuilderConfig, getFlag)
      .TRIVET_METHOD(IBuilderConfig, addOptimizationProfile)
      .TRIVET_METHOD(IBuilderConfig, getNbOptimizationProfiles)
      .TRIVET_METHOD(IBuilderConfig, setInt8Calibrator)
      .TRIVET_METHOD(IBuilderConfig, setCalibrationProfile)
      .TRIVET_METHOD(IBuilderConfig, setTimingCache)
      .TRIVET_METHOD(IBuilderConfig, setProgressMonitor)
      .def("setPluginsToSerialize",
           [](IBuilderConfig& self, int32_t count) { self.setPluginsToSerialize(nullptr, count); })
      .TRIVET_PROPERTY(IBuilderConfig, BuilderOptimizationLevel)
      .TRIVET_PROPERTY(IBuilderConfig, ProfilingVerbosity)
      .TRIVET_PROPERTY(IBuilderConfig, HardwareCompatibilityLevel)
      .TRIVET_PROPERTY(IBuilderConfig, EngineCapability)
      .TRIVET_PROPERTY(IBuilderConfig, DefaultDeviceType)
      .TRIVET_PROPERTY(IBuilderConfig, DeviceType)
      .TRIVET_METHOD(IBuilderConfig, isDeviceTypeSet)
      .TRIVET_METHOD(IBuilderConfig, resetDeviceType)
      .TRIVET_METHOD(IBuilderConfig, canRunOnDLA)
      .TRIVET_PROPERTY(IBuilderConfig, DLACore)
      .TRIVET_PROPERTY(IBuilderConfig, MemoryPoolLimit)
      .TRIVET_PROPERTY(IBuilderConfig, MaxWorkspaceSize)
      .TRIVET_PROPERTY(IBuilderConfig, PreviewFeature)
      .TRIVET_PROPERTY(IBuilderConfig, ProfileStream)
      .TRIVET_PROPERTY(IBuilderConfig, AvgTimingIterations)
      .TRIVET_PROPERTY(IBuilderConfig, MinTimingIterations)
      .TRIVET_PROPERTY(IBuilderConfig, TacticSources)
      .TRIVET_PROPERTY(IBuilderConfig, MaxAuxStreams)
      .TRIVET_PROPERTY(IBuilderConfig, MaxNbTactics)
      .TRIVET_PROPERTY(IBuilderConfig, TilingOptimizationLevel)
      .TRIVET_PROPERTY(IBuilderConfig, L2LimitForTiling)
      .TRIVET_PROPERTY(IBuilderConfig, QuantizationFlags)
      .TRIVET_METHOD(IBuilderConfig, setQuantizationFlag)
      .TRIVET_METHOD(IBuilderConfig, clearQuantizationFlag)
      .TRIVET_METHOD(IBuilderConfig, getQuantizationFlag)
      .def(
          "createTimingCache",
          [](const IBuilderConfig& config, nb::handle blob) {
            const Buffer bytes(blob);
            return config.createTimingCache(bytes.data(), bytes.size());
          },
          kOwned);
}

void bind_builder(nb::module_& module) {
  Interface<IBuilder, IReportsErrors>(module, "IBuilder")
      .TRIVET_METHOD(IBuilder, createNetworkV2, kOwned)
      .TRIVET_METHOD(IBuilder, createNetwork, kOwned)
      .TRIVET_METHOD(IBuilder, createBuilderConfig, kOwned)
      .TRIVET_METHOD(IBuilder, createOptimizationProfile)
      .TRIVET_METHOD(IBuilder, buildSerializedNetwork, kOwned, AsABuild())
      .TRIVET_METHOD(IBuilder, buildSerializedNetworkToStream, AsABuild())
      .TRIVET_METHOD(IBuilder, buildEngineWithConfig, kOwned, AsABuild())
      .TRIVET_METHOD(IBuilder, buildCudaEngine, kOwned, AsABuild())
      .TRIVET_METHOD(IBuilder, isNetworkSupported, WithoutGil())
      .TRIVET_METHOD(IBuilder, platformHasFastFp16)
      .TRIVET_METHOD(IBuilder, platformHasFastInt8)
      .TRIVET_METHOD(IBuilder, platformHasTf32)
      .TRIVET_METHOD(IBuilder, getNbDLACores)
      .TRIVET_METHOD(IBuilder, getMaxDLABatchSize)
      .TRIVET_METHOD(IBuilder, setGpuAllocator)
      .TRIVET_PROPERTY(IBuilder, MaxThreads)
      .TRIVET_METHOD(IBuilder, reset)
      .TRIVET_METHOD(IBuilder, ownConfig)
      .TRIVET_PROPERTY(IBuilder, MaxBatchSize);
  module.def("createInferBuilder", createInferBuilder, kOwned, WithoutGil());
}

void bind_context(nb::module_& module) {
  Interface<IExecutionContext, IReportsErrors>(module, "IExecutionContext")
      .TRIVET_PROPERTY(IExecutionContext, Name)
      .TRIVET_METHOD(IExecutionContext, setOptimizationProfileAsync)
      .TRIVET_METHOD(IExecutionContext, getOptimizationProfile)
      .TRIVET_METHOD(IExecutionContext, setInputShape)
      .TRIVET_METHOD(IExecutionContext, getTensorShape)
      .TRIVET_METHOD(IExecutionContext, getTensorStrides)
      .TRIVET_METHOD(IExecutionContext, allInputDimensionsSpecified)
      .TRIVET_METHOD(IExecutionContext, allInputShapesSpecified)
      .TRIVET_METHOD(IExecutionContext, getMaxOutputSize)
      .TRIVET_PROPERTY(IExecutionContext, TensorAddress)
      .TRIVET_METHOD(IExecutionContext, setOutputAllocator)
      .TRIVET_METHOD(IExecutionContext, setDeviceMemory)
      .TRIVET_METHOD(IExecutionContext, setDeviceMemoryV2)
      .TRIVET_METHOD(IExecutionContext, updateDeviceMemorySizeForShapes, WithoutGil())
      .TRIVET_METHOD(IExecutionContext, enqueueV3, WithoutGil())
      .TRIVET_PROPERTY(IExecutionContext, InputConsumedEvent)
      .TRIVET_PROPERTY(IExecutionContext, DebugSync)
      .TRIVET_METHOD(IExecutionContext, setProfiler)
      .TRIVET_PROPERTY(IExecutionContext, EnqueueEmitsProfile)
      .TRIVET_METHOD(IExecutionContext, reportToProfiler, WithoutGil())
      .TRIVET_PROPERTY(IExecutionContext, NvtxVerbosity)
      .TRIVET_PROPERTY(IExecutionContext, PersistentCacheLimit)
      .TRIVET_PROPERTY(IExecutionContext, BindingDimensions)
      .TRIVET_METHOD(IExecutionContext, getStrides)
      .TRIVET_METHOD(IExecutionContext, setInputShapeBinding)
      .TRIVET_METHOD(IExecutionContext, getShapeBinding)
      .def("inferShapes", names_from<IExecutionContext, &IExecutionContext::inferShapes>)
      .def("executeV2",
           [](IExecutionContext& context, nb::handle list) {
             return with_bindings(context, list, [&](void** bindings) { return context.executeV2(bindings); });
           })
      .def("execute",
           [](IExecutionContext& context, int32_t batch, nb::handle list) {
             return with_bindings(context, list, [&](void** bindings) { return context.execute(batch, bindings); });
           })
      .def("enqueueV2",
           [](IExecutionContext& context, nb::handle list, Address stream, Address consumed) {
             cudaEvent_t event = consumed;
             return with_bindings(context, list, [&](void** bindings) {
               return context.enqueueV2(bindings, stream, event ? &event : nullptr);
             });
           })
      .def("enqueue", [](IExecutionContext& context, int32_t batch, nb::handle list, Address stream, Address consumed) {
        cudaEvent_t event = consumed;
        return with_bindings(context, list, [&](void** bindings) {
          return context.enqueue(batch, bindings, stream, event ? &event : nullptr);
        });
      });
}

void bind_engine(nb::module_& module) {
  Interface<ISerializationConfig>(module, "ISerializationConfig")
      .TRIVET_PROPERTY(ISerializationConfig, Flags)
      .TRIVET_METHOD(ISerializationConfig, setFlag)
      .TRIVET_METHOD(ISerializationConfig, clearFlag)
      .TRIVET_METHOD(ISerializationConfig, getFlag);
  Interface<IRuntimeConfig>(module, "IRuntimeConfig")
      .TRIVET_PROPERTY(IRuntimeConfig, ExecutionContextAllocationStrategy);
  Interface<IEngineInspector, IReportsErrors>(module, "IEngineInspector")
      .TRIVET_METHOD(IEngineInspector, setExecutionContext)
      .TRIVET_METHOD(IEngineInspector, getLayerInformation)
      .TRIVET_METHOD(IEngineInspector, getEngineInformation);
  Interface<ICudaEngine, IReportsErrors>(module, "ICudaEngine")
      .TRIVET_METHOD(ICudaEngine, getName)
      .TRIVET_METHOD(ICudaEngine, getNbLayers)
      .TRIVET_METHOD(ICudaEngine, isRefittable)
      .TRIVET_METHOD(ICudaEngine, getProfilingVerbosity)
      .TRIVET_METHOD(ICudaEngine, getHardwareCompatibilityLevel)
      .TRIVET_METHOD(ICudaEngine, getTacticSources)
      .TRIVET_METHOD(ICudaEngine, getEngineCapability)
      .TRIVET_METHOD(ICudaEngine, getNbAuxStreams)
      .TRIVET_METHOD(ICudaEngine, getStreamableWeightsSize)
      .TRIVET_METHOD(ICudaEngine, getNbIOTensors)
      .TRIVET_METHOD(ICudaEngine, getIOTensorName)
      .TRIVET_METHOD(ICudaEngine, getTensorIOMode)
      .TRIVET_METHOD(ICudaEngine, getTensorShape)
      .TRIVET_METHOD(ICudaEngine, getTensorDataType)
      .TRIVET_METHOD(ICudaEngine, getTensorLocation)
      .TRIVET_METHOD(ICudaEngine, isShapeInferenceIO)
      .TRIVET_METHOD(ICudaEngine, getTensorFormat)
      .TRIVET_METHOD(ICudaEngine, getTensorFormatDesc)
      .TRIVET_METHOD(ICudaEngine, getTensorVectorizedDim)
      .TRIVET_METHOD(ICudaEngine, getTensorComponentsPerElement)
      .TRIVET_METHOD(ICudaEngine, getTensorBytesPerComponent)
      .TRIVET_METHOD(ICudaEngine, getNbOptimizationProfiles)
      .TRIVET_METHOD(ICudaEngine, getProfileShape)
      .TRIVET_METHOD(ICudaEngine, getProfileTensorValuesV2)
      .TRIVET_METHOD(ICudaEngine, getDeviceMemorySizeV2, WithoutGil())
      .TRIVET_METHOD(ICudaEngine, getDeviceMemorySizeForProfileV2, WithoutGil())
      .TRIVET_METHOD(ICudaEngine, createRuntimeConfig, kOwned)
      .TRIVET_METHOD(ICudaEngine, createEngineInspector, kOwned)
      .TRIVET_METHOD(ICudaEngine, serialize, kOwned, WithoutGil())
      .TRIVET_METHOD(ICudaEngine, createSerializationConfig, kOwned)
      .TRIVET_METHOD(ICudaEngine, serializeWithConfig, kOwned, WithoutGil())
      .TRIVET_METHOD(ICudaEngine, hasImplicitBatchDimension)
      .TRIVET_METHOD(ICudaEngine, getMaxBatchSize)
      .TRIVET_METHOD(ICudaEngine, getNbBindings)
      .TRIVET_METHOD(ICudaEngine, getBindingIndex)
      .TRIVET_METHOD(ICudaEngine, getBindingName)
      .TRIVET_METHOD(ICudaEngine, getProfileDimensions)
      .TRIVET_METHOD(ICudaEngine, getWorkspaceSize)
      .def(
          "createExecutionContext",
          [](ICudaEngine& engine, ExecutionContextAllocationStrategy strategy) {
            return engine.createExecutionContext(strategy);
          },
          kOwned, WithoutGil());
}

void bind_runtime(nb::module_& module) {
  Interface<IRuntime, IReportsErrors>(module, "IRuntime")
      .TRIVET_METHOD(IRuntime, setGpuAllocator)
      .TRIVET_PROPERTY(IRuntime, MaxThreads)
      .TRIVET_METHOD(IRuntime, getNbDLACores)
      .TRIVET_PROPERTY(IRuntime, DLACore)
      .TRIVET_PROPERTY(IRuntime, EngineHostCodeAllowed)
      .def(
          "deserializeCudaEngine",
          [](IRuntime& runtime, nb::handle blob) {
            const Buffer bytes(blob);
            const GilReleased release;
            return runtime.deserializeCudaEngine(bytes.data(), bytes.size());
          },
          kOwned)
      .def(
          "readCudaEngine",
          [](IRuntime& runtime, IStreamReaderV2& reader) { return runtime.deserializeCudaEngine(reader); }, kOwned,
          WithoutGil());
  Interface<IRefitter, IReportsErrors>(module, "IRefitter")
      .TRIVET_PROPERTY(IRefitter, NamedWeights)
      .TRIVET_METHOD(IRefitter, getWeightsLocation)
      .TRIVET_METHOD(IRefitter, unsetNamedWeights)
      .TRIVET_METHOD(IRefitter, getWeightsPrototype)
      .TRIVET_METHOD(IRefitter, setWeights)
      .TRIVET_METHOD(IRefitter, refitCudaEngineAsync, WithoutGil())
      .TRIVET_PROPERTY(IRefitter, MaxThreads)
      .TRIVET_PROPERTY(IRefitter, WeightsValidation)
      .def("getAllWeights", names_from<IRefitter, &IRefitter::getAllWeights>)
      .def("getMissingWeights", names_from<IRefitter, &IRefitter::getMissingWeights>)
      .def("getAll", names_and_roles_from<&IRefitter::getAll>)
      .def("getMissing", names_and_roles_from<&IRefitter::getMissing>);
  module.def("createInferRuntime", createInferRuntime, kOwned, WithoutGil());
  module.def("createInferRefitter", createInferRefitter, kOwned, WithoutGil());
}

}  // namespace

void bind_engines(nb::module_& module) {
  Interface<IReportsErrors>(module, "IReportsErrors").TRIVET_METHOD(IReportsErrors, setErrorRecorder);
  bind_config(module);
  bind_builder(module);
  bind_context(module);
  bind_engine(module);
  bind_runtime(module);
}

}  // namespace trivet::tensorrt
