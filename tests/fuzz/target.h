// What the fuzz targets share. A reader may throw an Error; anything else that it does to bad input is a finding.
#pragma once

#include <cstdint>
#include <cstdlib>

#include "base/bytes.h"
#include "base/error.h"

namespace trivet::fuzz {

inline Bytes bytes_of(const uint8_t* data, size_t size) { return Bytes::copy_of(std::as_bytes(std::span(data, size))); }

template <class Work>
bool succeeds(Work work) {
  try {
    work();
    return true;
  } catch (const Error&) {
    return false;
  }
}

inline void require(bool holds) {
  if (!holds) std::abort();
}

// So that the sanitizer sees a result which reaches past its memory.
inline void touch(const Bytes& bytes) {
  if (bytes.empty()) return;
  [[maybe_unused]] const volatile std::byte first = bytes.span().front(), last = bytes.span().back();
}

}  // namespace trivet::fuzz
