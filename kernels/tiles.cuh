// Part of day 14: tiles of 16-bit numbers in shared memory, and moving them in and out.
#pragma once

#include "device/fused_jobs.hpp"
#include "ptx.cuh"
#include "wide.cuh"

namespace dl::gpu {

// Calls `body` with a zero of the type if this card's tensor cores take it, and returns whether it did.
template <typename Body>
bool with_tensor_type(DType type, Body body) {
  if (!is_16_bit(type) || (type == DType::bf16 && !card().native_bf16)) return false;
  type == DType::f16 ? body(Half{}) : body(BFloat16{});
  return true;
}

// Rows are a multiple of 16 long, with 8 spare elements: then the same column of 8 rows lies in 8 different groups of
// banks, and a fragment loads in one go.
HOST_DEVICE constexpr int tile_stride(int cols) { return cols + 8; }
HOST_DEVICE constexpr int tile_bytes(int rows, int cols) { return rows * tile_stride(cols) * 2; }

template <typename T>
struct Tile {
  T* data;
  int rows, cols, stride;

  // The tile that starts `offset` bytes into shared memory.
  __device__ static Tile place(int offset, int rows, int cols) {
    return {reinterpret_cast<T*>(shared_memory<char>() + offset), rows, cols, tile_stride(cols)};
  }
  __device__ T* at(int row, int col) const { return data + row * stride + col; }
  __device__ Tile row_range(int first, int count) const { return {at(first, 0), count, cols, stride}; }
  __device__ Tile col_range(int first, int count) const { return {at(0, first), rows, count, stride}; }
};

// The threads that share a piece of work.
template <int threads>
struct Team {
  static constexpr int size = threads;
  __device__ static int member() { return threadIdx.x % threads; }
};
using WholeBlock = Team<block_size>;
using OneWarp = Team<32>;

// A matrix from some element on. `rows` and `cols` say how much of it is left, which may be nothing.
template <typename T>
struct Region {
  T* data;
  int rows, cols, stride, grain;

  __device__ Region(const Matrix& matrix, int top, int left)
      : data(matrix.row<T>(top) + left),
        rows(matrix.rows - top),
        cols(matrix.cols - left),
        stride(matrix.stride),
        grain(matrix.grain) {}

  __device__ T* at(int row, int col) const { return data + (row * stride + col); }
  __device__ bool has(int row, int col) const { return row < rows && col < cols; }

  // Stores a pack, as far as the matrix goes.
  template <int N>
  __device__ __forceinline__ void store(int row, int col, const Pack<float, N>& values) const {
    if (!has(row, col)) return;
    if (grain >= N) return store_aligned(at(row, col), values);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (col + i < cols) at(row, col)[i] = T(values[i]);
    }
  }
};

// Calls body(row, col) for each run of `width` elements of a tile; `lanes` neighbouring threads share a row.
template <typename Team, int width, int lanes, typename T, typename Body>
__device__ __forceinline__ void each_run(Tile<T> tile, Body body) {
  const int first_row = Team::member() / lanes, first_col = Team::member() % lanes * width;
#pragma unroll 2
  for (int left = 0; left < tile.cols; left += lanes * width) {
    if (left + first_col >= tile.cols) break;
#pragma unroll 4
    for (int top = 0; top < tile.rows; top += Team::size / lanes) {
      if (top + first_row < tile.rows) body(top + first_row, left + first_col);
    }
  }
}

// Rows of an odd length, and f32 rows, go through registers a pair at a time. Eight pairs are on their way at once,
// along the tile's longer side.
template <typename Team, typename From, typename T>
NOT_INLINED __device__ void load_through_registers(Tile<T> to, Region<From> from) {
  constexpr int batch = 8, lanes = 8, step_down = Team::size / lanes, step_across = 2 * lanes;
  const bool across = to.cols * step_down > to.rows * step_across;
  const int down = across ? 0 : step_down, along = across ? step_across : 0;
  for (int top = Team::member() / lanes; top < to.rows; top += across ? step_down : batch * step_down) {
    for (int left = Team::member() % lanes * 2; left < to.cols; left += across ? batch * step_across : step_across) {
      Pack<From, 2> pairs[batch] = {};
      const From* source = from.at(top, left);
#pragma unroll
      for (int i = 0; i < batch; ++i, source += down * from.stride + along) {
        if (from.has(top + i * down, left + i * along)) pairs[i][0] = source[0];
        if (from.has(top + i * down, left + i * along + 1)) pairs[i][1] = source[1];
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (top + i * down >= to.rows || left + i * along >= to.cols) break;
        T* place = to.at(top + i * down, left + i * along);
        if constexpr (std::is_same_v<From, float>) {
          store_aligned(place, pairs[i]);
        } else {
          *reinterpret_cast<Pack<T, 2>*>(place) = pairs[i];
        }
      }
    }
  }
}

template <typename Team, typename T>
NOT_INLINED __device__ void load_narrowly(Tile<T> to, Region<T> from) {
  if (from.grain == 1) return load_through_registers<Team>(to, from);
  each_run<Team, 2, 16>(
      to, [&](int row, int col) { copy_async<4>(to.at(row, col), from.at(row, col), from.has(row, col)); });
}

// Starts filling a tile from the matrix's element (top, left) on, with zeros where the matrix ends: so no product needs
// to know about edges. The tile is there after wait_for_copies() and a barrier.
template <typename Team = WholeBlock, int lanes = 8, typename T>
__device__ __forceinline__ void load_tile(Tile<T> to, const Matrix& matrix, int top, int left) {
  const Region<T> from(matrix, top, left);
  if (from.grain < 8) return load_narrowly<Team>(to, from);
  each_run<Team, 8, lanes>(
      to, [&](int row, int col) { copy_async<16>(to.at(row, col), from.at(row, col), from.has(row, col)); });
}

// The same for a matrix that may be f32, as the gradient of logits is.
template <int lanes = 8, typename T>
__device__ __forceinline__ void load_gradient_tile(Tile<T> to, const Matrix& matrix, int top, int left) {
  if (matrix.type == DType::f32) return load_through_registers<WholeBlock>(to, Region<float>(matrix, top, left));
  load_tile<WholeBlock, lanes>(to, matrix, top, left);
}

template <typename Team, typename T>
NOT_INLINED __device__ void store_narrowly(Region<T> to, Tile<T> from) {
  each_run<Team, 1, 32>(from, [&](int row, int col) {
    if (to.has(row, col)) *to.at(row, col) = *from.at(row, col);
  });
}

template <typename Team, int lanes, typename T>
__device__ __forceinline__ void store_tile(const Matrix& matrix, int top, Tile<T> from) {
  const Region<T> to(matrix, top, 0);
  if (to.grain < 8) return store_narrowly<Team>(to, from);
  using Bytes = Pack<uint32_t, 4>;
  each_run<Team, 8, lanes>(from, [&](int row, int col) {
    if (to.has(row, col))
      *reinterpret_cast<Bytes*>(to.at(row, col)) = *reinterpret_cast<const Bytes*>(from.at(row, col));
  });
}

}  // namespace dl::gpu
