#include "cuda/tactics/patch_convolution.h"

#include <algorithm>

#include "base/dtype.h"
#include "cuda/tactics/convolution_call.h"
#include "cuda/tactics/patch_source.h"
#include "cuda/tactics/tensor_maps.h"

namespace trivet::cuda {
namespace {

using Products = std::span<const ConvolutionOperands* const>;
using Term = lower::StoredProduct::Term;

// Limits that keep the unrolled multiplies short, and what a chain holds in registers small.
constexpr int64_t kMostTaps = 49, kWidestSpan = 17, kMostDepthBytes = 512, kWidestFlatImage = 64;
constexpr int64_t kWidestChained = 64, kWidestLink = 1024, kWidestLastLink = 128;

int64_t inputs_of(const ConvolutionOperands& product) {
  const lower::StoredProduct& stored = product.stored;
  return stored.group_inputs != 0 ? stored.group_inputs : stored.terms.front().image.shape[3].value();
}

// Elements of a packed filter from one tap to the next. They are zero past the inputs.
Dim tap_pitch(const ConvolutionOperands& product, const Term& term) {
  if (product.stored.group_inputs != 0) return product.stored.group_inputs;
  const int row_bytes = product.problem.row_bytes;
  return channel_blocks(term.image, row_bytes) * (row_bytes / size_of(term.image.type));
}

// Threads read a residual 8 channels at a time, and take an image's size in 32 bits.
bool suits_register_epilogue(const ConvolutionOperands& product) {
  const auto fits = [](const lower::View& view) { return view.strides[0].range().max <= INT32_MAX; };
  return !product.stored.is_batched && product.constant_filters && fits(product.stored.result) &&
         fits(residual_or_result(product)) && std::ranges::all_of(product.stored.terms, fits, &Term::image) &&
         (!product.problem.residual_type || provably_multiple(product.problem.channels, 8));
}

bool has_patches(const ConvolutionOperands& product) {
  if (!suits_register_epilogue(product) || product.stored.terms.size() != 1) return false;
  const Term& term = product.stored.terms.front();
  const auto slides = [](const graph::WindowAxis& axis) { return axis.stride == 1 && axis.span() <= kWidestSpan; };
  if (!std::ranges::all_of(term.window, slides)) return false;
  const int64_t taps = term.window[0].size * term.window[1].size, size = size_of(term.image.type);
  // An image that may be empty has no memory to describe.
  return taps > 1 && taps <= kMostTaps && inputs_of(product) > 0 && inputs_of(product) * size <= kMostDepthBytes &&
         provably_multiple(tap_pitch(product, term) * size, 32) && product.stored.group_outputs % 8 == 0 &&
         provably_less(0, term.image.shape[1]) && provably_less(0, term.image.shape[2]) &&
         product.stored.result.shape[1].range().max > 1;
}

bool names(const lower::StoredProduct& stored, plan::BufferId buffer, const Term* except = nullptr) {
  return std::ranges::any_of(stored.terms, [&](const Term& t) { return &t != except && t.image.buffer == buffer; }) ||
         std::ranges::count(stored.operands, buffer, &lower::View::buffer) > 0;
}

// The terms of a link: the one that reads the result before it, and the other or null.
struct LinkTerms {
  const Term *own = nullptr, *side = nullptr;
};

LinkTerms terms_of(const ConvolutionOperands& link, const lower::View& between) {
  LinkTerms terms;
  for (const Term& term : link.stored.terms) {
    const bool is_own = terms.own == nullptr && is_same_image(term.image, between);
    (is_own ? terms.own : terms.side) = &term;
  }
  return terms;
}

bool can_follow(const ConvolutionOperands& link, const lower::View& between) {
  const lower::StoredProduct& stored = link.stored;
  const auto has_whole_spans = [](const Term& term) {
    return is_plain_matrix(term) && provably_multiple(term.image.shape[3], 32) && term.image.shape[3] != 0;
  };
  if (!suits_register_epilogue(link) || stored.group_inputs != 0 || size_of(between.type) > 2 ||
      !std::ranges::all_of(stored.terms, has_whole_spans)) {
    return false;
  }
  const auto [own, side] = terms_of(link, between);
  return own != nullptr && !names(stored, between.buffer, own) &&
         (side == nullptr || side->image.shape[3].value() <= kWidestChained) &&
         link.problem.channels.value() <= kWidestLink;
}

bool can_chain(Products products) {
  const ConvolutionOperands& first = *products.front();
  if (first.stored.group_inputs != 0 || first.problem.residual_type ||
      first.problem.channels.value() > kWidestChained || !can_follow(*products[1], first.stored.result)) {
    return false;
  }
  if (products.size() == 2) return true;
  const ConvolutionOperands& last = *products[2];
  return can_follow(last, products[1]->stored.result) && last.stored.terms.size() == 1 &&
         has_only_channel_constants(last) && last.problem.channels.value() <= kWidestLastLink;
}

// Between two lines or two images of flat patches.
int64_t shared_padding(const graph::WindowAxis& axis) {
  return std::max(axis.pad_before.value(), axis.pad_after.value());
}

// With more padding, a line's results would outnumber its places.
bool has_flat_patches(const Term& term) {
  const auto is_short = [](const graph::WindowAxis& axis) {
    const auto fits = [&](const Dim& pad) {
      return pad.is_constant() && pad.value() >= 0 && pad.value() < axis.span();
    };
    return fits(axis.pad_before) && fits(axis.pad_after);
  };
  return std::ranges::all_of(term.window, is_short) && term.image.shape[2].range().max <= kWidestFlatImage;
}

PatchProblem problem_of(Products products) {
  const ConvolutionOperands& first = *products.front();
  const Shape& shape = first.stored.result.shape;
  const Dim depth_bytes = round_up(inputs_of(first) * size_of(first.problem.element_type), 32);
  PatchProblem problem{.product = first.problem,
                       .window = first.stored.terms.front().window,
                       .images = shape[0],
                       .height = shape[1],
                       .width = shape[2],
                       .depth_bytes = static_cast<int>(depth_bytes.value()),
                       .group_outputs = static_cast<int>(first.stored.group_outputs)};
  if (const Term& term = first.stored.terms.front(); has_flat_patches(term)) {
    problem.padded_height = term.image.shape[1] + shared_padding(term.window[0]);
    problem.padded_width = term.image.shape[2] + shared_padding(term.window[1]);
  }
  const auto depth = [](const Term* term) {
    return term != nullptr ? static_cast<int>(term->image.shape[3].value()) : 0;
  };
  for (size_t i = 1; i < products.size(); ++i) {
    const auto [own, side] = terms_of(*products[i], products[i - 1]->stored.result);
    problem.links.push_back({products[i]->problem, depth(own), depth(side)});
  }
  return problem;
}

plan::TensorMap image_map(const Term& term, const PatchProblem& problem, const PatchConfig& config) {
  const auto [lines, line_pixels] = patch_size(problem, config);
  plan::TensorMap map = batch_map(term.image, line_pixels, problem.row_bytes());
  if (!config.is_flat) {
    map.box[2] = lines;
    return map;
  }
  map.box.resize(2);
  for (const graph::WindowAxis& axis : {term.window[1], term.window[0]}) {
    map.lower_corner.push_back(static_cast<int>(-axis.pad_before.value()));
    map.upper_corner.push_back(static_cast<int>(shared_padding(axis) - axis.pad_before.value()));
    map.steps.push_back(1);
  }
  return map;
}

plan::TensorMap filter_map(const ConvolutionOperands& product, const PatchProblem& problem, const PatchConfig& config) {
  const Term& term = product.stored.terms.front();
  const Dim depth = term.window[0].size * term.window[1].size * tap_pitch(product, term);
  return matrix_map({term.filter, 0}, term.image.type, column_tiles(problem, config) * config.columns, depth, depth,
                    config.columns, problem.row_bytes());
}

plan::Int32s followed_by(plan::Int32s fields, const lower::View& view) {
  fields.values.insert(fields.values.end(), view.strides.begin(), view.strides.end());
  return fields;
}

void add_result_arguments(plan::CudaCall& call, const ConvolutionOperands& product) {
  const lower::View &result = product.stored.result, &residual = residual_or_result(product);
  call.arguments.insert(
      call.arguments.end(),
      {result.address(), residual.address(), followed_by(followed_by({{product.problem.channels}}, result), residual)});
}

// A link with one term repeats it, and reads its result in place of a side.
void add_link_arguments(plan::CudaCall& call, const ConvolutionOperands& link, const lower::View& between) {
  const auto [own, side] = terms_of(link, between);
  const Term& other = side != nullptr ? *side : *own;
  const lower::View& image = side != nullptr ? side->image : link.stored.result;
  const plan::Int32s sizes{{filter_rows(link.problem.channels), tap_pitch(link, *own), tap_pitch(link, other)}};
  call.arguments.insert(call.arguments.end(), {plan::Address{own->filter, 0}, plan::Address{other.filter, 0},
                                               image.address(), followed_by(sizes, image)});
}

plan::CudaCall patch_call(Products products, const PatchProblem& problem, const PatchConfig& config,
                          const plan::Target& target, bool backwards) {
  const ConvolutionOperands& first = *products.front();
  const Term& term = first.stored.terms.front();
  const std::array<Dim, 3> counts = patch_counts(problem, config);
  const plan::Int32s geometry{{counts[0], counts[1], counts[2], problem.images, problem.height, problem.width,
                               problem.padded_height, problem.padded_width, term.window[0].pad_before,
                               term.window[1].pad_before, column_tiles(problem, config), tile_outputs(problem, config),
                               first.stored.group_inputs, tap_pitch(first, term), backwards ? 1 : 0}};
  plan::CudaCall call{.blocks = block_count(problem, config, target),
                      .threads = 128 * config.groups,
                      .shared_bytes = shared_bytes(problem, config),
                      .arguments = {for_tensor_cores(image_map(term, problem, config), term.image.type),
                                    for_tensor_cores(filter_map(first, problem, config), term.image.type), geometry}};
  for (size_t i = 0; i < products.size(); ++i) {
    if (i > 0) add_link_arguments(call, *products[i], products[i - 1]->stored.result);
    if (i > 0 || products.size() == 1) add_result_arguments(call, *products[i]);
    add_epilogue_arguments(call, *products[i]);
  }
  // Other blocks may still need those pixels for their halos.
  if (products.size() > 1 && !call.in_place.empty() && names(first.stored, call.in_place.front().operand)) {
    call.in_place.clear();
  }
  return call;
}

}  // namespace

std::vector<Tactic> patch_tactics(Products products, const plan::Target& target, bool backwards) {
  std::vector<Tactic> tactics;
  if (!has_patches(*products.front()) || (products.size() > 1 && !can_chain(products))) return tactics;
  const PatchProblem problem = problem_of(products);
  std::vector<PatchEpilogue> epilogues;
  for (const ConvolutionOperands* product : products) epilogues.push_back({product->stored.epilogue, product->roles});
  for (const PatchConfig& config : candidates(problem, target)) {
    tactics.push_back({patch_source(problem, config, epilogues),
                       {config.name(), patch_call(products, problem, config, target, backwards),
                        [=](std::span<const int64_t> symbols) { return estimate(problem, config, target, symbols); }}});
  }
  return tactics;
}

}  // namespace trivet::cuda
