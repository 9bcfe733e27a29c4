// Sends a pool requests of mixed shapes from many threads while its engine is refitted, and checks every answer.
//
//   pool_stress ENGINE REQUESTS
//
// For float x [n, s, 8] the engine must give y = x w and z = x + b, and take n and s from 1 to 8.
#include <trivet/pool.h>
#include <trivet/refitter.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <iostream>
#include <random>
#include <thread>

namespace {

constexpr int kThreads = 16, kWidth = 8;
constexpr int kLargestElement = 4000;  // The product of two is exact.

[[noreturn]] void quit(const std::string& message) {
  std::cerr << message << '\n';
  std::_Exit(1);
}

template <class Outcome>
Outcome must(Outcome outcome) {
  if (!outcome) quit(outcome.message());
  return outcome;
}

float factor_of(int64_t version) { return static_cast<float>(version % kLargestElement); }

// Makes w that many times the identity, and b that number.
void refit(const trivet::Engine& engine, int64_t version) {
  std::vector<float> w(size_t{kWidth} * kWidth), b(kWidth, factor_of(version));
  for (int i = 0; i < kWidth; ++i) w[i * kWidth + i] = factor_of(version);
  const trivet::TensorView weights[] = {{"w", trivet::DType::Float32, {kWidth, kWidth}, w.data()},
                                        {"b", trivet::DType::Float32, {kWidth}, b.data()}};
  auto refitter = *must(trivet::Refitter::create(engine));
  std::ignore = must(refitter.set(weights));
  std::ignore = must(refitter.commit());
}

struct Sent {
  trivet::Dims shape;
  std::vector<float> x;
  int64_t version = 0;  // That had been committed before
  std::future<trivet::Pool::Answer> answer;
};

bool is_from(const Sent& sent, const std::vector<trivet::Tensor>& outputs, int64_t version) {
  std::vector<float> y, z;
  for (const float x : sent.x) {
    y.push_back(x * factor_of(version));
    z.push_back(x + factor_of(version));
  }
  const auto holds = [&](const trivet::Tensor& tensor, const std::vector<float>& values) {
    return tensor.shape == sent.shape && tensor.data.size() == values.size() * sizeof(float) &&
           std::memcmp(tensor.data.data(), values.data(), tensor.data.size()) == 0;
  };
  return holds(outputs.at(0), y) && holds(outputs.at(1), z);
}

size_t resident_kilobytes() {
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE) / 1024;
}

struct Load {
  trivet::Pool pool;
  std::atomic<int64_t> unsent, committed = 0;

  void check(Sent sent) const {
    const trivet::Pool::Answer answer = sent.answer.get();
    if (sent.shape[1] > kWidth) {
      if (answer) quit("a request outside the profile was answered");
      return;
    }
    if (!answer) quit(answer.message());
    for (int64_t version = sent.version, last = committed + 1; version <= last; ++version) {
      if (is_from(sent, *answer, version)) return;
    }
    quit("an answer is not that of its own request with any one version of the weights");
  }

  // Threads keep different numbers of requests under way. A few requests are bad ones.
  void send(int thread) {
    std::mt19937 random(thread);
    const auto up_to = [&](int most) { return static_cast<int>(random() % most) + 1; };
    std::deque<Sent> pending;
    while (unsent-- > 0) {
      Sent& sent = pending.emplace_back();
      sent.shape = {up_to(up_to(kWidth)), up_to(100) == 1 ? kWidth + 1 : up_to(kWidth), kWidth};
      sent.x.resize(sent.shape[0] * sent.shape[1] * kWidth);
      for (float& x : sent.x) x = static_cast<float>(up_to(kLargestElement));
      sent.version = committed;
      const trivet::TensorView input{"x", trivet::DType::Float32, sent.shape, sent.x.data()};
      sent.answer = pool.submit({&input, 1});
      for (; std::ssize(pending) > thread % 4; pending.pop_front()) check(std::move(pending.front()));
    }
    for (Sent& sent : pending) check(std::move(sent));
  }
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) quit("usage: pool_stress ENGINE REQUESTS");
  const auto device = *must(trivet::Engine::open_device_for(argv[1]));
  const auto engine = *must(trivet::Engine::load(argv[1], device));
  const int64_t requests = std::atoll(argv[2]);
  refit(engine, 0);
  const trivet::PoolOptions options{.contexts = 3, .max_delay = std::chrono::microseconds(100), .max_queue = 24};
  Load load{*must(trivet::Pool::create(engine, options)), requests};

  std::vector<std::thread> threads;
  for (int thread = 0; thread < kThreads; ++thread) threads.emplace_back(&Load::send, &load, thread);
  size_t early = 0, late = 0;
  while (load.unsent > 0) {
    refit(engine, load.committed + 1);
    ++load.committed;
    late = resident_kilobytes();
    if (early == 0 && load.unsent < requests * 4 / 5) early = late;
    std::this_thread::sleep_for(std::chrono::microseconds(500));
  }
  for (std::thread& thread : threads) thread.join();

  const trivet::PoolStatistics statistics = load.pool.statistics();
  std::cout << R"({"answered": )" << statistics.answered << R"(, "failed": )" << statistics.failed << R"(, "runs": )"
            << statistics.runs << R"(, "refits": )" << load.committed << R"(, "early_kilobytes": )" << early
            << R"(, "late_kilobytes": )" << late << "}\n";
}
