#include "tensorrt/building/profile.h"

#include <algorithm>

#include "shape/shape.h"
#include "tensorrt/conversions.h"
#include "tensorrt/objects.h"

namespace trivet::tensorrt {
namespace {

template <class Integer>
Dims copy_of(const Integer* values, int32_t count) {
  if (count < 0 || (count > 0 && values == nullptr)) fail("the values are null, or their number is negative");
  return {values, values + count};
}

bool is_at_most(const Dims& low, const Dims& high) { return std::ranges::equal(low, high, std::less_equal()); }

}  // namespace

void OptimizationProfile::set(Ranges& ranges, const char* name, Selector select, const Dims& numbers) {
  const size_t corner = index_of(select);
  ranges[std::string(text_of(name))][corner] = {numbers, {numbers.begin(), numbers.end()}};
}

auto OptimizationProfile::find(const Ranges& ranges, const char* name, Selector select) -> const Corner* {
  const auto found = ranges.find(text_of(name));
  if (found == ranges.end()) return nullptr;
  const std::optional<Corner>& corner = found->second[index_of(select)];
  return corner ? &*corner : nullptr;
}

Profile OptimizationProfile::native() const {
  const auto convert = [](const Ranges& ranges) {
    std::map<std::string, ShapeRange> converted;
    for (const auto& [name, corners] : ranges) {
      const auto& [min, opt, max] = corners;
      if (!min || !opt || !max) fail("the profile must give \"{}\" each of kMIN, kOPT and kMAX", name);
      if (!is_at_most(min->numbers, opt->numbers) || !is_at_most(opt->numbers, max->numbers)) {
        fail("the profile must give \"{}\" kMIN <= kOPT <= kMAX, of one length, but gives it {}, {} and {}", name,
             to_string(min->numbers), to_string(opt->numbers), to_string(max->numbers));
      }
      converted[name] = {min->numbers, opt->numbers, max->numbers};
    }
    return converted;
  };
  return {.shapes = convert(shapes_), .values = convert(values_)};
}

bool OptimizationProfile::setDimensions(const char* name, Selector select, const nvinfer1::Dims& dims) noexcept {
  return reporter_.attempt("IOptimizationProfile::setDimensions", [&] {
    const Dims shape = to_native(dims);
    if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
      fail("the shape {} of \"{}\" has a negative size", to_string(shape), text_of(name));
    }
    set(shapes_, name, select, shape);
  });
}

nvinfer1::Dims OptimizationProfile::getDimensions(const char* name, Selector select) const noexcept {
  return reporter_.attempt("IOptimizationProfile::getDimensions", kNoDims, [&] {
    const Corner* const corner = find(shapes_, name, select);
    return corner != nullptr ? from_native(corner->numbers) : kNoDims;
  });
}

bool OptimizationProfile::setShapeValues(const char* name, Selector select, const int32_t* values,
                                         int32_t count) noexcept {
  return reporter_.attempt("IOptimizationProfile::setShapeValues",
                           [&] { set(values_, name, select, copy_of(values, count)); });
}

bool OptimizationProfile::setShapeValuesV2(const char* name, Selector select, const int64_t* values,
                                           int32_t count) noexcept {
  return reporter_.attempt("IOptimizationProfile::setShapeValuesV2",
                           [&] { set(values_, name, select, copy_of(values, count)); });
}

int32_t OptimizationProfile::getNbShapeValues(const char* name) const noexcept {
  return reporter_.attempt("IOptimizationProfile::getNbShapeValues", -1, [&] {
    for (const Selector select : {Selector::kMIN, Selector::kOPT, Selector::kMAX}) {
      if (const Corner* corner = find(values_, name, select)) return static_cast<int32_t>(corner->numbers.size());
    }
    return -1;
  });
}

const int32_t* OptimizationProfile::getShapeValues(const char* name, Selector select) const noexcept {
  return reporter_.attempt("IOptimizationProfile::getShapeValues", nullptr, [&] {
    const Corner* const corner = find(values_, name, select);
    if (corner != nullptr && !std::ranges::equal(corner->numbers, corner->narrow)) {
      fail("a value needs 64 bits: call the V2 form");
    }
    return corner != nullptr ? corner->narrow.data() : nullptr;
  });
}

const int64_t* OptimizationProfile::getShapeValuesV2(const char* name, Selector select) const noexcept {
  return reporter_.attempt("IOptimizationProfile::getShapeValuesV2", nullptr, [&] {
    const Corner* const corner = find(values_, name, select);
    return corner != nullptr ? corner->numbers.data() : nullptr;
  });
}

bool OptimizationProfile::isValid() const noexcept {
  try {
    return native(), true;
  } catch (const std::exception&) {
    return false;
  }
}

bool OptimizationProfile::setExtraMemoryTarget(float target) noexcept {
  return target >= 0 && target <= 1 && (memory_target_ = target, true);
}

}  // namespace trivet::tensorrt
