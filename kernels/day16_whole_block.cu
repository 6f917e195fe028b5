// Day 16: a whole block in one kernel. Read whole_block.cuh beside it, and day16_backward.cu after.
//
// With a narrow model and a huge batch, the trouble is the opposite of day 15's. The weights are tiny and the
// activations vast: at width 64 and 128 hidden units, a row of x is 128 bytes, and its n, z and h are 896 more, written
// by one kernel only to be read by the next.
//
// Formula. y = x + (f(gate) * up) down^T, where [gate | up] = rms_norm(x) expand^T.
//
// Cost. Read x and write y, if nothing else leaves the multiprocessor. So the weights stay in shared memory, and each
// warp takes 16 rows through the whole block by itself, with no barrier:
//
//   x --> shared memory, normed --> gate, up of 32 units --> h --> += into y --> memory
//                                   \______ registers, a chunk at a time ______/
//
// The step from h to the next product is free, because a product's sums lie in the lanes just as its next `a` must (day
// 14's pattern): rounding them in pairs makes a fragment.
//
// Loading the weights once is worth something only if a block lives long. So there is one block a multiprocessor, and
// it loops over the rows: a *persistent* kernel. If the weights do not all fit, it goes over its rows once for each
// slice of the hidden layer, adding to y each time.
//
// In version 1 a warp asks for its rows when it needs them. In version 2 it has had them brought to the L2 cache.
#include "whole_block.cuh"

namespace dl::gpu {
namespace {

constexpr int warps = 16;

template <typename T, int W>
__device__ __forceinline__ Sums<16, W> through_slice(const WholeBlockJob& job, const SliceWeights<T, W>& weights,
                                                     Tile<T> normed, int64_t top, int64_t first_unit, uint64_t key) {
  const int64_t hidden = job.weights.down.cols;
  Sums<16, W> y;
#pragma unroll 1
  for (int unit = 0; unit < weights.down.cols && first_unit + unit < hidden; unit += chunk_units) {
    const auto index = [&](int i) { return (top + row_of_value(i)) * hidden + first_unit + unit + col_of_value(i); };
    const Pack<float, 16> h = weights.units(normed, unit).forward(job.layer, key, index);
#pragma unroll
    for (int step = 0; step < 2; ++step) {
      Fragment a[1];
      for (int q = 0; q < 4; ++q) a[0].words[q] = pack_pair<T>(h[8 * step + 2 * q], h[8 * step + 2 * q + 1]);
      y.template add_step<K::across>(a, weights.down, unit + 16 * step);
    }
  }
  return y;
}

template <typename T, int W>
__global__ void __launch_bounds__(32 * warps, 1)
    whole_block(const __grid_constant__ WholeBlockJob job, int slice, bool prefetching) {
  const SliceWeights<T, W> weights(slice);
  const int warp = threadIdx.x / 32;
  const Tile<T> x = Tile<T>::place(weights.bytes(slice) + warp * tile_bytes(16, W), 16, W);
  const int64_t rows_per_turn = int64_t{16} * warps * gridDim.x;

  for (int64_t first_unit = 0; first_unit < job.weights.down.cols; first_unit += slice) {
    weights.load(job.weights, job.layer.gated, first_unit);
    if (first_unit == 0) wait_for_previous_kernel();
    const uint64_t key = dropout_key(job.layer);
    for (int64_t top = (int64_t{warp} * gridDim.x + blockIdx.x) * 16; top < job.x.rows; top += rows_per_turn) {
      load_tile(x, job.x, top, 0, Team::warp());
      if (prefetching) prefetch_rows<T>(job.x, top + rows_per_turn);
      if (prefetching && first_unit > 0) prefetch_rows<T>(job.y, top);
      take_rows(x, job.weights);
      const Sums<16, W> y = through_slice(job, weights, x, top, first_unit, key);
      __syncwarp();
      y.each_pair([&](int row, int col, Pack<float, 2> pair) { store_aligned(x.at(row, col), pair); });
      __syncwarp();
      add_rows<W>(job.y, first_unit == 0 ? job.x : job.y, x, top);
      __syncwarp();
    }
  }
}

template <int W>
int shared_bytes(int slice) {
  return SliceWeights<Half, W>::bytes(slice) + warps * tile_bytes(16, W);
}

int forward_slice(int64_t width, int64_t hidden) {
  int slice = 0;
  with_width(width, [&](auto W) { slice = choose_slice(hidden, 1024, shared_bytes<W()>); });
  return slice;
}

template <bool prefetching>
bool launch_forward(const WholeBlockJob& job) {
  const int slice = forward_slice(job.x.cols, job.weights.down.cols);
  return with_tensor_type(job.x.buffer.type, [&]<typename T>(T) {
    with_width(job.x.cols, [&](auto W) {
      launch(whole_block<T, W()>, dim3(card().multiprocessors),
             Block(32 * warps, shared_bytes<W()>(slice)).overlapping(), job, slice, prefetching);
    });
  });
}

template <bool prefetching>
bool launch_backward(const WholeBlockBackwardJob& job) {
  return start_whole_block_backward(job, prefetching);
}

// Every multiprocessor loads all the weights and writes a whole set of gradients, which takes many rows to pay off.
bool accept(const Offer<16>& offer) {
  if (offer.inputs > 128 || !with_tensor_type(offer.type, [](auto) {})) return false;
  if (forward_slice(offer.inputs, offer.hidden) == 0 || backward_slice(offer.inputs, offer.hidden) == 0) return false;
  return offer.forced || (offer.rows >= 96 * card().multiprocessors && offer.hidden <= 2048);
}

const Day day(16, "a whole block in one kernel",
              {{"whole",
                "the hidden layer never leaves the multiprocessor",
                {accept, launch_forward<false>, launch_backward<false>}},
               {"prefetched",
                "the next rows are on their way to the cache",
                {accept, launch_forward<true>, launch_backward<true>}}});

// Exercises.
// 1. Compare peak_mb of ./train_mlp bench narrow --json under --kernels 15=overlapped and 16=prefetched. Account for
//    the difference.
// 2. Set `warps` to 4. Nothing waits at a barrier, so why do more warps help?

}  // namespace
}  // namespace dl::gpu
