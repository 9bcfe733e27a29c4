#pragma once

#include <array>
#include <memory>
#include <span>

#include "cuda/runtime/cublas_lt.h"
#include "cuda/runtime/gpu.h"
#include "plan/plan.h"

namespace trivet::cuda {

// The library, started on one GPU. Any thread may use it.
struct CublasSession {
  explicit CublasSession(const Gpu& gpu);

  CublasLt library;
  std::shared_ptr<void> handle;
};

// A call of cuBLASLt with its sizes evaluated and its algorithm chosen. The driver's context must be current.
class CublasLaunch {
 public:
  CublasLaunch(const plan::CublasCall& call, const plan::Plan& plan, const CublasSession& session,
               std::span<const int64_t> symbols);

  // Points the operands at these buffers. Returns whether any has moved.
  bool bind(std::span<std::byte* const> buffers);

  void start(Handle stream) const;

 private:
  struct Operand {
    plan::BufferId buffer = 0;
    int64_t byte_offset = 0;
    std::shared_ptr<void> layout;
    std::byte* address = nullptr;
  };
  enum Role : uint8_t { Left, Right, Residual, Result, Bias, Workspace, Roles };

  CublasSuggestion suggestion(int choice) const;

  const CublasSession& session_;
  bool has_bias_, has_residual_;
  size_t workspace_bytes_;
  std::array<Operand, Roles> operands_;
  std::shared_ptr<void> product_;
  CublasSuggestion chosen_{};
};

}  // namespace trivet::cuda
