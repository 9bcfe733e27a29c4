// Eight threads share an engine through a pool. Each sends one row of its own number, and prints its first output.
//
//   pool ENGINE
//
// The engine must have one float input whose first axis may be 1, and a float output.
#include <trivet/pool.h>

#include <cstring>
#include <future>
#include <iostream>

namespace {

int report(const std::string& message) {
  std::cerr << message << '\n';
  return 1;
}

trivet::Pool::Answer ask(trivet::Pool& pool, const std::string& name, const trivet::Dims& shape, int number) {
  size_t count = 1;
  for (const int64_t size : shape) count *= size;
  const std::vector<float> row(count, static_cast<float>(number));
  const trivet::TensorView input{name, trivet::DType::Float32, shape, row.data()};
  return pool.submit({&input, 1}).get();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return report("usage: pool ENGINE");
  const auto device = trivet::Engine::open_device_for(argv[1]);
  if (!device) return report(device.message());
  const auto engine = trivet::Engine::load(argv[1], *device);
  if (!engine) return report(engine.message());
  if (engine->inputs().size() != 1 || engine->inputs()[0].shape.empty()) return report("it needs one input with rows");
  const std::string& name = engine->inputs()[0].name;
  trivet::Dims shape = engine->input_range(name)->opt;
  shape[0] = 1;
  auto pool = trivet::Pool::create(*engine, {.max_delay = std::chrono::milliseconds(2)});
  if (!pool) return report(pool.message());

  std::vector<std::future<trivet::Pool::Answer>> threads(8);
  for (int number = 0; number < std::ssize(threads); ++number) {
    threads[number] = std::async(std::launch::async, [&, number] { return ask(*pool, name, shape, number); });
  }
  for (auto& thread : threads) {
    const trivet::Pool::Answer answer = thread.get();
    if (!answer) return report(answer.message());
    const trivet::Tensor& output = answer->front();
    if (output.type != trivet::DType::Float32 || output.data.empty()) return report("the first output has no float");
    float first = 0;
    std::memcpy(&first, output.data.data(), sizeof first);
    std::cout << std::to_string(first) << '\n';
  }
  std::cerr << "They took " << pool->statistics().runs << " runs.\n";
}
