// Day 15: fusing a small step. Read tiled_product.cuh first, and day15_weight_gradients.cu after.
//
// The default model's products are so small that an H100 could do them all in 5 microseconds. A step of separate
// kernels takes twenty times that, since each of its forty kernels must start, wait for memory, and end. So today has
// three aims: few kernels, each spread over the whole card, each waiting for memory only once.
//
// Formula. A residual block is below. Each line is one kernel: a product, with the other ops done on its way in (the
// *prologue*) or on its way out (the epilogue).
//
//   forward    n = rms_norm(x)      z = n expand^T      h = f(gate) * up, where z = [gate | up]
//                                   y = h down^T        + x
//   backward                        dh = dy down        dz by day 3, and each row's sum of dz * z
//                                   dn = dz expand      dx by day 8, + dy; and sums of dn * u for the gain
//
// The last line has a catch. Day 8's dx needs the mean of g * u over a whole row, which is the mean of dn * n, and a
// block has only a few columns of dn. But dn = dz expand and z = n expand^T, so
//
//   sum_j dn_j n_j  =  sum_j sum_i dz_i expand_ij n_j  =  sum_i dz_i z_i
//
// and the kernel before has both dz and z in hand.
//
// Cost. Everything fits in the L2 cache. A kernel's time is one trip there for its input, the product, and one trip
// back.
//
// Version 1 runs these kernels one after another. In version 2 each starts early and loads its weights while the one
// before is still at work (day 13).
#include "tiled_product.cuh"

