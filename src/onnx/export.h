#pragma once

#include <cstddef>
#include <vector>

#include "network/network.h"

namespace trivet::onnx {

// An ONNX file of a network whose nodes came from one, and are in order. It holds the constants that they read. Throws
// for any other node, and past the format's 2 GiB.
std::vector<std::byte> export_network(const network::Network& network);

}  // namespace trivet::onnx
