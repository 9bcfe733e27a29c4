// The interfaces that programs implement. Each passes its calls on to the `_trivet_` methods of its Python class.
#include <cstring>
#include <stdexcept>
#include <string>

#include "tensorrt_conversions.h"
#include "trivet/tensorrt/NvInferCalibrators.h"
#include "trivet/tensorrt/NvInferCallbacks.h"

namespace trivet::tensorrt {
namespace {

using namespace nvinfer1;

// The library only reports. Programs read the errors from their own object.
struct ErrorRecorder final : IErrorRecorder, Callback {
  using Callback::Callback;
  bool reportError(ErrorCode code, ErrorDesc text) override {
    return ask("_trivet_report_error", true, code, Text(text));
  }
  int32_t getNbErrors() const override { return ask("num_errors", 0); }
  ErrorCode getErrorCode(int32_t index) const override {
    return ask("get_error_code", ErrorCode::kUNSPECIFIED_ERROR, index);
  }
  ErrorDesc getErrorDesc(int32_t index) const override {
    return call("", [&](nb::handle target) {
      return (description = nb::str(target.attr("get_error_desc")(index)).c_str()).c_str();
    });
  }
  bool hasOverflowed() const override { return ask("has_overflowed", false); }
  void clear() override { tell("clear"); }
  // Python counts the references.
  RefCount incRefCount() override { return 1; }
  RefCount decRefCount() override { return 1; }

  mutable std::string description;
};

// Its algorithm says whether it really is of the legacy kind.
struct Calibrator final : IInt8LegacyCalibrator, Callback {
  using Callback::Callback;
  int32_t getBatchSize() const override { return ask("get_batch_size", -1); }
  CalibrationAlgoType getAlgorithm() override { return ask("get_algorithm", static_cast<CalibrationAlgoType>(-1)); }
  double getQuantile() const override { return ask("get_quantile", -1.0); }
  double getRegressionCutoff() const override { return ask("get_regression_cutoff", -1.0); }
  const void* readHistogramCache(size_t& length) override { return length = 0, nullptr; }
  void writeHistogramCache(const void* /*data*/, size_t /*length*/) override {}

  bool getBatch(void* bindings[], const char* names[], int32_t count) override {
    return call(false, [&](nb::handle target) {
      nb::list inputs;
      for (int32_t i = 0; i < count; ++i) inputs.append(Text(names[i]));
      const nb::object addresses = target.attr("_trivet_get_batch")(inputs);
      if (addresses.is_none()) return false;
      for (int32_t i = 0; i < count; ++i) bindings[i] = nb::cast<Address>(addresses[i]);
      return true;
    });
  }

  const void* readCalibrationCache(size_t& length) override {
    cache = call({}, [](nb::handle target) {
      const Buffer bytes(target.attr("_trivet_read_cache")());
      return std::string(static_cast<const char*>(bytes.data()), bytes.size());
    });
    length = cache.size();
    return cache.empty() ? nullptr : cache.data();
  }

  void writeCalibrationCache(const void* data, size_t length) override {
    call(false, [&](nb::handle target) {
      const nb::bytes text(data, length);  // Ends in a zero, which those who take the capsule count on.
      return target.attr("_trivet_write_cache")(text, nb::capsule(text.data())).is_valid();
    });
  }

  std::string cache;
};

struct GpuAllocator final : IGpuAsyncAllocator, Callback {
  using Callback::Callback;
  void* allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags, cudaStream_t stream) override {
    return ask("allocate_async", Address(), size, alignment, flags, Address(stream));
  }
  bool deallocateAsync(void* memory, cudaStream_t stream) override {
    return tell("deallocate_async", Address(memory), Address(stream));
  }
};

struct OutputAllocator final : IOutputAllocator, Callback {
  using Callback::Callback;
  void* reallocateOutputAsync(const char* name, void* memory, uint64_t size, uint64_t alignment,
                              cudaStream_t stream) override {
    return ask("reallocate_output_async", Address(), Text(name), Address(memory), size, alignment, Address(stream));
  }
  void notifyShape(const char* name, const Dims& dims) override { tell("_trivet_notify_shape", Text(name), dims); }
};

struct Profiler final : IProfiler, Callback {
  using Callback::Callback;
  void reportLayerTime(const char* name, float ms) override { tell("report_layer_time", Text(name), ms); }
};

struct ProgressMonitor final : IProgressMonitor, Callback {
  using Callback::Callback;
  void phaseStart(const char* name, const char* parent, int32_t steps) override {
    tell("phase_start", Text(name), Text(parent), steps);
  }
  bool stepComplete(const char* name, int32_t step) override {
    return ask("_trivet_step_complete", false, Text(name), step);
  }
  void phaseFinish(const char* name) override { tell("phase_finish", Text(name)); }
};

// For both versions of the reader.
struct StreamReader final : IStreamReaderV2, Callback {
  using Callback::Callback;
  int64_t read(void* destination, int64_t size, cudaStream_t stream) override {
    return call(-1, [&](nb::handle target) {
      const Buffer bytes(target.attr("_trivet_read")(size, Address(stream)));
      if (std::cmp_greater(bytes.size(), size)) throw std::length_error("read() gave more bytes than were asked for");
      std::memcpy(destination, bytes.data(), bytes.size());
      return static_cast<int64_t>(bytes.size());
    });
  }
  bool seek(int64_t offset, SeekPosition where) override { return ask("_trivet_seek", false, offset, where); }
};

struct StreamWriter final : IStreamWriter, Callback {
  using Callback::Callback;
  int64_t write(const void* data, int64_t size) override {
    return call(-1, [&](nb::handle target) {
      return nb::cast<int64_t>(target.attr("write")(nb::bytes(data, static_cast<size_t>(size))));
    });
  }
};

template <class Adapter, class Base>
void bind_adapter(nb::module_& module, const char* name, const char* base_name) {
  const Interface<Base> base(module, base_name);
  nb::class_<Adapter, Base>(module, name).def(nb::init<nb::handle>());
}

}  // namespace

void bind_callbacks(nb::module_& module) {
  bind_adapter<ErrorRecorder, IErrorRecorder>(module, "ErrorRecorder", "IErrorRecorder");
  bind_adapter<Calibrator, IInt8Calibrator>(module, "Calibrator", "IInt8Calibrator");
  bind_adapter<GpuAllocator, IGpuAllocator>(module, "GpuAllocator", "IGpuAllocator");
  bind_adapter<OutputAllocator, IOutputAllocator>(module, "OutputAllocator", "IOutputAllocator");
  bind_adapter<Profiler, IProfiler>(module, "Profiler", "IProfiler");
  bind_adapter<ProgressMonitor, IProgressMonitor>(module, "ProgressMonitor", "IProgressMonitor");
  bind_adapter<StreamReader, IStreamReaderV2>(module, "StreamReader", "IStreamReaderV2");
  bind_adapter<StreamWriter, IStreamWriter>(module, "StreamWriter", "IStreamWriter");
}

}  // namespace trivet::tensorrt
