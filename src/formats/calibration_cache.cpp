#include "formats/calibration_cache.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace trivet::formats {
namespace {

constexpr float kLevels = 127;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
// A cache that was kept as a C string ends in a null.
constexpr std::string_view kBlanks(" \t\r\n\0", 5);

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

// That of the header. Otherwise a carriage return could be part of a name.
char line_end_of(std::string_view text) {
  const size_t end = text.find_first_of("\r\n", text.find("TRT-"));
  const size_t next = text.find_first_not_of('\r', end);
  return next != std::string_view::npos && text[next] != '\n' ? '\r' : '\n';
}

float scale_of(float range) { return std::min(range, std::numeric_limits<float>::max() / 2) / kLevels; }

void read_entry(std::string_view line, TensorRanges& ranges) {
  const size_t colon = line.rfind(':');
  if (colon == std::string_view::npos) fail("expected a tensor's name, a colon and its scale");
  const std::string name(line.substr(0, colon));
  const std::string_view digits = trimmed(line.substr(colon + 1));
  uint32_t bits = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), bits, 16);
  // Fewer digits are what a file that was cut short ends in.
  if (error != std::errc() || end != digits.data() + digits.size() || (digits.size() != 8 && digits != "0")) {
    fail(R"(the scale of "{}" is not eight hexadecimal digits)", name);
  }
  const auto scale = std::bit_cast<float>(bits);
  if (scale < 0 || !std::isfinite(scale * kLevels)) fail(R"(the scale of "{}" is {})", name, scale);
  ranges[name] = scale * kLevels;
}

}  // namespace

TensorRanges read_calibration_cache(std::string_view text) {
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  TensorRanges ranges;
  const char line_end = line_end_of(text);
  bool has_header = false;
  for (size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find(line_end));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (trimmed(line).empty()) continue;
    if (has_header) {
      within(formatted("line {} is damaged", number), [&] { read_entry(line, ranges); });
    } else if (!trimmed(line).starts_with("TRT-")) {
      fail("line {}: this is not a calibration cache, which starts like TRT-8601-EntropyCalibration2", number);
    }
    has_header = true;
  }
  if (ranges.empty()) fail("the calibration cache has no scales. Delete it, and calibrate again.");
  return ranges;
}

// TensorRT has no name for a percentile, and takes a cache only from the method that it expects.
std::string write_calibration_cache(const TensorRanges& ranges, CalibrationMethod method) {
  std::string text =
      formatted("TRT-101600-{}\n", method == CalibrationMethod::MinMax ? "MinMaxCalibration" : "EntropyCalibration2");
  for (const auto& [name, range] : ranges) {
    text += formatted("{}: {:08x}\n", cached_name(name), std::bit_cast<uint32_t>(scale_of(range)));
  }
  return text;
}

std::string cached_name(std::string_view name) {
  std::string line;
  for (const char letter : name) line += letter == '\n' ? std::string_view("\\n") : std::string_view(&letter, 1);
  return line;
}

float cached_range(float range) { return scale_of(range) * kLevels; }

}  // namespace trivet::formats
