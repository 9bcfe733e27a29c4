#include "cuda/jit/source_files.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "cuda/kernels/headers.h"

namespace trivet::cuda {
namespace {

// A line break in a node's name would end the comment, and a backslash could carry it over the next line.
std::string comment(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char letter) { return letter < ' ' || letter == '\\'; }, ' ');
  return formatted("// {}\n", text);
}

}  // namespace

std::vector<lower::SourceFile> source_files(const plan::Plan& plan, const KernelLibrary& library) {
  std::vector<lower::SourceFile> files;
  std::map<int, size_t> file_of_kernel;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    for (const plan::Variant& variant : plan.steps[i].variants) {
      if (!std::holds_alternative<plan::CudaCall>(variant.action)) continue;
      const int kernel = std::get<plan::CudaCall>(variant.action).kernel;
      const auto [entry, is_new] = file_of_kernel.try_emplace(kernel, files.size());
      if (is_new) files.push_back({formatted("kernel_{:03}.cu", files.size()), ""});
      files[entry->second].text += comment(formatted("Step {}: {} ({})", i, plan.steps[i].name, variant.tactic));
    }
  }
  if (files.empty()) return {};
  for (const auto& [kernel, file] : file_of_kernel) files[file].text += library.source(kernel);
  for (const KernelHeader& header : kernel_headers()) files.push_back({header.name, header.text});
  return files;
}

}  // namespace trivet::cuda
