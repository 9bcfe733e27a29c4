#include "trivet/pool.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <thread>

#include "api/runtime/internals.h"
#include "base/aligned.h"
#include "formats/weight_file.h"
#include "runtime/batch_runner.h"
#include "runtime/request_queue.h"

namespace trivet {
namespace {

using api::guarded;
using runtime::BatchRunner;
using runtime::Request;
using runtime::RequestQueue;

bool is_gpu(const runtime::Engine& engine) { return engine.device().target().kind != DeviceKind::Cpu; }

PoolOptions settled(PoolOptions options, const runtime::Engine& engine) {
  constexpr int kMostContexts = 64;
  if (options.contexts < 0 || options.contexts > kMostContexts) {
    fail("a pool cannot have {} contexts. Choose 1 to {}, or 0 for the default.", options.contexts, kMostContexts);
  }
  if (options.max_batch < 0) fail("max_batch is {}, but must not be negative", options.max_batch);
  if (options.max_queue == 0) fail("max_queue must be at least 1");
  if (options.max_delay.count() < 0 || options.max_delay > std::chrono::hours(1)) {
    fail("max_delay must be from 0 to an hour");
  }
  // A CPU's threads all serve one run, and would leave a second run with only its own.
  if (options.contexts == 0) options.contexts = is_gpu(engine) ? 3 : 1;
  options.max_batch = runtime::settled_max_batch(engine, options);
  return options;
}

// For as many typical requests as the pool can hold.
size_t pinned_bytes(const runtime::Engine& engine, const PoolOptions& options) {
  constexpr double kLeast = 16 << 20, kMost = 256 << 20;
  if (!is_gpu(engine)) return 0;
  double request = 0;
  for (size_t input = 0; input < engine.inputs().size(); ++input) {
    Dims shape = engine.input_range(input, 0).opt;
    if (options.max_batch > 1) shape[0] = 1;
    request += align_up(formats::tensor_bytes(engine.inputs()[input].type, shape));
  }
  const double count = options.max_queue + static_cast<double>(options.contexts) * options.max_batch;
  return align_up(std::clamp(request * count, kLeast, kMost));
}

// What the callers and the threads share.
class Core {
 public:
  struct Lane {
    explicit Lane(const std::shared_ptr<const runtime::Engine>& engine) : runner(engine) {}
    BatchRunner runner;
    RequestQueue::Batch batch;
  };

  Core(std::shared_ptr<const runtime::Engine> engine, const PoolOptions& options)
      : engine_(std::move(engine)),
        options_(settled(options, *engine_)),
        arena_(engine_->device(), pinned_bytes(*engine_, options_)),
        queue_(options_) {
    within(formatted("a pool of {} contexts with a max_batch of {}", options_.contexts, options_.max_batch), [&] {
      for (int i = 0; i < options_.contexts; ++i) lanes_.emplace_back(engine_).runner.warm_up(options_.max_batch);
    });
  }

  const PoolOptions& options() const { return options_; }
  PoolStatistics statistics() const { return {answered_, failed_, runs_, queue_.waiting()}; }
  std::deque<Lane>& lanes() { return lanes_; }
  void close() { queue_.close(); }

  // The caller copies its own inputs, so that many copies go on at once.
  bool submit(std::span<const TensorView> inputs, Pool::Callback done, std::chrono::microseconds patience) {
    RequestQueue::Requests one;
    Request& request = one.emplace_back(runtime::checked_request(*engine_, inputs, options_.max_batch));
    request.done = std::move(done);
    if (!queue_.reserve(patience)) return false;
    try {
      copy_data(request, arena_);
    } catch (...) {
      queue_.cancel();
      throw;
    }
    queue_.put(std::move(one));
    return true;
  }

