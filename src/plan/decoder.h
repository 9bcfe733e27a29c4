// Reads what plan/encoder.h wrote.
#pragma once

#include <utility>

#include "base/dtype.h"
#include "plan/dim_table.h"
#include "plan/fields.h"
#include "plan/wire.h"

namespace trivet::plan {

inline bool is_known(DType type) { return dtype_from_number(static_cast<int>(type)).has_value(); }
inline bool is_known(DeviceKind kind) { return kind <= DeviceKind::Cuda; }
inline bool is_known(BufferKind kind) { return kind <= BufferKind::State; }
inline bool is_known(loop::Op op) { return op <= loop::kLastOp; }
inline bool is_known(TensorFormat format) { return format <= TensorFormat::DHWC; }
inline bool is_known(Scales scales) { return scales <= Scales::Placeholders; }

class Decoder {
 public:
  explicit Decoder(WireReader& in) : in_(in) {}

  void read_dims(std::span<const Symbol> symbols) { dims_ = read_dim_table(in_, symbols); }

  void get(bool& value) { value = in_.fixed<uint8_t>() != 0; }
  void get(int64_t& value) { value = in_.signed_varint(); }
  void get(uint64_t& value) { value = in_.fixed<uint64_t>(); }
  void get(float& value) { value = in_.fixed<float>(); }
  void get(Bytes& bytes) { bytes = Bytes::copy_of(in_.counted()); }
  void get(double& value) { value = in_.fixed<double>(); }

  void get(int& value) {
    const int64_t wide = in_.signed_varint();
    if (!std::in_range<int>(wide)) fail("the number {} is out of range", wide);
    value = static_cast<int>(wide);
  }

  void get(std::string& text) {
    const auto bytes = in_.counted();
    text.assign(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }

  void get(Dim& dim) {
    const uint64_t position = in_.varint();
    if (position >= dims_.size()) fail("there is no size {}", position);
    dim = dims_[position];
  }

  template <class Enum>
  requires std::is_enum_v<Enum>
  void get(Enum& value) {
    value = static_cast<Enum>(in_.fixed<uint8_t>());
    if (!is_known(value)) fail("kind or type {} is unknown", static_cast<int>(value));
  }

  template <class T>
  void get(std::optional<T>& item) {
    if (in_.fixed<uint8_t>() != 0) get(item.emplace());
  }

  // Items are added as they are read, so a false count cannot ask for much memory.
  template <class T>
  void get(std::vector<T>& items) {
    for (uint64_t left = in_.varint(); left > 0; --left) get(items.emplace_back());
  }

  template <class T>
  void get(std::map<std::string, T>& items) {
    for (uint64_t left = in_.varint(); left > 0; --left) {
      std::string name;
      get(name);
      if (items.contains(name)) fail("\"{}\" is listed twice", name);
      get(items[name]);
    }
  }

  template <class... Alternatives>
  void get(std::variant<Alternatives...>& choice) {
    const uint64_t wanted = in_.varint();
    if (wanted >= sizeof...(Alternatives)) fail("kind {} of action, argument, attribute or command is unknown", wanted);
    uint64_t index = 0;
    ((index++ == wanted ? get(choice.template emplace<Alternatives>()) : void()), ...);
  }

  template <Record T>
  void get(T& record) {
    std::apply([this](auto&... field) { (this->get(field), ...); }, fields(record));
    if constexpr (Is<T, Step>) {
      record.name = name_for(record.nodes);
      if (record.nodes.empty()) get(record.name);
    }
  }

 private:
  WireReader& in_;
  std::vector<Dim> dims_;
};

}  // namespace trivet::plan
