// Day 16, third part: the first and last layers of a narrow model.
//
// Once the blocks are quick, these take a quarter of the step: on day 15's kernels every block of threads loads the
// weight afresh for 128 rows. So they get the same treatment, which is simpler with no hidden layer. The
// names call such a layer *tall*: many rows, and few columns.
//
// Formula. y = r x E^T + bias, where r is a row's 1 / rms and E = weight * gain; without a norm, both r and the gain
// are 1. Going back, dE += dy^T (r x), dbias sums dy's rows, g = r dy E, and dx = g - r^2 x mean(g x).
//
// Cost. Forward reads x and writes y. Backward reads x and dy, and writes dx.
#include "whole_backward.cuh"

namespace dl::gpu {
namespace {

// All that is in shared memory. `y` holds dy when going back.
template <typename T, int W>
struct LinearTiles {
  Tile<T> gain, weight, x, bias, y;

  HOST_DEVICE static int padded(int outputs) { return (outputs + 31) / 32 * 32; }
  // At least W, since dx passes through y's tile.
  HOST_DEVICE static int y_cols(int outputs) { return padded(outputs) > W ? padded(outputs) : W; }
  HOST_DEVICE static int bytes(int outputs) {
    return tile_bytes(1 + padded(outputs) + block_rows, W) + tile_bytes(1 + block_rows, y_cols(outputs));
  }

  __device__ explicit LinearTiles(int outputs) {
    const int rows = padded(outputs);
    const Tile<T> first = Tile<T>::place(0, 1 + rows + block_rows, W);
    const Tile<T> second =
        Tile<T>::place(tile_bytes(first.rows, W), 1 + block_rows, y_cols(outputs)).col_range(0, rows);
    gain = first.row_range(0, 1);
    weight = first.row_range(1, rows);
    x = first.row_range(1 + rows, block_rows);
    bias = second.row_range(0, 1);
    y = second.row_range(1, block_rows);
  }

