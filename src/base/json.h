// JSON that survives a failed allocation. nlohmann's arrays and objects allocate as they are destroyed, which ends the
// process if memory is out. So the library reads them only into a JsonDocument, and writes JSON as text.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace trivet {

class JsonDocument {
 public:
  // The root is null if the text is not JSON, or is nested over 64 levels deep.
  explicit JsonDocument(std::string_view text);
  JsonDocument(const JsonDocument&) = delete;
  JsonDocument& operator=(const JsonDocument&) = delete;
  ~JsonDocument();

  const nlohmann::json& root() const { return root_; }

 private:
  nlohmann::json root_;
};

// Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text);

using JsonMembers = std::vector<std::pair<std::string_view, std::string>>;

// The values are JSON already. Each gets a line, and each level one space.
std::string json_array(const std::vector<std::string>& values);
std::string json_object(const JsonMembers& members);

}  // namespace trivet
