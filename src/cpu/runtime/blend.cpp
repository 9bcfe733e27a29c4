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
enum Place : uint8_t { kRequantize, kOwnScale, kRows, kResultScale, kRound, kResultZero };

double operand_of(const Stage& stage) {
  float value = 0;
  std::memcpy(&value, stage.operand.values, sizeof(value));
  return value;
}

// Whether both lists store the same for each level of the first stage, down, and each level of the rows, across. It is
// called in a run, so it allocates nothing.
bool agree(std::span<const Stage> given, const Stage& blend, Element element, const IntegerInstructionSet& kernels) {
  constexpr int kHeight = 16;
  std::array<std::byte, kLevels> levels;
  for (int i = 0; i < kLevels; ++i) levels[i] = static_cast<std::byte>(i);
  std::array<Stage, 1 + kKinds.size()> stages = {blend};
  const Stage* const end = std::ranges::copy(given, stages.data() + 1).out;
  for (Stage& stage : stages) stage.rows = levels.data(), stage.pitch = 0;

  std::array<int32_t, (kHeight + kSpareSumRows) * kStripColumns> sums{};
  const auto stored = [&](const Stage* first, const Stage* last, int column) {
    std::array<std::byte, kHeight * kStripColumns> result;
    kernels.finish(
        {sums.data(), 0, kHeight, column, kStripColumns, first, last, element, result.data(), kStripColumns});
    return result;
  };
  for (int level = 0; level < kLevels; level += kHeight) {
    for (int row = 0; row < kHeight; ++row) {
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
  if ((stages.size() != kRound && stages.size() != kKinds.size()) || element == Element::Word ||
      !std::ranges::equal(stages, std::span(kKinds).first(stages.size()), is) ||
      stages[kRows].element == Element::Word) {
    return std::nullopt;
  }
  const double own = operand_of(stages[kOwnScale]) / operand_of(stages[kResultScale]),
               other = operand_of(stages[kRows]) / operand_of(stages[kResultScale]);
  const double offset = own * (stages[kRequantize].zero - operand_of(stages[kRequantize])) -
                        other * stages[kRows].zero + (stages.size() > kRound ? operand_of(stages[kResultZero]) : 0);
  if (!(std::abs(own) + std::abs(other) + std::abs(offset) < 1e30)) return std::nullopt;

  Stage blend = stages[kRows];
  blend.kind = Kind::Blend;
  blend.zero = stages[kRequantize].zero;
  // A value that is nearly a tie may round the other way, until it is nudged. These span a float's last place up to
  // 255.
  for (const double nudge : {0.0, 1e-6, -1e-6, 3e-6, -3e-6, 6e-6, -6e-6, 12e-6, -12e-6}) {
    blend.blend = {static_cast<float>(own), static_cast<float>(other), static_cast<float>(offset + nudge)};
    if (agree(stages, blend, element, kernels)) return blend;
  }
  return std::nullopt;
}

}  // namespace trivet::cpu
