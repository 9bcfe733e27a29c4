// The graph that passes work on: a few ops, symbolic shapes, and nodes that never change once made.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <string>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "base/bytes.h"
#include "base/flat_map.h"
#include "loop/program.h"
#include "shape/shape.h"

namespace trivet::graph {

using trivet::to_string;

inline constexpr size_t kMaxRank = 32;

// How a filter moves along one axis. Negative padding crops.
struct WindowAxis {
  int64_t size = 1, stride = 1, dilation = 1;
  Dim pad_before, pad_after;

  int64_t span() const { return (size - 1) * dilation + 1; }
  Dim positions(const Dim& extent) const { return floor_div(extent + pad_before + pad_after - span(), stride) + 1; }
};

// Sources.

struct Input {
  std::string name;
};
// A constant of the model, which a refit may replace. Passes never look at its data.
struct Weight {
  std::string name;
  Bytes data;
};
// A constant that no refit changes.
struct Literal {
  Bytes data;
};
// A small Int64 tensor whose elements, in row-major order, are sizes.
struct Sizes {
  std::vector<Dim> values;
};
// An Int64 scalar that differs from one run of a context to the next.
struct RunNumber {};

// Loop ops, which fuse freely.

// The Int64 vector 0, 1, 2 and so on.
struct Iota {};
// Inputs have the result's rank, and their axes of size 1 broadcast. Float inputs may differ in width.
struct Map {
  loop::Op function;
};
struct Reshape {};
// Axis i of the result is axis order[i] of the input.
struct Permute {
  std::vector<int> order;
};
struct Broadcast {};
// Element i of an axis is start + i * step of the input.
struct Slice {
  std::vector<Dim> starts;
  std::vector<Dim> steps;
};
// The second input is the scalar that fills the border.
struct Pad {
  std::vector<Dim> before;
};
// Slides along the last axes, without padding. Each becomes its positions, and one axis for each window's taps is
// appended.
struct Window {
  std::vector<WindowAxis> axes;
};
struct Concat {
  int axis;
};
// The inputs are the data and a tensor of positions for each of `axes`, all of the result's rank. On those axes the
// data is read at the positions, clamped; on the others at the result's own index. Axes of size 1 broadcast.
struct Gather {
  std::vector<int> axes;
};
// The axes, sorted, stay with size 1.
struct Reduce {
  loop::Op function;
  std::vector<int> axes;
};

// Anchors, which may have tuned kernels. ops/decompose.h says what each means in loop ops.

// Products whose operands all have 8 bits are Int32, or FP32 for Float8E4M3FN. Int8 may then meet UInt8.

// [..., M, K] by [..., K, N], of equal rank; leading axes of size 1 broadcast.
struct MatMul {};
// Inputs are pairs of an image [N, C, spatial...] and a filter [O, C / groups, taps...], one pair for each entry of
// `windows`. The result is the sum of their convolutions.
struct Conv {
  std::vector<std::vector<WindowAxis>> windows;
  int64_t groups;
};
// The Max or the sum (Add) of each window of [N, C, spatial...]. Padding takes no part.
struct Pool {
  loop::Op function;
  std::vector<WindowAxis> axes;
};
struct Softmax {
  int axis;
};

// The inputs are the queries, the keys, the values and the score's operands; lower/attention.h says what they mean. It
// takes the place of its products and its softmax only where the device has a kernel for it.
struct Attention {
  loop::Program score;
  bool zeros_for_nan = false, only_if_masked = false;
};

// Work that no loop program can do, so each back end has a kernel for it. graph/irregular.h says what each means.
struct Irregular {
  enum class Kind : uint8_t { Scan, Sort, Scatter, Suppress };
  Kind kind;
  loop::Op function = loop::Op::Add;
};

// A user's own code; see graph/plugin.h. It has Results, and no elements of its own.
struct PluginUse;
struct Plugin {
  int number;  // No two are equal, since nothing says what they do.
  std::shared_ptr<const PluginUse> use;
};

// Control; see graph/control.h. The first three are events of their scope, and have no elements of their own.

// Gives each element of an Int64 tensor to a symbol, from this one on.
struct ReadSizes {
  int first_symbol;
};
// The inputs are the results of the first scope, which runs if the condition is not 0, and then those of the second.
struct If {
  Dim condition;
  std::array<int, 2> scopes;
  std::vector<Shape> shapes;  // Of the results. A size on which the branches differ is a symbol of its own.
};
// The inputs are the initial values, the scope's Parameters, their next values, and the values to stack.
struct Loop {
  int scope;
  int carried;
  Dim turn;  // A symbol that counts the finished turns
  Dim most_turns;
  Dim starts, continues;      // Conditions, from before the loop and from the end of each turn
  std::vector<Shape> shapes;  // Of the results: those carried, then those stacked
};
// A value that a Loop carries, as it is at the start of a turn. A size that changes is a symbol of its own.
struct Parameter {
  int scope;
  int index;
};
// Of the If, the Loop or the Plugin that is its input.
struct Result {
  int index;
};

using Op = std::variant<Input, Weight, Literal, Sizes, RunNumber, Iota, Map, Reshape, Permute, Broadcast, Slice, Pad,
                        Window, Concat, Gather, Reduce, MatMul, Conv, Pool, Softmax, Attention, Irregular, Plugin,
                        ReadSizes, If, Loop, Parameter, Result>;

class Graph;
struct Node;
// Each node has one result.
using Value = const Node*;

struct Node {
  Op op;
  std::vector<Value> inputs;
  DType type;
  Shape shape;

