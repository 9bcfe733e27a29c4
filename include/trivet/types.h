#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace trivet {

// Element types. The numbers are ONNX's, and engines store them. An element of 2 or 4 bits takes the low bits of a
// byte.
enum class DType : uint8_t {
  Float32 = 1,
  UInt8 = 2,
  Int8 = 3,
  UInt16 = 4,
  Int16 = 5,
  Int32 = 6,
  Int64 = 7,
  Bool = 9,
  Float16 = 10,
  Float64 = 11,
  UInt32 = 12,
  UInt64 = 13,
  BFloat16 = 16,
  Float8E4M3FN = 17,
  Float8E4M3FNUZ = 18,
  Float8E5M2 = 19,
  Float8E5M2FNUZ = 20,
  UInt4 = 21,
  Int4 = 22,
  Float4E2M1 = 23,
  Float8E8M0 = 24,
  UInt2 = 25,
  Int2 = 26,
};

// Bytes in one element.
int size_of(DType type);
// NumPy's or ml_dtypes' name for the type, such as "float32".
std::string_view name_of(DType type);

// The sizes of a tensor's axes. -1 stands for a size that is chosen at run time.
using Dims = std::vector<int64_t>;

// The shapes that an engine accepts for one input, and the one that it is tuned for first.
struct ShapeRange {
  Dims min, opt, max;
};

// One range of inputs that an engine accepts and is tuned for. Both maps go by input name.
struct Profile {
  // A dynamic axis of an input that is not listed takes any size, and is tuned for a plausible one.
  std::map<std::string, ShapeRange> shapes;
  // The elements of integer shape tensors: inputs whose values decide sizes. One that is not listed takes any.
  std::map<std::string, ShapeRange> values;
};

struct TensorInfo {
  std::string name;
  DType type = DType::Float32;
  Dims shape;
  bool is_shape_tensor = false;  // An input whose values decide sizes
  bool depends_on_data = false;  // An output whose shape is known only after a run
};

// Text that an engine keeps, by key, for whatever reads it later. docs/formats.md lists the keys that Trivet uses.
using Annotations = std::map<std::string, std::string>;

enum class Severity : uint8_t { Error, Warning, Info, Verbose };

// Receives messages on the thread that called into Trivet. An empty logger drops them.
using Logger = std::function<void(Severity, std::string_view)>;

// Told of each finished piece of a build's phases. A total of 0 is not known yet.
using Progress = std::function<void(std::string_view phase, size_t done, size_t total)>;

// A CUstream or cudaStream_t. The CPU ignores it.
using StreamHandle = void*;

}  // namespace trivet
