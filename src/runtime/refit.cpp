#include "runtime/refit.h"

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include "base/aligned.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/hash.h"
#include "formats/onnx_fingerprint.h"
#include "loop/builder.h"
#include "loop/interpreter.h"
#include "runtime/assumptions.h"

namespace trivet::runtime {
namespace {

using formats::StoredTensor;
using plan::BufferKind;

bool is_weight(const plan::Buffer& buffer) {
  return buffer.kind == BufferKind::Weight || (buffer.kind == BufferKind::Literal && !buffer.name.empty());
}

void check_same_network(const plan::Plan& plan, const formats::OnnxModel& model) {
  if (plan.fingerprints.empty()) return;  // It was not built from ONNX.
  const std::unordered_set<uint64_t> known(plan.fingerprints.begin(), plan.fingerprints.end());
  for (const formats::Fingerprint& print : fingerprints(model)) {
    if (known.contains(print.value)) continue;
    fail(
        "{} differs from the network that the engine was built from, and a refit can change only the values of "
        "weights. Build a new engine from this model.",
        print.part);
  }
}

// Whether every value of the one is a value of the other.
bool widens_to(DType from, DType to) {
  const bool has_half_or_more = is_plain_float(from);
  return has_half_or_more && (to == DType::Float32 || to == DType::Float64) && size_of(from) < size_of(to);
}

Bytes converted(const Bytes& elements, DType from, DType to, ThreadPool& pool) {
  const auto count = static_cast<int64_t>(elements.size() / size_of(from));
  loop::Builder builder({count});
  const loop::ValueId element = builder.load(builder.add_operand(from), builder.point()[0]);
  builder.store(builder.add_operand(to), builder.point()[0], builder.apply(loop::Op::Cast, to, std::array{element}));

  const size_t bytes = count * size_of(to);
  const std::shared_ptr<std::byte> memory = allocate_zeroed(bytes);
  loop::Interpreter(builder.program(), {}, pool).run(std::array{const_cast<std::byte*>(elements.data()), memory.get()});
  return {memory, {memory.get(), bytes}};
}

std::string describe(const StoredTensor& tensor) {
  return formatted("{} {}", size_of(tensor.type) == 0 ? tensor.type_name : name_of(tensor.type),
                   to_string(tensor.shape));
}

std::string list_some(std::span<const std::string> names) {
  constexpr size_t kMostListed = 8;
  const std::string listed = join(names.first(std::min(names.size(), kMostListed)), ", ",
                                  [](const std::string& name) { return formatted("\"{}\"", name); });
  return names.size() > kMostListed ? formatted("{} and {} more", listed, names.size() - kMostListed) : listed;
}

}  // namespace

Refitter::Refitter(Engine& engine) : engine_(engine) {
  const plan::Plan& plan = engine.plan();
  for (plan::BufferId id = 0; id < std::ssize(plan.buffers); ++id) {
    if (is_weight(plan.buffers[id])) buffers_.emplace(plan.buffers[id].name, id);
  }
  for (const plan::FixedWeight& fixed : plan.fixed_weights) fixed_.emplace(fixed.name, fixed.checksum);
}

// One that is assumed to be 0, say, may be read by no recipe.
bool Refitter::is_wanted(const std::string& name) const {
  return buffers_.contains(name) || fixed_.contains(name) || find_assumption(engine_.plan(), name) != nullptr;
}

void Refitter::check_known(const std::string& name) const {
  if (is_wanted(name)) return;
  if (std::ranges::binary_search(engine_.plan().unused_weights, checksum(std::as_bytes(std::span(name))))) return;
  fail("the engine has no weight \"{}\". Weights have their names in the ONNX model, and the engine lists them.", name);
}

void Refitter::check_fixed(const StoredTensor& tensor, const Bytes& value, Types types) const {
  const auto fixed = fixed_.find(tensor.name);
  if (fixed == fixed_.end() || checksum(value.span()) == fixed->second) return;
  // Unless a recipe reads it too, the engine does not know its type.
  const bool may_be_narrower =
      types == Types::MayBeNarrower && !buffers_.contains(tensor.name) && widens_to(tensor.type, DType::Float32);
  if (may_be_narrower &&
      checksum(converted(value, tensor.type, DType::Float32, engine_.device().pool()).span()) == fixed->second)
    return;
  fail("constant \"{}\" has changed, but its values are compiled into the engine. Build a new engine to change it.",
       tensor.name);
}

Bytes Refitter::checked_value(const StoredTensor& tensor, Types types) const {
  DType type = tensor.type;
  if (const auto found = buffers_.find(tensor.name); found != buffers_.end()) {
    const plan::Buffer& buffer = engine_.plan().buffers[found->second];
    if (types == Types::MayBeNarrower && widens_to(type, buffer.type)) type = buffer.type;
    if (type != buffer.type || to_shape(tensor.shape) != buffer.shape) {
      fail("weight \"{}\" is {}, but the engine was built for {} {}. Give it that, or build a new engine.", tensor.name,
           describe(tensor), name_of(buffer.type), to_string(buffer.shape));
    }
  }
  if (size_of(type) == 0) fail("weight \"{}\" is {}, and that type is not supported", tensor.name, describe(tensor));
  Bytes value = within(formatted("weight \"{}\"", tensor.name), tensor.read);
  if (type != tensor.type) value = converted(value, tensor.type, type, engine_.device().pool());
  check_fixed(tensor, value, types);
  if (const plan::Assumption* assumption = find_assumption(engine_.plan(), tensor.name)) {
    check_assumption(*assumption, type, value);
  }
  return value;
}

BufferData Refitter::with(BufferData given, std::span<const StoredTensor> tensors, Types types) const {
  std::unordered_set<std::string_view> names;
  for (const StoredTensor& tensor : tensors) {
    check_known(tensor.name);
    if (!names.insert(tensor.name).second) fail("weight \"{}\" is given twice", tensor.name);
  }
  // Failures are kept, so that the first is the same whatever the threads do.
  std::vector<Bytes> values(tensors.size());
  std::vector<std::string> failures(tensors.size());
  engine_.device().pool().parallel_for(std::ssize(tensors), [&](int64_t i, int /*thread*/) {
    try {
      if (is_wanted(tensors[i].name)) values[i] = checked_value(tensors[i], types);
    } catch (const Error& error) {
      failures[i] = error.what();
    }
  });

  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!failures[i].empty()) throw Error(failures[i]);
    for (auto [entry, end] = buffers_.equal_range(tensors[i].name); entry != end; ++entry)
      given[entry->second] = values[i];
  }
  return given;
}

