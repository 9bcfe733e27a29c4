#include "runtime/recipes.h"

#include <algorithm>

#include "base/aligned.h"
#include "base/error.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/interrupt.h"
#include "loop/interpreter.h"
#include "runtime/arena.h"
#include "runtime/confine.h"

namespace trivet::runtime {
namespace {

using plan::BufferKind;

Bytes zeros_for(const plan::Buffer& buffer) {
  const size_t bytes = bytes_at(buffer, {});
  const std::shared_ptr<std::byte> memory = allocate_zeroed(bytes);
  return {memory, {memory.get(), bytes}};
}

std::byte* operand_memory(const plan::Buffer& buffer, Bytes& data) {
  const bool is_result = buffer.kind == BufferKind::Staging || buffer.kind == BufferKind::Packed;
  if (is_result && !data.data()) data = zeros_for(buffer);
  if (data.size() != bytes_at(buffer, {})) fail("weight \"{}\" has no data", buffer.name);
  // Recipes store only to Staging and Packed buffers, whose memory comes from zeros_for.
  return const_cast<std::byte*>(data.data());
}

// Then a mapped weight is let go of after each use, so that the model and its packed weights are never both in memory.
// Mapping it again takes time, which a small model is spared.
bool is_large(std::span<const Bytes> data) {
  constexpr size_t kLargeBytes = size_t{128} << 20;
  size_t bytes = 0;
  for (const Bytes& each : data) bytes += each.size();
  return bytes > kLargeBytes;
}

}  // namespace

bool stores_to(const plan::LoopCall& recipe, const BufferSet& buffers) {
  return std::ranges::any_of(recipe.program.stores,
                             [&](const loop::Store& store) { return buffers[recipe.operands[store.operand]]; });
}

BufferSet made_from(const plan::Plan& plan, BufferSet sources) {
  for (const plan::LoopCall& recipe : plan.recipes) {
    if (std::ranges::none_of(recipe.operands, [&](plan::BufferId id) -> bool { return sources[id]; })) continue;
    for (const loop::Store& store : recipe.program.stores) sources[recipe.operands[store.operand]] = true;
  }
  return sources;
}

BufferSet needed_for(const plan::Plan& plan, BufferSet results) {
  for (auto recipe = plan.recipes.rbegin(); recipe != plan.recipes.rend(); ++recipe) {
    if (!stores_to(*recipe, results)) continue;
    for (const plan::BufferId id : recipe->operands) results[id] = true;
  }
  return results;
}

void run_recipes(const plan::Plan& plan, const BufferSet& wanted, std::vector<Bytes>& data, ThreadPool& pool) {
  const BufferSet needed = needed_for(plan, wanted);
  std::vector<const plan::LoopCall*> recipes, last_user(plan.buffers.size());
  for (const plan::LoopCall& recipe : plan.recipes) {
    if (!stores_to(recipe, needed)) continue;
    recipes.push_back(&recipe);
    for (const plan::BufferId id : recipe.operands) last_user[id] = &recipe;
  }
  const bool releases = is_large(data);
  for (size_t id = 0; id < data.size(); ++id) {
    if (wanted[id]) data[id] = zeros_for(plan.buffers[id]);
  }

  std::vector<std::byte*> operands;
  for (const plan::LoopCall* recipe : recipes) {
    stop_if_interrupted();
    operands.clear();
    for (const plan::BufferId id : recipe->operands) operands.push_back(operand_memory(plan.buffers[id], data[id]));
    const std::optional<plan::LoopCall> guarded = confined(*recipe, plan.buffers, {});
    loop::Interpreter((guarded ? *guarded : *recipe).program, {}, pool).run(operands);
    for (const plan::BufferId id : recipe->operands) {
      if (releases && plan.buffers[id].kind == BufferKind::Weight) release_pages(data[id]);
      if (plan.buffers[id].kind == BufferKind::Staging && last_user[id] == recipe) data[id] = {};
    }
  }
}

void run_recipes(plan::Plan& plan, ThreadPool& pool) {
  BufferSet packed;
  std::vector<Bytes> data, weights;
  for (const plan::Buffer& buffer : plan.buffers) {
    packed.push_back(buffer.kind == BufferKind::Packed);
    data.push_back(buffer.kind == BufferKind::Staging ? Bytes() : buffer.data);
    if (buffer.kind == BufferKind::Weight) weights.push_back(buffer.data);
  }
  run_recipes(plan, packed, data, pool);
  plan.weight_checksums = checksums_of(weights, pool);
  for (size_t id = 0; id < data.size(); ++id) {
    if (packed[id]) plan.buffers[id].data = data[id];
    if (plan.buffers[id].kind == BufferKind::Weight) plan.buffers[id].data = {};
  }
  plan.stripped = false;
}

std::vector<uint64_t> checksums_of(std::span<const Bytes> data, ThreadPool& pool) {
  std::vector<uint64_t> sums(data.size());
  const bool releases = is_large(data);
  pool.parallel_for(std::ssize(data), [&](int64_t i, int /*thread*/) {
    sums[i] = checksum(data[i].span());
    if (releases) release_pages(data[i]);
  });
  return sums;
}

}  // namespace trivet::runtime
