// The command line, with an argument on each line of the input. It is parsed and matched with a model's inputs, but
// nothing is done: no file is opened, no library loaded and no device asked for.
#include "flags.h"
#include "fuzz/target.h"
#include "shapes.h"
#include "values.h"
#include "views/arguments.h"

namespace trivet::cli {
namespace {

void match_with_inputs(Options options) {
  const std::vector<TensorInfo> inputs = {{"image", DType::Float32, {-1, 3, 8, 8}},
                                          {"a:b", DType::Int32, {-1, -1}},
                                          {"size", DType::Int64, {2}},
                                          {"flag", DType::Bool, {}}};
  check_input_names(options, inputs);
  options.load_inputs.clear();  // Their files would be read.
  planned_run(options, inputs, profiles_to_build(options, inputs));
}

void parse_as_a_view(Arguments arguments) {
  constexpr views::Option kOptions[] = {{"--metrics", "LIST"}, {"--threshold", "N"}, {"--total"}};
  constexpr std::string_view kMetrics[] = {"start", "end"};
  const views::Arguments parsed("trace", kOptions, arguments);
  parsed.number("--threshold", 0);
  if (parsed.has("--metrics")) parsed.chosen("--metrics", kMetrics);
}

}  // namespace
}  // namespace trivet::cli

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace trivet::cli;
  using trivet::fuzz::succeeds;
  const std::vector<std::string_view> arguments = split({reinterpret_cast<const char*>(data), size}, '\n');
  const auto command = static_cast<Command>(size % 5);
  const auto operand = command == Command::BuildAndRun ? nullptr : &Options::onnx;
  succeeds([&] { match_with_inputs(parse_arguments(arguments, {.command = command}, operand)); });
  succeeds([&] { parse_as_a_view(arguments); });
  return 0;
}
