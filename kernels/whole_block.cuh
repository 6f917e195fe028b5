// Part of day 16: what its forward and backward kernels share. W is the block's width, rounded up to a multiple of 32.
#pragma once

#include "block_parts.cuh"

namespace dl::gpu {

// Hidden units are taken 32 at a time, a *chunk*, and as many chunks as fit at once are a *slice*.
constexpr int chunk_units = 32;

// A slice's weights in shared memory. Gate and up alternate in runs of 16 rows, so that one product makes both, and a
// lane ends up with the gate and the up of the same units. The norm's gain is multiplied into `expand`.
template <typename T, int W>
struct SliceWeights {
  Tile<T> expand, down;

  HOST_DEVICE static int bytes(int slice) { return tile_bytes(2 * slice, W) + tile_bytes(W, slice); }

  __device__ explicit SliceWeights(int slice)
      : expand(Tile<T>::place(0, 2 * slice, W)), down(Tile<T>::place(tile_bytes(2 * slice, W), W, slice)) {}

  __device__ void load(const BlockWeights& weights, bool gated, int64_t first_unit) const {
    const int64_t hidden = weights.down.cols;
    __syncthreads();  // nobody uses the last slice any more
#pragma unroll 1
    for (int run = threadIdx.x / 32; run < expand.rows / 16; run += blockDim.x / 32) {
      const bool is_up = run % 2 == 1;
      const Matrix half = weights.expand.row_range(is_up && gated ? hidden : 0, is_up && !gated ? 0 : hidden);
      load_tile(expand.row_range(16 * run, 16), half, first_unit + run / 2 * 16, 0, Team::warp());
    }
    load_tile(down, weights.down, 0, first_unit);
    end_copy_group();
    wait_for_copies<0>();
    __syncthreads();
    for (PackWalk walk(W, Team::block()); walk.row < expand.rows; walk.next()) {
      const auto gain = load_pack<8>(weights.gain.row<T>(0) + walk.col, weights.gain.cols - walk.col);
      auto values = load_aligned<8>(expand.at(walk.row, walk.col));
      for (int i = 0; i < 8; ++i) values[i] *= gain[i];
      store_aligned(expand.at(walk.row, walk.col), values);
    }
    __syncthreads();
  }

  // Gate and up of one chunk, for 16 normed rows. They lie as the sums of a 16 x 32 product do.
  __device__ __forceinline__ HiddenUnits<16> units(Tile<T> normed, int unit) const {
    Sums<16, 2 * chunk_units> z;
    z.add_product<K::across, K::across>(normed, expand.row_range(2 * unit, 2 * chunk_units), 0, W);
    HiddenUnits<16> result;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      result.gate[i] = z.of[0][i / 8 * 4 + i / 4 % 2][i % 4];
      result.up[i] = z.of[0][i / 8 * 4 + i / 4 % 2 + 2][i % 4];
    }
    return result;
  }
};

// Where value i of a lane lies among a warp's sums.
__device__ inline int row_of_value(int i) { return threadIdx.x % 32 / 4 + i / 2 % 2 * 8; }
__device__ inline int col_of_value(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

// A warp's 16 rows have landed: norm them, without the gain. Lanes 2r and 2r + 1 get 1 / rms of row r.
template <typename T>
__device__ __forceinline__ float take_rows(Tile<T> x, const BlockWeights& weights) {
  end_copy_group();
  wait_for_copies<0>();
  __syncwarp();  // a barrier for one warp
  const float inverse_rms =
      normalize_rows(x, weights.gain.cols, weights.eps, Team::warp(), [](int, int, Pack<float, 8>&) {});
  __syncwarp();
  return inverse_rms;
}

template <typename T>
__device__ void prefetch_rows(const Matrix& matrix, int64_t top) {
  const int64_t at = top * matrix.stride + threadIdx.x % 32 * 64;  // a cache line is 128 bytes
  if (at < min(top + 16, matrix.rows) * matrix.stride) prefetch(matrix.row<T>(0) + at);
}

// out = addend + tile, for a warp's 16 rows. Going through a tile turns the lanes' scattered pairs into wide stores.
template <int W, typename T>
__device__ __forceinline__ void add_rows(const Matrix& out, const Matrix& addend, Tile<T> tile, int64_t top) {
  constexpr int packs = W / 8, per_lane = 16 * packs / 32;
  Pack<uint32_t, 4> before[per_lane];
#pragma unroll
  for (int p = 0; p < per_lane; ++p) {
    const int i = 32 * p + threadIdx.x % 32, row = i / packs, col = i % packs * 8;
    const T* from = addend.row<T>(top + row) + col;
    const int count = top + row < out.rows ? min(8, static_cast<int>(out.cols) - col) : 0;
    before[p] = count == 8 && is_aligned(from, 16) ? *reinterpret_cast<const Pack<uint32_t, 4>*>(from)
                                                   : fetch_pack<T>(from, count);
  }
#pragma unroll
  for (int p = 0; p < per_lane; ++p) {
    const int i = 32 * p + threadIdx.x % 32, row = i / packs, col = i % packs * 8;
    auto values = load_aligned<8>(tile.at(row, col));
    for (int j = 0; j < 8; ++j) values[j] += float(same_bits<T>(static_cast<uint16_t>(before[p][j / 2] >> j % 2 * 16)));
    store_in<T>(out, top + row, col, values);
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

// Calls `body` with a constant that holds W.
template <typename Body>
void with_width(int64_t width, Body body) {
  if (width <= 32) return body(std::integral_constant<int, 32>{});
  if (width <= 64) return body(std::integral_constant<int, 64>{});
  if (width <= 96) return body(std::integral_constant<int, 96>{});
  body(std::integral_constant<int, 128>{});
}

// The size of the fewest equal slices of at most `most` units for which bytes(slice) fits the card; 0 if none does.
template <typename Bytes>
int choose_slice(int64_t hidden, int most, Bytes bytes) {
  while (most > 0 && bytes(most) > card().shared_bytes) most -= chunk_units;
  return most == 0 ? 0 : static_cast<int>(round_up(divide_up(hidden, divide_up(hidden, most)), chunk_units));
}

// day16_backward.cu
int backward_slice(int64_t width, int64_t hidden);
bool start_whole_block_backward(const WholeBlockBackwardJob& job, bool prefetching);

}  // namespace dl::gpu
