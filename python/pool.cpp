// The pool, for trivet/_pool.py. Its threads never ask for the GIL: they leave their answers in a mailbox.
#include "pool.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <condition_variable>
#include <deque>
#include <mutex>

#include "conversions.h"
#include "output_bytes.h"
#include "trivet/pool.h"

namespace trivet {
namespace {

using std::chrono::microseconds;

// Holds an array's memory still. It asks for no format, since NumPy has none for types such as bfloat16.
class Buffer {
 public:
  explicit Buffer(nb::handle array) {
    if (PyObject_GetBuffer(array.ptr(), &view_, PyBUF_C_CONTIGUOUS) != 0) throw nb::python_error();
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(&view_); }

  TensorView as(const TensorInfo& info) const {
    return {info.name, info.type, Dims(view_.shape, view_.shape + view_.ndim), view_.buf};
  }

 private:
  Py_buffer view_{};
};

// Arrays of the right types, in the engine's order.
struct Inputs {
  Inputs(const nb::list& arrays, const Engine& engine) {
    for (const TensorInfo& info : engine.inputs()) views.push_back(buffers.emplace_back(arrays[views.size()]).as(info));
  }

  std::deque<Buffer> buffers;
  std::vector<TensorView> views;
};

class Mailbox {
 public:
  using Letters = std::vector<std::pair<uint64_t, Pool::Answer>>;

  void post(uint64_t ticket, Pool::Answer answer) {
    std::unique_lock lock(mutex_);
    letters_.emplace_back(ticket, std::move(answer));
    lock.unlock();
    changed_.notify_one();
  }

  // Nothing once it is closed and empty.
  Letters collect() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_closed_ || !letters_.empty(); });
    return std::exchange(letters_, {});
  }

  void close() {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  Letters letters_;
  bool is_closed_ = false;
};

struct PythonPool {
  Engine engine;
  Pool pool;
  std::shared_ptr<Mailbox> mailbox = std::make_shared<Mailbox>();
};

PythonPool create(const Engine& engine, int contexts, int64_t max_batch, int64_t delay, size_t max_queue,
                  bool assume_independent_rows) {
  const PoolOptions options{contexts, max_batch, microseconds(delay), max_queue, assume_independent_rows};
  return {engine, checked([&] { return Pool::create(engine, options); })};
}

// It gives up the GIL once, which is most of what a request costs in Python.
Outputs run(PythonPool& self, const nb::list& arrays) {
  const Inputs inputs(arrays, self.engine);
  return to_arrays(checked([&] { return self.pool.submit(inputs.views).get(); }));
}

bool submit(PythonPool& self, const nb::list& arrays, uint64_t ticket, int64_t patience) {
  const Inputs inputs(arrays, self.engine);
  const auto post = [mailbox = self.mailbox, ticket](Pool::Answer answer) { mailbox->post(ticket, std::move(answer)); };
  return checked([&] { return self.pool.try_submit(inputs.views, post, microseconds(patience)); });
}

// Each ticket, with its outputs or with the message of its failure.
nb::list collect(PythonPool& self) {
  nb::list answers;
  for (auto& [ticket, answer] : checked([&] { return Result<Mailbox::Letters>(self.mailbox->collect()); })) {
    answers.append(
        nb::make_tuple(ticket, answer ? nb::cast(to_arrays(*std::move(answer))) : readable(answer.message())));
  }
  return answers;
}

void close(PythonPool& self) {
  const GilReleased release;
  self.pool.close();
  self.mailbox->close();
}

}  // namespace

void bind_pool(nb::module_& module) {
  nb::class_<PythonPool>(module, "Pool")
      .def_static("create", create)
      .def("run", run)
      .def("submit", submit)
      .def("collect", collect)
      .def("close", close)
      .def_prop_ro("options",
                   [](const PythonPool& self) {
                     const PoolOptions options = self.pool.options();
                     return std::tuple(options.contexts, options.max_batch);
                   })
      .def_prop_ro("statistics", [](const PythonPool& self) {
        const auto [answered, failed, runs, waiting] = self.pool.statistics();
        return std::tuple(answered, failed, runs, waiting);
      });
}

}  // namespace trivet
