// Seeded random graphs. Each op is also worked out directly, so the answers owe nothing to the compiler.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <random>

#include "base/dtype.h"
#include "base/error.h"
#include "cuda/tactics/cuda_backend.h"
#include "passes/passes.h"
#include "unit/graph_harness.h"

namespace trivet::testing {
namespace {

using graph::Value;
using graph::WindowAxis;
using loop::Op;

constexpr int64_t kMostElements = 600;

int64_t count_of(const Dims& dims) { return std::accumulate(dims.begin(), dims.end(), 1L, std::multiplies()); }

// In row-major order.
void for_each_index(const Dims& dims, const std::function<void(const Dims&)>& visit) {
  Dims index(dims.size());
  for (int64_t left = count_of(dims); left > 0; --left) {
    visit(index);
    for (size_t axis = dims.size(); axis-- > 0 && ++index[axis] == dims[axis];) index[axis] = 0;
  }
}

// A node, and its elements at the symbols' optimum.
struct Tensor {
  Value value;
  Dims dims;
  std::vector<double> elements;

  double at(const Dims& index, double outside) const {
    int64_t position = 0;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (index[axis] < 0 || index[axis] >= dims[axis]) return outside;
      position = position * dims[axis] + index[axis];
    }
    return elements[position];
  }

  double broadcast_at(Dims index) const {
    for (size_t axis = 0; axis < dims.size(); ++axis) index[axis] *= dims[axis] == 1 ? 0 : 1;
    return at(index, NAN);
  }
};

// Every tensor has four axes, so that any op can follow any other.
class RandomGraph {
 public:
  explicit RandomGraph(unsigned seed) : random_(seed) {
    tensors_.push_back(source({size(2), pick({1, 3, 4, 8, 9}), size(5), size(8)}));
    using Step = Tensor (RandomGraph::*)(const Tensor&);
    const Step steps[] = {&RandomGraph::conv,    &RandomGraph::conv,    &RandomGraph::binary, &RandomGraph::binary,
                          &RandomGraph::binary,  &RandomGraph::tanh,    &RandomGraph::matmul, &RandomGraph::pool,
                          &RandomGraph::permute, &RandomGraph::reshape, &RandomGraph::slice,  &RandomGraph::pad,
                          &RandomGraph::concat,  &RandomGraph::reduce,  &RandomGraph::expand, &RandomGraph::two_convs};
    for (int64_t left = between(1, 12); left > 0; --left) {
      const Tensor x = one_in(4) ? any_tensor() : tensors_.back();
      Tensor y = (this->*steps[between(0, std::ssize(steps) - 1)])(x);
      const bool tame = std::ranges::all_of(y.elements, [](double element) { return std::abs(element) < 50; });
      if (tame && count_of(y.dims) <= kMostElements) tensors_.push_back(std::move(y));
    }
    for (int64_t left = between(0, 2); left >= 0; --left) {
      const Tensor& output = left == 0 ? tensors_.back() : any_tensor();
      graph.outputs.push_back({std::to_string(left), output.value});
      wanted.insert(wanted.end(), output.elements.begin(), output.elements.end());
    }
  }

  graph::Graph graph;
  std::vector<double> wanted;  // All outputs in a row

 private:
  int64_t between(int64_t least, int64_t most) { return least + static_cast<int64_t>(random_() % (most - least + 1)); }
  int64_t pick(std::initializer_list<int64_t> choices) { return choices.begin()[between(0, std::ssize(choices) - 1)]; }
  bool one_in(int count) { return between(1, count) == 1; }
  int any_axis() { return static_cast<int>(between(0, 3)); }
  const Tensor& any_tensor() { return tensors_[between(0, std::ssize(tensors_) - 1)]; }

  Dim size(int64_t most) {
    const int64_t value = one_in(25) ? 0 : between(1, most);
    if (!one_in(3)) return value;
    symbols_.push_back(value);
    return graph.add_symbol({"n", between(0, value), value, value + pick({1, 9, 1000})});
  }

  Tensor make(Value value, const std::function<double(Dims)>& element) {
    Tensor tensor{value, evaluate(value->shape, symbols_)};
    for_each_index(tensor.dims, [&](const Dims& index) { tensor.elements.push_back(element(index)); });
    return tensor;
  }

