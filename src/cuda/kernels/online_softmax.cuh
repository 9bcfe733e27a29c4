// The softmax of the attention kernels, which see a block of keys at a time. The tensor cores give a thread one pair of
// each 8 columns, in each of two rows that are 8 apart; four neighbouring threads share those rows.
#pragma once

#include "ampere.cuh"
#include "quick_math.cuh"

struct Place {
  int batch, head, query;
};

struct SoftmaxRow {
  Place place;
  float largest, total;  // The total is of this thread's columns only.
};

template <class Element, int Keys, int Features>
struct OnlineSoftmax {
  using Scores = float[Keys / 2];
  using Sums = float[Features / 2];
  using Row = SoftmaxRow;

  static __forceinline__ int row_of(int i) { return i / 2 % 2; }
  static __forceinline__ float minus_infinity() { return same_bits<float>(0xFF800000); }
  static __forceinline__ float exponential(float x) { return flushed_power_of_two(x * 1.4426950409f); }

  // From the products of queries and keys to weights.
  template <class Score>
  static __forceinline__ void add_keys(const Score& score, Scores& scores, Row (&rows)[2], Sums& sums, int first_key,
                                       int keys) {
    if (first_key + Keys <= keys) {
      apply<false>(score, scores, rows, first_key, keys);
    } else {
      apply<true>(score, scores, rows, first_key, keys);
    }
    weigh(scores, rows, sums);
  }

  template <bool IsRagged, class Score>
  static __forceinline__ void apply(const Score& score, Scores& scores, const Row (&rows)[2], int first_key, int keys) {
#pragma unroll
    for (int i = 0; i < Keys / 2; ++i) {
      const int pair = first_key + threadIdx.x % 4 * 2 + i / 4 * 8;
      scores[i] = score(scores[i], rows[row_of(i)].place, IsRagged ? min(pair, (keys - 1) & ~1) : pair, i % 2);
      if (IsRagged && pair + i % 2 >= keys) scores[i] = minus_infinity();
    }
  }

  // Turns scores into weights, relative to the largest so far. The subtraction is fused with no
  // multiplication, so that a row which a huge finite number masks wholly has equal weights, and no NaN.
  static __forceinline__ void weigh(Scores& scores, Row (&rows)[2], Sums& sums) {
    float origin[2], shrink[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float even = rows[row].largest, odd = even;
#pragma unroll
      for (int i = 2 * row; i < Keys / 2; i += 4) even = fmaxf(even, scores[i]), odd = fmaxf(odd, scores[i + 1]);
      float largest = fmaxf(even, odd);
      largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, 1));
      largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, 2));
      origin[row] = largest == minus_infinity() ? 0 : largest;
      shrink[row] = exponential(rows[row].largest - origin[row]);
      rows[row].largest = largest;
      rows[row].total *= shrink[row];
    }
#pragma unroll
    for (int i = 0; i < Keys / 2; ++i) {
      scores[i] = exponential(__fsub_rn(scores[i], origin[row_of(i)]));
      rows[row_of(i)].total += scores[i];
    }
#pragma unroll
    for (int i = 0; i < Features / 2; ++i) sums[i] *= shrink[row_of(i)];
  }

  // In 16 bits the weights lie just as the tensor cores want their left operand. In TF32 they take a pair's members to
  // be 4 columns apart, so the values were stored in that order.
  static __forceinline__ u32 operand_word(const Scores& weights, int i) {
    if constexpr (sizeof(Element) == 4) {
      return round_to_tf32(weights[i / 4 * 4 + i % 2 * 2 + i / 2 % 2]);
    } else {
      const float pair[] = {weights[2 * i], weights[2 * i + 1]};
      Vector<Element, 2> packed;
      store_vector(packed.lanes, pair);
      return packed.packed[0];
    }
  }

  // Calls store(row, i, pair) with the results of sums i and i + 1.
  template <class Score, class Store>
  static __forceinline__ void finish(const Sums& sums, const Row (&rows)[2], int keys, Store store) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float total = rows[row].total;
      total += __shfl_xor_sync(~0u, total, 1);
      total += __shfl_xor_sync(~0u, total, 2);
      const bool gives_zeros =
          keys == 0 || (Score::kZerosIfMasked && total == 0) || (Score::kZerosForNan && total != total);
      const float scale = __fdividef(1, total);
#pragma unroll
      for (int i = 2 * row; i < Features / 2; i += 4) {
        const float pair[] = {gives_zeros ? 0 : sums[i] * scale, gives_zeros ? 0 : sums[i + 1] * scale};
        store(row, i, pair);
      }
    }
  }
};
