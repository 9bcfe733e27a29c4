// Matches the shapes on the command line with a model's inputs.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "options.h"
#include "trivet/engine.h"

namespace trivet::cli {

// An input at the shape that is run.
struct RunInput : TensorInfo {
  std::optional<Dims> values;  // Its elements, if they were given in place of a shape
};

// Whether its first axis is dynamic.
bool has_open_batch(const TensorInfo& input);

// Fails if a flag has a name or a pattern that matches no input.
void check_input_names(const Options& options, std::span<const TensorInfo> inputs);

std::vector<Profile> profiles_to_build(const Options& options, std::span<const TensorInfo> inputs);

// The inputs of a model that is about to be built for `profiles`, with the shapes to run. Fails if one is out of range.
std::vector<TensorInfo> planned_run(const Options& options, std::vector<TensorInfo> inputs,
                                    std::span<const Profile> profiles);

std::vector<RunInput> inputs_to_run(const Options& options, const Engine& engine);

}  // namespace trivet::cli
