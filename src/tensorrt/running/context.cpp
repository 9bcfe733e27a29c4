#include <algorithm>

#include "plan/commands.h"
#include "tensorrt/conversions.h"
#include "tensorrt/objects.h"
#include "tensorrt/running/bindings.h"

namespace trivet::tensorrt {
namespace {

namespace nv = nvinfer1;
using Strategy = nv::ExecutionContextAllocationStrategy;

// Its work comes after that of every stream that is not marked as non-blocking.
constexpr cudaStream_t kDefaultStream = nullptr;

class ExecutionContext final : public Reporting<nv::IExecutionContext> {
 public:
  ExecutionContext(const Reporter& reporter, std::shared_ptr<LoadedEngine> engine, Strategy strategy)
      : Reporting(reporter),
        engine_(std::move(engine)),
        device_(engine_->inner()->device()),
        context_(engine_->inner()),
        bindings_(*engine_, context_),
        strategy_(static_cast<Strategy>(index_of(strategy))),
        nvtx_verbosity_(engine_->verbosity()) {
    select_profile(0);
  }

  const nv::ICudaEngine& getEngine() const noexcept override {
    if (const nv::ICudaEngine* face = engine_->face) return *face;
    own_face_.reset(make_engine(reporter_, engine_));
    return *own_face_;
  }
  void setName(const char* name) noexcept override {
    reporter_.attempt("IExecutionContext::setName", [&] { name_ = text_of(name); });
  }
  const char* getName() const noexcept override { return name_.c_str(); }

  bool setOptimizationProfileAsync(int32_t profile, cudaStream_t /*stream*/) noexcept override {
    return reporter_.attempt("IExecutionContext::setOptimizationProfile", [&] { select_profile(profile); });
  }
  int32_t getOptimizationProfile() const noexcept override { return profile_; }

  bool setInputShape(const char* name, const nv::Dims& dims) noexcept override {
    return reporter_.attempt("IExecutionContext::setInputShape", [&] { bindings_.set_shape(port(name), dims); });
  }
  bool setBindingDimensions(int32_t binding, const nv::Dims& dims) noexcept override {
    return reporter_.attempt("IExecutionContext::setBindingDimensions",
                             [&] { bindings_.set_shape(port(binding), dims); });
  }
  bool setInputShapeBinding(int32_t binding, const int32_t* data) noexcept override {
    return reporter_.attempt("IExecutionContext::setInputShapeBinding",
                             [&] { bindings_.set_values(port(binding), data); });
  }
  bool getShapeBinding(int32_t binding, int32_t* data) const noexcept override {
    return reporter_.attempt("IExecutionContext::getShapeBinding", [&] { bindings_.get_values(port(binding), data); });
  }
  nv::Dims getTensorShape(const char* name) const noexcept override {
    return reporter_.attempt("IExecutionContext::getTensorShape", kNoDims,
                             [&] { return from_native(bindings_.shape(port(name))); });
  }
  nv::Dims getBindingDimensions(int32_t binding) const noexcept override {
    return reporter_.attempt("IExecutionContext::getBindingDimensions", kNoDims,
                             [&] { return from_native(bindings_.shape(port(binding))); });
  }
  nv::Dims getTensorStrides(const char* name) const noexcept override {
    return reporter_.attempt("IExecutionContext::getTensorStrides", kNoDims,
                             [&] { return from_native(bindings_.strides(port(name))); });
  }
  nv::Dims getStrides(int32_t binding) const noexcept override {
    return reporter_.attempt("IExecutionContext::getStrides", kNoDims,
                             [&] { return from_native(bindings_.strides(port(binding))); });
  }
  bool allInputDimensionsSpecified() const noexcept override { return !any_port(&Bindings::lacks_shape); }
  bool allInputShapesSpecified() const noexcept override { return !any_port(&Bindings::lacks_values); }

  int32_t inferShapes(int32_t most_names, const char** names) noexcept override {
    return reporter_.attempt("IExecutionContext::inferShapes", -1, [&] {
      int32_t lacking = 0;
      for (size_t i = 0; i < engine_->ports().size(); ++i) {
        if (!bindings_.lacks_shape(i) && !bindings_.lacks_values(i)) continue;
        if (lacking < most_names && names != nullptr) names[lacking] = engine_->ports()[i].name.c_str();
        ++lacking;
      }
      if (lacking > 0) return lacking;
      bindings_.take_values();
      context_.settle_shapes();
      return 0;
    });
  }
  int64_t getMaxOutputSize(const char* name) const noexcept override {
    return reporter_.attempt("IExecutionContext::getMaxOutputSize", -1,
                             [&] { return static_cast<int64_t>(bindings_.most_bytes(port(name))); });
  }

