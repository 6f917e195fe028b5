// Day 16, second part: a whole block's backward pass in one kernel.
//
// Forward kept nothing but x, so this kernel makes gate and up again: a third more arithmetic, for a seventh of the
// bytes.
//
// Formula. With r a row's 1 / rms, and E = expand * gain as it is in shared memory, z = r x E^T. The kernel keeps r dz
// rather than dz, since that is what both of its uses want:
//
//   1. each warp, its 16 rows     z again,  dh = dy down,  then h and r dz by day 3
//   2. each warp, some units      dE += (r dz)^T x,  ddown^T += h^T dy,  over all the block's 128 rows
//   3. each warp, its 16 rows     g = (r dz) E,  and day 8's formula becomes dx = g - r^2 x mean(g x), + dy
//
// Step 2 reads every warp's rows, so there is a barrier on each side of it. Its sums stay in registers for as long as
// the block lives; they are what limits a slice. At the end dexpand = dE * gain, and dgain is the column sums of dE *
// expand. Each block writes its own set, and day 15's last kernel adds the sets in a fixed order.
#include "whole_block.cuh"

namespace dl::gpu {
namespace {

constexpr int warps = 8, block_rows = 16 * warps;

// In step 2 a warp has 16 units, and all of their columns or half.
template <int W>
constexpr int warps_across = W > 64 ? 2 : 1;

template <typename T, int W>
struct RowTiles {
  Tile<T> x, dy, dz, h;

  HOST_DEVICE static int bytes(int slice) { return 2 * tile_bytes(block_rows, W) + tile_bytes(block_rows, 3 * slice); }

  __device__ static RowTiles place(int offset, int slice) {
    const Tile<T> hidden = Tile<T>::place(offset + 2 * tile_bytes(block_rows, W), block_rows, 3 * slice);
    return {Tile<T>::place(offset, block_rows, W), Tile<T>::place(offset + tile_bytes(block_rows, W), block_rows, W),
            hidden.col_range(0, 2 * slice), hidden.col_range(2 * slice, slice)};
  }
  __device__ RowTiles rows_from(int top) const {
    return {x.row_range(top, 16), dy.row_range(top, 16), dz.row_range(top, 16), h.row_range(top, 16)};
  }
};

// Step 1, for one chunk.
template <typename T, int W>
__device__ __forceinline__ void through_hidden(const HiddenLayer& layer, uint64_t key, UnitIndex index,
                                               const SliceWeights<T, W>& weights, const RowTiles<T, W>& own,
                                               RowFactors inverse_rms, int unit) {
  HiddenUnits<16> z = weights.units(own.x, inverse_rms, unit, layer.gated);
  Sums<16, chunk_units> dh_sums;
  dh_sums.add_product<K::across, K::down>(own.dy, weights.down.col_range(unit, chunk_units), W / 16);
  Pack<float, 16> dh;
  for (int i = 0; i < 16; ++i) dh[i] = dh_sums.of[0][i / 4][i % 4];
  scale_rows(dh, inverse_rms);
  const Pack<float, 16> h = z.backward(layer, key, index, dh);
#pragma unroll
  for (int run = 0; run < 2; ++run) {
    store_fragment(own.h.at(0, unit + 16 * run), own.h.stride, fragment_of<T>(h, run));
    store_fragment(own.dz.at(0, 2 * unit + 32 * run), own.dz.stride, fragment_of<T>(z.gate, run));
    store_fragment(own.dz.at(0, 2 * unit + 32 * run + 16), own.dz.stride, fragment_of<T>(z.up, run));
  }
}

// Step 3, but for the "+ dy".
template <typename T, int W>
__device__ __forceinline__ Sums<16, W> through_norm(const SliceWeights<T, W>& weights, const RowTiles<T, W>& own,
                                                    int units, RowFactors inverse_rms, int width) {
  Sums<16, W> g;
  g.template add_product<K::across, K::down>(own.dz, weights.expand, 2 * units / 16);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    Pack<float, 2> x[W / 8];
    float along = 0;
#pragma unroll
    for (int j = 0; j < W / 8; ++j) {
      x[j] = load_aligned<2>(own.x.at(row_of_value(2 * half), col_of_value(4 * j)));
      for (int i = 0; i < 2; ++i) along += g.of[0][j][2 * half + i] * x[j][i];
    }
    along = quick_divide(warp_sum(along, 4), static_cast<float>(width)) * inverse_rms[half] * inverse_rms[half];
#pragma unroll
    for (int j = 0; j < W / 8; ++j) {
      for (int i = 0; i < 2; ++i) g.of[0][j][2 * half + i] -= x[j][i] * along;
    }
  }
  return g;
}

// Step 2's sums, of one warp.
template <typename T, int W>
struct WeightSums {
  static constexpr int cols = W / warps_across<W>;
  const int unit = threadIdx.x / 32 / warps_across<W> * 16, left = threadIdx.x / 32 % warps_across<W> * cols;
  Sums<32, cols> expand;  // the gate's 16 rows, then up's
  Sums<16, cols> down;

  __device__ __forceinline__ void add(const RowTiles<T, W>& all) {
    constexpr int steps = block_rows / 16;
    expand.template add_product<K::down, K::down>(all.dz.col_range(2 * unit, 32), all.x.col_range(left, cols), steps);
    down.template add_product<K::down, K::down>(all.h.col_range(unit, 16), all.dy.col_range(left, cols), steps);
  }

