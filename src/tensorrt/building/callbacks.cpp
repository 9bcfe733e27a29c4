#include "tensorrt/building/callbacks.h"

#include <algorithm>

#include "base/dtype.h"
#include "builder/tensor_elements.h"
#include "formats/weight_file.h"
#include "runtime/device.h"

namespace trivet::tensorrt {
namespace {

namespace nv = nvinfer1;

constexpr const char* kWholeBuild = "Building engine";

// The inputs, at the shapes that each batch has.
std::vector<TensorView> batch_layout(const Settings& settings, const Job& job, bool implicit_batch) {
  const Profile chosen = settings.calibration_profile ? settings.calibration_profile->native() : Profile();
  std::vector<TensorView> views;
  for (const TensorInfo& input : job.network.inputs()) {
    Dims& shape = views.emplace_back(TensorView{input.name, input.type, input.shape}).shape;
    if (std::ranges::count(shape, -1) == 0) continue;
    if (implicit_batch) {
      shape[0] = settings.calibrator->getBatchSize();
      if (shape[0] < 1) fail("the calibrator's batch size is {}, but must be positive", shape[0]);
    } else {
      shape = (chosen.shapes.contains(input.name) ? chosen : job.options.profiles.front()).shapes.at(input.name).opt;
    }
  }
  return views;
}

// A calibrator gives an input in the type that the program set, but as FP32 where that is a narrower one for floats.
DType given_type(const TensorView& input, const BuildOptions& options) {
  const auto format = options.input_formats.find(input.name);
  if (format == options.input_formats.end() || !format->second.type) return input.type;
  return is_float(input.type) ? DType::Float32 : *format->second.type;
}

class BatchReader {
 public:
  BatchReader(nv::IInt8Calibrator& calibrator, std::vector<TensorView> layout, const BuildOptions& options,
              Device device)
      : calibrator_(calibrator), views_(std::move(layout)), device_(std::move(device)), copies_(views_.size()) {
    for (const TensorView& view : views_) given_types_.push_back(given_type(view, options));
  }

  Result<std::optional<Batch>> operator()() {
    std::vector<void*> addresses(views_.size());
    std::vector<const char*> names;
    for (const TensorView& view : views_) names.push_back(view.name.c_str());
    if (!calibrator_.getBatch(addresses.data(), names.data(), static_cast<int32_t>(names.size()))) {
      return std::optional<Batch>();
    }
    // On the default stream, so after what the calibrator queued there.
    runtime::Device& processor = processor_of(device_);
    for (size_t i = 0; i < views_.size(); ++i) {
      copies_[i].resize(formats::tensor_bytes(given_types_[i], views_[i].shape));
      if (addresses[i] == nullptr && !copies_[i].empty()) {
        return Status::failure(formatted("the calibrator gave no address for input \"{}\"", names[i]));
      }
      processor.copy(copies_[i].data(), addresses[i], copies_[i].size(), nullptr);
      processor.synchronize(nullptr);
      if (given_types_[i] != views_[i].type) {
        const Tensor given{TensorInfo{.type = given_types_[i]}, std::move(copies_[i])};
        copies_[i] = builder::converted(given, views_[i].type).data;
      }
      views_[i].data = copies_[i].data();
    }
    return std::optional(Batch{.inputs = views_});
  }

 private:
  nv::IInt8Calibrator& calibrator_;
  std::vector<TensorView> views_;  // In the model's types
  std::vector<DType> given_types_;
  Device device_;
  std::vector<std::vector<std::byte>> copies_;
};

}  // namespace

Calibration calibration_for(const Settings& settings, const Job& job, bool implicit_batch, const Device& device) {
  nv::IInt8Calibrator& calibrator = *settings.calibrator;
  Calibration calibration;
  const nv::CalibrationAlgoType algorithm = calibrator.getAlgorithm();
  const bool is_min_max = algorithm == nv::CalibrationAlgoType::kMINMAX_CALIBRATION;
  calibration.method = is_min_max ? CalibrationMethod::MinMax : CalibrationMethod::Entropy;
  if (algorithm == nv::CalibrationAlgoType::kLEGACY_CALIBRATION) {
    calibration.method = CalibrationMethod::Percentile;
    const auto* const legacy = dynamic_cast<const nv::IInt8LegacyCalibrator*>(&calibrator);
    if (legacy != nullptr) calibration.percentile = 100 * legacy->getQuantile();
  }

  size_t length = 0;
  if (const void* cache = calibrator.readCalibrationCache(length)) {
    calibration.cache.assign(static_cast<const char*>(cache), length);
  }
  // Some programs read it as a C string.
  calibration.write_cache = [&calibrator](std::string_view text) {
    calibrator.writeCalibrationCache(std::string(text).c_str(), text.size());
  };
  if (calibration.cache.empty()) {
    calibration.batches = BatchReader(calibrator, batch_layout(settings, job, implicit_batch), job.options, device);
  }
  return calibration;
}

Phases::Phases(nv::IProgressMonitor& monitor) : monitor_(monitor) { monitor_.phaseStart(kWholeBuild, nullptr, 1); }

Phases::~Phases() {
  try {
    finish_phase();
    monitor_.phaseFinish(kWholeBuild);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the build's outcome is settled.
  }
}

// A monitor is told the number of steps in advance, so a phase of unknown length has just one.
void Phases::advance(std::string_view phase, size_t done, size_t total) {
  if (phase != phase_ || (total > 0 && done < done_)) {
    finish_phase();
    phase_ = phase;
    done_ = 0;
    steps_ = std::max<size_t>(total, 1);
    monitor_.phaseStart(phase_.c_str(), kWholeBuild, static_cast<int32_t>(steps_));
  }
  if (total == 0) return;
  while (done_ < std::min(done, steps_)) complete_step(phase_.c_str(), done_++);
  if (done == total) finish_phase();
}

void Phases::complete() {
  finish_phase();
  complete_step(kWholeBuild, 0);
}

void Phases::complete_step(const char* phase, size_t step) {
  cancelled_ = cancelled_ || !monitor_.stepComplete(phase, static_cast<int32_t>(step));
  if (cancelled_) fail("the progress monitor cancelled the build");
}

void Phases::finish_phase() {
  if (!phase_.empty()) monitor_.phaseFinish(std::exchange(phase_, "").c_str());
}

}  // namespace trivet::tensorrt
