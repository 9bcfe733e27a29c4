// A record of options that programs keep for themselves. Nothing in the library reads it.
#pragma once

#include <string>

#include "NvInfer.h"

namespace nvonnxparser {

class IOnnxConfig : public nvinfer1::IOwnedByCaller {
 public:
  using Verbosity = int32_t;

  void setModelDtype(nvinfer1::DataType type) noexcept { type_ = type; }
  nvinfer1::DataType getModelDtype() const noexcept { return type_; }
  void setModelFileName(char const* name) noexcept { model_ = name != nullptr ? name : ""; }
  char const* getModelFileName() const noexcept { return model_.c_str(); }
  void setTextFileName(char const* name) noexcept { text_ = name != nullptr ? name : ""; }
  char const* getTextFileName() const noexcept { return text_.c_str(); }
  void setFullTextFileName(char const* name) noexcept { full_text_ = name != nullptr ? name : ""; }
  char const* getFullTextFileName() const noexcept { return full_text_.c_str(); }
  void setVerbosityLevel(Verbosity level) noexcept { verbosity_ = level; }
  Verbosity getVerbosityLevel() const noexcept { return verbosity_; }
  void addVerbosity() noexcept { ++verbosity_; }
  void reduceVerbosity() noexcept { --verbosity_; }
  void setPrintLayerInfo(bool prints) noexcept { prints_ = prints; }
  bool getPrintLayerInfo() const noexcept { return prints_; }

 private:
  nvinfer1::DataType type_ = nvinfer1::DataType::kFLOAT;
  std::string model_, text_, full_text_;
  Verbosity verbosity_ = static_cast<Verbosity>(nvinfer1::ILogger::Severity::kWARNING);
  bool prints_ = false;
};

inline IOnnxConfig* createONNXConfig() { return new IOnnxConfig; }

}  // namespace nvonnxparser
