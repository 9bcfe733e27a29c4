#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>

#include "tensorrt/reporter.h"
#include "trivet/tensorrt/NvInferBuilderConfig.h"

namespace trivet::tensorrt {

class OptimizationProfile final : public nvinfer1::IOptimizationProfile,
                                  public std::enable_shared_from_this<OptimizationProfile> {
 public:
  using Selector = nvinfer1::OptProfileSelector;

  explicit OptimizationProfile(const Reporter& reporter) : reporter_(reporter) {}

  // Throws unless it is valid.
  Profile native() const;

  bool setDimensions(const char* name, Selector select, const nvinfer1::Dims& dims) noexcept override;
  nvinfer1::Dims getDimensions(const char* name, Selector select) const noexcept override;
  bool setShapeValues(const char* name, Selector select, const int32_t* values, int32_t count) noexcept override;
  bool setShapeValuesV2(const char* name, Selector select, const int64_t* values, int32_t count) noexcept override;
  int32_t getNbShapeValues(const char* name) const noexcept override;
  const int32_t* getShapeValues(const char* name, Selector select) const noexcept override;
  const int64_t* getShapeValuesV2(const char* name, Selector select) const noexcept override;
  bool isValid() const noexcept override;
  bool setExtraMemoryTarget(float target) noexcept override;
  float getExtraMemoryTarget() const noexcept override { return memory_target_; }

 private:
  struct Corner {
    Dims numbers;
    std::vector<int32_t> narrow;  // The same, for getShapeValues()
  };
  using Ranges = std::map<std::string, std::array<std::optional<Corner>, 3>, std::less<>>;

  static void set(Ranges& ranges, const char* name, Selector select, const Dims& numbers);
  static const Corner* find(const Ranges& ranges, const char* name, Selector select);

  Reporter reporter_;
  Ranges shapes_, values_;
  float memory_target_ = 1;
};

}  // namespace trivet::tensorrt