// The tensors again, under the names of the copies that still follow them.
std::vector<StoredTensor> Refitter::copies_of(std::span<const StoredTensor> tensors) const {
  const plan::Plan& plan = engine_.plan();
  if (plan.weight_copies.empty()) return {};
  std::unordered_map<std::string_view, const StoredTensor*> by_name;
  for (const StoredTensor& tensor : tensors) by_name.emplace(tensor.name, &tensor);
  std::unordered_map<std::string_view, uint64_t> current;
  size_t next = 0;
  for (const plan::Buffer& buffer : plan.buffers) {
    if (buffer.kind == BufferKind::Weight && !plan.stripped) current[buffer.name] = plan.weight_checksums.at(next++);
    if (buffer.kind == BufferKind::Literal && is_weight(buffer)) current[buffer.name] = checksum(buffer.data.span());
  }

  std::vector<StoredTensor> copies;
  for (const auto& [name, original] : plan.weight_copies) {
    const bool parted = current.contains(name) && current.contains(original) && current[name] != current[original];
    if (parted || !by_name.contains(original) || by_name.contains(name)) continue;
    copies.emplace_back(*by_name[original]).name = name;
  }
  return copies;
}

void Refitter::set(std::span<const StoredTensor> tensors, Types types) {
  BufferData given = with(given_, tensors, types);
  implied_ = with(implied_, copies_of(tensors), types);
  given_ = std::move(given);
}

