// Part of day 20a.3: what forward keeps for backward, and what both need to know of a hidden layer. What is kept
// has room for whole clusters of 32 rows, so stores need not stop at the batch's end.
#pragma once

#include "cluster.cuh"

namespace dl::gpu {

// Keeps a box for the weights' gradients: as the columns from `unit` on of one of `halves` matrices side by side, each
// padded to a multiple of 8 columns. A thread moves 16 bytes in each of two rows.
__device__ inline void keep_units(void* kept, RowBox& box, int units, int unit, int half = 0, int halves = 1) {
  const int cols = (units + 7) / 8 * 8, col = threadIdx.x % 8 * 8;
  if (kept == nullptr || unit + col >= cols) return;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int row = threadIdx.x / 8 + 16 * i;
    const int64_t at = (int64_t{top_row() + row} * halves + half) * cols + unit + col;
    static_cast<Words*>(kept)[at / 8] = *reinterpret_cast<const Words*>(box.at(row, col));
  }
}

// A thread's values of z, rounded: two runs of 8 for each half. Only the same thread of backward reads them, so they
// are stored as [cluster][chunk][run][thread], and not by rows.
struct KeptZ {
  Words runs[4] = {};

  __device__ void store(const StackLayer& layer, int unit) const {
    Words* place = place_of(layer, unit);
#pragma unroll
    for (int run = 0; run < 4; ++run) {
      if (is_there(layer, unit, run)) place[run * consumers] = runs[run];
    }
  }
  __device__ void load(const StackLayer& layer, int unit) {
    const Words* place = place_of(layer, unit);
#pragma unroll
    for (int run = 0; run < 4; ++run) {
      if (is_there(layer, unit, run)) runs[run] = place[run * consumers];
    }
  }

  template <typename T>
  __device__ void set(int half, const PieceValues& z) {
    for (int s = 0; s < 2; ++s) runs[2 * half + s] = same_bits<Words>(fragment_of<T>(z, s));
  }
  template <typename T>
  __device__ PieceValues get(int half) const {
    return floats_of<T>(same_bits<Vec<uint32_t, 8>>(Vec<Words, 2>{runs[2 * half], runs[2 * half + 1]}));
  }

 private:
  __device__ static bool is_there(const StackLayer& layer, int unit, int run) {
    return layer.z != nullptr && unit < layer.hidden.units && (run < 2 || layer.hidden.gated);
  }
  __device__ static Words* place_of(const StackLayer& layer, int unit) {
    const unsigned chunks = (layer.hidden.units + chunk - 1U) / chunk, runs = layer.hidden.gated ? 4 : 2;
    return static_cast<Words*>(layer.z) +
           ((blockIdx.x / cluster_blocks * chunks + unit / unsigned{chunk}) * runs * consumers + threadIdx.x);
  }
};

// A jump into code that has not been fetched yet costs a trip to the L2 cache, and a hidden layer has several: over
// dropout, and to its activation and back. So for the usual layers there are kernels that know the activation, and for
// the commonest, that there is no dropout. `Known` is this struct, or void.
template <typename F, bool may_drop>
struct KnownLayer {
  __device__ static HiddenLayer of(const HiddenLayer& given) {
    return {given.units, F{}, given.gated, may_drop ? given.dropout : DropoutMask{}};
  }
};

template <typename Known>
__device__ __forceinline__ HiddenLayer hidden_of(const StackLayer& layer) {
  if constexpr (std::is_void_v<Known>)
    return layer.hidden;
  else
    return Known::of(layer.hidden);
}

// The place of value i in the whole hidden layer, for dropout.
struct TransposedIndex {
  int unit, units;
  __device__ uint32_t operator()(int i) const {
    return static_cast<uint32_t>(top_row() + col_of_value(i)) * units + unit + unit_of_value(i);
  }
};

}  // namespace dl::gpu
