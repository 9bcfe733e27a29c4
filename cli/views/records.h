#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace trivet::cli::views {

using Number = std::optional<double>;

// One object of a JSON array.
struct Record {
  std::optional<std::string> name;
  std::vector<Number> numbers;  // One for each key that was asked for
};

// Other keys are ignored. Errors name the file.
std::vector<Record> read_records(const std::filesystem::path& file, std::span<const std::string_view> keys);

}  // namespace trivet::cli::views
