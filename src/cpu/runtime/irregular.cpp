#include "cpu/runtime/irregular.h"

#include <algorithm>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/dtype.h"
#include "cpu/runtime/problem.h"

namespace trivet::cpu {
namespace {

using loop::Op;

// A call at one choice of the symbols.
struct Call {
  const plan::CpuCall& call;
  std::span<const plan::Buffer> buffers;
  std::span<const int64_t> symbols;
  ThreadPool& pool;

  int64_t size(int parameter) const {
    const int64_t value = call.parameters[parameter].evaluate(symbols);
    check_well_formed(value >= 0, "a size is negative");
    return value;
  }
  Op function() const { return static_cast<Op>(call.parameters.back().value()); }
  DType type() const { return buffers[call.operands.front().buffer].type; }

  plan::BufferId operand(int index, DType type, const Shape& shape) const {
    const plan::Buffer& buffer = buffers[call.operands[index].buffer];
    check_well_formed(buffer.type == type, "an operand has the wrong type");
    check_well_formed(element_count(shape).value() <= element_count(buffer.shape).evaluate(symbols),
                      "it reaches outside a buffer");
    check_well_formed(
        index > 0 || buffer.kind == plan::BufferKind::Activation || buffer.kind == plan::BufferKind::Output,
        "it writes to a read-only buffer");
    return call.operands[index].buffer;
  }
};

// Shares items out among threads in consecutive runs, unless there is too little work to be worth waking them.
class Shares {
 public:
  Shares(ThreadPool& pool, int64_t items, int64_t elements)
      : pool_(pool),
        items_(items),
        count_(std::min<int64_t>({items, pool.threads(), divide_up(elements, kElementsForAThread)})) {}

  int64_t count() const { return count_; }

  // Calls work(share, first item, end).
  template <class Work>
  void run(const Work& work) const {
    pool_.parallel_for(count_, [&](int64_t share, int /*thread*/) {
      work(share, part_start(items_, count_, share), part_start(items_, count_, share + 1));
    });
  }

 private:
  static constexpr int64_t kElementsForAThread = 16384;

  ThreadPool& pool_;
  int64_t items_, count_;
};

template <class T>
T* typed(std::byte* memory) {
  return reinterpret_cast<T*>(memory);
}

template <class T>
WorkspaceSize room_for(int64_t count) {
  return {.shared = count * sizeof(T) / sizeof(float)};
}

template <Op Function, class T>
T combined(T a, T b) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if constexpr (Function == Op::Add) return static_cast<T>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
  if constexpr (Function == Op::Mul) return static_cast<T>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
  const bool is_nan = a != a;  // NOLINT(misc-redundant-expression)
  return is_nan || (Function == Op::Min ? a < b : a > b) ? a : b;
}

template <class T, Op Function>
class ScanStep final : public Step {
 public:
  explicit ScanStep(const Call& call)
      : outer_(call.size(0)),
        length_(call.size(1)),
        inner_(call.size(2)),
        result_(call.operand(0, call.type(), {outer_, length_, inner_})),
        input_(call.operand(1, call.type(), {outer_, length_, inner_})),
        lines_(call.pool, outer_ * inner_, outer_ * length_ * inner_) {}

  void run(std::span<std::byte* const> buffers, const Workspace& /*workspace*/) override {
    lines_.run([&](int64_t /*share*/, int64_t line, int64_t end) {
      while (line < end) {
        const int64_t width = std::min(inner_ - line % inner_, end - line);
        const int64_t start = line / inner_ * length_ * inner_ + line % inner_;
        scan(typed<T>(buffers[result_]) + start, typed<T>(buffers[input_]) + start, width);
        line += width;
      }
    });
  }

 private:
  // Of `width` neighbouring lines.
  void scan(T* to, const T* from, int64_t width) const {
    std::copy_n(from, width, to);
    if (width == 1) {
      T total = from[0];
      for (int64_t i = 1; i < length_; ++i) to[i * inner_] = total = combined<Function>(total, from[i * inner_]);
      return;
    }
    for (int64_t row = inner_; row < length_ * inner_; row += inner_) {
      for (int64_t i = row; i < row + width; ++i) to[i] = combined<Function>(to[i - inner_], from[i]);
    }
  }

