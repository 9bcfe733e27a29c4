#include "base/isa.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include "base/error.h"

namespace trivet {
namespace {

IntegerIsa cap() {
  constexpr std::array<std::string_view, 6> kNames = {"baseline", "avx2", "avxvnni", "avx512", "avx512vnni", "amx"};
  const char* setting = std::getenv("TRIVET_CPU_ISA");
  const std::string_view name = setting == nullptr || *setting == '\0' ? kNames.back() : setting;
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) {
    fail("TRIVET_CPU_ISA is \"{}\": set it to baseline, avx2, avxvnni, avx512, avx512vnni or amx, or unset it", name);
  }
  return static_cast<IntegerIsa>(found - kNames.begin());
}

#ifdef __x86_64__
// Not every compiler's __builtin_cpu_supports knows these.
unsigned newer_features() {
  static const unsigned features = [] {
    std::array<unsigned, 4> registers{};
    auto& [eax, ebx, ecx, edx] = registers;
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 ? eax : 0;
  }();
  return features;
}

bool has_avx_vnni() { return (newer_features() >> 4 & 1U) != 0; }

// Linux's ARCH_GET_XCOMP_SUPP, ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, which older headers lack.
constexpr int kGetSupportedState = 0x1021;
constexpr int kRequestState = 0x1023;
constexpr uint64_t kMatrixState = 18;

bool has_amx() {
  static const bool has = [] {
    std::array<unsigned, 4> registers{};
    auto& [eax, ebx, ecx, edx] = registers;
    uint64_t states = 0;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (edx >> 24 & 3U) == 3 && (edx >> 22 & 1U) != 0 &&
           syscall(SYS_arch_prctl, kGetSupportedState, &states) == 0 && (states >> kMatrixState & 1U) != 0;
  }();
  return has;
}
#endif

}  // namespace

Isa allowed_isa() {
  [[maybe_unused]] const IntegerIsa most = cap();
#ifdef __x86_64__
  if (most >= IntegerIsa::Avx2 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                            __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return most >= IntegerIsa::Avx512 && has_avx512 ? Isa::Avx512 : Isa::Avx2;
  }
#endif
  return Isa::Baseline;
}

IntegerIsa allowed_integer_isa() {
  const Isa isa = allowed_isa();
#ifdef __x86_64__
  if (isa == Isa::Avx512) {
    const bool vnni = cap() >= IntegerIsa::Avx512Vnni && __builtin_cpu_supports("avx512vnni");
    if (vnni && cap() >= IntegerIsa::Amx && has_amx()) return IntegerIsa::Amx;
    return vnni ? IntegerIsa::Avx512Vnni : IntegerIsa::Avx512;
  }
  if (isa != Isa::Baseline && cap() >= IntegerIsa::AvxVnni && has_avx_vnni()) return IntegerIsa::AvxVnni;
#endif
  return isa == Isa::Baseline ? IntegerIsa::Baseline : IntegerIsa::Avx2;
}

bool multiplies_bfloat16([[maybe_unused]] IntegerIsa isa) {
#ifdef __x86_64__
  return isa >= IntegerIsa::Avx512Vnni && (newer_features() >> 5 & 1U) != 0;
#else
  return false;
#endif
}

IntegerIsa claim(IntegerIsa isa) {
#ifdef __x86_64__
  if (isa == IntegerIsa::Amx) {
    static const bool granted = syscall(SYS_arch_prctl, kRequestState, kMatrixState) == 0;
    if (!granted) return IntegerIsa::Avx512Vnni;
  }
#endif
  return isa;
}

}  // namespace trivet
