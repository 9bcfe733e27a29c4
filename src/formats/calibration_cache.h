// TensorRT's calibration cache: a line such as "TRT-8601-EntropyCalibration2", and then for each tensor its name, a
// colon, and in hexadecimal the bits of a float, which is its range / 127.
#pragma once

#include <string>
#include <string_view>

#include "trivet/calibration.h"

namespace trivet::formats {

// Errors name the line.
TensorRanges read_calibration_cache(std::string_view text);
std::string write_calibration_cache(const TensorRanges& ranges, CalibrationMethod method);

// What a name and a range are after a trip through a cache.
std::string cached_name(std::string_view name);
float cached_range(float range);

}  // namespace trivet::formats
