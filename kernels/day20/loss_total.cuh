// Part of day 20c: the loss of the whole batch, for which nobody in the kernel waits.
#pragma once

#include "reduce.cuh"

namespace dl::gpu {

// Day 5b's GridSum, with a warp where that has a whole block. `count` warps of the grid call it, each with its own
// `number`, and each lane with the sums of some rows.
__device__ inline void add_up_loss(const CrossEntropyJob& job, LossSums sums, const GridSum<LossSums>& grid, int number,
                                   int count) {
  const int lane = threadIdx.x % 32;
  sums = warp_sum(sums);
  int ticket = 0;
  if (lane == 0) {
    grid.of_block[number] = sums;
    __threadfence();
    ticket = atomicInc(grid.tickets, count - 1);
    __threadfence();
  }
  __syncwarp();
  if (__shfl_sync(0xffffffff, ticket, 0) != count - 1) return;
  sums = {};
#pragma unroll 4
  for (int i = lane; i < count; i += 32) sums = sums + grid.of_block[i];
  sums = warp_sum(sums);
  if (lane != 0) return;
  note_bad_label(sums, job.labels, job.classes, job.outputs.faults);
  finish_loss<float>(sums, job.rows, job.outputs);
}

}  // namespace dl::gpu
