// From the shapes and shape tensors that a caller gives to the values of a plan's symbols.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/engine.h"
#include "runtime/sizer.h"

namespace trivet::runtime {

// Inputs go by their position in the engine. A call that throws changes nothing that the caller gave.
class InputShapes {
 public:
  explicit InputShapes(const Engine& engine);

  void select_profile(std::optional<size_t> profile);
  void set_shape(size_t input, const Dims& shape);
  const std::optional<Dims>& shape(size_t input) const { return shapes_[input]; }
  // Of a shape tensor. Returns whether they have changed.
  bool set_values(size_t input, std::span<const std::byte> values);
  std::span<const std::byte> values(size_t input) const { return values_[input]; }
  // Every input's shape, and the shape tensors' values, from host memory. Returns the inputs in the engine's order. If
  // it throws, it may have taken some of them.
  std::vector<const TensorView*> set_all(std::span<const TensorView> inputs);

  bool is_settled() const { return settled_; }
  // Binds the inputs' symbols and runs the plan's sizing. Throws if something is missing, if inputs disagree or fit no
  // profile together, or if they break a requirement.
  void settle();
  Sizer& sizer() { return sizer_; }

 private:
  std::span<const Profile> allowed_profiles() const;
  void check_shape(size_t input, const Dims& shape) const;
  void bind_symbols();
  // What keeps the inputs out of the profile, if anything does.
  std::optional<std::string> misfit(const Profile& profile) const;
  void check_profiles() const;

  const Engine& engine_;
  Sizer sizer_;
  std::optional<size_t> selected_;
  std::vector<std::optional<Dims>> shapes_;
  std::vector<std::span<std::byte>> values_;  // In the sizer; null until they are set
  bool settled_ = false;
};

}  // namespace trivet::runtime
