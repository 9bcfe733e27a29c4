// The CUDA statements with which a thread computes its points of a loop program.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "cuda/tactics/index_source.h"
#include "cuda/tactics/loop_schedule.h"
#include "plan/plan.h"

namespace trivet::cuda {

// Writes each node once for each lane, with the lane's own index worked out here. Lanes that turn out equal share one
// line, and those that turn out adjacent share one wide access. Where a team has a whole row, a row reduction's
// turns are the lanes themselves, so what several of them read is loaded once.
//
// Its user declares the point's variables i0, i1, ..., the last of which counts vectors, and a team's `member`.
class PointWriter {
 public:
  struct Parameter {
    std::string type, name;
    plan::CudaArgument argument;
  };

  PointWriter(const plan::LoopCall& call, const LoopSchedule& schedule, bool may_round_quotients = false);

  // How far apart a team's members are in their warp.
  int spacing() const { return spacing_; }
  const Dim& row_vectors() const { return row_vectors_; }

  std::string print(const Dim& index) { return indices_.print(index); }
  void line(const std::string& text);
  void write_columns();  // Before those below
  void write_prefetches();
  void write_early_loads();
  void write_nodes();
  void write_store(const loop::Store& store);
  std::string vector_store_to(const std::string& place, const loop::Store& store, int start) const;

  // These follow from all that was written, so ask last. The parameters are the operands in order, then the symbols.
  std::vector<Parameter> parameters() const;
  std::string index_types() const;
  const std::string& body() const { return body_; }

 private:
  std::string define(std::string_view type, const std::string& expression);
  std::string is_in_row(int lane);
  bool is_plain_load(const loop::Node& node, int point_variables) const;
  Dim in_lane(const Dim& index, int lane) const;
  void write_bind(const loop::Node& node);
  std::string condition(const std::vector<loop::Bound>& bounds, int lane);
  bool is_one_vector(const Dim& index, DType type, int start) const;
  std::string scalar_load(const loop::Node& node, int lane, const std::string& wanted);
  std::vector<std::string> write_load(const loop::Node& node);
  std::vector<std::string> reduce_row(const loop::Node& reduce);
  bool is_long_sum(const loop::Node& reduce) const;
  void open_loop(loop::ValueId id);
  std::vector<std::string> close_loop(loop::ValueId id);
  std::string expression(loop::ValueId id, int lane);
  void write_node(loop::ValueId id);

  const loop::Program& program_;
  std::span<const plan::BufferId> buffers_;
  bool has_rows_, may_round_quotients_;
  int width_, lanes_, team_, spacing_;  // A thread's lanes are runs of `width_` neighbours.
  Dim row_vectors_;
  std::set<loop::ValueId> shared_loops_;
  std::vector<bool> is_small_;
  std::vector<std::vector<std::string>> names_;  // By node and lane
  std::map<int, std::vector<Dim>> bound_;        // What the variables that differ by lane are in each
  std::vector<std::map<std::string, std::string>> scopes_{1};
  std::map<std::string, int> variable_named_;
  IndexPrinter indices_;
  std::string body_;
  int next_name_ = 0;
  int next_variable_;
};

}  // namespace trivet::cuda
