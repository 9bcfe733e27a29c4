// Attention for any GPU with tensor cores. A warp has one or two slabs of 16 queries of one head, and walks over the
// keys a block at a time, so no score reaches memory. A block's values arrive while its keys are multiplied, and the
// next keys while those values are.
//
// Config gives the sizes and types, and Score the function of each product; see cuda/tactics/mma_attention.cpp.
#pragma once

#include "fragments.cuh"
#include "online_softmax.cuh"

// Each tensor is [batch, head, token, feature]. In TF32, which ldmatrix cannot transpose, values are
// [batch, head, feature, key].
struct MmaAttentionSizes {
  int queries, keys, heads;
  int heads_per_group;  // That share their keys and values
  int depth, features;
  Place query_strides, key_strides, value_strides, result_strides;
};

template <class Config, class Score>
struct MmaAttention : Config {
  using Config::kChunks, Config::kDepthBytes, Config::kFeatures, Config::kKeys, Config::kSlabs, Config::kWarps;
  using Element = typename Config::Element;
  using Result = typename Config::Result;
  using Operand = Fragment<Config>;
  using Softmax = OnlineSoftmax<Element, kKeys, kFeatures>;
  using Scores = typename Softmax::Scores[kSlabs];
  using Sums = typename Softmax::Sums[kSlabs];

  static constexpr bool kIsTf32 = sizeof(Element) == 4;
  static constexpr int kSize = sizeof(Element), kQueries = 16 * kSlabs * kWarps;
  static constexpr int kValueRows = kIsTf32 ? kFeatures : kKeys, kValueBytes = (kIsTf32 ? kKeys : kFeatures) * kSize;
  // Rows are an odd number of pieces apart, so that the same piece of 8 rows lies in different banks.
  static constexpr int kPitch = kDepthBytes + 16, kValuePitch = kValueBytes + 16;
  static constexpr int kKeysAt = kQueries * kPitch, kValuesAt = kKeysAt + kKeys * kPitch;
  static_assert(kValuesAt + kValueRows * kValuePitch <= Config::kSharedBytes);

