// Part of day 15: where the slices leave their shares, and how those are added up.
#pragma once

#include "lane_values.cuh"
#include "slicing.cuh"

namespace dl::gpu {

// A matrix that only these kernels read is kept square by square, just as the lanes hold it. So a lane moves its
// fragment with one access of 16 bytes, and a warp's accesses lie side by side. Each square has `layers`: gate and up,
// or the shares of all the slices.
struct SquareMatrix {
  Words* data;
  int squares_across, layers;

  // The square that holds element (top, left).
  __device__ Words* at(int top, int left, int layer) const {
    return data + (int64_t{(top >> 4) * squares_across + (left >> 4)} * (32 * layers) + 32 * layer);
  }
};

// Room for the shares. Going back, each slice also leaves one number for each row (day15_backward.cu).
struct Shares : SquareMatrix {
  float* dots;

  Shares(const Slicing& slicing, int rows) {
    const int64_t all_rows = round_up(rows, slicing.rows) * slicing.slices, words = all_rows * slicing.width / 8;
    data = workspace<Words>(words + all_rows / 4);
    squares_across = slicing.width / 16;
    layers = slicing.slices;
    dots = reinterpret_cast<float*>(data + words);
  }
};

// How many shares a thread asks for at once. Even those that it skips cost instructions, so there are two kernels.
constexpr int few_shares = 8, many_shares = 20;

// For the kernels that add up the shares. With so little work, their time is that of one thread's instructions. So a
// block has just one square, and a thread one word of it: two neighbouring numbers. Thread t has word t % 4 of lane t /
// 4, so a row lies with 8 threads that are 2 apart.
template <typename T>
struct OwnPair {
  static constexpr int threads = 128;
  static dim3 grid(const Matrix& matrix) { return dim3(divide_up(matrix.rows, 16), divide_up(matrix.cols, 16)); }

  const int square_row = threadIdx.x / 16 + threadIdx.x % 2 * 8,
            square_col = threadIdx.x / 4 % 4 * 2 + threadIdx.x / 2 % 2 * 8;
  const int row = 16 * blockIdx.x + square_row, col = 16 * blockIdx.y + square_col;
  const bool has_first, has_second;
  const uint32_t* own_shares;

  __device__ OwnPair(const Matrix& x, const Shares& shares)
      : has_first(row < x.rows && col < x.cols),
        has_second(row < x.rows && col + 1 < x.cols),
        own_shares(reinterpret_cast<const uint32_t*>(shares.at(row, col, 0)) + threadIdx.x) {}

  __device__ T* in(const Matrix& matrix) const { return matrix.row<T>(row) + col; }

  // As they are stored: making floats of them would wait for the loads.
  __device__ __forceinline__ Pack<T, 2> load(const T* from) const {
    return {has_first ? from[0] : T{}, has_second ? from[1] : T{}};
  }

  __device__ __forceinline__ void store(T* to, Pack<float, 2> pair) const {
    if (has_second && is_aligned(to, 4)) return store_aligned(to, pair);
    if (has_first) to[0] = T(pair[0]);
    if (has_second) to[1] = T(pair[1]);
  }

  // In the slices' order, so that the sum never varies. A whole batch is on its way before the first is used.
  template <int batch>
  __device__ __forceinline__ Pack<float, 2> sum_of_shares(int slices) const {
    Pack<float, 2> sum{};
    const uint32_t* next = own_shares;
#pragma unroll 1
    for (; slices > 0; slices -= batch, next += threads * batch) {
      uint32_t words[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) words[i] = i < slices ? next[threads * i] : 0;
      for (const uint32_t word : words) sum += unpack_pair<T>(word);
    }
    return sum;
  }
};

}  // namespace dl::gpu
