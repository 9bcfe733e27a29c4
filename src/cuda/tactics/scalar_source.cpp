#include "cuda/tactics/scalar_source.h"

#include <bit>
#include <limits>

#include "base/dtype.h"
#include "base/error.h"

namespace trivet::cuda {
namespace {

using loop::Op;

// Unsigned, because signed overflow is undefined.
std::string arithmetic(DType type, const std::string& a, char sign, const std::string& b) {
  if (is_float(type)) return formatted("{} {} {}", a, sign, b);
  return formatted("{}(u64({}) {} u64({}))", register_type(type), a, sign, b);
}

std::string real_literal(double value, DType type) {
  if (type != DType::Float64) return float_literal(static_cast<float>(value));
  return formatted("same_bits<double>({:#x}ull)", std::bit_cast<uint64_t>(value));
}

// The C library's name for it, in double precision.
std::string_view library_function(Op op) {
  switch (op) {
    case Op::Rem: return "fmod";
    case Op::Abs: return "fabs";
    case Op::Pow: return "pow";
    case Op::Sqrt: return "sqrt";
    case Op::Exp: return "exp";
    case Op::Log: return "log";
    case Op::Tanh: return "tanh";
    case Op::Erf: return "erf";
    case Op::Floor: return "floor";
    case Op::Round: return "rint";
    case Op::Expm1: return "expm1";
    case Op::Log1p: return "log1p";
    case Op::Sin: return "sin";
    case Op::Cos: return "cos";
    case Op::Tan: return "tan";
    case Op::Asin: return "asin";
    case Op::Acos: return "acos";
    case Op::Atan: return "atan";
    default: fail("{} is not a function of floats", name_of(op));
  }
}

}  // namespace

std::string_view element_type(DType type) {
  switch (type) {
    case DType::Float64: return "double";
    case DType::Float32: return "float";
    case DType::Float16: return "Half";
    case DType::BFloat16: return "BFloat16";
    case DType::Float8E4M3FN: return "E4M3";
    case DType::Float8E4M3FNUZ: return "NarrowFloat<u8, 4, 3, 8, kNanAtMinusZero>";
    case DType::Float8E5M2: return "NarrowFloat<u8, 5, 2, 15, kIeee>";
    case DType::Float8E5M2FNUZ: return "NarrowFloat<u8, 5, 2, 16, kNanAtMinusZero>";
    case DType::Float4E2M1: return "NarrowFloat<u8, 2, 1, 1, kNoSpecials>";
    case DType::Float8E8M0: return "PowerOfTwo";
    case DType::Int64: return "i64";
    case DType::Int32: return "int";
    case DType::Int16: return "short";
    case DType::Int8: return "signed char";
    case DType::Int4: return "NarrowInteger<signed char, 4>";
    case DType::Int2: return "NarrowInteger<signed char, 2>";
    case DType::UInt64: return "u64";
    case DType::UInt32: return "u32";
    case DType::UInt16: return "u16";
    case DType::UInt8: return "u8";
    case DType::UInt4: return "NarrowInteger<u8, 4>";
    case DType::UInt2: return "NarrowInteger<u8, 2>";
    case DType::Bool: return "Bool";
  }
  fail("an element type is unknown");
}

std::string_view register_type(DType type) { return element_type(widened(type)); }

std::string float_literal(float value) { return formatted("__uint_as_float({:#x}u)", std::bit_cast<uint32_t>(value)); }

std::string integer_literal(int64_t value) { return formatted("i64({:#x}ull)", static_cast<uint64_t>(value)); }

std::string identity_literal(Op function, DType type) {
  if (function == Op::Add || function == Op::Mul) return function == Op::Add ? "0" : "1";
  const double infinity = std::numeric_limits<double>::infinity();
  if (is_float(type)) return real_literal(function == Op::Min ? infinity : -infinity, type);
  const auto [lowest, largest] = integer_limits(widened(type));
  return integer_literal(function == Op::Min ? largest : lowest);
}

std::string scalar_expression(const loop::Node& node, DType argument_type, std::span<const std::string> args) {
  const bool floats = is_float(argument_type);
  const auto call = [&](std::string_view function) { return formatted("{}({})", function, join(args, ", ")); };
  const auto infix = [&](std::string_view sign) { return formatted("{} {} {}", args[0], sign, args[1]); };
  const auto negated = [&] { return floats ? "-" + args[0] : arithmetic(argument_type, "0", '-', args[0]); };
  switch (node.op) {
    case Op::Constant: return is_float(node.type) ? real_literal(node.real, node.type) : integer_literal(node.integer);
    case Op::Cast:
      if (node.type == DType::Float32 && !floats && is_narrow_operand(argument_type)) return call("byte_to_float");
      return call(formatted("rounded<{}>", element_type(node.type)));
    case Op::Saturate: return call(formatted("saturated<{}>", element_type(node.type)));
    case Op::Reinterpret:
      return call(
          formatted("reinterpreted<{}, {}>", element_type(static_cast<DType>(node.integer)), element_type(node.type)));
    case Op::Select: return formatted("{} ? {} : {}", args[0], args[1], args[2]);
    case Op::Add: return arithmetic(argument_type, args[0], '+', args[1]);
    case Op::Sub: return arithmetic(argument_type, args[0], '-', args[1]);
    case Op::Mul: return arithmetic(argument_type, args[0], '*', args[1]);
    case Op::Div: return floats ? infix("/") : call("quotient");
    case Op::Min: return call("minimum");
    case Op::Max: return call("maximum");
    case Op::Less: return infix("<");
    case Op::Equal: return infix("==");
    case Op::Neg: return negated();
    case Op::And: return infix("&");
    case Op::Or: return infix("|");
    case Op::Xor: return infix("^");
    case Op::ShiftLeft: return call("shifted_left");
    case Op::ShiftRight: return call("shifted_right");
    default:
      if (!floats && node.op == Op::Rem) return call("leftover");
      if (!floats && node.op == Op::Abs) return formatted("{0} > 0 ? {0} : {1}", args[0], negated());
      return call(formatted("{}{}", library_function(node.op), argument_type == DType::Float64 ? "" : "f"));
  }
}

VectorStore vector_store(const loop::Program& program, const loop::Store& store, int lanes) {
  const loop::Node& node = program.nodes[store.value];
  const bool saturates = node.op == Op::Saturate && node.type == program.operands[store.operand] && lanes % 4 == 0;
  return saturates ? VectorStore{"store_saturated", node.args[0]} : VectorStore{"store_vector", store.value};
}

std::optional<loop::ValueId> rectified_by(const loop::Program& program, loop::ValueId id) {
  const loop::Node& node = program.nodes[id];
  if (node.op != Op::Max || !is_float(node.type)) return std::nullopt;
  const loop::Node& floor = program.nodes[node.args[1]];
  return floor.op == Op::Constant && floor.real == 0 ? std::optional(node.args[0]) : std::nullopt;
}

}  // namespace trivet::cuda
