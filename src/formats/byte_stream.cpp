#include "formats/byte_stream.h"

#include "base/file.h"

namespace trivet::formats {

ByteStream stream_of(Bytes bytes) {
  constexpr size_t kReleasedAtOnce = 1 << 20;
  struct Position {
    size_t released = 0, next = 0;
  };
  return [bytes = std::move(bytes), at = std::make_shared<Position>()](size_t count) {
    if (at->next - at->released >= kReleasedAtOnce) {
      release_pages(bytes.slice(at->released, at->next - at->released));
      at->released = at->next;
    }
    return bytes.slice(std::exchange(at->next, at->next + count), count);
  };
}

}  // namespace trivet::formats
