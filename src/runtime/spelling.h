// What is in an engine, for people, for programs and for Graphviz. docs/cli.md describes each.
#pragma once

#include <string>

#include "trivet/inspect.h"

namespace trivet::runtime {

// As a JSON string, so that no name can break a line or steer a terminal.
std::string quote(const std::string& name);

std::string as_text(const EngineInfo& info);
std::string as_json(const EngineInfo& info);
std::string as_dot(const EngineInfo& info);

}  // namespace trivet::runtime
