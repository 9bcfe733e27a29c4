// A cubin is an ELF file. The section .nv.info.<kernel> lists a kernel's attributes, which `cuobjdump -elf` shows.
#include <elf.h>

#include <cstring>

#include "fake_driver/machine.h"

namespace fake {
namespace {

// Each attribute starts with this. With kSizedFormat, `value` bytes follow.
struct AttributeHeader {
  uint8_t format, kind;
  uint16_t value;
};
constexpr uint8_t kSizedFormat = 4, kMostThreads = 0x05, kParameter = 0x17;

struct Parameter {
  uint32_t index;
  uint16_t ordinal, offset;
  uint32_t flags;  // The size is in the top 14 bits.
};

template <class T>
T read(const std::byte* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

Module parse_attributes(const std::byte* next, const std::byte* end) {
  Module module;
  while (next < end) {
    const auto header = read<AttributeHeader>(next);
    next += sizeof header;
    if (header.format != kSizedFormat) continue;
    if (header.kind == kMostThreads) module.most_threads = read<uint32_t>(next);
    if (header.kind == kParameter) {
      const auto parameter = read<Parameter>(next);
      if (parameter.ordinal >= module.parameter_bytes.size()) module.parameter_bytes.resize(parameter.ordinal + 1);
      module.parameter_bytes[parameter.ordinal] = parameter.flags >> 18;
    }
    next += header.value;
  }
  require(!module.parameter_bytes.empty(), "the kernel's parameters were not found");
  return module;
}

}  // namespace

Module parse_cubin(const std::byte* image, std::string_view entry) {
  if (std::strncmp(reinterpret_cast<const char*>(image), kUncompiled.data(), kUncompiled.size()) == 0) return {};
  require(std::memcmp(image, ELFMAG, SELFMAG) == 0, "the image is not a cubin");
  const auto file = read<Elf64_Ehdr>(image);
  const auto section = [&](size_t index) { return read<Elf64_Shdr>(image + file.e_shoff + index * file.e_shentsize); };
  const auto* names = reinterpret_cast<const char*>(image + section(file.e_shstrndx).sh_offset);
  for (size_t index = 0; index < file.e_shnum; ++index) {
    const Elf64_Shdr found = section(index);
    if (names + found.sh_name == ".nv.info." + std::string(entry)) {
      return parse_attributes(image + found.sh_offset, image + found.sh_offset + found.sh_size);
    }
  }
  throw Fault{"the cubin lacks the entry point"};
}

}  // namespace fake
