#include "cuda/tactics/generation.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "base/error.h"

namespace trivet::cuda {
namespace {

constexpr int kTuring = 75, kAmpere = 80, kAda = 89, kHopper = 90;

Generation newest_allowed() {
  const char* const setting = std::getenv("TRIVET_CUDA_KERNELS");
  const std::string_view name = setting != nullptr ? setting : "";
  if (name.empty() || name == "hopper") return Generation::Hopper;
  if (name == "ampere") return Generation::Ampere;
  if (name == "turing") return Generation::Turing;
  fail("TRIVET_CUDA_KERNELS is \"{}\". Set it to turing, ampere or hopper, or unset it", name);
}

}  // namespace

Generation generation_of(const plan::Target& target) {
  if (target.architecture < kTuring) {
    fail("the {} (sm_{}) is older than Trivet supports (sm_{}); choose the CPU (--device=cpu)", target.name,
         target.architecture, kTuring);
  }
  const Generation unless_hopper = target.architecture < kAmpere ? Generation::Turing : Generation::Ampere;
  return std::min(target.architecture == kHopper ? Generation::Hopper : unless_hopper, newest_allowed());
}

bool has_tensor_cores(Generation generation, DType operands) {
  return generation != Generation::Turing || operands == DType::Float16 || operands == DType::Int8 ||
         operands == DType::UInt8;
}

bool has_fp8(const plan::Target& target) {
  return target.architecture >= kAda && generation_of(target) != Generation::Turing;
}

double mma_product_rate(const plan::Target& target) {
  switch (target.architecture) {
    case 80:
    case 87: return 2048;
    case 90:
    case 100:
    case 103: return 2600;
    default: return 1024;
  }
}

}  // namespace trivet::cuda