  __device__ __forceinline__ void load(const LinearWeights& weights) const {
    load_tile<WholeBlock, 4, true>(weight, weights.weight, 0, 0);
    load_tile<WholeBlock, 4, true>(gain, weights.gain, 0, 0);
    load_tile<WholeBlock, 4, true>(bias, weights.bias, 0, 0);  // zeros, if there is none
    end_copy_group();
    wait_for_copies<0>();
    __syncthreads();
    if (!weights.gain) return;
    each_run<WholeBlock, 8, 4>(weight,
                               [&](int row, int col) { multiply_in_place(weight.at(row, col), gain.at(0, col)); });
    __syncthreads();
  }
};

template <typename T, int W>
__device__ __forceinline__ RowFactors factors_of(const HeldRows<W>& x, const LinearWeights& weights) {
  return weights.gain ? measure_rows<T>(x, weights.gain.cols, weights.eps) : RowFactors{1, 1};
}

template <typename T, int W>
__global__ void __launch_bounds__(block_size, W <= 64 ? 3 : 2) tall_linear(const __grid_constant__ TallLinearJob job) {
  const LinearTiles<T, W> tiles(job.y.cols);
  const int own_top = threadIdx.x / 32 * 16, rows_per_turn = block_rows * gridDim.x;
  const Tile<T> own_x = tiles.x.row_range(own_top, 16);
  const OutgoingRows<T> outgoing(tiles.y.row_range(own_top, 16), job.y.cols);
  tiles.load(job.weights);
  wait_for_previous_kernel();
  int top = blockIdx.x * block_rows + own_top;
  load_rows<W>(own_x, job.x, top);
  for (; top < job.x.rows; top += rows_per_turn) {
    wait_for_rows();
    const HeldRows<W> x(own_x);
    __syncwarp();
    prefetch_rows<T>(job.x, top + 2 * rows_per_turn);
    load_rows<W>(own_x, job.x, top + rows_per_turn);
    const RowFactors r = factors_of<T>(x, job.weights);
#pragma unroll 1
    for (int first = 0; first < job.y.cols; first += 16) {
      Sums<16, 16> sums;
      sums.add_product<K::across>(x, tiles.weight.row_range(first, 16));
      const Region<float> wide(job.y, top, first);
      Fragment rounded;
#pragma unroll
      for (int q = 0; q < 4; ++q) {
        const int row = row_of_value(2 * q), col = col_of_value(2 * q);
        Pack<float, 2> y = load_aligned<2>(tiles.bias.at(0, first + col));
        for (int i = 0; i < 2; ++i) y[i] += sums.of[0][q / 2][q % 2 * 2 + i] * r[q % 2];
        if (job.y.type == DType::f32) wide.store(row, col, y);
        rounded.words[q] = pack_pair<T>(y[0], y[1]);
      }
      if (job.y.type != DType::f32) outgoing.put(first, rounded);
    }
    if (job.y.type != DType::f32) outgoing.template send<widest_block>(job.y, top, false);
  }
  wait_for_rows();
}

// One warp's rows: returns dx, and leaves r x in the place of x.
template <typename T, int W>
__device__ __forceinline__ HeldRows<W> input_gradient(const TallLinearBackwardJob& job, Tile<T> weight, Tile<T> own_x,
                                                      Tile<T> own_dy) {
  const HeldRows<W> x(own_x);
  const RowFactors r = factors_of<T>(x, job.weights);
  Sums<16, W> g;
  if (job.dx) g.template add_product<K::across, K::down>(own_dy, weight, (job.dy.cols + 15) / 16);
  if (job.weights.gain) {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < W / 4; ++i) {
      const int j = i / 2, half = i % 2;
      Pack<float, 2> u = pair_of<T>(x, j, half);
      u *= r[half];
      store_aligned(own_x.at(row_of_value(2 * half), col_of_value(4 * j)), u);
      for (int k = 0; k < 2; ++k) g.of[0][j][2 * half + k] *= r[half];
    }
    through_norm<T>(g, x, r, job.x.cols);
  }
  HeldRows<W> dx;
  add_sums<T>(dx, g);
  return dx;
}

// Warp w sums the gradients of outputs 16 w and on.
template <typename T, int W>
__global__ void __launch_bounds__(block_size, W <= 96 ? 2 : 1)
    tall_linear_backward(const __grid_constant__ TallLinearBackwardJob job) {
  const int outputs = job.dy.cols, own_top = threadIdx.x / 32 * 16, rows_per_turn = block_rows * gridDim.x;
  const LinearTiles<T, W> tiles(outputs);
  const Tile<T> dy = tiles.y.col_range(0, (outputs + 15) / 16 * 16);
  const Tile<T> own_x = tiles.x.row_range(own_top, 16), own_dy = dy.row_range(own_top, 16);
  tiles.load(job.weights);
  wait_for_previous_kernel();
  Sums<16, W> dweight;
  Sums<16, 8> dbias;
  for (int top = blockIdx.x * block_rows + own_top; top - own_top < job.x.rows; top += rows_per_turn) {
    prefetch_rows<T>(job.x, top + rows_per_turn);
    job.dy.type == DType::f32 ? prefetch_rows<float>(job.dy, top + rows_per_turn)
                              : prefetch_rows<T>(job.dy, top + rows_per_turn);
    load_rows<W>(own_x, job.x, top);
    job.dy.type == DType::f32 ? load_rounded<OneWarp>(own_dy, Region<float>(job.dy, top, 0))
                              : load_rows<32>(own_dy, job.dy, top);
    wait_for_rows();
    HeldRows<W> dx;
    if (job.dx || job.weights.gain) dx = input_gradient<T, W>(job, tiles.weight, own_x, own_dy);
    __syncthreads();
    if (own_top < outputs) {
      dweight.template add_product<K::down, K::down>(dy.col_range(own_top, 16), tiles.x, block_rows / 16);
      dbias.add_row_sums(dy.col_range(own_top, 16), block_rows / 16);
    }
    __syncthreads();
    if (job.dx) store_rows(job.dx, top, dx, own_dy, false);
  }

  write_part(job.parts, job.x.cols, own_top, 0, outputs - own_top, dweight.of[0]);
  dbias.each_pair([&](int row, int col, Pack<float, 2> pair) {
    if (job.dbias_parts && col == 0 && own_top + row < outputs)
      job.dbias_parts.row<float>(blockIdx.x)[own_top + row] = pair[0];
  });
}

int shared_bytes(int64_t inputs, int64_t outputs) {
  int bytes = 0;
  with_width(inputs, [&](auto W) { bytes = LinearTiles<Half, W()>::bytes(static_cast<int>(outputs)); });
  return bytes;
}

}  // namespace

bool tall_linear_fits(int64_t inputs, int64_t outputs) {
  return outputs <= widest_block && shared_bytes(inputs, outputs) <= card().shared_bytes;
}

bool launch_tall_linear(const TallLinearJob& job) {
  const int bytes = shared_bytes(job.x.cols, job.y.cols);
  const dim3 grid(max(1, min(job.x.cols <= 64 ? 3 : 2, card().shared_bytes / (bytes + 1024))) * card().multiprocessors);
  return with_tensor_type(job.x.type, [&]<typename T>(T) {
    with_width(job.x.cols,
               [&](auto W) { launch(tall_linear<T, W()>, grid, Block(block_size, bytes).overlapping(), job); });
  });
}

bool launch_tall_linear_backward(const TallLinearBackwardJob& job) {
  const Block block = Block(block_size, shared_bytes(job.x.cols, job.dy.cols)).overlapping();
  return with_tensor_type(job.x.type, [&]<typename T>(T) {
    with_width(job.x.cols, [&](auto W) { launch(tall_linear_backward<T, W()>, dim3(job.parts.rows), block, job); });
  });
}

}  // namespace dl::gpu
