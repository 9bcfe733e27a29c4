// Writes a Model's layers as the records that the builder expands.
#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "tensorrt/network/definition.h"
#include "tensorrt/network/model.h"

namespace trivet::tensorrt {

// Programs may give two things one name, but a build goes by names.
class UniqueNames {
 public:
  // It will not be made up for something else.
  void reserve(const std::string& name) { claims_.try_emplace(name, 0); }
  std::string claim(const std::string& wanted);

 private:
  std::unordered_map<std::string, int> claims_;
};

class Records {
 public:
  // For shapes, no weights are copied and no name is changed.
  enum class Purpose : uint8_t { Shapes, Build };
  Records(Model& source, bool has_implicit_batch, Purpose purpose);

  // Of the model's tensor in `network`, which gets it now if it lacks it. The first to come keep their names.
  TensorId id_of(TensorId tensor);
  bool has(TensorId tensor) const { return ids_.contains(tensor); }
  // For one that the model lacks.
  TensorId add_tensor(network::Tensor tensor);
  network::Node node_of(const Layer& layer);
  const std::string& name_of(const Layer& layer);

  Model& model;
  const bool implicit_batch;
  network::Network network;
  std::map<int, std::string> layer_names;  // By position, of those that were written
  std::vector<WeightsUse> weights;

 private:
  using Redirections = std::unordered_map<TensorId, TensorId>;
  network::Node translated(network::Node node, const Redirections& in_node, const Redirections& in_bodies);
  TensorId add_constant(network::Tensor constant, const Model::WeightsKey& key, const std::string& usual_name);
  TensorId add_sizes(const Dims& sizes, const std::string& user);
  TensorId add_reshaped(TensorId constant, const std::vector<network::Axis>& shape);
  void note_use(TensorId tensor, const std::string& layer, nvinfer1::WeightsRole role);
  void add_weights(const Layer& layer, network::Node& node);
  void free_batch_of_reshape(const Layer& layer, network::Node& node);

  Purpose purpose_;
  std::unordered_map<TensorId, TensorId> ids_;
  std::map<Model::WeightsKey, TensorId> named_;
  std::unordered_map<TensorId, TensorId> reshaped_from_;
  UniqueNames tensor_names_, node_names_, weight_names_;
};

// Adds to `records.network` the layers that these tensors of the model need, with loops and conditionals as nodes that
// have bodies.
void write_layers(Records& records, const std::vector<TensorId>& results);

// Whether the builder can hold a port of the one type as the other.
bool port_converts(DType model, DType port);
// The simplest of those allowed. Throws if Trivet has none of them.
TensorFormat chosen_format(nvinfer1::TensorFormats allowed);

}  // namespace trivet::tensorrt
