// Part of day 18: what comes before and after its whole backward kernel. The accelerator wants every row to start on 16
// bytes, so other rows are copied. And the slices' shares of dx need room, and then adding up.
#pragma once

#include <utility>

#include "hopper_block.cuh"

namespace dl::gpu {
namespace {

// to = the sum of `count` matrices, which start `apart` rows from each other in `from`. With one it is a copy, between
// rows of any two lengths: the columns that `from` lacks get zeros.
__global__ void add_up_rows(const __grid_constant__ Matrix to, const __grid_constant__ Matrix from, int count,
                            int apart) {
  const int warp = threadIdx.x / 32, top = blockIdx.x * block_rows + 16 * warp;
  const auto tile = Tile<Number>::place(warp * tile_bytes(16, widest_block), 16, widest_block);
  wait_for_previous_kernel();
  if (count == 1) {
    load_rows<widest_block>(tile, from, top);
  } else {
    each_run<OneWarp, 8, 4>(tile.col_range(0, from.cols), [&](int row, int col) {
      Pack<float, 8> sum{};
#pragma unroll 4
      for (int i = 0; i < count; ++i) sum += load_aligned<8>(from.row<Number>(i * apart + top + row) + col);
      store_aligned(tile.at(row, col), sum);
    });
  }
  wait_for_rows();
  const HeldRows<widest_block> rows(tile);
  __syncwarp();
  store_rows(to, top, rows, tile, false);
}

// Where a matrix is its own stand-in, there is nothing to do.
void launch_add_up(const Matrix& to, const Matrix& from, int count = 1, int apart = 0) {
  if (to.data == from.data) return;
  launch(add_up_rows, dim3(divide_up(to.rows, block_rows)),
         Block(block_size, tile_bytes(block_rows, widest_block)).overlapping(Overlap::start), to, from, count, apart);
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

}  // namespace
}  // namespace dl::gpu
