#pragma once

#include <gtest/gtest.h>

#include <optional>

#include "base/error.h"
#include "base/thread_pool.h"
#include "cuda/jit/nvrtc.h"

namespace trivet::testing {

// Its tests are skipped where the compiler is missing.
class NvrtcTest : public ::testing::Test {
 protected:
  void SetUp() override {
    try {
      nvrtc_.emplace();
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  std::optional<cuda::Nvrtc> nvrtc_;
  ThreadPool pool_;
};

}  // namespace trivet::testing
