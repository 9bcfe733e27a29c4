#pragma once

#include "formats/byte_stream.h"

namespace trivet::formats {

// No deflated byte stands for more bytes than this.
inline constexpr size_t kMostInflation = 1032;

// The first `count` bytes of a raw deflate stream. It takes the system's zlib, which is loaded when first needed.
Bytes inflate(const Bytes& stream, size_t count);

// The same a piece at a time.
ByteStream inflate_in_pieces(const Bytes& stream);

}  // namespace trivet::formats
