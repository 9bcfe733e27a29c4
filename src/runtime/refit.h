#pragma once

#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/onnx_model.h"
#include "formats/weight_file.h"
#include "runtime/engine.h"
#include "runtime/repack.h"

namespace trivet::runtime {

// Collects weights for an engine, which must outlive it. A failure names the weight or the node, and leaves both as
// they were.
class Refitter {
 public:
  explicit Refitter(Engine& engine);

  enum class Types : uint8_t { Exact, MayBeNarrower };
  void set(std::span<const formats::StoredTensor> tensors, Types types);
  // Every weight. The model must be the network that the engine was built from.
  void set(const formats::OnnxModel& model);

  // Copies what has been set since `earlier`, for a file may change before the commit.
  void own_values_since(const Refitter& earlier);

  std::vector<std::string> missing() const;
  void commit();

 private:
  bool is_wanted(const std::string& name) const;
  void check_known(const std::string& name) const;
  Bytes checked_value(const formats::StoredTensor& tensor, Types types) const;
  void check_fixed(const formats::StoredTensor& tensor, const Bytes& value, Types types) const;
  BufferData with(BufferData given, std::span<const formats::StoredTensor> tensors, Types types) const;
  std::vector<formats::StoredTensor> copies_of(std::span<const formats::StoredTensor> tensors) const;
  BufferData news() const;

  Engine& engine_;
  std::unordered_multimap<std::string_view, plan::BufferId> buffers_;
  std::unordered_map<std::string_view, uint64_t> fixed_;  // Their checksums
  BufferData given_;
  BufferData implied_;  // For copies of those given, unless they are given too
};

// Sets and commits.
void refit(Engine& engine, const formats::OnnxModel& model);

std::vector<WeightInfo> weights_of(const plan::Plan& plan);
// The plan as a build that strips its weights would have made it.
plan::Plan without_weights(plan::Plan plan);

}  // namespace trivet::runtime
