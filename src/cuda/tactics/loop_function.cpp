#include "cuda/tactics/loop_function.h"

#include "base/text.h"
#include "cuda/tactics/point_writer.h"
#include "cuda/tactics/scalar_source.h"

namespace trivet::cuda {

LoopFunction generate_loop_function(std::string_view name, const plan::LoopCall& call, int lanes,
                                    bool may_round_quotients) {
  const loop::Store& store = call.program.stores.front();
  PointWriter points(call, {.lanes = lanes}, may_round_quotients);
  points.write_columns();
  points.write_nodes();
  points.line(points.vector_store_to("to", store, 0));

  std::vector<PointWriter::Parameter> parameters = points.parameters();
  parameters.erase(parameters.begin() + store.operand);
  LoopFunction function;
  std::string members, variables;
  for (const auto& [type, member, argument] : parameters) {
    members += formatted("  {} {};\n", type, member);
    function.source.parameters += formatted(", {} loop_{}", type, member);
    function.source.arguments += formatted("loop_{}, ", member);
    function.arguments.push_back(argument);
  }
  for (int i = 0; i < call.program.rank; ++i) variables += formatted("Index i{}, ", i);
  function.source.definition = formatted(
      "struct {} {{\n{}using Element = {};\n{}__forceinline__ void operator()({}Element* to) const {{\n{}}}\n}};\n",
      name, points.index_types(), element_type(call.program.operands[store.operand]), members, variables,
      points.body());
  return function;
}

}  // namespace trivet::cuda
