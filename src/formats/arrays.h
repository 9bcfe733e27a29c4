// NumPy's .npy and .npz files, read a piece at a time so that they may be larger than memory.
#pragma once

#include <string>
#include <vector>

#include "formats/byte_stream.h"
#include "trivet/types.h"

namespace trivet::formats {

struct StoredArray {
  std::string name;  // Empty in a .npy file
  DType type{};      // Zero if Trivet lacks the type
  std::string type_name;
  Dims shape;
  // Row-major and little-endian, and to be taken in whole elements. One in Fortran's order is first read whole.
  ByteStream elements;
};

std::vector<StoredArray> open_arrays(const Bytes& file);

}  // namespace trivet::formats
