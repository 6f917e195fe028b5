// Day 15: fusing a small step. After this introduction read tiling.cuh, tiled_product.cuh and block_parts.cuh, then
// the kernels here, and last day15_backward.cu and day15_weight_gradients.cu. The jobs are in device/fused_jobs.hpp.
//
// The model is a Linear, some *residual blocks* (no kin of a block of threads), a norm and a last Linear. A residual
// block takes rows x of `width` numbers. Its weight `expand` widens them to the *hidden layer* h, whose columns are
// called *units*, and its weight `down` brings them back. A *plain* block has no `up`: there h = f(z).
//
// The default model's products are so small that an H100 could do them all in 5 microseconds. A step of separate
// kernels takes twenty times that, since each of its forty kernels must start, wait for memory, and end. So today has
// three aims: few kernels, each spread over the whole card, each waiting for memory only once.
//
// Formula. A residual block's forward pass is two kernels. Each is a product, with the other ops done on its way in
// (the *prologue*) or on its way out (the epilogue).
//
//   prologue           product           epilogue
//   n = rms_norm(x)    z = n expand^T    h = f(gate) * up, where z = [gate | up]
//                      y = h down^T      + x
//
// Large weights whose rows do not start on 16 bytes get a third kernel ahead of these, which pads them.
//
// Cost. Everything fits in the L2 cache. A kernel's time is one trip there for its input, the product, and one trip
// back. With so few warps, each instruction on that path costs about 5 ticks: a hundred of them are a third of a
// microsecond.
//
// Version 1 runs these kernels one after another. In version 2 each starts early and loads its weights while the one
// before is still at work (day 13).
#include "tiled_product.cuh"

