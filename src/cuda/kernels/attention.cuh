// Attention for Hopper. A warpgroup has 64 queries of one head, and walks over the keys a block at a time. It keeps
// each query's largest score, the sum of its weights and its weighted values in registers, so no score reaches memory.
// The warpgroups on a multiprocessor drift apart, and one's softmax then overlaps another's multiplies.
//
// Where queries are few, a block's warpgroups all have the same ones, and each a share of the keys with stages of its
// own. The first then adds up their sums.
//
// Config gives the sizes, and two wgmma instructions for 32 bytes of depth: multiply_keys() and multiply_values().
// Score gives the function of each product of a query and a key; see cuda/tactics/attention_source.cpp for both.
#pragma once

#include "online_softmax.cuh"
#include "tiles.cuh"

struct Sizes {
  int queries, keys, heads;
  int heads_per_group;  // That share their keys and values
};

// Each is [batch, head, token, feature]. In TF32, which wgmma cannot transpose, values are [batch, head, feature, key].
struct Tensors {
  const TensorMap &queries, &keys, &values, &result;
};

template <class Config, class Score>
class Attention : Config {
  using Config::kChunks, Config::kDepthBytes, Config::kFeatures, Config::kGroups, Config::kKeys, Config::kStages;
  using Config::kShares;  // 1, or kGroups
  using Element = typename Config::Element;
  using Result = typename Config::Result;

  static constexpr bool kIsTf32 = sizeof(Element) == 4;
  static constexpr int kBoxColumns = 128 / sizeof(Element), kStepKeys = 32 / sizeof(Element);
  static constexpr int kDepthBoxes = (kDepthBytes + 127) / 128;
  static constexpr int kQueryBoxBytes = 64 * 128, kKeyBoxBytes = kKeys * 128;
  static constexpr int kValueBoxes = ((kIsTf32 ? kKeys : kFeatures) + kBoxColumns - 1) / kBoxColumns;
  static constexpr int kValueBoxBytes = (kIsTf32 ? kFeatures : kKeys) * 128;
  static constexpr int kQueryBytes = kDepthBoxes * kQueryBoxBytes, kKeyBytes = kDepthBoxes * kKeyBoxBytes;
  static constexpr int kValueBytes = kValueBoxes * kValueBoxBytes, kStageBytes = kKeyBytes + kValueBytes;
  static constexpr int kResultBoxes = (kFeatures * sizeof(Result) + 127) / 128;
  using ResultTile = Tile<Result, 64, kResultBoxes * 128 / sizeof(Result)>;

  // Shared memory starts with each warpgroup's queries, which its result overwrites.
  static constexpr int kGroupBytes = kQueryBytes > ResultTile::kBytes ? kQueryBytes : ResultTile::kBytes;
  static constexpr int kQueryGroups = kGroups / kShares;
  // A share's sums overwrite its stages.
  static constexpr int kPartialBytes = kShares > 1 ? 128 * 4 * (kFeatures / 2 + 4) : 0;
  static constexpr int kShareBytes = kStages * kStageBytes > kPartialBytes ? kStages* kStageBytes : kPartialBytes;
  static constexpr int kStagesAt = kQueryGroups * kGroupBytes, kBarriersAt = kStagesAt + kShares * kShareBytes;
  static_assert(kShareBytes % 1024 == 0 && kBarriersAt + 8 * (1 + 3 * kShares * kStages) <= Config::kSharedBytes);

  using Softmax = OnlineSoftmax<Element, kKeys, kFeatures>;
  using Scores = typename Softmax::Scores;
  using Sums = typename Softmax::Sums;
  using Row = SoftmaxRow;

 public:
  // Blocks that are neighbours read the same keys.
  __forceinline__ Attention(char* shared, const Tensors& tensors, const Sizes& sizes)
      : shared_(shared), base_(u32(__cvta_generic_to_shared(shared))), tensors_(tensors), sizes_(sizes) {
    const u32 tiles = (u32(sizes.queries) + kQueryGroups * 64 - 1) / (kQueryGroups * 64), tile = blockIdx.x / kChunks;
    first_ = {int(tile / tiles / sizes.heads), int(tile / tiles % sizes.heads), int(tile % tiles * kQueryGroups * 64)};
    // The shuffle tells the compiler that a warp's threads agree.
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    warp_ = kShares > 1 ? warp % 4 : warp, share_ = kShares > 1 ? warp / 4 : 0;
    key_head_ = u32(first_.head) / sizes.heads_per_group;
  }

