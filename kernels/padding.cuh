// Part of day 15: copying matrices to rows that start on 16 bytes. Skip it on a first reading.
//
// Each block of threads would shift such rows as it loads them (tiles.cuh). Where many read the same rows, it pays to
// do that once.
#pragma once

#include "tiles.cuh"

namespace dl::gpu {

struct CopyList {
  static constexpr int capacity = 16;
  PadRowsJob::Copy copies[capacity];
};

// The grid has a row of blocks for each matrix, and a thread makes 16 bytes.
template <typename T>
__global__ void pad_rows(const __grid_constant__ CopyList list, bool are_weights) {
  const auto& [from, to] = list.copies[blockIdx.y];
  const PackPlace<8> place(to.rows, to.cols);
  if (!are_weights) wait_for_previous_kernel();
  const auto values = load_pack<8>(from.row<T>(place.row) + place.col, place.left > 0 ? from.cols - place.col : 0);
  wait_for_previous_kernel();
  if (place.left > 0) store_aligned(to.row<T>(place.row) + place.col, values);
}

// When it writes weights it is like the optimizer, and lets nothing start until it has ended.
inline bool start(const PadRowsJob& job, Overlap overlap) {
  if (job.are_weights && overlap != Overlap::none) overlap = Overlap::start;
  return with_tensor_type(job.copies[0].from.type, [&]<typename T>(T) {
    for (int first = 0; first < job.count; first += CopyList::capacity) {
      CopyList list;
      dim3 grid(1, min(job.count - first, CopyList::capacity));
      for (unsigned i = 0; i < grid.y; ++i) {
        list.copies[i] = job.copies[first + i];
        grid.x = max(grid.x, PackPlace<8>::grid(list.copies[i].to.rows, list.copies[i].to.cols).x);
      }
      launch(pad_rows<T>, grid, Block(block_size).overlapping(overlap), list, job.are_weights);
    }
  });
}

}  // namespace dl::gpu