  bool setTensorAddress(const char* name, void* data) noexcept override {
    return reporter_.attempt("IExecutionContext::setTensorAddress", [&] { bindings_.set_address(port(name), data); });
  }
  bool setInputTensorAddress(const char* name, const void* data) noexcept override {
    return reporter_.attempt("IExecutionContext::setInputTensorAddress", [&] {
      if (!engine_->ports()[port(name)].is_input) fail("\"{}\" is an output", name);
      bindings_.set_address(port(name), const_cast<void*>(data));  // Steps only read inputs.
    });
  }
  bool setOutputTensorAddress(const char* name, void* data) noexcept override {
    return reporter_.attempt("IExecutionContext::setOutputTensorAddress",
                             [&] { bindings_.set_address(output(name), data); });
  }
  const void* getTensorAddress(const char* name) const noexcept override {
    return reporter_.attempt("IExecutionContext::getTensorAddress", nullptr,
                             [&] { return bindings_.address(port(name)); });
  }
  void* getOutputTensorAddress(const char* name) const noexcept override {
    return reporter_.attempt("IExecutionContext::getOutputTensorAddress", nullptr,
                             [&] { return bindings_.address(output(name)); });
  }
  bool setOutputAllocator(const char* name, nv::IOutputAllocator* allocator) noexcept override {
    return reporter_.attempt("IExecutionContext::setOutputAllocator",
                             [&] { bindings_.set_allocator(output(name), allocator); });
  }
  nv::IOutputAllocator* getOutputAllocator(const char* name) const noexcept override {
    return reporter_.attempt("IExecutionContext::getOutputAllocator", nullptr,
                             [&] { return bindings_.allocator(port(name)); });
  }

  void setDeviceMemory(void* memory) noexcept override {
    reporter_.attempt("IExecutionContext::setDeviceMemory", [&] { borrow(memory, profile_bytes_); });
  }
  void setDeviceMemoryV2(void* memory, int64_t size) noexcept override {
    reporter_.attempt("IExecutionContext::setDeviceMemoryV2", [&] {
      if (size < 0) fail("the size is {}", size);
      borrow(memory, size);
    });
  }
  size_t updateDeviceMemorySizeForShapes() noexcept override {
    return reporter_.attempt("IExecutionContext::updateDeviceMemorySizeForShapes", 0, [&] {
      bindings_.take_values();
      return needed_bytes();
    });
  }

  bool enqueueV3(cudaStream_t stream) noexcept override {
    return attempt_run("IExecutionContext::enqueueV3", [&] { run(stream, input_consumed_); });
  }
  bool enqueueV2(void* const* bindings, cudaStream_t stream, cudaEvent_t* input_consumed) noexcept override {
    return attempt_run("IExecutionContext::enqueueV2", [&] {
      engine_->note_old_call(reporter_);
      take_addresses(bindings, profile_);
      run(stream, input_consumed != nullptr ? *input_consumed : nullptr);
    });
  }
  bool enqueue(int32_t batch, void* const* bindings, cudaStream_t stream, cudaEvent_t* consumed) noexcept override {
    return attempt_run("IExecutionContext::enqueue", [&] { bindings_.set_batch(batch); }) &&
           enqueueV2(bindings, stream, consumed);
  }
  bool executeV2(void* const* bindings) noexcept override {
    return attempt_run("IExecutionContext::executeV2", [&] {
      // Version 10 passes one pointer for each tensor, and the earlier ones as many for each profile.
      take_addresses(bindings, counts_bindings_ ? profile_ : 0);
      run(kDefaultStream, nullptr);
      device_.synchronize(kDefaultStream);
    });
  }
  bool execute(int32_t batch, void* const* bindings) noexcept override {
    return attempt_run("IExecutionContext::execute",
                       [&] {
                         engine_->note_old_call(reporter_);
                         bindings_.set_batch(batch);
                       }) &&
           executeV2(bindings);
  }
  bool setInputConsumedEvent(cudaEvent_t event) noexcept override { return input_consumed_ = event, true; }
  cudaEvent_t getInputConsumedEvent() const noexcept override { return input_consumed_; }
  TRIVET_KEEPS(bool, DebugSync, debug_sync_)

  void setProfiler(nv::IProfiler* profiler) noexcept override {
    profiler_ = profiler;
    context_.executor().time_steps(profiler != nullptr);
  }
  nv::IProfiler* getProfiler() const noexcept override { return profiler_; }
  TRIVET_KEEPS(bool, EnqueueEmitsProfile, emits_profile_)
  bool reportToProfiler() const noexcept override {
    return reporter_.attempt("IExecutionContext::reportToProfiler", [&] { report_times(); });
  }

  bool setNvtxVerbosity(nv::ProfilingVerbosity verbosity) noexcept override {
    return nvtx_verbosity_ = verbosity, true;
  }
  nv::ProfilingVerbosity getNvtxVerbosity() const noexcept override { return nvtx_verbosity_; }
  TRIVET_KEEPS(size_t, PersistentCacheLimit, cache_limit_)