  int64_t outer_, length_, inner_;
  plan::BufferId result_, input_;
  Shares lines_;
};

class SortStep final : public Step {
 public:
  explicit SortStep(const Call& call)
      : rows_(call.size(0)),
        length_(call.size(1)),
        count_(call.size(2)),
        result_(call.operand(0, DType::Int64, {rows_, count_})),
        keys_(call.operand(1, DType::Int64, {rows_, length_})),
        capacity_(std::min(length_, 2 * count_ + 32)),
        shares_(call.pool, count_ > 0 ? rows_ : 0, rows_ * length_) {
    check_well_formed(count_ <= length_, "it chooses more keys than there are");
  }

  WorkspaceSize workspace_size() const override { return room_for<Entry>(shares_.count() * capacity_); }

  void run(std::span<std::byte* const> buffers, const Workspace& workspace) override {
    shares_.run([&](int64_t share, int64_t first, int64_t end) {
      Entry* const entries = reinterpret_cast<Entry*>(workspace.shared()) + share * capacity_;
      for (int64_t row = first; row < end; ++row) {
        choose(entries, typed<int64_t>(buffers[keys_]) + row * length_);
        std::sort(entries, entries + count_);
        int64_t* const positions = typed<int64_t>(buffers[result_]) + row * count_;
        for (int64_t i = 0; i < count_; ++i) positions[i] = entries[i].second;
      }
    });
  }

 private:
  using Entry = std::pair<int64_t, int64_t>;  // A key and its position

  // Puts the smallest first, in linear time: whenever the entries fill up, all but those are dropped.
  void choose(Entry* entries, const int64_t* keys) const {
    int64_t held = 0;
    for (; held < capacity_; ++held) entries[held] = {keys[held], held};
    for (int64_t next = capacity_; held > count_;) {
      std::nth_element(entries, entries + count_ - 1, entries + held);
      const int64_t bar = entries[count_ - 1].first;
      for (held = count_; next < length_ && held < capacity_; ++next) {
        if (keys[next] < bar) entries[held++] = {keys[next], next};
      }
    }
  }

  int64_t rows_, length_, count_;
  plan::BufferId result_, keys_;
  int64_t capacity_;
  Shares shares_;
};

// Each thread owns some rows of the result and goes through all the updates in order, so no sum depends on a race.
template <class T, Op Function>
class ScatterStep final : public Step {
 public:
  explicit ScatterStep(const Call& call)
      : rows_(call.size(0)),
        columns_(call.size(1)),
        count_(call.size(2)),
        result_(call.operand(0, call.type(), {rows_, columns_})),
        base_(call.operand(1, call.type(), {rows_, columns_})),
        targets_(call.operand(2, DType::Int64, {count_})),
        updates_(call.operand(3, call.type(), {count_, columns_})),
        shares_(call.pool, rows_, (rows_ + count_) * columns_) {}

  void run(std::span<std::byte* const> buffers, const Workspace& /*workspace*/) override {
    T* const result = typed<T>(buffers[result_]);
    const int64_t* const targets = typed<int64_t>(buffers[targets_]);
    shares_.run([&](int64_t /*share*/, int64_t first, int64_t end) {
      std::copy_n(typed<T>(buffers[base_]) + first * columns_, (end - first) * columns_, result + first * columns_);
      for (int64_t i = 0; i < count_; ++i) {
        if (targets[i] < first || targets[i] >= end) continue;
        T* const row = result + targets[i] * columns_;
        std::transform(row, row + columns_, typed<T>(buffers[updates_]) + i * columns_, row, combined<Function, T>);
      }
    });
  }

 private:
  int64_t rows_, columns_, count_;
  plan::BufferId result_, base_, targets_, updates_;
  Shares shares_;
};

struct Box {
  float top, left, bottom, right;

  float area() const { return (bottom - top) * (right - left); }

  bool overlaps(const Box& other, float threshold) const {
    const float height = std::min(bottom, other.bottom) - std::max(top, other.top);
    const float width = std::min(right, other.right) - std::max(left, other.left);
    const float shared = height * width;
    return height > 0 && width > 0 && shared / (area() + other.area() - shared) > threshold;
  }
};

class SuppressStep final : public Step {
 public:
  explicit SuppressStep(const Call& call)
      : rows_(call.size(0)),
        length_(call.size(1)),
        result_(call.operand(0, DType::Bool, {rows_, length_})),
        boxes_(call.operand(1, DType::Float32, {rows_, length_, 4})),
        candidates_(call.operand(2, DType::Int64, {rows_})),
        most_(call.operand(3, DType::Int64, {})),
        threshold_(call.operand(4, DType::Float32, {})),
        shares_(call.pool, rows_, rows_ * length_ * 4) {}

