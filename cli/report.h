// What the command prints about an engine and its run. Scripts parse the performance summary: it is trtexec's.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "bindings.h"
#include "options.h"
#include "timings.h"

namespace trivet::cli {

std::string spell_mebibytes(size_t bytes);

void print_steps(const Engine& engine);
void print_bindings(const Engine& engine, const Bindings& bindings);
void print_profiles(const Engine& engine);
void print_summary(const Measurement& measurement, const Options& options);
void print_outputs(std::span<const Binding> outputs);
void print_profile(const StepProfile& profile);

}  // namespace trivet::cli
