// The ways to come by an engine. Each says what it did.
#pragma once

#include <filesystem>

#include "options.h"
#include "trivet/builder.h"
#include "trivet/engine.h"

namespace trivet::cli {

struct LoadedEngine {
  Device device;
  Engine engine;
};

struct BuildJob {
  Network network;
  BuildOptions options;
};

// What the flags ask to be built from --onnx, and where.
BuildJob plan_build(const Options& options);
Device open_device(const Options& options);
Engine timed_build(const BuildJob& job, const Device& device);

// From --onnx, and saved if --saveEngine asks for it.
LoadedEngine build_engine(const Options& options);
LoadedEngine load_engine(const Options& options);

// For --getPlanVersionOnly and --timeDeserialize.
void print_engine_version(const std::filesystem::path& file);
void time_loading(const LoadedEngine& loaded);

void save_engine(const Engine& engine, const std::filesystem::path& file, const SaveOptions& options = {});

}  // namespace trivet::cli
