#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/context.h"
#include "runtime/request.h"
#include "runtime/scratch.h"

namespace trivet::runtime {

// One of a pool's contexts, with its stream and its buffers. It joins requests on the device, runs them as one, and
// parts the outputs.
class BatchRunner {
 public:
  explicit BatchRunner(std::shared_ptr<const Engine> engine);
  BatchRunner(const BatchRunner&) = delete;
  BatchRunner& operator=(const BatchRunner&) = delete;

  // Prepares the batches that are likely to come, and records their graphs, so that no request waits for that.
  void warm_up(int64_t max_batch);

  // Starts to copy the request in, behind the others. Its data must last until run() or discard() has returned.
  void add(const Request& request);
  // The outputs of each request that was added. If this or add() throws, call discard().
  std::vector<std::vector<Tensor>> run();
  void discard() noexcept;

 private:
  struct Port {
    Scratch memory;
    Dims shape;
    size_t bytes = 0;
  };

  void launch(bool checks_data);
  // Waits, and gives each output's place in host memory.
  std::vector<const std::byte*> fetch_outputs();
  std::vector<std::vector<Tensor>> parted(std::span<const std::byte* const> outputs) const;

  std::shared_ptr<const Engine> engine_;
  Device& device_;
  std::shared_ptr<void> stream_;
  Context context_;
  std::vector<Port> inputs_, outputs_;
  std::vector<int64_t> rows_;  // Of each request that was added
  Memory fetched_;             // Pinned
  size_t fetched_bytes_ = 0;
};

}  // namespace trivet::runtime
