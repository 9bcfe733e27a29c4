#include "cuda/tactics/loop_kernel.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "cuda/tactics/point_writer.h"

namespace trivet::cuda {
namespace {

constexpr int kThreads = 256;

// How many threads of a transpose are side by side in a row of its result.
int64_t transposed_run(const Dim& row_vectors) { return std::clamp<int64_t>(row_vectors.range().max, 1, 4); }

// Deals the points to the threads.
class KernelWriter {
 public:
  KernelWriter(const plan::LoopCall& call, const LoopSchedule& schedule)
      : points_(call, schedule),
        rank_(call.program.rank),
        team_(schedule.team),
        has_rows_(schedule.runs > 0),
        across_(schedule.across),
        extents_(call.program.extents.begin(), call.program.extents.begin() + rank_) {
    if (rank_ > 0) extents_.back() = points_.row_vectors();
    if (across_) extents_.back() = round_up(extents_.back(), transposed_run(extents_.back()));
    if (has_rows_) extents_.back() = min(extents_.back(), 1);
  }

  LoopKernel write(std::span<const loop::Store> stores) {
    const Dim threads = element_count(extents_) * team_;
    (void)points_.print(threads);  // Threads are numbered in the index type too.
    write_start();
    if (has_rows_) points_.write_early_loads();
    points_.write_nodes();
    if (team_ > 1 && !has_rows_) points_.line("if (member != 0) return;");
    for (const loop::Store& store : stores) points_.write_store(store);

    plan::CudaCall call{.blocks = ceil_div(threads, block_threads()), .threads = block_threads()};
    std::vector<std::string> parameters;
    for (const auto& [type, name, argument] : points_.parameters()) {
      parameters.push_back(formatted("{} {}", type, name));
      call.arguments.push_back(argument);
    }
    return {
        formatted("#include \"narrow.cuh\"\n{}extern \"C\" __global__ void __launch_bounds__({}) {}({}) {{\n{}}}\n",
                  points_.index_types(), block_threads(), plan::kKernelEntry, join(parameters, ", "), points_.body()),
        std::move(call)};
  }

 private:
  int block_threads() const { return team_ > kWarp ? team_ : kThreads; }

  void write_start() {
    points_.line("let_next_kernel_start();");
    points_.line(formatted("Unsigned rest = Unsigned(blockIdx.x) * {} + threadIdx.x;", block_threads()));
    if (team_ > 1 || has_rows_) {
      points_.line(formatted("const Index member = rest / {} % {};", points_.spacing(), team_));
      points_.line(formatted("rest = rest / {0} * {1} + rest % {1};", points_.spacing() * team_, points_.spacing()));
    }
    points_.write_columns();
    if (has_rows_) points_.write_prefetches();
    points_.line("wait_for_earlier_kernels();");
    points_.line(formatted("if (rest >= Unsigned({})) return;", points_.print(element_count(extents_))));
    write_variables();
  }

  // Takes them from the thread's number, the one that changes fastest first.
  void write_variables() {
    std::vector<std::pair<std::string, Dim>> digits;
    for (int variable = rank_ - (has_rows_ ? 2 : 1); variable >= 0; --variable) {
      if (variable != across_) digits.emplace_back(formatted("i{}", variable), extents_[variable]);
    }
    const int64_t run = transposed_run(points_.row_vectors());
    if (across_) {
      digits.front() = {"run", ceil_div(points_.row_vectors(), run)};
      digits.insert(digits.begin(), {{"in_run", run}, {formatted("i{}", *across_), extents_[*across_]}});
    }
    for (size_t i = 0; i + 1 < digits.size(); ++i) {
      points_.line(formatted("const Index {0} = rest % Unsigned({1}); rest /= Unsigned({1});", digits[i].first,
                             points_.print(digits[i].second)));
    }
    if (!digits.empty()) points_.line(formatted("const Index {} = rest;", digits.back().first));
    if (!across_) return;
    points_.line(formatted("const Index i{} = run * {} + in_run;", rank_ - 1, run));
    points_.line(formatted("if (i{} >= {}) return;", rank_ - 1, points_.print(points_.row_vectors())));
  }

  PointWriter points_;
  int rank_, team_;
  bool has_rows_;
  std::optional<int> across_;
  Shape extents_;  // Of the threads' loops
};

}  // namespace

LoopKernel generate_loop_kernel(const plan::LoopCall& call, const LoopSchedule& schedule) {
  return KernelWriter(call, schedule).write(call.program.stores);
}

}  // namespace trivet::cuda
