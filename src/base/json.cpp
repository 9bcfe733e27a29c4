#include "base/json.h"

#include "base/text.h"

namespace trivet {
namespace {

using Json = nlohmann::json;

constexpr size_t kDeepest = 64;

// From the leaves up, since an empty array or object is destroyed without allocating.
void discard(Json& json) noexcept {
  if (auto* const items = json.get_ptr<Json::array_t*>()) {
    for (Json& item : *items) discard(item);
  } else if (auto* const members = json.get_ptr<Json::object_t*>()) {
    for (auto& [key, value] : *members) discard(value);
  }
  json.clear();
  json = nullptr;
}

// Json::parse would own the tree while it grows.
class TreeBuilder final : public Json::json_sax_t {
 public:
  explicit TreeBuilder(Json& root) : next_(&root) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_array(size_t /*count*/) override { return open(Json::array()); }
  bool start_object(size_t /*count*/) override { return open(Json::object()); }
  bool end_array() override { return close(); }
  bool end_object() override { return close(); }
  bool parse_error(size_t /*at*/, const std::string& /*token*/, const Json::exception& /*error*/) override {
    return false;
  }

  bool key(std::string& name) override {
    next_ = &(*open_.back())[name];
    discard(*next_);  // Of members with one name, the last counts.
    return true;
  }

 private:
  bool add(Json value) {
    if (!open_.empty() && open_.back()->is_array()) next_ = &open_.back()->emplace_back();
    *next_ = std::move(value);
    return true;
  }

  bool open(Json empty) {
    add(std::move(empty));
    open_.push_back(next_);
    return open_.size() <= kDeepest;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  Json* next_;
  std::vector<Json*> open_;
};

std::string enclosed(char opening, std::string_view lines, char closing) {
  if (lines.empty()) return {opening, closing};
  std::string text{opening, '\n', ' '};
  for (const char letter : lines) {
    text += letter;
    if (letter == '\n') text += ' ';
  }
  return text + '\n' + closing;
}

}  // namespace

JsonDocument::JsonDocument(std::string_view text) {
  TreeBuilder builder(root_);
  try {
    if (!Json::sax_parse(text.begin(), text.end(), &builder)) discard(root_);
  } catch (...) {
    discard(root_);
    throw;
  }
}

JsonDocument::~JsonDocument() { discard(root_); }

std::string json_string(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string json_array(const std::vector<std::string>& values) { return enclosed('[', join(values, ",\n"), ']'); }

std::string json_object(const JsonMembers& members) {
  const auto spell = [](const auto& member) { return json_string(member.first) + ": " + member.second; };
  return enclosed('{', join(members, ",\n", spell), '}');
}

}  // namespace trivet
