// Day 15, second part: a residual block's backward pass, with the same slices.
//
//   dh = dy down        then dz by day 3
//   dn = dz expand      a sum over the units again, so each slice leaves a share
//
// The second kernel adds up dn, and makes dx by day 8, + dy. For the weights' gradients it leaves n again, and sums of
// dn * u. As on day 8, u is x / rms, so that n = u * gain, and g is dn * gain.
//
// There is a catch. Day 8's dx needs the mean of g * u over a whole row, which is the mean of dn * n, and a block of
// the second kernel has only 16 columns of dn. But dn = dz expand and z = n expand^T, so
//
//   sum_j dn_j n_j  =  sum_j sum_i dz_i expand_ij n_j  =  sum_i dz_i z_i
//
// and each slice has its own dz and z in hand. It leaves its part of that sum beside its share: the `dots`.
#include "slice.cuh"
#include "small_step.cuh"

namespace dl::gpu {
namespace {

// Makes a piece of dz. Its rows' sums of dz * z go to `piece_dots`, which has a run of `rows` for each piece across.
template <typename T, int rows>
__device__ __forceinline__ void make_dz(const SlicedBlockBackwardJob& job, const Slice<T, rows>& slice, uint64_t key,
                                        float* piece_dots, int unit) {
  constexpr int squares = Slice<T, rows>::squares;
  const bool gated = job.layer.gated;
  Words gates[squares], ups[squares];  // on their way during the product
#pragma unroll
  for (int s = 0; s < squares; ++s) {
    gates[s] = slice.kept(job.z, gated, 0, s, unit);
    ups[s] = slice.kept(job.z, gated, gated ? 1 : 0, s, unit);
  }
  Sums<16 * squares, 16> dh;
  dh.template add_product<K::across, K::down>(slice.input.row_range(slice.own.row, 16 * squares),
                                              slice.down.col_range(unit, 16), slice.down.rows / 16);
  HiddenUnits<8 * squares> z;
#pragma unroll
  for (int i = 0; i < 8 * squares; ++i) {
    z.gate[i] = floats_of<T>(gates[i / 8])[i % 8];
    z.up[i] = gated ? floats_of<T>(ups[i / 8])[i % 8] : 1;
  }
  auto dz = z;
  dz.backward(job.layer, key, slice.unit_index(job.layer, unit), values_of(dh));
  slice.put(dz.gate, 0, unit, job.dz.half[0]);
  if (gated) slice.put(dz.up, 1, unit, job.dz.half[1]);

#pragma unroll
  for (int s = 0; s < squares; ++s) {
    RowFactors dot{};
#pragma unroll
    for (int i = 8 * s; i < 8 * s + 8; ++i) dot[i / 2 % 2] += dz.gate[i] * z.gate[i] + (gated ? dz.up[i] * z.up[i] : 0);
    store_per_row(piece_dots + unit / 16 * rows, slice.own.row + 16 * s, rows,
                  {warp_sum(dot[0], 4), warp_sum(dot[1], 4)});
  }
}

template <typename T, int rows>
__global__ void __launch_bounds__(block_size, 2)
    slice_backward(const __grid_constant__ SlicedBlockBackwardJob job, const __grid_constant__ Slicing slicing,
                   const __grid_constant__ Shares shares) {
  Slice<T, rows> slice(slicing, job.layer, job.dy, job.layer.gated);
  auto* piece_dots = reinterpret_cast<float*>(shared_memory<char>() + slicing.notes_offset);
  slice.load_down(job.weights);
  wait_for_previous_kernel();  // nothing may start before this: settled weight gradients count on it
  const uint64_t key = dropout_key(job.layer);

  const auto use_dz = [&] {
    slice.template leave_share<K::down>(slice.expand, shares);
    const int row = block_size - 1 - threadIdx.x;  // the last warps have the least to do
    if (row >= rows) return;
    float dot = 0;
#pragma unroll 2
    for (int piece = 0; piece < slice.units / 16; ++piece) dot += piece_dots[piece * rows + row];
    shares.dots[int64_t{slice.top + row} * shares.layers + blockIdx.x] = dot;
  };
  slice.each_turn([&] { slice.load_expand(job.weights); },
                  [&](int unit) { make_dz(job, slice, key, piece_dots, unit); }, use_dz);
}

// A row's dots. Its 8 threads each take every eighth slice, and ask for the first few before they need them.
class RowDots {
 public:
  __device__ RowDots(const Shares& shares, int row)
      : own_(shares.dots + int64_t{row} * shares.layers + threadIdx.x / 2 % 8),
        left_(shares.layers - threadIdx.x / 2 % 8) {
    for (int i = 0; i < early; ++i) first_[i] = 8 * i < left_ ? own_[8 * i] : 0;
  }

  __device__ __forceinline__ float sum() const {
    float sum = 0;
    for (const float dot : first_) sum += dot;
#pragma unroll 1
    for (int i = 8 * early; i < left_; i += 8) sum += own_[i];
    for (int flip = 2; flip < 16; flip *= 2) sum += shuffle_xor(sum, flip);
    return sum;
  }

 private:
  static constexpr int early = 3;
  const float* own_;
  int left_;
  float first_[early];
};

// Adds up the square's 16 rows of dn * u, which are one part of the gain's gradient.
template <typename T>
__device__ __forceinline__ void leave_gain_part(const OwnPair<T>& own, Pack<float, 2> pair, const Matrix& parts) {
  __shared__ float square[NormLeftovers::part_rows][17];
  for (int i = 0; i < 2; ++i) square[own.square_row][own.square_col + i] = pair[i];
  __syncthreads();
  const int col = 16 * blockIdx.y + threadIdx.x;
  if (threadIdx.x >= 16 || col >= parts.cols) return;
  float sum = 0;
  for (const auto& row : square) sum += row[threadIdx.x];
  parts.row<float>(blockIdx.x)[col] = sum;
}

template <typename T, int batch>
__global__ void finish_backward(const __grid_constant__ SlicedBlockBackwardJob job,
                                const __grid_constant__ Shares shares) {
  let_next_kernel_start();
  const OwnPair<T> own(job.x, shares);
  const Pack<T, 2> gain = own.load(job.weights.gain.row<T>(0) + own.col);
  const int row = min(own.row, job.x.rows - 1);
  wait_for_previous_kernel();
  const Pack<T, 2> x = own.load(own.in(job.x)), dy = own.load(own.in(job.dy));
  const RowNorm<float> norm{0, job.inverse_rms[row]};
  const RowDots dots(shares, row);
  const Pack<float, 2> dn = own.template sum_of_shares<batch>(shares.layers);
  const float along = quick_divide(dots.sum(), float(job.x.cols));

  Pack<float, 2> dx, normed, for_gain;
  for (int i = 0; i < 2; ++i) {
    const float u = norm.normed(float(x[i]));
    dx[i] = norm.gradient(u, dn[i] * float(gain[i]), along) + float(dy[i]);
    normed[i] = u * float(gain[i]);
    for_gain[i] = u * dn[i];
  }
  own.store(own.in(job.dx), dx);
  own.store(own.in(job.leftovers.normed), normed);
  leave_gain_part(own, for_gain, job.leftovers.dgain_parts);
}

}  // namespace

bool start(const SlicedBlockBackwardJob& job, Overlap overlap) {
  return launch_sliced(job, overlap, []<typename T>(T) {
    return std::tuple(&slice_backward<T, 16>, &slice_backward<T, 32>, &slice_backward<T, 64>,
                      &finish_backward<T, few_shares>, &finish_backward<T, many_shares>);
  });
}

}  // namespace dl::gpu
