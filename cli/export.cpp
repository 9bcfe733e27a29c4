#include "export.h"

#include <cctype>
#include <cmath>
#include <set>

#include "base/dtype.h"
#include "base/file.h"
#include "console.h"
#include "precision.h"
#include "runtime/spelling.h"

namespace trivet::cli {
namespace {

using runtime::quote;

void add_values(std::string& text, const Binding& tensor) {
  for (int64_t index = 0; index < tensor.elements(); ++index) {
    if (index > 0) text += ',';
    const bool is_real = is_float(tensor.type);
    if (is_real && !std::isfinite(read_real(tensor.type, tensor.host.get(), index))) {
      text += "null";
      continue;
    }
    const std::string number = spell_element(tensor, index);
    text += number;
    if (is_real && number.find_first_of(".e") == std::string::npos) text += ".0";  // So that it is read as a real.
  }
}

std::string file_name_part(std::string name) {
  constexpr size_t kLongest = 160;
  name.resize(std::min(name.size(), kLongest));
  for (char& letter : name) {
    const auto code = static_cast<unsigned char>(letter);
    if (code < 128 && std::isalnum(code) == 0 && letter != '.' && letter != '-' && letter != ',') letter = '_';
  }
  return name;
}

}  // namespace

void write_text(const std::filesystem::path& file, std::string_view text) {
  write_file(file, std::as_bytes(std::span(text)));
}

std::string spell_element(const Binding& tensor, int64_t index) {
  if (is_float(tensor.type)) {
    const double value = read_real(tensor.type, tensor.host.get(), index);
    return tensor.type == DType::Float64 ? formatted("{}", value) : formatted("{}", static_cast<float>(value));
  }
  const int64_t value = read_integer(tensor.type, tensor.host.get(), index);
  return tensor.type == DType::UInt64 ? std::to_string(static_cast<uint64_t>(value)) : std::to_string(value);
}

void export_outputs(std::span<const Binding> outputs, const std::filesystem::path& file) {
  std::string text = "[";
  for (const Binding& output : outputs) {
    text += formatted(R"({}{{"name": {}, "dimensions": "{}", "values": [)", &output == outputs.data() ? "" : ",\n",
                      quote(output.name), join(output.shape, "x"));
    add_values(text, output);
    text += "]}";
  }
  write_text(file, text += "]\n");
}

void export_times(const Measurement& measurement, const std::filesystem::path& file) {
  const auto ends = [](std::string_view part, const Interval& interval) {
    return formatted(R"("start{0}Ms": {1:.6f}, "end{0}Ms": {2:.6f})", part, interval.start, interval.end());
  };
  std::string text = "[";
  for (const QueryTimes& query : measurement.queries) {
    text += formatted(R"({}{{{}, {}, {}, {}, "h2dMs": {:g}, "computeMs": {:g}, "d2hMs": {:g}, "latencyMs": {:g}}})",
                      text.size() == 1 ? "\n" : ",\n", ends("Enq", query.enqueue), ends("H2d", query.copy_in),
                      ends("Compute", query.compute), ends("D2h", query.copy_out), query.copy_in.length,
                      query.compute.length, query.copy_out.length, query.latency());
  }
  write_text(file, text += "\n]\n");
}

void export_profile(const StepProfile& profile, const std::filesystem::path& file) {
  const double total = profile.total();
  std::string text = formatted("[\n{{\"count\": {}}}", profile.runs);
  for (const StepTimes& times : profile.steps) {
    text += formatted(
        ",\n{{\"name\": {}, \"timeMs\": {:g}, \"averageMs\": {:g}, \"medianMs\": {:g}, \"percentage\": {:g}}}",
        quote(times.step.name), times.total, times.mean, times.median, total > 0 ? 100 * times.total / total : 0);
  }
  write_text(file, text += "\n]\n");
}

void export_raw_bindings(const Bindings& bindings) {
  std::set<std::string> taken;
  for (const auto* side : {&bindings.inputs, &bindings.outputs}) {
    for (const Binding& tensor : *side) {
      const std::string ending = formatted(".{}.{}.{}.raw", side == &bindings.inputs ? "input" : "output",
                                           join(tensor.shape, "."), spell_type(tensor.type));
      std::string file = file_name_part(tensor.name) + ending;
      for (int use = 2; !taken.insert(file).second; ++use) {
        file = formatted("{}_{}{}", file_name_part(tensor.name), use, ending);
      }
      write_file(file, std::span<const std::byte>(tensor.host.get(), tensor.bytes));
      info("Wrote {} to {}", tensor.name, file);
    }
  }
}

}  // namespace trivet::cli
