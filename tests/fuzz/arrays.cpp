// .npy, .npz and .safetensors files, as samples and as weights.
#include "formats/arrays.h"

#include "formats/weight_file.h"
#include "fuzz/target.h"

namespace trivet::fuzz {
namespace {

void read_samples(const Bytes& file) {
  for (const formats::StoredArray& array : formats::open_arrays(file)) {
    if (array.type == DType{}) continue;
    const size_t width = size_of(array.type), count = formats::tensor_bytes(array.type, array.shape) / width;
    for (const size_t piece : {count / 2, count - count / 2}) {
      const Bytes elements = array.elements(piece * width);
      require(elements.size() == piece * width);
      touch(elements);
    }
  }
}

void read_weights(const Bytes& file) {
  if (!formats::is_zip(file) && !formats::is_safetensors(file)) return;
  for (const auto& tensor : formats::is_zip(file) ? formats::read_npz(file) : formats::read_safetensors(file)) {
    if (tensor.type == DType{}) continue;
    const Bytes elements = tensor.read();
    require(elements.size() == formats::tensor_bytes(tensor.type, tensor.shape));
    touch(elements);
  }
}

}  // namespace
}  // namespace trivet::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace trivet::fuzz;
  const trivet::Bytes file = bytes_of(data, size);
  succeeds([&] { read_samples(file); });
  succeeds([&] { read_weights(file); });
  return 0;
}
