#pragma once

#include <NvInfer.h>

#include <cstdio>
#include <cstdlib>

class Logger : public nvinfer1::ILogger {
  void log(Severity severity, char const* message) noexcept override {
    if (severity <= Severity::kWARNING) std::fprintf(stderr, "%s\n", message);
  }
};

// The logger has usually been told why.
template <class T>
T require(T result, char const* what) {
  if (!result) {
    std::fprintf(stderr, "Could not %s\n", what);
    std::exit(1);
  }
  return result;
}
