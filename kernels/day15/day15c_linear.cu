// Day 15c.2: the first Linear, and the last with its norm.
//
// Each block of threads makes a tile of one product. The other ops are done to the operands (the prologue) or to the
// sums (the epilogue):
//
//   prologue           product           epilogue
//   n = rms_norm(x)    y = n weight^T    + bias
//                      dn = dy weight    dx by day 8, n again, and sums of dn * u
//
// A tile has only a few columns of dn. As in day15b_backward.cu, a row's sum of dn * n comes from the other side of the
// product: it is the sum of dy * (y - bias).
#include "small_step.cuh"
#include "tiling.cuh"

namespace dl::gpu {
namespace {

// The norm ahead of a forward product. The prologue multiplies by the gain and sums the squares. 1 / rms is the same
// for a whole row, so it can wait for the epilogue, which finds it in row_notes(). A FusedNorm has the `gain`, which is
// empty if there is no norm, `eps`, and room to keep each row's `inverse_rms`. A row has `lanes` threads, and all_k is
// its length, rounded up to 16.
template <typename T, typename Size>
__device__ __forceinline__ void multiply_normed(const TiledProduct<T, Size, K::across>& product, const FusedNorm& norm,
                                                int rows, int all_k) {
  constexpr int lanes = TiledProduct<T, Size, K::across>::row_lanes;
  const int row = threadIdx.x / lanes, lane = threadIdx.x % lanes;
  float squares = 0;
  product.multiply([&](Tile<T> x, int k) {
    if (!norm.gain) return;
#pragma unroll 4
    for (int col = 8 * lane; col < x.cols; col += 8 * lanes) {
      squares += sum_of_squares(load_aligned<8>(x.at(row, col)));
      multiply_in_place(x.at(row, col), product.gain(all_k).at(0, k + col));
    }
    if (k + x.cols == all_k) {
      const float inverse_rms = inverse_rms_of(warp_sum(squares, lanes), norm.gain.cols, norm.eps);
      if (lane == 0) product.row_notes()[row][0] = inverse_rms;
      if (lane == 0 && product.left == 0 && product.top + row < rows) norm.inverse_rms[product.top + row] = inverse_rms;
    }
    __syncthreads();
  });
}

template <typename T, typename Size>
__global__ void __launch_bounds__(block_size, 2)
    linear(const __grid_constant__ TiledLinearJob job, const __grid_constant__ Tiling tiling) {
  const TiledProduct<T, Size, K::across> product(tiling, job.x, job.weight);
  product.load_weights();
  if (job.norm.gain) load_tile<WholeBlock, block_size, true>(product.gain(tiling.k), job.norm.gain, 0, 0);
  if (job.bias) load_tile(product.bias(), job.bias, 0, product.left);
  wait_for_previous_kernel();
  product.load_inputs();
  multiply_normed(product, job.norm, job.x.rows, tiling.k);

  // finish(out) is the epilogue for a result that goes to `out`, a Region of either type.
  const auto finish = [&](auto out) {
    return [&, out](int row, int col) {
      if (!out.has(row, col)) return;
      auto y = product.result(row, col);
      if (job.norm.gain) y *= product.row_notes()[row][0];
      if (job.bias) y += product.run_at(product.bias().at(0, col));
      out.store(row, col, y);
    };
  };
  if (job.y.type != DType::f32) return product.each_result(finish(Region<T>(job.y, product.top, product.left)));
  // These are logits, which are often few.
  const Region<float> out(job.y, product.top, product.left);
#pragma unroll 1
  for (int first = 0; first < min(out.cols, Size::cols); first += 16) {
    product.template each_result<16>([&](int row, int col) { finish(out)(row, first + col); });
  }
}

// What day 8's formula needs of each of the tile's rows: 1 / rms, and the mean of dn * n. The job has forward's y,
// which like dy is in f32.
template <typename T, int lanes>
__device__ __forceinline__ void note_rows(const TiledLinearBackwardJob& job, int top, Vec<float, 2>* notes) {
  const int lane = threadIdx.x % lanes, row = min(top + static_cast<int>(threadIdx.x / lanes), job.x.rows - 1);
  const float inverse_rms = job.norm.inverse_rms[row];
  float dot = 0;
  const float *dy = job.dy.row<float>(row), *y = job.y.row<float>(row);
#pragma unroll 4
  for (int i = lane; i < job.y.cols; i += lanes) {
    const float product = y[i] - (job.bias ? float(job.bias.row<T>(0)[i]) : 0);
    dot += dy[i] == 0 ? 0 : dy[i] * product;  // a bias of -inf rules a class out, and would make this NaN
  }
  dot = warp_sum(dot, lanes);
  if (lane == 0) notes[threadIdx.x / lanes] = {inverse_rms, quick_divide(dot, static_cast<float>(job.x.cols))};
}

// The epilogue has left dn * u in place of the sums. Each run of 16 rows becomes one partial sum of the gain's
// gradient.
template <typename T, typename Size>
__device__ __forceinline__ void store_gain_partials(const TiledProduct<T, Size, K::down>& product,
                                                    const Matrix& matrix) {
  constexpr int partial_rows = NormLeftovers::partial_rows;
  const Region<float> partials(matrix, product.top / partial_rows, product.left);
  __syncthreads();
#pragma unroll 1
  for (int i = threadIdx.x; i < Size::rows / partial_rows * Size::cols; i += block_size) {
    const int partial = i / Size::cols, col = i % Size::cols;
    const float sum = gain_partial(product.sums_at(partial * partial_rows, col), tile_stride(Size::cols));
    if (partials.has(partial, col)) *partials.at(partial, col) = sum;
  }
}

template <typename T, typename Size>
__global__ void __launch_bounds__(block_size, 2)
    linear_backward(const __grid_constant__ TiledLinearBackwardJob job, const __grid_constant__ Tiling tiling) {
  const TiledProduct<T, Size, K::down> product(tiling, job.dy, job.weight);
  const bool has_norm = static_cast<bool>(job.norm.gain);
  product.load_weights();
  if (has_norm) load_tile(product.gain(Size::cols), job.norm.gain, 0, product.left);
  wait_for_previous_kernel();
  if (has_norm && threadIdx.x < Size::rows) {  // so that note_rows() need not wait for memory again
    const int row = min(product.top + static_cast<int>(threadIdx.x), job.x.rows - 1);
    prefetch(job.y.row<float>(row));
    prefetch(job.norm.inverse_rms + row);
  }
  if (has_norm) load_tile<WholeBlock, Size::cols / 8>(product.side(), job.x, product.top, product.left);
  product.load_inputs();
  if (has_norm) note_rows<T, product.row_lanes>(job, product.top, product.row_notes());
  const Region<T> out(job.dx, product.top, product.left), normed(job.leftovers.normed, product.top, product.left);
  // An f32 dy was rounded as it was loaded. Day 15d wants it so too, and `rounded_dy` keeps it.
  product.multiply([&](Tile<T> dy, int k) {
    if (job.rounded_dy && product.left == 0) store_tile<WholeBlock, 2>(job.rounded_dy, product.top, k, dy);
  });

  product.each_result([&](int row, int col) {
    auto dx = product.result(row, col);
    if (has_norm) {
      const Vec<float, 2> note = product.row_notes()[row];
      const auto gain = product.run_at(product.gain(Size::cols).at(0, col));
      auto n = product.run_at(product.side().at(row, col)), for_gain = dx;  // n starts as x
      for (int i = 0; i < Size::run; ++i) {
        const NormGradient d({0, note[0]}, note[1], n[i], gain[i], dx[i]);  // a mean of 0; dx starts as dn
        dx[i] = d.dx, n[i] = d.normed, for_gain[i] = d.dgain;
      }
      store_aligned(product.sums_at(row, col), for_gain);
      if (normed.has(row, col)) store_aligned(normed.at(row, col), n);
    }
    out.store(row, col, dx);
  });
  if (has_norm) store_gain_partials(product, job.leftovers.dgain_partials);
}

}  // namespace

bool start(const TiledLinearJob& job, Overlap overlap) {
  const ProductShape product{job.y.rows, job.y.cols, job.x.cols, K::across, bool(job.norm.gain)};
  return launch_tiled(job, job.x.type, product, overlap, []<typename T, typename S>(T, S) { return &linear<T, S>; });
}

bool start(const TiledLinearBackwardJob& job, Overlap overlap) {
  const ProductShape product{job.dx.rows, job.dx.cols, job.dy.cols, K::down, bool(job.norm.gain)};
  return launch_tiled(job, job.x.type, product, overlap,
                      []<typename T, typename S>(T, S) { return &linear_backward<T, S>; });
}

}  // namespace dl::gpu

// Further reading: "Efficient GEMM in CUDA", in the documentation of NVIDIA's CUTLASS.
//
// Puzzle: 15_tile_prologue.
