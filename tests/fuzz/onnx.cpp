// An ONNX model: it is read, imported and built for the CPU, and then saved, loaded and run if it is small.
#include "base/hash.h"
#include "builder/builder.h"
#include "formats/onnx_model.h"
#include "fuzz/budget.h"
#include "onnx/import.h"
#include "plan/file_format.h"

namespace trivet::fuzz {
namespace {

// They follow from the model, so that a finding repeats.
BuildOptions options_for(const Bytes& file) {
  switch (checksum(file.span()) % 16) {
    case 0: return {.optimization_level = 0};
    case 1: return {.precision = Precision::INT8};
    case 2: return {.precision = Precision::BF16};
    case 3: return {.portable = true};
    default: return {};
  }
}

void build_and_run(const Bytes& file) {
  const formats::OnnxModel model = formats::read_onnx_bytes(file);
  for (const formats::OnnxTensor& constant : model.constants) touch(constant.data);
  const builder::CompileExtras extras{
      .after_lowering = [](graph::Graph&, const lower::Lowered& lowered, const BuildOptions&) {
        require_cheap_host_work(lowered.plan);
      }};
  const plan::Plan built = builder::build_plan(onnx::import_model(model), *small_cpu(), options_for(file), {}, extras);
  run_small_inputs(
      std::make_shared<runtime::Engine>(plan::read(Bytes(plan::concatenate(plan::write(built)))), small_cpu()));
}

}  // namespace
}  // namespace trivet::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace trivet::fuzz;
  finishes([&] { build_and_run(bytes_of(data, size)); });
  return 0;
}
