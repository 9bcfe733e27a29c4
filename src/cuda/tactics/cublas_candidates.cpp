#include "cuda/tactics/cublas_candidates.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/text.h"
#include "graph/build.h"

namespace trivet::cuda {
namespace {

constexpr int kChoices = 3;
constexpr int64_t kWorkspaceBytes = 32 << 20;  // What NVIDIA recommends for Hopper

bool is_matrix(const lower::View& view) {
  const std::optional<Dim> pitch = row_pitch(view);
  return pitch && provably_at_most(view.shape.back(), *pitch) && has_aligned_rows(view, plan::kBufferAlignment) &&
         provably_multiple(view.shape.back(), 8);
}

plan::Matrix matrix_of(const lower::View& view) { return {view.address(), row_pitch(view).value()}; }

bool is_plain_product(const lower::Product& product, const lower::StoredProduct& stored) {
  if (product.is_batched || product.groups != 1 || stored.terms.size() != 1) return false;
  const auto is_single = [](const graph::WindowAxis& axis) {
    return axis.size == 1 && axis.stride == 1 && axis.pad_before == 0 && axis.pad_after == 0;
  };
  const lower::View& image = stored.terms.front().image;
  return std::ranges::all_of(product.terms.front().window, is_single) && product.terms.front().filter->constant &&
         size_of(image.type) == 2 && image.type == product.type && is_matrix(image) && is_matrix(stored.result);
}

// Lists the operands that the node adds up. Returns whether that is all it does.
bool list_addends(const loop::Program& program, loop::ValueId id, std::vector<int64_t>& addends) {
  const loop::Node& node = program.nodes[id];
  if (node.op == loop::Op::Load) addends.push_back(node.integer);
  if (node.op == loop::Op::Cast && node.type == DType::Float32) return list_addends(program, node.args[0], addends);
  if (node.op != loop::Op::Add) return node.op == loop::Op::Load && is_float(node.type);
  return list_addends(program, node.args[0], addends) && list_addends(program, node.args[1], addends);
}

bool adds_each_operand_once(const lower::Product& product) {
  constexpr size_t kMostNodes = 12;
  const loop::Program& epilogue = product.epilogue;
  loop::ValueId sum = epilogue.stores.front().value;
  if (epilogue.nodes[sum].op == loop::Op::Cast) sum = epilogue.nodes[sum].args[0];
  std::vector<int64_t> addends;
  if (epilogue.nodes.size() > kMostNodes || !list_addends(epilogue, sum, addends)) return false;
  std::ranges::sort(addends);
  return addends.size() == product.operands.size() + 1 && std::ranges::adjacent_find(addends) == addends.end();
}

}  // namespace

void add_cublas_candidates(const lower::Product& product, const lower::StoredProduct& stored,
                           lower::StepBuilder& builder, lower::Choice& choice) {
  if (!is_plain_product(product, stored) || !adds_each_operand_once(product)) return;
  std::optional<size_t> bias, residual;
  for (size_t i = 0; i < product.operands.size(); ++i) {
    const graph::Value operand = product.operands[i];
    if (!bias && operand->constant && element_count(std::span(operand->shape).first(3)) == 1) {
      bias = i;
    } else if (!residual && stored.operands[i].type == product.type && is_matrix(stored.operands[i])) {
      residual = i;
    } else {
      return;
    }
  }

  lower::StoredProduct own = stored;
  lower::StoredProduct::Term& term = own.terms.front();
  const Dim &columns = product.shape[3], &depth = term.image.shape[3];
  term.filter_placement = [depth](std::span<const Dim> index) { return index[0] * depth + index[3]; };
  term.filter = builder.pack(product.terms.front().filter, columns * depth, term.filter_placement);
  plan::CublasCall call{.rows = element_count(std::span(product.shape).first(3)),
                        .columns = columns,
                        .depth = depth,
                        .left = matrix_of(term.image),
                        .right = {{term.filter, 0}, depth},
                        .result = matrix_of(own.result),
                        .workspace = builder.scratch(DType::UInt8, kWorkspaceBytes)};
  if (residual) call.residual = matrix_of(own.operands[*residual]);
  if (bias) {
    const graph::Value narrow = broadcast(cast(product.operands[*bias], product.type), {1, 1, 1, columns});
    call.bias = {builder.pack(narrow, columns, [](std::span<const Dim> index) { return index[3]; }), 0};
    own.operands[*bias] = {call.bias->buffer, product.type, product.shape, {0, 0, 0, 1}};
  }
  const auto unknown = [](std::span<const int64_t>) { return HUGE_VAL; };
  for (; call.choice < kChoices; ++call.choice) {
    choice.candidates.push_back({formatted("cublas_lt_{}", call.choice), call, unknown, reference_loop(own)});
  }
}

}  // namespace trivet::cuda
