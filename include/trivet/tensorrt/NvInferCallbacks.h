// What a program implements, to lend memory, to be told of progress and times, or to carry an engine's bytes.
#pragma once

#include "NvInferRuntimeBase.h"

namespace nvinfer1 {

enum class AllocatorFlag : int32_t { kRESIZABLE };
TRIVET_LAST_OF_ENUM(AllocatorFlag, kRESIZABLE)
using AllocatorFlags = uint32_t;

// Gives all device memory, and must outlive whatever holds some. Any thread may call it. A program overrides one of
// free(), deallocate() and deallocateAsync().
class IGpuAllocator {
 public:
  virtual void* allocate(uint64_t size, uint64_t alignment, AllocatorFlags flags) = 0;
  virtual void* allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags, cudaStream_t /*stream*/) {
    return allocate(size, alignment, flags);
  }
  virtual void* reallocate(void* /*baseAddr*/, uint64_t /*alignment*/, uint64_t /*newSize*/) { return nullptr; }
  virtual void free(void* /*memory*/) {}
  virtual bool deallocate(void* memory) { return this->free(memory), true; }
  virtual bool deallocateAsync(void* memory, cudaStream_t /*stream*/) { return deallocate(memory); }
  virtual ~IGpuAllocator() = default;
};

class IGpuAsyncAllocator : public IGpuAllocator {
 public:
  void* allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags, cudaStream_t stream) override = 0;
  bool deallocateAsync(void* memory, cudaStream_t stream) override = 0;
  void* allocate(uint64_t size, uint64_t alignment, AllocatorFlags flags) override {
    return allocateAsync(size, alignment, flags, nullptr);
  }
  bool deallocate(void* memory) override { return deallocateAsync(memory, nullptr); }
};

// Asked for an output's memory in each run, as soon as its size is known. A program overrides one of the first two.
class IOutputAllocator {
 public:
  virtual void* reallocateOutput(char const* /*tensorName*/, void* /*currentMemory*/, uint64_t /*size*/,
                                 uint64_t /*alignment*/) {
    return nullptr;
  }
  virtual void* reallocateOutputAsync(char const* tensorName, void* currentMemory, uint64_t size, uint64_t alignment,
                                      cudaStream_t /*stream*/) {
    return reallocateOutput(tensorName, currentMemory, size, alignment);
  }
  virtual void notifyShape(char const* tensorName, Dims const& dims) = 0;
  virtual ~IOutputAllocator() = default;
};

class IProfiler {
 public:
  virtual void reportLayerTime(char const* layerName, float ms) = 0;
  virtual ~IProfiler() = default;
};

class IProgressMonitor {
 public:
  virtual void phaseStart(char const* phaseName, char const* parentPhase, int32_t nbSteps) = 0;
  // False cancels the build.
  virtual bool stepComplete(char const* phaseName, int32_t step) = 0;
  virtual void phaseFinish(char const* phaseName) = 0;
  virtual ~IProgressMonitor() = default;
};

// read() returns the number of bytes that it gave, which is 0 at the end. The destination is always host memory.
class IStreamReader {
 public:
  virtual int64_t read(void* destination, int64_t nbBytes) = 0;
  virtual ~IStreamReader() = default;
};

enum class SeekPosition : int32_t { kSET, kCUR, kEND };
TRIVET_LAST_OF_ENUM(SeekPosition, kEND)

class IStreamReaderV2 {
 public:
  virtual int64_t read(void* destination, int64_t nbBytes, cudaStream_t stream) = 0;
  virtual bool seek(int64_t offset, SeekPosition where) = 0;
  virtual ~IStreamReaderV2() = default;
};

class IStreamWriter {
 public:
  virtual int64_t write(void const* data, int64_t nbBytes) = 0;
  virtual ~IStreamWriter() = default;
};

}  // namespace nvinfer1
