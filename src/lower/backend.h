// The interface between lowering and a device's tactics.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "lower/attention.h"
#include "lower/product.h"
#include "lower/view.h"
#include "plan/plan.h"
#include "trivet/types.h"

namespace trivet::lower {

// The tactic of a step that runs as a plain loop.
inline constexpr std::string_view kLoopTactic = "loop";

// One way to do a step. Each candidate is valid for every shape of the profile.
struct Candidate {
  std::string tactic;
  plan::Action action;
  // Microseconds at these symbols, infinite where it is not worth trying.
  std::function<double(std::span<const int64_t> symbols)> estimate;
  // For a library's, whose constants are packed in buffers of its own: what it is checked against. Such a candidate is
  // always timed, and never chosen by its estimate.
  std::optional<plan::LoopCall> own_reference;
};

// Kernels that do a step together with the one or two just before it. Their estimates are for all.
struct Joint {
  std::vector<Candidate> candidates;
  plan::BufferId between = 0;  // The result of the step just before
  bool stores_between = true;  // The first step's result. If not, they serve only where nothing else reads it.
  // Whether a block fetches no more constants than it would for one of the steps, as when another is a loop.
  bool has_small_filters = false;
  // For kernels that do three steps, the result of the first.
  std::optional<plan::BufferId> first_of_three;
  bool stores_second = true;  // The same as stores_between, for the second of three

  int earlier_steps() const { return first_of_three ? 2 : 1; }
};

// A step with several candidates, which use the reference's buffers. The tuner times them and checks the winner.
struct Choice {
  std::vector<Candidate> candidates;
  plan::LoopCall reference;
  Dim work;  // Grows with the problem; it tells which variant suits a shape.
  // What the estimates rest on, as name=value pairs for the log. It may be null.
  std::function<std::string(std::span<const int64_t> symbols)> describe;
  Joint with_previous;
  // Where that is for two steps: kernels that do the one before those too, and store only the last result.
  Joint extended;
};

struct SourceFile {
  std::string name, text;
};

// What a tactic may ask of lowering. Tactics prepare their operands with graph ops (pad, cast, reshape, matmul, ...):
// constant values then become recipes, and the others become steps.
class StepBuilder {
 public:
  // A strided view of the value; it is computed and stored first if memory does not hold it in such a form.
  virtual View view(graph::Value value) = 0;
  // The same, with has_aligned_rows(view, backend.row_alignment()).
  virtual View rows(graph::Value value) = 0;
  // A buffer of `elements` that holds the value where `placement` says. In a constant, the gaps are zero. Equal
  // requests get the same buffer.
  virtual plan::BufferId pack(graph::Value value, const Dim& elements, const Placement& placement) = 0;
  // Memory for a tactic's own use, which lasts from the first of its steps that names it to the last.
  virtual plan::BufferId scratch(DType type, const Dim& elements) = 0;

  virtual void add_step(std::string tactic, plan::Action action) = 0;
  virtual void add_step(Choice choice) = 0;

 protected:
  ~StepBuilder() = default;
};

class Backend {
 public:
  virtual ~Backend() = default;

  // Bytes that the rows of channels-last tensors are aligned and padded to. No kernel writes past that padding.
  virtual int row_alignment() const = 0;
  // Up to this length, loops compute each of loop::row_reductions once for a row.
  virtual int64_t longest_reduced_row() const { return 0; }
  // Whether a Concat of channels is better stored, even if some parts must be copied, than computed in a loop.
  virtual bool has_slow_concats() const { return false; }

  // If not, the anchor's decomposition runs as loops.
  virtual bool has_tactic_for(const Product& product) const = 0;
  // `result` has the product's shape, aligned rows and a row_pitch.
  virtual void add_product(const Product& product, const View& result, StepBuilder& builder) = 0;

  // If not, its products and its softmax are lowered one by one.
  virtual bool has_tactic_for_attention(const Attention& /*attention*/) const { return false; }
  // `result` has aligned rows, and any strides on its other axes.
  virtual void add_attention(const Attention& /*attention*/, const View& /*result*/, StepBuilder& /*builder*/) {}

  // If not, the graph::Pool runs as a loop. It has two axes, and `result` is [N, H, W, C] with a row_pitch.
  virtual bool has_tactic_for_pool(graph::Value /*pool*/) const { return false; }
  virtual void add_pool(graph::Value /*pool*/, const View& /*result*/, StepBuilder& /*builder*/) {}

  // The views are dense and row-major, and each starts its buffer.
  virtual void add_irregular(const graph::Irregular& op, std::span<const View> inputs, const View& result,
                             StepBuilder& builder) = 0;

  virtual plan::Action loop_action(plan::LoopCall call) = 0;
  // Adds the step for a loop over some of the plan's `buffers`, which a tactic may take too.
  virtual void add_loop(plan::LoopCall call, std::span<const plan::Buffer> /*buffers*/, StepBuilder& builder) {
    builder.add_step(std::string(kLoopTactic), loop_action(std::move(call)));
  }

  // Compiles what the plan's steps need and puts it in the plan.
  virtual void link(plan::Plan& /*plan*/, const Progress& /*progress*/) {}
  // The code that was generated for a plan which has not been linked yet.
  virtual std::vector<SourceFile> sources(const plan::Plan& /*plan*/) const { return {}; }
  // Changes whenever the source of a candidate does, so that old timings are not trusted.
  virtual std::string code_version(std::span<const Candidate> /*candidates*/) const { return {}; }
};

}  // namespace trivet::lower
