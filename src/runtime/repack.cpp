#include "runtime/repack.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/aligned.h"
#include "runtime/arena.h"
#include "runtime/assumptions.h"
#include "runtime/provenance.h"
#include "runtime/recipes.h"

namespace trivet::runtime {
namespace {

using plan::BufferId;
using plan::BufferKind;

template <class Test>
BufferSet buffers_where(const plan::Plan& plan, Test test) {
  BufferSet set(plan.buffers.size());
  for (BufferId id = 0; id < std::ssize(set); ++id) set[id] = test(id);
  return set;
}

std::vector<BufferId> members_of(const BufferSet& set) {
  std::vector<BufferId> ids;
  for (BufferId id = 0; id < std::ssize(set); ++id) {
    if (set[id]) ids.push_back(id);
  }
  return ids;
}

BufferSet given_weights(const plan::Plan& plan, const BufferData& given) {
  return buffers_where(plan, [&](BufferId id) { return given.contains(id); });
}

BufferSet absent_weights(const plan::Plan& plan, const BufferData& given) {
  return buffers_where(plan,
                       [&](BufferId id) { return plan.buffers[id].kind == BufferKind::Weight && !given.contains(id); });
}

BufferSet packed_from(const plan::Plan& plan, const BufferSet& sources) {
  const BufferSet made = made_from(plan, sources);
  return buffers_where(plan, [&](BufferId id) { return made[id] && plan.buffers[id].kind == BufferKind::Packed; });
}

// The Packed buffers that are made from some of each.
BufferSet packed_from_both(const plan::Plan& plan, const BufferSet& some, const BufferSet& others) {
  const BufferSet first = packed_from(plan, some), second = packed_from(plan, others);
  return buffers_where(plan, [&](BufferId id) { return first[id] && second[id]; });
}

// Labels each source with one more than its BufferId.
std::vector<Labels> trace(const plan::Plan& plan, const BufferSet& sources, const BufferSet& wanted, ThreadPool& pool) {
  std::vector<Labels> labels(sources.size());
  for (const BufferId id : members_of(sources)) labels[id].least = id + 1;
  return trace_labels(plan, std::move(labels), wanted, pool);
}

// Marks the weights that `others` name wherever `touched` names one. Returns whether there were any.
bool mark_overlap(const Labels& touched, const Labels& others, BufferSet& marks) {
  bool overlaps = false;
  const size_t elements = std::max({touched.each.size(), others.each.size(), size_t{1}});
  for (size_t i = 0; i < elements; ++i) {
    if (touched.at(i) == 0 || others.at(i) == 0) continue;
    marks[others.at(i) - 1] = true;
    overlaps = true;
  }
  return overlaps;
}

// Updates the checksums of the given weights, and returns those whose values are not the plan's.
BufferSet find_changes(const plan::Plan& plan, const BufferData& given, std::vector<uint64_t>& checksums,
                       ThreadPool& pool) {
  std::vector<Bytes> values;
  for (const auto& [id, data] : given) values.push_back(data);
  const std::vector<uint64_t> sums = checksums_of(values, pool);

  checksums.resize(std::ranges::count(plan.buffers, BufferKind::Weight, &plan::Buffer::kind));
  BufferSet changed(plan.buffers.size());
  auto sum = sums.begin();
  auto old = checksums.begin();
  for (BufferId id = 0; id < std::ssize(changed); ++id) {
    const bool is_weight = plan.buffers[id].kind == BufferKind::Weight;
    if (given.contains(id)) {
      changed[id] = !is_weight || std::exchange(*old, *sum) != *sum;
      ++sum;
    }
    if (is_weight) ++old;
  }
  return changed;
}

// The buffer's old elements, but for those that are labelled.
Bytes merged(const plan::Buffer& buffer, const Bytes& fresh, const Labels& touched) {
  const size_t width = size_of(buffer.type);
  const std::shared_ptr<std::byte> memory = allocate_zeroed(fresh.size());
  const size_t elements = fresh.size() / width;
  for (size_t first = 0, end = 0; first < elements; first = end) {
    const bool is_fresh = touched.at(first) != 0;
    while (end < elements && (touched.at(end) != 0) == is_fresh) ++end;
    const Bytes& source = is_fresh ? fresh : buffer.data;
    std::memcpy(memory.get() + first * width, source.data() + first * width, (end - first) * width);
  }
  return {memory, {memory.get(), fresh.size()}};
}

// What the recipes for the `wanted` buffers read. Zeros stand in for a weight whose elements will not be taken.
std::vector<Bytes> sources_for(const plan::Plan& plan, const BufferSet& wanted, const BufferData& given) {
  std::vector<Bytes> data(plan.buffers.size());
  for (const BufferId id : members_of(needed_for(plan, wanted))) {
    const plan::Buffer& buffer = plan.buffers[id];
    if (const auto found = given.find(id); found != given.end()) {
      data[id] = found->second;
    } else if (buffer.kind == BufferKind::Literal) {
      data[id] = buffer.data;
    } else if (buffer.kind == BufferKind::Weight) {
      const std::shared_ptr<std::byte> zeros = allocate_zeroed(bytes_at(buffer, {}));
      data[id] = {zeros, {zeros.get(), bytes_at(buffer, {})}};
    }
  }
  return data;
}

}  // namespace

std::vector<BufferId> missing_weights(const plan::Plan& plan, const BufferData& given, ThreadPool& pool) {
  BufferSet absent = absent_weights(plan, given);
  if (plan.stripped) return members_of(absent);

  const BufferSet sources = given_weights(plan, given);
  BufferSet shared = packed_from_both(plan, sources, absent);
  const std::vector<Labels> touched = trace(plan, sources, shared, pool);
  // An element shows only the highest of its labels, so each round uncovers those below the last.
  BufferSet missing(plan.buffers.size());
  while (std::ranges::count(shared, true) > 0) {
    const std::vector<Labels> others = trace(plan, absent, shared, pool);
    for (const BufferId id : members_of(shared)) shared[id] = mark_overlap(touched[id], others[id], missing);
    for (const BufferId id : members_of(missing)) absent[id] = false;
  }
  return members_of(missing);
}

WeightUpdate repack(const plan::Plan& plan, const BufferData& given, ThreadPool& pool) {
  WeightUpdate update{.checksums = plan.weight_checksums};
  const BufferSet changed = find_changes(plan, given, update.checksums, pool);
  const BufferSet wanted =
      plan.stripped ? buffers_where(plan, [&](BufferId id) { return plan.buffers[id].kind == BufferKind::Packed; })
                    : packed_from(plan, changed);
  std::vector<Bytes> data = sources_for(plan, wanted, given);
  run_recipes(plan, wanted, data, pool);

  // The very elements for which missing_weights found nothing absent.
  const BufferSet shared = packed_from_both(plan, changed, absent_weights(plan, given));
  const std::vector<Labels> touched = trace(plan, given_weights(plan, given), shared, pool);
  for (const BufferId id : members_of(wanted)) {
    update.data[id] = shared[id] ? merged(plan.buffers[id], data[id], touched[id]) : data[id];
    check_packed(plan, plan.buffers[id], update.data[id]);
  }
  for (const auto& [id, value] : given) {
    if (plan.buffers[id].kind == BufferKind::Literal) update.data[id] = Bytes::copy_of(value.span());
  }
  if (plan.source) {
    update.source_weights = plan.source->weights;
    for (const BufferId id : members_of(plan.stripped ? given_weights(plan, given) : changed)) {
      const plan::Buffer& buffer = plan.buffers[id];
      // Copied, since the file that they came from may now change.
      if (buffer.kind == BufferKind::Weight) update.source_weights[buffer.name] = Bytes::copy_of(given.at(id).span());
    }
  }
  return update;
}

}  // namespace trivet::runtime
