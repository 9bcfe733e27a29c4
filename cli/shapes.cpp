#include "shapes.h"

#include <algorithm>
#include <functional>
#include <initializer_list>

#include "base/dtype.h"
#include "check.h"
#include "console.h"
#include "input_files.h"
#include "layouts.h"

namespace trivet::cli {
namespace {

bool is_dynamic(const TensorInfo& input) {
  return std::ranges::any_of(input.shape, [](int64_t size) { return size < 0; });
}

template <class T>
void check_names(std::string_view flag, const ByName<T>& entries, std::span<const TensorInfo> inputs) {
  for (const auto& entry : entries) {
    const auto is_named = [&](const TensorInfo& input) { return matches(entry.first, input.name); };
    if (std::ranges::any_of(inputs, is_named)) continue;
    fail("{} names \"{}\", but the inputs are: {}", flag, entry.first,
         join(inputs, ", ", [](const TensorInfo& input) { return formatted("\"{}\"", input.name); }));
  }
}

// Patterns pass over inputs of fixed shape, so that '*' can mean every input that needs one.
const Dims* shape_for(const ByName<Dims>& shapes, const TensorInfo& input) {
  return is_dynamic(input) || shapes.contains(input.name) ? find_by_name(shapes, input.name) : nullptr;
}

Dims with_batch(Dims shape, int batch) {
  shape.front() = batch;
  return shape;
}

bool only_batch_is_open(const TensorInfo& input) {
  return has_open_batch(input) && std::ranges::count(input.shape, -1) == 1;
}

// From --shapes, or else from the input's NumPy file, or else from --batch.
std::optional<Dims> shape_to_run(const Options& options, const TensorInfo& input) {
  if (const Dims* given = shape_for(options.shapes, input)) return *given;
  const std::string* file = find_by_name(options.load_inputs, input.name);
  // An array that is saved in a layout has a shape that the model does not know.
  if (file && is_dynamic(input) && !options.rearranges_inputs()) {
    std::optional<Dims> stored = stored_shape(input, *file);
    const auto fits = [](int64_t size, int64_t declared) { return declared < 0 || size == declared; };
    if (stored && std::ranges::equal(*stored, input.shape, fits)) return stored;
  }
  if (options.batch && only_batch_is_open(input)) return with_batch(input.shape, *options.batch);
  return std::nullopt;
}

const Dims& first_given(std::initializer_list<const Dims*> shapes) {
  return **std::ranges::find_if(shapes, [](const Dims* shape) { return shape != nullptr; });
}

bool is_within(const Dims& inner, const Dims& outer) { return std::ranges::equal(inner, outer, std::less_equal()); }

// Only a build tells which inputs are shape tensors. But a number for each element of a fixed integer scalar or vector
// is no other shape that it could have.
bool could_be_values(const Dims& numbers, const TensorInfo& input) {
  const bool integer = !is_float(input.type) && input.shape.size() <= 1;
  return integer && std::ssize(numbers) == (input.shape.empty() ? 1 : input.shape.front());
}

std::optional<ShapeRange> given_range(const Options& options, const ProfileShapes& given, const TensorInfo& input) {
  const Dims* min = shape_for(given.min, input);
  const Dims* opt = shape_for(given.opt, input);
  const Dims* max = shape_for(given.max, input);
  if (min || opt || max) {
    return ShapeRange{first_given({min, opt, max}), first_given({opt, max, min}), first_given({max, opt, min})};
  }
  if (options.max_batch && only_batch_is_open(input)) {
    const Dims largest = with_batch(input.shape, *options.max_batch);
    return ShapeRange{with_batch(input.shape, 1), largest, largest};
  }
  const std::optional<Dims> shape = shape_to_run(options, input);
  return shape ? std::optional(ShapeRange{*shape, *shape, *shape}) : std::nullopt;
}

Profile profile_to_build(const Options& options, const ProfileShapes& given, std::span<const TensorInfo> inputs) {
  Profile profile;
  for (const TensorInfo& input : inputs) {
    if (const std::optional<ShapeRange> range = given_range(options, given, input)) {
      (could_be_values(range->opt, input) ? profile.values : profile.shapes)[input.name] = *range;
    } else if (is_dynamic(input)) {
      Dims ones = input.shape;
      std::ranges::replace(ones, -1, 1);
      warn("Input \"{}\" has dynamic dimensions, but no shapes were given: building for {} alone. See --shapes.",
           input.name, spell_shape(ones));
      profile.shapes[input.name] = {ones, ones, ones};
    }
  }
  return profile;
}

const Profile& profile_to_run(const Options& options, std::span<const Profile> profiles) {
  if (options.use_profile >= std::ssize(profiles)) {
    fail("--useProfile is {}, but the last profile is {}", options.use_profile, profiles.size() - 1);
  }
  return profiles[options.use_profile];
}

RunInput input_to_run(const Options& options, const Engine& engine, const Profile& profile,
                      const TensorInfo& declared) {
  RunInput input{declared};
  if (const auto range = profile.shapes.find(input.name); range != profile.shapes.end())
    input.shape = range->second.opt;
  if (const auto range = profile.values.find(input.name); range != profile.values.end())
    input.values = range->second.opt;
  if (const std::optional<Dims> given = shape_to_run(options, declared)) {
    if (could_be_values(*given, declared)) {
      input.values = *given;
    } else {
      input.shape = shape_for(options.shapes, declared) ? shape_in_memory(engine, declared, *given) : *given;
    }
  }
  if (!input.is_shape_tensor && input.values == input.shape) input.values.reset();
  return input;
}

}  // namespace

bool has_open_batch(const TensorInfo& input) { return !input.shape.empty() && input.shape.front() < 0; }

void check_input_names(const Options& options, std::span<const TensorInfo> inputs) {
  for (const auto& [number, profile] : options.profiles) {
    check_names("--minShapes", profile.min, inputs);
    check_names("--optShapes", profile.opt, inputs);
    check_names("--maxShapes", profile.max, inputs);
  }
  check_names("--shapes", options.shapes, inputs);
  check_names("--loadInputs", options.load_inputs, inputs);
  if ((options.batch || options.max_batch) && std::ranges::none_of(inputs, only_batch_is_open)) {
    warn("--batch and --maxBatch have no effect: they are for inputs whose first axis alone is dynamic. See --shapes.");
  }
}

std::vector<Profile> profiles_to_build(const Options& options, std::span<const TensorInfo> inputs) {
  if (options.profiles.empty()) return {profile_to_build(options, {}, inputs)};
  std::vector<Profile> profiles;
  for (const auto& [number, given] : options.profiles) {
    if (number != std::ssize(profiles)) fail("there is a --profile={}, but no --profile={}", number, profiles.size());
    profiles.push_back(profile_to_build(options, given, inputs));
  }
  return profiles;
}

std::vector<TensorInfo> planned_run(const Options& options, std::vector<TensorInfo> inputs,
                                    std::span<const Profile> profiles) {
  const Profile& profile = profile_to_run(options, profiles);
  for (TensorInfo& input : inputs) {
    const auto found = profile.shapes.find(input.name);
    if (found == profile.shapes.end()) continue;
    const ShapeRange& range = found->second;
    const std::optional<Dims> shape = shape_to_run(options, input);
    input.shape = shape ? *shape : range.opt;
    if (shape && !(is_within(range.min, *shape) && is_within(*shape, range.max))) {
      fail("input \"{}\" is given the shape {}, which is outside the profile of {} to {}", input.name,
           spell_shape(*shape), spell_shape(range.min), spell_shape(range.max));
    }
  }
  return inputs;
}

std::vector<RunInput> inputs_to_run(const Options& options, const Engine& engine) {
  const Profile& profile = profile_to_run(options, engine.profiles());
  std::vector<RunInput> inputs;
  for (const TensorInfo& input : engine.inputs()) inputs.push_back(input_to_run(options, engine, profile, input));
  return inputs;
}

}  // namespace trivet::cli