  // One batch. False once there will be no more.
  bool serve(Lane& lane) {
    RequestQueue::Requests requests;
    Status copied;
    // Each request goes to the device as it comes, while the batch waits for more.
    for (auto news = queue_.start(lane.batch); !news.empty(); news = queue_.more(lane.batch)) {
      for (const Request& request : news) {
        if (copied) copied = guarded([&] { lane.runner.add(request); });
      }
      requests.splice(requests.end(), news);
    }
    if (requests.empty()) return false;

    auto answers = run(lane.runner, copied);
    queue_.finish(lane.batch);
    size_t index = 0;
    for (Request& request : requests) {
      // After a failure, only running alone shows whose it was.
      const bool is_again = !answers && requests.size() > 1;
      auto alone = is_again ? run(lane.runner, guarded([&] { lane.runner.add(request); })) : Answers(Status());
      Answers& own = is_again ? alone : answers;
      finish(request, own ? Pool::Answer(std::move((*own)[is_again ? 0 : index++])) : Status::failure(own.message()));
    }
    return true;
  }

 private:
  using Answers = Result<std::vector<std::vector<Tensor>>>;

  Answers run(BatchRunner& runner, const Status& copied) {
    ++runs_;
    Answers answers = copied ? guarded([&] { return runner.run(); }) : Answers(copied);
    if (!answers) runner.discard();
    return answers;
  }

  void finish(Request& request, Pool::Answer answer) {
    request.memory.reset();
    ++(answer ? answered_ : failed_);
    std::ignore = guarded([&] { request.done(std::move(answer)); });  // What it throws has no one to hear of it.
  }

  const std::shared_ptr<const runtime::Engine> engine_;
  const PoolOptions options_;
  runtime::PinnedArena arena_;
  RequestQueue queue_;
  std::deque<Lane> lanes_;
  std::atomic<uint64_t> answered_ = 0, failed_ = 0, runs_ = 0;
};

// A thread for each lane. They share the core, since a callback may release the pool's last handle.
class Threads {
 public:
  explicit Threads(std::shared_ptr<Core> core) : core_(std::move(core)) {}
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;

  ~Threads() {
    close();
    for (std::thread& thread : threads_) {
      if (thread.joinable()) thread.detach();
    }
  }

  void start() {
    for (Core::Lane& lane : core_->lanes()) {
      threads_.emplace_back([core = core_, &lane] {
        served_ = core.get();
        while (core->serve(lane)) {
        }
      });
    }
  }

  // A callback cannot wait for its own thread, so from there the rest finish unwatched.
  void close() {
    core_->close();
    if (served_ == core_.get()) return;
    const std::lock_guard lock(joining_);
    for (std::thread& thread : threads_) {
      if (thread.joinable()) thread.join();
    }
  }

 private:
  static inline thread_local const Core* served_ = nullptr;
  std::shared_ptr<Core> core_;
  std::mutex joining_;
  std::vector<std::thread> threads_;
};

}  // namespace

struct Pool::State {
  static constexpr std::string_view kName = "Pool";
  std::shared_ptr<Core> core;
  std::unique_ptr<Threads> threads;
};

Result<Pool> Pool::create(const Engine& engine, const PoolOptions& options) {
  return guarded([&] {
    const std::shared_ptr<runtime::Engine>& inner = Internals::state(engine).engine;
    if (!inner->device().is_present()) runtime::fail_as_absent(inner->device());
    inner->require_weights();
    const auto core = std::make_shared<Core>(inner, options);
    auto threads = std::make_unique<Threads>(core);
    threads->start();
    return Internals::make<Pool>(core, std::move(threads));
  });
}

std::future<Pool::Answer> Pool::submit(std::span<const TensorView> inputs) {
  const auto promise = std::make_shared<std::promise<Answer>>();
  std::future<Answer> future = promise->get_future();
  const auto keep = [promise](Answer answer) { promise->set_value(std::move(answer)); };
  const Result<bool> accepted = try_submit(inputs, keep, std::chrono::microseconds::max());
  if (!accepted) keep(Status::failure(accepted.message()));
  return future;
}

Result<bool> Pool::try_submit(std::span<const TensorView> inputs, Callback done, std::chrono::microseconds patience) {
  return guarded([&] {
    if (!done) fail("try_submit needs a callback");
    const std::shared_ptr<Core> core = Internals::state(*this).core;
    return core->submit(inputs, std::move(done), patience);
  });
}

void Pool::close() {
  if (state_) state_->threads->close();
}

PoolOptions Pool::options() const { return state_ ? state_->core->options() : PoolOptions(); }

PoolStatistics Pool::statistics() const { return state_ ? state_->core->statistics() : PoolStatistics(); }

}  // namespace trivet
