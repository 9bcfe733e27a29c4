// A node's text is also its identity, so it leaves out nothing that tells two apart.
#include "base/hash.h"
#include "base/overloaded.h"
#include "base/text.h"
#include "graph/graph.h"

namespace trivet::graph {
namespace {

std::string describe(const std::vector<WindowAxis>& axes) {
  return join(axes, " by ", [](const WindowAxis& axis) {
    return formatted("(size {} stride {} dilation {} pads {}, {})", axis.size, axis.stride, axis.dilation,
                     axis.pad_before.to_string(), axis.pad_after.to_string());
  });
}

}  // namespace

std::string to_string(const Op& op) {
  const auto describe_literal = [](const Literal& literal) {
    return "Literal " + digest({reinterpret_cast<const char*>(literal.data.data()), literal.data.size()});
  };
  return std::visit(
      Overloaded{
          [](const Input& input) { return formatted("Input \"{}\"", input.name); },
          [](const Weight& weight) { return formatted("Weight \"{}\"", weight.name); },
          describe_literal,
          [](const Sizes& sizes) { return "Sizes " + to_string(sizes.values); },
          [](const RunNumber&) { return std::string("RunNumber"); },
          [](const Iota&) { return std::string("Iota"); },
          [](const Map& map) { return std::string(loop::name_of(map.function)); },
          [](const Reshape&) { return std::string("Reshape"); },
          [](const Permute& permute) { return formatted("Permute [{}]", join(permute.order, ", ")); },
          [](const Broadcast&) { return std::string("Broadcast"); },
          [](const Slice& slice) {
            return formatted("Slice from {} by {}", to_string(slice.starts), to_string(slice.steps));
          },
          [](const Pad& pad) { return "Pad " + to_string(pad.before); },
          [](const Window& window) { return "Window " + describe(window.axes); },
          [](const Concat& concat) { return formatted("Concat {}", concat.axis); },
          [](const Gather& gather) { return formatted("Gather [{}]", join(gather.axes, ", ")); },
          [](const Reduce& reduce) {
            return formatted("Reduce {} [{}]", loop::name_of(reduce.function), join(reduce.axes, ", "));
          },
          [](const MatMul&) { return std::string("MatMul"); },
          [](const Conv& conv) {
            return formatted("Conv {} groups {}",
                             join(conv.windows, " + ", [](const auto& axes) { return describe(axes); }), conv.groups);
          },
          [](const Pool& pool) { return formatted("Pool {} {}", loop::name_of(pool.function), describe(pool.axes)); },
          [](const Softmax& softmax) { return formatted("Softmax {}", softmax.axis); },
          [](const Attention& attention) {
            return formatted("Attention {} {} {}", digest(loop::to_string(attention.score)), attention.zeros_for_nan,
                             attention.only_if_masked);
          },
          [](const Irregular& irregular) {
            constexpr std::array kNames = {"Scan", "Sort", "Scatter", "Suppress"};
            return formatted("{} {}", kNames.at(static_cast<size_t>(irregular.kind)),
                             loop::name_of(irregular.function));
          },
          [](const Plugin& plugin) { return formatted("Plugin {}", plugin.number); },
          [](const ReadSizes& read) { return formatted("ReadSizes {}", read.first_symbol); },
          [](const If& branch) { return formatted("If {} else {}", branch.scopes[0], branch.scopes[1]); },
          [](const Loop& repeat) { return formatted("Loop {}", repeat.scope); },
          [](const Parameter& parameter) { return formatted("Parameter {} of {}", parameter.index, parameter.scope); },
          [](const Result& result) { return formatted("Result {}", result.index); },
      },
      op);
}

std::string to_string(const Node& node) {
  return formatted("{}({}): {}{}", to_string(node.op),
                   join(node.inputs, ", ", [](Value input) { return formatted("%{}", input->id); }), name_of(node.type),
                   to_string(node.shape));
}

std::string to_string(const Graph& graph) {
  std::string text;
  for (const Value node : graph.live_nodes()) text += formatted("%{} = {}\n", node->id, to_string(*node));
  for (const Output& output : graph.outputs) text += formatted("output \"{}\" = %{}\n", output.name, output.value->id);
  return text;
}

}  // namespace trivet::graph
