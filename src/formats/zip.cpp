// The offsets of fields are those of PKWARE's APPNOTE.TXT, sections 4.3 and 4.5.3.
#include "formats/zip.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "formats/inflate.h"

namespace trivet::formats {
namespace {

constexpr uint32_t kLocalHeader = 0x04034b50, kCentralHeader = 0x02014b50, kEnd = 0x06054b50, kEnd64 = 0x06064b50,
                   kEnd64Locator = 0x07064b50;
constexpr size_t kEndBytes = 22, kLocatorBytes = 20, kCentralHeaderBytes = 46, kLocalHeaderBytes = 30;

[[noreturn]] void fail_as_damaged() { fail("the archive is truncated or damaged. Copy or download it again."); }

Bytes part(const Bytes& bytes, uint64_t offset, uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) fail_as_damaged();
  return bytes.slice(offset, size);
}

template <class T>
T field(const Bytes& bytes, uint64_t offset) {
  T value{};
  std::memcpy(&value, part(bytes, offset, sizeof value).data(), sizeof value);
  return value;
}

// A comment of up to 65,535 bytes may follow it.
size_t find_end_record(const Bytes& archive) {
  for (size_t comment = 0; comment <= UINT16_MAX && comment + kEndBytes <= archive.size(); ++comment) {
    const size_t at = archive.size() - kEndBytes - comment;
    if (field<uint32_t>(archive, at) == kEnd && field<uint16_t>(archive, at + 20) == comment) return at;
  }
  fail_as_damaged();
}

Bytes central_directory(const Bytes& archive) {
  const size_t end = find_end_record(archive);
  if (end < kLocatorBytes || field<uint32_t>(archive, end - kLocatorBytes) != kEnd64Locator) {
    return part(archive, field<uint32_t>(archive, end + 16), field<uint32_t>(archive, end + 12));
  }
  const Bytes record = part(archive, field<uint64_t>(archive, end - kLocatorBytes + 8), 56);
  if (field<uint32_t>(record, 0) != kEnd64) fail_as_damaged();
  return part(archive, field<uint64_t>(record, 48), field<uint64_t>(record, 40));
}

// The 64-bit values of those fields of a header that are too large for it.
Bytes wide_values(const Bytes& extra) {
  constexpr uint16_t kZip64 = 1;
  for (size_t at = 0; at + 4 <= extra.size(); at += 4 + field<uint16_t>(extra, at + 2)) {
    if (field<uint16_t>(extra, at) == kZip64) return part(extra, at + 4, field<uint16_t>(extra, at + 2));
  }
  return {};
}

ZipEntry read_entry(const Bytes& archive, const Bytes& header) {
  constexpr uint16_t kStored = 0, kDeflated = 8, kEncrypted = 1;
  const Bytes name = part(header, kCentralHeaderBytes, field<uint16_t>(header, 28));
  const Bytes wide = wide_values(part(header, kCentralHeaderBytes + name.size(), field<uint16_t>(header, 30)));
  size_t next_wide = 0;
  const auto long_field = [&](size_t offset) -> uint64_t {
    const auto narrow = field<uint32_t>(header, offset);
    return narrow == UINT32_MAX ? field<uint64_t>(wide, 8 * next_wide++) : narrow;
  };

  const auto method = field<uint16_t>(header, 10);
  ZipEntry entry{.name = {reinterpret_cast<const char*>(name.data()), name.size()},
                 .is_deflated = method == kDeflated,
                 .size = long_field(24),
                 .crc = field<uint32_t>(header, 16)};
  if ((method != kStored && method != kDeflated) || (field<uint16_t>(header, 8) & kEncrypted) != 0) {
    fail("\"{}\" is encrypted, or compressed otherwise than by numpy.savez_compressed", entry.name);
  }
  const uint64_t stored_bytes = long_field(20);
  const uint64_t start = long_field(42);
  const Bytes local = part(archive, start, kLocalHeaderBytes);
  if (field<uint32_t>(local, 0) != kLocalHeader) fail_as_damaged();
  entry.stored =
      part(archive, start + local.size() + field<uint16_t>(local, 26) + field<uint16_t>(local, 28), stored_bytes);
  if (entry.is_deflated ? entry.size / kMostInflation > stored_bytes : entry.size != stored_bytes) fail_as_damaged();
  return entry;
}

// Table k holds the effect of a byte that k more follow, so that eight bytes take one step. It is not zlib's, which a
// stored archive does without.
uint32_t crc32_of(std::span<const std::byte> bytes, uint32_t of_earlier) {
  static constexpr auto kTables = [] {
    std::array<std::array<uint32_t, 256>, 8> tables{};
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t crc = byte;
      for (auto& table : tables) {
        for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) != 0 ? 0xedb88320 : 0);
        table[byte] = crc;
      }
    }
    return tables;
  }();
  uint32_t crc = ~of_earlier;
  for (; bytes.size() >= 8; bytes = bytes.subspan(8)) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data(), sizeof word);
    word ^= crc;
    crc = 0;
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) crc ^= kTables[7 - i][(word >> (8 * i)) & 0xff];
  }
  for (const std::byte byte : bytes) crc = (crc >> 8) ^ kTables[0][(crc ^ static_cast<uint32_t>(byte)) & 0xff];
  return ~crc;
}

}  // namespace

std::vector<ZipEntry> list_zip(const Bytes& archive) {
  const Bytes directory = central_directory(archive);
  std::vector<ZipEntry> entries;
  for (size_t at = 0; at < directory.size();) {
    if (field<uint32_t>(directory, at) != kCentralHeader) fail_as_damaged();
    size_t size = kCentralHeaderBytes;
    for (const size_t length : {28, 30, 32}) size += field<uint16_t>(directory, at + length);
    entries.push_back(read_entry(archive, part(directory, at, size)));
    at += size;
  }
  return entries;
}

Bytes extract_start(const ZipEntry& entry, size_t count) {
  count = std::min<uint64_t>(count, entry.size);
  return entry.is_deflated ? inflate(entry.stored, count) : entry.stored.slice(0, count);
}

Bytes extract(const ZipEntry& entry) { return extract_in_pieces(entry)(entry.size); }

ByteStream extract_in_pieces(const ZipEntry& entry) {
  struct State {
    ByteStream content;
    uint64_t left;
    uint32_t crc = 0;
  };
  const ByteStream content = entry.is_deflated ? inflate_in_pieces(entry.stored) : stream_of(entry.stored);
  return [state = std::make_shared<State>(State{content, entry.size}), expected = entry.crc](size_t count) {
    Bytes piece = state->content(count);
    state->crc = crc32_of(piece.span(), state->crc);
    state->left -= count;
    if (state->left == 0 && state->crc != expected) fail("its checksum is wrong. Copy or download the file again.");
    return piece;
  };
}

}  // namespace trivet::formats
