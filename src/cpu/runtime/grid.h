// How a product's result is cut into tasks.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "cpu/runtime/instruction_set.h"
#include "cpu/runtime/problem.h"

namespace trivet::cpu {

// Tasks form a grid over the rows, in tiles, and the columns, in units that never span two groups.
struct Grid {
  int64_t row_blocks = 1, column_blocks = 1;
};

// Costs count multiplications for each step of the depth.
struct GridRules {
  int64_t most_tiles, most_units;  // In a task
  int64_t unit;                    // Its columns
  double row_cost, column_cost;    // To bring one into the core's own caches
  double task_cost;
};

// The grid that would finish soonest.
inline Grid choose_grid(int64_t tiles, int64_t units, const GridRules& rules, int threads) {
  const int64_t fewest_row_blocks = divide_up(tiles, rules.most_tiles);
  const int64_t fewest_column_blocks = divide_up(units, rules.most_units);
  Grid best;
  double least = std::numeric_limits<double>::infinity();
  const int64_t more = threads == 1 ? 0 : 2 * int64_t{threads};
  for (int64_t down = fewest_row_blocks; down <= std::min(tiles, fewest_row_blocks + more); ++down) {
    for (int64_t across = fewest_column_blocks; across <= std::min(units, fewest_column_blocks + more); ++across) {
      const auto rows = static_cast<double>(divide_up(tiles, down) * kTileRows);
      const auto columns = static_cast<double>(divide_up(units, across) * rules.unit);
      const double task = rows * columns + rules.row_cost * rows + rules.column_cost * columns + rules.task_cost;
      // The fraction stands for the last task to end, which favours small ones.
      const double time = task * (static_cast<double>(divide_up(down * across, threads)) + 0.25);
      if (time >= least) continue;
      least = time;
      best = {down, across};
    }
  }
  return best;
}

// Places that follow each other in one line of an image.
struct Span {
  int64_t row;  // Of the first, within its task
  int64_t image, y, begin, end;
};

// For `count` places from `first` on, in images of this size.
template <class Visit>
void for_each_span(int64_t height, int64_t width, int64_t first, int64_t count, Visit visit) {
  Span span{0, first / width / height, first / width % height, first % width, 0};
  while (span.row < count) {
    span.end = std::min(width, span.begin + count - span.row);
    visit(span);
    span.row += span.end - span.begin;
    span.begin = 0;
    if (++span.y == height) span.y = 0, ++span.image;
  }
}

}  // namespace trivet::cpu
