#include "builder/samples.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/folder.h"
#include "base/interrupt.h"
#include "builder/batch_cutter.h"
#include "formats/weight_file.h"

namespace trivet::builder {
namespace {

namespace fs = std::filesystem;
using Tally = BatchCutter::Tally;

std::vector<fs::path> files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  for (const fs::path& file : list_folder(folder, error)) {
    const bool is_hidden = file.filename().native().starts_with('.');
    if (!is_hidden && (file.extension() == ".npy" || file.extension() == ".npz")) files.push_back(file);
  }
  if (error) fail("{}: cannot list the folder: {}", folder.native(), error.message());
  if (files.empty()) fail("{}: the calibration data is empty: this folder has no .npy or .npz file", folder.native());
  std::ranges::sort(files);
  return files;
}

void read_file(const fs::path& file, BatchCutter& cutter, const Tally& tally) {
  const Bytes bytes = map_file(file);
  cutter.add(file.native(), within(file.native(), [&] { return formats::open_arrays(bytes); }), tally);
}

void read_path(const fs::path& path, BatchCutter& cutter, const Tally& tally) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return read_file(path, cutter, tally);
  const std::vector<fs::path> files = files_in(path);
  for (size_t i = 0; i < files.size(); ++i) {
    read_file(files[i], cutter, {});
    tally(i + 1, files.size());
  }
}

formats::StoredArray as_array(const TensorView& view) {
  const size_t bytes = formats::tensor_bytes(view.type, view.shape);
  if (bytes > 0 && view.data == nullptr) fail("its address is null");
  return {view.name, view.type, "of no known type", view.shape,
          formats::stream_of(Bytes(nullptr, {static_cast<const std::byte*>(view.data), bytes}))};
}

void read_source(const BatchSource& next, BatchCutter& cutter, const Tally& tally) {
  for (size_t done = 0;; ++done) {
    const Result<std::optional<Batch>> result = next();
    const std::string numbered = formatted("calibration batch {}", done);
    if (!result) fail("{}: {}", numbered, result.message());
    const std::optional<Batch>& batch = *result;
    if (!batch && done == 0) fail("the calibration data is empty: it gave no batch. Was it read once already?");
    if (!batch) return tally(done, done);

    const std::string& source = batch->source.empty() ? numbered : batch->source;
    std::vector<formats::StoredArray> arrays;
    for (const TensorView& view : batch->inputs) {
      arrays.push_back(within(formatted(R"({}: input "{}")", source, view.name), [&] { return as_array(view); }));
    }
    cutter.add(source, std::move(arrays));
    tally(done + 1, 0);
  }
}

}  // namespace

void read_samples(const network::Network& network, std::span<const Profile> profiles, const Calibration& calibration,
                  const Progress& progress, std::string_view phase, const BatchVisitor& visit) {
  BatchCutter cutter(network, profiles, visit);
  const Tally tally = [&](size_t done, size_t total) {
    stop_if_interrupted();
    if (progress) progress(phase, done, total);
  };
  if (calibration.batches) {
    read_source(calibration.batches, cutter, tally);
  } else {
    read_path(calibration.data, cutter, tally);
  }
  cutter.flush();
}

}  // namespace trivet::builder
