#include "cuda/tactics/library_epilogue.h"

#include <algorithm>

#include "base/dtype.h"
#include "cuda/tactics/scalar_source.h"
#include "graph/build.h"

namespace trivet::cuda {
namespace {

// Lists the operands that the node adds up. Returns whether that is all it does.
bool list_addends(const loop::Program& program, loop::ValueId id, std::vector<int64_t>& addends) {
  const loop::Node& node = program.nodes[id];
  if (node.op == loop::Op::Load) addends.push_back(node.integer);
  if (node.op == loop::Op::Cast && node.type == DType::Float32) return list_addends(program, node.args[0], addends);
  if (node.op != loop::Op::Add) return node.op == loop::Op::Load && is_float(node.type);
  return list_addends(program, node.args[0], addends) && list_addends(program, node.args[1], addends);
}

bool adds_each_operand_once(const lower::Product& product, loop::ValueId sum) {
  constexpr size_t kMostNodes = 14;
  std::vector<int64_t> addends;
  if (product.epilogue.nodes.size() > kMostNodes || !list_addends(product.epilogue, sum, addends)) return false;
  std::ranges::sort(addends);
  return addends.size() == product.operands.size() + 1 && std::ranges::adjacent_find(addends) == addends.end();
}

}  // namespace

std::optional<LibraryEpilogue> as_library_epilogue(const lower::Product& product) {
  const std::vector<loop::Node>& nodes = product.epilogue.nodes;
  loop::ValueId sum = product.epilogue.stores.front().value;
  if (nodes[sum].op == loop::Op::Cast) sum = nodes[sum].args[0];
  const std::optional<loop::ValueId> rectified = rectified_by(product.epilogue, sum);
  if (!adds_each_operand_once(product, rectified.value_or(sum))) return std::nullopt;
  LibraryEpilogue epilogue{.rectifies = rectified.has_value()};

  for (size_t i = 0; i < product.operands.size(); ++i) {
    const graph::Value operand = product.operands[i];
    if (!epilogue.bias && operand->constant && element_count(std::span(operand->shape).first(3)) == 1) {
      epilogue.bias = i;
    } else if (!epilogue.residual && operand->type == product.type) {
      epilogue.residual = i;
    } else {
      return std::nullopt;
    }
  }
  return epilogue;
}

plan::Address store_narrow_bias(const lower::Product& product, size_t operand, lower::StoredProduct& own,
                                lower::StepBuilder& builder) {
  const Dim& channels = product.shape[3];
  const graph::Value narrow = broadcast(cast(product.operands[operand], product.type), {1, 1, 1, channels});
  const plan::BufferId buffer = builder.pack(narrow, channels, [](std::span<const Dim> index) { return index[3]; });
  own.operands[operand] = {buffer, product.type, product.shape, {0, 0, 0, 1}};
  return {buffer, 0};
}

}  // namespace trivet::cuda