  // An input, a weight or a literal.
  Tensor source(const Shape& shape, int inputs_in_four = 3) {
    const std::string name = formatted("source{}", graph.node_count());
    const Dims dims = evaluate(shape, symbols_);
    const Bytes data = random_data(name, DType::Float32, count_of(dims));
    const Value value = !is_static(shape) || between(1, 4) <= inputs_in_four ? image(graph, shape, name)
                        : one_in(4) ? literal(graph, DType::Float32, dims, data)
                                    : random_weight(graph, name, dims);
    return make(value, [&, next = 0](const Dims&) mutable { return read_real(DType::Float32, data.data(), next++); });
  }

  // An earlier tensor that `fits` if there is one, or else a new one of this shape.
  Tensor partner(const Shape& shape, const std::function<bool(const Shape&)>& fits) {
    for (int tries = 0; tries < 3; ++tries) {
      if (const Tensor& other = any_tensor(); fits(other.value->shape)) return other;
    }
    return source(shape, 1);
  }

  WindowAxis window(int64_t extent) {
    WindowAxis axis{pick({1, 1, 2, 3}), pick({1, 1, 1, 2, 3, 9}), pick({1, 1, 1, 2})};
    const int64_t before = pick({0, 0, 1, 2, -1});
    axis.pad_before = before;
    axis.pad_after = std::max(pick({0, 0, 1, -1}), axis.span() - extent - before);
    return axis;
  }

  static int64_t tap_of(const WindowAxis& axis, int64_t position, int64_t tap) {
    return position * axis.stride + tap * axis.dilation - axis.pad_before.value();
  }

  Tensor convolve(const Tensor& x, const WindowAxis& down, const WindowAxis& across, int64_t outputs, int64_t groups) {
    const int64_t depth = x.dims[1] / groups;
    const Tensor filter = source({outputs, depth, down.size, across.size}, one_in(4) ? 2 : 0);
    return make(graph::conv(x.value, filter.value, {down, across}, groups), [&](Dims i) {
      double sum = 0;
      for_each_index({depth, down.size, across.size}, [&](const Dims& tap) {
        const int64_t channel = i[1] / (outputs / groups) * depth + tap[0];
        sum += x.at({i[0], channel, tap_of(down, i[2], tap[1]), tap_of(across, i[3], tap[2])}, 0) *
               filter.at({i[1], tap[0], tap[1], tap[2]}, NAN);
      });
      return sum;
    });
  }

  Tensor conv(const Tensor& x) {
    const int64_t groups = one_in(5) ? std::gcd(x.dims[1], pick({2, 3, 8})) : 1;
    const WindowAxis down = window(x.dims[2]);
    const WindowAxis across = window(x.dims[3]);
    return convolve(x, down, across, groups * pick({1, 3, 4, 8}), groups);
  }

  Tensor two_convs(const Tensor& x) {
    if (x.dims[2] == 0 || x.dims[3] == 0) return x;
    const int64_t stride = between(1, 2);
    const Tensor a = convolve(x, {3, stride, 1, 1, 1}, {3, stride, 1, 1, 1}, 4, 1);
    const Tensor b = convolve(tanh(x), {1, stride}, {1, stride}, 4, 1);
    return make(add(a.value, b.value), [&](const Dims& i) { return a.at(i, NAN) + b.at(i, NAN); });
  }

  Tensor pool(const Tensor& x) {
    const WindowAxis down = window(x.dims[2]);
    const WindowAxis across = window(x.dims[3]);
    const bool sums = one_in(2);
    return make(graph::pool(sums ? Op::Add : Op::Max, x.value, {down, across}), [&](Dims i) {
      const double none = sums ? 0 : -HUGE_VAL;
      double total = none;
      for_each_index({down.size, across.size}, [&](const Dims& tap) {
        const double element = x.at({i[0], i[1], tap_of(down, i[2], tap[0]), tap_of(across, i[3], tap[1])}, none);
        total = sums ? total + element : std::max(total, element);
      });
      return total;
    });
  }