  WorkspaceSize workspace_size() const override { return room_for<Box>(shares_.count() * length_); }

  void run(std::span<std::byte* const> buffers, const Workspace& workspace) override {
    const int64_t most = *typed<int64_t>(buffers[most_]);
    const float threshold = *typed<float>(buffers[threshold_]);
    shares_.run([&](int64_t share, int64_t first, int64_t end) {
      Box* const kept = reinterpret_cast<Box*>(workspace.shared()) + share * length_;
      for (int64_t row = first; row < end; ++row) {
        const Box* const boxes = typed<Box>(buffers[boxes_]) + row * length_;
        uint8_t* const is_kept = typed<uint8_t>(buffers[result_]) + row * length_;
        std::fill_n(is_kept, length_, 0);
        const int64_t candidates = std::min(typed<int64_t>(buffers[candidates_])[row], length_);
        for (int64_t i = 0, count = 0; i < candidates && count < most; ++i) {
          if (std::any_of(kept, kept + count, [&](const Box& box) { return box.overlaps(boxes[i], threshold); }))
            continue;
          kept[count++] = boxes[i];
          is_kept[i] = 1;
        }
      }
    });
  }

 private:
  int64_t rows_, length_;
  plan::BufferId result_, boxes_, candidates_, most_, threshold_;
  Shares shares_;
};

template <template <class, Op> class Kernel, Op Function>
std::unique_ptr<Step> for_type(const Call& call) {
  check_well_formed(call.type() == widened(call.type()), "its result has the wrong type");
  if (call.type() == DType::Float32) return std::make_unique<Kernel<float, Function>>(call);
  if (call.type() == DType::Float64) return std::make_unique<Kernel<double, Function>>(call);
  if (call.type() == DType::Int64) return std::make_unique<Kernel<int64_t, Function>>(call);
  return std::make_unique<Kernel<uint64_t, Function>>(call);
}

}  // namespace

void check_irregular_call(const plan::CpuCall& call) {
  const auto expect = [&](size_t operands, size_t sizes, std::initializer_list<Op> functions) {
    check_well_formed(call.operands.size() == operands, "it has the wrong number of operands");
    check_well_formed(call.parameters.size() == sizes + (std::empty(functions) ? 0 : 1),
                      "it has the wrong number of parameters");
    const auto is_named = [&](Op function) { return call.parameters.back() == static_cast<int64_t>(function); };
    check_well_formed(std::empty(functions) || std::ranges::any_of(functions, is_named), "its function is unknown");
  };
  switch (static_cast<IrregularKernel>(call.kernel)) {
    case IrregularKernel::Scan: expect(2, 3, {Op::Add, Op::Mul}); break;
    case IrregularKernel::Sort: expect(2, 3, {}); break;
    case IrregularKernel::Scatter: expect(4, 3, {Op::Add, Op::Mul, Op::Min, Op::Max}); break;
    case IrregularKernel::Suppress: expect(5, 2, {}); break;
  }
  for (const plan::Address& operand : call.operands)
    check_well_formed(operand.offset == 0, "an operand does not start its buffer");
}

std::unique_ptr<Step> irregular_step(const plan::CpuCall& call, std::span<const plan::Buffer> buffers,
                                     std::span<const int64_t> symbols, Processor& processor) {
  const Call bound{call, buffers, symbols, processor.pool};
  const auto kernel = static_cast<IrregularKernel>(call.kernel);
  if (kernel == IrregularKernel::Sort) return std::make_unique<SortStep>(bound);
  if (kernel == IrregularKernel::Suppress) return std::make_unique<SuppressStep>(bound);
  if (kernel == IrregularKernel::Scan) {
    return bound.function() == Op::Add ? for_type<ScanStep, Op::Add>(bound) : for_type<ScanStep, Op::Mul>(bound);
  }
  switch (bound.function()) {
    case Op::Add: return for_type<ScatterStep, Op::Add>(bound);
    case Op::Mul: return for_type<ScatterStep, Op::Mul>(bound);
    case Op::Min: return for_type<ScatterStep, Op::Min>(bound);
    default: return for_type<ScatterStep, Op::Max>(bound);
  }
}

}  // namespace trivet::cpu
