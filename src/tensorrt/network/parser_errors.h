// The list of errors that a parser and a parser refitter keep.
#pragma once

#include <deque>
#include <filesystem>
#include <span>
#include <string>

#include "tensorrt/reporter.h"
#include "trivet/tensorrt/NvOnnxParser.h"

namespace trivet::tensorrt {

struct ParserFault {
  nvonnxparser::ErrorCode code;
  std::string description, file, call;
  int node = -1;
  std::string node_name, node_operator;
};

class ParserError final : public nvonnxparser::IParserError {
 public:
  explicit ParserError(ParserFault fault) : fault_(std::move(fault)) {}

  nvonnxparser::ErrorCode code() const noexcept override { return fault_.code; }
  const char* desc() const noexcept override { return fault_.description.c_str(); }
  const char* file() const noexcept override { return fault_.file.c_str(); }
  int32_t line() const noexcept override { return 0; }
  const char* func() const noexcept override { return fault_.call.c_str(); }
  int32_t node() const noexcept override { return fault_.node; }
  const char* nodeName() const noexcept override { return fault_.node_name.c_str(); }
  const char* nodeOperator() const noexcept override { return fault_.node_operator.c_str(); }

 private:
  ParserFault fault_;
};

template <class Interface>
class KeepsErrors : public Interface {
 public:
  explicit KeepsErrors(nvinfer1::ILogger& logger) : reporter(logger) {}

  int32_t getNbErrors() const noexcept override { return static_cast<int32_t>(errors_.size()); }
  const nvonnxparser::IParserError* getError(int32_t index) const noexcept override {
    return index >= 0 && index < getNbErrors() ? &errors_[index] : nullptr;
  }
  void clearErrors() noexcept override { errors_.clear(); }

 protected:
  virtual void report(ParserFault fault) {
    reporter.log(Severity::Error, formatted("{}: {}", fault.call, fault.description));
    errors_.emplace_back(std::move(fault));
  }

  // Reports what `work` throws, and returns whether there is no new error.
  template <class Work>
  bool attempt(const char* call, nvonnxparser::ErrorCode code, const char* file, Work work) noexcept {
    const size_t earlier = errors_.size();
    try {
      work();
    } catch (const std::exception& error) {
      report({code, error.what(), file != nullptr ? file : "", call});
    }
    return errors_.size() == earlier;
  }

  Reporter reporter;

 private:
  std::deque<ParserError> errors_;
};

inline std::span<const std::byte> model_bytes(const void* model, size_t size) {
  if (model == nullptr || size == 0) fail("the model has no bytes");
  return {static_cast<const std::byte*>(model), size};
}

inline std::filesystem::path path_of(const char* path) { return path != nullptr ? path : ""; }

}  // namespace trivet::tensorrt
