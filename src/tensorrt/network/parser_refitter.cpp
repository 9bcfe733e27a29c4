#include "tensorrt/conversions.h"
#include "tensorrt/network/parser_errors.h"
#include "tensorrt/running/refitter.h"

namespace trivet::tensorrt {
namespace {

class ParserRefitter final : public KeepsErrors<nvonnxparser::IParserRefitter> {
 public:
  ParserRefitter(nvinfer1::IRefitter& refitter, nvinfer1::ILogger& logger) : KeepsErrors(logger), refitter_(refitter) {}

  bool refitFromBytes(const void* model, size_t size, const char* path) noexcept override {
    return attempt("IParserRefitter::refitFromBytes", nvonnxparser::ErrorCode::kREFIT_FAILED, path, [&] {
      give_model(refitter_, [&](Refitter& to) { return to.set_from_bytes(model_bytes(model, size), path_of(path)); });
    });
  }

  bool refitFromFile(const char* file) noexcept override {
    return attempt("IParserRefitter::refitFromFile", nvonnxparser::ErrorCode::kREFIT_FAILED, file, [&] {
      give_model(refitter_, [&](Refitter& to) { return to.set_from_file(text_of(file, "the file's name")); });
    });
  }

 private:
  nvinfer1::IRefitter& refitter_;
};

}  // namespace
}  // namespace trivet::tensorrt

nvonnxparser::IParserRefitter* nvonnxparser::createParserRefitter(nvinfer1::IRefitter& refitter,
                                                                  nvinfer1::ILogger& logger) noexcept {
  using namespace trivet::tensorrt;
  return Reporter(logger).attempt("createParserRefitter", nullptr,
                                  [&] { return new ParserRefitter(refitter, logger); });
}
