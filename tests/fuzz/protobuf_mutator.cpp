// Changes one field of a Protocol Buffers message, at any depth, and keeps the lengths round it right.
#include <cstring>
#include <limits>

#include "fuzz/mutation.h"
#include "fuzz/target.h"
#include "plan/wire.h"

namespace trivet::fuzz {
namespace {

enum Encoding : uint8_t { kVarint = 0, kDelimited = 2, kFixed32 = 5 };

struct Field {
  uint64_t key = 0;
  uint64_t number = 0;
  std::vector<std::byte> bytes;
  std::vector<Field> fields;  // In place of the bytes, if they look like a message

  uint64_t encoding() const { return key % 8; }
};

// Empty unless it is a message. ONNX has no field of 64 bits, and none of a high number.
std::vector<Field> parse(std::span<const std::byte> bytes, int depth) {
  constexpr int kDeepest = 16;
  constexpr uint64_t kHighestField = 26;
  std::vector<Field> fields;
  for (plan::WireReader in(bytes); !in.at_end() && depth < kDeepest;) {
    Field& field = fields.emplace_back();
    const auto read = [&] {
      field.key = in.varint();
      if (field.encoding() == kVarint) field.number = in.varint();
      if (field.encoding() == kFixed32) field.number = in.fixed<uint32_t>();
      if (field.encoding() != kDelimited) return;
      const std::span<const std::byte> payload = in.counted();
      field.bytes.assign(payload.begin(), payload.end());
    };
    if (!succeeds(read) || field.key < 8 || field.key / 8 > kHighestField) return {};
    if (field.encoding() != kVarint && field.encoding() != kDelimited && field.encoding() != kFixed32) return {};
    const auto is_text = [](std::byte each) { return each >= std::byte{'-'}; };
    if (!std::ranges::all_of(field.bytes, is_text)) field.fields = parse(field.bytes, depth + 1);
    if (!field.fields.empty()) field.bytes.clear();
  }
  return fields;
}

std::vector<std::byte> write(const std::vector<Field>& fields) {
  plan::WireWriter out;
  for (const Field& field : fields) {
    out.varint(field.key);
    if (field.encoding() == kVarint) out.varint(field.number);
    if (field.encoding() == kFixed32) out.fixed(static_cast<uint32_t>(field.number));
    if (field.encoding() == kDelimited) out.counted(field.fields.empty() ? field.bytes : write(field.fields));
  }
  return out.bytes();
}

// A field, and the message that it is in.
struct Place {
  Field* field;
  std::vector<Field>* message;
};

void list_places(std::vector<Field>& message, std::vector<Place>& places) {
  for (Field& field : message) {
    places.insert(places.end(), field.encoding() == kDelimited ? 1 : 3, {&field, &message});
    list_places(field.fields, places);
  }
}

// Raw data of 64-bit integers holds shapes, axes and pads.
void change_an_element(std::vector<std::byte>& bytes, Dice& dice) {
  int64_t element = 0;
  std::byte* const place = &bytes[dice.below(bytes.size() / sizeof element) * sizeof element];
  std::memcpy(&element, place, sizeof element);
  element = dice.another(element);
  std::memcpy(place, &element, sizeof element);
}

void mutate(std::vector<Field>& model, Dice& dice) {
  constexpr uint64_t kRawData = 9 * 8 + kDelimited;
  constexpr float kReals[] = {
      0, -1, 0.5F, 3, 1e-30F, 1e30F, std::numeric_limits<float>::infinity(), std::numeric_limits<float>::quiet_NaN()};
  std::vector<Place> places;
  list_places(model, places);
  const Place place = places[dice.below(places.size())];
  Field& field = *place.field;
  std::erase_if(places, [&](const Place& other) { return other.field->key != field.key; });
  if (dice.one_in(8) || !field.fields.empty()) {
    if (dice.one_in(2)) return dice.rearrange(*place.message);
    field = Field(*places[dice.below(places.size())].field);
  } else if (field.encoding() == kVarint) {
    field.number = dice.another(static_cast<int64_t>(field.number));
  } else if (field.encoding() == kFixed32) {
    field.number = std::bit_cast<uint32_t>(kReals[dice.below(std::size(kReals))]);
  } else if (field.key == kRawData && field.bytes.size() >= sizeof(int64_t) && !dice.one_in(4)) {
    change_an_element(field.bytes, dice);
  } else {
    field.bytes = dice.one_in(2) ? places[dice.below(places.size())].field->bytes : mutated(field.bytes, 8);
  }
}

}  // namespace
}  // namespace trivet::fuzz

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most_bytes, unsigned seed) {
  using namespace trivet::fuzz;
  Dice dice(seed);
  std::vector<Field> model = dice.one_in(10) ? std::vector<Field>() : parse(std::as_bytes(std::span(data, size)), 0);
  if (!model.empty()) mutate(model, dice);
  return replace_input(write(model), data, size, most_bytes);
}
