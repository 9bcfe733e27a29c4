#include "base/error.h"
#include "base/log.h"
#include "passes/passes.h"

namespace trivet::passes {

void optimize(graph::Graph& graph, const Options& options, const Logger& logger) {
  const Precisions& precisions = options.precisions;
  const bool fuses = options.rewrites && options.has_attention_kernel != nullptr;
  const struct {
    const char* name;
    std::function<void(graph::Graph&)> run;
    bool wanted = true;
  } pipeline[] = {
      {"simplify", simplify, options.rewrites},
      {"unflatten_products", unflatten_products, options.rewrites},
      {"fold_scales", [&](graph::Graph& g) { fold_scales(g, precisions); }, options.rewrites},
      {"merge_summed_convolutions", [&](graph::Graph& g) { merge_summed_convolutions(g, precisions); },
       options.rewrites},
      {"before_precision", options.before_precision, options.before_precision != nullptr},
      {"quantize", [&](graph::Graph& g) { quantize(g, precisions, logger); }},
      {"use_narrow_products", [&](graph::Graph& g) { use_narrow_products(g, precisions.kernels); }, options.rewrites},
      {"fold_requantization", fold_requantization, options.rewrites},
      {"narrow_floats", [&](graph::Graph& g) { narrow_floats(g, precisions, logger); }},
      {"fuse_attention", [&](graph::Graph& g) { fuse_attention(g, precisions, options.has_attention_kernel); }, fuses},
      {"merge_projections", [&](graph::Graph& g) { merge_projections(g, precisions); }, fuses},
      {"split_wide_concats", split_wide_concats},
      {"decompose_softmax", decompose_softmax},
      {"split_long_reductions", split_long_reductions, options.rewrites},
  };
  within("internal error in the imported graph", [&] { verify(graph); });
  bool is_late = false;
  for (const auto& pass : pipeline) {
    is_late = is_late || std::string_view(pass.name) == "before_precision";
    if (is_late && options.stops_before_precision) return;
    if (options.after_precision && std::string_view(pass.name) == "fuse_attention") options.after_precision(graph);
    if (!pass.wanted) continue;
    const size_t before = graph.node_count();
    within(formatted("internal error in the pass {}", pass.name), [&] {
      pass.run(graph);
      // Nodes never change, so without new ones there is nothing more to verify.
      if (graph.node_count() > before) verify(graph);
    });
    log(logger, Severity::Verbose, "The pass {} made {} nodes", pass.name, graph.node_count() - before);
    if (is_late && options.after_late_pass) options.after_late_pass(graph);
  }
}

}  // namespace trivet::passes
