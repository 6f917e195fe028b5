// Day 15, second part: a block's backward pass in two kernels.
//
//   dh = dy down        then dz by day 3, and each row's sum of dz * z
//   dn = dz expand      then dx by day 8, + dy; and for the weights' gradients, n again and sums of dn * u
//
// As on day 8, u is x / rms, so that n = u * gain, and g is dn * gain.
//
// The second line has a catch. Day 8's dx needs the mean of g * u over a whole row, which is the mean of dn * n, and a
// tile has only a few columns of dn. But dn = dz expand and z = n expand^T, so
//
//   sum_j dn_j n_j  =  sum_j sum_i dz_i expand_ij n_j  =  sum_i dz_i z_i
//
// and the kernel before has both dz and z in hand. It leaves that sum in parts, the `dots`.
#include "tiled_product.cuh"

namespace dl::gpu {
namespace {

template <typename T, typename Size>
__global__ void __launch_bounds__(block_size, 2)
    hidden_backward(const __grid_constant__ TiledHiddenBackwardJob job, const __grid_constant__ Tiling tiling) {
  const bool gated = job.layer.gated;
  const TiledProduct<T, Size, K::down> product(tiling, job.dy, job.down);
  const int top = product.top, left = product.left;
  product.load_weights();
  wait_for_previous_kernel();
  product.load_side(0, job.z.half[0]);
  if (gated) product.load_side(1, job.z.half[1]);
  product.load_inputs();
  const uint64_t key = dropout_key(job.layer);
  const Region<T> dgate(job.dz.half[0], top, left), dup(job.dz.half[1], top, left);
  const Region<float> dots(job.dots, top, left / tile_grain_cols);
  product.multiply([](Tile<T>, int) {});

  product.each_result([&](int row, int col) {
    HiddenUnits<Size::run> z(product.run_at(product.side(0).at(row, col)));
    if (gated) z.up = product.run_at(product.side(1).at(row, col));
    auto dz = z;
    const auto index = [&](int i) { return int64_t{top + row} * job.layer.units + (left + col + i); };
    dz.backward(job.layer, key, index, product.result(row, col));
    if (dgate.has(row, col)) store_aligned(dgate.at(row, col), dz.gate);
    if (dup.has(row, col)) store_aligned(dup.at(row, col), dz.up);

    float dot = 0;
    for (int i = 0; i < Size::run; ++i) dot += dz.gate[i] * z.gate[i] + (gated ? dz.up[i] * z.up[i] : 0);
    dot = warp_sum(dot, tile_grain_cols / Size::run);
    if (col % tile_grain_cols == 0 && dgate.has(row, col)) *dots.at(row, col / tile_grain_cols) = dot;
  });
}

// What day 8's formula needs of each of the tile's rows: 1 / rms, and the mean of dn * n, from the sum of dz * z. A
// last layer has no kernel before it to leave that sum, but it has few outputs, and they are f32.
template <typename T, int lanes>
__device__ __forceinline__ void note_rows(const TiledLinearBackwardJob& job, int top, Pack<float, 2>* notes) {
  const int lane = threadIdx.x % lanes, row = min(top + static_cast<int>(threadIdx.x / lanes), job.x.rows - 1);
  const float inverse_rms = job.norm.inverse_rms[row];
  float dot = 0;
  if (job.dots) {
    const float* parts = job.dots.row<float>(row);
#pragma unroll 4
    for (int i = lane; i < job.dots.cols; i += lanes) dot += parts[i];
  } else {
    const float *dz = job.dz.row<float>(row), *z = job.z.row<float>(row);
#pragma unroll 4
    for (int i = lane; i < job.z.cols; i += lanes)
      dot += dz[i] * (z[i] - (job.bias ? float(job.bias.row<T>(0)[i]) : 0));
  }
  dot = warp_sum(dot, lanes);
  if (lane == 0) notes[threadIdx.x / lanes] = {inverse_rms, quick_divide(dot, static_cast<float>(job.x.cols))};
}

// The epilogue has left dn * u in place of the sums. Each run of 16 rows becomes one part of the gain's gradient.
template <typename T, typename Size>
__device__ __forceinline__ void write_gain_parts(const TiledProduct<T, Size, K::down>& product, const Matrix& matrix) {
  const Region<float> parts(matrix, product.top / tile_grain_rows, product.left);
  __syncthreads();
  for (int i = threadIdx.x; i < Size::rows / tile_grain_rows * Size::cols; i += block_size) {
    const int part = i / Size::cols, col = i % Size::cols;
    float sum = 0;
#pragma unroll
    for (int row = 0; row < tile_grain_rows; ++row) sum += *product.sums_at(part * tile_grain_rows + row, col);
    if (parts.has(part, col)) *parts.at(part, col) = sum;
  }
}

template <typename T, typename Size>
__global__ void __launch_bounds__(block_size, 2)
    linear_backward(const __grid_constant__ TiledLinearBackwardJob job, const __grid_constant__ Tiling tiling) {
  const TiledProduct<T, Size, K::down> product(tiling, job.dz, job.weight.half[0],
                                               job.weight.half[1] ? &job.weight.half[1] : nullptr);
  const bool has_norm = static_cast<bool>(job.norm.gain);
  product.load_weights();
  if (has_norm) load_tile(product.gain(Size::cols), job.norm.gain, 0, product.left);
  wait_for_previous_kernel();
  if (has_norm && !job.dots && threadIdx.x < Size::rows) {  // so that note_rows() need not wait for memory again
    const int row = min(product.top + static_cast<int>(threadIdx.x), job.x.rows - 1);
    prefetch(job.z.row<float>(row));
    prefetch(job.norm.inverse_rms + row);
  }
  if (has_norm) product.load_side(0, job.x);
  if (job.residual) product.load_side(1, job.residual);
  product.load_inputs();
  if (has_norm) note_rows<T, block_size / Size::rows>(job, product.top, product.row_notes());
  const Region<T> out(job.dx, product.top, product.left), normed(job.normed, product.top, product.left);
  product.multiply([&](Tile<T> dz, int k) {
    if (job.rounded_dz && product.left == 0) store_tile<WholeBlock, 2>(job.rounded_dz, product.top, k, dz);
  });

  product.each_result([&](int row, int col) {
    auto dx = product.result(row, col);
    if (has_norm) {
      const Pack<float, 2> note = product.row_notes()[row];
      const RowNorm<float> norm{0, note[0]};
      const auto gain = product.run_at(product.gain(Size::cols).at(0, col));
      auto u = product.run_at(product.side(0).at(row, col)), for_gain = dx;
      u *= norm.inverse_rms;
      for_gain *= u;
      for (int i = 0; i < Size::run; ++i) dx[i] = norm.gradient(u[i], dx[i] * gain[i], note[1]);
      u *= gain;
      store_aligned(product.sums_at(row, col), for_gain);
      if (normed.has(row, col)) store_aligned(normed.at(row, col), u);
    }
    if (job.residual) dx += product.run_at(product.side(1).at(row, col));
    out.store(row, col, dx);
  });
  if (has_norm) write_gain_parts(product, job.dgain_parts);
}

}  // namespace

bool start(const TiledHiddenBackwardJob& job, Overlap overlap) {
  const ProductShape product{job.dy.rows, job.down.cols, job.dy.cols, K::down, false, false, job.layer.gated ? 2 : 1};
  return launch_tiled(job, job.down.type, product, overlap,
                      []<typename T, typename S>(T, S) { return &hidden_backward<T, S>; });
}

bool start(const TiledLinearBackwardJob& job, Overlap overlap) {
  const int sides = job.residual ? 2 : job.norm.gain ? 1 : 0;
  const ProductShape product{job.dx.rows, job.dx.cols, job.dz.cols, K::down, false, false, sides};
  return launch_tiled(job, job.x.type, product, overlap,
                      []<typename T, typename S>(T, S) { return &linear_backward<T, S>; });
}

}  // namespace dl::gpu
