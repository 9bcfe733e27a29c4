// The ONNX reader: the wire format, tensors, subgraphs and the inlining of functions.
#include "formats/onnx_fingerprint.h"
#include "formats/onnx_model.h"
#include "fuzz/target.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace trivet;
  fuzz::succeeds([&] {
    const formats::OnnxModel model = formats::read_onnx_bytes(fuzz::bytes_of(data, size));
    for (const formats::OnnxTensor& constant : model.constants) fuzz::touch(constant.data);
    formats::fingerprints(model);
  });
  return 0;
}
