// What the classes that implement TensorRT's interfaces share.
#pragma once

#include <cstddef>
#include <vector>

#include "tensorrt/reporter.h"

// A setter and a getter that do nothing but keep a value.
#define TRIVET_KEEPS(Type, Name, member)                             \
  void set##Name(Type value) noexcept override { (member) = value; } \
  Type get##Name() const noexcept override { return member; }

namespace trivet::tensorrt {

template <class Interface>
class Reporting : public Interface {
 public:
  explicit Reporting(const Reporter& reporter) : reporter_(reporter) {}

  void setErrorRecorder(nvinfer1::IErrorRecorder* recorder) noexcept override { reporter_.set_recorder(recorder); }
  nvinfer1::IErrorRecorder* getErrorRecorder() const noexcept override { return reporter_.recorder(); }

 protected:
  Reporter reporter_;
};

class HostMemory final : public nvinfer1::IHostMemory {
 public:
  explicit HostMemory(std::vector<std::byte> bytes) : bytes_(std::move(bytes)) {}

  void* data() const noexcept override { return bytes_.data(); }
  size_t size() const noexcept override { return bytes_.size(); }
  nvinfer1::DataType type() const noexcept override { return nvinfer1::DataType::kINT8; }

 private:
  mutable std::vector<std::byte> bytes_;
};

template <class Flag>
constexpr bool has_flag(uint32_t flags, Flag flag) {
  return (flags >> static_cast<int>(flag) & 1) != 0;
}

// An enum's number, to index with.
template <class Enum>
size_t index_of(Enum value) {
  const auto number = static_cast<int32_t>(value);
  if (number < 0 || number >= nvinfer1::EnumMax<Enum>()) fail("{} is not one of its enum's values", number);
  return number;
}

}  // namespace trivet::tensorrt
