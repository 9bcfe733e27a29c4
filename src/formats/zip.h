// Reads zip archives as NumPy writes them: stored or deflated, with or without the 64-bit extension.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/byte_stream.h"

namespace trivet::formats {

struct ZipEntry {
  std::string name;
  Bytes stored;  // As they are in the archive
  bool is_deflated = false;
  uint64_t size = 0;
  uint32_t crc = 0;
};

std::vector<ZipEntry> list_zip(const Bytes& archive);

// The whole content, held against its checksum.
Bytes extract(const ZipEntry& entry);
// The same a piece at a time. The checksum is tested with the last.
ByteStream extract_in_pieces(const ZipEntry& entry);
// Its first `count` bytes, or all if it has fewer.
Bytes extract_start(const ZipEntry& entry, size_t count);

}  // namespace trivet::formats
