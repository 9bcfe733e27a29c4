// The flags that choose precisions, types, formats and calibration. The builder judges what they ask for.
#pragma once

#include <string_view>
#include <vector>

#include "options.h"
#include "trivet/builder.h"

namespace trivet::cli {

Precision parse_precision(std::string_view text);
// As flags spell it, such as "fp32".
std::string spell_type(DType type);
PrecisionConstraints parse_constraints(std::string_view text);
CalibrationMethod parse_calibration_method(std::string_view text);
// "type+type"
std::vector<DType> parse_types(std::string_view text);
// "type:format+format,..."
std::vector<IoFormat> parse_io_formats(std::string_view text);

void set_precisions(BuildOptions& build, const Options& options, const Network& network);

}  // namespace trivet::cli
