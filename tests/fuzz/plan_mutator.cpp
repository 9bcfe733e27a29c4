// Changes one field of an engine's plan, and writes the engine again with all its checksums right.
#include <functional>
#include <limits>

#include "base/dtype.h"
#include "fuzz/mutation.h"
#include "fuzz/repair.h"
#include "fuzz/target.h"
#include "plan/fields.h"
#include "plan/file_format.h"

namespace trivet::fuzz {
namespace {

// Lists a way to change each part of a plan.
class Changes {
 public:
  explicit Changes(Dice& dice) : dice_(dice) {}

  void make_one() { all_[dice_.below(all_.size())](); }

  template <class T>
  requires std::is_arithmetic_v<T> || std::is_enum_v<T>
  void add(T& number) {
    all_.emplace_back([&] {
      if constexpr (std::is_same_v<T, bool>) {
        number = !number;
      } else if constexpr (std::is_enum_v<T>) {
        number = static_cast<T>(dice_.below(dice_.one_in(2) ? 13 : 43));
      } else if constexpr (std::is_floating_point_v<T>) {
        number = dice_.one_in(4) ? std::numeric_limits<T>::quiet_NaN() : static_cast<T>(dice_.another(1));
      } else {
        number = static_cast<T>(dice_.another(static_cast<int64_t>(number)));
      }
    });
  }

  void add(std::string& name) {
    names_.push_back(&name);
    all_.emplace_back([this, &name] { name = *names_[dice_.below(names_.size())]; });
  }

  void add(Bytes& bytes) {
    all_.emplace_back([&bytes] { bytes = Bytes(mutated(bytes.span(), 0)); });
  }

  void add(Dim& dim) {
    dims_.push_back(&dim);
    all_.insert(all_.end(), dim == 0 ? 1 : 4, [this, &dim] { dim = another(dim); });
  }

  // Most of a node's fields mean nothing to its op.
  void add(loop::Node& node) {
    add(node.op);
    add(node.type);
    for (int& arg : std::span(node.args).first(node.op == loop::Op::Reduce ? 2 : loop::arity(node.op))) add(arg);
    if (node.op == loop::Op::Constant) add(node.real);
    if (node.op <= loop::Op::Reinterpret) add(node.integer);
    if (node.op == loop::Op::Index || node.op == loop::Op::Load) add(node.index);
    add(node.bounds);
  }

  template <class T>
  void add(std::optional<T>& item) {
    if (item) add(*item);
  }

  template <class T>
  void add(std::vector<T>& items) {
    if (!items.empty()) all_.emplace_back([this, &items] { dice_.rearrange(items); });
    for (T& item : items) add(item);
  }

  template <class T>
  void add(std::map<std::string, T>& items) {
    for (auto& entry : items) add(entry.second);
  }

  template <class... Alternatives>
  void add(std::variant<Alternatives...>& choice) {
    std::visit([this](auto& alternative) { this->add(alternative); }, choice);
  }

  template <plan::Record T>
  void add(T& record) {
    std::apply([this](auto&... field) { (this->add(field), ...); }, plan::fields(record));
  }

 private:
  Dim another(const Dim& dim) {
    Dim other = dice_.one_in(3) ? *dims_[dice_.below(dims_.size())] : Dim(dice_.another(dim.constant_term()));
    switch (dice_.below(8)) {
      case 0: return dim + other;
      case 1: return dim * other;
      case 2: return combine(static_cast<Atom::Kind>(2 + dice_.below(4)), dim, other);
      case 3: return dim + (dice_.one_in(2) ? 1 : -1);
      default: return other;
    }
  }

  Dice& dice_;
  std::vector<std::function<void()>> all_;
  std::vector<const Dim*> dims_;
  std::vector<const std::string*> names_;
};

void mutate(plan::Plan& plan, Dice& dice) {
  Changes changes(dice);
  if (plan.source && plan.target.kind != DeviceKind::Cpu) {
    changes.add(plan.source->network);
  } else if (plan.source && dice.one_in(8)) {
    // A GPU's engine with no steps of its own, so that the target builds its network again.
    plan = {.target = {.kind = DeviceKind::Cuda}, .source = plan::Source{plan.source->format, plan.source->network}};
    return;
  } else {
    changes.add(plan.symbols);
    changes.add(plan);
    for (plan::Buffer& buffer : plan.buffers) {
      if (!buffer.data.empty()) changes.add(buffer.data);
    }
  }
  changes.make_one();
}

}  // namespace
}  // namespace trivet::fuzz

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most_bytes, unsigned seed) {
  using namespace trivet;
  fuzz::Dice dice(seed);
  std::vector<std::byte> file;
  try {
    if (!dice.one_in(8)) {
      plan::Plan plan = plan::read(fuzz::with_header_repaired(fuzz::bytes_of(data, size)));
      fuzz::mutate(plan, dice);
      file = plan::concatenate(plan::write(plan));
    }
  } catch (const std::exception&) {
    file.clear();  // It does not load, or its new plan cannot be written.
  }
  return fuzz::replace_input(file, data, size, most_bytes);
}
