#include "inputs.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "base/dtype.h"
#include "base/error.h"
#include "console.h"
#include "input_files.h"

namespace trivet::cli {
namespace {

// The standard fixes mt19937's numbers, but not what its distributions make of them, so none is used.
void fill_randomly(const Binding& input, std::mt19937& random) {
  for (int64_t index = 0; index < input.elements(); ++index) {
    const auto draw = static_cast<uint32_t>(random());
    double value = is_float(input.type) ? (draw >> 8) * 0x1p-23 - 1 : static_cast<int>(draw >> 24) - 128;
    if (input.type == DType::Bool) value = value < 0 ? 1 : 0;
    if (input.type == DType::Float8E8M0) value += 2;  // It has no sign.
    write_real(input.type, input.host.get(), index, value);
  }
}

void fill_with(const Binding& input, const Dims& values) {
  for (int64_t index = 0; index < input.elements(); ++index) {
    if (is_float(input.type)) {
      write_real(input.type, input.host.get(), index, static_cast<double>(values[index]));
      continue;
    }
    const int64_t most = integer_limits(input.type).second;
    if (most > 0 && values[index] > most)
      fail("input \"{}\" is {}, and cannot hold {}", input.name, name_of(input.type), values[index]);
    std::memcpy(input.host.get() + index * size_of(input.type), &values[index], size_of(input.type));
  }
}

void keep_bits(const Binding& input, int mask) {
  std::byte* const data = input.host.get();
  for (int64_t index = 0; index < input.elements(); ++index) {
    write_real(input.type, data, index, static_cast<double>(read_integer(input.type, data, index) & mask));
  }
}

}  // namespace

void check_input_files(std::span<const TensorInfo> inputs, const ByName<std::string>& files) {
  for (const TensorInfo& input : inputs) {
    if (const std::string* file = find_by_name(files, input.name)) check_input_file(input, *file);
  }
}

std::vector<Binding> bind_inputs(const Device& device, Context& context, std::span<const RunInput> inputs,
                                 const ByName<std::string>& files) {
  std::vector<Binding> bindings;
  std::mt19937 random;
  for (const RunInput& input : inputs) {
    const Binding& binding = bindings.emplace_back(bind_input(device, context, input));
    if (const std::string* file = find_by_name(files, input.name)) {
      fill_from_file(binding, *file);
      info("Using values loaded from {} for input {}", *file, input.name);
    } else if (input.values) {
      fill_with(binding, *input.values);
      info("Using the values {} for input {}", spell_shape(*input.values), input.name);
    } else if (input.is_shape_tensor) {
      fill_with(binding, Dims(binding.elements(), 1));
      warn("Input \"{}\" is a shape tensor, but no values were given: using ones. See --shapes and --loadInputs.",
           input.name);
    } else {
      fill_randomly(binding, random);
      info("Using random values for input {}", input.name);
    }
  }
  return bindings;
}

void run_on_valid_integers(std::span<const Binding> bindings, std::span<const RunInput> inputs,
                           const ByName<std::string>& files, const std::function<void()>& run) {
  std::vector<const Binding*> random;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const RunInput& input = inputs[i];
    if (is_float(input.type) || input.values || input.is_shape_tensor || find_by_name(files, input.name)) continue;
    random.push_back(&bindings[i]);
  }
  for (const int mask : {1, 0}) {
    try {
      return run();
    } catch (const Error& error) {
      if (random.empty()) throw;
      warn("With random integers, {}. Trying {}; --loadInputs gives real values.", error.what(),
           mask == 1 ? "zeros and ones" : "only zeros");
    }
    for (const Binding* input : random) keep_bits(*input, mask);
  }
  run();
}

}  // namespace trivet::cli
