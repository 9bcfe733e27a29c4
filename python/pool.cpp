// The pool, for trivet/_pool.py. Its threads never ask for the GIL: Python fetches what they leave.
#include "pool.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <condition_variable>
#include <deque>
#include <mutex>

#include "conversions.h"
#include "gil_turns.h"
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

// An output's memory, for NumPy to view. That takes a fraction of the time of nanobind's own arrays.
struct OutputBuffer {
  std::vector<std::byte> bytes;

  static int view(PyObject* self, Py_buffer* view, int flags) {
    std::vector<std::byte>& bytes = nb::inst_ptr<OutputBuffer>(self)->bytes;
    return PyBuffer_FillInfo(view, self, bytes.data(), std::ssize(bytes), /*readonly=*/0, flags);
  }
};

// Each output's buffer and shape.
nb::object to_buffers(std::vector<Tensor> tensors) {
  std::vector<std::pair<OutputBuffer, Dims>> outputs;
  for (Tensor& tensor : tensors) {
    tensor.data.reserve(1);  // An empty array needs an address too.
    outputs.emplace_back(OutputBuffer{std::move(tensor.data)}, std::move(tensor.shape));
  }
  return nb::cast(std::move(outputs));
}

template <class Call>
auto in_turn(Call call) {
  const GilReleasedInTurn release;
  return call();
}

// The tickets of the answers that have come.
class Mailbox {
 public:
  void post(uint64_t ticket) {
    std::unique_lock lock(mutex_);
    tickets_.push_back(ticket);
    lock.unlock();
    changed_.notify_one();
  }

  // Nothing once it is closed and empty.
  std::vector<uint64_t> collect() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_closed_ || !tickets_.empty(); });
    return std::exchange(tickets_, {});
  }

  void close() {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<uint64_t> tickets_;
  bool is_closed_ = false;
};

// Where one request's answer is left.
struct Slot {
  void fill(Pool::Answer given) {
    std::unique_lock lock(mutex);
    answer = std::move(given);
    const std::shared_ptr<Mailbox> subscriber = mailbox;
    lock.unlock();
    filled.notify_all();
    if (subscriber) subscriber->post(ticket);
  }

  std::mutex mutex;
  std::condition_variable filled;
  std::optional<Pool::Answer> answer;
  std::shared_ptr<Mailbox> mailbox;
  uint64_t ticket = 0;
};

struct Pending {
  std::shared_ptr<Slot> slot = std::make_shared<Slot>();
};

// Whether the answer has come in time.
bool wait(Pending& self, int64_t patience) {
  constexpr microseconds kForever = std::chrono::years(100);  // Longer would overflow the clock.
  Slot& slot = *self.slot;
  const auto is_filled_within = [&](microseconds time) {
    std::unique_lock lock(slot.mutex);
    const auto is_filled = [&] { return slot.answer.has_value(); };
    if (time >= kForever) slot.filled.wait(lock, is_filled);
    return is_filled() || (time.count() > 0 && slot.filled.wait_for(lock, time, is_filled));
  };
  return is_filled_within({}) || (patience > 0 && in_turn([&] { return is_filled_within(microseconds(patience)); }));
}

// The outputs, or the message of a failure. Only once, and after wait() has given true.
nb::object take(Pending& self) {
  Pool::Answer& answer = self.slot->answer.value();
  return answer ? to_buffers(std::move(*answer)) : readable(answer.message());
}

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
nb::object run(PythonPool& self, const nb::list& arrays) {
  const Inputs inputs(arrays, self.engine);
  Pool::Answer answer = in_turn([&] { return self.pool.submit(inputs.views).get(); });
  if (!answer) raise_error(answer.message());
  return to_buffers(*std::move(answer));
}

// Nothing if the queue stays full.
std::optional<Pending> submit(PythonPool& self, const nb::list& arrays, int64_t patience) {
  const Inputs inputs(arrays, self.engine);
  Pending pending;
  const auto fill = [slot = pending.slot](Pool::Answer answer) { slot->fill(std::move(answer)); };
  const auto accepted = in_turn([&] { return self.pool.try_submit(inputs.views, fill, microseconds(patience)); });
  if (!accepted) raise_error(accepted.message());
  return *accepted ? std::optional(pending) : std::nullopt;
}

// Has collect() give the ticket when the answer comes. False if it has come already.
bool subscribe(PythonPool& self, Pending& pending, uint64_t ticket) {
  Slot& slot = *pending.slot;
  const std::lock_guard lock(slot.mutex);
  if (slot.answer) return false;
  slot.mailbox = self.mailbox;
  slot.ticket = ticket;
  return true;
}

std::vector<uint64_t> collect(PythonPool& self) {
  const GilReleased release;
  return self.mailbox->collect();
}

void close(PythonPool& self) {
  const GilReleased release;
  self.pool.close();
  self.mailbox->close();
}

}  // namespace

void bind_pool(nb::module_& module) {
  static const PyType_Slot kSlots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(OutputBuffer::view)}, {0, nullptr}};
  const nb::class_<OutputBuffer> buffer(module, "OutputBuffer", nb::type_slots(kSlots));
  nb::class_<Pending>(module, "Pending").def("wait", wait).def("take", take);
  nb::class_<PythonPool>(module, "Pool")
      .def_static("create", create)
      .def("run", run)
      .def("submit", submit)
      .def("subscribe", subscribe)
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
