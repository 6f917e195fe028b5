// Part of day 16: what its forward and backward kernels share. W is the block's width, rounded up to a multiple of 32.
#pragma once

#include "block_parts.cuh"

namespace dl::gpu {

// Hidden units are taken 32 at a time, a *chunk*, and as many chunks as fit at once are a *slice*.
constexpr int chunk_units = 32;

// A lane holds 16 values of a chunk: where value i lies among the warp's 16 rows and the chunk's 32 columns.
__device__ inline int row_of_value(int i) { return threadIdx.x % 32 / 4 + i / 2 % 2 * 8; }
__device__ inline int col_of_value(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

// A number for each of a lane's two rows.
using RowFactors = Pack<float, 2>;

// The first or the second 16 columns of such values, as the `a` of the next product.
template <typename T>
__device__ __forceinline__ Fragment fragment_of(const Pack<float, 16>& values, int which) {
  Fragment a;
  for (int q = 0; q < 4; ++q) a.words[q] = pack_pair<T>(values[8 * which + 2 * q], values[8 * which + 2 * q + 1]);
  return a;
}

// The place of value i in the whole hidden layer, for dropout.
struct UnitIndex {
  int top, unit, units;
  __device__ __forceinline__ int64_t operator()(int i) const {
    return int64_t{top + row_of_value(i)} * units + (unit + col_of_value(0)) + (i / 4 * 8 + i % 2);
  }
};

// A slice's weights in shared memory. Gate and up alternate in runs of 16 rows, so that one product makes both, and a
// lane ends up with the gate and the up of the same units. The norm's gain is multiplied into `expand`.
template <typename T, int W>
struct SliceWeights {
  Tile<T> gain, expand, down;

  HOST_DEVICE static int bytes(int slice) { return tile_bytes(1 + 2 * slice, W) + tile_bytes(W, slice); }

  __device__ explicit SliceWeights(int slice)
      : gain(Tile<T>::place(0, 1, W)),
        expand(Tile<T>::place(tile_bytes(1, W), 2 * slice, W)),
        down(Tile<T>::place(tile_bytes(1 + 2 * slice, W), W, slice)) {}

  template <int threads>
  __device__ void load(const BlockWeights& weights, int first_unit) const {
    __syncthreads();  // nobody uses the last slice any more
#pragma unroll 1
    for (int run = threadIdx.x / 32; run < expand.rows / 16; run += threads / 32) {
      const Matrix& half = weights.expand.half[run % 2];  // a plain layer's second half is empty, and loads as zeros
      load_tile<OneWarp, 4, true>(expand.row_range(16 * run, 16), half, first_unit + run / 2 * 16, 0);
    }
    load_tile<Team<threads>, 4, true>(down, weights.down, 0, first_unit);
    load_tile<Team<threads>, 4, true>(gain, weights.gain, 0, 0);
    end_copy_group();
    wait_for_copies<0>();
    __syncthreads();
    each_run<Team<threads>, 8, 4>(expand,
                                  [&](int row, int col) { multiply_in_place(expand.at(row, col), gain.at(0, col)); });
    __syncthreads();
  }

  // Gate and up of one chunk, for 16 rows of x. Their 1 / rms comes in after the product, so x itself stays exact.
  __device__ __forceinline__ HiddenUnits<16> units(const HeldRows<W>& x, RowFactors inverse_rms, int unit,
                                                   bool gated) const {
    Sums<16, 2 * chunk_units> z;
    z.add_product<K::across>(x, expand.row_range(2 * unit, 2 * chunk_units));
    HiddenUnits<16> result;
    const float if_plain = gated ? 0 : 1;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      result.gate[i] = z.of[0][i / 8 * 4 + i / 4 % 2][i % 4] * inverse_rms[i / 2 % 2];
      result.up[i] = z.of[0][i / 8 * 4 + i / 4 % 2 + 2][i % 4] * inverse_rms[i / 2 % 2] + if_plain;
    }
    return result;
  }
};

// A warp moves its 16 rows with this many lanes to a row.
template <int W>
constexpr int row_lanes = W % 64 == 0 ? 8 : 4;

template <int W, typename T>
__device__ __forceinline__ void load_rows(Tile<T> tile, const Matrix& matrix, int top) {
  load_tile<OneWarp, row_lanes<W>, true>(tile, matrix, top, 0);
}

__device__ __forceinline__ void wait_for_rows() {
  end_copy_group();
  wait_for_copies<0>();
  __syncwarp();  // a barrier for one warp
}

template <typename T>
__device__ __forceinline__ void prefetch_rows(const Matrix& matrix, int top) {
  const int at = threadIdx.x % 32 * 128 / sizeof(T);  // a cache line is 128 bytes
  if (top < matrix.rows && at < min(16, matrix.rows - top) * matrix.stride) prefetch(matrix.row<T>(top) + at);
}

// Of a warp's 16 rows, the pair of columns 8 j and on that this lane's sums have: in its upper row or its lower one.
template <typename T, int W>
__device__ __forceinline__ Pack<float, 2> pair_of(const HeldRows<W>& rows, int j, int half) {
  const uint32_t word = rows.squares[j / 2][0].words[j % 2 * 2 + half];
  return {float(same_bits<T>(static_cast<uint16_t>(word))), float(same_bits<T>(static_cast<uint16_t>(word >> 16)))};
}

// 1 / rms of a lane's two rows. The sums of squares are the diagonal of x x^T, and x's fragments serve as both
// operands.
template <typename T, int W>
__device__ __forceinline__ RowFactors measure_rows(const HeldRows<W>& x, int width, float eps) {
  Sums<16, 16> products;
#pragma unroll
  for (const auto& [square] : x.squares) {
    multiply_add<T>(products.of[0][0], square, square.words[0], square.words[2]);
    multiply_add<T>(products.of[0][1], square, square.words[1], square.words[3]);
  }
  const int row = row_of_value(0), holder = 4 * row + row / 2;
  RowFactors inverse_rms;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float* pair = &products.of[0][half][2 * half];
    const float squares = __shfl_sync(0xffffffff, row % 2 == 0 ? pair[0] : pair[1], holder);
    inverse_rms[half] = inverse_rms_of(squares, width, eps);
  }
  return inverse_rms;
}

