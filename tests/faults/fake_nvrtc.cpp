// An NVRTC for tests that build hundreds of times, loaded through TRIVET_NVRTC. Its cubin is a mark and the source,
// which only the fake driver accepts. Like the real one, it does not use the program's operator new.
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "fake_driver/machine.h"

namespace {

using fake::kUncompiled;

std::atomic<int64_t> live_programs = 0;

}  // namespace

// A program is a copy of its source.
extern "C" {

int64_t fake_live_programs() { return live_programs; }

int nvrtcVersion(int* major, int* minor) {
  *major = 13, *minor = 0;
  return 0;
}

int nvrtcGetNumSupportedArchs(int* count) {
  *count = 1;
  return 0;
}

int nvrtcGetSupportedArchs(int* architectures) {
  *architectures = 90;
  return 0;
}

int nvrtcCreateProgram(char** program, const char* source, const char* /*name*/, int /*headers*/,
                       const char* const* /*texts*/, const char* const* /*names*/) {
  *program = strdup(source);
  ++live_programs;
  return 0;
}

int nvrtcDestroyProgram(char** program) {
  std::free(*program);
  --live_programs;
  return 0;
}

int nvrtcSetFlowCallback(char* /*program*/, int (*gives_up)(void*, void*), void* payload) {
  return gives_up(payload, nullptr);
}

int nvrtcCompileProgram(char* /*program*/, int /*count*/, const char* const* /*options*/) { return 0; }

int nvrtcGetProgramLogSize(char* /*program*/, size_t* size) {
  *size = 1;
  return 0;
}

int nvrtcGetProgramLog(char* /*program*/, char* log) {
  *log = '\0';
  return 0;
}

int nvrtcGetCUBINSize(char* program, size_t* size) {
  *size = kUncompiled.size() + std::strlen(program) + 1;
  return 0;
}

int nvrtcGetCUBIN(char* program, char* cubin) {
  std::memcpy(cubin + kUncompiled.copy(cubin, kUncompiled.size()), program, std::strlen(program) + 1);
  return 0;
}

}  // extern "C"
