#include <atomic>
#include <mutex>

#include "builder/compile.h"
#include "plan/rows.h"
#include "tensorrt/building/callbacks.h"
#include "tensorrt/network/definition.h"
#include "tensorrt/objects.h"
#include "tensorrt/running/loaded_engine.h"
#include "trivet/tensorrt/NvInferBuilder.h"
#include "trivet/tensorrt/NvInferNetwork.h"

namespace trivet::tensorrt {
namespace {

namespace nv = nvinfer1;

class Builder final : public Reporting<nv::IBuilder> {
 public:
  explicit Builder(const Reporter& reporter) : Reporting(reporter), own_config_(make_config(reporter_, device_)) {}

  nv::INetworkDefinition* createNetworkV2(uint32_t flags) noexcept override {
    return reporter_.attempt("IBuilder::createNetworkV2", nullptr, [&] {
      return make_network(reporter_, flags, [is_old = is_old_program_] { return is_old->load(); });
    });
  }
  nv::INetworkDefinition* createNetwork() noexcept override {
    return reporter_.attempt("IBuilder::createNetwork", nullptr,
                             [&] { return make_network(reporter_, 0, [] { return true; }); });
  }
  nv::IBuilderConfig* createBuilderConfig() noexcept override {
    return reporter_.attempt("IBuilder::createBuilderConfig", nullptr, [&] { return make_config(reporter_, device_); });
  }
  nv::IOptimizationProfile* createOptimizationProfile() noexcept override {
    return reporter_.attempt("IBuilder::createOptimizationProfile", nullptr, [&] {
      const std::lock_guard lock(adding_);
      return profiles_.emplace_back(std::make_shared<OptimizationProfile>(reporter_)).get();
    });
  }

  nv::IHostMemory* buildSerializedNetwork(nv::INetworkDefinition& network,
                                          nv::IBuilderConfig& config) noexcept override {
    return attempt_build("IBuilder::buildSerializedNetwork", [&]() -> nv::IHostMemory* {
      return new HostMemory(checked(build_engine(network, config).serialize()));
    });
  }
  bool buildSerializedNetworkToStream(nv::INetworkDefinition& network, nv::IBuilderConfig& config,
                                      nv::IStreamWriter& writer) noexcept override {
    return attempt_build("IBuilder::buildSerializedNetworkToStream", [&] {
      const std::vector<std::byte> bytes = checked(build_engine(network, config).serialize());
      for (int64_t done = 0, wrote = 0; done < std::ssize(bytes); done += wrote) {
        wrote = writer.write(bytes.data() + done, std::ssize(bytes) - done);
        if (wrote <= 0) fail("the stream writer took only {} of {} bytes", done, bytes.size());
      }
      return true;
    });
  }
  nv::ICudaEngine* buildEngineWithConfig(nv::INetworkDefinition& network,
                                         nv::IBuilderConfig& config) noexcept override {
    return attempt_build("IBuilder::buildEngineWithConfig", [&] {
      return make_engine(reporter_, std::make_shared<LoadedEngine>(build_engine(network, config)));
    });
  }
  nv::ICudaEngine* buildCudaEngine(nv::INetworkDefinition& network) noexcept override {
    *is_old_program_ = true;
    return buildEngineWithConfig(network, *own_config_);
  }
  bool isNetworkSupported(const nv::INetworkDefinition& network,
                          const nv::IBuilderConfig& config) const noexcept override {
    return attempt_build("IBuilder::isNetworkSupported", [&] {
      const Job job = job_for(network, settings_of(config), max_batch_, reporter_);
      checked(job.options.safe ? check_safe_subset(job.network, job.options) : job.network.check_operators());
      return true;
    });
  }

  bool platformHasFastFp16() const noexcept override { return has(Precision::FP16); }
  bool platformHasFastInt8() const noexcept override { return has(Precision::INT8); }
  bool platformHasTf32() const noexcept override { return has(Precision::TF32); }

  void setGpuAllocator(nv::IGpuAllocator* allocator) noexcept override { device_.set_allocator(allocator); }
  bool setMaxThreads(int32_t threads) noexcept override {
    return reporter_.attempt("IBuilder::setMaxThreads", [&] { device_.set_threads(threads); });
  }
  int32_t getMaxThreads() const noexcept override { return device_.threads(); }
  nv::ILogger* getLogger() const noexcept override { return &reporter_.logger(); }
  void reset() noexcept override {
    own_config_->reset();
    max_batch_ = 1;
  }

  void setMaxBatchSize(int32_t batch) noexcept override {
    reporter_.attempt("IBuilder::setMaxBatchSize", [&] {
      if (batch < 1) fail("the batch size is {}, but must be positive", batch);
      max_batch_ = batch;
      *is_old_program_ = true;
    });
  }
  int32_t getMaxBatchSize() const noexcept override { return max_batch_; }
  nv::IBuilderConfig& ownConfig() const noexcept override { return *own_config_; }

 private:
  template <class Work>
  std::invoke_result_t<Work> attempt_build(std::string_view call, Work work) const {
    return reporter_.attempt(call, {}, work, nv::ErrorCode::kINVALID_CONFIG);
  }

  bool has(Precision precision) const {
    return reporter_.attempt("IBuilder::platformHas", false, [&] {
      return builder::has_precision(processor_of(device_.open({})).target(), precision);
    });
  }

  Engine build_engine(const nv::INetworkDefinition& network, const nv::IBuilderConfig& config) const {
    const Settings& settings = settings_of(config);
    Job job = job_for(network, settings, max_batch_, reporter_);
    const Device device = device_.open(reporter_.native_logger());
    if (settings.calibrator != nullptr && config.getFlag(nv::BuilderFlag::kINT8)) {
      job.options.calibration = calibration_for(settings, job, network.hasImplicitBatchDimension(), device);
    }
    std::optional<Phases> phases;
    if (settings.monitor != nullptr)
      job.options.progress = std::bind_front(&Phases::advance, &phases.emplace(*settings.monitor));
    Engine engine = checked(build(job.network, device, job.options));
    if (engine.has_placeholder_scales()) {
      fail("INT8 needs a calibrator, dynamic ranges or a quantised model. Give it one of those, or clear kINT8.");
    }
    if (job.may_mix_batch && !engine.annotations().contains(plan::kIndependentRowsKey)) {
      reporter_.log(
          Severity::Warning,
          "The ONNX model may work along axis 0, which is the implicit batch, so a sample's result may depend "
          "on the others'. Export it with a dynamic batch, and use an explicit one.");
    }
    if (phases) phases->complete();
    return engine;
  }

  DeviceChoice device_;
  std::unique_ptr<nv::IBuilderConfig> own_config_;
  std::mutex adding_;
  std::vector<std::shared_ptr<OptimizationProfile>> profiles_;
  int32_t max_batch_ = 1;
  // A network with no flags had an implicit batch up to version 8, and only such a version's calls tell which is meant.
  std::shared_ptr<std::atomic<bool>> is_old_program_ = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace
}  // namespace trivet::tensorrt

nvinfer1::IBuilder* nvinfer1::createInferBuilder(ILogger& logger) noexcept {
  const trivet::tensorrt::Reporter reporter(logger);
  return reporter.attempt(
      "createInferBuilder", nullptr, [&] { return new trivet::tensorrt::Builder(reporter); },
      ErrorCode::kFAILED_INITIALIZATION);
}
