#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "cpu/runtime/epilogue.h"
#include "cpu/runtime/integer_instruction_set.h"

namespace trivet::cpu {

// What follows a product of integers. While each value has one reader and the kernel has a Stage for that, the work is
// done in registers; most requantisations and residuals are so to the end. An Epilogue does the rest.
class IntegerEpilogue {
 public:
  // `problem` and `kernels` must outlive it.
  IntegerEpilogue(const loop::Program& program, const Problem& problem, const IntegerInstructionSet& kernels, Isa isa);

  // Call it at the start of each run.
  void bind(std::span<std::byte* const> buffers);

  bool stays_in_registers() const { return !rest_; }
  // Floats of a thread's own memory that apply() needs for a strip of this many rows.
  size_t scratch_size(int64_t rows) const;
  void apply(const int32_t* sums, const Block& strip, float* scratch) const;

 private:
  // A Stage, with nodes in place of addresses. Those that it lacks are -1.
  struct Link {
    Stage::Kind kind;
    loop::ValueId operand = -1;
    Element element = Element::Word;
    loop::ValueId rows = -1, zero = -1;
  };
  struct alignas(8) Lane : std::array<std::byte, 8> {};
  struct alignas(64) Repeated {
    std::array<uint32_t, kStripColumns> words;
  };

  void find_uniform_nodes(Isa isa);
  const std::array<int64_t, 4>* strides_of(loop::ValueId id) const;
  bool is_per_column(loop::ValueId id) const;
  std::optional<Link> match_rows(loop::ValueId id) const;
  std::optional<Link> match_link(loop::ValueId value, const loop::Node& reader) const;
  loop::ValueId follow_sum();
  void evaluate_uniform_nodes(std::span<std::byte* const> buffers);
  const std::byte* address_of(loop::ValueId load, std::span<std::byte* const> buffers) const;
  uint32_t word_of(loop::ValueId uniform) const;
  void blend_last_stages();

  const Problem& problem_;
  const IntegerInstructionSet& kernels_;
  loop::Program program_;
  std::vector<bool> uniform_;                  // For each node: whether it is the same for the whole result
  std::vector<loop::LaneFunction> functions_;  // For each of those that is one
  std::vector<Link> links_;
  Element element_ = Element::Word;
  std::optional<Epilogue> rest_;

  std::vector<Lane> values_;        // One lane for each uniform node
  std::vector<Repeated> repeated_;  // For each link
  std::vector<Stage> stages_;
  std::vector<Lane> blended_values_;  // Those that blend_ was sought for
  std::optional<Stage> blend_;
  int64_t searches_ = 0;
  std::byte* result_ = nullptr;
};

}  // namespace trivet::cpu