  // Blocks that are neighbours read the same keys. A wide head's features are shared among blocks.
  __forceinline__ void compute(Score score) const {
    let_next_kernel_start();
    const u32 tiles = (u32(sizes.queries) + kQueries - 1) / kQueries, tile = blockIdx.x / kChunks;
    const Place first{int(tile / tiles / sizes.heads), int(tile / tiles % sizes.heads), int(tile % tiles * kQueries)};
    const Place group{first.batch, int(u32(first.head) / sizes.heads_per_group), 0};
    const int own_query = first.query + warp_row() + threadIdx.x % 32 / 4;
    const bool has_queries = first.query + warp_row() < sizes.queries;

    SoftmaxRow rows[kSlabs][2];
    Sums sums = {};
#pragma unroll
    for (int i = 0; i < 2 * kSlabs; ++i) {
      // Queries past the end are not stored, but must not read past the score's operands.
      const int query = min(own_query + 8 * i, sizes.queries - 1);
      rows[i / 2][i % 2] = {{first.batch, first.head, query}, Softmax::minus_infinity(), 0};
    }
    wait_for_earlier_kernels();
    load_tile<kQueries, kDepthBytes>(0, queries + offset(first, sizes.query_strides), sizes.query_strides.query,
                                     sizes.queries - first.query, sizes.depth);
    load_keys(group, 0);
    score.load_scalars();

#pragma unroll 1
    for (int key = 0; key < sizes.keys; key += kKeys) {
      Copy<Config>::template wait_for_block<0>();
      load_values(group, key);
      Scores scores = {};
      if (has_queries) multiply_keys(scores);
      Copy<Config>::template wait_for_block<0>();
      if (key + kKeys < sizes.keys) load_keys(group, key + kKeys);
      if (!has_queries) continue;
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab)
        Softmax::add_keys(score, scores[slab], rows[slab], sums[slab], key, sizes.keys);
      multiply_values(sums, scores);
    }
    Copy<Config>::drain();

#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      Softmax::template finish<Score>(sums[slab], rows[slab], sizes.keys, [&](int row, int i, const float(&pair)[2]) {
        const Place place{first.batch, first.head, own_query + slab * 16 + row * 8};
        const int feature = first_feature() + i / 4 * 8 + threadIdx.x % 4 * 2;
        if (place.query < sizes.queries && feature < sizes.features) {
          store_vector(result + offset(place, sizes.result_strides) + feature, pair);
        }
      });
    }
  }

  static __forceinline__ int warp_row() { return threadIdx.x / 32 * 16 * kSlabs; }
  static __forceinline__ int first_feature() { return blockIdx.x % kChunks * kFeatures; }
  static __forceinline__ i64 offset(Place place, const Place& strides) {
    return i64(place.batch) * strides.batch + i64(place.head) * strides.head + i64(place.query) * strides.query;
  }

  // Eight threads copy 128 bytes of a row. What lies past `rows` or `columns` becomes zeros.
  template <int Rows, int Bytes>
  static __forceinline__ void load_tile(int at, const Element* from, int pitch, int rows, int columns) {
    constexpr int kPassRows = 4 * kWarps, kPasses = (Rows + kPassRows - 1) / kPassRows;
    constexpr int kUnrolled = Bytes <= 256 ? 2 : 1;
    const int row = threadIdx.x / 8;
#pragma unroll kUnrolled
    for (int band = 0; band < Bytes; band += 128) {
      const int byte = band + threadIdx.x % 8 * 16;
      if (Bytes % 128 != 0 && byte >= Bytes) break;
      const auto target = [&](int pass) {
        return start_of_shared_memory() + at + (row + pass * kPassRows) * (Bytes + 16) + byte;
      };
      const auto exists = [&](int pass) { return (pass + 1) * kPassRows <= Rows || row + pass * kPassRows < Rows; };
      Copy<Config> copies[kPasses];
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        const int own = row + pass * kPassRows;
        const auto* source = reinterpret_cast<const uint4*>(from + byte / kSize + i64(own) * pitch);
        if (exists(pass))
          copies[pass].start(target(pass), source, (own < rows) & (byte < columns * kSize), columns * kSize - byte);
      }
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        if (exists(pass)) copies[pass].finish(target(pass));
      }
    }
    Copy<Config>::end_batch();
  }

  __forceinline__ void load_keys(Place group, int key) const {
    const Element* from = keys + offset({group.batch, group.head, key}, sizes.key_strides);
    load_tile<kKeys, kDepthBytes>(kKeysAt, from, sizes.key_strides.query, sizes.keys - key, sizes.depth);
  }

  __forceinline__ void load_values(Place group, int key) const {
    const int row = kIsTf32 ? first_feature() : key, column = kIsTf32 ? key : first_feature();
    const int rows = kIsTf32 ? sizes.features : sizes.keys, columns = kIsTf32 ? (sizes.keys + 7) & ~7 : sizes.features;
    load_tile<kValueRows, kValueBytes>(
        kValuesAt, values + offset({group.batch, group.head, row}, sizes.value_strides) + column,
        sizes.value_strides.query, rows - row, min(columns - column, kValueBytes / kSize));
  }

  static __forceinline__ void multiply_keys(Scores& scores) {
    const u32 query = start_of_shared_memory() + (warp_row() + Operand::left_row()) * kPitch + Operand::left_byte();
    const u32 key = start_of_shared_memory() + kKeysAt + Operand::right_row() * kPitch + Operand::right_byte();
    constexpr int kUnrolled = kDepthBytes <= 256 ? 8 : 2;
#pragma unroll kUnrolled
    for (int byte = 0; byte < kDepthBytes; byte += 32) {
      Operand left[kSlabs], right;
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) left[slab].load(query + slab * 16 * kPitch + byte), left[slab].round();
#pragma unroll
      for (int strip = 0; strip < kKeys / 16; ++strip) {
        right.load(key + strip * 16 * kPitch + byte), right.round();
#pragma unroll
        for (int slab = 0; slab < kSlabs; ++slab) multiply_add(scores[slab] + 8 * strip, left[slab], right);
      }
    }
  }

  static __forceinline__ void multiply_values(Sums& sums, const Scores& weights) {
    // Transposing swaps the roles of rows and bytes, so values of 16 bits are addressed as a left operand is.
    const u32 value = start_of_shared_memory() + kValuesAt +
                      (kIsTf32 ? Operand::right_row() * kValuePitch + Operand::right_byte()
                               : Operand::left_row() * kValuePitch + Operand::left_byte());
#pragma unroll
    for (int step = 0; step < kKeys * kSize / 32; ++step) {
      Operand left[kSlabs], right;
#pragma unroll
      for (int i = 0; i < 4 * kSlabs; ++i)
        left[i / 4].words[i % 4] = Softmax::operand_word(weights[i / 4], 4 * step + i % 4);
#pragma unroll
      for (int strip = 0; strip < kFeatures / 16; ++strip) {
        if constexpr (kIsTf32) {
          right.load(value + strip * 16 * kValuePitch + step * 32), right.round();
        } else {
          load_transposed_matrices(right.words, value + step * 16 * kValuePitch + strip * 32);
        }
#pragma unroll
        for (int slab = 0; slab < kSlabs; ++slab) multiply_add(sums[slab] + 8 * strip, left[slab], right);
      }
    }
  }

  const Element *queries, *keys, *values;
  Result* result;
  const MmaAttentionSizes& sizes;
};