void Refitter::own_values_since(const Refitter& earlier) {
  for (const auto values : {&Refitter::given_, &Refitter::implied_}) {
    for (auto& [buffer, value] : this->*values) {
      const auto before = (earlier.*values).find(buffer);
      const bool is_new = before == (earlier.*values).end() || before->second.data() != value.data();
      if (is_new) value = Bytes::copy_of(value.span());
    }
  }
}

void Refitter::set(const formats::OnnxModel& model) {
  std::vector<StoredTensor> tensors;
  std::unordered_set<std::string_view> names;
  for (const formats::OnnxTensor& constant : model.constants) {
    if (!is_wanted(constant.name)) continue;
    names.insert(constant.name);
    tensors.push_back({constant.name, constant.type, formats::onnx_type_name(constant.type), constant.shape,
                       [&] { return constant.data; }});
  }
  const auto require = [&](const std::string& name) {
    if (names.contains(name)) return;
    fail("the engine needs weight \"{}\", which this model lacks. Refit from the network that it was built from.",
         name);
  };
  for (const plan::Buffer& buffer : engine_.plan().buffers) {
    if (is_weight(buffer)) require(buffer.name);
  }
  for (const plan::FixedWeight& fixed : engine_.plan().fixed_weights) require(fixed.name);

  BufferData given = with(given_, tensors, Types::Exact);
  check_same_network(engine_.plan(), model);
  given_ = std::move(given);
}

// Without the kept constants that are given as they are: one such as an epsilon may be folded into every layer.
BufferData Refitter::news() const {
  BufferData given = given_;
  given.insert(implied_.begin(), implied_.end());
  std::erase_if(given, [&](const auto& entry) {
    const plan::Buffer& buffer = engine_.plan().buffers[entry.first];
    return buffer.kind == BufferKind::Literal && std::ranges::equal(buffer.data.span(), entry.second.span());
  });
  return given;
}

std::vector<std::string> Refitter::missing() const {
  std::vector<std::string> names;
  for (const plan::BufferId id : missing_weights(engine_.plan(), news(), engine_.device().pool())) {
    names.push_back(engine_.plan().buffers[id].name);
  }
  return names;
}

void Refitter::commit() {
  if (const std::vector<std::string> names = missing(); !names.empty()) {
    fail("the refit lacks {}. {}", list_some(names),
         engine_.has_weights() ? "Weights that were folded together must be given together."
                               : "A stripped engine needs all its weights.");
  }
  engine_.replace_weights(repack(engine_.plan(), news(), engine_.device().pool()));
  given_.clear();
  implied_.clear();
}

void refit(Engine& engine, const formats::OnnxModel& model) {
  Refitter refitter(engine);
  refitter.set(model);
  refitter.commit();
}

std::vector<WeightInfo> weights_of(const plan::Plan& plan) {
  std::unordered_set<std::string_view> fixed;
  for (const plan::FixedWeight& weight : plan.fixed_weights) fixed.insert(weight.name);
  std::vector<WeightInfo> infos;
  for (const plan::Buffer& buffer : plan.buffers) {
    const bool is_kept = buffer.kind == BufferKind::Literal;
    if (!is_weight(buffer) || (is_kept && fixed.contains(buffer.name))) continue;
    infos.push_back({buffer.name, buffer.type, evaluate(buffer.shape, {}), is_kept});
  }
  return infos;
}

plan::Plan without_weights(plan::Plan plan) {
  for (plan::Buffer& buffer : plan.buffers) {
    if (buffer.kind == BufferKind::Packed) buffer.data = {};
  }
  plan.weight_checksums.clear();
  if (plan.source) plan.source->weights.clear();
  plan.stripped = true;
  return plan;
}

}  // namespace trivet::runtime
