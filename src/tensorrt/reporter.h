// How the TensorRT interface fails: it tells the error recorder or the logger, and returns null, false or -1.
#pragma once

#include <string_view>
#include <type_traits>

#include "base/error.h"
#include "trivet/status.h"
#include "trivet/tensorrt/NvInferRuntimeBase.h"
#include "trivet/types.h"

namespace trivet::tensorrt {

// Each object has its own, which starts as a copy of its maker's.
class Reporter {
 public:
  explicit Reporter(nvinfer1::ILogger& logger) : logger_(&logger) {}
  Reporter(const Reporter& other);
  Reporter& operator=(const Reporter&) = delete;
  ~Reporter() { set_recorder(nullptr); }

  nvinfer1::ILogger& logger() const { return *logger_; }
  nvinfer1::IErrorRecorder* recorder() const { return recorder_; }
  void set_recorder(nvinfer1::IErrorRecorder* recorder) noexcept;

  void log(Severity severity, std::string_view message) const noexcept;
  // For the native API. It does not refer to this object.
  Logger native_logger() const;

  // Runs `work`. If that throws, reports why under the name of `call`, such as "IBuilder::createNetworkV2".
  template <class Work, class Value = std::invoke_result_t<Work>>
  Value attempt(std::string_view call, std::type_identity_t<Value> on_failure, Work work,
                nvinfer1::ErrorCode code = nvinfer1::ErrorCode::kINVALID_ARGUMENT) const noexcept {
    try {
      return work();
    } catch (...) {
      report_current_exception(call, code);
      return on_failure;
    }
  }

  // The same for work with no result. Returns whether it succeeded.
  template <class Work>
  bool attempt(std::string_view call, Work work, nvinfer1::ErrorCode code = nvinfer1::ErrorCode::kINVALID_ARGUMENT)
      const noexcept requires std::is_void_v<std::invoke_result_t<Work>> {
    return attempt(
        call, false, [&] { return work(), true; }, code);
  }

 private:
  void report_current_exception(std::string_view call, nvinfer1::ErrorCode code) const noexcept;

  nvinfer1::ILogger* logger_;
  nvinfer1::IErrorRecorder* recorder_ = nullptr;
};

// Turn the native API's failures back into exceptions, inside attempt().
inline void checked(const Status& status) {
  if (!status) throw Error(status.message());
}

template <class T>
T checked(Result<T> result) {
  if (!result) throw Error(result.message());
  return *std::move(result);
}

}  // namespace trivet::tensorrt
