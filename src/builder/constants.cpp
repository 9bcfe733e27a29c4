#include "builder/constants.h"

#include <algorithm>
#include <unordered_set>

#include "base/hash.h"

namespace trivet::builder {
namespace {

bool is_small(const plan::Buffer& buffer) { return buffer.data.size() <= 4096; }

// Some exporters write learned weights as Constant nodes too, and a stripped engine must not keep those.
bool looks_unlearned(const plan::Buffer& buffer) {
  const bool holds_indices_or_a_mask = buffer.type == DType::Int64 || buffer.type == DType::Bool;
  return holds_indices_or_a_mask || element_count(buffer.shape).value() <= 4;
}

}  // namespace

void sort_out_constants(const network::Network& network, plan::Plan& plan) {
  std::unordered_set<std::string_view> nodes, fixed, used;
  for (const network::NamedConstant& constant : network.constants) {
    if (constant.is_node) nodes.insert(constant.name);
  }
  for (const plan::FixedWeight& weight : plan.fixed_weights) fixed.insert(weight.name);

  const bool keeps_nodes = plan.annotations.contains("keep_constant_nodes");
  for (plan::Buffer& buffer : plan.buffers) {
    if (buffer.kind != plan::BufferKind::Weight) continue;
    used.insert(buffer.name);
    const bool is_node = nodes.contains(buffer.name);
    const bool is_cheap = is_small(buffer) && (fixed.contains(buffer.name) || (is_node && looks_unlearned(buffer)));
    if (is_cheap || (is_node && keeps_nodes)) {
      buffer.kind = plan::BufferKind::Literal;
      buffer.data = Bytes::copy_of(buffer.data.span());
    }
  }

  for (const plan::Assumption& assumption : plan.assumptions) used.insert(assumption.name);
  for (const network::NamedConstant& constant : network.constants) {
    if (!used.contains(constant.name) && !fixed.contains(constant.name)) {
      plan.unused_weights.push_back(checksum(std::as_bytes(std::span(constant.name))));
    } else if (!constant.original.empty()) {
      plan.weight_copies.push_back({constant.name, constant.original});
    }
  }
  std::ranges::sort(plan.unused_weights);
}

}  // namespace trivet::builder