  Graph* graph = nullptr;
  int id = 0;                        // Inputs have lower ones.
  int scope = 0;                     // Where it is computed. Its inputs are of this scope or of one round it.
  bool constant = false;             // Has a static shape, and depends on Weights and Literals alone.
  std::vector<std::string> origins;  // The model's nodes that it came from

  int rank() const { return static_cast<int>(shape.size()); }
  template <class T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
  template <class... T>
  bool is() const {
    return (std::holds_alternative<T>(op) || ...);
  }
};

struct Output {
  std::string name;
  Value value;
};

// A symbol that stands for an expression.
struct Definition {
  int symbol;
  Dim value;
};

// A run fails with the message unless each element of `holds` is true.
struct Check {
  Value holds;
  std::string message;
};

struct Interval {
  double least, most;
};

// The graph itself, a branch, or a loop's body. What it lists matters only if it runs.
struct Scope {
  int parent = -1;
  std::vector<std::variant<Definition, Value>> events;  // What gives symbols their values, in order
  std::vector<Requirement> requirements;
  std::vector<Check> checks;
  Value turn = nullptr;  // Of a loop's body: the Parameter that counts its turns
};

class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  // Returns the existing node if there is an equal one, so nothing is computed twice. Prefer graph/build.h, which
  // infers the type and shape.
  Value add(Op op, std::vector<Value> operands, DType type, Shape shape);

  // A constant if the symbol has only one value.
  Dim add_symbol(const Symbol& symbol);
  // A symbol that equals `value`, which keeps the expressions that use it short. The caller sees to it, with
  // requirements if need be, that the value is within `range`. A value that is already short comes back as it is.
  Dim define(const std::string& name, const Dim& value, Range range = {0, kLongestAxis});
  // A symbol for an event to set. The guess is taken with each symbol at its optimum.
  Dim add_symbol(const std::string& name, Range range, const Dim& guess);
  // Fails now with `message` if it can never hold, and is checked at run time if it is not certain.
  void require_equal(const Dim& left, const Dim& right, const std::string& message);
  void require_at_most(const Dim& left, const Dim& right, const std::string& message);
  // For what only the data can tell, such as whether indices are in range. A run that is queued on a GPU skips it, so
  // nothing's safety may rest on it.
  void check(Value holds, const std::string& message);

  // The number that the current scope, or one round it, has noted under `key`. If none has, notes this one.
  int remember(const std::string& key, int number);

  std::vector<Value> output_values() const;
  // The nodes that must be computed with a scope, whatever reads them: its events, then its checks.
  std::vector<Value> roots_of(int scope) const;
  // What a node depends on. For an If or a Loop that includes the roots of its scopes.
  std::vector<Value> dependencies_of(Value node) const;
  // The nodes that the outputs and the roots depend on, each after its inputs.
  std::vector<Value> live_nodes() const;
  // Above every node's id.
  size_t node_count() const { return nodes_.size(); }

  std::vector<Value> inputs;
  std::vector<Output> outputs;
  std::vector<Symbol> symbols;
  std::deque<Scope> scopes{1};
  std::map<std::string, Bytes> fixed_weights;   // Those whose values were read, by name; see graph/known_values.h.
  std::map<std::string, Interval> assumptions;  // About the elements of weights, by name; see graph/assume.h.
  std::vector<Output> tensors;  // The model's computed tensors outside branches and loops. Some may be dead.
  std::vector<std::string> current_origins;  // Given to each new node.
  int current_scope = 0;                     // Likewise, unless it is constant.
  // The bytes of a constant value. The builder supplies it, as it takes lowering.
  std::function<Bytes(Value)> evaluate_constant;
  // For each symbol that broadcast_shapes defined, the sizes that it is the broadcast of.
  std::map<int, std::vector<Dim>> broadcast_sizes;

 private:
  void require(Requirement requirement);
  std::string with_origin(const std::string& message) const;

  std::deque<Node> nodes_;
  FlatMap<std::string, int> remembered_;
  std::unordered_map<std::string, int> symbol_names_;  // How often each was asked for
  std::vector<int64_t> optimum_;
};

// Makes a scope the current one while it lives.
class InScope {
 public:
  InScope(Graph& graph, int scope) : graph_(graph), saved_(std::exchange(graph.current_scope, scope)) {}
  InScope(const InScope&) = delete;
  InScope& operator=(const InScope&) = delete;
  ~InScope() { graph_.current_scope = saved_; }

 private:
  Graph& graph_;
  int saved_;
};

// The results and all that they depend on, each after its inputs.
std::vector<Value> in_dependency_order(std::span<const Value> results,
                                       const std::function<std::vector<Value>(Value)>& inputs_of);

// Those of an If or a Loop.
std::vector<int> scopes_of(const Node& node);
// The symbols that a node's own shape and op use, with repeats.
std::vector<int> symbols_of(const Node& node);

// The op and its attributes, such as "Permute [0, 2, 3, 1]".
std::string to_string(const Op& op);
std::string to_string(const Node& node);
std::string to_string(const Graph& graph);

// Throws unless each live node's type and shape agree with its inputs.
void verify(const Graph& graph);

}  // namespace trivet::graph
