#pragma once

#include <filesystem>

#include "base/bytes.h"
#include "network/network.h"

namespace trivet::formats {
struct OnnxModel;
}

namespace trivet::onnx {

// Errors name the file.
network::Network import_model(const formats::OnnxModel& model);
network::Network import_file(const std::filesystem::path& file);
network::Network import_bytes(const Bytes& bytes);

}  // namespace trivet::onnx