  // Writes this block's part of the gradients, and leaves dE * expand, summed over the warp's rows, in `for_gain`.
  __device__ __forceinline__ void write(const WholeBlockBackwardJob& job, Tile<T> gains, int first_unit, int units,
                                        float* for_gain) const {
    const int width = job.x.cols, hidden = job.layer.units;
    float* dexpand = job.dexpand_parts.row<float>(blockIdx.x);
    float* ddown = job.ddown_parts.row<float>(blockIdx.x);
    const T* weights = job.weights.expand.half[0].row<T>(0);  // up's rows follow the gate's
#pragma unroll
    for (int i = 0; i < cols / 4; ++i) {
      const int j = i / 2, col = left + col_of_value(4 * j + i % 2);
      const auto gain = float(*gains.at(0, col));
      float sum = 0;
#pragma unroll
      for (int value = i % 2; value < 4; value += 2) {
        const int row = first_unit + unit + row_of_value(value);
        const bool exists = unit < units && row < hidden && col < width;
        if (exists) ddown[col * hidden + row] = down.of[0][j][value];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const bool used = exists && (half == 0 || job.layer.gated);
          const int at = used ? (half * hidden + row) * width + col : 0;
          if (used) dexpand[at] = expand.of[half][j][value] * gain;
          const auto weight = float(read_only(weights + at));
          sum += used ? expand.of[half][j][value] * weight : 0;
        }
      }
      for (int flip = 4; flip < 32; flip *= 2) sum += shuffle_xor(sum, flip);
      if (threadIdx.x % 32 < 4) for_gain[unit / 16 * W + col] = sum;
    }
  }
};

template <typename T, int W>
__global__ void __launch_bounds__(32 * warps, 1)
    whole_block_backward(const __grid_constant__ WholeBlockBackwardJob job, int slice, bool prefetching) {
  const SliceWeights<T, W> weights(slice);
  const int own_top = threadIdx.x / 32 * 16, rows_per_turn = block_rows * gridDim.x;
  const RowTiles<T, W> all = RowTiles<T, W>::place(weights.bytes(slice), slice), own = all.rows_from(own_top);
  float dgain = 0;  // of column threadIdx.x

  for (int first_unit = 0; first_unit < job.layer.units; first_unit += slice) {
    const int units = min(slice, static_cast<int>(round_up(job.layer.units - first_unit, chunk_units)));
    weights.template load<32 * warps>(job.weights, first_unit);
    if (first_unit == 0) wait_for_previous_kernel();
    const uint64_t key = dropout_key(job.layer);
    WeightSums<T, W> sums;
    for (int top = blockIdx.x * block_rows + own_top; top - own_top < job.x.rows; top += rows_per_turn) {
      load_rows<W>(own.x, job.x, top);
      load_rows<W>(own.dy, job.dy, top);
      if (prefetching) {
        prefetch_rows<T>(job.x, top + rows_per_turn);
        prefetch_rows<T>(job.dy, top + rows_per_turn);
        if (first_unit > 0) prefetch_rows<T>(job.dx, top);
      }
      wait_for_rows();
      const RowFactors inverse_rms = measure_rows<W>(own.x, job.weights);
#pragma unroll 1
      for (int unit = 0; unit < units; unit += chunk_units) {
        through_hidden(job.layer, key, {top, first_unit + unit, job.layer.units}, weights, own, inverse_rms, unit);
      }
      __syncthreads();
      if (sums.unit < units) sums.add(all);
      __syncthreads();
      if (first_unit > 0) load_rows<W>(own.dy, job.dx, top);  // it has dy in it already, and the earlier slices
      const Sums<16, W> dx = through_norm(weights, own, units, inverse_rms, job.x.cols);
      wait_for_rows();
      add_and_store(job.dx, top, own.dy, dx);
    }
    __syncthreads();
    auto* for_gain = reinterpret_cast<float*>(all.x.data);
    sums.write(job, weights.gain, first_unit, units, for_gain);
    __syncthreads();
    for (int run = 0; run < units / 16 && threadIdx.x < W; ++run) dgain += for_gain[run * W + threadIdx.x];
  }
  if (static_cast<int>(threadIdx.x) < job.x.cols) job.dgain_parts.row<float>(blockIdx.x)[threadIdx.x] = dgain;
}

template <int W>
int shared_bytes(int slice) {
  return SliceWeights<Half, W>::bytes(slice) + RowTiles<Half, W>::bytes(slice);
}

}  // namespace

int backward_slice(int64_t width, int64_t hidden) {
  int slice = 0;
  with_width(width, [&](auto W) { slice = choose_slice(hidden, 16 * warps / warps_across<W()>, shared_bytes<W()>); });
  return slice;
}

bool start_whole_block_backward(const WholeBlockBackwardJob& job, bool prefetching) {
  const int slice = backward_slice(job.x.cols, job.weights.down.cols);
  return with_tensor_type(job.x.type, [&]<typename T>(T) {
    with_width(job.x.cols, [&](auto W) {
      launch(whole_block_backward<T, W()>, dim3(job.dgain_parts.rows),
             Block(32 * warps, shared_bytes<W()>(slice)).overlapping(), job, slice, prefetching);
    });
  });
}

}  // namespace dl::gpu
