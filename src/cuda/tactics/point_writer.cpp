#include "cuda/tactics/point_writer.h"

#include <algorithm>
#include <utility>

#include "base/dtype.h"
#include "base/text.h"
#include "cuda/tactics/scalar_source.h"
#include "loop/builder.h"
#include "loop/row_reductions.h"

namespace trivet::cuda {
namespace {

using loop::Op;

constexpr int64_t kLongSum = 16384;

// By node: whether it is sure to fit in 32 bits. Comparing all 64 takes four times the instructions, which would be
// most of the work of an 8-bit pool.
std::vector<bool> small_integers(const loop::Program& program) {
  std::vector<bool> small;
  for (const loop::Node& node : program.nodes) {
    const auto picks = [](Op op) { return op == Op::Min || op == Op::Max; };
    bool fits = false;
    if (node.op == Op::Load || node.op == Op::Saturate) fits = bits_of(node.type) < 32;
    if (node.op == Op::Constant) fits = std::in_range<int16_t>(node.integer);
    if (node.op == Op::Select) fits = small[node.args[1]] && small[node.args[2]];
    if (picks(node.op)) fits = small[node.args[0]] && small[node.args[1]];
    if (node.op == Op::Reduce && picks(static_cast<Op>(node.integer))) {
      fits = small[node.args[0]] && provably_less(0, program.extents[program.nodes[node.args[1]].integer]);
    }
    small.push_back(fits && widened(node.type) == DType::Int64);
  }
  return small;
}

std::string small_extreme(Op function, const std::string& a, const std::string& b) {
  return formatted("{}(int({}), int({}))", function == Op::Min ? "minimum" : "maximum", a, b);
}

// The same bound, spelt alike for all the indices in an aligned run of up to `longest` that no edge divides.
loop::Bound at_start_of_run(const loop::Bound& bound, int longest) {
  const int64_t offset = bound.index.constant_term();
  for (int run = longest; run > 1; run /= 2) {
    if (provably_multiple(bound.index - offset, run) && provably_multiple(bound.extent, run)) {
      return {bound.index - mod(offset, run), bound.extent};
    }
  }
  return bound;
}

}  // namespace

PointWriter::PointWriter(const plan::LoopCall& call, const LoopSchedule& schedule, bool may_round_quotients)
    : program_(call.program),
      buffers_(call.operands),
      has_rows_(schedule.runs > 0),
      may_round_quotients_(may_round_quotients),
      width_(schedule.lanes),
      lanes_(width_ * std::max(schedule.runs, 1)),
      team_(schedule.team),
      spacing_(schedule.spread ? kWarp / schedule.team : 1),
      row_vectors_(program_.rank > 0 ? floor_div(program_.extents[program_.rank - 1], width_) : Dim(1)),
      shared_loops_(has_rows_ ? row_reductions(program_) : shared_loops(program_)),
      is_small_(small_integers(program_)),
      names_(program_.nodes.size()),
      next_variable_(static_cast<int>(program_.extents.size())) {}

std::vector<PointWriter::Parameter> PointWriter::parameters() const {
  std::vector<Parameter> parameters;
  for (size_t i = 0; i < buffers_.size(); ++i) {
    // Not __restrict__, which would let the compiler load before the wait for earlier kernels.
    parameters.push_back({formatted("{}*", element_type(program_.operands[i])), formatted("operand{}", i),
                          plan::Address{buffers_[i], 0}});
  }
  for (const auto& [id, symbol] : indices_.symbols())
    parameters.push_back({"i64", formatted("s{}", id), plan::Int64{symbol}});
  return parameters;
}

std::string PointWriter::index_types() const {
  return indices_.needs_64_bits() ? "using Index = i64;\nusing Unsigned = u64;\n"
                                  : "using Index = int;\nusing Unsigned = u32;\n";
}

void PointWriter::line(const std::string& text) { body_ += std::string(2 * scopes_.size(), ' ') + text + '\n'; }

// The name of a constant with this value, declared here unless an enclosing scope has one.
std::string PointWriter::define(std::string_view type, const std::string& expression) {
  const std::string key = formatted("{} {}", type, expression);
  for (const auto& scope : scopes_) {
    if (const auto found = scope.find(key); found != scope.end()) return found->second;
  }
  const std::string name = formatted("v{}", next_name_++);
  line(formatted("const {} {} = {};", type, name, expression));
  return scopes_.back()[key] = name;
}

// The innermost variable of each lane. Runs past the end of a row repeat its last one.
void PointWriter::write_columns() {
  if (program_.rank == 0) return;
  std::vector<Dim>& columns = bound_[program_.rank - 1];
  for (int run = 0; run < lanes_ / width_; ++run) {
    const int variable = has_rows_ ? next_variable_++ : program_.rank - 1;
    if (has_rows_) {
      line(formatted("const Index i{} = minimum(Index(member + {}), Index({} - 1));", variable, run * team_,
                     indices_.print(row_vectors_)));
    }
    const Dim first = Dim::variable(variable, row_vectors_) * width_;
    for (int lane = 0; lane < width_; ++lane) columns.push_back(first + lane);
  }
  if (!has_rows_) return;
  for (const loop::ValueId loop : shared_loops_) bound_[static_cast<int>(program_.nodes[loop].integer)] = columns;
}

std::string PointWriter::is_in_row(int lane) {
  const int first = lane / width_ * team_;
  if (provably_at_most(first + team_, row_vectors_)) return "true";
  return define("bool", formatted("member + {} < {}", first, indices_.print(row_vectors_)));
}

// Whether the load's place follows from the column, and these variables of the point.
bool PointWriter::is_plain_load(const loop::Node& node, int point_variables) const {
  for (int variable = point_variables; variable < std::ssize(program_.extents); ++variable) {
    if (node.index.uses_variable(variable) && !bound_.contains(variable)) return false;
  }
  return node.op == Op::Load && node.bounds.empty();
}

// What all rows read, such as a norm's scales, is seldom in the cache.
void PointWriter::write_prefetches() {
  for (const loop::Node& node : program_.nodes) {
    for (int lane = 0; is_plain_load(node, 0) && node.index.uses_variables() && lane < lanes_; lane += width_) {
      line(formatted("if (blockIdx.x == 0) prefetch_to_cache(operand{} + ({}));", node.integer,
                     indices_.print(in_lane(node.index, lane))));
    }
  }
}

// The compiler moves no load above a reduction, and each trip to memory after one would add to the time.
void PointWriter::write_early_loads() {
  for (const loop::Node& node : program_.nodes) {
    if (is_plain_load(node, program_.rank)) write_load(node);
  }
}

Dim PointWriter::in_lane(const Dim& index, int lane) const {
  if (!index.uses_variables()) return index;
  return rejoin(index.substitute([&](const Atom& atom) -> std::optional<Dim> {
    if (atom.kind != Atom::Kind::Variable) return std::nullopt;
    const auto bound = bound_.find(atom.id);
    return bound != bound_.end() ? std::optional(bound->second[lane]) : std::nullopt;
  }));
}

// Equal values share a variable. So a row that is looked up once is still read in vectors, and just once.
void PointWriter::write_bind(const loop::Node& node) {
  const Dim& extent = program_.extents[node.integer];
  std::vector<Dim>& variables = bound_[static_cast<int>(node.integer)];
  for (const std::string& value : names_[node.args[0]]) {
    const std::string name =
        define("Index", formatted("Index(maximum(minimum({}, i64({}) - 1), i64(0)))", value, indices_.print(extent)));
    const auto [entry, is_new] = variable_named_.emplace(name, next_variable_);
    if (is_new) line(formatted("const Index i{} = {};", next_variable_++, name));
    variables.push_back(Dim::variable(entry->second, extent));
  }
}

std::string PointWriter::condition(const std::vector<loop::Bound>& bounds, int lane) {
  std::vector<loop::Bound> own;
  own.reserve(bounds.size());
  for (const loop::Bound& bound : bounds) {
    own.push_back(at_start_of_run({in_lane(bound.index, lane), in_lane(bound.extent, lane)}, width_));
  }
  const std::optional<std::vector<loop::Bound>> open = loop::open_bounds(own);
  if (!open) return "false";
  if (open->empty()) return "true";
  return define("bool", join(*open, " && ", [&](const loop::Bound& bound) {
                  return formatted("Unsigned({}) < Unsigned({})", indices_.print(bound.index),
                                   indices_.print(max(bound.extent, 0)));
                }));
}

// Of the run that starts at this lane.
bool PointWriter::is_one_vector(const Dim& index, DType type, int start) const {
  const Dim first = in_lane(index, start);
  for (int lane = 1; lane < width_; ++lane) {
    if (in_lane(index, start + lane) != first + lane) return false;
  }
  return width_ > 1 && provably_multiple(first, std::min(width_, plan::kBufferAlignment / size_of(type)));
}

// Zero bytes stand in where they mean 0. Under the condition, each conversion would hold up the next load.
std::string PointWriter::scalar_load(const loop::Node& node, int lane, const std::string& wanted) {
  const std::string element = formatted("operand{}[{}]", node.integer, indices_.print(in_lane(node.index, lane)));
  if (node.type == DType::Float8E8M0) return formatted("{} ? widen({}) : 0", wanted, element);
  return formatted("widen(loaded_if({}, &{}))", wanted, element);
}

std::vector<std::string> PointWriter::write_load(const loop::Node& node) {
  std::vector<std::string> names;
  for (int start = 0; start < lanes_; start += width_) {
    std::vector<std::string> wanted;
    wanted.reserve(width_);
    for (int lane = 0; lane < width_; ++lane) wanted.push_back(condition(node.bounds, start + lane));
    std::string vector;
    // A vector that is not wanted is zero bytes, which one type does not read as 0.
    const bool alike = std::ranges::count(wanted, node.type == DType::Float8E8M0 ? "true" : wanted[0]) == width_;
    if (alike && is_one_vector(node.index, node.type, start)) {
      vector = define("auto", formatted("Vector<{}, {}>::load(operand{} + ({}), {})", element_type(node.type), width_,
                                        node.integer, indices_.print(in_lane(node.index, start)), wanted[0]));
    }
    for (int lane = 0; lane < width_; ++lane) {
      const std::string value = vector.empty() ? scalar_load(node, start + lane, wanted[lane])
                                               : formatted("widen({}.lanes[{}])", vector, lane);
      names.push_back(define(register_type(node.type), value));
    }
  }
  return names;
}

std::string PointWriter::vector_store_to(const std::string& place, const loop::Store& store, int start) const {
  const auto [function, value] = vector_store(program_, store, width_);
  return formatted("{{ const {} values[] = {{{}}}; {}({}, values); }}", register_type(program_.nodes[value].type),
                   join(std::span(names_[value]).subspan(start, width_), ", "), function, place);
}

void PointWriter::write_store(const loop::Store& store) {
  const DType type = program_.operands[store.operand];
  const auto place = [&](int lane) {
    return formatted("operand{} + ({})", store.operand, indices_.print(in_lane(store.index, lane)));
  };
  for (int start = 0; start < lanes_; start += width_) {
    const std::string guard = has_rows_ ? formatted("if ({}) ", is_in_row(start)) : "";
    if (is_one_vector(store.index, type, start)) {
      line(guard + vector_store_to(place(start), store, start));
      continue;
    }
    for (int lane = start; lane < start + width_; ++lane) {
      line(formatted("{}store(*({}), {});", guard, place(lane), names_[store.value][lane]));
    }
  }
}

std::vector<std::string> PointWriter::reduce_row(const loop::Node& reduce) {
  const loop::Node function{.op = static_cast<Op>(reduce.integer), .type = reduce.type};
  const auto fold = [&](const std::string& a, const std::string& b) {
    return scalar_expression(function, reduce.type, std::array{a, b});
  };
  const std::string_view type = register_type(reduce.type);
  std::string total = define(type, identity_literal(function.op, reduce.type));
  for (int lane = 0; lane < lanes_; ++lane) {
    total = define(type, formatted("{} ? {} : {}", is_in_row(lane), fold(total, names_[reduce.args[0]][lane]), total));
  }
  total = define(type, formatted("across_team<{0}>({1}, []({2} a, {2} b) -> {2} {{ return {3}; }})", team_, total, type,
                                 fold("a", "b")));
  std::vector<std::string> names(lanes_, total);
  return names;
}

// A running FP32 sum stops growing once it dwarfs its terms, so a long one is emptied into an FP64 one now and then.
bool PointWriter::is_long_sum(const loop::Node& reduce) const {
  const Dim& extent = program_.extents[program_.nodes[reduce.args[1]].integer];
  return static_cast<Op>(reduce.integer) == Op::Add && widened(reduce.type) == DType::Float32 &&
         extent.range().max > kLongSum;
}

void PointWriter::open_loop(loop::ValueId id) {
  const auto reduce = std::find_if(program_.nodes.begin() + id, program_.nodes.end(), [id](const loop::Node& node) {
    return node.op == Op::Reduce && node.args[1] == id;
  });
  const auto function = static_cast<Op>(reduce->integer);
  const std::string identity = is_small_[reduce - program_.nodes.begin()]
                                   ? integer_literal(function == Op::Min ? INT32_MAX : INT32_MIN)
                                   : identity_literal(function, reduce->type);
  for (int lane = 0; lane < lanes_; ++lane) {
    line(formatted("{} {} = {};", register_type(reduce->type),
                   names_[id].emplace_back(formatted("total{}_{}", id, lane)), identity));
    if (is_long_sum(*reduce)) line(formatted("double earlier_{} = 0;", names_[id].back()));
  }
  const int64_t variable = program_.nodes[id].integer;
  const Dim& extent = program_.extents[variable];
  const bool shared = team_ > 1 && shared_loops_.contains(id);
  const bool short_loop = extent.is_constant() && extent.value() <= 8;
  line(short_loop && scopes_.size() <= 3 && !shared ? "#pragma unroll" : "#pragma unroll 4");
  line(formatted("for (Index i{0} = {1}; i{0} < {2}; i{0} += {3}) {{", variable, shared ? "member" : "0",
                 indices_.print(extent), shared ? team_ : 1));
  scopes_.emplace_back();
}

std::vector<std::string> PointWriter::close_loop(loop::ValueId id) {
  const loop::Node& reduce = program_.nodes[id];
  const std::vector<std::string>& totals = names_[reduce.args[1]];
  const auto accumulate = [&](const std::string& total, const std::string& value) {
    const loop::Node function{.op = static_cast<Op>(reduce.integer), .type = reduce.type};
    line(formatted("{} = {};", total,
                   is_small_[id] ? small_extreme(function.op, total, value)
                                 : scalar_expression(function, reduce.type, std::array{total, value})));
  };
  for (int lane = 0; lane < lanes_; ++lane) accumulate(totals[lane], names_[reduce.args[0]][lane]);
  const std::span<const std::string> long_sums = is_long_sum(reduce) ? totals : std::span<const std::string>();
  for (const std::string& total : long_sums) {
    line(formatted("if (Unsigned(i{0}) / {1} % 256 == 255) earlier_{2} += {2}, {2} = 0;",
                   program_.nodes[reduce.args[1]].integer, has_rows_ ? 1 : team_, total));
  }
  scopes_.pop_back();
  line("}");
  for (const std::string& total : long_sums) line(formatted("{0} = float(earlier_{0} + {0});", total));
  for (int distance = team_ / 2; !has_rows_ && scopes_.size() == 1 && distance > 0; distance /= 2) {
    for (const std::string& total : totals) {
      accumulate(total, formatted("from_teammate<{}, {}>({}, {})", team_, spacing_, total, distance));
    }
  }
  return totals;
}

std::string PointWriter::expression(loop::ValueId id, int lane) {
  const loop::Node& node = program_.nodes[id];
  if (node.op == Op::Index) return indices_.print(in_lane(node.index, lane));
  if (node.op == Op::InBounds) return condition(node.bounds, lane);
  std::vector<std::string> args;
  DType argument_type = node.type;
  for (const loop::ValueId arg : arguments(node)) {
    args.push_back(names_[arg][lane]);
    argument_type = program_.nodes[arg].type;
  }
  if (is_small_[id] && (node.op == Op::Min || node.op == Op::Max)) return small_extreme(node.op, args[0], args[1]);
  if (may_round_quotients_ && node.op == Op::Div && widened(node.type) == DType::Float32) {
    return formatted("quick_quotient({})", join(args, ", "));
  }
  return scalar_expression(node, argument_type, args);
}

void PointWriter::write_node(loop::ValueId id) {
  const loop::Node& node = program_.nodes[id];
  const auto is_of_row = [&](loop::ValueId loop) { return has_rows_ && shared_loops_.contains(loop); };
  if (node.op == Op::Loop) {
    if (!is_of_row(id)) open_loop(id);
  } else if (node.op == Op::Reduce) {
    names_[id] = is_of_row(node.args[1]) ? reduce_row(node) : close_loop(id);
  } else if (node.op == Op::Bind) {
    write_bind(node);
  } else if (node.op == Op::Load) {
    names_[id] = write_load(node);
  } else {
    for (int lane = 0; lane < lanes_; ++lane) {
      names_[id].push_back(define(register_type(node.type), expression(id, lane)));
    }
  }
}

void PointWriter::write_nodes() {
  for (loop::ValueId id = 0; id < std::ssize(program_.nodes); ++id) write_node(id);
}

}  // namespace trivet::cuda
