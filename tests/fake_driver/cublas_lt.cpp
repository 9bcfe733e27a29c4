// Lets this library stand in for cuBLASLt too, through TRIVET_CUBLAS_LT. It checks a product's sizes and addresses.
#include "cuda/runtime/cublas_lt.h"

#include <algorithm>
#include <cstring>

#include "fake_driver/machine.h"

namespace fake {
namespace {

namespace cuda = trivet::cuda;

constexpr uint64_t kElementBytes = 2, kAlignment = 16;

ResultCode create(const char* name, Handle* made, Description description = {}) {
  return call(name, Needs::Context, [&] { *made = machine.add(std::move(description)); });
}

ResultCode destroy(const char* name, Handle description) {
  return call(name, Needs::Cleanup, [&] { machine.destroy<Description>(description); });
}

ResultCode set(const char* name, Handle description, int attribute, const void* value, size_t bytes) {
  return call(name, Needs::Context, [&] {
    require(bytes <= sizeof(uint64_t), "the attribute is too large");
    std::memcpy(&(machine.get<Description>(description).attributes[attribute] = 0), value, bytes);
  });
}

Region aligned(DevicePointer start, uint64_t bytes) {
  require(start % kAlignment == 0, "an operand is not aligned");
  return {start, bytes};
}

Region matrix(DevicePointer start, const Description& layout) {
  return aligned(start, ((layout.columns - 1) * layout.pitch + layout.rows) * kElementBytes);
}

}  // namespace

extern "C" {

ResultCode cublasLtCreate(Handle* made) { return create(__func__, made); }
ResultCode cublasLtMatmulDescCreate(Handle* made, int /*sums*/, int /*scales*/) { return create(__func__, made); }
ResultCode cublasLtMatmulPreferenceCreate(Handle* made) { return create(__func__, made); }

ResultCode cublasLtMatrixLayoutCreate(Handle* made, int /*type*/, uint64_t rows, uint64_t columns, uint64_t pitch) {
  if (rows == 0 || columns == 0 || pitch < rows) return kInvalidValue;
  return create(__func__, made, {.rows = rows, .columns = columns, .pitch = pitch});
}

ResultCode cublasLtDestroy(Handle session) { return destroy(__func__, session); }
ResultCode cublasLtMatmulDescDestroy(Handle product) { return destroy(__func__, product); }
ResultCode cublasLtMatmulPreferenceDestroy(Handle preference) { return destroy(__func__, preference); }
ResultCode cublasLtMatrixLayoutDestroy(Handle layout) { return destroy(__func__, layout); }

ResultCode cublasLtMatmulDescSetAttribute(Handle product, int attribute, const void* value, size_t bytes) {
  return set(__func__, product, attribute, value, bytes);
}

ResultCode cublasLtMatmulPreferenceSetAttribute(Handle preference, int attribute, const void* value, size_t bytes) {
  return set(__func__, preference, attribute, value, bytes);
}

// It has fewer suggestions than a build tries.
ResultCode cublasLtMatmulAlgoGetHeuristic(Handle session, Handle product, Handle a, Handle b, Handle c, Handle d,
                                          Handle preference, int most, cuda::CublasSuggestion* /*found*/, int* count) {
  return call(__func__, Needs::Context, [&] {
    for (Handle each : {session, product, a, b, c, d, preference}) machine.get<Description>(each);
    *count = std::min(most, 2);
  });
}

ResultCode cublasLtMatmul(Handle session, Handle product, const void* /*alpha*/, DevicePointer a, Handle a_layout,
                          DevicePointer b, Handle b_layout, const void* /*beta*/, DevicePointer c, Handle c_layout,
                          DevicePointer d, Handle d_layout, const void* /*algorithm*/, DevicePointer workspace,
                          size_t workspace_bytes, Handle stream) {
  return call(__func__, Needs::Context, [&] {
    machine.get<Description>(session);
    auto& attributes = machine.get<Description>(product).attributes;
    const Description &first = machine.get<Description>(a_layout), &second = machine.get<Description>(b_layout);
    const Description &added = machine.get<Description>(c_layout), &result = machine.get<Description>(d_layout);
    require(attributes[cuda::kTransposeFirst] == cuda::kTransposed && first.rows == second.rows &&
                result.rows == first.columns && result.columns == second.columns && added.rows == result.rows &&
                added.columns == result.columns,
            "the matrices do not fit one another");
    require(workspace % 256 == 0, "the workspace is not aligned");
    Kernel kernel{
        .regions = {
            matrix(a, first), matrix(b, second), matrix(c, added), matrix(d, result), {workspace, workspace_bytes}}};
    if (attributes[cuda::kEpilogue] == cuda::kAddsBias) {
      kernel.regions.push_back(aligned(attributes[cuda::kBiasAddress], result.rows * kElementBytes));
    }
    start(std::move(kernel), stream);
  });
}

}  // extern "C"

}  // namespace fake
