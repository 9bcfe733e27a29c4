#include "api/runtime/internals.h"

#include <new>

#include "base/interrupt.h"

namespace trivet::api {
namespace {

Status describe_current_exception() {
  try {
    throw;
  } catch (const Error& error) {
    return Status::failure(error.what());
  } catch (const Interrupted& interruption) {
    return Status::failure(interruption.what());
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    return Status::failure(formatted("unexpected failure: {}", error.what()));
  } catch (...) {
    return Status::failure("unexpected failure of an unknown kind");
  }
}

}  // namespace

Status current_failure() noexcept {
  try {
    return describe_current_exception();
  } catch (...) {
    return Status::failure("out of memory");  // Short enough for a string to hold without allocating.
  }
}

}  // namespace trivet::api
