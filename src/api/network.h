#pragma once

#include <string_view>

#include "api/runtime/internals.h"
#include "network/network.h"
#include "trivet/builder.h"

namespace trivet {

struct Network::State {
  static constexpr std::string_view kName = "Network";
  network::Network network;
};

}  // namespace trivet
