// Day 16, second part: a whole block's backward pass in one kernel.
//
// Forward kept nothing but x, so this kernel makes gate and up again: a third more arithmetic, for a seventh of the
// bytes.
//
// Formula. With u the normed x before its gain, and E = expand * gain as it is in shared memory:
//
//   1. each warp, its 16 rows     z = u E^T,  dh = dy down,  then dz and h by day 3
//   2. each warp, some units      dE += dz^T u,  ddown^T += h^T dy,  over all the block's 128 rows
//   3. each warp, its 16 rows     du = dz E,  then dx by day 8, + dy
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
  Tile<T> u, dy, dz, h;

  HOST_DEVICE static int dz_cols(int slice) {
    return 2 * slice > W ? 2 * slice : W;
  }  // it also holds dx on its way out
  HOST_DEVICE static int bytes(int slice) {
    return 2 * tile_bytes(block_rows, W) + tile_bytes(block_rows, dz_cols(slice)) + tile_bytes(block_rows, slice);
  }

  __device__ static RowTiles place(int offset, int slice) {
    const int dz_offset = offset + 2 * tile_bytes(block_rows, W);
    return {Tile<T>::place(offset, block_rows, W), Tile<T>::place(offset + tile_bytes(block_rows, W), block_rows, W),
            Tile<T>::place(dz_offset, block_rows, dz_cols(slice)),
            Tile<T>::place(dz_offset + tile_bytes(block_rows, dz_cols(slice)), block_rows, slice)};
  }
  __device__ RowTiles rows_from(int top) const {
    return {u.row_range(top, 16), dy.row_range(top, 16), dz.row_range(top, 16), h.row_range(top, 16)};
  }
};

// Step 1, for one chunk.
template <typename T, int W, typename Index>
__device__ __forceinline__ void through_hidden(const HiddenLayer& layer, uint64_t key, Index index,
                                               const SliceWeights<T, W>& weights, const RowTiles<T, W>& own, int unit) {
  HiddenUnits<16> z = weights.units(own.u, unit);
  Sums<16, chunk_units> dh_sums;
  dh_sums.add_product<K::across, K::down>(own.dy, weights.down.col_range(unit, chunk_units), 0, W);
  Pack<float, 16> dh;
  for (int i = 0; i < 16; ++i) dh[i] = dh_sums.of[0][i / 4][i % 4];
  const Pack<float, 16> h = z.backward(layer, key, index, dh);
#pragma unroll
  for (int i = 0; i < 16; i += 2) {
    const int row = row_of_value(i), col = col_of_value(i), gate_col = 2 * unit + i / 8 * 16 + col;
    store_aligned(own.h.at(row, unit + col), Pack<float, 2>{h[i], h[i + 1]});
    store_aligned(own.dz.at(row, gate_col), Pack<float, 2>{z.gate[i], z.gate[i + 1]});
    store_aligned(own.dz.at(row, gate_col + 16), Pack<float, 2>{z.up[i], z.up[i + 1]});
  }
}

// Step 3, which leaves the norm's part of dx in the warp's rows of dz. Four neighbouring lanes share a row.
template <typename T, int W>
__device__ __forceinline__ void through_norm(const SliceWeights<T, W>& weights, const RowTiles<T, W>& own, int units,
                                             float inverse_rms, float width) {
  Sums<16, W> du;
  du.template add_product<K::across, K::down>(own.dz, weights.expand, 0, 2 * units);
  __syncwarp();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = row_of_value(2 * half);
    const RowNorm<float> norm{0, __shfl_sync(0xffffffff, inverse_rms, 2 * row)};
    float along = 0;
#pragma unroll
    for (int j = 0; j < W / 8; ++j) {
      const Pack<float, 2> u = load_aligned<2>(own.u.at(row, col_of_value(4 * j)));
      along += du.of[0][j][2 * half] * u[0] + du.of[0][j][2 * half + 1] * u[1];
    }
    along = quick_divide(warp_sum(along, 4), width);
#pragma unroll
    for (int j = 0; j < W / 8; ++j) {
      Pack<float, 2> values = load_aligned<2>(own.u.at(row, col_of_value(4 * j)));
      for (int i = 0; i < 2; ++i) values[i] = norm.gradient(values[i], du.of[0][j][2 * half + i], along);
      store_aligned(own.dz.at(row, col_of_value(4 * j)), values);
    }
  }
  __syncwarp();
}

// Step 2's sums, of one warp.
template <typename T, int W>
struct WeightSums {
  static constexpr int cols = W / warps_across<W>;
  const int unit = threadIdx.x / 32 / warps_across<W> * 16, left = threadIdx.x / 32 % warps_across<W> * cols;
  Sums<32, cols> expand;  // the gate's 16 rows, then up's
  Sums<16, cols> down;

