// The files that trtexec writes, in its formats.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "bindings.h"
#include "timings.h"

namespace trivet::cli {

void write_text(const std::filesystem::path& file, std::string_view text);

// With no more digits than the type needs.
std::string spell_element(const Binding& tensor, int64_t index);

// Writes [{"name", "dimensions": "1x10", "values": [...]}]. JSON has no NaN or infinity: they become null.
void export_outputs(std::span<const Binding> outputs, const std::filesystem::path& file);
void export_times(const Measurement& measurement, const std::filesystem::path& file);
void export_profile(const StepProfile& profile, const std::filesystem::path& file);
// In the working folder, a file such as image.input.1.3.224.224.fp32.raw for each.
void export_raw_bindings(const Bindings& bindings);

}  // namespace trivet::cli
