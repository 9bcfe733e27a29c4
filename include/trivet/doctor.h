// What `trivet doctor` prints: what this machine offers Trivet, and how to fix what it lacks.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "trivet/status.h"

namespace trivet {

enum class Health : uint8_t {
  Fine,
  Absent,  // Trivet works without it here.
  Broken,
};

struct Finding {
  std::string subject;  // "CPU", "Driver", "GPU", "NVRTC" or "Cache"
  Health health = Health::Fine;
  std::string text;
};

// Opens each device, compiles a kernel, and writes a file to the cache's folder and removes it.
Result<std::vector<Finding>> examine_machine();

}  // namespace trivet
