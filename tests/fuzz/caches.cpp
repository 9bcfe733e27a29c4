// The timing cache and the calibration cache. What is read can be written, and reads back.
#include "builder/timings.h"
#include "formats/calibration_cache.h"
#include "fuzz/target.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace trivet;
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  const builder::Timings timings = builder::parse_timings(text).timings;
  if (!timings.empty()) fuzz::require(builder::parse_timings(builder::write_timings(timings)).timings == timings);

  TensorRanges ranges;
  if (fuzz::succeeds([&] { ranges = formats::read_calibration_cache(text); })) {
    formats::read_calibration_cache(formats::write_calibration_cache(ranges, CalibrationMethod::Entropy));
  }
  return 0;
}