namespace dl::gpu {
namespace {

// The norm ahead of a forward product. The prologue multiplies by the gain and sums the squares. 1 / rms is the same
// for a whole row, so it can wait for the epilogue, which finds it in row_notes().
template <typename T, typename Size>
__device__ __forceinline__ void multiply_normed(const TiledProduct<T, Size, K::across>& product, const FusedNorm& norm,
                                                int rows, int all_k) {
  constexpr int lanes = block_size / Size::rows;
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
  if (job.residual) product.load_side(0, job.residual);
  product.load_inputs();
  multiply_normed(product, job.norm, job.x.rows, tiling.k);

  const auto finish = [&](auto out) {
    return [&, out](int row, int col) {
      if (!out.has(row, col)) return;
      auto y = product.result(row, col);
      if (job.norm.gain) y *= product.row_notes()[row][0];
      if (job.bias) y += product.run_at(product.bias().at(0, col));
      if (job.residual) y += product.run_at(product.side(0).at(row, col));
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

template <typename T, typename Size>
__global__ void __launch_bounds__(block_size, 2)
    hidden(const __grid_constant__ TiledHiddenJob job, const __grid_constant__ Tiling tiling) {
  const bool gated = job.layer.gated;
  const TiledProduct<T, Size, K::across> product(tiling, job.x, job.weight.half[0],
                                                 gated ? &job.weight.half[1] : nullptr);
  const int top = product.top, left = product.left;
  product.load_weights();
  load_tile<WholeBlock, block_size, true>(product.gain(tiling.k), job.norm.gain, 0, 0);
  wait_for_previous_kernel();
  product.load_inputs();
  const uint64_t key = dropout_key(job.layer);
  const Region<T> gate(job.z.half[0], top, left), up(job.z.half[1], top, left), h(job.h, top, left);
  multiply_normed(product, job.norm, job.x.rows, tiling.k);

  // A plain layer's tile has twice as many units as a gated one's.
  product.template each_result<Size::cols / 2>([&](int row, int first_col) {
#pragma unroll 1
    for (int col = first_col; col < (gated ? Size::cols / 2 : Size::cols) && h.has(row, col); col += Size::cols / 2) {
      const float inverse_rms = product.row_notes()[row][0];
      HiddenUnits<Size::run> z(product.result(row, col));
      z.gate *= inverse_rms;
      store_aligned(gate.at(row, col), z.gate);
      if (gated) {
        z.up = product.result(row, Size::cols / 2 + col);
        z.up *= inverse_rms;
        store_aligned(up.at(row, col), z.up);
      }
      const auto index = [&](int i) { return int64_t{top + row} * job.layer.units + (left + col + i); };
      store_aligned(h.at(row, col), z.forward(job.layer, key, index));
    }
  });
}

// Every block shifts the rows that do not start on 16 bytes (tiles.cuh). For large weights it pays to do that once.
template <typename T>
__global__ void pad_weights(const __grid_constant__ PadWeightsJob job) {
  const Matrix &from = job.from[blockIdx.y], &to = job.to[blockIdx.y];
  const int pack = blockIdx.x * block_size + threadIdx.x, per_row = max(1, to.cols / 8);
  const int row = pack / per_row, col = pack % per_row * 8;
  const auto values = load_pack<8>(from.row<T>(row) + col, row < to.rows ? from.cols - col : 0);
  wait_for_previous_kernel();
  if (row < to.rows) store_aligned(to.row<T>(row) + col, values);
}

// It writes weights, so like the optimizer it lets nothing start until it has ended.
bool start(const PadWeightsJob& job, Overlap overlap) {
  const auto packs = [](const Matrix& matrix) { return int64_t{matrix.rows} * matrix.cols / 8; };
  const dim3 grid(blocks_for(max(packs(job.to[0]), packs(job.to[1]))).x, 2);
  return with_tensor_type(job.from[0].type, [&]<typename T>(T) {
    launch(pad_weights<T>, grid, Block(block_size).overlapping(overlap == Overlap::none ? overlap : Overlap::start),
           job);
  });
}

bool start(const TiledLinearJob& job, Overlap overlap) {
  const ProductShape product{job.y.rows, job.y.cols,          job.x.cols,          K::across,
                             false,      bool(job.norm.gain), job.residual ? 1 : 0};
  return launch_tiled(job, job.x.type, product, overlap, []<typename T, typename S>(T, S) { return &linear<T, S>; });
}

bool start(const TiledHiddenJob& job, Overlap overlap) {
  const ProductShape product{job.h.rows, job.h.cols, job.x.cols, K::across, job.layer.gated, true, 0};
  return launch_tiled(job, job.x.type, product, overlap, []<typename T, typename S>(T, S) { return &hidden<T, S>; });
}

using gpu::start;  // the backward ones

template <typename Job, Overlap overlap>
bool launcher(const Job& job) {
  return start(job, overlap);
}

// These kernels save launches, but multiply more slowly than cuBLASLt. The rule weighs one against the other, in
// picoseconds as measured on an H100 and an H200. A Linear also saves passes over memory that count.
bool pays(const Offer<15>& offer) {
  const auto rows = static_cast<double>(offer.rows), inputs = static_cast<double>(offer.inputs);
  const auto hidden = static_cast<double>(offer.hidden), outputs = static_cast<double>(offer.outputs);
  const bool aligned = (offer.inputs | offer.hidden | offer.outputs) % 8 == 0;  // or else the library is slow too
  const double per_weight = aligned ? 0.05 : 0.02;
  const double spared = offer.normed ? inputs : std::fmin(inputs, 1024);  // longer rows leave too few blocks loading
  if (offer.hidden == 0) return rows * (per_weight * inputs * outputs - 4 * (spared + outputs)) < 10e6;
  return rows * per_weight * (offer.gated ? 3 : 2) * inputs * hidden < 24e6;
}

// Fused kernels keep other things for backward than separate ones do, so a layer must choose for both ways at once. It
// asks with an Offer, a job that starts nothing. Under --kernels 15=NAME the offer is `forced`: only fitting counts.
bool accept(const Offer<15>& offer) {
  const bool fits =
      choose_tiling({1, 1, static_cast<int>(offer.inputs), K::across, false, offer.normed, 0}).has_value();
  return fits && with_tensor_type(offer.type, [](auto) {}) && (offer.forced || pays(offer));
}

template <Overlap overlap>
std::vector<Launcher> launchers() {
  return {accept,
          launcher<PadWeightsJob, overlap>,
          launcher<TiledLinearJob, overlap>,
          launcher<TiledHiddenJob, overlap>,
          launcher<TiledHiddenBackwardJob, overlap>,
          launcher<TiledLinearBackwardJob, overlap>,
          launcher<WeightGradientsJob, overlap>};
}

const Day day(15, "fusing a small step",
              {{"fused", "norms, gates and residuals in the products' kernels", launchers<Overlap::none>()},
               {"overlapped", "each kernel loads its weights before the last has ended",
                launchers<Overlap::both_ends>()}});

// Exercises.
// 1. Run ./train_mlp bench small --profile, and again with --kernels unfused. Where did each kernel go?
// 2. In tiling.cuh itself, let clock_ticks() favour 64 x 64 tiles. They load less in all; why is that step slower?

}  // namespace
}  // namespace dl::gpu
