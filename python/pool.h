#pragma once

#include <nanobind/nanobind.h>

namespace trivet {

void bind_pool(nanobind::module_& module);

}  // namespace trivet
