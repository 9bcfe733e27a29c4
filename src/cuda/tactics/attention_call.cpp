#include "cuda/tactics/attention_call.h"

#include <cmath>

#include "cuda/tactics/tensor_maps.h"
#include "graph/build.h"
#include "lower/loop_emitter.h"

namespace trivet::cuda {
namespace {

using graph::Value;

// [B, G, E, keys], where each 8 keys have their even members first; see operand_word in kernels/online_softmax.cuh.
Value transposed_for_tf32(Value values) {
  const Shape& shape = values->shape;
  const Dim eights = ceil_div(shape[2], 8);
  Value x = pad(values, {0, 0, 0, 0}, {0, 0, 8 * eights - shape[2], 0}, scalar_like(values, 0));
  x = permute(reshape(x, {shape[0], shape[1], eights, 4, 2, shape[3]}), {0, 1, 5, 2, 4, 3});
  return reshape(x, {shape[0], shape[1], shape[3], 8 * eights});
}

Dim place_for_tf32(const Dim& key) { return floor_div(key, 8) * 8 + mod(key, 2) * 4 + mod(floor_div(key, 2), 4); }

lower::View store_score_operand(Value operand, const Shape& scores, lower::StepBuilder& builder) {
  lower::View view = operand->shape[3] == 1 ? builder.view(operand) : builder.rows(operand);
  for (size_t axis = 0; axis < scores.size(); ++axis) {
    if (view.shape[axis] == 1) view.strides[axis] = 0;
  }
  view.shape = scores;
  return view;
}

plan::TensorMap operand_map(const lower::View& view, int box_rows) {
  return for_tensor_cores(batch_map(view, box_rows, 128), view.type);
}

}  // namespace

lower::StoredAttention store_operands(const lower::Attention& attention, const lower::View& result,
                                      lower::StepBuilder& builder) {
  const bool is_tf32 = attention.values->type == DType::Float32;
  lower::StoredAttention stored{
      .queries = builder.rows(attention.queries),
      .keys = builder.rows(attention.keys),
      .values = builder.rows(is_tf32 ? transposed_for_tf32(attention.values) : attention.values),
      .result = result,
      .score = attention.score,
      .zeros_for_nan = attention.zeros_for_nan,
      .only_if_masked = attention.only_if_masked};
  const Shape scores{result.shape[0], result.shape[1], result.shape[2], attention.keys->shape[2]};
  for (const Value operand : attention.operands)
    stored.operands.push_back(store_score_operand(operand, scores, builder));
  return stored;
}

plan::LoopCall attention_loop(const lower::StoredAttention& stored) {
  using loop::Op, loop::ValueId;
  using Index = std::span<const Dim>;
  lower::CallBuilder builder(stored.result.shape);
  const std::vector<Dim> point = builder.point();
  const Dim group = floor_div(point[1], floor_div(stored.queries.shape[1], stored.keys.shape[1]));
  const auto apply = [&](Op op, auto... args) { return builder.apply(op, DType::Float32, std::array{args...}); };
  const auto over_keys = [&](Op op, const std::function<ValueId(const Dim&)>& term) {
    return builder.reduce(op, std::array{stored.keys.shape[2]}, [&](Index key) { return term(key[0]); });
  };
  const auto score = [&](const Dim& key) {
    std::vector<ValueId> operands{builder.reduce(Op::Add, std::array{stored.keys.shape[3]}, [&](Index feature) {
      return apply(Op::Mul, builder.load_from(stored.queries, std::array{point[0], point[1], point[2], feature[0]}),
                   builder.load_from(stored.keys, std::array{point[0], group, key, feature[0]}));
    })};
    for (const lower::View& operand : stored.operands) {
      operands.push_back(builder.load_from(operand, std::array{point[0], point[1], point[2], key}));
    }
    return builder.inline_scalar_program(stored.score, operands);
  };
  const auto value = [&](const Dim& key) {
    return builder.load_from(stored.values, stored.values.type == DType::Float32
                                                ? std::array{point[0], group, point[3], place_for_tf32(key)}
                                                : std::array{point[0], group, key, point[3]});
  };

  const ValueId largest = over_keys(Op::Max, score);
  const auto weight = [&](const Dim& key) { return apply(Op::Exp, apply(Op::Sub, score(key), largest)); };
  const ValueId total = over_keys(Op::Add, weight);
  ValueId result = over_keys(
      Op::Add, [&](const Dim& key) { return apply(Op::Mul, apply(Op::Div, weight(key), total), value(key)); });
  const auto equal = [&](ValueId a, ValueId b) { return builder.apply(Op::Equal, DType::Bool, std::array{a, b}); };
  if (stored.zeros_for_nan && stored.only_if_masked) {
    result = apply(Op::Select, equal(largest, builder.real(-HUGE_VAL)), builder.real(0), result);
  } else if (stored.zeros_for_nan) {
    result = apply(Op::Select, equal(total, total), result, builder.real(0));
  }
  builder.store(builder.operand(stored.result.buffer, stored.result.type), stored.result.at(point), result);
  return builder.call();
}

void add_score_arguments(plan::CudaCall& call, const lower::StoredAttention& stored) {
  for (const lower::View& operand : stored.operands) {
    call.arguments.emplace_back(operand.address());
    call.arguments.emplace_back(plan::Int32s{{operand.strides.begin(), operand.strides.end() - 1}});
  }
}

plan::CudaCall attention_call(const lower::StoredAttention& stored, const AttentionProblem& problem,
                              const AttentionConfig& config) {
  const Dim& heads = stored.queries.shape[1];
  const int value_rows = problem.element_type == DType::Float32 ? chunk_features(problem) : config.keys;
  plan::CudaCall call{
      .blocks = block_count(problem, config),
      .threads = config.threads(),
      .shared_bytes = shared_bytes(problem, config),
      .arguments = {operand_map(stored.queries, 64), operand_map(stored.keys, config.keys),
                    operand_map(stored.values, value_rows), batch_map(stored.result, 64, 128),
                    plan::Int32s{{problem.queries, problem.keys, heads, floor_div(heads, stored.keys.shape[1])}}}};
  add_score_arguments(call, stored);
  return call;
}

}  // namespace trivet::cuda
