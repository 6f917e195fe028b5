// Part of day 18: what comes before and after its whole backward kernel. The accelerator wants every row to start on 16
// bytes, so other rows are copied. And the slices' shares of g need room, and then adding up.
#pragma once

#include <utility>

#include "hopper_block.cuh"

namespace dl::gpu {
namespace {

// Between rows of any two lengths. The columns that `from` lacks get zeros.
__global__ void copy_rows(const __grid_constant__ Matrix to, const __grid_constant__ Matrix from) {
  const int warp = threadIdx.x / 32, top = blockIdx.x * block_rows + 16 * warp;
  const auto tile = Tile<Number>::place(warp * tile_bytes(16, widest_block), 16, widest_block);
  wait_for_previous_kernel();
  load_rows<widest_block>(tile, from, top);
  wait_for_rows();
  const HeldRows<widest_block> rows(tile);
  __syncwarp();
  store_rows(to, top, rows, tile, false);
}

// Where a matrix is its own stand-in, there is nothing to do.
void launch_copy(const Matrix& to, const Matrix& from) {
  if (to.data == from.data) return;
  launch(copy_rows, dim3(divide_up(to.rows, block_rows)),
         Block(block_size, tile_bytes(block_rows, widest_block)).overlapping(Overlap::start), to, from);
}

// The matrices that the accelerator is given: the job's own where they will do, and else *stand-ins* in the workspace.
struct StandIns {
  Matrix x, dy, shares;
  int share_rows;  // the shares lie one under the other, this far apart

  StandIns(const WholeBlockBackwardJob& job, int slices)
      : x(job.x), dy(job.dy), shares(job.dx), share_rows(round_up(job.x.rows, block_rows)) {
    const bool for_x = x.grain < 8, for_dy = dy.grain < 8, for_shares = shares.grain < 8 || slices > 1;
    const int64_t cols = round_up(x.cols, 8), count = share_rows * cols;
    Number* next = workspace<Number>((for_x + for_dy + for_shares * slices) * count);
    const auto take = [&](int64_t rows) {
      return Matrix({std::exchange(next, next + rows * cols), x.type}, rows, cols, cols);
    };
    if (for_x) x = take(x.rows);
    if (for_dy) dy = take(dy.rows);
    if (for_shares) shares = take(int64_t{slices} * share_rows);
  }
};

// Eight elements of a stand-in, as they are stored, or zeros.
__device__ __forceinline__ Words words_at(const Matrix& matrix, int row, int col, bool wanted) {
  return wanted ? *reinterpret_cast<const Words*>(matrix.row<Number>(row) + col) : Words{};
}

// dx = g - r^2 x mean(g x) + dy, where g is the sum of the shares. A block has 16 rows, and a thread 8 columns of one.
__global__ void finish_shares(const __grid_constant__ WholeBlockBackwardJob job, const __grid_constant__ StandIns given,
                              int slices) {
  constexpr int lanes = widest_block / 8, batch = 4;
  const int top = 16 * blockIdx.x, row = top + threadIdx.x / lanes, col = threadIdx.x % lanes * 8;
  const bool exists = row < job.x.rows && col < job.x.cols;
  wait_for_previous_kernel();
  const Words x_words = words_at(given.x, row, col, exists), dy_words = words_at(given.dy, row, col, exists);
  const float r = exists ? job.inverse_rms[row] : 0;
  Pack<float, 8> g{};
  for (int first = 0; first < slices; first += batch) {
    Words shares[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      shares[i] = words_at(given.shares, (first + i) * given.share_rows + row, col, exists && first + i < slices);
    }
    for (const Words& share : shares) g += floats_of<Number>(share);
  }
  const Pack<float, 8> x = floats_of<Number>(x_words);
  Pack<float, 8> dx = floats_of<Number>(dy_words);
  float along = 0;
  for (int i = 0; i < 8; ++i) along += g[i] * x[i];
  along = quick_divide(warp_sum(along, lanes), static_cast<float>(job.x.cols)) * r * r;
  for (int i = 0; i < 8; ++i) dx[i] += g[i] - x[i] * along;

  if (job.dx.grain == 8) return Region<Number>(job.dx, row, col).store(0, 0, dx);
  const OutgoingRows<Number> outgoing(Tile<Number>::place(0, 16, widest_block), job.x.cols);
  for (int i = 0; i < 8; ++i) {
    if (col + i < job.x.cols) *outgoing.tile.at(row - top, col + i) = Number(dx[i]);
  }
  __syncthreads();
  if (threadIdx.x < 32) outgoing.send(job.dx, top, false);
}

void launch_finish(const WholeBlockBackwardJob& job, const StandIns& given, int slices) {
  launch(finish_shares, dim3(divide_up(job.x.rows, 16)),
         Block(2 * widest_block, tile_bytes(16, widest_block)).overlapping(Overlap::start), job, given, slices);
}

}  // namespace
}  // namespace dl::gpu
