#pragma once

#include <algorithm>
#include <cstring>

#include "base/bytes.h"
#include "base/hash.h"
#include "plan/header.h"

namespace trivet::fuzz {

// The engine with a valid header, and so with the right checksum of its description.
inline Bytes with_header_repaired(const Bytes& file) {
  if (file.size() < sizeof(plan::Header)) return file;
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

}  // namespace trivet::fuzz
