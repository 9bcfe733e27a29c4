#include "cpu/runtime/blend.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace trivet::cpu {
namespace {

using Kind = Stage::Kind;

constexpr int kLevels = 256;
constexpr std::array kKinds = {Kind::Requantize, Kind::Multiply, Kind::AddRows, Kind::Divide, Kind::Round, Kind::Add};

double operand_of(const Stage& stage) {
  float value = 0;
  std::memcpy(&value, stage.operand.values, sizeof(value));
  return value;
}

// Whether both lists store the same for each level of the first stage, down, and each level of the rows, across. It is
// called in a run, so it allocates nothing.
bool agree(std::span<const Stage> given, const Stage& blend, Element element, const IntegerInstructionSet& kernels) {
  constexpr int kRows = 16;
  std::array<std::byte, kLevels> levels;
  for (int i = 0; i < kLevels; ++i) levels[i] = static_cast<std::byte>(i);
  std::array<Stage, 1 + kKinds.size()> stages = {blend};
  const Stage* const end = std::ranges::copy(given, stages.data() + 1).out;
  for (Stage& stage : stages) stage.rows = levels.data(), stage.pitch = 0;

  std::array<int32_t, (kRows + kSpareSumRows) * kStripColumns> sums{};
  const auto stored = [&](const Stage* first, const Stage* last, int column) {
    std::array<std::byte, kRows * kStripColumns> result;
    kernels.finish({sums.data(), 0, kRows, column, kStripColumns, first, last, element, result.data(), kStripColumns});
    return result;
  };
  for (int level = 0; level < kLevels; level += kRows) {
    for (int row = 0; row < kRows; ++row) {
      const auto bits = std::bit_cast<int32_t>(static_cast<float>(level + row) - blend.zero);
      std::fill_n(&sums[row * kStripColumns], kStripColumns, bits);
    }
    for (int column = 0; column < kLevels; column += kStripColumns) {
      if (stored(stages.data(), stages.data() + 1, column) != stored(stages.data() + 1, end, column)) return false;
    }
  }
  return true;
}

}  // namespace

std::optional<Stage> find_blend(std::span<const Stage> stages, Element element, const IntegerInstructionSet& kernels) {
  const auto is = [](const Stage& stage, Kind kind) { return stage.kind == kind && stage.operand.step == 0; };
  if ((stages.size() != 4 && stages.size() != kKinds.size()) || element == Element::Word ||
      !std::ranges::equal(stages, std::span(kKinds).first(stages.size()), is) || stages[2].element == Element::Word) {
    return std::nullopt;
  }
  const double own = operand_of(stages[1]) / operand_of(stages[3]),
               other = operand_of(stages[2]) / operand_of(stages[3]);
  const double offset = own * (stages[0].zero - operand_of(stages[0])) - other * stages[2].zero +
                        (stages.size() > 4 ? operand_of(stages[5]) : 0);
  if (!(std::abs(own) + std::abs(other) + std::abs(offset) < 1e30)) return std::nullopt;

  Stage blend = stages[2];
  blend.kind = Kind::Blend;
  blend.zero = stages[0].zero;
  // A value that is nearly a tie may round the other way, until it is nudged.
  for (const double nudge : {0.0, 1e-6, -1e-6, 3e-6, -3e-6, 6e-6, -6e-6, 12e-6, -12e-6}) {
    blend.blend = {static_cast<float>(own), static_cast<float>(other), static_cast<float>(offset + nudge)};
    if (agree(stages, blend, element, kernels)) return blend;
  }
  return std::nullopt;
}

}  // namespace trivet::cpu