// rows += sums, rounded.
template <typename T, int W>
__device__ __forceinline__ void add_sums(HeldRows<W>& rows, const Sums<16, W>& sums) {
#pragma unroll
  for (int i = 0; i < W / 4; ++i) {
    const int j = i / 2, half = i % 2;
    const Pack<float, 2> pair = pair_of<T>(rows, j, half);
    rows.squares[j / 2][0].words[j % 2 * 2 + half] =
        pack_pair<T>(pair[0] + sums.of[0][j][2 * half], pair[1] + sums.of[0][j][2 * half + 1]);
  }
}

// Going through a tile turns the lanes' scattered pairs into wide stores.
template <int W, typename T>
__device__ __forceinline__ void store_rows(const Matrix& out, int top, const HeldRows<W>& rows, Tile<T> through) {
#pragma unroll
  for (int step = 0; step < W / 16; ++step)
    store_fragment(through.at(0, 16 * step), through.stride, rows.squares[step][0]);
  __syncwarp();
  store_tile<OneWarp, row_lanes<W>>(out, top, 0, through.col_range(0, W));
  __syncwarp();
}

// The rows of a tile. Narrow ones are loaded once and held; wide ones would not leave registers enough.
template <int W, typename T>
struct RowsOf {
  Tile<T> tile;
  HeldRows<W> held;
  __device__ explicit RowsOf(Tile<T> tile) : tile(tile), held(tile) {}
  __device__ __forceinline__ HeldRows<W> get() const { return W <= 64 ? held : HeldRows<W>(tile); }
};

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

// day16_linear.cu
bool tall_linear_fits(int64_t inputs, int64_t outputs);
bool launch_tall_linear(const TallLinearJob& job);
bool launch_tall_linear_backward(const TallLinearBackwardJob& job);

}  // namespace dl::gpu
