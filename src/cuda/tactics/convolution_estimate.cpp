#include "cuda/tactics/convolution_estimate.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/text.h"
#include "cuda/tactics/hopper.h"

namespace trivet::cuda {
namespace {

// In the units of hopper.h.
constexpr double kSharedRate = 128;
constexpr double kLoadRate = 56;  // With the cache to itself
constexpr double kStoreRate = 48;
constexpr double kClusterRate = 40;
constexpr double kCachedBytes = 20e6;  // Of activations, that pass from step to step without a trip to memory

constexpr double kLoadLatency = 800;
constexpr double kStoreLatency = 400;
constexpr double kClusterLatency = 500;
constexpr double kShortestStep = 150;
constexpr double kSetUp = 1400;  // Hidden only if a kernel fits beside its neighbours

// Of a stage, that the other block of a pair loads.
int partners_rows(const ConvolutionConfig& config) {
  if (config.pairing == Pairing::Alone) return 0;
  return (config.pairing == Pairing::SameImage ? config.rows() : config.columns) / 2;
}

// One block's work on one tile.
struct Piece {
  Piece(const ConvolutionProblem& problem, const ConvolutionConfig& config, std::span<const int64_t> symbols)
      : steps(std::ceil(static_cast<double>(problem.steps.evaluate(symbols)) / config.split)),
        sums(config.rows() * config.columns),
        stage_bytes((config.rows() + config.columns) * problem.row_bytes),
        loaded_bytes(stage_bytes - partners_rows(config) * problem.row_bytes),
        result_bytes(sums * size_of(problem.result_type)),
        residual_bytes(sums * problem.residual_size()),
        epilogue(150 + sums / (config.tile_groups() == 1 ? 16 : 24)) {
    // Each wgmma of 64 rows reads both its operands from shared memory, so narrow tiles starve the tensor cores.
    const double read_bytes = config.rows() / 64.0 * (64 + config.columns) * problem.row_bytes;
    step = std::max(sums * problem.row_bytes / kProductRate, (read_bytes + stage_bytes) / kSharedRate);
  }

  double steps, sums, stage_bytes, loaded_bytes, result_bytes, residual_bytes;
  double epilogue, step = 0;
};

// For a block that has its multiprocessor to itself, up to its last epilogue.
double block_cycles(const Piece& piece, const ConvolutionConfig& config, double turns) {
  // A stage is given back one step late, so all but one are on their way.
  const bool reuses_stages = piece.steps * turns > config.stages;
  const double refill = reuses_stages ? (kLoadLatency + piece.stage_bytes / kLoadRate) / (config.stages - 1) : 0;
  const double multiplies = piece.steps * std::max({piece.step, refill, kShortestStep});
  const double slot_round_trip =
      piece.epilogue + kStoreLatency + kLoadLatency + (piece.result_bytes + piece.residual_bytes) / kStoreRate;
  const double tile = config.takes_turns ? std::max(multiplies, piece.epilogue) : multiplies + piece.epilogue;
  return multiplies + (turns - 1) * std::max(tile, slot_round_trip / config.slots);
}

// Filters always come from memory.
double uncached_bytes(const ConvolutionProblem& problem, std::span<const int64_t> symbols) {
  const auto channels = static_cast<double>(problem.channels.evaluate(symbols));
  const double results = static_cast<double>(problem.pixels.evaluate(symbols)) * channels;
  const double activations = static_cast<double>(problem.image_bytes.evaluate(symbols)) +
                             results * (size_of(problem.result_type) + problem.residual_size());
  return std::max(activations - kCachedBytes, 0.0) +
         static_cast<double>(problem.steps.evaluate(symbols)) * problem.row_bytes * channels;
}

}  // namespace

double estimate(const ConvolutionProblem& problem, const ConvolutionConfig& config, const plan::Target& target,
                std::span<const int64_t> symbols) {
  const Piece piece(problem, config, symbols);
  const double pieces = static_cast<double>(tile_count(problem, config).evaluate(symbols)) * config.split;
  const double processors = target.multiprocessors;
  // A cluster lies within one group of multiprocessors, and the groups do not divide evenly by 4 or 8.
  const double waves = std::max(std::ceil(pieces / (config.split > 2 ? 0.9 * processors : processors)), 1.0);
  if (config.split > 1 && waves > config.blocks) return std::numeric_limits<double>::infinity();
  // These need a second tile or a busy cache to gain anything.
  const bool is_futile =
      (config.takes_turns && waves == 1) || (config.pairing != Pairing::Alone && pieces < processors / 2);
  if (is_futile) return std::numeric_limits<double>::infinity();
  // Blocks that start early take whatever room there is, so two may share a multiprocessor while another idles.
  const double busiest = config.blocks > 1 && waves == 1 ? 1 + 0.5 * pieces / processors : waves;

  const double loaded = piece.steps * piece.loaded_bytes + piece.residual_bytes / config.split;
  const double slot_traffic = 2 * (piece.result_bytes + piece.residual_bytes) / config.split;
  const double body = soft_maximum({
      block_cycles(piece, config, std::ceil(waves / config.blocks)),
      busiest * (piece.steps * piece.step + slot_traffic / kSharedRate),
      std::max(busiest * loaded / kLoadRate,
               pieces / processors * (loaded + piece.result_bytes / config.split) / kCacheRate),
      uncached_bytes(problem, symbols) / processors / kMemoryRate,
  });

  const double occupied = std::min(pieces / processors / config.blocks, 1.0);
  const double head = kLaunch + kSetUp * std::clamp(2 * occupied - 0.8, 0.0, 1.0);
  const double gathering = config.split > 1 ? kClusterLatency + (config.split - 1) * piece.sums * 4 / kClusterRate : 0;
  const double tail = gathering + piece.epilogue + piece.result_bytes / kStoreRate;
  return (head + body + tail) / kCyclesPerMicrosecond;
}

std::string describe(const ConvolutionProblem& problem, std::span<const int64_t> symbols) {
  return formatted("pixels={} channels={} steps={} row_bytes={} result_bytes={} residual_bytes={} image_bytes={}",
                   problem.pixels.evaluate(symbols), problem.channels.evaluate(symbols),
                   problem.steps.evaluate(symbols), problem.row_bytes, size_of(problem.result_type),
                   problem.residual_size(), problem.image_bytes.evaluate(symbols));
}

}  // namespace trivet::cuda
