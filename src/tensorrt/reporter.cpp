#include "tensorrt/reporter.h"

#include <string>

#include "api/runtime/internals.h"

namespace trivet::tensorrt {
namespace {

void tell(nvinfer1::ILogger& logger, Severity severity, std::string_view message) noexcept {
  try {
    // TensorRT has one more, before Error.
    logger.log(static_cast<nvinfer1::ILogger::Severity>(static_cast<int>(severity) + 1), std::string(message).c_str());
  } catch (...) {
    // There is nowhere left to report a logger's own failure.
  }
}

}  // namespace

Reporter::Reporter(const Reporter& other) : logger_(other.logger_) { set_recorder(other.recorder_); }

void Reporter::set_recorder(nvinfer1::IErrorRecorder* recorder) noexcept {
  if (recorder != nullptr) recorder->incRefCount();
  if (recorder_ != nullptr) recorder_->decRefCount();
  recorder_ = recorder;
}

void Reporter::log(Severity severity, std::string_view message) const noexcept { tell(*logger_, severity, message); }

Logger Reporter::native_logger() const {
  return [logger = logger_](Severity severity, std::string_view message) { tell(*logger, severity, message); };
}

void Reporter::report_current_exception(std::string_view call, nvinfer1::ErrorCode code) const noexcept {
  const std::string message = formatted("{}: {}", call, api::current_failure().message());
  if (recorder_ == nullptr) return log(Severity::Error, message);
  recorder_->reportError(code, message.c_str());
}

}  // namespace trivet::tensorrt
