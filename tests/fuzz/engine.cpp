// The engine's loader, as the file is and then with its checksum repaired.
#include <algorithm>
#include <cstring>

#include "base/hash.h"
#include "fuzz/target.h"
#include "plan/file_format.h"
#include "plan/header.h"

namespace trivet::fuzz {
namespace {

Bytes with_header_repaired(const Bytes& file) {
  std::vector<std::byte> bytes(file.span().begin(), file.span().end());
  plan::Header header;
  std::memcpy(&header, bytes.data(), sizeof header);
  header = {.description_bytes = std::min(header.description_bytes, bytes.size() - sizeof header),
            .file_bytes = bytes.size()};
  std::memcpy(bytes.data(), &header, sizeof header);
  header.checksum =
      checksum(std::span(bytes).first(sizeof header + header.description_bytes).subspan(plan::kChecksummedFrom));
  std::memcpy(bytes.data(), &header, sizeof header);
  return Bytes(std::move(bytes));
}

void load_engine(const Bytes& file) {
  succeeds([&] { plan::read_summary(file); });
  if (file.size() < sizeof(plan::Header)) return;
  plan::Plan loaded;
  if (!succeeds([&] { loaded = plan::read(with_header_repaired(file)); })) return;
  // What loads can be saved, and loads again.
  plan::read(Bytes(plan::concatenate(plan::write(loaded))));
}

}  // namespace
}  // namespace trivet::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  trivet::fuzz::load_engine(trivet::fuzz::bytes_of(data, size));
  return 0;
}
