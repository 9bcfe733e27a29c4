#include "builder/portable.h"

#include <algorithm>
#include <set>

#include "base/aligned.h"
#include "base/cache_folder.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"
#include "builder/compile.h"
#include "builder/stored_network.h"
#include "plan/file_format.h"
#include "runtime/fit.h"
#include "runtime/recipes.h"
#include "runtime/refit.h"
#include "trivet/version.h"

namespace trivet::builder {
namespace {

namespace fs = std::filesystem;
using plan::BufferKind;
using Values = std::map<std::string, Bytes>;

// In a stored network, a constant that is not fixed has no bytes.
bool lacks_values(const network::Tensor& tensor) {
  return tensor.data && tensor.data->empty() && tensor.type && tensor.shape &&
         std::ranges::count(*tensor.shape, 0, &network::Axis::size) == 0;
}

// The constants whose values the engine has, as of its last refit.
Values known_values(const plan::Plan& plan, const network::Network& network) {
  Values values = plan.source.value().weights;
  for (const plan::Buffer& buffer : plan.buffers) {
    if (buffer.kind == BufferKind::Literal && !buffer.name.empty()) values.emplace(buffer.name, buffer.data);
  }
  for (const network::Tensor& tensor : network.tensors) {
    if (tensor.data && !lacks_values(tensor)) values.emplace(tensor.name, *tensor.data);
  }
  return values;
}

Bytes zeros_for(const network::Tensor& tensor) {
  int64_t bytes = size_of(tensor.type.value());
  for (const network::Axis& axis : tensor.shape.value()) {
    if (axis.size < 0 || __builtin_mul_overflow(bytes, axis.size, &bytes)) fail("\"{}\" is too large", tensor.name);
  }
  const std::shared_ptr<std::byte> memory = allocate_zeroed(bytes);
  return {memory, {memory.get(), static_cast<size_t>(bytes)}};
}

// A build that strips its weights reads no values but those that it fixes, so zeros stand in for the others.
void fill_constants(network::Network& network, const Values& values) {
  for (network::Tensor& tensor : network.tensors) {
    if (!lacks_values(tensor)) continue;
    const auto known = values.find(tensor.name);
    tensor.data = known != values.end() ? known->second : zeros_for(tensor);
  }
}

const Bytes& value_of(const Values& values, const std::string& name) {
  const auto known = values.find(name);
  if (known == values.end()) fail("that needs the values of \"{}\", which it lacks. Build it from its model.", name);
  return known->second;
}

// Throws if the plan rests on a stand-in, or on values that a refit has since replaced.
void check_constants(const plan::Plan& plan, const Values& values) {
  for (const plan::FixedWeight& fixed : plan.fixed_weights) {
    if (checksum(value_of(values, fixed.name).span()) != fixed.checksum) fail("\"{}\" has changed", fixed.name);
  }
  for (const plan::Buffer& buffer : plan.buffers) {
    if (buffer.kind == BufferKind::Literal && !buffer.name.empty()) value_of(values, buffer.name);
  }
}

void give_weights(plan::Plan& plan, const Values& values, ThreadPool& pool) {
  for (plan::Buffer& buffer : plan.buffers) {
    if (buffer.kind != BufferKind::Weight) continue;
    buffer.data = plan.source.value().weights[buffer.name] = value_of(values, buffer.name);
  }
  runtime::run_recipes(plan, pool);
}

// Empty if there is no cache.
fs::path cache_file(const plan::Plan& original, const runtime::Device& device) {
  const plan::Target& target = device.target();
  const fs::path folder = cache_folder("engines");
  if (folder.empty()) return {};
  std::string key = formatted("{} {} {} {} {} {}\n", kVersion, device.is_present(), target.name, target.architecture,
                              target.multiprocessors, target.shared_bytes);
  for (const Bytes& piece : plan::write(runtime::without_weights(original))) {
    key.append(reinterpret_cast<const char*>(piece.data()), piece.size());
  }
  return folder / (digest(key) + ".engine");
}

// The cache only saves time, so an entry that is missing, damaged or of no use is passed over.
std::optional<plan::Plan> read_cached(const fs::path& file, const plan::Target& target, const Values& values) {
  try {
    plan::Plan plan = plan::read(Bytes::copy_of(map_file(file).span()));
    check_constants(plan, values);
    if (plan.source && plan.stripped && !runtime::misfit(plan.target, target)) return plan;
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void write_cached(const fs::path& file, const plan::Plan& plan, const Logger& logger) {
  try {
    if (file.empty()) fail("there is no home folder");
    write_file(file, plan::concatenate(plan::write(plan)));
  } catch (const Error& error) {
    log(logger, Severity::Warning,
        "The engine cannot be cached, so each load will build it again ({}). Set TRIVET_CACHE_DIR to a folder.",
        error.what());
  }
}

plan::Plan build_stripped(StoredNetwork stored, const Values& values, runtime::Device& device, const Logger& logger) {
  fill_constants(stored.network, values);
  stored.options.portable = stored.options.strip_weights = true;
  plan::Plan plan = compile(stored.network, device, stored.options, logger);
  check_constants(plan, values);
  return plan;
}

}  // namespace

plan::Source source_of(const plan::Plan& plan, const network::Network& network, const BuildOptions& options) {
  std::set<std::string_view> fixed;
  std::set<std::string_view> weights;
  for (const plan::FixedWeight& weight : plan.fixed_weights) fixed.insert(weight.name);
  for (const plan::Buffer& buffer : plan.buffers) {
    if (buffer.kind == BufferKind::Weight && !plan.stripped) weights.insert(buffer.name);
  }
  plan::Source source{.format = kNetworkRecords};
  network::Network bare = network;
  for (network::Tensor& tensor : bare.tensors) {
    if (!tensor.data) continue;
    // A copy, since the model's file may be overwritten while the engine lives.
    if (weights.contains(tensor.name)) source.weights[tensor.name] = Bytes::copy_of(tensor.data->span());
    if (!fixed.contains(tensor.name)) tensor.data = Bytes();
    // Only nodes that nothing needs can read a type that Trivet lacks.
    if (tensor.type && size_of(*tensor.type) == 0) tensor.type.reset();
  }
  source.network = write_network(bare, options);
  return source;
}

plan::Plan rebuild(const plan::Plan& original, runtime::Device& device, const Logger& logger) {
  StoredNetwork stored = read_network(original.source.value());
  stored.network.fingerprints = original.fingerprints;
  const Values values = known_values(original, stored.network);
  const fs::path file = cache_file(original, device);

  std::optional<plan::Plan> plan;
  {
    const CacheLock others_wait(file);
    plan = read_cached(file, device.target(), values);
    log(logger, Severity::Info, "The portable engine was built for {}. {} for {}.", runtime::describe(original.target),
        plan ? "The cache has one" : "Building it again", runtime::describe(device.target()));
    if (!plan) {
      plan = build_stripped(std::move(stored), values, device, logger);
      plan->scales = original.scales;
      write_cached(file, *plan, logger);
    }
  }
  if (!original.stripped) give_weights(*plan, values, device.pool());
  return *std::move(plan);
}

}  // namespace trivet::builder
