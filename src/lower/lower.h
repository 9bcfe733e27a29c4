#pragma once

#include <vector>

#include "graph/graph.h"
#include "lower/backend.h"
#include "plan/plan.h"

namespace trivet::lower {

// A step whose tactic is still to be chosen. It has no variants yet.
struct OpenStep {
  size_t step = 0;
  Choice choice;
};

struct StoredValue {
  graph::Value value;
  View view;
  int last_step =
      0;  // It is whole once this one has run. Commands may still have to copy the result of an If or a Loop.
};

struct Lowered {
  plan::Plan plan;  // Without a target or kernels; its recipes have not run.
  std::vector<OpenStep> open_steps;
  std::vector<StoredValue> stored;  // What steps leave in memory outside branches and loops, in order, with repeats
};

// Turns what depends on the inputs into steps, and what depends on weights alone into recipes. Unless `optimizes`,
// every step is a plain loop for one of the model's nodes.
Lowered lower(graph::Graph& graph, Backend& backend, bool optimizes = true);

}  // namespace trivet::lower
