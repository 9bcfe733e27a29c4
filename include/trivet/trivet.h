// Trivet's native API. A program that only runs engines needs just trivet/engine.h and libtrivet_runtime.
#pragma once

#include "trivet/builder.h"
#include "trivet/checking.h"
#include "trivet/device.h"
#include "trivet/engine.h"
#include "trivet/inspect.h"
#include "trivet/operators.h"
#include "trivet/plugins.h"
#include "trivet/pool.h"
#include "trivet/refitter.h"
#include "trivet/roofline.h"
#include "trivet/streams.h"
#include "trivet/timing_cache.h"
#include "trivet/version.h"
