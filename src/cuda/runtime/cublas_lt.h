// The part of cuBLASLt that Trivet uses, declared as driver.h declares the driver. A test holds it against cublasLt.h.
#pragma once

#include "cuda/runtime/driver.h"

namespace trivet::cuda {

inline constexpr int kRealFloat32 = 0, kRealFloat16 = 2, kRealBFloat16 = 14, kComputeFloat32 = 68;
inline constexpr int kTransposeFirst = 3, kEpilogue = 7, kBiasAddress = 8, kTransposed = 1, kAddsBias = 4;
inline constexpr int kMostWorkspace = 1, kReductionSchemes = 3, kReducesInComputeType = 2;
inline constexpr int kFirstAlignment = 5, kLastAlignment = 8;

struct CublasSuggestion {
  uint64_t algorithm[8];
  size_t workspace_bytes;
  int status;
  float waves;
  int reserved[4];
};

// X(member, exported name, parameters)
#define TRIVET_CUBLAS_FUNCTIONS(X)                                                                                   \
  X(create, cublasLtCreate, (Handle*))                                                                               \
  X(destroy, cublasLtDestroy, (Handle))                                                                              \
  X(product_create, cublasLtMatmulDescCreate, (Handle*, int, int))                                                   \
  X(product_set, cublasLtMatmulDescSetAttribute, (Handle, int, const void*, size_t))                                 \
  X(product_destroy, cublasLtMatmulDescDestroy, (Handle))                                                            \
  X(layout_create, cublasLtMatrixLayoutCreate, (Handle*, int, uint64_t, uint64_t, int64_t))                          \
  X(layout_destroy, cublasLtMatrixLayoutDestroy, (Handle))                                                           \
  X(preference_create, cublasLtMatmulPreferenceCreate, (Handle*))                                                    \
  X(preference_set, cublasLtMatmulPreferenceSetAttribute, (Handle, int, const void*, size_t))                        \
  X(preference_destroy, cublasLtMatmulPreferenceDestroy, (Handle))                                                   \
  X(suggest, cublasLtMatmulAlgoGetHeuristic,                                                                         \
    (Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, CublasSuggestion*, int*))                          \
  X(multiply, cublasLtMatmul,                                                                                        \
    (Handle, Handle, const void*, const void*, Handle, const void*, Handle, const void*, const void*, Handle, void*, \
     Handle, const void*, void*, size_t, Handle))

struct CublasLt {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TRIVET_DECLARE(member, name, parameters) ResultCode(*member) parameters = nullptr;
  TRIVET_CUBLAS_FUNCTIONS(TRIVET_DECLARE)
#undef TRIVET_DECLARE
};

// Loads the library that TRIVET_CUBLAS_LT names, or else NVIDIA's. Throws if there is none.
CublasLt cublas_lt();

}  // namespace trivet::cuda
