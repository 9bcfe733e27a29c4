// Makes batches that a network takes from arrays that may hold any number of samples.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "builder/samples.h"
#include "formats/arrays.h"

namespace trivet::builder {

class BatchCutter {
 public:
  // Told how many of the samples in the arrays have been taken.
  using Tally = std::function<void(size_t done, size_t total)>;

  BatchCutter(const network::Network& network, std::span<const Profile> profiles, BatchVisitor visit);

  // The arrays go by the inputs' names, and others are passed over. One may have its input's axes, one more in front,
  // or all but the batch. Samples that are too few for a batch wait for more.
  void add(const std::string& source, std::vector<formats::StoredArray> arrays, const Tally& tally = {});

  // Hands on the samples that wait, repeated until they fill a batch.
  void flush();

 private:
  struct Input : TensorInfo {
    std::vector<ShapeRange> ranges;  // By profile
    bool has_batch_axis = false;
  };

  // One input's share of some samples, with that input's number of axes.
  struct Part {
    Dims shape;
    formats::ByteStream elements;
    bool is_cut = false;  // Along its first axis; otherwise each batch has the whole of it.
  };

  struct Waiting {
    Dims shape;
    std::vector<std::byte> data;
    bool is_cut = false;
  };

  struct BatchSizes {
    int64_t least, most;
  };

  std::vector<formats::StoredArray> by_input(std::vector<formats::StoredArray> arrays) const;
  std::optional<int64_t> stack_height(std::span<const formats::StoredArray> arrays) const;
  std::optional<int64_t> mark_parts_to_cut(std::span<Part> parts) const;
  BatchSizes batch_sizes(std::span<const Part> parts, int64_t rows) const;
  void add_parts(const std::string& source, std::vector<Part> parts, const Tally& tally);
  void take(const std::string& source, size_t input, Part& part, int64_t rows);
  [[noreturn]] static void fail_as_misshapen(const Input& input, const Dims& shape);

  std::vector<Input> inputs_;
  size_t profile_count_;
  BatchVisitor visit_;

  // The batch that is being filled
  std::vector<Waiting> waiting_;
  std::string first_source_, last_source_;
  int64_t waiting_rows_ = 0, least_rows_ = 0;
};

}  // namespace trivet::builder