  Tensor matmul(const Tensor& x) {
    const Shape& shape = x.value->shape;
    const bool first = !one_in(4);
    const Dim batch = one_in(5) ? shape[1] : 1;
    const Dim free = pick({1, 3, 4, 8});
    const Tensor other = source({1, batch, first ? shape[3] : free, first ? free : shape[2]}, 1);
    const Tensor& a = first ? x : other;
    const Tensor& b = first ? other : x;
    return make(graph::matmul(a.value, b.value), [&](Dims i) {
      double sum = 0;
      for (int64_t k = 0; k < a.dims[3]; ++k) {
        sum += a.broadcast_at({i[0], i[1], i[2], k}) * b.broadcast_at({i[0], i[1], k, i[3]});
      }
      return sum;
    });
  }

  Tensor tanh(const Tensor& x) {
    return make(graph::map(Op::Tanh, {x.value}), [&](const Dims& i) { return std::tanh(x.at(i, NAN)); });
  }

  Tensor binary(const Tensor& x) {
    const Shape& own = x.value->shape;
    Shape shape = own;
    const int64_t kept = pick({0b0010, 0b0010, 0b1000, 0b0000, 0b1111, between(0, 15)});
    for (int axis = 0; axis < 4; ++axis) shape[axis] = (kept >> axis & 1) != 0 ? own[axis] : 1;
    Tensor a = x;
    Tensor b = one_in(2) ? source(shape, 1) : partner(shape, [&](const Shape& other) {
      return std::ranges::equal(own, other, [](const Dim& m, const Dim& n) { return m == n || m == 1 || n == 1; });
    });
    if (one_in(2)) std::swap(a, b);
    const Op function = std::array{Op::Add, Op::Add, Op::Mul, Op::Max}[between(0, 3)];
    return make(graph::map(function, {a.value, b.value}), [&](const Dims& i) {
      const double p = a.broadcast_at(i);
      const double q = b.broadcast_at(i);
      return function == Op::Add ? p + q : function == Op::Mul ? p * q : std::max(p, q);
    });
  }

  std::vector<int> any_order() {
    std::vector<int> order{0, 1, 2, 3};
    for (int axis = 0; axis < 3; ++axis) std::swap(order[axis], order[between(axis, 3)]);
    return order;
  }

  Tensor permute(const Tensor& x) {
    const std::vector<int> order = any_order();
    return make(graph::permute(x.value, order), [&](Dims i) {
      Dims from(4);
      for (int axis = 0; axis < 4; ++axis) from[order[axis]] = i[axis];
      return x.at(from, NAN);
    });
  }

  Tensor reshape(const Tensor& x) {
    Shape shape(4, 1);
    for (const Dim& extent : x.value->shape) {
      const int64_t factor = provably_multiple(extent, 2) ? 2 : 1;
      shape[any_axis()] *= factor;
      shape[any_axis()] *= floor_div(extent, factor);
    }
    return make(graph::reshape(x.value, shape), [&, next = 0](const Dims&) mutable { return x.elements[next++]; });
  }

  Tensor slice(const Tensor& x) {
    const int axis = any_axis();
    const int64_t step = pick({1, 1, 2, -1, -2});
    const int64_t skipped = between(0, std::min<int64_t>(x.dims[axis], 4));
    std::vector<Dim> starts(4);
    std::vector<int64_t> steps(4, 1);
    Shape shape = x.value->shape;
    starts[axis] = step > 0 ? skipped : shape[axis] - 1 - skipped;
    steps[axis] = step;
    shape[axis] = ceil_div(shape[axis] - skipped, std::abs(step));
    return make(graph::slice(x.value, starts, to_shape(steps), shape), [&](Dims i) {
      i[axis] = starts[axis].evaluate(symbols_) + i[axis] * step;
      return x.at(i, NAN);
    });
  }

