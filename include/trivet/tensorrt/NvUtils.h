// Programs include it out of habit. Its helpers for reordering recurrent layers' weights are not offered.
#pragma once

#include "NvInfer.h"
