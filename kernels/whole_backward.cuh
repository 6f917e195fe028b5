// Part of day 16: what its two backward kernels share.
// Both have a norm's gain multiplied into a weight: E = weight * gain.
#pragma once

#include "whole_block.cuh"

namespace dl::gpu {

constexpr int warps = block_size / 32, block_rows = 16 * warps;

// g -= r^2 x mean(g x). Four neighbouring lanes share a row.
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

// A load that promises the compiler that this kernel never writes there, so that it may start ahead of earlier stores.
template <typename T>
__device__ T read_only(const T* address) {
#ifdef __CUDA_ARCH__
  return same_bits<T>(__ldg(&address->bits));
#else
  return *address;
#endif
}

// In the two functions below a thread keeps to one column.
template <int W>
constexpr int column_lanes = W == 96 ? 128 : W;

// From dE, whose rows are at sums_of(row): writes dweight = dE * gain, and returns this thread's share of dgain, the
// column sums of dE * weight.
template <int W, typename T, typename SumsOf>
__device__ __forceinline__ float write_weight_gradient(float* dweight, const T* weight, int rows, int width,
                                                       const Matrix& gain, SumsOf sums_of) {
  const int col = threadIdx.x % column_lanes<W>;
  if (col >= width) return 0;
  const float factor = gain ? float(gain.row<T>(0)[col]) : 1;
  float dgain = 0;
#pragma unroll 16
  for (int row = threadIdx.x / column_lanes<W>; row < rows; row += block_size / column_lanes<W>) {
    const float sum = sums_of(row)[col];
    dweight[row * width + col] = sum * factor;
    dgain += sum * float(read_only(weight + row * width + col));
  }
  return dgain;
}

template <int W>
__device__ void write_gain_gradient(const Matrix& parts, float share) {
  float* shares = shared_memory<float>();
  __syncthreads();
  shares[threadIdx.x] = share;
  __syncthreads();
  if (static_cast<int>(threadIdx.x) >= parts.cols) return;
  for (int other = threadIdx.x + column_lanes<W>; other < block_size; other += column_lanes<W>) share += shares[other];
  parts.row<float>(blockIdx.x)[threadIdx.x] = share;
}

}  // namespace dl::gpu
