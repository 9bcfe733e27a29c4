#include "trivet/layers.h"

#include "api/runtime/internals.h"
#include "tensorrt/running/loaded_engine.h"

namespace trivet {
namespace {

class InspectorLogger final : public nvinfer1::ILogger {
 public:
  void log(Severity /*severity*/, const char* message) noexcept override { last = message; }

  std::string last;
};

}  // namespace

Result<std::vector<std::string>> layer_names(const Engine& engine) {
  return api::guarded([&] { return tensorrt::LoadedEngine(engine).layer_names(); });
}

Result<std::string> layer_information(const Engine& engine, bool as_json) {
  return api::guarded([&] {
    using enum nvinfer1::LayerInformationFormat;
    InspectorLogger logger;
    const std::unique_ptr<nvinfer1::IEngineInspector> inspector(
        tensorrt::make_inspector(tensorrt::Reporter(logger), std::make_shared<tensorrt::LoadedEngine>(engine)));
    const char* const text = inspector->getEngineInformation(as_json ? kJSON : kONELINE);
    if (text == nullptr) throw Error(logger.last);
    return std::string(text);
  });
}

}  // namespace trivet
