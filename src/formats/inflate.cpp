#include "formats/inflate.h"

#include <dlfcn.h>

#include <algorithm>
#include <climits>

#include "base/aligned.h"
#include "base/error.h"
#include "base/file.h"

namespace trivet::formats {
namespace {

// What zlib 1.x calls a z_stream. zlib checks its size.
struct Stream {
  const std::byte* input;
  unsigned input_left;
  unsigned long input_total;
  std::byte* output;
  unsigned output_left;
  unsigned long output_total;
  const char* message;
  void *state, *allocate, *release, *user;
  int data_type;
  unsigned long adler, reserved;
};

struct Zlib {
  int (*start)(Stream*, int window_bits, const char* version, int stream_bytes);
  int (*inflate)(Stream*, int flush);
  int (*end)(Stream*);
};

Zlib load_zlib() {
  void* library = dlopen("libz.so.1", RTLD_NOW | RTLD_LOCAL);
  Zlib zlib{};
  const auto find = [&]<class Function>(Function& function, const char* name) {
    if (library) function = reinterpret_cast<Function>(dlsym(library, name));
    if (function) return;
    fail("it is compressed, and zlib (libz.so.1) cannot be loaded. Install it, or write the file with numpy.savez.");
  };
  find(zlib.start, "inflateInit2_");
  find(zlib.inflate, "inflate");
  find(zlib.end, "inflateEnd");
  return zlib;
}

unsigned at_most_unsigned(size_t count) { return static_cast<unsigned>(std::min<size_t>(count, UINT_MAX)); }

const Zlib& zlib() {
  static const Zlib kZlib = load_zlib();
  return kZlib;
}

class Inflater {
 public:
  explicit Inflater(Bytes stream) : stream_(std::move(stream)), state_{.input = stream_.data()} {
    constexpr int kRawWindow = -15;
    if (zlib().start(&state_, kRawWindow, "1.2", sizeof state_) != kOk) fail("zlib cannot start to inflate it");
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { zlib().end(&state_); }

  Bytes next(size_t count) {
    constexpr int kNoFlush = 0;
    const std::shared_ptr<std::byte> memory = allocate_zeroed(count);
    const size_t start = consumed();
    state_.output = memory.get();
    const auto left = [&] { return count - (state_.output - memory.get()); };
    for (int status = kOk; status == kOk && left() > 0;) {
      state_.input_left = at_most_unsigned(stream_.size() - consumed());
      state_.output_left = at_most_unsigned(left());
      status = zlib().inflate(&state_, kNoFlush);
    }
    if (left() > 0) fail("its compressed data is damaged. Copy or download the file again.");
    release_pages(stream_.slice(start, consumed() - start));
    return {memory, {memory.get(), count}};
  }

 private:
  static constexpr int kOk = 0;

  size_t consumed() const { return state_.input - stream_.data(); }

  Bytes stream_;
  Stream state_;
};

}  // namespace

Bytes inflate(const Bytes& stream, size_t count) { return Inflater(stream).next(count); }

ByteStream inflate_in_pieces(const Bytes& stream) {
  return [inflater = std::make_shared<Inflater>(stream)](size_t count) { return inflater->next(count); };
}

}  // namespace trivet::formats
