#pragma once

#include "NvInferCallbacks.h"
#include "NvInferRuntimeBase.h"
#include "NvInferRuntimePlugin.h"
