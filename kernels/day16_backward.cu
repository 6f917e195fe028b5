// Day 16, second part: a whole block's backward pass in one kernel. Read whole_backward.cuh beside it.
//
// Forward kept nothing but x, so this kernel makes gate and up again: a third more arithmetic, and the hidden
// layer never goes to memory.
//
// Formula. With r a row's 1 / rms, and E = expand * gain as it is in shared memory, z = r x E^T. The kernel keeps r dz
// rather than dz, since that is what both of its uses want:
//
//   1. each warp, its 16 rows     z again,  dh = dy down,  then h and r dz by day 3,  and g = (r dz) E
//                                 day 8's formula becomes dx = g - r^2 x mean(g x), + dy
//   2. each warp, some units      dE += (r dz)^T x,  ddown^T += h^T dy,  over all the block's 128 rows
//
// Step 2 reads every warp's rows, so there is a barrier on each side of it. Its sums stay in registers for as long as
// the block lives; they are what limits a slice. At the end dexpand = dE * gain, and dgain is the column sums
// of dE * expand. Each block writes its own set, and day 15's last kernel adds the sets in a fixed order.
#include "whole_backward.cuh"

namespace dl::gpu {
namespace {

// In step 2 a warp has 16 units, and all of their columns or half.
template <int W>
constexpr int warps_across = W > 64 ? 2 : 1;

template <typename T, int W>
struct RowTiles {
  Tile<T> x, dy, dz, h;

  // dz and h share a tile, which dx passes through on its way out.
  HOST_DEVICE static int hidden_cols(int slice) { return 3 * slice > W ? 3 * slice : W; }
  HOST_DEVICE static int bytes(int slice) {
    return 2 * tile_bytes(block_rows, W) + tile_bytes(block_rows, hidden_cols(slice));
  }

