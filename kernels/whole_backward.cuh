// Part of day 16: what the backward kernels share. All have a norm's gain *folded* into a weight: E = weight * gain.
#pragma once

#include "whole_block.cuh"

namespace dl::gpu {

constexpr int block_warps = block_size / 32, block_rows = 16 * block_warps;

// A chunk's sums, each times its row's factor.
__device__ __forceinline__ Pack<float, 16> values_of(const Sums<16, chunk_units>& sums, RowFactors factors) {
  Pack<float, 16> values;
  for (int i = 0; i < 16; ++i) values[i] = sums.of[0][i / 4][i % 4] * factors[i / 2 % 2];
  return values;
}

// g -= r^2 x mean(g x), with r the row's 1 / rms. Four neighbouring lanes share a row.
template <typename T, int W>
__device__ __forceinline__ void through_norm(Sums<16, W>& g, const HeldRows<W>& x, RowFactors inverse_rms, int width) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float along = 0;
#pragma unroll
    for (int i = 0; i < W / 4; ++i) along += g.of[0][i / 2][2 * half + i % 2] * pair_of<T>(x, i / 2, half)[i % 2];
    along = quick_divide(warp_sum(along, 4), static_cast<float>(width)) * inverse_rms[half] * inverse_rms[half];
#pragma unroll
    for (int i = 0; i < W / 4; ++i) g.of[0][i / 2][2 * half + i % 2] -= pair_of<T>(x, i / 2, half)[i % 2] * along;
  }
}

// A *part* is what one block of threads has summed of a layer's gradients: a matrix `width` wide (FoldedGradient, in
// device/fused_jobs.hpp). A warp's sums go to its element (top, left) and on; only their first `count` rows are wanted.
template <int runs>
__device__ __forceinline__ void write_part(float* part, int width, int top, int left, int count,
                                           const float (&sums)[runs][4]) {
  const int stride = (width + 7) / 8 * 8;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = row_of_value(2 * half);
    float* to = part + ((top + row) * stride + left + col_of_value(0));
#pragma unroll
    for (int j = 0; j < runs; ++j) {
      const Pack<float, 2> pair{sums[j][2 * half], sums[j][2 * half + 1]};
      if (row < count && left + 8 * j < stride) store_aligned(to + 8 * j, pair);
    }
  }
}

// The same for 16 units of a residual block. Its part has the gate's rows, then up's if it is gated, then down^T's.
enum class Weight { gate, up, down };

template <int runs>
__device__ __forceinline__ void write_units(const WholeBlockBackwardJob& job, int part, Weight weight, int unit,
                                            int left, const float (&sums)[runs][4]) {
  const int units = job.layer.units, place = job.layer.gated ? int(weight) : int(weight) / 2;
  if (weight == Weight::up && !job.layer.gated) return;
  write_part(job.parts.row<float>(part), job.x.cols, place * units + unit, left, units - unit, sums);
}

}  // namespace dl::gpu