  Tensor pad(const Tensor& x) {
    Dims before(4);
    Dims after(4);
    for (const int axis : {any_axis(), any_axis()}) {
      before[axis] = between(-2, 2);
      after[axis] = std::max(between(-2, 2), 1 - x.dims[axis] - before[axis]);
    }
    const Tensor fill = one_in(2) ? Tensor{scalar_like(x.value, 0), {}, {0}} : source({}, 1);
    return make(graph::pad(x.value, to_shape(before), to_shape(after), fill.value), [&](Dims i) {
      for (int axis = 0; axis < 4; ++axis) i[axis] -= before[axis];
      return x.at(i, fill.elements[0]);
    });
  }

  Tensor concat(const Tensor& x) {
    const int axis = any_axis();
    std::vector<Tensor> parts{x};
    for (int64_t left = pick({1, 1, 2, 9}); left > 0; --left) {
      Shape shape = x.value->shape;
      shape[axis] = between(0, 4);
      const Tensor part = partner(shape, [&](Shape other) {
        other[axis] = shape[axis];
        return other == shape;
      });
      parts.insert(one_in(2) ? parts.begin() : parts.end(), part);
    }
    std::vector<Value> values(parts.size());
    std::ranges::transform(parts, values.begin(), &Tensor::value);
    return make(graph::concat(values, axis), [&](Dims i) {
      auto part = parts.begin();
      for (; i[axis] >= part->dims[axis]; ++part) i[axis] -= part->dims[axis];
      return part->at(i, NAN);
    });
  }

  Tensor reduce(const Tensor& x) {
    std::vector<int> axes = any_order();
    axes.resize(pick({1, 1, 2, 3}));
    Dims extents(4, 1);
    for (const int axis : axes) extents[axis] = x.dims[axis];
    const bool sums = one_in(2);
    return make(graph::reduce(sums ? Op::Add : Op::Max, x.value, axes), [&](Dims i) {
      double total = sums ? 0 : -HUGE_VAL;
      for_each_index(extents, [&](const Dims& j) {
        const double element = x.at({i[0] + j[0], i[1] + j[1], i[2] + j[2], i[3] + j[3]}, NAN);
        total = sums ? total + element : std::max(total, element);
      });
      return total;
    });
  }

  Tensor expand(const Tensor& x) {
    Shape shape = x.value->shape;
    for (Dim& extent : shape) extent = extent == 1 && one_in(2) ? size(4) : extent;
    return make(broadcast(x.value, shape), [&](const Dims& i) { return x.broadcast_at(i); });
  }

  std::mt19937 random_;
  std::vector<int64_t> symbols_;
  std::vector<Tensor> tensors_;
};

// Set TRIVET_RANDOM_GRAPHS for a longer search.
void check_random_graphs(double tolerance, const std::function<plan::Plan(graph::Graph&)>& compile) {
  const char* setting = std::getenv("TRIVET_RANDOM_GRAPHS");
  const unsigned count = setting != nullptr ? std::stoi(setting) : 200;
  for (unsigned seed = 0; seed < count; ++seed) {
    RandomGraph random(seed);
    SCOPED_TRACE(formatted("seed {}:\n{}", seed, to_string(random.graph)));
    std::vector<double> found;
    EXPECT_NO_THROW(found = run_plan(compile(random.graph)));
    // The 1 keeps a lone sum whose terms cancel from looking wrong.
    found.push_back(1);
    random.wanted.push_back(1);
    EXPECT_LT(relative_error(found, random.wanted), tolerance);
  }
}

TEST(RandomGraphs, AreRightAsLoops) {
  check_random_graphs(1e-5, [](graph::Graph& graph) { return lower_to_loops(graph); });
}

TEST(RandomGraphs, AreRightAfterPassesInTheGpusLayouts) {
  const plan::Target h100{DeviceKind::Cuda, "H100", 90, 132, 232448};
  ThreadPool pool(1);
  try {
    cuda::make_backend({h100}, pool, {});
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  for (const bool fp16 : {false, true}) {
    check_random_graphs(fp16 ? 1e-2 : 1e-5, [&](graph::Graph& graph) {
      passes::optimize(graph, {.precisions = {.products = fp16 ? Precision::FP16 : Precision::FP32}}, {});
      return lower_to_loops(graph, cuda::make_backend({h100, graph.symbols}, pool, {}).get());
    });
  }
}

}  // namespace
}  // namespace trivet::testing
