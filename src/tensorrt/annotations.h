// The keys under which an engine remembers how it was built. docs/formats.md says what each holds.
#pragma once

namespace trivet::tensorrt::keys {

inline constexpr const char* kName = "tensorrt/name";
inline constexpr const char* kImplicitBatch = "tensorrt/implicit_batch";
inline constexpr const char* kMaxBatch = "tensorrt/max_batch";
inline constexpr const char* kFlags = "tensorrt/flags";
inline constexpr const char* kVerbosity = "tensorrt/verbosity";
inline constexpr const char* kCompatibility = "tensorrt/compatibility";
inline constexpr const char* kTacticSources = "tensorrt/tactic_sources";
// Each of these starts many keys.
inline constexpr const char* kWeights = "tensorrt/weights/";
inline constexpr const char* kRefittable = "tensorrt/refittable/";
inline constexpr const char* kMetadata = "tensorrt/metadata/";

}  // namespace trivet::tensorrt::keys