  __device__ static RowTiles place(int offset, int slice) {
    const Tile<T> hidden = Tile<T>::place(offset + 2 * tile_bytes(block_rows, W), block_rows, hidden_cols(slice));
    return {Tile<T>::place(offset, block_rows, W), Tile<T>::place(offset + tile_bytes(block_rows, W), block_rows, W),
            hidden.col_range(0, 2 * slice), hidden.col_range(2 * slice, slice)};
  }
  __device__ RowTiles rows_from(int top) const {
    return {x.row_range(top, 16), dy.row_range(top, 16), dz.row_range(top, 16), h.row_range(top, 16)};
  }
};

// Step 1, but for the "+ dy". It leaves h and r dz in their tiles.
template <typename T, int W>
__device__ __forceinline__ Sums<16, W> through_slice(const WholeBlockBackwardJob& job, uint64_t key,
                                                     const SliceWeights<T, W>& weights, const RowTiles<T, W>& own,
                                                     int top, int first_unit, int units) {
  const RowsOf<W, T> x(own.x);
  const RowFactors inverse_rms = measure_rows<T>(x.held, job.x.cols, job.weights.eps);
  const Squares<K::down, true, T> expand(weights.expand);
  Sums<16, W> g;
#pragma unroll 1
  for (int unit = 0; unit < units; unit += chunk_units) {
    Sums<16, chunk_units> dh_sums;
    dh_sums.add_product<K::across, K::down>(own.dy, weights.down.col_range(unit, chunk_units), W / 16);
    HiddenUnits<16> z = weights.units(x.get(), inverse_rms, unit, job.layer.gated);
    Pack<float, 16> dh;
    for (int i = 0; i < 16; ++i) dh[i] = dh_sums.of[0][i / 4][i % 4] * inverse_rms[i / 2 % 2];
    const Pack<float, 16> h = z.backward(job.layer, key, UnitIndex{top, first_unit + unit, job.layer.units}, dh);
#pragma unroll
    for (int run = 0; run < 4; ++run) {  // gate, up, gate, up
      const Fragment dz = fragment_of<T>(run % 2 == 0 ? z.gate : z.up, run / 2);
      g.add_step({dz}, expand, 2 * unit + 16 * run);
      store_fragment(own.dz.at(0, 2 * unit + 16 * run), own.dz.stride, dz);
    }
    for (int run = 0; run < 2; ++run)
      store_fragment(own.h.at(0, unit + 16 * run), own.h.stride, fragment_of<T>(h, run));
  }
  through_norm<T>(g, x.get(), inverse_rms, job.x.cols);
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

  // Leaves the sums in shared memory: dE as [2 slice, W], in the order of the weights' tile, and then ddown
  // as [W, slice].
  __device__ __forceinline__ void put(float* for_expand, float* for_down, int slice) const {
    expand.each_pair([&](int row, int col, Pack<float, 2> pair) {
      store_aligned(for_expand + (2 * unit + row) * (W + 8) + left + col, pair);
    });
    down.each_pair([&](int row, int col, Pack<float, 2> pair) {
      for (int i = 0; i < 2; ++i) for_down[(left + col + i) * (slice + 4) + unit + row] = pair[i];
    });
  }
};

// Writes a slice of this block's set of gradients, and returns this thread's share of dgain.
template <typename T, int W>
__device__ __forceinline__ float write_slice(const WholeBlockBackwardJob& job, const float* for_expand,
                                             const float* for_down, int first_unit, int slice) {
  const int width = job.x.cols, hidden = job.layer.units, units = min(slice, hidden - first_unit);
  for (int row = threadIdx.x / 32; row < width; row += warps) {
    float* ddown = job.ddown_parts.row<float>(blockIdx.x) + row * hidden + first_unit;
    for (int unit = threadIdx.x % 32; unit < units; unit += 32) ddown[unit] = for_down[row * (slice + 4) + unit];
  }
  float dgain = 0;
  for (int half = 0; half < (job.layer.gated ? 2 : 1); ++half) {
    float* dexpand = job.dexpand_parts.row<float>(blockIdx.x) + (half * hidden + first_unit) * width;
    const auto sums_of = [&](int unit) { return for_expand + (unit + (unit & -16) + 16 * half) * (W + 8); };
    dgain += write_weight_gradient<W>(dexpand, job.weights.expand.half[half].row<T>(first_unit), units, width,
                                      job.weights.gain, sums_of);
  }
  return dgain;
}

template <typename T, int W>
__global__ void __launch_bounds__(32 * warps, 1)
    whole_block_backward(const __grid_constant__ WholeBlockBackwardJob job, int slice, bool prefetching) {
  const SliceWeights<T, W> weights(slice);
  const int own_top = threadIdx.x / 32 * 16, rows_per_turn = block_rows * gridDim.x;
  const RowTiles<T, W> all = RowTiles<T, W>::place(weights.bytes(slice), slice), own = all.rows_from(own_top);
  const auto load_block_rows = [&](int top) {
    if (top - own_top >= job.x.rows) return;
    load_rows<W>(own.x, job.x, top);
    load_rows<W>(own.dy, job.dy, top);
  };
  float dgain = 0;

  for (int first_unit = 0; first_unit < job.layer.units; first_unit += slice) {
    const int units = min(slice, static_cast<int>(round_up(job.layer.units - first_unit, chunk_units)));
    weights.template load<32 * warps>(job.weights, first_unit);
    if (first_unit == 0) wait_for_previous_kernel();
    const uint64_t key = dropout_key(job.layer);
    WeightSums<T, W> sums;
    load_block_rows(blockIdx.x * block_rows + own_top);
    for (int top = blockIdx.x * block_rows + own_top; top - own_top < job.x.rows; top += rows_per_turn) {
      if (prefetching) {
        prefetch_rows<T>(job.x, top + rows_per_turn);
        prefetch_rows<T>(job.dy, top + rows_per_turn);
        if (first_unit > 0) prefetch_rows<T>(job.dx, top);
      }
      wait_for_rows();
      // Half the warps start late, so that some multiply while others apply the gate.
      if (W <= 64 && threadIdx.x >= 128) idle_for(115 * units / chunk_units);
      const Sums<16, W> g = through_slice(job, key, weights, own, top, first_unit, units);
      __syncthreads();
      if (sums.unit < units) sums.add(all);
      __syncthreads();
      if (first_unit > 0) {
        load_rows<W>(own.dy, job.dx, top);  // it has dy in it already, and the earlier slices
        wait_for_rows();
      }
      HeldRows<W> dx(own.dy);
      __syncwarp();
      load_block_rows(top + rows_per_turn);
      add_sums<T>(dx, g);
      store_rows(job.dx, top, dx, own.dz);
    }
    __syncthreads();
    float *for_expand = shared_memory<float>(), *for_down = for_expand + 2 * slice * (W + 8);
    if (sums.unit < units) sums.put(for_expand, for_down, slice);
    __syncthreads();
    dgain += write_slice<T, W>(job, for_expand, for_down, first_unit, slice);
  }
  write_gain_gradient<W>(job.dgain_parts, dgain);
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