 private:
  size_t port(const char* name) const { return engine_->port_named(name); }
  size_t port(int32_t binding) const {
    const size_t found = engine_->port_of_binding(binding);
    if (std::cmp_not_equal(found, binding)) counts_bindings_ = true;
    engine_->note_old_call(reporter_);
    return found;
  }
  size_t output(const char* name) const {
    const size_t found = port(name);
    if (engine_->ports()[found].is_input) fail("\"{}\" is an input", name);
    return found;
  }
  bool any_port(bool (Bindings::*holds)(size_t) const) const {
    for (size_t i = 0; i < engine_->ports().size(); ++i) {
      if ((bindings_.*holds)(i)) return true;
    }
    return false;
  }

  // With all that the profile needs at hand, no run allocates, and graphs that were captured at other shapes stay
  // valid.
  void select_profile(int32_t profile) {
    const size_t bytes = engine_->most_activation_bytes(profile);
    if (strategy_ == Strategy::kSTATIC && !own_memory_) own(engine_->most_activation_bytes());
    if (strategy_ == Strategy::kON_PROFILE_CHANGE && (!own_memory_ || profile != profile_)) own(bytes);
    context_.select_profile(profile);
    profile_ = profile;
    profile_bytes_ = bytes;
  }
  void own(size_t bytes) {
    Memory memory = device_.allocate(bytes, MemoryKind::Device);
    context_.executor().lend_arena({memory.get(), bytes});
    own_memory_ = std::move(memory);
  }
  void borrow(void* memory, size_t bytes) {
    context_.executor().lend_arena({static_cast<std::byte*>(memory), bytes});
    strategy_ = Strategy::kUSER_MANAGED;
    borrowed_bytes_ = memory != nullptr ? bytes : 0;
    own_memory_.reset();
  }
  size_t needed_bytes() {
    const bool follows_shapes = plan::has_plain_script(engine_->inner()->plan());
    return follows_shapes ? std::min(profile_bytes_, context_.activation_bytes()) : profile_bytes_;
  }

  template <class Work>
  bool attempt_run(std::string_view call, Work work) {
    return reporter_.attempt(call, work, nv::ErrorCode::kFAILED_EXECUTION);
  }
  void take_addresses(void* const* bindings, int32_t profile) {
    const size_t count = engine_->ports().size();
    if (bindings == nullptr) fail("the array of bindings is null");
    for (size_t i = 0; i < count; ++i) bindings_.set_binding(i, bindings[profile * count + i]);
  }
  void run(cudaStream_t stream, cudaEvent_t input_consumed) {
    if (!engine_->inner()->has_weights())
      fail("the engine was stripped of its weights: refit it with an IRefitter first");
    bindings_.prepare_run(stream);
    if (strategy_ == Strategy::kUSER_MANAGED && borrowed_bytes_ < profile_bytes_ && borrowed_bytes_ < needed_bytes()) {
      fail("these shapes need {} bytes of device memory, but it has {}: call setDeviceMemoryV2 first", needed_bytes(),
           borrowed_bytes_);
    }
    context_.enqueue(stream);
    if (input_consumed != nullptr) device_.record_event(input_consumed, stream);
    const bool reports = profiler_ != nullptr && emits_profile_;
    if ((!reports && !debug_sync_) || device_.is_capturing(stream)) return;
    device_.synchronize(stream);
    if (reports) report_times();
  }
  void report_times() const {
    if (profiler_ == nullptr) fail("the context has no profiler");
    const std::vector<double> times = context_.executor().step_milliseconds();
    for (size_t i = 0; i < times.size(); ++i) {
      profiler_->reportLayerTime(engine_->layer_names()[i].c_str(), static_cast<float>(times[i]));
    }
  }

  std::shared_ptr<LoadedEngine> engine_;
  mutable std::unique_ptr<nv::ICudaEngine> own_face_;  // Once the caller has released its own
  runtime::Device& device_;
  Memory own_memory_;
  // Asking for a shape works it out.
  mutable runtime::Context context_;
  mutable Bindings bindings_;
  mutable bool counts_bindings_ = false;  // The caller has used the index of a later profile's binding.

  Strategy strategy_;
  int32_t profile_ = 0;
  size_t profile_bytes_ = 0, borrowed_bytes_ = 0;

  std::string name_;
  cudaEvent_t input_consumed_ = nullptr;
  nv::IProfiler* profiler_ = nullptr;
  bool emits_profile_ = true, debug_sync_ = false;
  nv::ProfilingVerbosity nvtx_verbosity_;
  size_t cache_limit_ = 0;
};

}  // namespace

nv::IExecutionContext* make_context(const Reporter& reporter, std::shared_ptr<LoadedEngine> engine, Strategy strategy) {
  return new ExecutionContext(reporter, std::move(engine), strategy);
}

}  // namespace trivet::tensorrt
