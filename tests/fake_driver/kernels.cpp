// Modules, launches and graphs.
#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "fake_driver/machine.h"

namespace fake {
namespace {

namespace cuda = trivet::cuda;

// A cubin gives only each parameter's size. Eight bytes that are too large for a size are taken for a pointer.
Kernel bind_arguments(Handle function, void** arguments) {
  Kernel kernel{.function = function};
  for (const size_t bytes : machine.get<Module>(function).parameter_bytes) {
    const void* argument = *arguments++;
    require(argument != nullptr, "an argument is missing");
    if (bytes == sizeof(EncodedTensorMap)) {
      EncodedTensorMap map{};
      std::memcpy(&map, argument, sizeof map);
      kernel.regions.push_back(region_of(map));
    } else if (bytes == sizeof(DevicePointer)) {
      DevicePointer value = 0;
      std::memcpy(&value, argument, sizeof value);
      if (value >> 40 != 0) kernel.regions.push_back({value, 0});
    }
  }
  return kernel;
}

void check_geometry(Handle function, const unsigned* grid, const unsigned* block, unsigned shared_bytes) {
  const Module& module = machine.get<Module>(function);
  const uint64_t threads = uint64_t{block[0]} * block[1] * block[2];
  require(grid[0] >= 1 && grid[0] < 1U << 31, "the grid's x is out of range");
  require(grid[1] >= 1 && grid[1] <= 65535 && grid[2] >= 1 && grid[2] <= 65535, "the grid's y or z is out of range");
  require(threads >= 1 && threads <= module.most_threads, "the block is outside the kernel's launch bounds");
  require(shared_bytes <= module.most_shared_bytes, "the kernel has not reserved that much shared memory");
}

void check_attributes(const cuda::LaunchConfig& config) {
  for (const cuda::LaunchAttribute& attribute : std::span(config.attributes, config.attribute_count)) {
    require(machine.settings["architecture"] >= 90, "clusters and dependent launch need sm_90");
    if (attribute.id == cuda::kProgrammaticSerialization) continue;
    require(attribute.id == cuda::kClusterDimension, "a launch attribute is unknown");
    for (int axis = 0; axis < 3; ++axis) {
      require(attribute.value[axis] > 0 && config.grid[axis] % attribute.value[axis] == 0,
              "the grid is not a whole number of clusters");
    }
    require(attribute.value[0] * attribute.value[1] * attribute.value[2] <= 8, "the cluster is not portable");
  }
}

void execute(const Kernel& kernel) {
  machine.is_busy = true;
  if (kernel.function != nullptr && machine.get<Module>(kernel.function).parameter_bytes.empty()) {
    for (auto& [start, allocation] : machine.allocations) allocation.seen_by_kernel = true;
  }
  for (const Region& region : kernel.regions) {
    machine.allocation_of(region).second.seen_by_kernel = true;
    machine.addresses_seen.insert(region.start);
  }
}

std::string spell(const Graph& graph) {
  std::string text;
  for (const std::vector<Handle>& parents : graph.parents) {
    for (Handle parent : parents)
      text += std::to_string(std::ranges::find(graph.nodes, parent) - graph.nodes.begin()) + " ";
    text += "\n";
  }
  return text;
}

}  // namespace

void start(Kernel kernel, Handle stream) {
  if (!machine.is_capturing(stream)) return execute(kernel);
  auto& capturing = machine.get<Stream>(stream);
  Graph& graph = capturing.captured;
  graph.nodes.push_back(machine.new_handle());
  graph.parents.push_back(std::exchange(capturing.last_nodes, {graph.nodes.back()}));
  graph.kernels.push_back(std::move(kernel));
}

extern "C" {

ResultCode cuModuleLoadData(Handle* module, const void* image) {
  if (const int64_t result = machine.settings.find("module_load_result")->second)
    return static_cast<ResultCode>(result);
  return call(__func__, Needs::Context,
              [&] { *module = machine.add(parse_cubin(static_cast<const std::byte*>(image), "run")); });
}

ResultCode cuModuleUnload(Handle module) {
  return call(__func__, Needs::Cleanup, [&] {
    machine.destroy<Module>(module);
    machine.require_no_strict_capture();
  });
}

ResultCode cuModuleGetFunction(Handle* function, Handle module, const char* name) {
  return call(__func__, Needs::Context, [&] {
    machine.get<Module>(module);
    require(std::string_view(name) == "run", "there is no such function");
    *function = module;
  });
}

ResultCode cuFuncSetAttribute(Handle function, int attribute, int value) {
  return call(__func__, Needs::Context, [&] {
    require(attribute == cuda::kMaxDynamicSharedBytes, "the attribute is unknown");
    require(value >= 0 && value <= machine.settings["shared_bytes"], "the GPU has not that much shared memory");
    machine.get<Module>(function).most_shared_bytes = value;
  });
}

ResultCode cuLaunchKernelEx(const cuda::LaunchConfig* config, Handle function, void** arguments, void** /*extra*/) {
  return call(__func__, Needs::Context, [&] {
    check_geometry(function, config->grid, config->block, config->shared_bytes);
    check_attributes(*config);
    start(bind_arguments(function, arguments), config->stream);
  });
}

ResultCode cuStreamIsCapturing(Handle stream, int* status) {
  return call(__func__, Needs::Context, [&] { *status = machine.is_capturing(stream) ? 1 : 0; });
}

ResultCode cuStreamBeginCapture_v2(Handle stream, int mode) {
  return call(__func__, Needs::Context, [&] {
    require(!machine.is_capturing(stream), "the stream is capturing already");
    machine.get<Stream>(stream) = {.capturing = true, .capture_mode = mode};
  });
}

ResultCode cuStreamGetCaptureInfo_v2(Handle stream, int* status, uint64_t* /*id*/, Handle* /*graph*/,
                                     const Handle** last_nodes, size_t* count) {
  return call(__func__, Needs::Context, [&] {
    const std::vector<Handle>& nodes = machine.get<Stream>(stream).last_nodes;
    *status = machine.is_capturing(stream) ? 1 : 0;
    *count = nodes.size();
    *last_nodes = nodes.data();
  });
}

ResultCode cuStreamUpdateCaptureDependencies(Handle stream, Handle* nodes, size_t count, unsigned flags) {
  return call(__func__, Needs::Context, [&] {
    require(machine.is_capturing(stream) && flags == cuda::kReplaceDependencies, "it replaces nothing in a capture");
    auto& capturing = machine.get<Stream>(stream);
    capturing.last_nodes.assign(nodes, nodes + count);
    for (Handle node : capturing.last_nodes) {
      require(std::ranges::count(capturing.captured.nodes, node) == 1, "a node is not in the graph");
      require(std::ranges::count(capturing.last_nodes, node) == 1, "a node is repeated");
    }
  });
}

ResultCode cuStreamEndCapture(Handle stream, Handle* graph) {
  return call(__func__, Needs::Cleanup, [&] {
    require(machine.is_capturing(stream), "the stream is not capturing");
    Graph captured = std::exchange(machine.get<Stream>(stream), {}).captured;
    const bool fails = machine.calls_until_failure == 0;
    *graph = fails ? nullptr : machine.add(std::move(captured));
  });
}

ResultCode cuGraphInstantiateWithFlags(Handle* executable, Handle graph, unsigned long long /*flags*/) {
  return call(__func__, Needs::Context, [&] {
    *executable = machine.add(Executable{graph, machine.get<Graph>(graph)});
  });
}

ResultCode cuGraphLaunch(Handle executable, Handle stream) {
  return call(__func__, Needs::Context, [&] {
    require(!machine.is_capturing(stream), "a graph is launched into a capture");
    const Graph& graph = machine.get<Executable>(executable).graph;
    for (const Kernel& kernel : graph.kernels) execute(kernel);
    machine.last_graph = spell(graph);
  });
}

ResultCode cuGraphExecKernelNodeSetParams_v2(Handle executable, Handle node, const cuda::KernelNodeParams* params) {
  return call(__func__, Needs::Context, [&] {
    auto& [source, graph] = machine.get<Executable>(executable);
    machine.get<Graph>(source);  // The node belongs to it.
    const auto found = std::ranges::find(graph.nodes, node);
    require(found != graph.nodes.end(), "the node is not in the graph");
    check_geometry(params->function, params->grid, params->block, params->shared_bytes);
    graph.kernels[found - graph.nodes.begin()] = bind_arguments(params->function, params->arguments);
  });
}

ResultCode cuGraphDestroy(Handle graph) {
  return call(__func__, Needs::Cleanup, [&] { machine.destroy<Graph>(graph); });
}

ResultCode cuGraphExecDestroy(Handle executable) {
  return call(__func__, Needs::Cleanup, [&] { machine.destroy<Executable>(executable); });
}

}  // extern "C"

}  // namespace fake
