#include "builder/stored_network.h"

#include "unit/engine_support.h"

namespace trivet::testing {
namespace {

using network::Network;

TEST(StoredNetwork, OneThatIsNotWellFormedIsRefused) {
  const Network whole{.tensors = {{"w", DType::Float32, std::vector<network::Axis>{{2}}, floats({1, 2})}},
                      .nodes = {{.kind = "If", .attributes = {{"then_branch", network::BodyId{0}}}}},
                      .bodies = {{}}};
  const std::pair<const char*, void (*)(Network&)> cases[] = {
      {"no error", [](Network&) {}},
      {"float32 [2] holds 4 bytes", [](Network& n) { n.tensors[0].data = floats({1}); }},
      {"\"w\" has no shape", [](Network& n) { n.tensors[0].shape.reset(); }},
      {"int64 [9] holds 0 bytes",
       [](Network& n) {
         n.nodes[0].attributes["value"] = network::Array{DType::Int64, {9}};
       }},
      {"used twice", [](Network& n) { n.bodies[0].nodes = n.nodes; }},
  };
  for (const auto& [message, damage] : cases) {
    Network network = whole;
    damage(network);
    const plan::Source source{builder::kNetworkRecords, builder::write_network(network, {})};
    EXPECT_THAT(error_of([&] { builder::read_network(source); }), HasSubstr(message));
  }
}

}  // namespace
}  // namespace trivet::testing