namespace dl::gpu {
namespace {

// The prologue of a forward product. Every block of a row norms it for itself, and the first also saves it for
// backward.
template <typename T, int warp_rows>
__device__ __forceinline__ void multiply_normed(const TiledProduct<T, warp_rows, K::across>& product,
                                                const FusedNorm& norm) {
  product.multiply([&](Tile<T> x) {
    if (!norm.gain) return;
    const bool saves = product.left == 0;
    const float inverse_rms =
        normalize_rows(x, norm.gain.cols, norm.eps, Team::block(), [&](int row, int col, Pack<float, 8>& values) {
          const Pack<float, 8> gain = load_aligned<8>(product.gain(x.cols).at(0, col));
          for (int i = 0; i < 8; ++i) values[i] *= gain[i];
          if (saves) store_in<T>(norm.normed, product.top + row, col, values);
        });
    const int lanes = block_size / x.rows;
    const int64_t row = product.top + threadIdx.x / lanes;
    if (saves && threadIdx.x % lanes == 0 && row < norm.normed.rows) norm.inverse_rms[row] = inverse_rms;
    __syncthreads();
  });
}

template <typename T>
__device__ void add_run(Pack<float, 4>& values, const T* run) {
  const Pack<float, 4> more = load_aligned<4>(run);
  for (int i = 0; i < 4; ++i) values[i] += more[i];
}

template <typename T, int warp_rows>
__global__ void __launch_bounds__(block_size, 2)
    linear(const __grid_constant__ TiledLinearJob job, const __grid_constant__ Tiling tiling) {
  const TiledProduct<T, warp_rows, K::across> product(tiling, job.x, job.weight);
  product.load_weights();
  if (job.norm.gain) load_tile(product.gain(tiling.k), job.norm.gain, 0, 0);
  if (job.bias) load_tile(product.bias(), job.bias, 0, product.left);
  wait_for_previous_kernel();
  if (job.residual) load_tile(product.side(0), job.residual, product.top, product.left);
  product.load_inputs();
  multiply_normed(product, job.norm);

  product.each_run([&](int row, int col) {
    Pack<float, 4> y = product.result(row, col);
    if (job.bias) add_run(y, product.bias().at(0, col));
    if (job.residual) add_run(y, product.side(0).at(row, col));
    if (job.y.buffer.type == DType::f32) return store_in<float>(job.y, product.top + row, product.left + col, y);
    store_in<T>(job.y, product.top + row, product.left + col, y);
  });
}

// The gate's half of z, or up's.
template <typename T>
__device__ Matrix half_of(const Matrix& z, int64_t hidden, int half) {
  return {{z.row<T>(0) + half * hidden, z.buffer.type}, z.rows, hidden, z.stride};
}

template <typename T, int warp_rows>
__global__ void __launch_bounds__(block_size, 2)
    hidden(const __grid_constant__ TiledHiddenJob job, const __grid_constant__ Tiling tiling) {
  const int64_t units = job.h.cols;
  const TiledProduct<T, warp_rows, K::across> product(tiling, job.x, job.weight, job.layer.gated ? units : 0);
  product.load_weights();
  load_tile(product.gain(tiling.k), job.norm.gain, 0, 0);
  wait_for_previous_kernel();
  product.load_inputs();
  const uint64_t key = dropout_key(job.layer);
  multiply_normed(product, job.norm);

  product.each_run([&](int row, int col) {
    const int64_t r = product.top + row, c = product.left + col;
    HiddenUnits<4> z{product.result(row, col), {}};
    if (job.layer.gated) z.up = product.result(row, tiling.out_cols + col);
    store_in<T>(job.h, r, c, z.forward(job.layer, key, [&](int i) { return r * units + c + i; }));
    store_in<T>(half_of<T>(job.z, units, 0), r, c, z.gate);
    if (job.layer.gated) store_in<T>(half_of<T>(job.z, units, 1), r, c, z.up);
  });
}

template <typename T, int warp_rows>
__global__ void __launch_bounds__(block_size, 2)
    hidden_backward(const __grid_constant__ TiledHiddenBackwardJob job, const __grid_constant__ Tiling tiling) {
  const int64_t units = job.down.cols;
  const TiledProduct<T, warp_rows, K::down> product(tiling, job.dy, job.down);
  product.load_weights();
  wait_for_previous_kernel();
#pragma unroll 1
  for (int half = 0; half < (job.layer.gated ? 2 : 1); ++half) {
    load_tile(product.side(half), half_of<T>(job.z, units, half), product.top, product.left);
  }
  product.load_inputs();
  const uint64_t key = dropout_key(job.layer);
  product.multiply([](Tile<T>) {});

  product.each_run([&](int row, int col) {
    const int64_t r = product.top + row, c = product.left + col;
    HiddenUnits<4> z{load_aligned<4>(product.side(0).at(row, col)), {}};
    if (job.layer.gated) z.up = load_aligned<4>(product.side(1).at(row, col));
    HiddenUnits<4> dz = z;
    dz.backward(
        job.layer, key, [&](int i) { return r * units + c + i; }, product.result(row, col));
    store_in<T>(half_of<T>(job.dz, units, 0), r, c, dz.gate);
    if (job.layer.gated) store_in<T>(half_of<T>(job.dz, units, 1), r, c, dz.up);

    float dot = 0;
    for (int i = 0; i < 4; ++i) dot += dz.gate[i] * z.gate[i] + dz.up[i] * z.up[i];
    dot = warp_sum(dot, tile_grain_cols / 4);
    if (col % tile_grain_cols == 0 && r < job.dots.rows && c < units) job.dots.row<float>(r)[c / tile_grain_cols] = dot;
  });
}

// What day 8's formula needs of each of the tile's rows: 1 / rms, and the mean of dz * z. A last layer has no kernel
// before it to leave that sum, but it has few outputs, and they are f32.
template <typename T>
__device__ __forceinline__ void note_rows(const TiledLinearBackwardJob& job, int64_t top, int rows,
                                          Pack<float, 2>* notes) {
  const int lanes = block_size / rows, lane = threadIdx.x % lanes;
  const int64_t row = min(top + threadIdx.x / lanes, job.x.rows - 1);
  const float inverse_rms = job.norm.inverse_rms[row];
  float dot = 0;
  if (job.dots) {
#pragma unroll 4
    for (int i = lane; i < job.dots.cols; i += lanes) dot += job.dots.row<float>(row)[i];
  } else {
#pragma unroll 4
    for (int i = lane; i < job.z.cols; i += lanes) {
      const float bias = job.bias ? float(job.bias.row<T>(0)[i]) : 0;
      dot += float(T(job.dz.row<float>(row)[i])) * (job.z.row<float>(row)[i] - bias);
    }
  }
  dot = warp_sum(dot, lanes);
  if (lane == 0) notes[threadIdx.x / lanes] = {inverse_rms, dot / static_cast<float>(job.x.cols)};
}

template <typename T, int warp_rows>
__global__ void __launch_bounds__(block_size, 2)
    linear_backward(const __grid_constant__ TiledLinearBackwardJob job, const __grid_constant__ Tiling tiling) {
  const TiledProduct<T, warp_rows, K::down> product(tiling, job.dz, job.weight);
  const bool normed = static_cast<bool>(job.norm.gain);
  product.load_weights();
  if (normed) load_tile(product.gain(tiling.cols), job.norm.gain, 0, product.left);
  wait_for_previous_kernel();
  if (normed) load_tile(product.side(0), job.x, product.top, product.left);
  if (job.residual) load_tile(product.side(1), job.residual, product.top, product.left);
  product.load_inputs();
  if (normed) note_rows<T>(job, product.top, tiling.rows, product.row_notes());
  product.multiply([](Tile<T>) {});

  product.each_run([&](int row, int col) {
    Pack<float, 4> dx = product.result(row, col);
    if (normed) {
      const Pack<float, 2> note = product.row_notes()[row];
      const RowNorm<float> norm{0, note[0]};
      const auto x = load_aligned<4>(product.side(0).at(row, col));
      const auto gain = load_aligned<4>(product.gain(tiling.cols).at(0, col));
      Pack<float, 4> for_gain;
      for (int i = 0; i < 4; ++i) {
        for_gain[i] = dx[i] * norm.normed(x[i]);
        dx[i] = norm.gradient(norm.normed(x[i]), dx[i] * gain[i], note[1]);
      }
      store_aligned(product.sums_at(row, col), for_gain);
    }
    if (job.residual) add_run(dx, product.side(1).at(row, col));
    store_in<T>(job.dx, product.top + row, product.left + col, dx);
  });
  if (!normed) return;

  __syncthreads();
  for (int i = threadIdx.x; i < tiling.rows / tile_grain_rows * tiling.cols; i += block_size) {
    const int first = i / tiling.cols * tile_grain_rows, col = i % tiling.cols;
    float sum = 0;
#pragma unroll
    for (int row = 0; row < tile_grain_rows; ++row) sum += *product.sums_at(first + row, col);
    const int64_t part = (product.top + first) / tile_grain_rows, c = product.left + col;
    if (part < job.dgain_parts.rows && c < job.dgain_parts.cols) job.dgain_parts.row<float>(part)[c] = sum;
  }
}

// ---- The launchers

template <typename Job>
void launch_tiled(void (*for_16_rows)(Job, Tiling), void (*for_32_rows)(Job, Tiling), const Job& job,
                  const ProductShape& shape, Overlap overlap) {
  const Tiling tiling = choose_tiling(shape).value();
  launch(tiling.warp_rows == 16 ? for_16_rows : for_32_rows, tiling.grid,
         Block(block_size, tiling.shared_bytes).overlapping(overlap), job, tiling);
}

template <Overlap overlap>
bool launch_linear(const TiledLinearJob& job) {
  const ProductShape shape{job.y.rows, job.y.cols,          job.x.cols,          K::across,
                           false,      bool(job.norm.gain), job.residual ? 1 : 0};
  return with_tensor_type(job.x.buffer.type,
                          [&]<typename T>(T) { launch_tiled(linear<T, 16>, linear<T, 32>, job, shape, overlap); });
}

template <Overlap overlap>
bool launch_hidden(const TiledHiddenJob& job) {
  const ProductShape shape{job.h.rows, job.h.cols, job.x.cols, K::across, job.layer.gated, true, 0};
  return with_tensor_type(job.x.buffer.type,
                          [&]<typename T>(T) { launch_tiled(hidden<T, 16>, hidden<T, 32>, job, shape, overlap); });
}

template <Overlap overlap>
bool launch_hidden_backward(const TiledHiddenBackwardJob& job) {
  const ProductShape shape{job.dy.rows, job.down.cols, job.dy.cols, K::down, false, false, job.layer.gated ? 2 : 1};
  return with_tensor_type(job.z.buffer.type, [&]<typename T>(T) {
    launch_tiled(hidden_backward<T, 16>, hidden_backward<T, 32>, job, shape, overlap);
  });
}

template <Overlap overlap>
bool launch_linear_backward(const TiledLinearBackwardJob& job) {
  const int sides = job.residual ? 2 : job.norm.gain ? 1 : 0;
  const ProductShape shape{job.dx.rows, job.dx.cols, job.dz.cols, K::down, false, false, sides};
  return with_tensor_type(job.x.buffer.type, [&]<typename T>(T) {
    launch_tiled(linear_backward<T, 16>, linear_backward<T, 32>, job, shape, overlap);
  });
}

template <Overlap overlap>
bool launch_weight_gradients(const WeightGradientsJob& job) {
  return start_weight_gradients(job, overlap);
}

// These kernels save launches and passes over memory, but multiply more slowly than cuBLASLt. The rule weighs one
// against the other, in picoseconds as measured on an H100.
bool pays(const Offer<15>& offer) {
  const auto rows = static_cast<double>(offer.rows), inputs = static_cast<double>(offer.inputs);
  const auto hidden = static_cast<double>(offer.hidden), outputs = static_cast<double>(offer.outputs);
  const double weights = offer.hidden == 0 ? inputs * outputs : (offer.gated ? 3 : 2) * inputs * hidden;
  const double saved_per_row =
      offer.hidden == 0 ? 4 * (inputs + outputs) : (offer.gated ? 10 : 7) * hidden + 12 * inputs;
  return rows * (0.023 * weights - saved_per_row) < (offer.hidden == 0 ? 10e6 : 20e6);
}

bool accept(const Offer<15>& offer) {
  const bool fits = choose_tiling({offer.rows, 32, offer.inputs, K::across, false, offer.normed, 0}).has_value();
  return fits && max(offer.hidden, offer.outputs) < 1 << 19 && with_tensor_type(offer.type, [](auto) {}) &&
         (offer.forced || pays(offer));
}

template <Overlap overlap>
std::vector<Launcher> launchers() {
  return {accept,
          launch_linear<overlap>,
          launch_hidden<overlap>,
          launch_hidden_backward<overlap>,
          launch_linear_backward<overlap>,
          launch_weight_gradients<overlap>};
}

const Day day(15, "fusing a small step",
              {{"fused", "norms, gates and residuals in the products' kernels", launchers<Overlap::none>()},
               {"overlapped", "each kernel loads its weights before the last has ended",
                launchers<Overlap::both_ends>()}});

// Exercises.
// 1. Run ./train_mlp bench small --profile, and again with --kernels unfused. Where did each kernel go?
// 2. In Tiling::cost(), favour 64 x 64 tiles. They load less in all; why is the step slower?

}  // namespace
}  // namespace dl::gpu
