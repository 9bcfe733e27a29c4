// Finds what FP16 cannot hold, as far as a model's constants tell.
#pragma once

#include <span>
#include <vector>

#include "base/flat_map.h"
#include "graph/graph.h"

namespace trivet::passes {

inline constexpr double kLargestHalf = 65504;
inline constexpr double kLeastNormalHalf = 0x1p-14;

// Whether a constant operand of a Min or a Max cannot push the result out of FP16; see graph/assume.h.
bool assume_bound_fits(graph::Value clamp, graph::Value bound);

// What it learns of weights may only make a build more careful. To rely on a weight's range, assume it.
class Magnitudes {
 public:
  struct Extent {
    double largest = 0;  // Of the finite magnitudes. For a large constant that fits FP16 it may be only a bound.
    bool finite = true;
  };

  Magnitudes(const graph::Graph& graph, std::span<const graph::Value> order);

  Extent extent_of(graph::Value constant, int depth = 0);
  // Whether a float constant, or what is computed from one, would overflow or vanish.
  bool is_beyond_half(graph::Value value);
  // The nodes where such constants come in.
  const std::vector<graph::Value>& sources() const { return sources_; }

 private:
  struct Estimate {
    enum class Kind : uint8_t {
      Plain,
      Count,   // An integer or a sum, which a tiny factor may only bring to a usual size
      Levels,  // Of a quantised tensor, which any scale does
    };
    double size = 1;  // 1 for all that is usual
    Kind kind = Kind::Plain;
  };

  Estimate estimate(graph::Value node);
  Estimate of_function(graph::Value node, loop::Op function);
  Estimate of_clamp(graph::Value node);
  Estimate of_scaling(graph::Value node, bool divides);
  Estimate of_product(graph::Value node);
  double widest_of(graph::Value node, std::span<const graph::Value> inputs);

  FlatMap<graph::Value, Extent> extents_;
  std::vector<Estimate> estimates_;  // By node id
  std::vector<graph::Value> sources_;
};

}  // namespace trivet::passes
