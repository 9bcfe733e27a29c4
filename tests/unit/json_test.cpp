#include "base/json.h"

#include <gtest/gtest.h>

namespace trivet {
namespace {

TEST(Json, IsReadAsNlohmannReadsIt) {
  for (const char* text : {R"({"a": [1, -2, 0.5, null, true, [[], {}], {"b": "é\n"}], "c": {}})", "[]", "7",
                           R"({"twice": [[1]], "twice": 2})", "\xEF\xBB\xBF{\"after a BOM\": 1}\r\n"}) {
    EXPECT_EQ(JsonDocument(text).root().dump(), nlohmann::json::parse(text).dump());
  }
}

TEST(Json, IsNullIfDamagedOrTooDeep) {
  const auto nested = [](size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(JsonDocument(nested(64)).root().is_array());
  for (const std::string& text : {std::string(), std::string("[1, [2]"), std::string("{} 1"), nested(65)}) {
    EXPECT_TRUE(JsonDocument(text).root().is_null()) << text;
  }
}

TEST(Json, IsWrittenAsNlohmannWritesIt) {
  const std::string text = json_object({{"a \"key\"", json_array({json_string("two\nlines"), json_array({}), "1"})},
                                        {"b", json_object({{"c", json_object({})}})}});
  EXPECT_EQ(text, nlohmann::json::parse(text).dump(1));
  EXPECT_EQ(json_string("\xFF"), "\"\xEF\xBF\xBD\"");
}

}  // namespace
}  // namespace trivet
