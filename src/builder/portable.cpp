#include "builder/portable.h"

#include <algorithm>
#include <set>

#include "base/cache_folder.h"
#include "base/error.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"
#include "builder/compile.h"
#include "builder/stand_ins.h"
#include "builder/stored_network.h"
#include "plan/file_format.h"
#include "runtime/assumptions.h"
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
  const StandIns stand_ins(plan);
  Values values = plan.source.value().weights;
  for (const plan::Buffer& buffer : plan.buffers) {
    if (buffer.kind == BufferKind::Literal && !buffer.name.empty()) values.emplace(buffer.name, buffer.data);
  }
  for (const network::Tensor& tensor : network.tensors) {
    if (tensor.data && !lacks_values(tensor)) values.emplace(tensor.name, *tensor.data);
    const plan::Assumption* assumed = lacks_values(tensor) ? runtime::find_assumption(plan, tensor.name) : nullptr;
    if (assumed != nullptr && assumed->least == assumed->most) values.emplace(tensor.name, stand_ins.value_for(tensor));
  }
  return values;
}

// A build that strips its weights reads no values but those that it fixes, or assumes something of.
network::Network filled(network::Network network, const Values& values, const StandIns& stand_ins) {
  for (network::Tensor& tensor : network.tensors) {
    if (!lacks_values(tensor)) continue;
    const auto known = values.find(tensor.name);
    tensor.data = known != values.end() ? known->second : stand_ins.value_for(tensor);
  }
  return network;
}

// Those that only a stand-in is known to meet. Throws if known values break one.
std::vector<plan::Assumption> unfounded_assumptions(const plan::Plan& plan, const network::Network& network,
                                                    const Values& values, const StandIns& stand_ins) {
  std::vector<plan::Assumption> unfounded;
  for (const network::Tensor& tensor : network.tensors) {
    const plan::Assumption* assumption =
        tensor.data && tensor.type ? runtime::find_assumption(plan, tensor.name) : nullptr;
    if (assumption == nullptr) continue;
    if (const auto known = values.find(tensor.name); known != values.end()) {
      runtime::check_assumption(*assumption, *tensor.type, known->second);
    } else if (!stand_ins.may_assume(*assumption)) {
      unfounded.push_back(*assumption);
    }
  }
  return unfounded;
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

// Throws if what they are packed to breaks an assumption.
void give_weights(plan::Plan& plan, const Values& values, ThreadPool& pool) {
  for (plan::Buffer& buffer : plan.buffers) {
    if (buffer.kind != BufferKind::Weight) continue;
    buffer.data = plan.source.value().weights[buffer.name] = value_of(values, buffer.name);
  }
  runtime::run_recipes(plan, pool);
  for (const plan::Buffer& buffer : plan.buffers) runtime::check_packed(plan, buffer, buffer.data);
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
std::optional<plan::Plan> read_cached(const fs::path& file, const plan::Plan& original, const network::Network& network,
                                      const Values& values, runtime::Device& device) {
  try {
    plan::Plan plan = plan::read(Bytes::copy_of(map_file(file).span()));
    check_constants(plan, values);
    if (!plan.source || !plan.stripped || runtime::misfit(plan.target, device.target()) ||
        !unfounded_assumptions(plan, network, values, StandIns(original)).empty()) {
      return std::nullopt;
    }
    if (!original.stripped) give_weights(plan, values, device.pool());
    return plan;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void write_cached(const fs::path& file, const plan::Plan& plan, const Logger& logger) {
  try {
    if (file.empty()) fail("there is no home folder");
    const std::vector<std::byte> bytes = plan::concatenate(plan::write(plan));
    const std::span<const std::byte> pieces[] = {bytes};
    write_cache_file(file, pieces);
  } catch (const Error& error) {
    log(logger, Severity::Warning,
        "The engine cannot be cached, so each load will build it again ({}). Set TRIVET_CACHE_DIR to a folder.",
        error.what());
  }
}

plan::Plan build_stripped(const plan::Plan& original, const StoredNetwork& stored, const Values& values,
                          runtime::Device& device, const Logger& logger) {
  constexpr int kMostBuilds = 4;
  BuildOptions options = stored.options;
  options.portable = options.strip_weights = true;
  options.annotations = original.annotations;
  StandIns stand_ins(original);
  for (int builds = 1;; ++builds) {
    plan::Plan plan = compile(filled(stored.network, values, stand_ins), device, options, logger);
    check_constants(plan, values);
    plan.scales = original.scales;
    const std::vector<plan::Assumption> unfounded = unfounded_assumptions(plan, stored.network, values, stand_ins);
    if (unfounded.empty()) return plan;
    if (builds == kMostBuilds) value_of(values, unfounded.front().name);
    for (const plan::Assumption& assumption : unfounded) stand_ins.rule_out(assumption);
  }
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

  const CacheLock others_wait(file);
  std::optional<plan::Plan> cached = read_cached(file, original, stored.network, values, device);
  log(logger, Severity::Info, "The portable engine was built for {}. {} for {}.", runtime::describe(original.target),
      cached ? "The cache has one" : "Building it again", runtime::describe(device.target()));
  if (cached) return *std::move(cached);

  plan::Plan plan = build_stripped(original, stored, values, device, logger);
  write_cached(file, plan, logger);
  if (!original.stripped) give_weights(plan, values, device.pool());
  return plan;
}

}  // namespace trivet::builder