  __device__ __forceinline__ void add(const RowTiles<T, W>& all) {
    expand.template add_product<K::down, K::down>(all.dz.col_range(2 * unit, 32), all.u.col_range(left, cols), 0,
                                                  block_rows);
    down.template add_product<K::down, K::down>(all.h.col_range(unit, 16), all.dy.col_range(left, cols), 0, block_rows);
  }

  // Writes this block's part of the gradients, and leaves dE * expand, summed over the warp's rows, in `for_gain`.
  __device__ __forceinline__ void write(const WholeBlockBackwardJob& job, int64_t first_unit, int units,
                                        float* for_gain) const {
    const int width = static_cast<int>(job.x.cols), hidden = static_cast<int>(job.weights.down.cols);
    float* dexpand = job.dexpand_parts.row<float>(blockIdx.x);
    float* ddown = job.ddown_parts.row<float>(blockIdx.x);
#pragma unroll
    for (int i = 0; i < cols / 4; ++i) {
      const int j = i / 2, col = left + col_of_value(4 * j + i % 2);
      const float gain = col < width ? float(read_only(job.weights.gain.row<T>(0) + col)) : 0;
      float sum = 0;
#pragma unroll
      for (int value = i % 2; value < 4; value += 2) {
        const int row = static_cast<int>(first_unit) + unit + row_of_value(value);
        if (unit >= units || row >= hidden || col >= width) continue;
        ddown[col * hidden + row] = down.of[0][j][value];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          if (half == 1 && !job.layer.gated) break;
          const int at = (half * hidden + row) * width + col;
          dexpand[at] = expand.of[half][j][value] * gain;
          sum += expand.of[half][j][value] * float(read_only(job.weights.expand.row<T>(0) + at));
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
  const int own_top = threadIdx.x / 32 * 16;
  const RowTiles<T, W> all = RowTiles<T, W>::place(weights.bytes(slice), slice), own = all.rows_from(own_top);
  const int64_t hidden = job.weights.down.cols, rows_per_turn = int64_t{block_rows} * gridDim.x;
  const auto load_rows = [&](int64_t top) {
    load_tile(own.u, job.x, top, 0, Team::warp());
    load_tile(own.dy, job.dy, top, 0, Team::warp());
    if (!prefetching) return;
    prefetch_rows<T>(job.x, top + rows_per_turn);
    prefetch_rows<T>(job.dy, top + rows_per_turn);
  };
  float dgain = 0;  // of column threadIdx.x

  for (int64_t first_unit = 0; first_unit < hidden; first_unit += slice) {
    const auto units = static_cast<int>(min(int64_t{slice}, round_up(hidden - first_unit, chunk_units)));
    weights.load(job.weights, job.layer.gated, first_unit);
    if (first_unit == 0) wait_for_previous_kernel();
    const uint64_t key = dropout_key(job.layer);
    WeightSums<T, W> sums;
    int64_t top = int64_t{blockIdx.x} * block_rows + own_top;
    if (top - own_top < job.x.rows) load_rows(top);
    for (; top - own_top < job.x.rows; top += rows_per_turn) {
      if (prefetching && first_unit > 0) prefetch_rows<T>(job.dx, top);
      const float inverse_rms = take_rows(own.u, job.weights);
#pragma unroll 1
      for (int unit = 0; unit < units; unit += chunk_units) {
        const auto index = [&](int i) {
          return (top + row_of_value(i)) * hidden + first_unit + unit + col_of_value(i);
        };
        through_hidden(job.layer, key, index, weights, own, unit);
      }
      __syncthreads();
      if (sums.unit < units) sums.add(all);
      __syncthreads();
      through_norm(weights, own, units, inverse_rms, static_cast<float>(job.x.cols));
      if (top - own_top + rows_per_turn < job.x.rows) load_rows(top + rows_per_turn);
      add_rows<W>(job.dx, first_unit == 0 ? job.dy : job.dx, own.dz, top);
    }
    __syncthreads();
    auto* for_gain = reinterpret_cast<float*>(all.u.data);
    sums.write(job, first_unit, units, for_gain);
    __syncthreads();
    for (int run = 0; run < units / 16 && threadIdx.x < W; ++run) dgain += for_gain[run * W + threadIdx.x];
  }
  if (threadIdx.x < job.x.cols) job.dgain_parts.row<float>(blockIdx.x)[threadIdx.x] = dgain;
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
  return with_tensor_type(job.x.buffer.type, [&]<typename T>(T) {
    with_width(job.x.cols, [&](auto W) {
      launch(whole_block_backward<T, W()>, dim3(job.dgain_parts.rows),
             Block(32 * warps, shared_bytes<W()>(slice)).overlapping(), job, slice, prefetching);
    });
  });
}

}  // namespace dl::gpu
