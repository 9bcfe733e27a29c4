#include "records.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"

namespace trivet::cli::views {
namespace {

using Json = nlohmann::json;
using Event = Json::parse_event_t;

Record record_of(const Json& object, std::span<const std::string_view> keys) {
  Record record;
  if (const auto name = object.find("name"); name != object.end()) {
    if (!name->is_string()) fail("its name is not text");
    record.name = name->get<std::string>();
  }
  for (const std::string_view key : keys) {
    const auto value = object.find(std::string(key));
    const bool is_given = value != object.end() && !value->is_null();
    if (is_given && !value->is_number()) fail("its {} is not a number", key);
    record.numbers.push_back(is_given ? Number(value->get<double>()) : std::nullopt);
  }
  return record;
}

// Without the library's code for it, and without the text that it had read, which may be long or binary.
std::string reason_for(const Json::exception& error) {
  std::string_view reason = error.what();
  reason.remove_prefix(reason.find("] ") + 2);
  return std::string(reason.substr(0, reason.find("; last read")));
}

}  // namespace

std::vector<Record> read_records(const std::filesystem::path& file, std::span<const std::string_view> keys) {
  const Bytes bytes = map_file(file);
  const std::string_view text(reinterpret_cast<const char*>(bytes.span().data()), bytes.size());
  std::vector<Record> records;
  // Each object is dropped once it is read: as a tree, a long trace takes gigabytes.
  const auto take = [&](int depth, Event event, Json& parsed) {
    const bool is_object = event == Event::object_start || event == Event::object_end;
    const bool is_array = event == Event::array_start || event == Event::array_end;
    if ((depth == 0 && !is_array) || (depth == 1 && !is_object)) {
      fail("this is not a list of records, such as --exportTimes and --exportProfile write");
    }
    if (depth != 1 || event != Event::object_end) return true;
    records.push_back(within(formatted("record {}", records.size() + 1), [&] { return record_of(parsed, keys); }));
    return false;
  };
  within(file.native(), [&] {
    if (text.empty()) fail("the file is empty");
    try {
      const Json emptied = Json::parse(text, take);
    } catch (const Json::exception& error) {
      fail("this is not whole JSON in UTF-8: {}", reason_for(error));
    }
  });
  return records;
}

}  // namespace trivet::cli::views
