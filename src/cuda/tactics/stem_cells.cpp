#include "cuda/tactics/stem_cells.h"

#include "base/dtype.h"
#include "base/text.h"
#include "cuda/tactics/stem_conversion.h"
#include "cuda/tactics/tensor_maps.h"
#include "cuda/tactics/tuned_source.h"
#include "cuda/tactics/whole_parts.h"

namespace trivet::cuda {
namespace {

constexpr int kPiece = 16;

int taps_down(const ConvolutionOperands& product) {
  return static_cast<int>(product.stored.terms.front().window[0].size);
}

// Of the pixels that are in this column of their windows.
plan::TensorMap column_map(const ConvolutionOperands& product, const StoredPool& pool, int column) {
  const int64_t first = (column + pool.window[1].pad_before.value()) % 2;
  lower::View view = product.stored.terms.front().image;
  view.offset += first * view.strides[2];
  view.shape[2] = ceil_div(view.shape[2] - first, 2);
  view.strides[2] *= 2;
  plan::TensorMap map = batch_map(view, 8, product.problem.row_bytes);
  map.box[2] = 15 + taps_down(product);
  return map;
}

}  // namespace

StemCells copied_cells(const ConvolutionOperands& product, const StoredPool& pool) {
  const int row_bytes = product.problem.row_bytes;
  const auto boxes = static_cast<int>(channel_blocks(product.stored.terms.front().image, row_bytes).value());
  return {.type = "CopiedCells<Config>",
          .function = {FunctionSource{
                           .parameters =
                               ", const __grid_constant__ TensorMap first, const __grid_constant__ TensorMap second",
                           .arguments = "{&first, &second}"},
                       {column_map(product, pool, 0), column_map(product, pool, 1)}},
          .shared_bytes = 2 * boxes * rounded_up(int64_t{8} * (15 + taps_down(product)) * row_bytes, 1024)};
}

std::optional<StemCells> computed_cells(const ConvolutionOperands& product, const plan::LoopCall& conversion) {
  const lower::View& rows = product.stored.terms.front().image;
  const Shape& cells = conversion.program.extents;
  const int64_t channels = cells[3].value(), taps_across = rows.shape[3].value() / channels;
  if (conversion.operands[conversion.program.stores.front().operand] != rows.buffer || rows.offset != 0 ||
      rows.strides != row_major_strides(cells) ||
      rows.shape != Shape{cells[0], cells[1], cells[2] - (taps_across - 1), channels * taps_across}) {
    return std::nullopt;
  }
  const int lanes = kPiece / size_of(rows.type), pieces = static_cast<int>(channels) / lanes;
  const auto across = static_cast<int>(taps_across);
  const int planes = 2 * pieces + pieces % 2 + pieces * across % 2;

  LoopFunction function = generate_loop_function("Conversion", conversion, lanes, is_smooth(conversion.program));
  function.source.parameters += ", int lines, int width";
  function.source.arguments = formatted("lines, width, {{{}}}", function.source.arguments);
  function.arguments.insert(function.arguments.end(), {plan::Int32s{{cells[1]}}, plan::Int32s{{cells[2]}}});
  return StemCells{"ComputedCells<Config, Conversion>",
                   constant_members({{"kCellPieces", pieces}, {"kTapsAcross", across}}), std::move(function),
                   rounded_up(int64_t{15 + taps_down(product)} * planes * ((16 + across) / 2) * kPiece, 128)};
}

}  // namespace trivet::cuda
