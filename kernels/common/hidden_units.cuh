// Day 15a.1: the gate as an epilogue. Read common/lane_values.cuh after this.
//
// After day 14's product, a lane has some elements of z in its registers. If it has the gate and the up of the same
// units, it can make their h on the spot. This file does that for any N values, wherever they lie in the matrix, and
// the next says where they lie. All later days use both.
//
// A HiddenLayer (src/fused/jobs.hpp) has the number of `units`, the `activation`, whether it is `gated`, and a
// `dropout`, whose `key` is null if there is none. keeps(key, i) is day 12's test of element i, and `scale` its factor.
#pragma once

#include "quick_activations.cuh"
#include "reduce.cuh"
#include "tile_products.cuh"

namespace dl::gpu {

// N units of a hidden layer. A plain layer is a gated one whose `up` is 1. index(i) gives unit i's place in the whole
// [rows, units] matrix, which with the key decides whether it is dropped (day 12).
//
// with_activation<Half, true> is day 1's visit() with its cheapest formulas: for a result of 16 bits, of either type,
// and an input that is finite.
template <int N>
struct HiddenUnits {
  using Values = Vec<float, N>;
  Values gate, up;

  HiddenUnits() = default;
  __device__ explicit HiddenUnits(const Values& gate) : gate(gate) {
    for (int i = 0; i < N; ++i) up[i] = 1;
  }

  template <typename Index>
  __device__ __forceinline__ Values forward(const HiddenLayer& layer, uint64_t key, Index index) const {
    Values h;
    with_activation<Half, true>(layer.activation, [&](auto f) {
#pragma unroll
      for (int i = 0; i < N; ++i) h[i] = gate_value(f, gate[i], up[i]);
    });
    if (layer.dropout.key != nullptr) drop(h, layer, kept_units(layer, key, index));
    return h;
  }

  // Turns gate and up into their gradients. It returns h too, which costs next to nothing more.
  template <typename Index>
  __device__ __forceinline__ Values backward(const HiddenLayer& layer, uint64_t key, Index index, Values dh) {
    uint32_t kept = 0;
    if (layer.dropout.key != nullptr) drop(dh, layer, kept = kept_units(layer, key, index));
    Values h;
    with_activation<Half, true>(layer.activation, [&](auto f) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const GateGradients<float> d = gate_gradients(f, gate[i], up[i], dh[i]);
        h[i] = gate_value(f, gate[i], up[i]);
        gate[i] = d.gate;
        up[i] = d.up;
      }
    });
    if (layer.dropout.key != nullptr) drop(h, layer, kept);
    return h;
  }

 private:
  // A bit for each unit.
  template <typename Index>
  __device__ __forceinline__ static uint32_t kept_units(const HiddenLayer& layer, uint64_t key, Index index) {
    uint32_t kept = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) kept |= layer.dropout.keeps(key, index(i)) ? 1U << i : 0;
    return kept;
  }

  __device__ __forceinline__ static void drop(Values& values, const HiddenLayer& layer, uint32_t kept) {
    const auto scale = static_cast<float>(layer.dropout.scale);
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] *= (kept & 1U << i) != 0 ? scale : 0;
  }
};

__device__ inline uint64_t dropout_key(const HiddenLayer& layer) {
  return layer.dropout.key != nullptr ? *layer.dropout.key : 0;
}

// ---- For the norm: a sum of squares, and multiplying by the gain.

template <int N>
__device__ __forceinline__ float sum_of_squares(const Vec<float, N>& x) {
  float sum = 0;
  for (int i = 0; i < N; ++i) sum += x[i] * x[i];
  return sum;
}

// For days 18 and 20. Eight numbers of a row, or zeros past the matrix's ends.
template <typename T>
__device__ __forceinline__ Words eight_of(const Matrix& matrix, int row, int col) {
  return row < matrix.rows && col < matrix.cols ? *reinterpret_cast<const Words*>(matrix.row<T>(row) + col) : Words{};
}

// For days 17 and 18. Bytes that nothing needs again soon are `passing`: __stcs() is a store that marks them as the
// first to leave the L2 cache.
__device__ inline void store_words(void* to, const Words& words, [[maybe_unused]] bool passing) {
#ifdef __CUDA_ARCH__
  if (passing) return __stcs(static_cast<uint4*>(to), same_bits<uint4>(words));
#endif
  store_whole(to, words);
}

// Eight elements of 16 bits, and eight others: element i becomes op(words' i, others' i). The hardware adds and
// multiplies 16-bit pairs as they are, with the same one rounding as by way of floats.
template <typename T, typename Op>
__device__ __forceinline__ Words combined(Words words, const Words& others, Op op) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  using Pair = std::conditional_t<std::is_same_v<T, Half>, __half2, __nv_bfloat162>;
  for (int i = 0; i < 4; ++i) words[i] = same_bits<uint32_t>(op(same_bits<Pair>(words[i]), same_bits<Pair>(others[i])));
#else
  for (int i = 0; i < 4; ++i) {
    const Vec<float, 2> own = unpack_pair<T>(words[i]), other = unpack_pair<T>(others[i]);
    words[i] = pack_pair<T>(op(own[0], other[0]), op(own[1], other[1]));
  }
#endif
  return words;
}

template <typename T>
__device__ __forceinline__ Words product_of(const Words& words, const Words& factors) {
  return combined<T>(words, factors, [](auto a, auto b) { return a * b; });
}

template <typename T>
__device__ __forceinline__ void multiply_in_place(T* values, const T* factors) {
  Words& words = *reinterpret_cast<Words*>(values);
  words = product_of<T>(words, *reinterpret_cast<const Words*>(factors));
}

}  // namespace dl::gpu
