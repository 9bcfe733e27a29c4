#pragma once

#include "NvInferCallbacks.h"
#include "NvInferLegacyDims.h"
#include "NvInferRuntimeBase.h"
#include "NvInferRuntimePlugin.h"
