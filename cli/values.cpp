#include "values.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/error.h"

namespace trivet::cli {
namespace {

template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

// Removes the text up to the separator, and the separator, from `rest`.
std::string_view take_until(std::string_view& rest, char separator) {
  const std::string_view piece = rest.substr(0, rest.find(separator));
  rest.remove_prefix(std::min(piece.size() + 1, rest.size()));
  return piece;
}

std::pair<std::string_view, std::string_view> take_entry(std::string_view& rest) {
  // Double quotes arrive when a program passes on a line that was written for a shell.
  if (rest.starts_with('\'') || (rest.starts_with('"') && rest.find("\":", 1) != std::string_view::npos)) {
    const size_t close = rest.find(std::string{rest.front(), ':'}, 1);
    if (close == std::string_view::npos) fail("expected 'name':value, but got {}", rest);
    const std::string_view name = rest.substr(1, close - 1);
    rest.remove_prefix(close + 2);
    return {name, take_until(rest, ',')};
  }
  const std::string_view entry = take_until(rest, ',');
  const size_t colon = entry.rfind(':');
  if (colon == std::string_view::npos) fail("expected name:value, but got \"{}\"", entry);
  return {entry.substr(0, colon), entry.substr(colon + 1)};
}

}  // namespace

int parse_integer(std::string_view text, int least) {
  const std::optional<int> number = parse_number<int>(text);
  if (!number || *number < least) fail("expected a whole number, at least {}, but got \"{}\"", least, text);
  return *number;
}

double parse_real(std::string_view text) {
  const std::optional<double> number = parse_number<double>(text);
  if (!number || !std::isfinite(*number)) fail("expected a number, but got \"{}\"", text);
  return *number;
}

void check_size(std::string_view text) {
  std::string_view number = text;
  if (number.ends_with("iB")) number.remove_suffix(2);
  if (!number.empty() && std::string_view("BKMGbkmg").find(number.back()) != std::string_view::npos)
    number.remove_suffix(1);
  if (!(parse_number<double>(number).value_or(-1) >= 0)) fail("expected a size such as 512M, but got \"{}\"", text);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find(separator);
    pieces.push_back(text.substr(0, end));
  }
  return pieces;
}

void check_choice(std::string_view text, std::initializer_list<std::string_view> choices) {
  if (std::ranges::count(choices, text) == 0) fail("expected one of {}, but got \"{}\"", join(choices, ", "), text);
}

Dims parse_shape(std::string_view text) {
  Dims shape;
  if (text == "scalar") return shape;
  for (std::string_view rest = text; !rest.empty();) {
    const std::optional<int64_t> size = parse_number<int64_t>(take_until(rest, 'x'));
    if (!size || *size < 0 || text.ends_with('x')) fail("expected a shape such as 1x3x224x224, but got \"{}\"", text);
    shape.push_back(*size);
  }
  return shape;
}

std::string spell_shape(const Dims& shape) { return shape.empty() ? "scalar" : join(shape, "x"); }

ByName<std::string> parse_list(std::string_view text) {
  ByName<std::string> entries;
  while (!text.empty()) {
    const auto [name, value] = take_entry(text);
    if (!entries.emplace(name, value).second) fail("\"{}\" is listed twice", name);
  }
  return entries;
}

bool matches(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name;
  return name.size() + 1 >= pattern.size() && name.starts_with(pattern.substr(0, star)) &&
         name.ends_with(pattern.substr(star + 1));
}

}  // namespace trivet::cli
