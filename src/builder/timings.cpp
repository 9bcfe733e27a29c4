#include "builder/timings.h"

#include <algorithm>
#include <limits>

#include "base/hash.h"
#include "base/json.h"
#include "base/text.h"

namespace trivet::builder {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kFormat = "trivet-timing-cache";
constexpr int kCacheVersion = 1;

// Of the contents and not of the text, so that a change of white space or line ends does no harm.
std::string checksum_of(const Timings& timings) {
  std::string text;
  for (const auto& [gpu, winners] : timings) {
    text += formatted("{}\n{}\n{}\n", gpu.architecture, gpu.name, gpu.multiprocessors);
    for (const auto& [key, tactic] : winners) text += formatted("{}\n{}\n", key, tactic);
  }
  return digest(text);
}

// Json::get would also take a real number, or one that does not fit, and convert it.
int integer_in(const Json& json) {
  const auto number = json.get_ref<const Json::number_unsigned_t&>();
  return static_cast<int>(std::min<uint64_t>(number, std::numeric_limits<int>::max()));
}

Timings timings_in(const Json& json) {
  Timings timings;
  for (const Json& gpu : json.at("gpus").get_ref<const Json::array_t&>()) {
    const GpuModel model{integer_in(gpu.at("architecture")), gpu.at("name").get<std::string>(),
                         integer_in(gpu.at("multiprocessors"))};
    merge(timings, {{model, gpu.at("tactics").get<Winners>()}});
  }
  return timings;
}

}  // namespace

std::string GpuModel::description() const { return formatted("{} (sm_{})", name, architecture); }

bool merge(Timings& into, const Timings& from) {
  bool added = false;
  for (const auto& [gpu, winners] : from) {
    for (const auto& entry : winners) added = into[gpu].insert(entry).second || added;
  }
  return added;
}

std::string write_timings(const Timings& timings) {
  std::vector<std::string> gpus;
  for (const auto& [gpu, winners] : timings) {
    JsonMembers tactics;
    for (const auto& [key, tactic] : winners) tactics.emplace_back(key, json_string(tactic));
    gpus.push_back(json_object({{"architecture", std::to_string(gpu.architecture)},
                                {"multiprocessors", std::to_string(gpu.multiprocessors)},
                                {"name", json_string(gpu.name)},
                                {"tactics", json_object(tactics)}}));
  }
  const std::string text = json_object({{"format", json_string(kFormat)},
                                        {"gpus", json_array(gpus)},
                                        {"sum", json_string(checksum_of(timings))},
                                        {"version", std::to_string(kCacheVersion)}});
  return text + '\n';
}

ParsedTimings parse_timings(std::string_view text) {
  if (text.empty()) return {};
  // The format's name is written first. This spares parsing a large file given by mistake.
  constexpr size_t kHeadBytes = 64;
  if (text.substr(0, kHeadBytes).find(kFormat) == std::string_view::npos) {
    return {.problem = "this is not a Trivet timing cache", .replaceable = false};
  }
  ParsedTimings damaged{.problem = "the timing cache is damaged"};
  try {
    const JsonDocument document(text);
    const Json& json = document.root();
    const int version = integer_in(json.at("version"));
    if (version > kCacheVersion) {
      return {.problem = formatted("the timing cache is from a newer Trivet: it has version {}, and this one reads {}",
                                   version, kCacheVersion),
              .replaceable = false};
    }
    Timings timings = timings_in(json);
    if (version < 1 || json.at("sum").get<std::string>() != checksum_of(timings)) return damaged;
    return {.timings = std::move(timings)};
  } catch (const Json::exception&) {
    return damaged;
  }
}

Timings SharedTimings::get() const {
  const std::scoped_lock lock(mutex_);
  return timings_;
}

Timings SharedTimings::add(const Timings& timings) {
  const std::scoped_lock lock(mutex_);
  merge(timings_, timings);
  return timings_;
}

void SharedTimings::clear() {
  const std::scoped_lock lock(mutex_);
  timings_.clear();
}

}  // namespace trivet::builder
