// The built-in plugins, which docs/tensorrt.md lists.
#pragma once

#include "NvInfer.h"
#include "NvInferPluginUtils.h"

// They are always in the namespace "", and this puts them in another too. `logger` is an ILogger that lasts, or null.
extern "C" bool initLibNvInferPlugins(void* logger, char const* libNamespace);
