// Refitting, and what the command says about weights.
#pragma once

#include "options.h"
#include "trivet/engine.h"

namespace trivet::cli {

// From --refitFromOnnx, or else from --onnx if `reads_onnx`, and then from each of --weights.
void refit_engine(const Engine& engine, const Options& options, bool reads_onnx);

void print_weights(const Engine& engine);

}  // namespace trivet::cli
