#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#include "cpu/runtime/step.h"

namespace trivet::cpu {

// Memory that ends where an unreadable page begins.
inline std::shared_ptr<std::byte> fenced(size_t count) {
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t bytes = (count / page + 1) * page;
  auto* start =
      static_cast<std::byte*>(mmap(nullptr, bytes + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0));
  mprotect(start + bytes, page, PROT_NONE);
  return {start + bytes - count, [=](std::byte*) { munmap(start, bytes + page); }};
}

// One for each instruction set for floats that this machine has.
inline std::vector<std::unique_ptr<Processor>> each_processor(int threads) {
  const char* const before = std::getenv("TRIVET_CPU_ISA");
  const std::string restored = before == nullptr ? "" : before;
  std::vector<std::unique_ptr<Processor>> processors;
  for (const char* isa : {"baseline", "avx2", "avx512"}) {
    setenv("TRIVET_CPU_ISA", isa, 1);
    if (processors.empty() || processors.back()->isa != allowed_isa()) {
      processors.push_back(std::make_unique<Processor>(threads));
    }
  }
  setenv("TRIVET_CPU_ISA", restored.c_str(), 1);
  return processors;
}

}  // namespace trivet::cpu
