// The C++ half of gpu_pool.py.
//
//   pool_callers ENGINE IMAGES LOGITS SECONDS [CONTEXTS,MAX_BATCH,DELAY_MICROSECONDS]...
//
// IMAGES and LOGITS hold an image and its right answer for each thread. It prints the images a second of one
// synchronous context, of the GPU alone and of the copies alone. Then, for each setting of the pool: images a second,
// the p50 and p99 in milliseconds, the mean batch, and the largest relative error.
#include <trivet/pool.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <thread>

namespace {

using Clock = std::chrono::steady_clock;
using trivet::DType;

constexpr int kThreads = 64, kBatch = 32;
constexpr size_t kPixels = 3 * 224 * 224, kClasses = 1000;

template <class Outcome>
Outcome must(Outcome outcome) {
  if (outcome) return outcome;
  std::cerr << outcome.message() << '\n';
  std::_Exit(1);
}

std::vector<float> read_floats(const char* path, size_t count) {
  std::vector<float> values(count);
  if (!std::ifstream(path).read(reinterpret_cast<char*>(values.data()), count * sizeof(float))) std::_Exit(1);
  return values;
}

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

template <class Work>
double calls_per_second(Work work) {
  for (int i = 0; i < 3; ++i) work();
  const auto start = Clock::now();
  int calls = 0;
  for (; seconds_since(start) < 0.2; ++calls) work();
  return calls / seconds_since(start);
}

double relative_error(const trivet::Tensor& logits, const float* expected) {
  const auto* actual = reinterpret_cast<const float*>(logits.data.data());
  double error = 0, norm = 0;
  for (size_t i = 0; i < kClasses; ++i) {
    error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
    norm += expected[i] * expected[i];
  }
  return std::isnan(error) ? INFINITY : std::sqrt(error / norm);
}

void print_limits(const trivet::Engine& engine, const trivet::Device& device, const std::vector<float>& images) {
  auto context = *must(engine.create_context());
  const trivet::TensorView image{"image", DType::Float32, {1, 3, 224, 224}, images.data()};
  const double synchronous = calls_per_second([&] { (void)must(context.run({&image, 1})); });

  const size_t bytes = kBatch * kPixels * sizeof(float);
  auto stream = *must(device.create_stream());
  const auto pinned = *must(device.allocate(bytes, trivet::MemoryKind::PinnedHost));
  const auto input = *must(device.allocate(bytes)), output = *must(device.allocate(kBatch * kClasses * sizeof(float)));
  std::copy_n(reinterpret_cast<const std::byte*>(images.data()), bytes, pinned.get());
  const auto rate_of = [&](auto queue) {
    constexpr int kQueued = 10;
    return kQueued * kBatch * calls_per_second([&] {
             for (int i = 0; i < kQueued; ++i) (void)must(queue());
             (void)must(stream.synchronize());
           });
  };
  const double copies = rate_of([&] { return stream.copy(input.get(), pinned.get(), bytes); });
  (void)must(context.set_input_shape("image", {kBatch, 3, 224, 224}));
  (void)must(context.set_address("image", input.get()));
  (void)must(context.set_address("logits", output.get()));
  std::printf("%f %f %f\n", synchronous, rate_of([&] { return context.enqueue(stream.handle()); }), copies);
}

struct Caller {
  std::vector<double> milliseconds;
  double error = 0;
};

void print_pool(trivet::Pool pool, const std::vector<float>& images, const std::vector<float>& logits, double seconds) {
  std::atomic<bool> is_timed = false, is_over = false;
  std::vector<Caller> callers(kThreads);
  std::vector<std::thread> threads;
  for (int i = 0; i < kThreads; ++i) {
    threads.emplace_back([&, i, &caller = callers[i]] {
      const trivet::TensorView image{"image", DType::Float32, {1, 3, 224, 224}, &images[i * kPixels]};
      while (!is_over) {
        const auto start = Clock::now();
        const auto outputs = *must(pool.submit({&image, 1}).get());
        if (is_timed) caller.milliseconds.push_back(1000 * seconds_since(start));
        caller.error = std::max(caller.error, relative_error(outputs[0], &logits[i * kClasses]));
      }
    });
  }
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds / 5));
  is_timed = true;
  const auto start = Clock::now();
  const trivet::PoolStatistics before = pool.statistics();
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  const trivet::PoolStatistics after = pool.statistics();
  const double elapsed = seconds_since(start), answered = after.answered - before.answered;
  is_over = true;
  for (std::thread& thread : threads) thread.join();

  Caller all;
  for (const Caller& caller : callers) {
    all.milliseconds.insert(all.milliseconds.end(), caller.milliseconds.begin(), caller.milliseconds.end());
    all.error = std::max(all.error, caller.error);
  }
  std::ranges::sort(all.milliseconds);
  const auto percentile = [&](size_t rank) { return all.milliseconds.at(all.milliseconds.size() * rank / 100); };
  std::printf("%f %f %f %f %g\n", answered / elapsed, percentile(50), percentile(99),
              answered / (after.runs - before.runs), all.error);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 5) return 2;
  const auto device = *must(trivet::Engine::open_device_for(argv[1]));
  const auto engine = *must(trivet::Engine::load(argv[1], device));
  const auto images = read_floats(argv[2], kThreads * kPixels), logits = read_floats(argv[3], kThreads * kClasses);
  print_limits(engine, device, images);
  for (const char* setting : std::span(argv + 5, argv + argc)) {
    int contexts = 0, max_batch = 0, delay = 0;
    if (std::sscanf(setting, "%d,%d,%d", &contexts, &max_batch, &delay) != 3) return 2;
    const trivet::PoolOptions options{contexts, max_batch, std::chrono::microseconds(delay)};
    print_pool(*must(trivet::Pool::create(engine, options)), images, logits, std::atof(argv[4]));
  }
}
