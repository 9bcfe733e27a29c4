// The layers of transformers, on tensors of [batch, heads, tokens, features].
#include "ops/attention.h"

#include "base/dtype.h"
#include "layers/arguments.h"
#include "ops/axes.h"
#include "ops/quantize.h"

namespace trivet::layers {
namespace {

Value heads_input(NodeContext& node, int index) {
  float_input(node, index);
  return cast(onnx::input_of_rank(node, index, 4), node.input(0)->type);
}

// For weights [batch, heads, queries, keys]. Several heads in a row may share one of the values'.
Value weigh(Value weights, Value values) {
  const Shape& shape = weights->shape;
  const Shape grouped = {shape[0], values->shape[1], floor_div(shape[1], max(values->shape[1], 1)), shape[2], shape[3]};
  const Value y = matmul(reshape(cast(weights, values->type), grouped), ops::unsqueeze(values, {2}));
  return reshape(y, {shape[0], shape[1], shape[2], values->shape[3]});
}

Value expand_attention(NodeContext& node) {
  const Value queries = heads_input(node, 0);
  const Value keys = heads_input(node, 1);
  const Value values = heads_input(node, 2);
  ops::Attention options = {.scale = 1};
  if (const Value mask = node.optional_input(3)) {
    mask->type == DType::Bool ? options.allow_only(mask) : options.add_bias(float_input(node, 3));
  }
  if (node.flag("causal")) options.allow_only(ops::causal_mask(node.graph(), queries->shape[2], keys->shape[2], 0));
  const ops::Attended result = ops::attention(queries, keys, values, options);

  const bool normalises =
      choice<nvinfer1::AttentionNormalizationOp>(node, "norm_op") == nvinfer1::AttentionNormalizationOp::kSOFTMAX;
  if (normalises && !node.has_input(4)) return result.y;
  if (!normalises && options.allowed) fail("a causal or bool mask needs the norm_op SOFTMAX");
  Value weights = normalises ? result.probabilities : result.masked;
  if (node.has_input(4)) {
    const DType type = type_setting(node, "normalization_quantize_to_type");
    if (!is_narrow_operand(type))
      fail("with a scale to quantise by, normalization_quantize_to_type must be int8 or fp8");
    const Value scale = cast(onnx::single_input(node, 4), DType::Float32);
    weights = ops::dequantize(ops::quantize_steps(divide(weights, scale), nullptr, type), scale, nullptr);
  }
  return weigh(weights, values);
}

Value expand_rotary_embedding(NodeContext& node) {
  const Value x = heads_input(node, 0);
  const auto table = [&](int index) { return cast(float_input(node, index), x->type); };
  return as_onnx(node, "RotaryEmbedding", {x, table(1), table(2), node.optional_input(3)},
                 {{"interleaved", node.flag("interleaved")},
                  {"rotary_embedding_dim", node.required_attr<int64_t>("rotary_embedding_dim")}});
}

Value expand_cache_update(NodeContext& node) {
  choice<nvinfer1::KVCacheMode>(node, "cache_mode");
  return as_onnx(node, "TensorScatter", {heads_input(node, 0), heads_input(node, 1), node.input(2)});
}

}  // namespace

Kinds attention_kinds() {
  return {
      {"KV Cache Update", typed<nvinfer1::IKVCacheUpdateLayer>(LayerType::kKVCACHE_UPDATE), expand_cache_update},
      {.name = "Attention",
       .object = typed<nvinfer1::IAttention>(LayerType::kATTENTION_OUTPUT),
       .expander = expand_attention,
       .defaults = {{"decomposable", 0}, {"normalization_quantize_to_type", number(nvinfer1::DataType::kFLOAT)}},
       .most_inputs = 5},
      {.name = "Rotary Embedding",
       .object = typed<nvinfer1::IRotaryEmbeddingLayer>(LayerType::kROTARY_EMBEDDING),
       .expander = expand_rotary_embedding,
       .most_inputs = 4},
  };
}

}  // namespace trivet::layers
