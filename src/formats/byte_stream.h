#pragma once

#include <functional>

#include "base/bytes.h"

namespace trivet::formats {

// Gives the next `count` bytes of something that has at least so many left. They need not be aligned. Copies of a
// stream share its position.
using ByteStream = std::function<Bytes(size_t count)>;

// The pages of a mapped file are released once the stream has moved on.
ByteStream stream_of(Bytes bytes);

}  // namespace trivet::formats