  __forceinline__ void run(Score score) const {
    if (threadIdx.x == 0) set_up();
    __syncthreads();
    let_next_kernel_start();
    const int group = warp_ / 4;
    if (group >= busy_groups()) return;
    const bool has_queries = first_.query + warp_ * 16 < sizes_.queries;
    const bool loads = threadIdx.x == share_ * 128;

    Row rows[2];
    Sums sums = {};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      // Queries past the end are not stored, but must not read past the score's operands.
      const int query = min(first_.query + warp_ * 16 + i * 8 + lane() / 4, sizes_.queries - 1);
      rows[i] = {{first_.batch, first_.head, query}, Softmax::minus_infinity(), 0};
    }
    wait_for_earlier_kernels();
    if (loads) load_first_operands();
    score.load_scalars();
    queries_arrived().wait(0);

    Ring<kStages> stage, refilled;
#pragma unroll 1
    for (int key = share_ * kKeys; key < sizes_.keys; key += kShares * kKeys, stage.advance()) {
      if (const int next = key + (kStages - 1) * kShares * kKeys; key >= kShares * kKeys && next < sizes_.keys) {
        if (loads) stage_free()[refilled.index].wait(refilled.lap), load_stage(refilled.index, next);
        __syncwarp();
        refilled.advance();
      }
      Scores scores;
      multiply_keys(scores, group, stage);
      if (has_queries) Softmax::add_keys(score, scores, rows, sums, key, sizes_.keys);
      multiply_values(sums, scores, stage);
      if (lane() == 0) stage_free()[stage.index].arrive();
    }
    if constexpr (kShares > 1) {
      if (share_ != 0) leave_partial_sums(sums, rows);
      __syncthreads();
      if (share_ != 0) return;
      if (has_queries) add_partial_sums(sums, rows);
    }
    store_result(sums, rows, warp_);
  }

 private:
  static __forceinline__ int lane() { return threadIdx.x % 32; }
  // A wide head's features are shared among blocks, each of which computes the scores.
  static __forceinline__ int first_feature() { return blockIdx.x % kChunks * kFeatures; }
  __forceinline__ int busy_groups() const { return min(kQueryGroups, (sizes_.queries - first_.query + 63) / 64); }

  __forceinline__ Barrier queries_arrived() const { return {base_ + kBarriersAt}; }
  __forceinline__ Barrier keys_arrived() const { return queries_arrived()[1 + share_ * 3 * kStages]; }
  __forceinline__ Barrier values_arrived() const { return keys_arrived()[kStages]; }
  __forceinline__ Barrier stage_free() const { return values_arrived()[kStages]; }
  __forceinline__ u32 stage_at(int stage) const {
    return base_ + kStagesAt + share_ * kShareBytes + stage * kStageBytes;
  }

  __forceinline__ void set_up() const {
    queries_arrived().init(1);
#pragma unroll
    for (int share = 0; share < kShares; ++share) {
      for (int stage = 0; stage < kStages; ++stage) {
        const int i = share * 3 * kStages + stage;
        keys_arrived()[i].init(1), values_arrived()[i].init(1), stage_free()[i].init(4 * busy_groups());
      }
    }
    publish_barriers();
    prefetch(tensors_.queries), prefetch(tensors_.keys), prefetch(tensors_.values), prefetch(tensors_.result);
  }

  __forceinline__ void load_first_operands() const {
    if (share_ == 0) queries_arrived().arrive_expecting(busy_groups() * kQueryBytes);
    for (int group = 0; share_ == 0 && group < busy_groups(); ++group) {
      for (int box = 0; box < kDepthBoxes; ++box) {
        load_box(base_ + group * kGroupBytes + box * kQueryBoxBytes, tensors_.queries, box * kBoxColumns,
                 first_.query + group * 64, first_.head, first_.batch, queries_arrived());
      }
    }
    for (int stage = 0, key = share_ * kKeys; stage < kStages && key < sizes_.keys; ++stage, key += kShares * kKeys) {
      load_stage(stage, key);
    }
  }

  __forceinline__ void load_stage(int stage, int key) const {
    const u32 buffer = stage_at(stage);
    keys_arrived()[stage].arrive_expecting(kKeyBytes);
    for (int box = 0; box < kDepthBoxes; ++box) {
      load_box(buffer + box * kKeyBoxBytes, tensors_.keys, box * kBoxColumns, key, key_head_, first_.batch,
               keys_arrived()[stage]);
    }
    values_arrived()[stage].arrive_expecting(kValueBytes);
    for (int box = 0; box < kValueBoxes; ++box) {
      load_box(buffer + kKeyBytes + box * kValueBoxBytes, tensors_.values,
               (kIsTf32 ? key : first_feature()) + box * kBoxColumns, kIsTf32 ? first_feature() : key, key_head_,
               first_.batch, values_arrived()[stage]);
    }
  }

  __forceinline__ void multiply_keys(Scores& scores, int group, Ring<kStages> stage) const {
    const u64 queries = matrix_descriptor<128>(base_ + group * kGroupBytes);
    const u64 keys = matrix_descriptor<128>(stage_at(stage.index));
    keys_arrived()[stage.index].wait(stage.lap);
    begin_multiplies();
#pragma unroll
    for (int byte = 0; byte < kDepthBytes; byte += 32) {
      Config::multiply_keys(scores, queries + (byte / 128 * kQueryBoxBytes + byte % 128) / 16,
                            keys + (byte / 128 * kKeyBoxBytes + byte % 128) / 16, byte);
    }
    end_multiplies();
    wait_for_multiplies<0>();
#pragma unroll
    for (float& each : scores) pin(each);
  }

  __forceinline__ void multiply_values(Sums& sums, const Scores& weights, Ring<kStages> stage) const {
    int words[kKeys / kStepKeys][4];
#pragma unroll
    for (int i = 0; i < kKeys / kStepKeys * 4; ++i) pin(words[i / 4][i % 4] = Softmax::operand_word(weights, i));
#pragma unroll
    for (float& sum : sums) pin(sum);
    const u32 values = stage_at(stage.index) + kKeyBytes;
    values_arrived()[stage.index].wait(stage.lap);
    begin_multiplies();
#pragma unroll
    for (int step = 0; step < kKeys / kStepKeys; ++step) {
      const u64 descriptor = kIsTf32 ? matrix_descriptor<128>(values) + (step / 4 * kValueBoxBytes + step % 4 * 32) / 16
                                     : transposed_descriptor<kValueBoxBytes>(values) + step * kStepKeys * 128 / 16;
      Config::multiply_values(sums, words[step], descriptor, 1);
    }
    end_multiplies();
    wait_for_multiplies<0>();
#pragma unroll
    for (float& sum : sums) pin(sum);
  }

  // Four of a thread's numbers: first those of its rows, and then its sums.
  __forceinline__ float* partial_at(int share, int quad) const {
    return reinterpret_cast<float*>(shared_ + kStagesAt + share * kShareBytes) + (quad * 128 + threadIdx.x % 128) * 4;
  }

  __forceinline__ void leave_partial_sums(const Sums& sums, const Row (&rows)[2]) const {
    synchronize_warpgroup(share_);  // None of its warps reads the values any more.
    const float of_rows[] = {rows[0].largest, rows[1].largest, rows[0].total, rows[1].total};
    store_vector(partial_at(share_, 0), of_rows);
#pragma unroll
    for (int i = 0; i < kFeatures / 2; i += 4) {
      const float quad[] = {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]};
      store_vector(partial_at(share_, 1 + i / 4), quad);
    }
  }

  __forceinline__ void add_partial_sums(Sums& sums, Row (&rows)[2]) const {
#pragma unroll
    for (int share = 1; share < kShares; ++share) {
      const auto of_rows = Vector<float, 4>::load(partial_at(share, 0));
      float own[2], other[2];
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const float largest = fmaxf(rows[row].largest, of_rows.lanes[row]);
        const float origin = largest == Softmax::minus_infinity() ? 0 : largest;
        own[row] = Softmax::exponential(rows[row].largest - origin),
        other[row] = Softmax::exponential(of_rows.lanes[row] - origin);
        rows[row].largest = largest;
        rows[row].total = rows[row].total * own[row] + of_rows.lanes[2 + row] * other[row];
      }
#pragma unroll
      for (int i = 0; i < kFeatures / 2; i += 4) {
        const auto quad = Vector<float, 4>::load(partial_at(share, 1 + i / 4));
#pragma unroll
        for (int j = 0; j < 4; ++j)
          sums[i + j] = sums[i + j] * own[Softmax::row_of(j)] + quad.lanes[j] * other[Softmax::row_of(j)];
      }
    }
  }

  __forceinline__ void store_result(const Sums& sums, const Row (&rows)[2], int warp) const {
    const int group = warp / 4;
    synchronize_warpgroup(group);  // None of its warps reads the queries any more.
    Softmax::template finish<Score>(sums, rows, sizes_.keys, [&](int row, int i, const float(&pair)[2]) {
      store_vector(ResultTile::at(shared_ + group * kGroupBytes, warp % 4 * 16 + row * 8 + lane() / 4, i / 16,
                                  i / 4 % 4 * 8 + lane() % 4 * 2),
                   pair);
    });
    show_to_copy_engine();
    synchronize_warpgroup(group);
    if (threadIdx.x % 128 != 0) return;
    for (int box = 0; box < kResultBoxes; ++box) {
      store_box(tensors_.result, first_feature() + box * ResultTile::kBoxColumns, first_.query + group * 64,
                first_.head, first_.batch, base_ + group * kGroupBytes + box * ResultTile::kBoxBytes);
    }
    wait_for_stores();
  }

  char* const shared_;
  const u32 base_;
  const Tensors& tensors_;
  const Sizes& sizes_;
  Place first_;
  int key_head_;
  int warp_, share_;  // The warp counts among those with queries of their own.
};
