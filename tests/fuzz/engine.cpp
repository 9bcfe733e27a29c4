// An engine, as the file is and then with its checksum repaired. What loads is saved, inspected, refitted and run.
#include "builder/compile.h"
#include "builder/stand_ins.h"
#include "builder/stored_network.h"
#include "fuzz/budget.h"
#include "fuzz/repair.h"
#include "plan/file_format.h"
#include "runtime/arena.h"
#include "runtime/inspection.h"
#include "runtime/refit.h"
#include "runtime/spelling.h"

namespace trivet::fuzz {
namespace {

void inspect(const plan::Plan& plan) {
  const EngineInfo info = runtime::inspect(plan);
  runtime::as_text(info);
  runtime::as_dot(info);
}

// With zeros: for the first weight alone if the engine has its weights, and then for those that this drags in.
void refit(runtime::Engine& engine) {
  runtime::Refitter refitter(engine);
  const auto give = [&](const std::string& name) {
    const plan::Buffer& buffer = *std::ranges::find(engine.plan().buffers, name, &plan::Buffer::name);
    const auto zeros = [&] { return Bytes(std::vector<std::byte>(runtime::bytes_at(buffer, {}))); };
    const formats::StoredTensor tensor{name, buffer.type, "", evaluate(buffer.shape, {}), zeros};
    refitter.set(std::span(&tensor, 1), runtime::Refitter::Types::Exact);
  };
  const std::vector<WeightInfo> weights = runtime::weights_of(engine.plan());
  if (!weights.empty()) give(weights.front().name);
  std::ranges::for_each(refitter.missing(), give);
  refitter.commit();
}

void refit_and_run(const plan::Plan& plan) {
  require_cheap_host_work(plan);
  const auto engine = std::make_shared<runtime::Engine>(plan, small_cpu());
  succeeds([&] { refit(*engine); });
  run_small_inputs(engine);
}

// What a device that cannot run a portable engine does, but with no cache and with stand-ins for all its weights.
void build_again(const plan::Plan& plan) {
  builder::StoredNetwork stored = builder::read_network(plan.source.value());
  const builder::StandIns stand_ins(plan);
  for (network::Tensor& tensor : stored.network.tensors) {
    if (tensor.data && tensor.data->empty() && tensor.type) tensor.data = stand_ins.value_for(tensor);
  }
  stored.options.strip_weights = true;
  builder::compile(stored.network, *small_cpu(), stored.options, {});
}

void load_engine(const Bytes& file) {
  succeeds([&] { plan::read_summary(file); });
  plan::Plan loaded;
  if (!finishes([&] { loaded = plan::read(with_header_repaired(file)); })) return;
  // What loads can be saved, and loads again.
  plan::read(Bytes(plan::concatenate(plan::write(loaded))));
  finishes([&] { inspect(loaded); });
  finishes([&] { refit_and_run(loaded); });
  if (loaded.source && loaded.target.kind != DeviceKind::Cpu) finishes([&] { build_again(loaded); });
}

}  // namespace
}  // namespace trivet::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  trivet::fuzz::load_engine(trivet::fuzz::bytes_of(data, size));
  return 0;
}
