// A record of options that programs keep for themselves. Nothing in the library reads it.
#pragma once

#include <string>

#include "NvInfer.h"

namespace nvonnxparser {

// Programs may also override all of it.
class IOnnxConfig {
 public:
  using Verbosity = int32_t;

  virtual ~IOnnxConfig() = default;
  virtual void destroy() { delete this; }

  virtual void setModelDtype(nvinfer1::DataType type) { type_ = type; }
  virtual nvinfer1::DataType getModelDtype() const { return type_; }
  virtual void setModelFileName(char const* name) { model_ = name != nullptr ? name : ""; }
  virtual char const* getModelFileName() const { return model_.c_str(); }
  virtual void setTextFileName(char const* name) { text_ = name != nullptr ? name : ""; }
  virtual char const* getTextFileName() const { return text_.c_str(); }
  virtual void setFullTextFileName(char const* name) { full_text_ = name != nullptr ? name : ""; }
  virtual char const* getFullTextFileName() const { return full_text_.c_str(); }
  virtual void setVerbosityLevel(Verbosity level) { verbosity_ = level; }
  virtual Verbosity getVerbosityLevel() const { return verbosity_; }
  virtual void addVerbosity() { ++verbosity_; }
  virtual void reduceVerbosity() { --verbosity_; }
  virtual void setPrintLayerInfo(bool prints) { prints_ = prints; }
  virtual bool getPrintLayerInfo() const { return prints_; }

 private:
  nvinfer1::DataType type_ = nvinfer1::DataType::kFLOAT;
  std::string model_, text_, full_text_;
  Verbosity verbosity_ = static_cast<Verbosity>(nvinfer1::ILogger::Severity::kWARNING);
  bool prints_ = false;
};

inline IOnnxConfig* createONNXConfig() { return new IOnnxConfig; }

}  // namespace nvonnxparser
