// Part of days 15 and 16: the steps of a residual block that are not products, done on values that a kernel already
// has.
#pragma once

#include "device/fused_jobs.hpp"
#include "reduce.cuh"
#include "tiles.cuh"

namespace dl::gpu {

// RMSNorm of a tile's rows, in place; `width` of its columns are real. Each row gets an equal part of the team, which
// must have a thread or more for each. finish(row, col, pack) may change each pack before it is stored.
// Returns 1 / rms of this thread's row.
template <typename T, typename Finish>
__device__ __forceinline__ float normalize_rows(Tile<T> tile, int64_t width, float eps, Team team, Finish finish) {
  const int lanes = team.size / tile.rows, row = team.member / lanes, first = team.member % lanes * 8;
  float squares = 0;
#pragma unroll 4
  for (int col = first; col < tile.cols; col += lanes * 8) {
    const Pack<float, 8> x = load_aligned<8>(tile.at(row, col));
    for (int i = 0; i < 8; ++i) squares += x[i] * x[i];
  }
  const float inverse_rms = inverse_rms_of(warp_sum(squares, lanes), width, eps);
#pragma unroll 2
  for (int col = first; col < tile.cols; col += lanes * 8) {
    Pack<float, 8> x = load_aligned<8>(tile.at(row, col));
    for (int i = 0; i < 8; ++i) x[i] *= inverse_rms;
    finish(row, col, x);
    store_aligned(tile.at(row, col), x);
  }
  return inverse_rms;
}

// N units of a hidden layer. A plain layer is a gated one whose `up` is 1. index(i) gives unit i's place in the whole
// [rows, hidden] matrix, which decides whether it is dropped.
template <int N>
struct HiddenUnits {
  using Values = Pack<float, N>;
  Values gate, up;

  template <typename Index>
  __device__ __forceinline__ Values forward(const HiddenLayer& layer, uint64_t key, Index index) const {
    Values h;
    with_activation(layer.activation, [&](auto f) {
#pragma unroll
      for (int i = 0; i < N; ++i) h[i] = gate_value(f, gate[i], layer.gated ? up[i] : 1.0F);
    });
    drop(h, layer, key, index);
    return h;
  }

  // Turns gate and up into their gradients. It returns h too, which costs next to nothing more.
  template <typename Index>
  __device__ __forceinline__ Values backward(const HiddenLayer& layer, uint64_t key, Index index, Values dh) {
    Values h;
    drop(dh, layer, key, index);
    if (!layer.gated) {
      for (int i = 0; i < N; ++i) up[i] = 1;
    }
    with_activation(layer.activation, [&](auto f) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const GateGradients<float> d = gate_gradients(f, gate[i], up[i], dh[i]);
        h[i] = gate_value(f, gate[i], up[i]);
        gate[i] = d.gate;
        up[i] = d.up;
      }
    });
    drop(h, layer, key, index);
    return h;
  }

 private:
  template <typename Index>
  __device__ __forceinline__ static void drop(Values& values, const HiddenLayer& layer, uint64_t key, Index index) {
    if (layer.dropout.key == nullptr) return;
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] *= layer.dropout.factor<float>(key, index(i));
  }
};

__device__ inline uint64_t dropout_key(const HiddenLayer& layer) {
  return layer.dropout.key != nullptr ? *layer.dropout.key : 0;
}

}  // namespace dl::gpu
