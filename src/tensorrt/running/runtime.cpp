#include <algorithm>
#include <cstring>

#include "plan/header.h"
#include "tensorrt/device_choice.h"
#include "tensorrt/objects.h"
#include "tensorrt/running/loaded_engine.h"
#include "trivet/tensorrt/NvInferRuntime.h"

namespace trivet::tensorrt {
namespace {

namespace nv = nvinfer1;

// Stops at the engine's end, since the stream may hold more. It trusts the header's size only as far as bytes come.
std::vector<std::byte> read_engine(const std::function<int64_t(void*, int64_t)>& read) {
  std::vector<std::byte> bytes;
  const auto read_until = [&](size_t end) {
    constexpr size_t kPiece = size_t{16} << 20;
    for (int64_t got = 1; got > 0 && bytes.size() < end;) {
      const size_t had = bytes.size();
      const auto wanted = static_cast<int64_t>(std::min(kPiece, end - had));
      bytes.resize(had + wanted);
      got = read(bytes.data() + had, wanted);
      if (got < 0 || got > wanted) fail("the stream reader returned {} when asked for {} bytes", got, wanted);
      bytes.resize(had + got);
    }
  };
  plan::Header header;
  read_until(sizeof header);
  if (bytes.size() < sizeof header) return bytes;
  std::memcpy(&header, bytes.data(), sizeof header);
  read_until(header.magic == plan::kMagic ? header.file_bytes : SIZE_MAX);
  return bytes;
}

class Runtime final : public Reporting<nv::IRuntime> {
 public:
  using Reporting::Reporting;

  nv::ICudaEngine* deserializeCudaEngine(const void* blob, size_t size, nv::IPluginFactory* factory) noexcept override {
    return load([&] {
      if (factory != nullptr) fail("an IPluginFactory cannot be used. Register an IPluginCreator for each plugin.");
      if (blob == nullptr && size > 0) fail("the engine's address is null");
      return std::span(static_cast<const std::byte*>(blob), size);
    });
  }
  nv::ICudaEngine* deserializeCudaEngine(nv::IStreamReader& reader) noexcept override {
    return load([&] { return read_engine([&](void* to, int64_t bytes) { return reader.read(to, bytes); }); });
  }
  nv::ICudaEngine* deserializeCudaEngine(nv::IStreamReaderV2& reader) noexcept override {
    return load([&] { return read_engine([&](void* to, int64_t bytes) { return reader.read(to, bytes, nullptr); }); });
  }

  void setGpuAllocator(nv::IGpuAllocator* allocator) noexcept override { device_.set_allocator(allocator); }
  bool setMaxThreads(int32_t threads) noexcept override {
    return reporter_.attempt("IRuntime::setMaxThreads", [&] { device_.set_threads(threads); });
  }
  int32_t getMaxThreads() const noexcept override { return device_.threads(); }
  nv::ILogger* getLogger() const noexcept override { return &reporter_.logger(); }
  TRIVET_KEEPS(int32_t, DLACore, dla_core_)
  TRIVET_KEEPS(bool, EngineHostCodeAllowed, allows_host_code_)

 private:
  template <class GetBytes>
  nv::ICudaEngine* load(GetBytes get_bytes) {
    return reporter_.attempt("IRuntime::deserializeCudaEngine", nullptr, [&] {
      const auto bytes = get_bytes();
      Engine engine =
          checked(Engine::deserialize(bytes, device_.open(reporter_.native_logger()), {.safe = std::nullopt}));
      return make_engine(reporter_, std::make_shared<LoadedEngine>(std::move(engine)));
    });
  }

  DeviceChoice device_;
  int32_t dla_core_ = -1;
  bool allows_host_code_ = false;
};

}  // namespace
}  // namespace trivet::tensorrt

nvinfer1::IRuntime* nvinfer1::createInferRuntime(ILogger& logger) noexcept {
  const trivet::tensorrt::Reporter reporter(logger);
  return reporter.attempt(
      "createInferRuntime", nullptr, [&] { return new trivet::tensorrt::Runtime(reporter); },
      ErrorCode::kFAILED_INITIALIZATION);
}

int32_t getInferLibVersion() noexcept { return NV_TENSORRT_VERSION; }
int32_t getInferLibMajorVersion() noexcept { return NV_TENSORRT_MAJOR; }
int32_t getInferLibMinorVersion() noexcept { return NV_TENSORRT_MINOR; }
int32_t getInferLibPatchVersion() noexcept { return NV_TENSORRT_PATCH; }
int32_t getInferLibBuildVersion() noexcept { return NV_TENSORRT_BUILD; }
